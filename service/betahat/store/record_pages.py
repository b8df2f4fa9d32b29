"""Pages of recorded predictions and the index of their ids, with the queries that writers and readers share.

PostgreSQL is sent ids as whole arrays, since its driver is several times slower with a parameter for each value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from betahat.store.tables import ids, pages, versions
from betahat_models.core.arrays import Floats, Integers

PAGE_ROWS = 250
"""A count of them fits a byte, and adding one row rewrites a few kilobytes at most."""
TIMES: np.dtype[Any] = np.dtype("<i4")
NUMBERS: np.dtype[Any] = np.dtype("<f8")
AT_ONCE = 5_000
"""The most rows in one transaction or lookup, so that a large request does not keep others from the database."""

OF_VERSION = (pages.c.name == sa.bindparam("model")) & (pages.c.version == sa.bindparam("number"))
REWRITE = pages.update().where(OF_VERSION, pages.c.page == sa.bindparam("which"))

_HOLD = (
    sa.select(versions.c.version)
    .where(versions.c.name == sa.bindparam("model"), versions.c.version == sa.bindparam("number"))
    .with_for_update(key_share=True)
)
IdPlace = tuple[bytes, int, int]
"""An id, its page and its place there."""

_OF_MODEL = sa.select(ids.c.id, ids.c.version, ids.c.page, ids.c.place).where(ids.c.name == sa.bindparam("model"))
_FIND_IN_LIST = _OF_MODEL.where(ids.c.id.in_(sa.bindparam("keys", expanding=True)))
_FIND_IN_ARRAY = _OF_MODEL.where(sa.text("id = ANY(CAST(:keys AS bytea[]))"))
_ADD_ARRAYS = sa.text(
    "INSERT INTO recorded_ids (name, version, id, page, place) SELECT :model, :number, * "
    "FROM unnest(CAST(:keys AS bytea[]), CAST(:pages AS bigint[]), CAST(:places AS smallint[]))"
)


@dataclass(frozen=True)
class Owner:
    """The version whose records these are."""

    model: str
    number: int

    @property
    def bound(self) -> dict[str, Any]:
        return {"model": self.model, "number": self.number}

    def hold(self, connection: sa.Connection) -> bool:
        """Keep the version's other writers out until the transaction ends. Return False if it has been deleted."""
        return connection.execute(_HOLD, self.bound).first() is not None

    def read(self, connection: sa.Connection, numbers: Sequence[int], column: str) -> dict[int, Floats]:
        """Read the scores or the outcomes of some pages, as (rows, width)."""
        query = sa.select(pages.c.page, pages.c.prediction_count, pages.c[column]).where(OF_VERSION)
        rows = connection.execute(query.where(pages.c.page.in_(numbers)), self.bound)
        return {page: np.frombuffer(content, NUMBERS).reshape(count, -1) for page, count, content in rows}


def unpacked_weights(content: bytes | None, count: int) -> Floats:
    """Return a page's weights, with NaN for the rows that have none."""
    weights, stored = np.full(count, np.nan), np.frombuffer(content or b"", NUMBERS)
    weights[: len(stored)] = stored
    return weights


def packed(values: Floats | Integers, kind: np.dtype[Any] = NUMBERS) -> bytes:
    return values.astype(kind, copy=False).tobytes()


def places_of(connection: sa.Connection, model: str, keys: Sequence[bytes]) -> Iterator[Any]:
    """Yield the id, version, page and place of every record of a model that has one of these ids."""
    query = _FIND_IN_ARRAY if _takes_arrays(connection) else _FIND_IN_LIST
    for start in range(0, len(keys), AT_ONCE):
        yield from connection.execute(query, {"model": model, "keys": keys[start : start + AT_ONCE]}).all()


def add_places(connection: sa.Connection, owner: Owner, places: list[IdPlace]) -> None:
    if _takes_arrays(connection):
        columns = zip(("keys", "pages", "places"), map(list, zip(*places, strict=True)), strict=True)
        connection.execute(_ADD_ARRAYS, owner.bound | dict(columns))
    else:
        owned = {"name": owner.model, "version": owner.number}
        connection.execute(ids.insert(), [{"id": key, "page": page, "place": at, **owned} for key, page, at in places])


def _takes_arrays(connection: sa.Connection) -> bool:
    return connection.dialect.name == "postgresql"
