"""`betahat backup` and `betahat restore`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from betahat.cli.exits import Exit, fail
from betahat.cli.settings import DataDir, settings_of

if TYPE_CHECKING:
    from betahat.settings import Settings
    from betahat.store.backup import Contents


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Copy the store, as it is at one moment, to a file: all but the rows of data sets. The service may be running."""
    from betahat.store.backup import back_up
    from betahat.store.database import FILE_NAME, Database

    settings = settings_of(data_dir=data_dir)
    directory, url = settings.database
    if url is None and not (directory / FILE_NAME).is_file():
        fail(f"there is no store in {directory}; give the server's --data-dir, or its BETAHAT_DATABASE_URL")
    with closing(Database(directory, url, migrate=False)) as database:
        _tell("Backed up", back_up(database, file, replace), settings, "copy {} too")


def restore(
    source: Annotated[Path, typer.Argument(help="A backup, or the data directory of a store on SQLite.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard what the store holds now.")] = False,
) -> None:
    """Fill the store from a backup of either database. The service may be running."""
    from betahat.store import backup
    from betahat.store.database import Database

    settings = settings_of(data_dir=data_dir)
    with closing(Database(*settings.database)) as database:
        _tell("Restored", backup.restore(database, source, settings.data_dir, replace), settings, "they must be in {}")


def _tell(done: str, contents: "Contents", settings: "Settings", advice: str) -> None:
    from betahat.operations.stored_rows import storage_of
    from betahat.store.backup import DATA_SETS

    typer.echo(f"{done} {', '.join(f'{what}: {count:,}' for what, count in contents.counts.items())}", err=True)
    if contents.counts[DATA_SETS]:
        typer.echo(f"A backup has no rows of data sets: {advice.format(storage_of(settings).url)}", err=True)
    if contents.damaged:
        typer.echo(f"betahat: these versions are damaged, and will answer 409: {', '.join(contents.damaged)}", err=True)
        raise SystemExit(Exit.FAILED_CHECK)
