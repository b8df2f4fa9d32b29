"""Answers as CSV and Arrow, read back by other parsers."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from betahat.formats import write_arrow, write_csv


def read_back(columns, **dialect):
    return list(csv.reader(io.StringIO(write_csv(columns).decode(), newline=""), **dialect))


@pytest.mark.parametrize("container", [list, np.array])
def test_numbers_keep_every_bit(container):
    values = [0.1 + 0.2, -1e-300, 5e-324, 1.7976931348623157e308]
    assert [float(row[0]) for row in read_back({"p": container(values)})[1:]] == values


def test_cells_of_every_type_are_written():
    cells = [True, None, np.nan, 2**70, 'a,"b"\nc', "-1", ["x", 1]]
    texts = ["true", "", "", "1180591620717411303424", 'a,"b"\nc', "-1", '["x",1]']
    assert read_back({"a": cells})[1:] == [[text] for text in texts]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1"])
def test_a_formula_in_a_cell_or_a_header_becomes_text(text):
    assert [row[0][0] for row in read_back({text: [text]})] == ["'", "'"]


def test_no_formula_appears_in_a_spreadsheet_that_splits_at_semicolons():
    rows = read_back({"a": [1], "b": ["x;=1+1;"]}, delimiter=";")
    assert not any(cell.startswith("=") for row in rows for cell in row)


def test_arrow_keeps_types_and_metadata():
    columns = {
        "p": np.eye(2)[:, 0],
        "label": ["a", None],
        "id": [1, "x"],
        "set": [["a"], []],
        "big": [2**70, 1],
    }
    table = pa.ipc.open_stream(write_arrow(columns, {"model": "m"})).read_all()
    assert table.schema.metadata == {b"model": b"m"}
    assert table.to_pydict() == {**columns, "p": [1, 0], "id": ["1", "x"], "big": [str(2**70), "1"]}
