"""Exact weighted medians of many columns, without sorting them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, by_column, product, rows_a_run, take_rows
from betahat_models.core.dataset import Dataset, collect, gather
from betahat_models.core.quantiles import streamed_quantiles
from betahat_models.core.threads import each
from betahat_models.core.weights import quantiles
from betahat_models.rows.training import Rows

_CELLS_A_TURN = 200_000
_FEWEST_BRACKETED_ROWS = 20_000
_DEVIATIONS = 3.5
"""A bracket this wide misses one median in 2,000, which is then found the slow way."""


class _Inside(NamedTuple):
    """One block's weight below each bracket and up to its top, and what is inside, column after column."""

    below: Floats
    reached: Floats
    starts: list[int]
    values: Floats
    weights: Floats


def medians(rows: Dataset[Rows], columns: Integers, row_count: int, complete: bool = False) -> Floats:
    """Of the number features at these rising places; NaN for one with no values. `complete` promises no gaps."""
    if rows.streams:
        return feature_quantiles(rows, columns, (0.5,))[:, 0]
    found = np.full(len(columns), np.nan)
    if complete and len(columns) and row_count >= _FEWEST_BRACKETED_ROWS:
        found = _bracketed(rows, columns, row_count)
    if len(left := np.flatnonzero(np.isnan(found))):
        weights, width = gather(rows, lambda block: block.weights), max(_CELLS_A_TURN // row_count, 8)
        turns = [columns[left[start : start + width]] for start in range(0, len(left), width)]
        found[left] = np.concatenate(each(partial(_selected, rows, weights, complete), turns, rows.threads))
    return found


def feature_quantiles(rows: Dataset[Rows], columns: Integers, levels: Sequence[float]) -> Floats:
    """(columns, levels), with NaN for a feature that has no values."""
    if rows.streams:
        return streamed_quantiles(rows.map(lambda block: (_numbers_at(block, columns), block.weights)), levels)
    weights = gather(rows, lambda block: block.weights)
    return np.array([_quantiles(_columns_of(rows, place)[0], weights, levels) for place in columns[:, None]])


def _quantiles(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    known = (weights > 0) & ~np.isnan(values)
    return quantiles(values[known], weights[known], levels) if known.any() else np.full(len(levels), np.nan)


def _columns_of(rows: Dataset[Rows], columns: Integers) -> Floats:
    """A copy of some number features, one to a row."""
    parts = collect(rows, lambda block: _numbers_at(block, columns).T)
    return np.concatenate(parts, axis=1, out=np.empty((len(columns), sum(part.shape[1] for part in parts))))


def _numbers_at(rows: Rows, columns: Integers) -> Floats:
    numbers, first, last = rows.features.numbers, columns[0], columns[-1]
    return numbers[:, first : last + 1] if last - first == len(columns) - 1 else take_rows(numbers.T, columns).T


def _selected(rows: Dataset[Rows], weights: Floats, complete: bool, columns: Integers) -> Floats:
    values = _columns_of(rows, columns)
    if complete and weights.min() == weights.max():
        return _middle(values, len(weights))
    return np.concatenate([_quantiles(own, weights, (0.5,)) for own in values])


def _middle(values: Floats, count: int) -> Floats:
    """The median of the `count` least values of each row, had it that many. It reorders them."""
    values.partition(count // 2, axis=1)
    return values[:, count // 2] if count % 2 else (values[:, : count // 2].max(axis=1) + values[:, count // 2]) / 2


def _bracketed(rows: Dataset[Rows], columns: Integers, row_count: int) -> Floats:
    """A sample brackets each median. One pass then weighs what lies below, and keeps the few values inside."""
    total, heaviest, lightest = rows.reduce(
        lambda block: (block.weights.sum(), block.weights.max(), block.weights.min()),
        lambda a, b: (a[0] + b[0], max(a[1], b[1]), min(a[2], b[2])),
    )
    low, high = _brackets(rows, columns, total / (1.5 * row_count ** (2 / 3)))
    weight = heaviest if heaviest == lightest else None
    parts = collect(rows, lambda block: _inside(_numbers_at(block, columns), block.weights, weight, low, high))
    below, reached = np.sum([(part.below, part.reached) for part in parts], axis=0)
    margin = 1e-9 * total
    held = (below < total / 2 - margin) & (reached > total / 2 + margin)

    def median(column: int) -> float:
        runs = [(part, slice(part.starts[column], part.starts[column + 1])) for part in parts]
        values = np.concatenate([part.values[run] for part, run in runs])
        if weight:
            return float(_middle(values[None], round(total / weight) - 2 * round(below[column] / weight))[0])
        weights = np.concatenate([part.weights[run] for part, run in runs])
        return float(quantiles(values, weights, (total / 2 - below[column]) / (reached[column] - below[column])))

    found, wanted = np.where(held, low, np.nan), np.flatnonzero(held & (low < high))
    found[wanted] = each(median, wanted.tolist(), rows.threads)
    return found


def _brackets(rows: Dataset[Rows], columns: Integers, weight_a_draw: float) -> tuple[Floats, Floats]:
    def block_sample(block: Rows) -> Floats:
        reached = np.cumsum(block.weights)
        count = int(reached[-1] / weight_a_draw + 0.5)
        draws = (np.arange(count) + np.random.default_rng(count).random(count)) * (reached[-1] / max(count, 1))
        return take_rows(_numbers_at(block, columns), np.searchsorted(reached[:-1], draws))

    sample = gather(rows, block_sample)
    reach = int(_DEVIATIONS * np.sqrt(len(sample)) / 2) + 1
    ranks = np.clip([len(sample) // 2 - reach, len(sample) // 2 + reach], 0, len(sample) - 1)

    def ends(start: int) -> Floats:
        values = sample[:, start : start + 8].T.copy()
        values.partition(ranks[1], axis=1)
        values[:, : max(ranks[1], 1)].partition(ranks[0], axis=1)
        return np.asarray(values.take(ranks, axis=1))

    low, high = np.concatenate(each(ends, range(0, len(columns), 8), rows.threads)).T
    return low.copy(), high.copy()


def _inside(numbers: Floats, weights: Floats, weight: float | None, low: Floats, high: Floats) -> _Inside:
    """`weight` is that of every row, where they all have the same."""
    row_count, width = numbers.shape
    under, within = by_column(np.less, numbers, low), by_column(np.less_equal, numbers, high)

    below = product(weights, under) if weight is None else _counts(under) * weight
    within ^= under
    reached = below.copy()
    if (
        tied := low == high
    ).any():  # All that is inside such a bracket is known already, and may be most of the column.
        reached += tied * (product(weights, within) if weight is None else _counts(within) * weight)
        within = by_column(np.logical_and, within, ~tied)
    if within.flags.c_contiguous:
        cells = np.flatnonzero(within)
        own = (cells - cells // width * width).astype(np.min_scalar_type(width))  # Small integers sort fastest.
        cells = cells.take(np.argsort(own, kind="stable"))
        at, values = cells // width, numbers.ravel().take(cells)
    else:
        cells = np.flatnonzero(within.T)
        own = cells // row_count
        at = cells - own * row_count
        values = numbers[at, own]
    sizes, inside = np.bincount(own, minlength=width), weights[:0] if weight else weights[at]
    reached += sizes * weight if weight else np.bincount(np.repeat(np.arange(width), sizes), inside, width)
    return _Inside(below, reached, [0, *np.cumsum(sizes).tolist()], values, inside)


def _counts(mask: Mask) -> Integers:
    """In each column. Bytes add up fastest, and hold the sum of 255 rows."""
    if not mask.flags.c_contiguous:
        return np.array([np.count_nonzero(column) for column in mask.T])
    count, width = rows_a_run(mask), mask.shape[1]
    runs = mask.view(np.uint8).reshape(-1, count * width)
    parts = [np.add.reduce(runs[start : start + 255], dtype=np.uint8) for start in range(0, len(runs), 255)]
    return np.asarray(np.add.reduce(np.reshape(parts, (-1, width)), dtype=int))
