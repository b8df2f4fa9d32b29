"""Held-out rows that no model of the other rows could predict.

Any slope gives such a row a huge loss, so if it counted in choosing the penalty, the null model would win.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import MAX_LISTED, Notice, counted, listed, quote
from betahat_models.fitting.folds import NEVER, Scheme
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows

_Finder: TypeAlias = Callable[[Rows], Mask]

_RANGES_BEYOND = 3
_GLANCE = 1_000
_MOST_WARNINGS = 5
_LARGEST_SHARE = 0.05
"""More such rows than this are a trend, or a cluster, and part of what the model must predict."""


class _Fence(NamedTuple):
    column: int
    low: float
    high: float

    def beyond(self, rows: Rows) -> Mask:
        values = rows.features.numbers[:, self.column]
        return np.asarray((values < self.low) | (values > self.high))


def ignore_unpredictable_rows(
    rows: Dataset[Rows], spec: Spec, folds: Scheme, row_count: int, notices: list[Notice]
) -> Dataset[Rows]:
    """Mark the held-out rows that are not to count in choosing between models."""
    groups = folds.numbers[-1] + 1 - NEVER
    step = max(row_count // _GLANCE, 1)

    def glance(block: Rows) -> tuple[Floats, Floats]:
        content = np.array([np.bincount(block.folds - NEVER, by, groups) for by in (None, *block.y.T)])
        return content, _ranges(block.features.numbers[::step], block.folds[::step], groups)

    content, glanced = rows.reduce(glance, lambda a, b: (a[0] + b[0], np.fmin(a[1], b[1])))
    candidates = (
        _far_beyond(rows, spec, content[0], glanced, notices),
        _of_absent_classes(spec, content[1:], folds, notices) if spec.outcome.classes else None,
    )
    if not (finders := [finder for finder in candidates if finder is not None]):
        return rows
    marked = rows.map(lambda block: replace(block, ignored=np.any([find(block) for find in finders], axis=0))).cached()
    counting = marked.reduce(lambda block: np.count_nonzero(~np.asarray(block.ignored) & (block.folds != NEVER)))
    return marked if counting else rows


def _of_absent_classes(spec: Spec, content: Floats, folds: Scheme, notices: list[Notice]) -> _Finder | None:
    """Find rows of a class that their fold does not train on. `content` is (classes, groups)."""
    absent = np.zeros(content.T.shape, dtype=bool)
    groups = np.arange(NEVER, NEVER + content.shape[1])
    for fold in folds.numbers:
        absent[fold - NEVER] = (content @ folds.trains(fold, groups) == 0) & (content[:, fold - NEVER] > 0)
    if not absent.any():
        return None
    names = listed(spec.outcome.classes[index] for index in np.flatnonzero(absent.any(axis=0)))
    message = (
        f"some folds train on no row of {names}; such held-out rows "
        "do not count in choosing the penalty, but do in the validation metrics"
    )
    notices.append(Notice("validation_reduced", message))
    return lambda block: np.asarray((absent[block.folds - NEVER] & (block.y > 0)).any(axis=1))


def _ranges(numbers: Floats, folds: Integers, groups: int) -> Floats:
    """(2, groups, columns): the least value of each column in each group, and minus the greatest."""
    ends = np.full((2, groups, numbers.shape[1]), np.nan)
    for group in np.flatnonzero(np.bincount(folds - NEVER)).tolist():
        values = take_rows(numbers, folds == group + NEVER)
        ends[:, group] = np.fmin.reduce(values), -np.fmax.reduce(values)
    return ends


def _fences(rows: Dataset[Rows], spec: Spec, sizes: Floats, glanced: Floats) -> list[_Fence]:
    """Find the bounds that some fold's values cross, far beyond all the others.

    No value is far beyond the others where a few rows of two folds each span a good part of the whole range.
    """
    wide = -glanced.sum(axis=0) * (1 + _RANGES_BEYOND) >= np.diff(spec.schema.ranges, axis=0)
    doubtful = np.flatnonzero(np.count_nonzero(wide, axis=0) < 2)
    groups = len(sizes)
    if not len(doubtful) or np.count_nonzero(sizes) < 2:
        return []
    ranges = rows.map(lambda block: _ranges(take_rows(block.features.numbers.T, doubtful).T, block.folds, groups))
    ends = ranges.reduce(lambda values: values, lambda a, b: np.fmin(a, b))
    fences = []
    for group in np.flatnonzero(sizes[1:]) + 1:
        low, high = np.fmin.reduce(np.delete(ends, group, 1), axis=1) * [[1], [-1]]
        margin = np.where(high > low, _RANGES_BEYOND * (high - low), np.inf)
        low, high = low - margin, high + margin
        crossed = np.flatnonzero((ends[0, group] < low) | (-ends[1, group] > high))
        fences += [_Fence(doubtful[index], low[index], high[index]) for index in crossed]
    return fences


def _far_beyond(
    rows: Dataset[Rows], spec: Spec, sizes: Floats, glanced: Floats, notices: list[Notice]
) -> _Finder | None:
    if not (fences := _fences(rows, spec, sizes, glanced)):
        return None

    def crossings(block: Rows) -> list[tuple[int, list[tuple[int, float]]]]:
        """For each fence: how many rows are beyond it, and the place and the value of the first few."""
        row_numbers, numbers = block.places, block.features.numbers
        beyond = ((fence.column, np.flatnonzero(fence.beyond(block))) for fence in fences)
        return [
            (len(far), [(int(row_numbers[row]), numbers[row, at]) for row in far[:MAX_LISTED]]) for at, far in beyond
        ]

    crossed = rows.reduce(
        crossings, lambda a, b: [(m + n, (x + y)[:MAX_LISTED]) for (m, x), (n, y) in zip(a, b, strict=True)]
    )
    total = sizes.sum()
    kept = []
    warnings = []
    for fence, (count, first) in zip(fences, crossed, strict=True):
        if count <= max(_LARGEST_SHARE * total, total >= 10):
            name = spec.schema.numbers[fence.column].name
            message = (
                f"column {quote(name)}: {counted(count, 'value')} far beyond all the others, such as "
                f"{first[0][1]:g}. Such rows do not count in choosing the penalty, but do in the fit "
                "and its metrics; if one stands for a gap, name it in missing_values"
            )
            kept.append(fence)
            warnings.append(Notice("out_of_range", message, name, tuple(index for index, _ in first)))

    def find(block: Rows) -> Mask:
        return np.asarray(np.any([fence.beyond(block) for fence in kept], axis=0))

    # In wide data, many rows are extreme in some column, and then none of them dominates.
    if not kept or rows.reduce(lambda block: np.count_nonzero(find(block))) > 2 * _LARGEST_SHARE * total:
        return None
    notices += warnings[:_MOST_WARNINGS]
    return find
