"""`betahat backup` and `betahat restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from betahat.cli.exits import Exit, fail, tell
from betahat.cli.settings import DataDir, opened_store, settings_of

if TYPE_CHECKING:
    from betahat.operations.backups import Contents


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Copy the store, as it is at one moment, to one file with its data sets. The service may be running."""
    from betahat.operations import backups
    from betahat.operations.datasets import storage_of
    from betahat.store.database import FILE_NAME

    settings = settings_of(data_dir=data_dir)
    if settings.database_url is None and not (settings.data_dir / FILE_NAME).is_file():
        fail(f"there is no store in {settings.data_dir}; give the server's --data-dir, or its BETAHAT_DATABASE_URL")
    storage = storage_of(settings)
    with opened_store(settings, migrate=False) as database:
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
    with opened_store(settings) as database:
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
