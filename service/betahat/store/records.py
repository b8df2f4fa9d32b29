"""Reading back a version's records. However many there are, a read takes a bounded number: the newest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from betahat.store.database import Database
from betahat.store.record_pages import NUMBERS, OF_VERSION, TIMES, Owner, unpacked_weights
from betahat.store.tables import pages
from betahat_models.core.arrays import Integers
from betahat_models.monitoring.history import History, Recorded, Tallies

_MOST_PAGES = 20_000
_MOST_CELLS = 50_000_000
_MOST_ROWS = 1_500_000
_MOST_SCORES = 3_000_000

_SINCE, _UNTIL = sa.bindparam("since", type_=sa.BigInteger), sa.bindparam("until", type_=sa.BigInteger)
_TOUCHED = OF_VERSION & (pages.c.last_at >= _SINCE) & (pages.c.first_at < _UNTIL)
_INSIDE = (pages.c.first_at >= _SINCE) & (pages.c.last_at < _UNTIL)
_COUNTS = (pages.c.prediction_count, pages.c.outcome_count)


@dataclass(frozen=True)
class Default:
    """A prediction from before `due` that has no outcome had this one. Later ones count as having none."""

    outcome: float
    due: int

    def narrowed(self, bound: dict[str, Any]) -> dict[str, Any]:
        return bound | {"until": max(min(bound["until"], self.due), bound["since"])}


@dataclass(frozen=True)
class RecordReader:
    database: Database

    def read(
        self, owner: Owner, span: tuple[int, int], score_width: int, cell_count: int, default: Default | None
    ) -> Recorded:
        bound = owner.bound | {"since": span[0], "until": span[1]}
        runs = sa.select(pages.c.first_at, *_COUNTS, pages.c.cells).where(OF_VERSION, _INSIDE)
        runs = runs.order_by(pages.c.page.desc()).limit(min(_MOST_PAGES, _MOST_CELLS // max(cell_count, 1)))
        with self.database.reading() as connection:
            predictions, outcomes, parts = _counts(connection, bound)
            if default is not None:
                outcomes = _counts(connection, default.narrowed(bound))[0]
            whole = connection.execute(runs, bound).all()
            history = _history(connection, bound, score_width, default)
        ordered = sorted([*whole, *parts], key=lambda run: run[0])
        times, sizes, labels = (np.array([run[index] for run in ordered], dtype=np.int64) for index in range(3))
        if default is not None:  # All but the newest have an outcome.
            labels = (np.cumsum(sizes[::-1])[::-1] - (predictions - outcomes)).clip(0, sizes)
        cells = np.frombuffer(b"".join(run[3] for run in ordered), np.uint8).reshape(len(ordered), cell_count)
        return Recorded(predictions, outcomes, Tallies(times, sizes, labels, cells), history)

    def history(self, owner: Owner, span: tuple[int, int], score_width: int, default: Default | None) -> History:
        with self.database.reading() as connection:
            return _history(connection, owner.bound | {"since": span[0], "until": span[1]}, score_width, default)

    def has_outcomes(self, owner: Owner) -> bool:
        query = sa.select(pages.c.page).where(OF_VERSION, pages.c.outcome_count > 0).limit(1)
        with self.database.reading() as connection:
            return connection.execute(query, owner.bound).first() is not None

    def marks(self, most: int) -> dict[Owner, tuple[int, ...]]:
        """Return the versions that predicted last, each with numbers that change whenever its records do."""
        newest = sa.func.max(pages.c.last_at)
        sums = (sa.func.sum(pages.c.prediction_count), sa.func.sum(pages.c.changes))
        query = sa.select(pages.c.name, pages.c.version, newest, *sums).group_by(pages.c.name, pages.c.version)
        with self.database.reading(brief=True) as connection:
            rows = connection.execute(query.order_by(newest.desc()).limit(most))
            return {Owner(name, version): tuple(map(int, mark)) for name, version, *mark in rows}


def _part_of(page: Any, span: tuple[int, int]) -> tuple[int, int, int, bytes]:
    """Tally a page that the span cuts. Its cells are only known as totals, so they count if most of its rows do."""
    times = page.first_at + np.frombuffer(page.times, TIMES).astype(np.int64)
    inside = (times >= span[0]) & (times < span[1])
    outcomes = np.count_nonzero(~np.isnan(np.frombuffer(page.outcomes, NUMBERS)[inside]))
    return (
        max(page.first_at, span[0]),
        int(inside.sum()),
        int(outcomes),
        page.cells if inside.mean() > 0.5 else bytes(len(page.cells)),
    )


def _counts(connection: sa.Connection, bound: dict[str, Any]) -> tuple[int, int, list[tuple[int, int, int, bytes]]]:
    """Count the predictions and the outcomes of a span, and return the parts of the pages that it cuts."""
    totals = sa.select(*(sa.func.coalesce(sa.func.sum(count), 0) for count in _COUNTS)).where(OF_VERSION, _INSIDE)
    ends = sa.select(pages.c.first_at, pages.c.times, pages.c.outcomes, pages.c.cells).where(_TOUCHED, ~_INSIDE)
    predictions, outcomes = connection.execute(totals, bound).one()
    span = bound["since"], bound["until"]
    parts = [part for page in connection.execute(ends, bound) if (part := _part_of(page, span))[1]]
    return int(predictions) + sum(part[1] for part in parts), int(outcomes) + sum(part[2] for part in parts), parts


def _newest_pages(connection: sa.Connection, bound: dict[str, Any], width: int, which: Any) -> Sequence[Any]:
    sizes = sa.select(pages.c.page, pages.c.prediction_count).where(_TOUCHED, which).order_by(pages.c.page.desc())
    newest = connection.execute(sizes.limit(_MOST_PAGES), bound).all()
    if not newest:
        return []
    reached: Integers = np.cumsum([size for _, size in newest])
    first = newest[max(int(np.searchsorted(reached, min(_MOST_ROWS, _MOST_SCORES // width), "right")) - 1, 0)][0]
    query = sa.select(*(column for column in pages.c if column is not pages.c.cells))
    return connection.execute(query.where(_TOUCHED, which, pages.c.page >= first), bound).all()


def _history(connection: sa.Connection, bound: dict[str, Any], width: int, default: Default | None) -> History:
    """The pages that have outcomes, and those among them that have none. With a default, the pages that are due."""
    if default is not None:
        bound = default.narrowed(bound)
        found = list(_newest_pages(connection, bound, width, sa.true()))
    elif found := list(_newest_pages(connection, bound, width, pages.c.outcome_count > 0)):
        start, end = min(page.first_at for page in found), max(page.last_at for page in found)
        among = (pages.c.outcome_count == 0) & (pages.c.last_at >= start) & (pages.c.first_at <= end)
        found += _newest_pages(connection, bound, width, among)
    found.sort(key=lambda page: page.page)
    after, outcomes, scores = (
        np.frombuffer(b"".join(getattr(page, name) for page in found), kind)
        for name, kind in (("times", TIMES), ("outcomes", NUMBERS), ("scores", NUMBERS))
    )
    starts = np.array([page.first_at for page in found], dtype=np.int64)
    times = np.repeat(starts, [page.prediction_count for page in found]) + after
    weights = None
    if any(page.weights for page in found):
        weights = np.concatenate([unpacked_weights(page.weights, page.prediction_count) for page in found])
    history = History(times, scores.reshape(-1, width), outcomes, weights)
    if (history.times[1:] < history.times[:-1]).any():
        history = history.take(np.argsort(history.times, kind="stable"))
    history = history.between(bound["since"], bound["until"])
    return history if default is None else history.with_default(default.outcome)
