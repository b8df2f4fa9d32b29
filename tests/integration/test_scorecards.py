"""A scorecard through the API, the client, the command and the console, and reasons for a whole data set."""

import io
import subprocess
import sys

import pandas as pd
import pytest

from betahat import Client
from tests.integration.checks import answer
from tests.server import environment


@pytest.fixture(scope="module")
def service(client, examples):
    with Client(str(client.base_url)) as service:
        options = {"target": "outcome", "positive_class": "default", "binned": "all", "increasing": ["debt_ratio"]}
        service.fit(examples / "loans.csv", model="card", bin_edges={"age": [25, 40.5]}, folds=2, **options)
        yield service


def test_every_form_of_the_scorecard_has_the_same_points(client, service):
    card = answer(client.get("/models/card/scorecard", params={"base_score": 700}))
    assert [row["upper"] for row in card["rows"][:3]] == [25, 40.5, None]
    assert service.scorecard("card", base_score=700) == card
    text = client.get("/models/card/scorecard?base_score=700", headers={"accept": "text/csv"}).text
    table = pd.read_csv(io.StringIO(text))
    assert list(table.points) == pytest.approx([row["points"] for row in card["rows"]])
    assert list(table.base_points.unique()) == pytest.approx([card["base_points"]])
    command = [
        sys.executable,
        "-m",
        "betahat",
        "scorecard",
        "card",
        "--base-score",
        "700",
        "--url",
        str(client.base_url),
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=environment()).stdout
    for shown in (printed, client.get("/console/models/card/scorecard?base_score=700").text):
        assert f"Start from {card['base_points']:.1f} points" in shown
        assert all(f"{row['points']:+.1f}" in shown for row in card["rows"])
    assert client.get("/console/models/card/scorecard.csv?base_score=700").text == text


def test_a_model_with_lines_is_told_how_to_get_a_scorecard(client):
    assert "binned=all" in answer(client.get("/models/wdbc/scorecard"), 422)["detail"]
    assert "refit with “Steps: in every number”" in client.get("/console/models/wdbc/scorecard").text


def test_a_data_set_gets_the_points_and_reasons_that_its_rows_do(client, service, examples, tmp_path):
    asked = {"model": "card", "points": True, "reasons": 7}
    rows = answer(client.post("/predict", params=asked, content=(examples / "loans.csv").read_bytes()))
    predicted = service.predict(dataset=service.create_dataset(examples / "loans.csv")["id"], **asked)
    service.download_dataset(predicted["id"], tmp_path / "scores.parquet")
    table = pd.read_parquet(tmp_path / "scores.parquet")
    assert list(table.points) == pytest.approx(rows["points"])
    listed = table[[f"reason_{rank}" for rank in range(1, 8)]].apply(lambda row: list(row.dropna()), axis=1)
    assert list(listed) == [[reason["feature"] for reason in reasons] for reasons in rows["reasons"]]
