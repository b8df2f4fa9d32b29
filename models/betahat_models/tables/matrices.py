"""Going between columns and a matrix in row order, which NumPy does slowly when asked plainly."""

from collections.abc import Sequence

import numpy as np

from betahat_models.arrays import Floats

_BLOCK_NUMBERS = 2**15
"""A block of this many stays in the processor's cache while it is turned."""
_LONG_ROW = 512
"""NumPy reduces a row at a time, and from this length its cost for each row no longer shows."""


def side_by_side(columns: Sequence[Floats], row_count: int) -> Floats:
    """The (n, p) matrix of p columns. Writing each straight in would pass over the whole matrix p times."""
    matrix = np.empty((row_count, len(columns)))
    step = max(_BLOCK_NUMBERS // max(len(columns), 1), 1024)
    for start in range(0, row_count if columns else 0, step):
        matrix[start : start + step] = np.array([column[start : start + step] for column in columns]).T
    return matrix


def column_extremes(matrix: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest of each column, or NaN where it has one. There must be a row."""
    rows, width = matrix.shape
    folded = _LONG_ROW // max(width, 1)
    if folded < 2 or rows < 8 * folded or not width or not matrix.flags.c_contiguous:
        return np.minimum.reduce(matrix), np.maximum.reduce(matrix)
    whole = rows - rows % folded
    long_rows, rest = matrix[:whole].reshape(-1, folded * width), matrix[whole:]
    least, most = (
        extreme.reduce(np.concatenate([extreme.reduce(long_rows).reshape(folded, width), rest]))
        for extreme in (np.minimum, np.maximum)
    )
    return least, most
