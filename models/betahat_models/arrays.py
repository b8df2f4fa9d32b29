"""Names for array types, and two ways round slow paths of NumPy. Shapes are n rows, d terms and k scores."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
"""Float64 unless it says otherwise. NumPy's stubs lose the precision of a result, so it is not part of the type."""
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

_LONG_ROW = 1_000


def take_rows(matrix: NDArray[Any], rows: Integers | Mask | slice) -> NDArray[Any]:
    """`matrix[rows]`, in the matrix's own order of memory."""
    if isinstance(rows, slice):
        return matrix[rows]
    places = np.flatnonzero(rows) if rows.dtype == bool else rows
    # `take` is the fastest, but would first copy whatever is not contiguous.
    if matrix.flags.c_contiguous:
        return matrix.take(places, axis=0)
    if matrix.flags.f_contiguous or (matrix.strides[0] < matrix.strides[1] and 20 * len(places) > len(matrix)):
        return matrix.T.take(places, axis=1).T
    return matrix[places]


def long_rows(matrix: Floats) -> tuple[Floats, int]:
    """A view with several rows side by side, and how many. NumPy pays for each row, however short."""
    width = matrix.shape[1]
    if not matrix.flags.c_contiguous or not 0 < width < _LONG_ROW or len(matrix) < _LONG_ROW:
        return matrix, 1
    count = math.gcd(len(matrix), 1 << (_LONG_ROW // width).bit_length())
    return matrix.reshape(-1, count * width), count
