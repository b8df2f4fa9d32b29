"""What differs between SQLite and PostgreSQL."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import sqlalchemy as sa

LOCK_SECONDS = 60
"""How long a transaction waits for another."""


class Engine(Protocol):
    pool: sa.Engine
    clock: sa.ColumnElement[float]
    """Seconds since 1970 by the database's clock, so that those of the replicas need not agree."""
    bytewise: str
    """The collation that sorts text by code point."""

    def transaction(self, writing: bool, brief: bool) -> AbstractContextManager[sa.Connection]:
        """One that only reads sees one moment throughout. A `brief` one asks what takes no time to answer."""

    def insert(self, table: sa.Table) -> Any:
        """An insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Keeps out other writers that ask for the same name, until the transaction ends."""

    def lock_tables(self, connection: sa.Connection, tables: Iterable[sa.Table]) -> None:
        """Keeps out all other writers of these tables, until the transaction ends."""
