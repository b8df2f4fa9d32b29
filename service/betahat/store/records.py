"""Pages of recorded predictions and the index of their ids: the queries that writers share, reading, and retention.

PostgreSQL is sent ids as whole arrays, since its driver is several times slower with a parameter for each value.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import sqlalchemy as sa

from betahat.errors import DiskFullError
from betahat.store.database import Database
from betahat.store.tables import ids, pages, retention, versions
from betahat_models.core.arrays import Floats, Integers
from betahat_models.monitoring.history import History, Recorded, Tallies

PAGE_ROWS = 250
"""A count of them fits a byte, and adding one row rewrites a few kilobytes at most."""
TIMES: np.dtype[Any] = np.dtype("<i4")
NUMBERS: np.dtype[Any] = np.dtype("<f8")
AT_ONCE = 5_000
"""The most rows in one transaction or lookup, so that a large request does not keep others from the database."""
PAGES_A_QUERY = 500

OF_VERSION = (pages.c.name == sa.bindparam("model")) & (pages.c.version == sa.bindparam("number"))
REWRITE = pages.update().where(OF_VERSION, pages.c.page == sa.bindparam("which"))

_HOLD = (
    sa.select(versions.c.version)
    .where(versions.c.name == sa.bindparam("model"), versions.c.version == sa.bindparam("number"))
    .with_for_update(key_share=True)
)
IdPlace = tuple[bytes, int, int, int | None]
"""An id, its page, its place there, and for a shadow's record the version that answered."""

_PLACE = (ids.c.page, ids.c.place, sa.func.coalesce(ids.c.shadow_of, sa.literal_column("0")))
_OF_MODEL = sa.select(ids.c.id, ids.c.version, *_PLACE).where(ids.c.name == sa.bindparam("model"))
_FIND_IN_LIST = _OF_MODEL.where(ids.c.id.in_(sa.bindparam("keys", expanding=True)))
_FIND_IN_ARRAY = _OF_MODEL.where(sa.text("id = ANY(CAST(:keys AS bytea[]))"))
_ADD_ARRAYS = sa.text(
    "INSERT INTO recorded_ids (name, version, id, page, place, shadow_of) SELECT :model, :number, * FROM unnest("
    "CAST(:keys AS bytea[]), CAST(:pages AS bigint[]), CAST(:places AS smallint[]), CAST(:answering AS integer[]))"
)
_MOST_PAGES = 100_000
"""Predictions that are far apart take a page for each hour, and this is eleven years of hours."""
_MOST_CELLS = 50_000_000
_MOST_ROWS = 1_500_000
_MOST_SCORES = 3_000_000

_SINCE, _UNTIL = sa.bindparam("since", type_=sa.BigInteger), sa.bindparam("until", type_=sa.BigInteger)
_TOUCHED = OF_VERSION & (pages.c.last_at >= _SINCE) & (pages.c.first_at < _UNTIL)
_INSIDE = (pages.c.first_at >= _SINCE) & (pages.c.last_at < _UNTIL)
_COUNTS = (pages.c.prediction_count, pages.c.outcome_count)
_NEWEST_FIRST = (pages.c.first_at.desc(), pages.c.page.desc())
_ROWS = sa.select(*(column for column in pages.c if column is not pages.c.cells))
Kind = Literal["records", "jobs"]

FOREVER = math.inf
_PAGES_AT_ONCE = 20
_STORED_DAYS = sa.select(retention.c.days).where(retention.c.kind == sa.bindparam("wanted"))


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


def milliseconds() -> int:
    return time.time_ns() // 10**6


def unpacked_weights(content: bytes | None, count: int) -> Floats:
    """Return a page's weights, with NaN for the rows that have none."""
    weights, stored = np.full(count, np.nan), np.frombuffer(content or b"", NUMBERS)
    weights[: len(stored)] = stored
    return weights


def packed(values: Floats | Integers, kind: np.dtype[Any] = NUMBERS) -> bytes:
    return values.astype(kind, copy=False).tobytes()


def places_of(connection: sa.Connection, model: str, keys: Sequence[bytes]) -> Iterator[Any]:
    """Yield the id, version, page, place and `shadow_of`, or 0, of each of a model's records of these ids."""
    query = _FIND_IN_ARRAY if connection.dialect.name == "postgresql" else _FIND_IN_LIST
    for start in range(0, len(keys), AT_ONCE):
        yield from connection.execute(query, {"model": model, "keys": keys[start : start + AT_ONCE]}).all()


