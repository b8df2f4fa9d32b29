"""Adding parts, downloading, and what is refused."""

import datetime
import gzip
import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.operations.datasets import open_rows
from betahat_models.core.errors import BetahatError


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def columns_of(call, dataset):
    return pq.read_table(io.BytesIO(call.download(dataset))).to_pydict()


def stored_files(call):
    return sorted((call.service.settings.data_dir / "datasets").rglob("*"))


def test_parts_may_differ_in_format_order_and_spelling(call):
    dataset = call.upload("age,city,note\n31,Oslo,\n47,Lima,\n")
    call.append(dataset, "Title\nCITY;note;Age\n007;late;52,5\nPune;;?\n")
    grown = call.append(dataset, parquet(note=["x"], age=[None], city=["Oslo"]))
    assert columns_of(call, dataset) == {
        "age": [31, 47, 52.5, None, None],
        "city": ["Oslo", "Lima", "007", "Pune", "Oslo"],
        "note": [None, None, "late", None, "x"],
    }
    assert [(each["type"], each["missing_count"]) for each in grown["columns"]] == [
        ("number", 2),
        ("text", 0),
        ("text", 3),
    ]
    assert (grown["columns"][0]["range"], grown["columns"][1]["levels"][0]) == (
        [31, 52.5],
        {"value": "Oslo", "count": 2},
    )
    assert [(each["code"], each["message"][:7]) for each in grown["warnings"]] == [
        ("rows_skipped", "part 2:"),
        ("read_as_missing", "part 2:"),
    ]


@pytest.mark.parametrize(
    ("part", "code", "words"),
    [
        ("n,day\n1,13/01/2024\n", "columns_differ", 'lacks "city"'),
        ("n,day,city,more\n1,13/01/2024,a,b\n", "columns_differ", 'also has "more"'),
        ("n,day,city\n" + "1,13/01/2024,a\n" * 300 + "4O,13/01/2024,a\n", "invalid_value", 'line 302: "4O"'),
        ("n,day,city\n1,13/01/2024,a\n007,13/01/2024,a\n", "invalid_value", "text=n"),
        ("n,day,city\n1,01/13/2024,a\n", "columns_differ", "order of dates"),
        (parquet(n=[1], day=["13/01/2024"], city=[True]), "columns_differ", "truth values"),
        ("n,day,city\n", "too_few_rows", "no rows"),
        (gzip.compress(b"n,day,city\n" + b"1,13/01/2024,a\n" * 900)[:-20], "unreadable", "cut short"),
    ],
    ids=range(8),
)
def test_a_part_that_does_not_agree_changes_nothing(call, part, code, words):
    dataset, before = call.upload("n,day,city\n1,13/01/2024,a\n2,14/01/2024,b\n"), stored_files(call)
    with pytest.raises(BetahatError, match=words) as refused:
        call.append(dataset, part)
    assert refused.value.code == code
    assert (call("GET", "/datasets/{id}", b"", dataset["id"]), stored_files(call)) == (dataset, before)


def test_a_part_in_another_unit_is_refused(call):
    dataset = call.upload("rate,fee\n5%,$3\n7%,$4\n")
    assert call.append(dataset, "rate,fee\n0,5\n")["row_count"] == 3
    for part in ("rate,fee\n6,$5\n", "rate,fee\n6%,€5\n"):
        with pytest.raises(BetahatError, match="different units"):
            call.append(dataset, part)


def test_dates_and_truths_may_come_typed_in_one_part_and_written_in_another(call):
    day, moment = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 9, 30)
    typed = parquet(day=[day], at=[moment], paid=[True])
    written = "day,at,paid\n2024-01-31,2024-01-31T10:30:00+01:00,no\nNA,,yes\n"
    dataset = call.append(call.upload(typed), written)
    assert columns_of(call, dataset) == {"day": [day, day, None], "at": [moment, moment, None], "paid": [1, 0, 1]}
    with pytest.raises(BetahatError, match="write them as 2024-01-31"):
        call.append(dataset, "day,at,paid\n01/02/2024,,no\n")
    dataset = call.append(call.upload(written), typed)
    assert [(own["type"], own["missing_count"]) for own in dataset["columns"]] == [("date", 1)] * 2 + [("boolean", 0)]
    assert columns_of(call, dataset)["at"][2] == "2024-01-31T09:30"


