"""A data set that streams gives the model and the warnings that it gives when it is read whole."""

import pytest

from betahat_models.core.errors import DataError
from tests.models.streaming.tables import differences
from tests.service.datasets.test_as_posted import CITY, COUNT, DAYS, FILES, N, X, csv


def fitted(call, dataset):
    report = call.fit(dataset=dataset["id"], target="y", folds=0)
    return report | {"warnings": sorted(report["warnings"], key=lambda own: (own["code"], own.get("column", "")))}


@pytest.mark.parametrize("name", FILES)
def test_a_sample_of_a_quarter_of_the_rows_settles_the_same_types(call, monkeypatch, name):
    monkeypatch.setattr("betahat_models.rows.reader.MOST_ROWS", 100)
    dataset = call.upload(FILES[name])
    assert differences(fitted(call.with_settings(dataset_memory_bytes=1), dataset), fitted(call, dataset), 1e-9) == []


def test_numbers_that_a_pattern_makes_dates_are_dates(call):
    dataset = call.upload(csv(day=[f"{day:%d%m%Y}" for day in DAYS[250:] * 3][:COUNT]), date_format="%d%m%Y")
    assert fitted(call.with_settings(dataset_memory_bytes=1), dataset)["features"][-1]["type"] == "date"


@pytest.mark.parametrize(("column", "cell"), [("n", "4O"), ("y", "1O"), ("w", "-1")])
def test_a_fault_that_is_found_while_types_are_settled_names_its_line(call, column, cell):
    file = csv(changes={(390, column): cell}, y=X, w=[1] * COUNT, city=['"two\nlines"'] * COUNT)
    with pytest.raises(DataError, match=f'column "{column}", line 782: ') as refused:
        call.with_settings(dataset_memory_bytes=1).fit(dataset=call.upload(file)["id"], target="y", weights="w")
    assert [(fault.row, fault.line) for fault in refused.value.faults] == [(390, 782)]


@pytest.mark.parametrize(("early", "late"), [("{}%", "{}"), ("{}", "{}%"), ("${}", "{} EUR")])
def test_a_change_of_unit_is_refused_though_no_part_shows_it(call, early, late):
    model = call("POST", "/fit", csv(), model="in-units", target="y", features="n", folds=0)["model"]
    edge = call.parts(call.upload(csv(n=[early.format(n).rjust(8) for n in N]), text="n"))[0].row_count
    cells = [(early if row < edge else late).format(n).rjust(8) for row, n in enumerate(N)]
    dataset = call.upload(csv(n=cells), text="n")
    assert call.parts(dataset)[0].row_count == edge
    assert [own["column"] for own in dataset["warnings"] if own["code"] == "column_unusable"] == ["n"]
    with pytest.raises(DataError, match=f"line {edge + 2}: .* are in different units"):
        call.with_settings(dataset_memory_bytes=1)("POST", "/evaluate", model=model, dataset=dataset["id"])


@pytest.mark.parametrize(
    ("early", "late", "words"), [("1.5", '"1,5"', "decimal mark"), ("13/01/2024", "01/13/2024", "another order")]
)
def test_a_change_of_notation_blames_no_option(call, early, late, words):
    dataset = call.upload(csv(n=[early] * 390 + [late] * 10))
    with pytest.raises(DataError, match=f"line 392: .*{words}"):
        call.fit(dataset=dataset["id"], target="y")


def test_a_part_of_placeholders_alone_is_read_as_the_rest_of_its_column_is(call):
    file = csv(n=[*N[:200], *["?", "-"] * 100], city=[*CITY[:200], *["None"] * 200])
    dataset = call.upload(file)
    _, n, city, _ = dataset["columns"]
    assert (n["type"], n["missing_count"], n["range"]) == ("number", 200, [N[:200].min(), N[:200].max()])
    assert (city["type"], city["missing_count"], city["levels"][0]) == ("text", 0, {"value": "None", "count": 200})
    found = fitted(call.with_settings(dataset_memory_bytes=1), dataset)["coefficients"]
    assert differences(found, call.fit(file, target="y", folds=0)["coefficients"], 1e-6) == []
