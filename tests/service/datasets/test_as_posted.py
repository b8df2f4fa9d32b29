"""A data set gives the model, the warnings and the errors that posting its file gives."""

import datetime
import decimal
import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat_models.core.errors import BetahatError

COUNT = 400
_RANDOM = np.random.default_rng(3)
X = _RANDOM.normal(size=COUNT).round(4)
N = _RANDOM.integers(1, 500, COUNT)
CITY = _RANDOM.choice(["Oslo", "Köln", "São Paulo"], COUNT)
Y = (X + _RANDOM.logistic(size=COUNT) > 0).astype(int)
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days=row // 25) for row in range(COUNT)]


def csv(sign=",", changes=None, **columns):
    """`changes` has cells by their row and column."""
    columns = {
        name: list(map(str, cells)) for name, cells in ({"x": X, "n": N, "city": CITY, "y": Y} | columns).items()
    }
    for (row, name), cell in (changes or {}).items():
        columns[name][row] = cell
    return "".join(sign.join(row) + "\n" for row in [list(columns), *zip(*columns.values(), strict=True)])


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", content)
    return file.getvalue()


def parquet(row_group_size=None, **columns):
    table = pa.table({"x": X, "n": N, "city": CITY, "y": Y} | columns)
    pq.write_table(table, file := io.BytesIO(), row_group_size=row_group_size)
    return file.getvalue()