def test_rows_that_are_in_use_stay_as_they_were(call):
    dataset = call.upload("n\n1\n2\n")
    parts = pickle.loads(pickle.dumps(open_rows(call.service, dataset["id"]).stored_parts()))
    call.append(dataset, "n\n2.5\n")
    assert [part.read().matrix.tolist() for part in parts] == [[[1], [2]]]
    call("DELETE", "/datasets/{id}", b"", dataset["id"])
    with pytest.raises(BetahatError, match="deleted") as refused:
        parts[0].read()
    assert refused.value.code == "dataset_changed"


def test_text_keeps_a_column_as_it_is_written(call):
    dataset = call.upload("id,x\n1.10,1.10\n1e3,1e3\n", text="id")
    assert columns_of(call, dataset) == {"id": ["1.10", "1e3"], "x": [1.1, 1000]}
    with pytest.raises(BetahatError, match='nearest is "id"'):
        call.upload("id,x\n1,2\n", text="idd")


def test_a_download_as_csv_runs_no_formula(call):
    file = parquet(**{"=name": ["=1+1", "@x", 'a,"b"', None], "x": [-1.5, None, np.inf, 1e-300], "n": [1, None, -3, 4]})
    expected = '\'=name,x,n\n\'=1+1,-1.5,1\n\'@x,,\n"a,""b""",1e999,-3\n,1e-300,4\n'
    assert call.download(call.upload(file), format="csv").decode() == expected


def test_a_download_has_every_row_in_order(call):
    columns = {"x": np.random.default_rng(0).normal(size=700).tolist(), "id": [2**60 + row for row in range(700)]}
    dataset = call.upload(parquet(**columns))
    assert len(call.parts(dataset)) > 3 and columns_of(call, dataset) == columns
    again = call.upload(call.download(dataset, format="csv"))
    assert columns_of(call, again) == columns | {"id": list(map(str, columns["id"]))}


def test_what_cannot_be_read_fails_only_where_it_is_used(call):
    rows = [{"x": row, "y": row % 3 + 0.5, "tags": [row]} for row in range(9)]
    dataset = call.upload(json.dumps(rows))
    assert (dataset["columns"][2]["type"], dataset["warnings"][0]["code"]) == ("unreadable", "column_unusable")
    assert list(columns_of(call, dataset)) == ["x", "y"]
    with pytest.raises(BetahatError, match='"tags" held lists'):
        call.fit(dataset=dataset["id"], target="y")


@pytest.mark.parametrize(
    ("file", "settings", "limit"),
    [
        (gzip.compress(b"x\n" + b"1\n" * 10**6), {"max_dataset_bytes": 10**5}, "max_dataset_bytes"),
        ("x\n" + "1\n" * 20_000, {"max_dataset_bytes": 10**5}, "max_dataset_bytes"),
        (
            parquet(x=pa.DictionaryArray.from_arrays([0] * 10**4, ["a" * 10**6])),
            {"max_dataset_bytes": 10**7},
            "max_dataset_bytes",
        ),
        (json.dumps([{"x": 1}] * 100), {"max_fit_bytes": 500}, "max_fit_bytes"),
    ],
    ids=["gzip", "once read", "one long cell in every row", "json"],
)
def test_limits(call, file, settings, limit):
    with pytest.raises(BetahatError, match=limit) as refused:
        call.with_settings(**settings).upload(file)
    assert refused.value.code == "limit_exceeded"


def test_damaged_parquet_is_refused_or_read(call):
    file, random, codes = parquet(x=np.arange(300.0), city=["a", "b", "c"] * 100), np.random.default_rng(1), set()
    for place in random.integers(4, len(file) - 4, 40):
        try:
            call.upload(file[:place] + random.bytes(3) + file[place + 3 :])
        except BetahatError as error:
            codes.add(error.code)
    assert "unreadable" in codes


def test_what_is_read_whole_is_refused_past_the_budget(call):
    dataset = call.upload("p,y\n" + "0.2,0\n0.7,1\n" * 20)
    with pytest.raises(BetahatError, match="dataset_memory_bytes"):
        call.with_settings(dataset_memory_bytes=100)("POST", "/calibrators", dataset=dataset["id"], probabilities="p")


def test_columns_may_be_named_as_options_are(call):
    columns = {"name": ["Ada", "Bo"], "text": ["a", "b"], "x": [1, 2]}
    assert columns_of(call, call.upload(json.dumps(columns))) == columns
