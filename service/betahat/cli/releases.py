"""The subcommands that change what callers get: alias and delete."""

from typing import Annotated

import typer

from betahat.cli.admin import DataDir
from betahat.cli.commands import Json, Url, _connected, _print_json
from betahat.cli.exits import fail, tell
from betahat.cli.terminal import _line, _table

ExpectedVersion = Annotated[
    int | None, typer.Option(help="Refuse unless it is at this version now, or with 0, is not set.")
]
ExpectedLive = Annotated[
    int | None, typer.Option(help="Refuse to remove it unless the bare name then stands for this version.")
]


def alias(
    name: Annotated[str, typer.Argument(help="A model's name.")],
    alias: Annotated[str, typer.Argument(help="Such as production.")],
    version: Annotated[int | None, typer.Argument(help="The version to point it at, or to roll it back to.")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Undo its last move.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove it. Its history stays.")] = False,
    expected_version: ExpectedVersion = None,
    expected_live: ExpectedLive = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Show, move, roll back or remove an alias."""
    if remove and (rollback or version is not None):
        fail("a version or --rollback moves the alias, and --remove removes it; give one")
    if expected_live is not None and not remove:
        fail("--expected-live is for --remove; a move names its own version")
    with _connected(url, data_dir, as_json) as client:
        if remove:
            client.delete_alias(name, alias, expected_version=expected_version, expected_live=expected_live)
            tell(f"{name} has no alias {alias} now")
            return
        if rollback:
            found = client.roll_back_alias(name, alias, version=version, expected_version=expected_version)
        elif version is not None:
            found = client.set_alias(name, alias, version, expected_version=expected_version)
        else:
            found = client.alias(name, alias)
    if as_json:
        _print_json(found)
        return
    _line(f"{name}@{alias} " + (f"points at version {found['version']}" if found["version"] else "is not set"), "bold")
    if moves := found.get("history"):
        fields = ("moved_at", "action", "previous_version", "version")
        _table(["when", "action", "from", "to"], [[move[field] for field in fields] for move in moves])


def delete(
    model: Annotated[str, typer.Argument(help="name:3 for one version, or a bare name for every version.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    expected_latest: Annotated[int | None, typer.Option(help="Refuse unless this is the newest version.")] = None,
    expected_live: ExpectedLive = None,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Delete a version or a whole model, with its recorded predictions and outcomes."""
    what = model if ":" in model or "@" in model else f"every version of {model}"
    if not yes:
        typer.confirm(f"Delete {what} for good, with its recorded predictions and outcomes?", abort=True, err=True)
    with _connected(url, data_dir, as_json=False) as client:
        client.delete_model(model, expected_latest=expected_latest, expected_live=expected_live)
    tell(f"Deleted {what}")
