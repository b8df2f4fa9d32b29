"""POST /compare, on rows and on recorded outcomes; and a repair's before and after, wherever they are shown."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from betahat import Client
from betahat.api.schemas.comparison import Comparison
from betahat.api.schemas.models import ClassifierEvaluation
from tests.integration.checks import answer, betahat, refusal, warning_codes

OWN = {"sec-fetch-site": "same-origin"}


def patients(count, seed, shift=0.0):
    random = np.random.default_rng(seed)
    age, marker = random.standard_normal((2, count)).round(3)
    ill = 1 * (random.random(count) < expit(age + marker - 1 + shift))
    ids = [f"{seed}-{row}" for row in range(count)]
    return pd.DataFrame({"id": ids, "age": age, "marker": marker, "site": random.choice(["n", "s"], count), "ill": ill})


def csv(rows):
    return rows.to_csv(index=False).encode()


def fit_both(client, name, **options):
    for features in ("age", "age,marker"):
        query = {"model": name, "target": "ill", "features": features, "penalty": 0} | options
        answer(client.post("/fit", params=query, content=csv(patients(800, 0))), 201)


@pytest.fixture(scope="module")
def versions(client):
    fit_both(client, "rivals")
    return "rivals:1,rivals:2"


def compared(client, models, rows=None, **options):
    response = client.post("/compare", params={"models": models, **options}, content=b"" if rows is None else csv(rows))
    Comparison.model_validate(report := answer(response))
    return report


def record(client, model, rows):
    query = {"model": model, "record": True, "id_column": "id"}
    return np.array(answer(client.post("/predict_proba", params=query, content=csv(rows)))["probabilities"])[:, 1]


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def test_versions_are_compared_on_a_file_or_a_data_set_as_each_is_evaluated(client, versions):
    rows = patients(900, 1)
    report = compared(client, versions, rows, by="site")
    assert (report["better"], [each["better"] for each in report["subgroups"]]) == ("rivals:2", ["rivals:2"] * 2)
    assert {(each["model"], each["version"]) for each in report["differences"]} == {("rivals", 2)}
    alone = answer(client.post("/evaluate?model=rivals:2&by=site", content=csv(rows)))
    ClassifierEvaluation.model_validate(alone)
    for ours, theirs in zip([report, *report["subgroups"]], [alone, *alone["subgroups"]], strict=True):
        assert ours["models"][1]["calibration"]["ece"] == approx(theirs["calibration"]["ece"])
        assert [ours["models"][1]["metrics"][name] for name in ("auc", "brier")] == approx(
            [theirs["auc"], theirs["brier"]]
        )
    measured = answer(client.post("/calibration?model=rivals:2", content=csv(rows)))
    assert (measured["auc"], measured["auc_interval"]) == (alone["auc"], alone["auc_interval"])
    stored = answer(client.get("/calibration?model=rivals:2"))["auc"]
    assert stored == approx(answer(client.get("/calibration?model=rivals:2&bins=5"))["auc"])
    dataset = answer(client.post("/datasets", content=csv(rows)), 201)["id"]
    assert compared(client, versions, dataset=dataset, by="site") == report
    with Client(str(client.base_url)) as api:
        assert api.compare(versions.split(","), rows)["verdict"] == report["verdict"]


def test_a_version_is_not_crowned_on_rows_that_trained_it(client, versions):
    fresh = patients(800, 2)
    answer(client.post("/fit?model=insider&target=ill&features=age,marker", content=csv(fresh)), 201)
    report = compared(client, "rivals:1,insider", pd.concat([fresh[:400], patients(400, 3)]))
    assert (report["status"], report["better"]) == ("training_rows", None) and "insider:1" in report["verdict"]
    assert [each["trained_on_rows"] for each in report["models"]] == [False, True]
    assert compared(client, "rivals:1,insider,rivals:2", fresh)["better"] == "rivals:2"
    # Rows this coarse recur in any sample, so only the file's hash tells.
    answer(client.post("/fit?model=coarse&target=ill&features=site&weights=age", content=csv(fresh.assign(age=2))), 201)
    assert compared(client, "rivals:1,coarse", fresh.assign(age=2))["models"][1]["trained_on_rows"]
    split = fresh.assign(train=fresh.index % 2, test=1 - fresh.index % 2)
    answer(client.post("/fit?model=half&target=ill&features=age,marker&weights=train", content=csv(split)), 201)
    assert compared(client, "rivals:1,half", split, weights="test")["better"] == "half:1"


def test_calibrators_are_compared_on_the_other_model_s_probabilities(client):
    rows = patients(1600, 8)
    rows = pd.DataFrame({"probability": expit(3 * (rows.age + rows.marker - 1)).round(2), "y": rows.ill})
    for method in ("intercept", "platt"):
        answer(client.post(f"/calibrators?model=sharp&calibrate={method}", content=csv(rows[:800])), 201)
    assert compared(client, "sharp:1,sharp:2", rows[800:])["better"] == "sharp:2"
    raw = compared(client, "sharp:1,sharp:2", rows[800:], calibrated=False)  # Some of these wrongly rule an event out.
    assert (raw["primary_metric"], raw["status"]) == ("brier", "no_difference")


@pytest.mark.parametrize(
    ("query", "status", "code", "said"),
    [
        ("", 422, "missing_option", "models=risk:1,risk:2"),
        ("models=rivals", 422, "invalid_option", "from 2 to 10"),
        ("models=rivals,rivals:9", 404, "model_not_found", "9"),
        ("models=rivals,diabetes", 422, "incomparable_models", "diabetes:1 a quantity"),
        ("models=rivals:1,rivals:2&since=2020-01-01", 422, "conflicting_option", "source=outcomes"),
        ("models=rivals:1,rivals:2&source=outcomes", 422, "conflicting_option", "send no rows"),
        ("models=rivals:1,rivals:2", 422, "missing_feature", "rivals:2: "),
    ],
)
def test_a_refusal_names_its_cause(client, versions, query, status, code, said):
    body = csv(patients(30, 1).drop(columns="marker"))
    assert said in refusal(client.post(f"/compare?{query}", content=body), status, code)


def test_outcomes_that_came_unevenly_give_no_verdict_until_the_rest_are_accounted_for(client):
    fit_both(client, "late")
    models, rows = "late:1,late:2", patients(2000, 4)
    assert "shadow" in refusal(client.post(f"/compare?models={models}&source=outcomes"), 422, "too_few_rows")
    record(client, "late:1", patients(100, 5))
    risks = [record(client, model, rows) for model in models.split(",")]
    sent = rows[(rows.ill == 1) | (rows.index % 5 == 0)]
    answer(client.post("/outcomes?model=late", content=csv(sent[["id", "ill"]])))
    report = compared(client, models, source="outcomes")
    assert (report["status"], report["better"]) == ("incomplete_outcomes", None) and "default_outcome" in report[
        "verdict"
    ]

    report = compared(client, models, source="outcomes", default_outcome=0, outcome_days=0, window="month")
    assert (report["better"], report["row_count"], report["warnings"]) == ("late:2", 2000, [])
    assert [each["metrics"]["auc"] for each in report["models"]] == approx([roc_auc_score(rows.ill, p) for p in risks])
    assert sum(each["row_count"] for each in report["subgroups"]) == 2000

    sent = sent.assign(weight=5 - 4 * sent.ill)
    answer(
        client.post("/outcomes?model=late&weights=weight&overwrite=true", content=csv(sent[["id", "ill", "weight"]]))
    )
    report = compared(client, models, source="outcomes")
    assert (report["better"], report["weight_kind"]) == ("late:2", "sampling")
    expected = log_loss(sent.ill, risks[1][sent.index], sample_weight=sent.weight)
    assert report["models"][1]["metrics"]["log_loss"] == approx(expected)
    assert "late:2 is better than late:1" in words(client.get("/console/models/late:2/compare?with=1"))


def test_a_repair_shows_as_the_improvement_that_it_is(client, tmp_path):
    fit_both(client, "moved")
    for name, seed in (("labelled", 6), ("later", 7)):
        (tmp_path / f"{name}.csv").write_bytes(csv(patients(1500, seed, shift=1.45)))
    printed = betahat("recalibrate", "moved:2", tmp_path / "labelled.csv", "--url", client.base_url).stdout
    before, after = (answer(client.get("/models/moved:3"))["repair"][side] for side in ("before", "after"))
    assert before["ece"] > 0.2 and after["ece"] < 0.04 and before["row_count"] == after["row_count"] == 1500
    line = f"Calibration error {before['ece']:.1%} {after['ece']:.1%}"
    assert f"{line} -2" in " ".join(printed.split())
    for page in ("moved:3", "moved:3/compare?with=2"):
        assert f"{line} −2" in words(client.get(f"/console/models/{page}"))
    # Versions 1 and 2 held out the same rows, and versions 1 and 3 did not.
    assert "Log loss" in words(client.get("/console/models/moved:2/compare?with=1")).partition("both held out")[2]
    assert "both held out" not in words(client.get("/console/models/moved:3/compare?with=1"))

    assert "training_rows" in warning_codes(compared(client, "moved:2,moved:3", pd.read_csv(tmp_path / "labelled.csv")))
    upload = {"file": ("later.csv", (tmp_path / "later.csv").read_bytes())}
    page = words(
        client.post(
            "/console/models/moved:3/compare?with=2",
            files=upload,
            data={"by": "site"},
            headers=OWN,
            follow_redirects=True,
        )
    )
    assert "moved:3 is better than moved:2" in page and "Calibration error moved:3" in page and "By site" in page
    checked = betahat(
        "compare", tmp_path / "later.csv", "--models", "moved:3,moved:2", "--check", "--url", client.base_url
    )
    assert checked.returncode == 1 and "moved:3 is better than moved:2" in checked.stdout
