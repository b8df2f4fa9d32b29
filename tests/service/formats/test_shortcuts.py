"""The quick ways to a matrix give what the plain ways do, and a reader that must be quick refuses slow work."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest

from betahat.formats import ReadLimits, ReadOptions, TooLargeError, read
from betahat_models.core.errors import LimitError, OptionError
from betahat_models.schema.features import Feature
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.tables.cells import Style
from betahat_models.tables.table import PackedRows

ROWS = [[row, row / 7, -1e-300 * row] for row in range(2000)]


def loaded(document, **limits):
    text = document if isinstance(document, bytes) else json.dumps(document).encode()
    return read(text, ReadOptions(), ReadLimits(**limits))


def stream(table, batch_rows=None):
    file = io.BytesIO()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, batch_rows)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_many_rows_of_numbers_are_packed_and_keep_their_cells():
    rows, beside = [*ROWS, [2**63 + 1, 0.1, 0]], {"model": "é:[", "y": [1, None, "a", [2.5]], "explain": True}
    content = loaded({"X": rows} | beside)
    packed = content.pop("X")
    assert isinstance(packed, PackedRows) and content == beside
    table = Table.of(packed)
    assert table.matrix.tolist() == [[float(cell) for cell in row] for row in rows]
    assert repr(table.column(0).verbatim()) == repr([row[0] for row in rows])


@pytest.mark.parametrize(
    "last",
    [[[1, 2, True]], [[1, 2, None]], [[1, 2, "3"]], [[1, 2], [1, 2, 3, 4]], [[1, 2, [3]]], [1, 2, 3], ["abc"], [{}]],
)
def test_rows_with_anything_else_are_left_as_they_are(last):
    assert repr(loaded({"X": ROWS + last})["X"]) == repr(ROWS + last)


@pytest.mark.parametrize("key", [b'"model"', b'"mod\\u0065l"'])
@pytest.mark.parametrize("rows", [ROWS[:1], ROWS])
def test_a_key_given_twice_is_found_on_either_side_of_the_rows(key, rows):
    with pytest.raises(OptionError, match="given twice"):
        loaded(b'{"model": "a", "X": %b, %b: "b"}' % (json.dumps(rows).encode(), key))


@pytest.mark.parametrize("shift", range(8))
def test_depth_is_counted_among_numbers_at_any_offset(shift):
    text = b'{"X": [%b%b[[[1]]]%b]}' % (b" " * shift, b"1," * 20_000, b",1" * 20_000)
    assert len(loaded(text, max_json_depth=5)["X"]) == 40_001
    with pytest.raises(LimitError):
        loaded(text, max_json_depth=4)


@pytest.mark.parametrize("batch_rows", [None, 2])
@pytest.mark.parametrize("places", [range(4), [3, 1], [1, 2]])
def test_arrow_columns_of_any_number_type_make_one_matrix(batch_rows, places):
    columns = {
        "a": pa.array([0.1, None, 3], pa.float64()),
        "b": pa.array([2**24 + 1, -2, None], pa.int32()),
        "c": pa.array([0.5, 1, 2], pa.float32()),
        "d": pa.array([2**63, 0, 1], pa.uint64()),
        "e": pa.array(["x", "y", "z"]),
    }
    table = loaded(stream(pa.table(columns), batch_rows))
    expected = np.array([column.to_pylist() for column in list(columns.values())[:4]], dtype=float).T
    np.testing.assert_array_equal(table.floats(places), expected[:, list(places)])
    assert table.floats([0, 4]) is None


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_csv_file_is_read_ahead_into_one_matrix(threads):
    values = np.random.default_rng(0).standard_normal((5000, 3))
    lines = [f"{a},{b},x,{c},{'7' if row != 4000 else 'oops'}" for row, (a, b, c) in enumerate(values.tolist())]
    table = loaded("\n".join(["a,b,t,c,late", *lines]).encode(), threads=threads)
    for places, own in ([0, 1, 3], [0, 1, 2]), ([3, 0], [2, 0]):
        assert table.floats(places).tolist() == values[:, own].tolist()
    assert table.floats([0, 2]) is None and table.floats([0, 4]) is None


def test_reading_ahead_leaves_the_decimal_mark_to_the_training_file():
    schema = Schema((Feature("a", "number", low=0, high=2000, style=Style(",", is_large=True)),))
    for delimiter in (b";", b"\t"):
        table = loaded((b"a;b\n" + b"1.234;7\n" * 20_000).replace(b";", delimiter), threads=2)
        assert set(schema.conform(table)[0].numbers[:, 0]) == {1234}


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"rows": [{"day": "2024-01-31 10:00"}] * 1001}).encode(),
        npy(np.array([["2024-01-31"]] * 1001)),
        stream(pa.table({"day": ["2024-01-31"] * 1001})),
        stream(pa.table({"a": np.zeros(300)}), 1),
        stream(pa.table({f"x{place}": [0.0] for place in range(300)})),
    ],
    ids=["JSON text", "NumPy text", "Arrow text", "Arrow batches", "Arrow columns"],
)
def test_a_reader_that_must_be_quick_refuses_many_pieces(body):
    assert loaded(body, max_pieces=2000)
    with pytest.raises(TooLargeError):
        loaded(body, max_pieces=1000)


def test_keys_and_numbers_are_no_pieces():
    assert loaded({"rows": [{"a": 1.5, "b": True}] * 2000}, max_pieces=10)
    assert loaded(npy(np.zeros((2000, 3))), max_pieces=0)
