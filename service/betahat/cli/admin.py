"""The subcommands that work on the store itself: serve, worker, keys, backup and restore."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from betahat.cli.exits import Exit, fail, tell
from betahat.workers.memory import relax_collector

if TYPE_CHECKING:
    from betahat.operations.backups import Contents
    from betahat.settings import Settings
    from betahat.store.database import Database
    from betahat.store.keys import KeyStore

keys = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys. A running server follows at once.")

DataDir = Annotated[Path | None, typer.Option(help="Where models and keys are kept. [default: betahat-data]")]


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
    settings = settings_of(**flags, no_auth=no_auth or None, run_jobs=run_jobs)
    # NumPy reads this as it is imported. A server's products are too small to gain from more threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    relax_collector()
    from betahat import server

    _prepare(settings, is_server=True)
    server.run(settings)


def worker(
    data_dir: DataDir = None,
    fit_workers: Annotated[int | None, typer.Option(help="Jobs that run at once. [default: 2]")] = None,
) -> None:
    """Run jobs from the database, apart from any server."""
    settings = settings_of(data_dir=data_dir, fit_workers=fit_workers)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from betahat import worker_main

    _prepare(settings, is_server=False)
    worker_main.run(settings)


def _prepare(settings: "Settings", is_server: bool) -> None:
    """Do what happens once, before any process of the server or the worker starts."""
    from betahat.logs import log_like_server
    from betahat.operations.access import Access
    from betahat.operations.cleanup import store_retention
    from betahat.operations.service import Service
    from betahat.operations.training import fit_examples

    log_like_server(settings)
    service = Service.open(settings)
    service.database.retire_sqlite_file()
    if is_server and not (settings.on_loopback or settings.no_auth or Access(service).in_force):
        fail(
            f"on {settings.host}, anyone who can reach the port could use the service. Make a key in "
            f"{service.database.name} with `betahat keys create`, or pass --no-auth if the network keeps strangers out"
        )
    store_retention(service, is_server)
    if is_server and settings.examples is not None and (fitted := fit_examples(service, settings.examples)):
        typer.echo(f"Fitted the example models {', '.join(fitted)}", err=True)
    service.database.close()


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
        fail(f"there is no scope {unknown[0]!r}; use predict, fit or admin")
    if not name.isprintable():
        fail("a key's name cannot hold control characters")
    with _key_store(data_dir) as store:
        key, secret = store.create(name, map(Scope, scopes))
    typer.echo(f"Made key {key.id} for {key.name}, with the scope {', '.join(key.scopes)}:", err=True)
    typer.echo(secret)


@keys.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """List the keys, without their secrets."""
    with _key_store(data_dir) as store:
        listed = store.by_fingerprint().values()
    typer.echo(f"{'ID':8}  {'CREATED':20}  {'REVOKED':20}  {'SCOPES':17}  NAME")
    for key in listed:
        typer.echo(f"{key.id}  {key.created_at}  {key.revoked_at or '-':20}  {','.join(key.scopes):17}  {key.name}")


@keys.command("revoke")
def revoke_key(
    key: Annotated[str, typer.Argument(help="The key's id, or its name.")], data_dir: DataDir = None
) -> None:
    """Revoke a key, or all the keys of a name."""
    with _key_store(data_dir) as store:
        count = store.revoke(key)
    typer.echo(f"Keys revoked: {count}", err=True)


@contextmanager
def _key_store(data_dir: Path | None) -> Iterator["KeyStore"]:
    from betahat.store.keys import KeyStore

    with _opened_store(settings_of(data_dir=data_dir)) as database:
        yield KeyStore(database)


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Copy the store, as it is at one moment, to one file with its data sets. The service may be running."""
    from betahat.operations import backups
    from betahat.operations.datasets import storage_of

    settings = settings_of(data_dir=data_dir)
    if not has_store(settings):
        fail(f"there is no store in {settings.data_dir}; give the server's --data-dir, or its BETAHAT_DATABASE_URL")
    storage = storage_of(settings)
    with _opened_store(settings, migrate=False) as database:
        contents = backups.back_up(database, storage, file, replace)
    _report("Backed up", contents, storage.url)


def restore(
    source: Annotated[Path, typer.Argument(help="A backup, or the data directory of a store on SQLite.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard what the store holds, but its keys.")] = False,
) -> None:
    """Fill the store from a backup of either database. The service may be running."""
    from betahat.operations import backups
    from betahat.operations.datasets import storage_of

    settings = settings_of(data_dir=data_dir)
    storage = storage_of(settings)
    with _opened_store(settings) as database:
        contents = backups.restore(database, storage, source, settings.scratch_dir or settings.data_dir, replace)
    if source.is_file() and (database.is_new or not replace):
        tell("This store knows nothing later than the backup: revoke again any key that was revoked since, and")
        tell("expect the numbers of versions that were added since to be given again.")
    _report("Restored", contents, storage.url)


def _report(done: str, contents: "Contents", storage: str) -> None:
    tell(f"{done} {', '.join(f'{what}: {count:,}' for what, count in contents.counts.items())}")
    if incomplete := ", ".join(contents.incomplete_datasets):
        advice = "check BETAHAT_DATASET_STORAGE" if contents.has_files else "copy them there"
        tell(f"betahat: files of these data sets are in neither the backup nor {storage}; {advice}: {incomplete}")
    if contents.damaged_versions:
        tell(f"betahat: these versions are damaged, and will answer 409: {', '.join(contents.damaged_versions)}")
    if contents.damaged_versions or (incomplete and contents.has_files):
        raise SystemExit(Exit.FAILED_CHECK)


def settings_of(**flags: Any) -> "Settings":
    """Read the settings. Flags become variables, which is how they reach the server's other processes."""
    from pydantic import ValidationError

    from betahat.settings import Settings

    os.environ.update({f"BETAHAT_{name.upper()}": str(value) for name, value in flags.items() if value is not None})
    try:
        return Settings()
    except ValidationError as error:
        fail("; ".join(f"BETAHAT_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors()))


def has_store(settings: "Settings") -> bool:
    from betahat.store.database import FILE_NAME

    return settings.database_url is not None or (settings.data_dir / FILE_NAME).is_file()


@contextmanager
def _opened_store(settings: "Settings", migrate: bool = True) -> Iterator["Database"]:
    """Open the store for a command, and name it however the command ends."""
    from betahat.store.database import Database
    from betahat_models.core.errors import BetahatError

    with closing(Database(*settings.database, migrate)) as database:
        try:
            yield database
        except BetahatError as error:
            fail(f"{error.detail}. Store: {database.name}")
        tell(f"Store: {database.name}")