def add_places(connection: sa.Connection, owner: Owner, places: list[IdPlace]) -> None:
    if connection.dialect.name == "postgresql":
        columns = zip(("keys", "pages", "places", "answering"), map(list, zip(*places, strict=True)), strict=True)
        connection.execute(_ADD_ARRAYS, owner.bound | dict(columns))
    else:
        names = ("name", "version", "id", "page", "place", "shadow_of")
        rows = [dict(zip(names, (owner.model, owner.number, *place), strict=True)) for place in places]
        connection.execute(ids.insert(), rows)


@dataclass(frozen=True)
class Default:
    """A prediction from before `due` that has no outcome had this one. Later ones count as having none."""

    outcome: float
    due: int

    def narrowed(self, bound: dict[str, Any]) -> dict[str, Any]:
        return bound | {"until": max(min(bound["until"], self.due), bound["since"])}


def read_records(
    database: Database, owner: Owner, span: tuple[int, int], score_width: int, cell_count: int, default: Default | None
) -> Recorded:
    """Read a version's records. However many there are, it takes a bounded number: the newest."""
    bound = owner.bound | {"since": span[0], "until": span[1]}
    runs = sa.select(pages.c.first_at, *_COUNTS, pages.c.cells).where(OF_VERSION, _INSIDE)
    runs = runs.order_by(*_NEWEST_FIRST).limit(min(_MOST_PAGES, _MOST_CELLS // max(cell_count, 1)))
    with database.reading() as connection:
        predictions, outcomes, parts = _counts(connection, bound)
        if default is not None:
            outcomes = _counts(connection, default.narrowed(bound))[0]
        whole = connection.execute(runs, bound).all()
        history = _history(connection, bound, score_width, default)
        newest = None if len(history) == predictions else _newest_pages(connection, bound, score_width, sa.true())
    ordered = sorted([*whole, *parts], key=lambda run: run[0])
    times, sizes, labels = (np.array([run[index] for run in ordered], dtype=np.int64) for index in range(3))
    if default is not None:  # All but the newest have an outcome.
        labels = (np.cumsum(sizes[::-1])[::-1] - (predictions - outcomes)).clip(0, sizes)
    cells = np.frombuffer(b"".join(run[3] for run in ordered), np.uint8).reshape(len(ordered), cell_count)
    latest = None if newest is None else _in_order(newest, bound, score_width)
    return Recorded(predictions, outcomes, Tallies(times, sizes, labels, cells), history, latest)


def read_history(
    database: Database, owner: Owner, span: tuple[int, int], score_width: int, default: Default | None
) -> History:
    with database.reading() as connection:
        return _history(connection, owner.bound | {"since": span[0], "until": span[1]}, score_width, default)


def read_paired(
    database: Database, owners: Sequence[Owner], span: tuple[int, int], widths: Sequence[int], default: Default | None
) -> list[History]:
    """Read the records of the ids that all these versions of a model have, in one order and with one set of times.

    `default` only chooses the rows. Of very many, they are the newest of the version that has the most outcomes.
    """
    bound = {"since": span[0], "until": span[1]}
    bound = bound if default is None else default.narrowed(bound)
    with database.reading() as connection:
        lead = max(owners, key=lambda owner: _counts(connection, owner.bound | bound)[1])
        stored = _pages_to_judge(connection, lead.bound | bound, max(widths), default)
        histories, matches = zip(
            *(_same_ids(connection, lead, stored, owner, width) for owner, width in zip(owners, widths, strict=True)),
            strict=True,
        )
    times = histories[owners.index(lead)].times
    rows = np.flatnonzero((np.min(matches, axis=0) >= 0) & (times >= bound["since"]) & (times < bound["until"]))
    rows = rows[np.argsort(times[rows], kind="stable")]
    return [replace(each.take(match[rows]), times=times[rows]) for each, match in zip(histories, matches, strict=True)]


def _same_ids(
    connection: sa.Connection, lead: Owner, stored: list[Any], other: Owner, width: int
) -> tuple[History, Integers]:
    """Read another version's records of the ids in these pages. Give its row for each of theirs, or -1."""
    count = sum(page.prediction_count for page in stored)
    if other == lead:
        return _unpacked(stored, width), np.arange(count)
    twin = ids.alias()
    query = sa.select(ids.c.page, ids.c.place, twin.c.page, twin.c.place)
    query = query.where(ids.c.name == lead.model, ids.c.version == lead.number, twin.c.id == ids.c.id)
    query = query.where(twin.c.name == other.model, twin.c.version == other.number)
    found = [np.empty((0, 4), dtype=np.int64)]
    for numbers in _in_lots([page.page for page in stored]):
        pairs = connection.execute(query.where(ids.c.page.in_(numbers)))
        found.append(np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 4))
    places = np.concatenate(found)
    theirs = list(pages_numbered(connection, other, _ROWS, places[:, 2]))
    match = np.full(count, -1)
    match[rows_in(stored, places[:, :2])] = rows_in(theirs, places[:, 2:])
    return _unpacked(theirs, width), match


def pages_numbered(connection: sa.Connection, owner: Owner, query: sa.Select[Any], numbers: Any) -> Iterator[Any]:
    """Yield what a query takes from these pages of a version, in the order of their numbers."""
    query = query.where(OF_VERSION).order_by(pages.c.page)
    for lot in _in_lots(np.unique(numbers).tolist()):
        yield from connection.execute(query.where(pages.c.page.in_(lot)), owner.bound).all()


def _in_lots(numbers: list[int]) -> Iterator[list[int]]:
    return (numbers[start : start + PAGES_A_QUERY] for start in range(0, len(numbers), PAGES_A_QUERY))


def rows_in(stored: Sequence[Any], places: Integers) -> Integers:
    """Find records, each a page and a place (m, 2), among the rows of pages that are in the order of their numbers."""
    firsts = np.cumsum([0, *(page.prediction_count for page in stored)])
    numbers = np.array([page.page for page in stored], dtype=np.int64)
    return np.asarray(firsts[np.searchsorted(numbers, places[:, 0])] + places[:, 1])


def has_outcomes(database: Database, owner: Owner) -> bool:
    query = sa.select(pages.c.page).where(OF_VERSION, pages.c.outcome_count > 0).limit(1)
    return bool(database.rows(query, owner.bound))


def change_marks(database: Database, most: int) -> dict[Owner, tuple[int, ...]]:
    """Return the versions that predicted last, each with numbers that change whenever its records do."""
    newest = sa.func.max(pages.c.last_at)
    sums = (sa.func.sum(pages.c.prediction_count), sa.func.sum(pages.c.changes))
    query = sa.select(pages.c.name, pages.c.version, newest, *sums).group_by(pages.c.name, pages.c.version)
    rows = database.rows(query.order_by(newest.desc()).limit(most), brief=True)
    return {Owner(name, version): tuple(map(int, mark)) for name, version, *mark in rows}


def _part_of(page: Any, span: tuple[int, int]) -> tuple[int, int, int, bytes]:
    """Tally a page that the span cuts. Its cells are only known as totals, so they count if most of its rows do."""
    times = page.first_at + np.frombuffer(page.times, TIMES).astype(np.int64)
    inside = (times >= span[0]) & (times < span[1])
    outcomes = np.count_nonzero(~np.isnan(np.frombuffer(page.outcomes, NUMBERS)[inside]))
    cells = page.cells if inside.mean() > 0.5 else bytes(len(page.cells))
    return max(page.first_at, span[0]), int(inside.sum()), int(outcomes), cells


def _counts(connection: sa.Connection, bound: dict[str, Any]) -> tuple[int, int, list[tuple[int, int, int, bytes]]]:
    """Count the predictions and the outcomes of a span, and return the parts of the pages that it cuts."""
    totals = sa.select(*(sa.func.coalesce(sa.func.sum(count), 0) for count in _COUNTS)).where(OF_VERSION, _INSIDE)
    ends = sa.select(pages.c.first_at, pages.c.times, pages.c.outcomes, pages.c.cells).where(_TOUCHED, ~_INSIDE)
    predictions, outcomes = connection.execute(totals, bound).one()
    span = bound["since"], bound["until"]
    parts = [part for page in connection.execute(ends, bound) if (part := _part_of(page, span))[1]]
    return int(predictions) + sum(part[1] for part in parts), int(outcomes) + sum(part[2] for part in parts), parts


def _newest_pages(connection: sa.Connection, bound: dict[str, Any], width: int, which: Any) -> list[Any]:
    """Read the pages of the latest predictions. Past ones can be loaded at any time, so a page's number cannot tell."""
    sizes = sa.select(pages.c.first_at, pages.c.page, pages.c.prediction_count).where(_TOUCHED, which)
    newest = connection.execute(sizes.order_by(*_NEWEST_FIRST).limit(_MOST_PAGES), bound).all()
    if not newest:
        return []
    reached: Integers = np.cumsum([page.prediction_count for page in newest])
    first = newest[max(int(np.searchsorted(reached, min(_MOST_ROWS, _MOST_SCORES // width), "right")) - 1, 0)]
    later = (pages.c.first_at > first.first_at) | ((pages.c.first_at == first.first_at) & (pages.c.page >= first.page))
    return list(connection.execute(_ROWS.where(_TOUCHED, which, later), bound).all())


def _pages_to_judge(connection: sa.Connection, bound: dict[str, Any], width: int, default: Default | None) -> list[Any]:
    """Read the pages that have outcomes, and those among them that have none. With a default, all."""
    if default is not None:
        stored = _newest_pages(connection, bound, width, sa.true())
    elif stored := _newest_pages(connection, bound, width, pages.c.outcome_count > 0):
        start, end = min(page.first_at for page in stored), max(page.last_at for page in stored)
        among = (pages.c.outcome_count == 0) & (pages.c.last_at >= start) & (pages.c.first_at <= end)
        stored += _newest_pages(connection, bound, width, among)
    return sorted(stored, key=lambda page: page.page)


def _history(connection: sa.Connection, bound: dict[str, Any], width: int, default: Default | None) -> History:
    bound = bound if default is None else default.narrowed(bound)
    history = _in_order(_pages_to_judge(connection, bound, width, default), bound, width)
    return history if default is None else history.with_default(default.outcome)


def _in_order(stored: Sequence[Any], bound: dict[str, Any], width: int) -> History:
    history = _unpacked(stored, width)
    if (history.times[1:] < history.times[:-1]).any():
        history = history.take(np.argsort(history.times, kind="stable"))
    return history.between(bound["since"], bound["until"])


def _unpacked(stored: Sequence[Any], width: int) -> History:
    """Give the rows of some pages, in the order of those."""
    after, outcomes, scores = (
        np.frombuffer(b"".join(getattr(page, name) for page in stored), kind)
        for name, kind in (("times", TIMES), ("outcomes", NUMBERS), ("scores", NUMBERS))
    )
    starts = np.array([page.first_at for page in stored], dtype=np.int64)
    times = np.repeat(starts, [page.prediction_count for page in stored]) + after
    weights = None
    if any(page.weights for page in stored):
        weights = np.concatenate([unpacked_weights(page.weights, page.prediction_count) for page in stored])
    return History(times, scores.reshape(-1, width), outcomes, weights)


def retention_days(connection: sa.Connection, kind: Kind) -> float:
    """Return the days for which the store keeps this kind. Until that is set, nothing is deleted."""
    return connection.scalar(_STORED_DAYS, {"wanted": kind}) or FOREVER


@dataclass(frozen=True)
class Retention:
    """How long records and jobs are kept. The store holds the times, so all processes agree."""

    database: Database

    def days(self, kind: Kind) -> float:
        with self.database.reading(brief=True) as connection:
            return retention_days(connection, kind)

    def set(self, kind: Kind, days: float, replace: bool) -> None:
        """Store the days. Without `replace`, any that are stored stay."""
        insert = self.database.engine.insert(retention).values(kind=kind, days=days)
        kept = days if replace else retention.c.days
        self.database.write(insert.on_conflict_do_update(index_elements=["kind"], set_={"days": kept}), urgent=True)

    def expire_records(self, days: float) -> Counter[str]:
        """Delete the pages whose first prediction is older than this, and count the predictions of each version."""
        oldest = max(time.time() - 86_400 * days, 0)
        return delete_records(self.database, pages.c.first_at < int(1000 * oldest)) if oldest else Counter()


def delete_records(database: Database, chosen: sa.ColumnElement[bool]) -> Counter[str]:
    """Delete these pages with their ids, a few to a transaction, and fewer where the disk has no room to log that."""
    deleted: Counter[str] = Counter()
    most = _PAGES_AT_ONCE
    while owners := database.rows(sa.select(pages.c.name, pages.c.version).where(chosen).limit(1)):
        [(name, version)] = owners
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
        rows = connection.execute(query, owner.bound).all()
        connection.execute(pages.delete().where(OF_VERSION, pages.c.page.in_([row.page for row in rows])), owner.bound)
    return sum(row.prediction_count for row in rows)
