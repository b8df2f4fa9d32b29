"""Tables from the shapes that Python and JSON give them."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from betahat_models.core.errors import DataError
from betahat_models.tables import Table, as_labels, column_of

NAN = np.nan


@pytest.mark.parametrize(
    "data",
    [
        [{"a": 1, "b": 2.5}, {"b": 4, "a": 3}],
        {"a": [1, 3], "b": np.array([2.5, 4])},
        pd.DataFrame({"a": [1, 3], "b": [2.5, 4]}, index=[7, 5]),
        np.array([(1, 2.5), (3, 4)], dtype=[("a", "i4"), ("b", "f4")]),
        [[1, 2.5], (3, 4)],
        [np.array([1, 2.5]), np.array([3, 4])],
        np.array([[1, 2.5], [3, 4]], dtype=np.float32),
        np.array([[1, 2.5], [3, 4]], dtype=object),
    ],
)
def test_every_shape_gives_the_same_columns(data):
    table = Table.of(data, ["a", "b"])
    assert (table.names, table.row_count, table.named) == (("a", "b"), 2, True)
    assert [table.column(index).numbers().values.tolist() for index in (0, 1)] == [[1, 3], [2.5, 4]]


def test_rows_without_names_are_matched_by_position():
    table = Table.of([[1, 2]])
    assert (table.names, table.named) == (("x0", "x1"), False)


def test_an_empty_list_is_a_table_with_no_rows():
    assert (Table.of([]).row_count, Table.of([], ["a"]).names) == (0, ("a",))


def test_a_float64_array_is_not_copied():
    array = np.ones((3, 2))
    assert Table.of(array).matrix is array


def test_the_numbers_of_a_data_frame_with_text_are_not_copied():
    frame = pd.DataFrame(np.arange(6.0).reshape(3, 2), columns=["a", "b"]).assign(shop=["x", "y", "x"])
    table = Table.of(frame)
    assert table.floats(range(2)).tolist() == [[0, 1], [2, 3], [4, 5]]
    assert np.shares_memory(table.floats(range(2)), frame["a"].to_numpy())
    assert table.floats(range(1, 3)) is None


def test_a_name_is_found_whatever_breaks_its_words():
    table = Table.of({"Age (years)": [1], "a b": [2], "a  b": [3]})
    assert [table.find(name) for name in ("age\n(years)", "A B", "A  B", "ab")] == [0, 1, 2, None]
    with pytest.raises(DataError, match="more than one column"):
        table.find("a\tb")


def test_records_of_numbers_have_a_matrix_in_the_order_of_their_names():
    assert_array_equal(Table.of([{"a": 1, "b": None}, {"b": 4, "a": 3}]).matrix, [[1, NAN], [3, 4]])


@pytest.mark.parametrize(
    "data",
    [[[1, True]], [[1], ["2"]], [{"a": 1}, {"a": 1, "b": 2}], [{"a": 1}, {"b": 1}], [[10**400]], [[[1]]]],
)
def test_there_is_no_matrix_unless_every_cell_is_a_number(data):
    assert Table.of(data).matrix is None


def test_large_ids_stay_exact_beside_the_matrix():
    table = Table.of([{"id": 2**63 + 1, "x": 0.5}])
    assert table.matrix is not None
    assert table.column(0).verbatim() == [9223372036854775809]


def test_a_column_is_made_once():
    table = Table.of([[1]])
    assert table.column(0) is table.column(0)


@pytest.mark.parametrize(
    ("data", "names", "code", "words"),
    [
        ([[1, 2], [3], [4, 5]], None, "shape_mismatch", "row 1: it has 1 value, but other rows have 2"),
        ([1, 2, 3], None, "shape_mismatch", "not a flat list"),
        (np.arange(3), None, "shape_mismatch", "reshape"),
        (np.ones((1, 1, 1)), None, "shape_mismatch", "not 3"),
        ([[1], 2], None, "shape_mismatch", "row 1: a list is needed"),
        ([{"a": 1}, [1]], None, "shape_mismatch", "row 1: a record is needed"),
        ([[1, 2]], ["a"], "shape_mismatch", "1 name, but a row has 2 values"),
        ([[1, 2]], "ab", "shape_mismatch", "list of names"),
        ([[1, 2]], ["a", "a"], "duplicate_column", '"a"'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "duplicate_column", '"a"'),
        ({"a": [1, 2], "b": [1]}, None, "shape_mismatch", '"b" has 1 value'),
        ({"a": 1}, None, "shape_mismatch", "put a single record in a list"),
        ("a,b", None, "shape_mismatch", "list of records"),
        (None, None, "shape_mismatch", "not null"),
    ],
)
def test_a_wrong_shape_is_refused_with_its_cause(data, names, code, words):
    with pytest.raises(DataError, match=words) as caught:
        Table.of(data, names)
    assert caught.value.code == code


@pytest.mark.parametrize(("cell", "words"), [([1], "not a list"), ({}, "not an object"), (10**400, "too large")])
def test_a_wrong_cell_fails_only_its_own_column(cell, words):
    table = Table.of([{"a": 1, "b": 1}, {"a": 2, "b": cell}])
    assert table.column(0).numbers().values.tolist() == [1, 2]
    with pytest.raises(DataError, match=f'column "b", row 1: .*{words}'):
        table.column(1).numbers()


def test_an_absent_key_is_told_from_a_null():
    assert Table.of([{"a": None}, {}, {"a": 1}]).column(0).absent.tolist() == [1]


def test_keys_that_differ_between_records_in_case_or_spaces_are_one_column():
    table = Table.of([{"age": 1}, {" Age": 2}])
    assert (table.names, table.column(0).verbatim(), len(table.column(0).absent)) == (("age",), [1, 2], 0)
    assert [notice.code for notice in table.notices] == ["keys_merged"]


def test_keys_that_share_a_record_stay_apart():
    assert Table.of([{"t": 1, "T": 2}, {"t": 3}]).names == ("t", "T")


def test_a_name_is_found_exactly_or_else_in_any_case_and_normal_form():
    table = Table.of([[1, 2, 3]], ["t", "T", "Größe é "])
    assert [table.find(name) for name in ("T", "GRÖSSE e\u0301", "other")] == [1, 2, None]
    with pytest.raises(DataError, match="more than one column"):
        table.find(" t")


def test_the_gaps_and_types_of_pandas_are_understood():
    frame = pd.DataFrame(
        {
            "id": pd.array([2**62 + 1, None], dtype="Int64"),
            "flag": pd.array([True, None], dtype="boolean"),
            "text": pd.array(["a", None], dtype="string"),
            "day": pd.to_datetime(["1970-01-02 12:00", None]),
            "zoned": pd.to_datetime(["1970-01-02T06:00+06:00", None]),
            "grade": pd.Categorical([3, None]),
            "wait": pd.to_timedelta(["36h", None]),
        }
    )
    column = Table.of(frame).column
    assert column(0).verbatim() == [2**62 + 1, None]
    assert_array_equal(column(1).truths().values, [1, NAN])
    assert column(2).distinct.codes.tolist() == [0, -1]
    assert_array_equal(column(3).dates().values, [1.5, NAN])
    assert column(3).numbers().unread.tolist() == [0]
    assert_array_equal(column(4).dates().values, [1, NAN])
    assert column(5).looks_like_codes()
    assert column(5).verbatim() == [3, None]
    assert_array_equal(column(6).numbers().values, [1.5, NAN])


def test_other_python_objects_become_plain_cells():
    cells = [decimal.Decimal("1.5"), datetime.date(2024, 1, 31), np.int8(3), np.True_, pd.NA, pd.NaT]
    assert column_of("a", cells).verbatim() == [1.5, "2024-01-31", 3, True, None, None]


def test_masked_cells_are_gaps():
    table = Table.of(np.ma.array([[1.0], [2.0]], mask=[[False], [True]]))
    assert_array_equal(table.column(0).numbers().values, [1, NAN])


def test_true_and_one_and_the_text_one_are_three_cells():
    distinct = column_of("a", [True, 1, "1", 1.0]).distinct
    assert [type(cell) for cell in distinct.cells] == [bool, int, str]
    assert distinct.codes.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("values", [3, "abc", {"a": 1}, np.ones((2, 2))])
def test_a_lone_column_must_be_a_flat_list(values):
    with pytest.raises(DataError, match='"y" must'):
        column_of("y", values)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "2.5"], [1, 2.5]),
        (["TRUE", "false"], [True, False]),
        (["01", "2"], ["01", "2"]),
        (["1e999", "2"], ["1e999", "2"]),
        (["yes", "no"], ["yes", "no"]),
    ],
)
def test_labels_from_text_keep_the_type_that_all_of_them_have(cells, labels):
    assert repr(as_labels(cells)) == repr(labels)
