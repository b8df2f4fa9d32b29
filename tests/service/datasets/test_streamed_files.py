"""A data set that streams gives the model and the warnings that it gives when it is read whole."""

import pytest

from tests.models.streaming.tables import differences
from tests.service.datasets.test_as_posted import COUNT, DAYS, FILES, csv


def fitted(call, dataset):
    report = call.fit(dataset=dataset["id"], target="y", folds=0)
    return report | {"warnings": sorted(report["warnings"], key=lambda own: (own["code"], own.get("column", "")))}


@pytest.mark.parametrize("name", FILES)
def test_a_specimen_of_a_quarter_of_the_rows_settles_the_same_types(call, monkeypatch, name):
    monkeypatch.setattr("betahat_models.streaming.specimen.MOST_ROWS", 100)
    monkeypatch.setattr("betahat_models.streaming.specimen._FEWEST_ROWS", 100)
    dataset = call.upload(FILES[name])
    assert differences(fitted(call.with_settings(dataset_memory_bytes=1), dataset), fitted(call, dataset), 1e-9) == []


def test_numbers_that_a_pattern_makes_dates_are_dates(call):
    dataset = call.upload(csv(day=[f"{day:%d%m%Y}" for day in DAYS[250:] * 3][:COUNT]), date_format="%d%m%Y")
    assert fitted(call.with_settings(dataset_memory_bytes=1), dataset)["features"][-1]["type"] == "date"
