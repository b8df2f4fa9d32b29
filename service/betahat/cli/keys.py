"""`betahat keys`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from betahat.cli.exits import fail
from betahat.cli.settings import DataDir, opened_store, settings_of

if TYPE_CHECKING:
    from betahat.store.keys import KeyStore

keys = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys. A running server follows at once.")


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
        found = store.by_fingerprint().values()
    typer.echo(f"{'ID':8}  {'CREATED':20}  {'REVOKED':20}  {'SCOPES':17}  NAME")
    for key in found:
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

    with opened_store(settings_of(data_dir=data_dir)) as database:
        yield KeyStore(database)
