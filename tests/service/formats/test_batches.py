"""A file of many batches reads as it would in one."""

import csv
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.formats import ReadLimits, ReadOptions, read
from betahat.formats.delimited import CsvReader
from betahat.formats.records import end_of_records
from betahat.formats.sources import Text
from betahat_models.core.errors import DataError

NOTE = "n" * 4000
"""It makes a few thousand rows fill several batches."""
COUNT = 5000


def test_rows_keep_their_cells_and_lines_across_batches(load):
    rows = [f'{row},"{NOTE}\n""{row}"""\r\n' + ",\r\n" * (row % 1000 == 500) for row in range(COUNT)]
    text = "Title\r\n\r\nn,note\r\n" + "".join(rows) + "\r\nSource: our survey\r\n"
    assert len(list(CsvReader(Text.of(text.encode(), None), ReadOptions(), ReadLimits()).batches())) > 2
    table = load(text)
    assert table.column(0).numbers().values.tolist() == list(range(COUNT))
    assert table.column(1).verbatim() == [f'{NOTE}\n"{row}"' for row in range(COUNT)]
    assert table.line(COUNT - 1) == 4 + 2 * (COUNT - 1) + 5
    assert [notice.code for notice in table.notices] == ["rows_skipped"] * 3
    cells = load(text, predicting=True).column(0).verbatim()
    assert [row for row, cell in enumerate(cells) if cell is None] == [501, 1502, 2503, 3504, 4505]


def test_a_long_row_in_a_late_batch_names_its_line(load):
    text = "n,note\n" + "".join(f"{row},{NOTE}{',x' * (row == 4500)}\n" for row in range(COUNT))
    with pytest.raises(DataError, match="line 4502: it has 3 fields"):
        load(text)


def test_a_block_ends_where_the_csv_module_ends_a_record():
    choose = random.Random(0)
    cells = ["a", '5" nail', '"x\ny"', '"x,""\n"', '""', '"a""\n""b"', '",\n,"', '"b\n"']
    for _ in range(300):
        rows = [",".join(choose.choices(cells, k=2)) + "\n" for _ in range(4)]
        text = "".join(rows)
        assert len(list(csv.reader(io.StringIO(text)))) == 4
        cut = choose.randrange(len(text))
        ends = [len("".join(rows[:count])) for count in range(5)]
        assert end_of_records(text[:cut].encode(), ",") == max(end for end in ends if end <= cut)


def test_parquet_text_that_only_some_row_groups_repeat_is_one_column(load):
    cells = ["a", "b"] * 500 + [f"id {row}" for row in range(1000)]
    pq.write_table(pa.table({"a": cells}), file := io.BytesIO(), row_group_size=1000, dictionary_pagesize_limit=100)
    assert load(file.getvalue()).column(0).verbatim() == cells


def test_a_long_cell_that_fills_a_parquet_column_is_held_once(tmp_path):
    cells = pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 100_000])
    pq.write_table(pa.table({"a": cells}), tmp_path / "rows", store_schema=False)
    table = read(tmp_path / "rows", ReadOptions(), ReadLimits(max_decompressed_bytes=10**6))
    assert (table.row_count, table.column(0).distinct.cells) == (10_000, ["x" * 100_000])
