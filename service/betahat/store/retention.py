"""How long records and jobs are kept, and deleting records. The store holds the times, so all processes agree."""

import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from betahat.errors import DiskFullError
from betahat.store.database import Database
from betahat.store.records import OF_VERSION, Owner
from betahat.store.tables import pages, retention

Kind = Literal["records", "jobs"]

FOREVER = math.inf
_PAGES_AT_ONCE = 20
_STORED_DAYS = sa.select(retention.c.days).where(retention.c.kind == sa.bindparam("wanted"))


def retention_days(connection: sa.Connection, kind: Kind) -> float:
    """Return the days for which the store keeps this kind. Until that is set, nothing is deleted."""
    return connection.scalar(_STORED_DAYS, {"wanted": kind}) or FOREVER


@dataclass(frozen=True)
class Retention:
    database: Database

    def days(self, kind: Kind) -> float:
        with self.database.reading(brief=True) as connection:
            return retention_days(connection, kind)

    def set(self, kind: Kind, days: float, replace: bool) -> None:
        """Store the days. Without `replace`, any that are stored stay."""
        with self.database.writing(urgent=True) as connection:
            connection.execute(
                self.database.engine.insert(retention).values(kind=kind, days=days).on_conflict_do_nothing()
            )
            if replace:
                connection.execute(retention.update().where(retention.c.kind == kind).values(days=days))

    def expire_records(self, days: float) -> Counter[str]:
        """Delete the pages whose first prediction is older than this, and count the predictions of each version."""
        oldest = max(time.time() - 86_400 * days, 0)
        return delete_records(self.database, pages.c.first_at < int(1000 * oldest)) if oldest else Counter()


def delete_records(database: Database, chosen: sa.ColumnElement[bool]) -> Counter[str]:
    """Delete these pages with their ids, a few to a transaction, and fewer where the disk has no room to log that."""
    deleted: Counter[str] = Counter()
    most = _PAGES_AT_ONCE
    while found := database.rows(sa.select(pages.c.name, pages.c.version).where(chosen).limit(1)):
        [(name, version)] = found
        try:
            deleted[f"{name}:{version}"] += _delete_pages(database, Owner(name, version), chosen, most)
        except DiskFullError:
            if not (most := most // 2):
                raise
    return deleted


def _delete_pages(database: Database, owner: Owner, chosen: sa.ColumnElement[bool], most: int) -> int:
    query = sa.select(pages.c.page, pages.c.prediction_count).where(OF_VERSION, chosen).limit(most)
    with database.writing(urgent=True) as connection:
        owner.hold(connection)
        found = connection.execute(query, owner.bound).all()
        connection.execute(pages.delete().where(OF_VERSION, pages.c.page.in_([row.page for row in found])), owner.bound)
    return sum(row.prediction_count for row in found)
