"""A page of recorded predictions, and the queries that their writers and readers share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from betahat.store.record_tables import pages
from betahat.store.tables import versions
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


@dataclass(frozen=True)
class Owner:
    """The version whose records these are."""

    model: str
    number: int

    @property
    def bound(self) -> dict[str, Any]:
        return {"model": self.model, "number": self.number}

    def hold(self, connection: sa.Connection) -> bool:
        """Keeps the version's other writers out until the transaction ends. False if it has been deleted."""
        return connection.execute(_HOLD, self.bound).first() is not None

    def read(self, connection: sa.Connection, numbers: Sequence[int], column: str) -> dict[int, Floats]:
        """The scores or the outcomes of some pages, as (rows, width)."""
        query = sa.select(pages.c.page, pages.c.prediction_count, pages.c[column]).where(OF_VERSION)
        rows = connection.execute(query.where(pages.c.page.in_(numbers)), self.bound)
        return {page: np.frombuffer(content, NUMBERS).reshape(count, -1) for page, count, content in rows}


def unpacked_weights(content: bytes | None, count: int) -> Floats:
    """A page's weights, with NaN for the rows that have none."""
    weights, stored = np.full(count, np.nan), np.frombuffer(content or b"", NUMBERS)
    weights[: len(stored)] = stored
    return weights


def packed(values: Floats | Integers, kind: np.dtype[Any] = NUMBERS) -> bytes:
    return values.astype(kind, copy=False).tobytes()
