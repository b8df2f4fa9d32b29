"""Fuzz `betahat.formats.read` and the readings of every column that it gives.

    pip install atheris
    python benchmarks/fuzz_readers.py CORPUS_FOLDER -max_total_time=600 -timeout=10

An empty folder is seeded first. A finding is any exception but a BetahatError, a crash, a hang, or a
CSV file that the parsers for small and large files read differently. An input's last byte chooses its
options, and the rest is the file.
"""

import datetime
import gzip
import io
import sys
import warnings
from pathlib import Path
from typing import Any

import atheris
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

with atheris.instrument_imports(include=["betahat", "betahat_models"]):
    import betahat.formats.columnar.ipc
    import betahat.formats.columnar.parquet
    import betahat.formats.columnar.text  # noqa: F401
    from betahat.formats import ReadLimits, ReadOptions, delimited, read, write_csv
    from betahat_models.core.errors import BetahatError
    from betahat_models.tables import Column, Table, as_labels

LIMITS = ReadLimits(max_decompressed_bytes=2**20, max_json_depth=16, max_columns=50)
OPTIONS = [
    *[ReadOptions()] * 8,
    *(ReadOptions(header=header) for header in (True, False, 2)),
    ReadOptions(decimal=",", date_format="dmy"),
    ReadOptions(decimal=".", date_format="%m/%d/%Y"),
    ReadOptions(delimiter=" "),
    ReadOptions(delimiter=";", encoding="latin-1"),
    ReadOptions(encoding="utf-16", sheet="1"),
]
TEXTS = [
    'a,b,c\n1,"x, y",2024-01-31\n2.5,NA,2024-02-01T10:00Z\n',
    "Title;;\r\n\r\n;a;b\r\n;(kg);%\r\n0;1.234,5;12%\r\n1;(3,0);?\r\nTotal;1231,5;\r\nSource: us\r\n",
    'sep=,\nd,m,t\n31/01/24 9:30 PM,"$1,200.50",yes\n1 Feb 2024,−3 €,no\n',
    "# a b\n1.0e+00 2\n3 4\n",
    '"a"\t"b"\n"1"\t007\t"two\nlines"\n"2"\t1,234\té\n',
    "x\n1,5\n\n2\n",
    '{"model": "m", "rows": [{"a": 1, "b": "2"}, {"A": null, "b": true}], "model": "m"}',
    '{"a": 1, "b": "03.04.2024"}\n{"a": 1e3, "b": [1]}\n',
    "```json\n[[1, 2], [3, 18446744073709551615]]\n```",
]


def seeds() -> list[bytes]:
    day = datetime.datetime(2024, 1, 31)
    columns = {"n": [1.5, None], "i": [1, None], "s": ["a", "1,5"], "t": [day, None], "l": [[1], []]}
    table = pa.table({**columns, "d": pa.array(["x", "y"]).dictionary_encode()})
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, day]):
        book.active.append(row)

    def stream(file: io.BytesIO) -> None:
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)

    writers = [
        stream,
        book.save,
        lambda file: pyarrow.feather.write_feather(table, file),
        lambda file: pyarrow.parquet.write_table(table, file, compression="none", store_schema=False),
        lambda file: pyarrow.parquet.write_table(table.select(["n", "s"]), file),
        lambda file: np.save(file, np.eye(2)),
        lambda file: np.save(file, np.array([("é", day, 1)], dtype="U2,M8[s],>i2")),
        lambda file: np.savez(file, X=np.eye(2), y=["a", "b"]),
    ]
    files = [text.encode() for text in TEXTS]
    files += [TEXTS[0].encode("utf-16"), TEXTS[4].encode("cp1252"), gzip.compress(files[0])]
    for write in writers:
        write(file := io.BytesIO())
        files.append(file.getvalue())
    return files


def describe(column: Column, row_count: int) -> list[Any]:
    found: list[Any] = [column.looks_like_codes(), as_labels(column.distinct.cells)]
    write_csv({column.name: column.verbatim()})
    for reader in (column.numbers, column.truths, column.dates):
        try:
            reading = reader()
        except BetahatError as error:
            found.append(error.code)
            continue
        assert len(reading.values) == row_count
        assert np.isnan(reading.values[reading.unread]).all()
        found += [[f"{value:.14g}" for value in reading.values.tolist()], reading.unread.tolist()]
    return found


def outcome(data: bytes, options: ReadOptions) -> Any:
    try:
        table = read(data, options, LIMITS)
        if isinstance(table, dict):
            table = Table.of(table.get("rows", table.get("X", [table])), table.get("feature_names"))
        columns = [describe(table.column(index), table.row_count) for index in range(len(table.names))]
        lines = [table.line(row) for row in range(table.row_count)] if table.line else None
    except BetahatError as error:
        error.detail.encode()
        return error.code
    return table.names, lines, columns


def check(data: bytes) -> None:
    data, options = data[:-1], OPTIONS[data[-1] % len(OPTIONS) if data else 0]
    delimited.LARGE = 2**17
    small = outcome(data, options)
    if data.count(b"\n") > 1 and b"\0" not in data:
        delimited.LARGE = 0
        large = outcome(data, options)
        assert small == large, (data, options, small, large)


def main() -> None:
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed + b"\0")
    warnings.simplefilter("error", RuntimeWarning)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
