"""One look at every number of a table: each column's range, and whether it has gaps."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from betahat_models.core.arrays import Floats, Mask, column_extremes, product, rows_a_run, take_rows
from betahat_models.core.dataset import block_slices
from betahat_models.core.threads import Threads, each


@dataclass(frozen=True)
class ColumnRanges:
    ranges: list[tuple[float, ...]]
    """For each column: its least value, its greatest, and 1 if it has gaps. The cycle collector passes over tuples."""
    sums: Floats | None = None
    """Of each column and of its square, (2, columns), if they were asked for. That saves a fit a pass."""


def column_ranges(
    values: Floats, used: Mask | None, threads: Threads = 1, with_sums: bool = False, empty: float = 0.0
) -> ColumnRanges:
    """Of the `used` rows, or of all. `empty` is both ends of the range of a column with no values."""

    def block_survey(rows: slice) -> Floats:
        block = values[rows] if used is None else take_rows(values[rows], used[rows])
        found = np.zeros((5, block.shape[1]))
        if not len(block):
            found[:2] = np.nan
            return found
        found[:2] = column_extremes(block)
        found[2] = gaps = np.isnan(found[0])
        if gaps.any():
            found[:2, gaps] = np.fmin.reduce(block[:, gaps]), np.fmax.reduce(block[:, gaps])
        if with_sums:
            runs = block.reshape(-1, rows_a_run(block) * block.shape[1])
            with np.errstate(all="ignore"):  # A value that is too large is refused later, by name.
                found[3] = product(np.ones(len(block)), block)
                found[4] = np.einsum("nd,nd->d", runs, runs).reshape(-1, block.shape[1]).sum(axis=0)
        return found

    if not values.shape[1]:
        return ColumnRanges([])
    blocks = block_slices(*values.shape) if values.shape[1] > 1 else [slice(None)]
    found = reduce(_joined, each(block_survey, blocks, threads))
    ranges = np.minimum(np.maximum(found[:3], -1e300), 1e300)
    ranges[np.isnan(ranges)] = empty
    return ColumnRanges(list(zip(*ranges.tolist(), strict=True)), found[3:] if with_sums else None)


def _joined(left: Floats, right: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.vstack([np.fmin(left[0], right[0]), np.fmax(left[1:3], right[1:3]), left[3:] + right[3:]])
