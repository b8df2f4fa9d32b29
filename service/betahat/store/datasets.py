"""Data sets in the database. What their documents say is no concern of the store.

Each upload has a folder in the storage, which is leased before a file is put there. It becomes a part of a data set
in one transaction, or else is condemned: by its uploader, or by anyone once the lease has run out. Only condemned
folders are ever removed, so the storage is never listed, and may hold other things.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from betahat.errors import NotFoundError, StoreError
from betahat.store.database import Database, count_rows
from betahat.store.tables import dataset_parts as parts
from betahat.store.tables import datasets
from betahat_models.core.errors import quote

_CONDEMNED = 0
_SECONDS_FOR_OTHERS = 86_400
_LOOSE = parts.c.dataset.is_(None)
_FOLDERS = sa.select(parts.c.folder)


class Record(NamedTuple):
    summary: bytes
    description: bytes


@dataclass(frozen=True)
class DatasetStore:
    database: Database

    def lease(self, folder: str, seconds: float) -> None:
        """Lease a folder for an upload. It changes nothing if the folder is known already."""
        engine = self.database.engine
        insert = engine.insert(parts).values(folder=folder, lease_until=engine.clock + seconds)
        self.database.write(insert.on_conflict_do_nothing())

    def renew(self, folder: str, seconds: float) -> None:
        with self.database.writing() as connection:
            _update_leased(connection, folder, lease_until=self.database.engine.clock + seconds)

    def locked(self, connection: sa.Connection, dataset: str) -> Record:
        """Lock a data set until the transaction ends, and return it."""
        self.database.engine.lock(connection, f"data set {dataset}")
        return _record(connection, dataset)

    def add_part(
        self, connection: sa.Connection, dataset: str, record: Record, number: int, folder: str, segments: bytes
    ) -> None:
        """Make a leased folder a part. The part numbered 0 makes the data set. For any other, it must be locked."""
        if number:
            connection.execute(datasets.update().where(datasets.c.id == dataset).values(record._asdict()))
        else:
            row = {"id": dataset, "accepted": self.database.engine.clock, **record._asdict()}
            connection.execute(datasets.insert().values(row))
        _update_leased(connection, folder, dataset=dataset, number=number, segments=segments)

    def get(self, dataset: str) -> Record:
        with self.database.reading() as connection:
            return _record(connection, dataset)

    def with_parts(self, dataset: str) -> tuple[Record, list[tuple[str, bytes]]]:
        """Return a data set and each part's folder and segments, in order, as they were at one moment."""
        query = sa.select(parts.c.folder, parts.c.segments).where(parts.c.dataset == dataset).order_by(parts.c.number)
        with self.database.reading() as connection:
            return _record(connection, dataset), [(row[0], bytes(row[1])) for row in connection.execute(query)]

    def page(self, limit: int, offset: int) -> tuple[list[bytes], int]:
        """Return a page of summaries, the newest first, and how many there are."""
        query = sa.select(datasets.c.summary).order_by(datasets.c.accepted.desc(), datasets.c.id)
        with self.database.reading() as connection:
            total = count_rows(connection, datasets)
            return list(map(bytes, connection.scalars(query.limit(limit).offset(offset)))), total

    def delete(self, dataset: str, check: Callable[[Record], object]) -> None:
        """Delete the data set, and condemn its folders, unless `check` raises."""
        with self.database.writing(urgent=True) as connection:
            check(self.locked(connection, dataset))
            clock = self.database.engine.clock
            condemned = {"dataset": None, "lease_until": _CONDEMNED, "segments": None, "deleted": clock}
            connection.execute(parts.update().where(parts.c.dataset == dataset).values(condemned))
            connection.execute(datasets.delete().where(datasets.c.id == dataset))

    def condemned(self, abandoned: str | None = None) -> list[str]:
        """List the folders whose files are to go: now also those whose lease has run out, and the `abandoned` one."""
        is_over = (parts.c.lease_until < self.database.engine.clock) | (parts.c.folder == (abandoned or ""))
        is_due = _LOOSE & is_over & (parts.c.lease_until != _CONDEMNED)
        if self.database.rows(_FOLDERS.where(is_due)):
            self.database.write(parts.update().where(is_due).values(lease_until=_CONDEMNED), urgent=True)
        return [row.folder for row in self.database.rows(_FOLDERS.where(_LOOSE, parts.c.lease_until == _CONDEMNED))]

    def forget(self, folder: str, was_here: bool = True) -> None:
        """Forget a folder that is gone. One that was not here is left a while, for a replica that does have it."""
        chosen = _LOOSE & (parts.c.folder == folder)
        if not was_here:
            chosen &= sa.func.coalesce(parts.c.deleted, 0) < self.database.engine.clock - _SECONDS_FOR_OTHERS
        if self.database.rows(_FOLDERS.where(chosen)):
            self.database.write(parts.delete().where(chosen), urgent=True)

    def parts(self) -> list[tuple[str, str, bytes]]:
        """List the data set, the folder and the segments of every part."""
        query = sa.select(parts.c.dataset, parts.c.folder, parts.c.segments).where(~_LOOSE)
        return [(row.dataset, row.folder, bytes(row.segments)) for row in self.database.rows(query)]


def no_dataset(dataset: str) -> NotFoundError:
    return NotFoundError("dataset_not_found", f"there is no data set {quote(dataset)}; GET /datasets lists their ids")


def _record(connection: sa.Connection, dataset: str) -> Record:
    query = sa.select(datasets.c.summary, datasets.c.description).where(datasets.c.id == dataset)
    if (row := connection.execute(query).first()) is None:
        raise no_dataset(dataset)
    return Record(*map(bytes, row))


def _update_leased(connection: sa.Connection, folder: str, **values: object) -> None:
    leased = _LOOSE & (parts.c.folder == folder) & (parts.c.lease_until != _CONDEMNED)
    if not connection.execute(parts.update().where(leased).values(values)).rowcount:
        raise StoreError("store_unavailable", "storing the rows stalled for so long that it was given up; try again")
