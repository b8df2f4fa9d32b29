"""The `betahat` command. Each subcommand imports what it needs, so that `--help` is quick."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from betahat import __version__
from betahat.compute.collector import relax_collector

if TYPE_CHECKING:
    from betahat.settings import Settings
    from betahat.store.backup import Contents
    from betahat.store.keys import KeyStore

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
keys = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys. A running server follows at once.")
cli.add_typer(keys, name="keys")

DataDir = Annotated[Path | None, typer.Option(help="Where models and keys are kept. [default: betahat-data]")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"betahat {__version__}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fit, serve and check linear models. Every flag is also a variable: --data-dir is BETAHAT_DATA_DIR."""


@cli.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(help="[default: 8000]")] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, typer.Option(help="Server processes. [default: 1]")] = None,
    examples: Annotated[Path | None, typer.Option(help="Fit the example models from this folder, if absent.")] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Serve anyone, on any address, while no key is in force.")
    ] = False,
    run_jobs: Annotated[
        bool | None, typer.Option(help="Run jobs here, or leave them to `betahat worker`. [default: run-jobs]")
    ] = None,
) -> None:
    """Run the server, which also runs the fits."""
    flags = {"host": host, "port": port, "data_dir": data_dir, "workers": workers, "examples": examples}
    settings = _settings(**flags, no_auth=no_auth or None, run_jobs=run_jobs)
    # NumPy reads this as it is imported. A server's products are too small to gain from more threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    relax_collector()
    from betahat import server

    _prepare(settings)
    server.run(settings)


@cli.command()
def worker(
    data_dir: DataDir = None,
    fit_workers: Annotated[int | None, typer.Option(help="Jobs that run at once. [default: 2]")] = None,
) -> None:
    """Run jobs from the database, apart from any server."""
    settings = _settings(data_dir=data_dir, fit_workers=fit_workers)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from betahat import working

    working.run(settings)


def _prepare(settings: "Settings") -> None:
    """What happens once, before any server process starts."""
    from betahat.operations.access import Access
    from betahat.operations.service import Service
    from betahat.operations.training import fit_examples

    service = Service.open(settings)
    if not (settings.on_loopback or settings.no_auth or Access(service).in_force):
        _fail(
            f"on {settings.host}, anyone who can reach the port could use the service. Make a key with "
            "`betahat keys create`, or pass --no-auth if the network itself keeps strangers out"
        )
    if settings.examples is not None and (fitted := fit_examples(service, settings.examples)):
        typer.echo(f"Fitted the example models {', '.join(fitted)}", err=True)
    service.database.close()


@cli.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Copy the whole store, as it is at one moment, to a file. The service may be running."""
    from betahat.store.backup import back_up
    from betahat.store.database import FILE_NAME, Database

    directory, url = _settings(data_dir=data_dir).database
    if url is None and not (directory / FILE_NAME).is_file():
        _fail(f"there is no store in {directory}; give the server's --data-dir, or its BETAHAT_DATABASE_URL")
    with closing(Database(directory, url, migrate=False)) as database:
        _tell("Backed up", back_up(database, file, replace))


@cli.command()
def restore(
    source: Annotated[Path, typer.Argument(help="A backup, or the data directory of a store on SQLite.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard what the store holds now.")] = False,
) -> None:
    """Fill the store from a backup of either database. The service may be running."""
    from betahat.store import backup
    from betahat.store.database import Database

    settings = _settings(data_dir=data_dir)
    with closing(Database(*settings.database)) as database:
        _tell("Restored", backup.restore(database, source, settings.data_dir, replace))


def _tell(done: str, contents: "Contents") -> None:
    typer.echo(f"{done} {', '.join(f'{what}: {count:,}' for what, count in contents.counts.items())}", err=True)
    if contents.damaged:
        typer.echo(f"betahat: these versions are damaged, and will answer 409: {', '.join(contents.damaged)}", err=True)
        raise SystemExit(1)


@keys.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")] = "unnamed",
    scope: Annotated[
        list[str] | None,
        typer.Option(help="predict, fit or admin; repeat it, or use commas. [default: predict]"),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Make a key, and print it. Only its hash is kept, so it is never shown again."""
    from betahat.store.keys import Scope

    scopes = [part.strip() for given in scope or ["predict"] for part in given.split(",")]
    if unknown := [given for given in scopes if given not in list(Scope)]:
        _fail(f"there is no scope {unknown[0]!r}; use predict, fit or admin")
    if not name.isprintable():
        _fail("a key's name cannot hold control characters")
    key, secret = _key_store(data_dir).create(name, map(Scope, scopes))
    typer.echo(f"Made key {key.id} for {key.name}, with the scope {', '.join(key.scopes)}:", err=True)
    typer.echo(secret)


@keys.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """List the keys, without their secrets."""
    typer.echo(f"{'ID':8}  {'CREATED':20}  {'REVOKED':20}  {'SCOPES':17}  NAME")
    for key in _key_store(data_dir).by_fingerprint().values():
        typer.echo(f"{key.id}  {key.created_at}  {key.revoked_at or '-':20}  {','.join(key.scopes):17}  {key.name}")


@keys.command("revoke")
def revoke_key(
    key: Annotated[str, typer.Argument(help="The key's id, or its name.")], data_dir: DataDir = None
) -> None:
    """Revoke a key, or all the keys of a name."""
    typer.echo(f"Keys revoked: {_key_store(data_dir).revoke(key)}", err=True)


def _key_store(data_dir: Path | None) -> "KeyStore":
    from betahat.store.database import Database
    from betahat.store.keys import KeyStore

    return KeyStore(Database(*_settings(data_dir=data_dir).database))


def _settings(**flags: Any) -> "Settings":
    """Flags become variables, which is how they reach the server's other processes."""
    from pydantic import ValidationError

    from betahat.settings import Settings

    os.environ.update({f"BETAHAT_{name.upper()}": str(value) for name, value in flags.items() if value is not None})
    try:
        return Settings()
    except ValidationError as error:
        _fail("; ".join(f"BETAHAT_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors()))


def _fail(message: str) -> NoReturn:
    typer.echo(f"betahat: {message}", err=True)
    raise SystemExit(2)


def main() -> None:
    try:
        cli(prog_name="betahat")
    except OSError as error:
        _fail(str(error))
    except Exception as error:
        from betahat_models.errors import BetahatError

        if not isinstance(error, BetahatError):
            raise
        _fail(error.detail)
