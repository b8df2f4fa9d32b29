"""Exact weighted quantiles of many columns, in memory or as they stream, without sorting them.

A sample brackets each quantile. One pass then weighs what lies below each bracket, and keeps the few values inside.
Of a column of n values, about 5 n^(2/3) are held.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, by_column, product, rows_a_run, take_rows
from betahat_models.core.dataset import Dataset, collect, each
from betahat_models.core.statistics import ROUNDING, quantiles

WeightedColumns: TypeAlias = Dataset[tuple[Floats, Floats]]
"""Columns (n, c) with NaN in gaps, and weights (n,)."""

_FEWEST_BRACKETED_ROWS = 20_000
_CACHED_CELLS = 200_000
_MOST_HELD_CELLS = 8_000_000
_DEVIATIONS = 3.5
"""A bracket this wide misses one quantile in 2,000, which is then sought in a wider one."""


def column_quantiles(
    values: WeightedColumns, columns: Integers, levels: Sequence[float], *, complete: bool = False
) -> Floats:
    """Find the quantiles (columns, levels) of the `columns`, which rise, as `weights.quantiles` defines them.

    A column with no values has NaN. `complete` promises that there are no gaps.
    """
    if not len(columns):
        return np.empty((0, len(levels)))
    count, total, lightest, heaviest = values.reduce(
        lambda block: (len(block[1]), block[1].sum(), block[1].min(), block[1].max()),
        lambda a, b: (a[0] + b[0], a[1] + b[1], min(a[2], b[2]), max(a[3], b[3])),
    )
    search = _Search(values, levels, complete, lightest == heaviest, total / (1.5 * count ** (2 / 3)))
    if count < _FEWEST_BRACKETED_ROWS:
        width = max((_MOST_HELD_CELLS if values.streams else _CACHED_CELLS) // count, 8)
        find = search.by_sorting
        threads = 1 if values.streams else values.threads
    else:
        width = max(int(_MOST_HELD_CELLS / (5 * count ** (2 / 3) * len(levels))), 1)
        find = search.by_bracketing
        threads = 1
    turns = [columns[start : start + width] for start in range(0, len(columns), width)]
    return np.concatenate(each(find, turns, threads))


def sampled_medians(values: WeightedColumns, columns: Integers, count: int) -> Floats:
    """Find the medians of about `count` rows, drawn by weight: within 1/√count in rank, 95 times in 100."""
    sample = np.concatenate(_drawn(values, columns, values.reduce(lambda block: block[1].sum()) / count)).T.copy()
    sample.partition(half := sample.shape[1] // 2, axis=1)
    return np.array(sample[:, half])


class _Inside(NamedTuple):
    """What one block has in a bracket of each column."""

    reached: Floats
    """(5, columns): the weight under the low end, up to it, under the high end, up to that, and in all."""
    starts: list[int]
    values: Floats
    """Those strictly inside, column after column."""
    weights: Floats | None


@dataclass(frozen=True)
class _Search:
    values: WeightedColumns
    levels: Sequence[float]
    complete: bool
    has_equal_weights: bool
    weight_a_draw: float

    def by_sorting(self, columns: Integers) -> Floats:
        blocks = collect(self.values, lambda block: (_columns_at(block[0], columns).T, block[1]))
        weights = np.concatenate([weights for _, weights in blocks])
        copy = np.concatenate([numbers for numbers, _ in blocks], axis=1, out=np.empty((len(columns), len(weights))))
        if self.complete and self.has_equal_weights and tuple(self.levels) == (0.5,):
            copy.sort(axis=1)  # Among many ties, partitioning is slower.
            return np.asarray((copy[:, len(weights) // 2] + copy[:, (len(weights) - 1) // 2])[:, None] / 2)
        result = np.full((len(columns), len(self.levels)), np.nan)
        for index, column in enumerate(copy):
            if (known := (weights > 0) & ~np.isnan(column)).any():
                result[index] = quantiles(column[known], weights[known], self.levels)
        return result

    def by_bracketing(self, columns: Integers, deviations: float = _DEVIATIONS) -> Floats:
        lows, highs, has_ties = self._brackets(columns, deviations)

        def look(block: tuple[Floats, Floats]) -> list[_Inside]:
            numbers = _columns_at(block[0], columns)
            weights = None if self.has_equal_weights else block[1]
            return [_inside(numbers, weights, *ends, has_ties, self.complete) for ends in zip(lows, highs, strict=True)]

        result = np.empty((len(columns), len(self.levels)))
        for index, blocks in enumerate(zip(*collect(self.values, look), strict=True)):
            reached = np.sum([block.reached for block in blocks], axis=0)
            for column, ends in enumerate(zip(lows[index], highs[index], strict=True)):
                result[column, index] = _quantile(blocks, column, ends, reached[:, column], self.levels[index])
        missed = np.isnan(result).any(axis=1) & (reached[-1] > 0)
        if missed.any():
            result[missed] = self.by_bracketing(columns[missed], 4 * deviations)
        return result

    def _brackets(self, columns: Integers, deviations: float) -> tuple[Floats, Floats, bool]:
        """Find low and high ends (levels, columns) from a sample, and whether any is a value that repeats."""
        # Each column's sample lies between two infinite values, and its gaps come last.
        endless = np.full((2, len(columns)), [[-np.inf], [np.inf]])
        sample = np.concatenate([endless, *_drawn(self.values, columns, self.weight_a_draw)]).T.copy()
        sample.sort(axis=1)
        last = np.count_nonzero(sample < np.inf, axis=1)
        levels = np.array(self.levels)[:, None]
        reach = deviations * (np.sqrt(last * levels * (1 - levels)) + 1)
        ranks = np.clip([last * levels - reach, last * levels + reach], 0, last).astype(int)
        before, ends, after = (sample[np.arange(len(columns)), (ranks + step) % sample.shape[1]] for step in (-1, 0, 1))
        return ends[0], ends[1], bool(((ends == before) | (ends == after)).any())


def _drawn(values: WeightedColumns, columns: Integers, weight_a_draw: float) -> list[Floats]:
    """Draw one row at random from each stretch of so much weight, block by block."""

    def block_sample(block: tuple[Floats, Floats]) -> Floats:
        reached = np.cumsum(block[1])
        count = int(reached[-1] / weight_a_draw + 0.5)
        draws = (np.arange(count) + np.random.default_rng(count).random(count)) * (reached[-1] / max(count, 1))
        return _columns_at(take_rows(block[0], np.searchsorted(reached[:-1], draws)), columns)

    return collect(values, block_sample)


def _columns_at(numbers: Floats, columns: Integers) -> Floats:
    first, last = columns[0], columns[-1]
    return numbers[:, first : last + 1] if last - first == len(columns) - 1 else take_rows(numbers.T, columns).T


def _inside(
    numbers: Floats, weights: Floats | None, low: Floats, high: Floats, has_ties: bool, complete: bool
) -> _Inside:
    """Weigh a block against brackets. Where it `has_ties`, values at their ends may be most of it, and are not kept."""
    row_count, width = numbers.shape

    def weigh(mask: Mask) -> Floats:
        return _counts(mask) if weights is None else product(weights, mask)

    under, within = by_column(np.less, numbers, low), by_column(np.less_equal, numbers, high)
    reached = np.zeros((5, width))
    reached[:] = weigh(under)
    if has_ties:
        reached[3] = weigh(within)
        under = by_column(np.less_equal, numbers, low)
        reached[1] = weigh(under)
        within = by_column(np.less, numbers, high) | under
    within ^= under
    if within.flags.c_contiguous:
        cells = np.flatnonzero(within)
        owners = (cells - cells // width * width).astype(np.min_scalar_type(width))  # Small integers sort fastest.
        cells = cells.take(np.argsort(owners, kind="stable"))
        rows = cells // width
        values = numbers.ravel().take(cells)
    else:
        cells = np.flatnonzero(within.T)
        owners = cells // row_count
        rows = cells - owners * row_count
        values = numbers[rows, owners]
    sizes = np.bincount(owners, minlength=width)
    kept = None if weights is None else weights[rows]
    reached[2] = reached[1] + (sizes if kept is None else np.bincount(np.repeat(np.arange(width), sizes), kept, width))
    reached[3] = np.maximum(reached[2], reached[3])
    reached[4] = (row_count if weights is None else weights.sum()) if complete else weigh(~np.isnan(numbers))
    return _Inside(reached, [0, *np.cumsum(sizes).tolist()], values, kept)


def _quantile(
    blocks: Sequence[_Inside], column: int, ends: tuple[float, float], reached: Floats, level: float
) -> float:
    """Find a quantile among the values in its bracket. It is NaN where the bracket has missed."""
    wanted = reached[-1] * np.array([max(level - ROUNDING, ROUNDING), min(level + ROUNDING, 1 - ROUNDING)])
    if not reached[0] < wanted[0] <= wanted[1] <= reached[3]:
        return np.nan
    runs = [(block, slice(block.starts[column], block.starts[column + 1])) for block in blocks]
    values = np.concatenate([block.values[run] for block, run in runs])
    if blocks[0].weights is None:
        ranks = np.ceil(wanted - reached[1]).astype(int)
        if len(values):  # Only the two values at those ranks need be in their places.
            values.partition(last := min(max(ranks[1], 1), len(values)) - 1)
            values[: last + 1].partition(max(last - 1, 0))
    else:
        order = np.argsort(values)
        weights = np.concatenate([np.asarray(block.weights)[run] for block, run in runs])
        values = values[order]
        ranks = np.searchsorted(np.cumsum(np.append(reached[1], weights[order])), wanted)
    ranks = ranks.clip(0, len(values) + bool(reached[3] > reached[2]))
    return float(np.concatenate([ends[:1], values, ends[1:]])[ranks].sum() / 2)


def _counts(mask: Mask) -> Integers:
    """Count the true cells of each column. Bytes add up fastest, and hold the sum of 255 rows."""
    if not mask.flags.c_contiguous:
        return np.array([np.count_nonzero(column) for column in mask.T])
    count = rows_a_run(mask)
    width = mask.shape[1]
    runs = mask.view(np.uint8).reshape(-1, count * width)
    parts = [np.add.reduce(runs[start : start + 255], dtype=np.uint8) for start in range(0, len(runs), 255)]
    return np.asarray(np.add.reduce(np.reshape(parts, (-1, width)), dtype=int))