def arrow(**columns):
    table = pa.table({"x": X, "n": N, "city": CITY, "y": Y} | columns)
    with pa.ipc.new_file(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Sales"])
    book.active.append(["x", "n", "city", "day", "size", "y"])
    for row, cells in enumerate(zip(X.tolist(), N.tolist(), CITY.tolist(), DAYS, strict=True)):
        book.active.append([*cells, [1, 2, "3+"][row % 3], int(Y[row])])
    book.active["B9"] = "NA"
    book.save(file := io.BytesIO())
    return file.getvalue()


def records(**changes):
    rows = [
        {"x": x, "n": n, "city": city, "y": y}
        for x, n, city, y in zip(*map(np.ndarray.tolist, (X, N, CITY, Y)), strict=True)
    ]
    return [
        row | {name: cells[place % len(cells)] for name, cells in changes.items()} for place, row in enumerate(rows)
    ]


PLAIN, COMMAS = csv(), [str(x).replace(".", ",") for x in X]
TIMES = pa.array([datetime.datetime(2024, 1, 1, row % 24) for row in range(COUNT)], pa.timestamp("ns", "Europe/Oslo"))
FILES = {
    "plain": PLAIN,
    "no last line end": PLAIN.rstrip(),
    "windows": PLAIN.replace("\n", "\r\n").encode("windows-1252") + b"\x1a",
    "late windows": csv(city=["a", "b"] * 195 + ["Köln"] * 10).encode("windows-1252"),
    "old mac": PLAIN.replace("\n", "\r"),
    "python on windows": PLAIN.replace("\n", "\r\r\n"),
    "utf-16": csv("\t").encode("utf-16"),
    "utf-8 with a mark": PLAIN.encode("utf-8-sig"),
    "decimal commas": "sep=;\n" + csv(";", x=COMMAS),
    "thousands, settled late": csv(";", {(390, "n"): "1.234.567"}, n=[f"{n}.000" for n in N], x=COMMAS),
    "title and notes": f"Survey of 2024\n\n{PLAIN}\nSource: our survey\n",
    "units": PLAIN.replace("y\n", "y\n(m),(kg),,\n", 1),
    "totals": PLAIN + f"{X.sum():.4f},{N.sum()},Total,{Y.sum()}\n",
    "totals in a column of numbers": PLAIN + f"Total,{N.sum()},,\n",
    "totals with no label": PLAIN + f",{N.sum()},,{Y.sum()}\n",
    "a level named Total": csv(changes={(3, "city"): "Total", (399, "city"): "Total"}),
    "double spaced": PLAIN.replace("\n", "\n\n"),
    "a long blank stretch": PLAIN.replace("Oslo,1\n", "Oslo,1\n" + "\n" * 3000 + ",,,\n", 1),
    "quoted line ends": csv(city=[f'"{city}\n""old""\ntown"' for city in CITY]),
    "stray quotes": csv(city=[['5" nail', '"a,\nb"', ' "c"'][row % 3] for row in range(COUNT)]),
    "row labels": "".join(f"{row - 1 if row else ''},{line},\n" for row, line in enumerate(PLAIN.splitlines())),
    "gaps": csv(changes={(5, "x"): "NA", (200, "n"): "", (399, "x"): " nan ", (7, "city"): ""}),
    "gaps, then text": csv(city=[""] * 300 + list(CITY[300:])),
    "a late placeholder": csv(changes={(390, "x"): "?"}),
    "late fractions": csv(changes={(390, "n"): "2.5"}),
    "numbers, then levels": csv(n=["1.50", "2.0"] * 150 + ["3+"] * 100),
    "a late code": csv(changes={(390, "n"): "007"}, n=N % 3),
    "late codes as labels": csv(y=["10", "11"] * 190 + ["01"] * 20),
    "amounts": csv(n=[f'"${n:,}.00"' for n in N * 17]),
    "dates, settled late": csv(day=[f"{day:%d/%m/%Y}" for day in DAYS]),
    "dates, settled by one": csv(changes={(390, "day"): "15/03/2024"}, day=[f"01/{n % 9 + 1}/{1600 + n}" for n in N]),
    "thousands, settled by one": csv(changes={(390, "n"): '"1,250,000"'}, x=N % 9, n=[f'"{n},250"' for n in N]),
    "short years": csv(day=[f"01/{13 + n % 15}/24" for n in N]),
    "compact dates": csv(day=[f"{day:%Y%m%d}" for day in DAYS]),
    "a code fence": f"```csv\n{PLAIN}```\n",
    "gzip": gzip.compress(PLAIN.encode()),
    "zip": zipped(PLAIN),
    "parquet": parquet(),
    "parquet in gzip": gzip.compress(parquet(37)),
    "parquet of many types": parquet(
        x=pa.array(X.astype("f4"), mask=X > 2),
        n=pa.array(N.astype("u2"), mask=N > 490),
        city=pa.array(CITY).dictionary_encode(),
        day=DAYS,
        time=TIMES,
        price=[decimal.Decimal(int(n)) / 100 for n in N[::-1]],
        flag=pa.array(N % 2 == 0, mask=N < 9),
        y=np.where(Y, "01", "02"),
        __index_level_0__=np.arange(COUNT),
    ),
    "arrow": arrow(day=DAYS, time=TIMES, flag=N % 2 == 0),
    "workbook": workbook(),
    "json": json.dumps(records(flag=[True, False, None], size=[1, 2.5, "3+"], quoted=["1", "2", "5"])),
    "json lines": "\n".join(map(json.dumps, records())),
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_report(call, name):
    dataset = call.upload(FILES[name])
    assert len(call.parts(dataset)) > 1 or name in ("a code fence", "arrow", "workbook", "json", "json lines")
    assert call.fit(dataset=dataset["id"], target="y") == call.fit(FILES[name], target="y")


@pytest.mark.parametrize(
    ("file", "reading", "fitting"),
    [
        (csv(n=["250.00", "250.0", "001.1"] * 133 + ["4"]), {}, {"target": "y", "categorical": "n"}),
        (csv(n=[2**53 + n % 3 for n in N.tolist()]), {}, {"target": "y", "categorical": "n"}),
        (parquet(n=2**60 + N % 3), {}, {"target": "y", "categorical": "n"}),
        (parquet(tags=[[1, 2]] * COUNT), {}, {"target": "y", "exclude": "tags"}),
        (PLAIN, {}, {"target": "x", "groups": "n", "weights": "n"}),
        (PLAIN.partition("\n")[2], {}, {"target": "x3"}),
        (PLAIN.partition("\n")[2], {"feature_names": "a,b,c,d"}, {"target": "d"}),
        ("a;b\nc\n" + csv("|"), {"header": 3, "delimiter": "pipe"}, {"target": "y"}),
        (csv(day=[f"{day:%d%m%Y}" for day in DAYS[250:] * 3][:COUNT]), {"date_format": "%d%m%Y"}, {"target": "y"}),
        (csv(city=["東京", "大阪"] * 200).encode("shift_jis"), {"encoding": "shift_jis"}, {"target": "y"}),
    ],
    ids=range(10),
)
def test_the_same_report_with_options(call, file, reading, fitting):
    assert call.fit(dataset=call.upload(file, **reading)["id"], **fitting) == call.fit(file, **reading, **fitting)


def test_x_and_y_become_columns(call):
    body = {"X": np.column_stack([X, N]).tolist(), "y": Y.tolist()}
    stored = call.fit(dataset=call.upload(json.dumps(body))["id"], target="y")
    assert stored["coefficients"] == call.fit(json.dumps(body))["coefficients"]


def test_a_lone_column_keeps_its_blank_lines_as_gaps(call):
    dataset = call.upload("x\n" + "1.5\n\n\n" * 999 + "2\n\n\n")
    assert (dataset["row_count"], dataset["columns"][0]["missing_count"]) == (2998, 1998)


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (csv(changes={(333, "n"): "4O"}), 335),
        (csv(changes={(333, "n"): "4O"}, city=['"a\nb"'] * COUNT).replace("\n", "\n\n", 1), 669),
        (csv(changes={(333, "x"): "1e200"}), 335),
        (csv(changes={(150, "city"): "a,b"}), 152),
        (csv(changes={(398, "city"): "a,b"}), 400),
        (csv(changes={(250, "city"): '"open'}), 252),
        (PLAIN.encode().replace(b"Oslo", b"\xffslo").replace(b"\xffslo", b"Oslo", list(CITY).count("Oslo") - 1), None),
    ],
    ids=["a typo", "a typo below quotes", "too large", "a long row", "a late long row", "a quote", "a stray byte"],
)
def test_the_same_error(call, file, line):
    with pytest.raises(BetahatError) as posted:
        call.fit(file, target="y")
    with pytest.raises(BetahatError) as stored:
        call.fit(dataset=call.upload(file)["id"], target="y")
    assert (stored.value.code, stored.value.detail) == (posted.value.code, posted.value.detail)
    assert stored.value.faults == posted.value.faults
    assert stored.value.faults[0].line == (line or 2 + np.flatnonzero(CITY == "Oslo")[-1])


