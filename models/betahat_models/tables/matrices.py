"""The extremes of a narrow matrix in row order, which NumPy finds slowly when asked plainly."""

from operator import le

import numpy as np

from betahat_models.arrays import Floats, best_run

FEW_NUMBERS = 64
"""On so few, Python's own arithmetic is done before NumPy has set out."""


def columns_outside(matrix: Floats, low: Floats, high: Floats) -> list[int]:
    """Those with a value beyond their bounds, or a NaN. There must be a row."""
    if len(matrix) == 1 and len(low) <= FEW_NUMBERS:
        [row] = matrix.tolist()
        if all(map(le, low.tolist(), row)) and all(map(le, row, high.tolist())):
            return []
    least, most = column_extremes(matrix)
    outside: list[int] = (~((least >= low) & (most <= high))).nonzero()[0].tolist()
    return outside


def column_extremes(matrix: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest of each column, or NaN where it has one. There must be a row."""
    rows, width = matrix.shape
    if width == 1 or (folded := best_run(matrix)) == 1:
        return np.minimum.reduce(matrix), np.maximum.reduce(matrix)
    whole = rows - rows % folded
    long_rows, rest = matrix[:whole].reshape(-1, folded * width), matrix[whole:]
    least, most = (
        extreme.reduce(np.concatenate([extreme.reduce(long_rows).reshape(folded, width), rest]))
        for extreme in (np.minimum, np.maximum)
    )
    return least, most
