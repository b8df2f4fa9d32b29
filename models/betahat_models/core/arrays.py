"""Names for array types, and some ways round slow paths of NumPy. Shapes are n rows, d terms and k scores."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from operator import le
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
"""Float64 unless it says otherwise. NumPy's stubs lose the precision of a result, so it is not part of the type."""
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

_LONG_ROW, _FEWEST_RUNS = 512, 8
_SHORT_RUN, _FEW_SCORES = 64, 16
_FOUND_SIMD = np.show_config("dicts").get("SIMD Extensions", {}).get("found", ())  # NumPy drops what is empty.
_UNPACKED = 1_000_000 if {"X86_V4", "AVX512_SKX"}.intersection(_FOUND_SIMD) else 0
"""The most multiplications that OpenBLAS does straight from its operands. Without AVX-512 it repacks them all."""


def take_rows(matrix: NDArray[Any], rows: Integers | Mask | slice) -> NDArray[Any]:
    """Take some rows of a matrix, in the matrix's own order of memory."""
    if isinstance(rows, slice):
        return matrix[rows]
    indices = np.flatnonzero(rows) if rows.dtype == bool else rows
    # `take` is the fastest, but would first copy whatever is not contiguous or not aligned.
    if not matrix.flags.aligned:
        return matrix[indices]
    if matrix.flags.c_contiguous:
        return matrix.take(indices, axis=0)
    if matrix.flags.f_contiguous or (matrix.strides[0] < matrix.strides[1] and 20 * len(indices) > len(matrix)):
        return matrix.T.take(indices, axis=1).T
    return matrix[indices]


def likeliest(shares: Floats) -> Integers:
    """The column of each row's greatest value. Of two, comparing them takes a tenth as long as `argmax`."""
    return np.asarray((shares[:, 1] > shares[:, 0]).astype(np.intp) if shares.shape[1] == 2 else shares.argmax(axis=1))


def grouped(keys: Integers, wanted: Iterable[int]) -> tuple[Integers, list[slice]]:
    """An order of the rows that have these keys, and each key's run in it. One `take` then serves them all."""
    members = [np.flatnonzero(keys == key) for key in wanted]
    return np.concatenate(members), [slice(*ends) for ends in pairwise(accumulate(map(len, members), initial=0))]


def product(left: Floats, right: Floats) -> Floats:
    """Multiply two matrices. `@` would keep the other threads waiting whenever the result is small.

    `dot` does not, but copies what is not contiguous.
    """
    result: Floats = np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right
    return result


def scores_of(matrix: Floats, coefficients: Floats) -> Floats:
    """Multiply rows (n, d) by coefficients (k, d), for scores (n, k)."""
    if not (whole := _in_short_runs(matrix, len(coefficients))):
        return matrix @ coefficients.T
    runs = matrix[:whole].reshape(-1, _SHORT_RUN, matrix.shape[1]) @ coefficients.T
    return np.concatenate([runs.reshape(whole, -1), matrix[whole:] @ coefficients.T])


def sums_of(matrix: Floats, values: Floats) -> Floats:
    """Sum values (n, k) times each column (n, d) over the rows, for (k, d)."""
    if not (whole := _in_short_runs(matrix, values.shape[1])):
        return product(values.T, matrix)
    left, right = (each[:whole].reshape(-1, _SHORT_RUN, each.shape[1]) for each in (values, matrix))
    return np.asarray((left.transpose(0, 2, 1) @ right).sum(axis=0) + values[whole:].T @ matrix[whole:])


def _in_short_runs(matrix: Floats, scores: int) -> int:
    """Count the rows to multiply in short runs. With few scores, repacking a long one takes half of the time."""
    rows, width = matrix.shape
    is_thin = 1 < scores <= _FEW_SCORES and 0 < width * scores * _SHORT_RUN <= _UNPACKED and matrix.flags.c_contiguous
    return rows - rows % _SHORT_RUN if is_thin and rows >= 4 * _SHORT_RUN else 0


def by_column(operation: np.ufunc, matrix: Floats, values: Floats, out: Floats | None = None) -> NDArray[Any]:
    """Apply an operation with a value for each column, sparing NumPy's cost for each row, however short."""
    if (count := rows_a_run(matrix)) == 1:
        return np.asarray(operation(matrix, values, out))
    runs, repeated = matrix.reshape(-1, count * len(values)), values[None].repeat(count, axis=0).ravel()
    return np.asarray(operation(runs, repeated, None if out is None else out.reshape(runs.shape)).reshape(matrix.shape))


def rows_a_run(matrix: NDArray[Any]) -> int:
    """How many rows to view side by side, as one long one, with none left over."""
    return math.gcd(len(matrix), best_run(matrix))


def best_run(matrix: NDArray[Any]) -> int:
    """How many rows make one so long that NumPy's cost for each row no longer shows."""
    rows, width = matrix.shape
    if not 0 < width < _LONG_ROW or not matrix.flags.c_contiguous:
        return 1
    count = 1 << (_LONG_ROW // width).bit_length()
    return count if rows >= _FEWEST_RUNS * count else 1


FEW_NUMBERS = 64
"""On so few, Python's own arithmetic is done before NumPy has set out."""


def columns_outside(matrix: Floats, low: Floats, high: Floats) -> list[int]:
    """Find the columns with a value beyond their bounds, or a NaN. There must be a row."""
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


def ratio(above: Any, below: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.divide(above, below)
