"""Parquet, Arrow, NumPy's files, workbooks and archives."""

import datetime
import decimal
import gzip
import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.formats import ReadLimits, ReadOptions, UnknownFormatError, UnreadableError, read
from betahat.formats.sheets import workbook_child
from betahat_models.core.errors import DataError, LimitError, OptionError
from tests.integration.checks import descendants, eventually, have_ended

SMALL = ReadLimits(max_decompressed_bytes=100_000, max_columns=5)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def parquet(table, **options):
    return saved(lambda file: pq.write_table(table, file, **options))


def ipc(table, new=pa.ipc.new_stream, compression="zstd"):
    def write(file):
        with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, max_chunksize=max(len(table) // 2, 1))

    return saved(write)


def feather(table):
    return ipc(table, pa.ipc.new_file, "lz4")


def zipped(members):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return saved(write)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


COLUMNAR = pytest.mark.parametrize("write", [parquet, ipc, feather])


@COLUMNAR
def test_arrow_types_keep_their_meaning(load, contents, write):
    noon = datetime.datetime(1970, 1, 2, 12, tzinfo=datetime.UTC)
    columns = {
        "float": (pa.array([0.5, None], pa.float32()), [0.5, None]),
        "integer": (pa.array([200, None], pa.uint8()), [200, None]),
        "decimal": (pa.array([decimal.Decimal("0.10"), None]), [0.1, None]),
        "truth": (pa.array([True, False]), [1, 0]),
        "truth with a gap": (pa.array([True, None]), [1, None]),
        "text": (pa.array(["007", "NA"]), ["007", None]),
        "view": (pa.array(["a", None], pa.string_view()), ["a", None]),
        "level": (pa.DictionaryArray.from_arrays([1, None], ["unused", "b"]), ["b", None]),
        "day": (pa.array([noon.date(), None]), [1, None]),
        "moment": (pa.array([noon, None], pa.timestamp("ns", "Asia/Tokyo")), [1.5, None]),
        "wait": (pa.array([datetime.timedelta(hours=6), None]), [0.25, None]),
        "nothing": (pa.nulls(2), [None, None]),
    }
    table = load(write(pa.table({name: array for name, (array, _) in columns.items()})))
    assert contents(table) == {name: cells for name, (_, cells) in columns.items()}
    assert table.column(table.find("level")).distinct.cells == ["b"]


@COLUMNAR
def test_a_nested_column_fails_only_when_used_and_large_ids_stay_exact(load, write):
    table = load(write(pa.table({"tags": [[1], [2]], "id": [2**62 + 1, None]})))
    assert table.column(1).verbatim() == [2**62 + 1, None]
    with pytest.raises(DataError, match='"tags" holds list'):
        table.column(0)


@COLUMNAR
def test_a_columnar_file_may_have_no_rows(load, contents, write):
    assert contents(load(write(pa.table({"a": [1.0], "b": ["x"]}).slice(0, 0)))) == {"a": [], "b": []}


def test_delta_encoded_parquet_text_is_read(load, contents):
    data = parquet(pa.table({"a": ["xa", "xb"]}), use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert contents(load(data)) == {"a": ["xa", "xb"]}


def test_the_index_of_pandas_is_left_out_of_parquet(load):
    table = load(pd.DataFrame({"a": [1, 2, 3]}, index=[5, 3, 9]).to_parquet())
    assert (table.names, table.notices[0].code) == (("a",), "index_dropped")


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npy_matrix_is_read_in_place(load, order):
    data = saved(lambda file: np.save(file, np.array([[1.0, 2], [3, 4]], order=order)))
    matrix = load(data).matrix
    assert matrix.tolist() == [[1, 2], [3, 4]]
    assert np.shares_memory(matrix, np.frombuffer(data, np.uint8))


def one_batch(table, compression=None):
    def write(file):
        with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table)

    return saved(write)


DOUBLES = pa.table({"a": [1.5, -2.0, 1e300], "b": [0.0, 4.0, 5.0], "c": [7.0, 8.0, 9.25]})


@pytest.mark.parametrize(
    ("table", "compression", "in_place"),
    [
        (DOUBLES, None, True),
        (DOUBLES.slice(1, 1), None, None),
        (DOUBLES, "lz4", False),
        (DOUBLES.set_column(2, "c", [[7.0, None, 9.0]]), None, False),
        (DOUBLES.set_column(1, "b", [[1, 2, 3]]), None, False),
    ],
)
def test_a_batch_of_doubles_is_read_in_place_once_its_schema_is_known(load, contents, table, compression, in_place):
    data = one_batch(table, compression)
    for found in (load(data), load(data)):
        assert contents(found) == table.to_pydict()
        np.testing.assert_array_equal(found.floats([2, 0]), table.to_pandas()[["c", "a"]])
    assert in_place in (None, np.shares_memory(found.floats(range(3)), np.frombuffer(data, np.uint8)))


def test_a_batch_that_is_read_in_place_keeps_to_the_limits_and_to_its_bytes(load):
    load(data := one_batch(DOUBLES))
    with pytest.raises(LimitError, match="max_columns"):
        load(data, ReadLimits(max_columns=2))
    with pytest.raises(UnreadableError):
        load(data[:-20])
    length, longer = (3).to_bytes(8, "little"), (4).to_bytes(8, "little")
    with pytest.raises(UnreadableError):
        load(data.replace(length, longer))


def test_files_on_disk_are_read_in_place_and_a_changed_byte_of_an_npz_file_is_noticed(tmp_path):
    X, path = np.arange(6000.0).reshape(-1, 3), tmp_path / "body"
    path.write_bytes(content := saved(lambda file: np.savez(file, y=X[:, 0], X=X)))
    arrays = read(path, ReadOptions(), ReadLimits())
    assert (arrays["X"].tolist(), arrays["y"].tolist()) == (X.tolist(), X[:, 0].tolist())
    for write in (lambda file: np.save(file, X), lambda file: pd.DataFrame(X).add_prefix("x").to_feather(file)):
        (other := tmp_path / str(id(write))).write_bytes(saved(write))
        assert read(other, ReadOptions(), ReadLimits()).column(2).numbers().values.tolist() == X[:, 2].tolist()
    with pytest.raises(UnreadableError, match=r"X\.npy.* checksum"):
        read(content[:-1000] + b"\x01" + content[-999:], ReadOptions(), ReadLimits())


def test_an_npz_file_gives_its_arrays(load):
    arrays = load(saved(lambda file: np.savez_compressed(file, X=[[1.0]], y=["é"])))
    assert {name: array.tolist() for name, array in arrays.items()} == {"X": [[1]], "y": ["é"]}


def test_a_workbook_reads_like_its_csv(load, contents):
    rows = [
        ["Report"],
        [],
        [None, "day", "n", "code", "ok"],
        [None, datetime.date(2024, 1, 31), 1, "007", True],
    ]
    table = load(saved(workbook(data=[*rows, [], [None, "2024-02-01", "2,5", 12, "no"]]).save))
    assert contents(table) == {"day": [19753, 19754], "n": [1, 2.5], "code": ["007", 12], "ok": [1, 0]}
    assert [table.line(0), table.line(1)] == [4, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
def test_the_reader_of_a_workbook_ends_when_its_parent_is_killed():
    starter = "import subprocess, sys; subprocess.run([sys.executable, '-P', sys.argv[1]])"
    command = [sys.executable, "-c", starter, workbook_child.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
        parent.stdin.write(b"{}\n" + bytes(2**21))  # More than a pipe holds, so the reader has begun, and waits.
        readers = descendants(parent.pid)
        parent.kill()
        assert readers and eventually(lambda: have_ended(readers))


def test_the_sheet_with_the_table_is_chosen_unless_one_is_named(load):
    data = saved(workbook(Notes=[["about"], ["us"]], Data=[["a", "b"], [1, 2], [3, 4]]).save)
    table = load(data)
    assert (table.names, table.notices[0].code) == (("a", "b"), "sheet_guessed")
    assert load(data, sheet="notes").names == ("about",)
    with pytest.raises(OptionError, match='it has "Notes", "Data"'):
        load(data, sheet="Other")


@pytest.mark.parametrize(
    "wrap", [gzip.compress, lambda data: zipped({"a.csv": data, "__MACOSX/._a.csv": ""})], ids=["gzip", "zip"]
)
@pytest.mark.parametrize("data", [b"a\n" + b"1\n" * 2000, parquet(pa.table({"a": [1] * 2000}))], ids=["csv", "parquet"])
def test_a_compressed_file_is_read_from_its_path(tmp_path, contents, wrap, data):
    (tmp_path / "upload").write_bytes(wrap(data))
    assert contents(read(tmp_path / "upload", ReadOptions(), ReadLimits())) == {"a": [1] * 2000}


def npy_claiming(shape, descr="<f8"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(lambda file: np.lib.format.write_array_header_1_0(file, header))


LONG_TEXT = pa.table({"a": ["x" * 200_000]})
BOMBS = {
    "gzip": lambda: gzip.compress(b"1\n" * 100_000),
    "npz": lambda: saved(lambda file: np.savez_compressed(file, X=np.zeros((20_000, 1)))),
    "npy": lambda: npy_claiming((10**12, 2)),
    "npy of no columns": lambda: npy_claiming((10**12, 0)),
    "parquet rows": lambda: parquet(pa.table({"a": np.zeros(20_000)})),
    "parquet text": lambda: parquet(LONG_TEXT),
    "arrow stream": lambda: ipc(LONG_TEXT),
    "arrow file": lambda: feather(LONG_TEXT),
    "arrow dictionary": lambda: feather(pa.table({"a": LONG_TEXT["a"].dictionary_encode()})),
    "arrow nulls": lambda: ipc(pa.table({"a": pa.nulls(20_000)})),
    "workbook": lambda: saved(workbook(data=[[str(row) * 20_000] for row in range(10)]).save),
}


@pytest.mark.parametrize("make", BOMBS.values(), ids=BOMBS)
def test_a_small_file_that_unpacks_too_far_is_refused(load, make):
    with pytest.raises(LimitError, match="max_decompressed_bytes"):
        load(make(), SMALL)


def test_a_parquet_page_is_weighed_before_it_is_unpacked_whatever_the_footer_says(load, monkeypatch):
    data = parquet(LONG_TEXT, compression="zstd", write_statistics=False)
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    size = pq.read_metadata(io.BytesIO(data)).row_group(0).total_byte_size
    varint = bytes([2 * size & 127 | 128, 2 * size >> 7 & 127 | 128, 2 * size >> 14])
    data = data[:footer] + data[footer:].replace(varint, b"\x82\x80\x00")
    assert pq.read_metadata(io.BytesIO(data)).row_group(0).total_byte_size == 1
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(LimitError, match="max_decompressed_bytes"):
        load(data, SMALL)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_of_many_pages_and_row_groups_is_read(load, contents, version):
    columns = {"n": list(range(3000)), "text": ["a", "b", None] * 1000}
    options = {
        "row_group_size": 1100,
        "data_page_size": 100,
        "write_batch_size": 50,
        "write_page_checksum": True,
    }
    assert contents(load(parquet(pa.table(columns), data_page_version=version, **options))) == columns


@pytest.mark.parametrize("far_cell", ["E100000", "XFD1048576"])
def test_a_far_away_cell_cannot_exhaust_memory(load, far_cell):
    book = workbook(data=[["a"], [1]])
    book["data"][far_cell] = 1
    with pytest.raises(LimitError, match="max_decompressed_bytes"):
        load(saved(book.save), SMALL)


WIDE = pa.table({name: [1] for name in "abcdef"})
TOO_WIDE = {
    "csv": lambda: "a,b,c,d,e,f\n",
    "json": lambda: "[[1,2,3,4,5,6]]",
    "records": lambda: '[{"a":1,"b":1,"c":1},{"d":1,"e":1,"f":1}]',
    "parquet": lambda: parquet(WIDE),
    "arrow": lambda: ipc(WIDE),
    "npy": lambda: npy_claiming((0, 6)),
    "workbook": lambda: saved(workbook(data=[list("abcdef")]).save),
}


@pytest.mark.parametrize("make", TOO_WIDE.values(), ids=TOO_WIDE)
def test_too_many_columns_are_refused(load, make):
    with pytest.raises(LimitError, match="max_columns"):
        load(make(), SMALL)


CUT_SHORT = {
    "gzip": gzip.compress(b"a\n1\n")[:-5],
    "zip": zipped({"a.csv": "a\n1\n"})[:-30],
    "parquet": parquet(WIDE)[:-9],
    "arrow file": feather(WIDE)[:-9],
    "arrow stream": ipc(WIDE)[:-20],
    "npy": npy_claiming((3, 2)),
    "workbook": zipped({"xl/workbook.xml": "<"}),
}


@pytest.mark.parametrize("data", CUT_SHORT.values(), ids=CUT_SHORT)
def test_a_damaged_file_is_unreadable(load, data):
    with pytest.raises(UnreadableError):
        load(data)


UNKNOWN = {
    "PDF": b"%PDF-1.7\n1 0 obj\n",
    "image": b"\x89PNG\r\n\x1a\n",
    "pickle": pickle.dumps([[1]]),
    "pickled objects": saved(lambda file: np.savez(file, X=np.array([None]))),
    "HTML": b"<!DOCTYPE html>\n<p>Not found\n",
    "binary": bytes(range(256)),
    "2 files": zipped({"a.csv": "", "b.csv": ""}),
}


@pytest.mark.parametrize("what", UNKNOWN)
def test_other_formats_are_named_and_refused(load, what):
    with pytest.raises(UnknownFormatError, match=what):
        load(UNKNOWN[what])


def test_small_text_is_read_without_loading_the_large_libraries():
    script = (
        "import sys; from betahat.formats import *\n"
        "read(b'a,b\\n1,2\\n', ReadOptions(), ReadLimits()).column(0).numbers()\n"
        "assert not {'pyarrow', 'python_calamine', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
