"""Text of tiny values takes many times its size once parsed, so it is weighed first."""

import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest

from betahat.formats import ReadLimits, TooLargeError

LIMIT = 2**23
LIMITS = ReadLimits(LIMIT, size_limit="max_predict_decompressed_bytes")

SHAPES = {
    "rows of one number": (b'{"X":[', b"[1],", b"[1]]}"),
    "bare rows": (b"[", b"[1],", b"[1]]"),
    "empty rows": (b'{"X":[', b"[],", b"[]]}"),
    "empty records": (b'{"rows":[', b"{},", b"{}]}"),
    "records": (b"[", b'{"a":1},', b'{"a":1}]'),
    "a column": (b'{"a":[', b"1.5,", b"1]}"),
    "text": (b'{"y":[', b'"ab",', b'"a"]}'),
    "nested lists": (b'{"X":[', b"[[[[[[]]]]]],", b"1]}"),
    "keys": (b"{", b'"a":1,', b'"a":1}'),
    "JSON Lines": (b"", b'{"a":1}\n', b""),
    "JSON Lines of bare numbers": (b"[1]\n[1]\n", b"1\n", b""),
    "JSON Lines that are blank": (b"[1]\n[1]\n", b"\n", b""),
    "CSV of one column": (b"a\n", b"1\n", b""),
    "CSV of two columns": (b"a,b\n", b"1,1\n", b""),
    "CSV of many columns": (b"", b"1;" * 99 + b"1\n", b""),
    "CSV with spaces before quotes": (b"a,b\n", b'1, "a"\n', b""),
    "CSV of empty cells": (b"a,b,c\n1,2,3\n", b",,\n", b"1,2,3\n"),
    "CSV of blank lines": (b"", b"\n", b"a,b\n1,2\n"),
    "CSV with carriage returns": (b"a,b\r", b"1,1\r", b""),
}


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows", content)
    return file.getvalue()


def filled(start, piece, end):
    return start + piece * (LIMIT // 2 // len(piece)) + end


def assert_refused_unparsed(load, data):
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match="max_predict_decompressed_bytes"):
            load(data, LIMITS)
        assert tracemalloc.get_traced_memory()[1] < 2 * LIMIT
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_text_within_the_limit_is_refused_if_its_values_cannot_fit(load, shape):
    assert_refused_unparsed(load, filled(*shape))


@pytest.mark.parametrize("wrap", [gzip.compress, zipped, lambda data: gzip.compress(zipped(data))])
@pytest.mark.parametrize("shape", ["rows of one number", "CSV of two columns"])
def test_compression_changes_nothing(load, wrap, shape):
    assert_refused_unparsed(load, wrap(filled(*SHAPES[shape])))


def test_the_arrays_of_an_npz_file_are_weighed_together(load):
    np.savez_compressed(file := io.BytesIO(), **dict.fromkeys(["X", "y", "weights"], np.zeros(LIMIT // 16, np.int8)))
    assert_refused_unparsed(load, file.getvalue())


def test_ordinary_rows_of_a_quarter_of_the_limit_are_read(load):
    """By default, that is the largest body that a prediction may have."""
    row = {"age": 41, "income": 52000.5, "balance": -1204.25, "city": "Oslo", "score": 0.7312}
    line = ",".join(map(str, row.values())) + "\n"
    for start, piece, end in [
        ("[", json.dumps(row) + ",", json.dumps(row) + "]"),
        ("[", json.dumps([0.1234] * 20, separators=",:") + ",", json.dumps([0] * 20) + "]"),
        (",".join(row) + "\n", line, line),
    ]:
        count = LIMIT // 4 // len(piece)
        assert load(start + piece * count + end, LIMITS).row_count == count + 1
