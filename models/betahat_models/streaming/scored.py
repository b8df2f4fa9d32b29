"""The labelled rows of a table in parts, as a model scores them: a sample of them, and the pooled cells of all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat_models import checking
from betahat_models.arrays import Floats, Integers, Mask
from betahat_models.calibration.coverage import Predicted
from betahat_models.calibration.pooling import Grid, Pool
from betahat_models.calibration.sample import Sample
from betahat_models.dataset import Dataset
from betahat_models.draws import boosts, uniform
from betahat_models.errors import DataError, Notice
from betahat_models.features.columns import column_for, group_keys
from betahat_models.features.outcome import Outcome
from betahat_models.labelled import Labelled
from betahat_models.limits import Limits
from betahat_models.streaming.remarks import merged, renumbered
from betahat_models.streaming.spans import Span
from betahat_models.tables import Cell, Table, as_labels
from betahat_models.weighted import Weighting

MOST_DRAWN_ROWS = 300_000
_MOST_DRAWN_CELLS = 2_000_000


class Scored(NamedTuple):
    """Labelled rows. A classifier's have probabilities and logarithms; a regression's, coverage levels and values."""

    chance: Floats
    """The random number by which a row is drawn."""
    group: Integers
    weights: Floats
    draws: Floats
    y: Floats
    values: Floats
    logs: Floats

    def take(self, rows: Mask) -> "Scored":
        return Scored(*(array[rows] for array in self))

    def sample(self, outcome: Outcome) -> Sample:
        return Sample(outcome.classes, outcome.positive, self.values, self.logs, self.y, self.weights, self.draws)

    def predicted(self) -> Predicted:
        return Predicted(self.values[:, 0], self.logs[:, 0], self.y[:, 0], self.weights, self.draws)


class _Groups(NamedTuple):
    cells: dict[int, Cell | None]
    kinds: set[type]
    """Of the labels that a text file's cells spell. One word keeps them all text, even in a row that is not used."""


@dataclass(frozen=True)
class Stream:
    outcome: Outcome
    scored: Dataset[tuple[Scored, list[Notice]]]
    share: float
    """Of the rows, for a sample of them."""
    groups: list[tuple[Cell | None, float]]
    """Each group, with the share of its rows that is drawn."""
    sizes: Integers
    """Of the classes."""

    def draw(self, by_class: bool = False) -> tuple[Scored, int, list[Notice]]:
        """With the number of rows that it is drawn from."""
        shares = np.maximum([share for _, share in self.groups] or [0], self.share)
        boosted = boosts(self.sizes, self.share) if by_class else np.ones(len(self.sizes))

        def of_part(part: tuple[Scored, list[Notice]]) -> tuple[list[Scored], int, list[Notice]]:
            rows, boost = part[0], boosted[part[0].y.argmax(axis=1)]
            drawn = rows._replace(weights=rows.weights / boost).take(rows.chance < shares[rows.group] * boost)
            return [drawn], len(rows.y), part[1]

        runs, count, notices = self.scored.reduce(of_part, lambda a, b: (a[0] + b[0], a[1] + b[1], merged(a[2] + b[2])))
        if not count:
            raise DataError("too_few_rows", "no row has a true value and a weight")
        return Scored(*map(np.concatenate, zip(*runs, strict=True))), count, notices

    def pooled(self, grids: Sequence[Grid]) -> list[Pool]:
        """The first is of all the rows together, and a second keeps the groups apart."""
        outcome = self.outcome

        def of_part(part: tuple[Scored, list[Notice]]) -> list[Pool]:
            sample = part[0].sample(outcome)
            return [grid.pooled(sample, part[0].group * place) for place, grid in enumerate(grids)]

        return self.scored.reduce(of_part)


def stream_of(
    outcome: Outcome,
    spans: Dataset[Span],
    row_count: int,
    label: Callable[[Table], Labelled],
    measure: Callable[[Labelled], tuple[Floats, Floats]],
    weighting: Weighting,
    by: Any,
    seed: int,
    limits: Limits,
) -> Stream:
    most = min(MOST_DRAWN_ROWS, _MOST_DRAWN_CELLS // max(len(outcome.classes), 1))
    found = {} if by is None else _groups(spans, by, label, limits)
    keys = np.array(sorted(found), dtype=np.uint64)

    def scored(span: Span) -> tuple[Scored, list[Notice]]:
        with span.reading() as table:
            rows = label(table)
            own = group_keys(table, by, "by", False)[rows.used] if found else np.zeros(len(rows.y), np.uint64)
        groups = np.searchsorted(keys, own)
        chance = uniform(span.start + np.flatnonzero(rows.used), seed)
        return Scored(chance, groups, rows.weights, weighting.draws(rows.weights), rows.y, *measure(rows)), renumbered(
            rows.notices, span.row_of
        )

    def counted_in(part: tuple[Scored, list[Notice]]) -> tuple[Integers, Integers]:
        groups, y = part[0].group, part[0].y
        return np.bincount(groups, minlength=len(keys) or 1), np.bincount(y.argmax(axis=1), minlength=y.shape[1])

    # Samples are sized by the rows that have a true value, which may be few.
    counts, sizes = np.ones(len(keys) or 1, dtype=int), np.ones(len(outcome.classes) or 1, dtype=int)
    if row_count > most:
        counts, sizes = spans.map(scored).reduce(counted_in)
    groups = [(found[key], most / len(keys) / max(count, 1)) for key, count in zip(keys.tolist(), counts, strict=False)]
    return Stream(outcome, spans.map(scored), most / max(counts.sum(), 1), groups, sizes)


def _groups(
    spans: Dataset[Span], by: str, label: Callable[[Table], Labelled], limits: Limits
) -> dict[int, Cell | None]:
    """Those that have a row with a true value and a weight, by their keys."""

    def of_part(span: Span) -> _Groups:
        with span.reading() as table:
            used, column = label(table).used, column_for(table, by, "by")
            own = group_keys(table, by, "by", False)
        keys, first = np.unique(own, return_index=True)
        counts = np.isin(keys, own[used])
        checking.check_groups(int(counts.sum()), limits)
        cells = [*column.distinct.cells, None]
        found = zip(keys[counts].tolist(), column.distinct.codes[first[counts]], strict=True)
        kinds = set() if column.typed else set(map(_kind, as_labels(column.distinct.cells)))
        return _Groups({key: cells[code] for key, code in found}, kinds)

    def combine(left: _Groups, right: _Groups) -> _Groups:
        checking.check_groups(len(both := right.cells | left.cells), limits)
        return _Groups(both, left.kinds | right.kinds)

    found, kinds = spans.reduce(of_part, combine)
    if kinds not in ({float}, {bool}):
        return found
    cells = {key: cell for key, cell in found.items() if cell is not None}
    return found | dict(zip(cells, as_labels(list(cells.values())), strict=True))


def _kind(label: Cell) -> type:
    return float if type(label) is int else type(label)
