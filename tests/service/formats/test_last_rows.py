"""Empty rows when predicting, and rows of totals."""

import gzip
import random

import pytest

from betahat.formats import ReadLimits, sources
from betahat_models.core.errors import DataError, LimitError

pytestmark = pytest.mark.usefixtures("_either_parser")


def codes(table):
    return [notice.code for notice in table.notices]


@pytest.mark.parametrize("sign", ",;\t")
@pytest.mark.parametrize(
    ("rows", "cells", "warnings"),
    [
        ("1,2\n,\n3,5\n", [1, None, 3], []),
        (",\n,\n1,2\n", [None, None, 1], []),
        ("1,2\n,\n", [1, None], []),
        (",\n", [None], []),
        ("1,2\n\n,\n3,5\n\n", [1, None, 3], ["rows_skipped"]),
        ("1,2\n,\n,\n", [1], ["rows_skipped"]),
        ("1,2\n,\n3,5\n,\nTotal,7\n", [1, None, 3], ["rows_skipped"] * 2),
    ],
)
def test_a_line_of_delimiters_is_a_row_only_when_predicting(load, contents, sign, rows, cells, warnings):
    text = f"a,b\n{rows}".replace(",", sign)
    table = load(text, predicting=True)
    assert (contents(table)["a"], codes(table)) == (cells, warnings)
    assert contents(load(text))["a"] == [cell for cell in cells if cell]


def test_an_empty_first_row_needs_no_header(load, contents):
    assert contents(load(",\n1,2\n3,4\n", predicting=True))["x0"] == [None, 1, 3]


def test_when_predicting_a_repeated_name_fails_only_if_it_is_used(load):
    table = load("a,note,note\n1,x,y\n", predicting=True)
    assert table.find("a") == 0
    with pytest.raises(DataError, match="note"):
        table.find("note")


TWELVE = "x,g,y\n" + "".join(f"{n},{'ab'[n % 2]},{n * n}\n" for n in range(1, 13))


@pytest.mark.parametrize(
    ("text", "rows", "warnings"),
    [
        (TWELVE + "78,Total,650\n", 12, ["rows_skipped"]),
        (TWELVE + "6.5,Average,54.2\n", 12, ["rows_skipped"]),
        (TWELVE + "78,,650\n", 12, ["rows_skipped"]),
        (TWELVE + "6.5,Average,9\n", 13, ["possible_totals"]),
        (TWELVE + "78,,9\n", 13, []),
        ("x,y\n1,2\n2,4\n3,6\n6,12\n", 4, ["possible_totals"]),
        ("x,y\n" + "".join(f"{2**n},{2**n}\n" for n in range(14)), 14, ["possible_totals"]),
        ("x,z\n" + "1,-1\n-1,1\n" * 6 + "0,0\n", 13, []),
    ],
)
def test_totals_are_skipped_wherever_their_label_is_but_chance_sums_are_kept(load, text, rows, warnings):
    table = load(text)
    assert (table.row_count, codes(table)) == (rows, warnings)


def test_a_gzip_file_that_states_too_large_a_size_is_not_unpacked(load, monkeypatch):
    monkeypatch.delattr(sources, "gzip_chunks")
    with pytest.raises(LimitError, match="max_decompressed_bytes"):
        load(gzip.compress(random.Random(0).randbytes(2000)), ReadLimits(max_decompressed_bytes=1000))
