"""The quick ways to a matrix, and to a column's distinct cells, give what the plain ways do."""

import numpy as np
import pytest

from betahat_models.core.arrays import column_extremes, columns_outside
from betahat_models.tables import Table, column_of


@pytest.mark.parametrize("shape", [(1, 3), (137, 30), (1000, 30), (5000, 1), (9, 600), (4, 0)])
def test_extremes_agree_with_numpy(shape):
    matrix = np.random.default_rng(0).standard_normal(shape)
    matrix[-1, 1::7] = np.nan
    np.testing.assert_array_equal(column_extremes(matrix), (matrix.min(axis=0), matrix.max(axis=0)))


@pytest.mark.parametrize("odd", [True, False, "1", [1], {}, 10**400])
@pytest.mark.parametrize("place", [(0, 0), (2, 0), (2, 2)])
def test_rows_with_one_cell_that_is_no_float_make_no_matrix(odd, place):
    rows = [[0.5, 1, 0], [2.5, 0, 7], [3.5, 1.0, 9]]
    rows[place[0]][place[1]] = odd
    table = Table.of(rows)
    assert table.matrix is None and table.floats([place[1], 1]) is None
    assert table.floats([1]).tolist() == [[1], [0], [1]]


def test_a_lone_truth_among_fractions_makes_no_matrix():
    assert Table.of([[0.5, 0.5], [0.5, 0.5], [0.5, True]]).matrix is None


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("row", "outside"), [([0, 1], []), ([-0.1, 1], [0]), ([0, 1.1], [1]), ([np.nan, 2], [0, 1])])
def test_columns_outside_their_bounds(count, row, outside):
    assert columns_outside(np.array([row] * count, dtype=float), np.zeros(2), np.ones(2)) == outside


def test_a_null_in_a_matrix_is_nan():
    np.testing.assert_array_equal(Table.of([[1, 2.5], [None, 0]]).matrix, [[1, 2.5], [np.nan, 0]])


@pytest.mark.parametrize(
    "cells",
    [[0, 1], [-128, 127, 3], [False, True], [2.0, -5.0], [0.5, 1.0], [1.0, np.nan], [2**62, 2**62 + 1], [0, 10**6]],
)
def test_distinct_numbers_are_sorted_and_keep_their_type(cells):
    values = np.array(cells * 200, dtype=np.int8 if -128 in cells else None)
    distinct = column_of("a", values).distinct
    assert repr(distinct.cells) == repr(sorted(cell for cell in cells if cell == cell))
    np.testing.assert_array_equal([[*distinct.cells, np.nan][code] for code in distinct.codes], values)