@pytest.mark.parametrize(
    ("name", "column", "read", "expected"),
    [
        ("dates, settled late", "day", "dates", [(day - datetime.date(1970, 1, 1)).days for day in DAYS]),
        ("thousands, settled late", "n", "numbers", np.where(np.arange(COUNT) == 390, 1234567, N * 1000)),
    ],
    ids=["dates", "numbers"],
)
def test_each_part_follows_the_notation_of_the_whole(call, name, column, read, expected):
    readings = [getattr(part.read([column]).column(0), read)() for part in call.parts(call.upload(FILES[name]))]
    np.testing.assert_array_equal(np.concatenate([reading.values for reading in readings]), expected)


def test_parts_of_numbers_are_matrices(call):
    parts = call.parts(call.upload(PLAIN))
    assert all(segment.is_bare for part in parts for segment in part.segments)
    np.testing.assert_array_equal(np.vstack([part.read(["n", "x"]).matrix for part in parts]), np.column_stack([N, X]))


def test_the_profile(call):
    file = csv(changes={(5, "x"): "", (333, "n"): "4O"}, day=DAYS, flag=np.where(Y, "yes", "no"))
    dataset = call.upload(file)
    x, n, city, y, day, flag = dataset["columns"]
    assert [column["type"] for column in dataset["columns"]] == [
        "number",
        "number",
        "text",
        "number",
        "date",
        "boolean",
    ]
    assert (x["missing_count"], x["range"], x["distinct_count"], x["levels"]) == (1, [X.min(), X.max()], None, [])
    assert (x["examples"], n["examples"]) == (list(map(str, X[:5])), list(map(str, N[:5])))
    assert {level["value"]: level["count"] for level in city["levels"]} == {
        name: (name == CITY).sum() for name in set(CITY)
    }
    assert {level["value"]: level["count"] for level in y["levels"]} == {"0": COUNT - Y.sum(), "1": Y.sum()}
    assert (day["range"], day["distinct_count"], flag["distinct_count"]) == (["2024-01-01", "2024-01-16"], 16, 2)
    [warning] = dataset["warnings"]
    assert (warning["code"], warning["rows"]) == ("column_unusable", [333]) and 'line 335: "4O"' in warning["message"]


@pytest.mark.parametrize(
    ("cell", "settling", "option"), [("01/02/2024", "13/02/2024", "date_format"), ("3.987", "3.5", "decimal")]
)
def test_a_column_that_can_be_read_in_two_ways_is_unusable_unless_a_late_row_settles_it(call, cell, settling, option):
    columns = {"x": N, "doubt": [cell] * COUNT}
    [warning] = call.upload(csv(";", **columns))["warnings"]
    assert (warning["code"], warning["column"]) == ("column_unusable", "doubt") and option in warning["message"]
    assert call.upload(csv(";", {(COUNT - 1, "doubt"): settling}, **columns))["warnings"] == []


def test_rows_with_no_time_are_refused_unless_gaps_are_dropped(call):
    dataset = call.upload(csv(changes={(5, "day"): "", (333, "day"): ""}, day=DAYS))["id"]
    for streaming in (call, call.with_settings(dataset_memory_bytes=1)):
        with pytest.raises(BetahatError, match="line 7: every row needs a time; missing=drop"):
            streaming.fit(dataset=dataset, target="y", time="day")
        report = streaming.fit(dataset=dataset, target="y", time="day", missing="drop")
        assert report["row_count"] == COUNT - 2
        assert [each["rows"] for each in report["warnings"] if each["code"] == "rows_dropped"] == [[5, 333]]
