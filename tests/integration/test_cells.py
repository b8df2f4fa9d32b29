"""Bad cells and labels that are spelt like gaps, through the client, the command, outcomes and exports."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import betahat
from tests.integration.checks import answer, refusal, warning_codes
from tests.integration.checks import betahat as command
from tests.service.test_onnx import Exported

REGIONS = np.resize(["AS", "EU", "NA", ""], 40)
SMUDGED = "x,y\n" + "".join(f"{x},{y}\n" for x, y in [(1, 2.5), (2, 4.5), ("4O", 9.5), (3, 6.5), (5, 10.5)])


def test_bad_cells_is_an_option_of_every_caller(client, tmp_path):
    (file := tmp_path / "rows.csv").write_text(SMUDGED)
    url = str(client.base_url)
    done = command("fit", file, "--url", url, "--model", "smudged", "--target", "y", "--bad-cells", "gap")
    assert done.returncode == 0, done.stderr
    body = {"model": "smudged", "rows": [{"x": "4O"}, {"x": None}]}
    assert "bad_cells=gap" in refusal(client.post("/predict", json=body), 422, "invalid_value")
    lenient = answer(client.post("/predict", json=body | {"bad_cells": "gap"}))
    assert lenient["predictions"][0] == lenient["predictions"][1]
    assert "read_as_missing" in warning_codes(lenient)
    with betahat.Client(url) as remote:
        assert remote.fit(pd.read_csv(file), model="smudged", target="y", bad_cells="gap")["row_count"] == 5


@pytest.mark.parametrize("form", ["onnx", "sql"])
def test_an_export_keeps_a_level_that_is_spelt_like_a_gap(client, form):
    rows = pd.DataFrame({"region": REGIONS, "y": np.resize([1.5, 2.5, 7.5, 4.5], 40)}).to_csv(index=False)
    answer(client.post(f"/fit?model=na-{form}&target=y&penalty=0&reference_levels=region=NA", content=rows), 201)
    cells = ["NA", " na ", "N/A", "EU"]
    if form == "onnx":
        scored = Exported(client.get("/models/na-onnx/export").content).run([{"region": cell} for cell in cells])
    else:
        database = sqlite3.connect(":memory:")
        pd.DataFrame({"region": cells}).to_sql("rows", database, index=False)
        query = client.get("/models/na-sql/export?format=sql&dialect=sqlite").text
        scored = pd.read_sql(query, database)["prediction"]
        database.close()
    assert list(scored) == approx([7.5, 7.5, 4.5, 2.5])


def test_an_outcome_may_be_a_class_that_is_spelt_like_a_gap(client):
    rows = pd.DataFrame({"x": np.arange(40) % 7, "y": REGIONS}).to_csv(index=False)
    answer(client.post("/fit?model=na-class&target=y&classes=AS,EU,NA", content=rows), 201)
    answer(client.post("/predict?model=na-class&record=true&id_column=id", content="id,x\na,1\nb,2\n"))
    stored = answer(client.post("/outcomes?model=na-class", content="id,y\na,NA\nb,EU\n"))
    assert (stored["stored"], stored["warnings"]) == (2, [])
