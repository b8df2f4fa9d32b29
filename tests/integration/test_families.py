"""Counts, amounts, grades and times reach every way of using a model: tables, tensors, files, pages and the command."""

import io
import json
import re
import subprocess
import sys

import joblib
import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import betahat_models
from betahat import Client
from betahat_models.plot_data.groups import grade_shares, survival_curves
from tests.console.test_pages import OWN, text_of
from tests.integration.checks import answer, fitted, refusal
from tests.integration.test_plots import available, words
from tests.server import environment
from tests.service.kinds import FAMILY_KINDS, FEATURES, OUTCOME_ROWS

FRAME = pd.DataFrame(OUTCOME_ROWS)
CSV = FRAME.to_csv(index=False).encode()
ROW = {"a": 0.5, "b": 0.1, "city": "Oslo", "member": True, "day": "2024-03-01"}
TYPED = {"0": "0.5", "1": "0.1", "2": "Oslo", "3": "true", "4": "2024-03-01"}
EVENTS = [("survival", "horizon", 30, "event by 30"), ("negative_binomial", "above", 2, "more than 2")]
each_event = pytest.mark.parametrize(("kind", "option", "value", "event"), EVENTS)


@pytest.fixture(scope="module")
def reports(client):
    return {kind: fitted(client, f"family-{kind}", body) for kind, (_, body) in FAMILY_KINDS.items()}


def probabilities(client, kind, rows=OUTCOME_ROWS, **options):
    body = {"model": f"family-{kind}:1", "rows": rows, **options}
    return np.array(answer(client.post("/predict_proba", json=body))["probabilities"])


@pytest.mark.parametrize(
    ("kind", "plots", "said"),
    [
        ("negative_binomial", {"tenths"}, ["Rate ratio", "θ", "Totals by tenths", "Tests of features"]),
        ("probit", set(), ["Probit regression", "Average marginal effects", "Corrected by the bootstrap"]),
        ("ordinal", {"grades"}, ["low | mid", "Check of proportional odds", "Calibration at each cut"]),
        ("survival", {"survival"}, ["Hazard ratio", "Check of proportional hazards", "Concordance", "event by 60"]),
    ],
)
def test_a_family_has_its_own_plots_and_tables(client, reports, kind, plots, said):
    model = f"family-{kind}:1"
    assert available(client, model) & {"tenths", "grades", "survival"} == plots
    for address in (f"/models/{model}/report", f"/console/models/{model}"):
        text = text_of(client.get(address))
        assert [each for each in said if each not in text] == [] and "cannot be drawn" not in text


def test_a_ratio_for_a_unit_of_money_keeps_its_digits(client):
    rows = [{"income": 1e5 * row["a"], "bought": row["bought"]} for row in OUTCOME_ROWS]
    report = fitted(client, "family-money", {"rows": rows, "target": "bought", "penalty": 0})
    for shown in (text_of(client.get("/console/models/family-money")), run(client, "models", "family-money:1")):
        ratio = float(re.search(r"income .*? (1\.0000\d+)", shown)[1])
        assert ratio - 1 == pytest.approx(report["coefficients"][1]["estimate"], rel=0.05)


def run(client, *arguments):
    command = [sys.executable, "-m", "betahat", *arguments, "--url", str(client.base_url)]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, check=True).stdout


def test_survival_curves_are_kaplan_meiers_beside_the_true_ones():
    random = np.random.default_rng(0)
    x = np.repeat([0.0, 1.0], [1500, 2500])
    days, followed = random.exponential(np.exp(-x)), random.uniform(0, 3, len(x))
    times, events = np.minimum(days, followed), days < followed
    model = betahat_models.fit(x[:, None], times, event=events.tolist(), horizon=0.5, penalty=0, folds=0)
    low, high = survival_curves(model._state, 4)
    for curves, rows in ((low, x == 0), (high, x == 1)):
        peer = SurvfuncRight(times[rows], events[rows])
        expected = np.append(1, peer.surv_prob)[peer.surv_times.searchsorted(curves.times, "right")]
        np.testing.assert_allclose(curves.observed, expected, atol=1e-12)
        np.testing.assert_allclose(curves.predicted, np.exp(-curves.times * np.exp(x[rows][0])), atol=0.04)


def test_the_shares_of_grades_are_those_of_each_group():
    x, y = np.repeat([0.0, 1.0], 40), np.repeat([0, 1, 2, 0, 1, 2], [20, 12, 8, 4, 16, 20])
    model = betahat_models.fit(x[:, None], y, family="ordinal", penalty=0, folds=0)
    predicted, observed = grade_shares(model._state, 10)
    np.testing.assert_allclose(observed, [[0.5, 0.3, 0.2], [0.1, 0.4, 0.5]])
    np.testing.assert_allclose(predicted, model.predict_proba([[0.0], [1.0]]))


@each_event
def test_tables_and_files_answer_for_the_event_that_is_asked(client, reports, kind, option, value, event):
    model, expected = f"family-{kind}:1", probabilities(client, kind, **{option: value})
    assert not np.allclose(expected, probabilities(client, kind))
    query = {"model": model, option: value}
    response = client.post("/predict_proba", params=query, content=CSV, headers={"accept": "text/csv"})
    assert float(response.headers[f"betahat-{option}"]) == value
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(response.content)).probability_true, expected[:, 1])
    with Client(str(client.base_url)) as sdk:
        table = sdk.predict_table(FRAME, proba=True, **query)
        assert json.loads(table.schema.metadata[option.encode()]) == value
        np.testing.assert_allclose(table["probability_true"], expected[:, 1])
        scored = sdk.predict_proba(dataset=sdk.create_dataset(FRAME)["id"], **query)
        loaded = joblib.load(io.BytesIO(sdk.export(model, "joblib")))
    stored = pd.read_parquet(pa.BufferReader(client.get(f"/datasets/{scored['id']}/rows").content))
    np.testing.assert_allclose(stored.probability_true, expected[:, 1])
    np.testing.assert_allclose(loaded.predict_proba(OUTCOME_ROWS, **{option: value}), expected)
    assert f"probability of “{event}”" in words(client, model, "reliability", **{option: value})


def test_an_onnx_file_says_its_horizon_and_its_link(client, reports):
    def metadata(kind):
        file = onnx.load_model_from_string(client.get(f"/models/family-{kind}:1/export").content)
        return {entry.key: entry.value for entry in file.metadata_props}

    assert json.loads(metadata("survival")["horizon"]) == 60
    assert json.loads(metadata("probit")["link"]) == "probit"


def test_tensors_give_a_counts_mean_and_on_request_its_tail(client, reports):
    kinds = {float: "FP64", str: "BYTES", bool: "BOOL"}
    inputs = [{"name": name, "datatype": kinds[type(cell)], "shape": [1], "data": [cell]} for name, cell in ROW.items()]

    def infer(kind, **message):
        sent = answer(client.post(f"/v2/models/family-{kind}/infer", json={"inputs": inputs, **message}))
        return {output["name"]: output["data"] for output in sent["outputs"]}, sent["parameters"]

    plain, _ = infer("negative_binomial")
    assert list(plain) == ["predict"]
    theta = reports["negative_binomial"]["fit"]["theta"]
    count = stats.nbinom(theta, theta / (theta + plain["predict"][0]))
    both, parameters = infer("negative_binomial", parameters={"above": 2})
    assert both == plain | {"predict_proba": pytest.approx([count.cdf(2), count.sf(2)])} and parameters["above"] == 2
    assert infer("negative_binomial", outputs=[{"name": "predict_proba"}])[0]["predict_proba"][1] == pytest.approx(
        count.sf(0)
    )
    risks, parameters = infer("survival", parameters={"horizon": 30})
    assert risks["predict_proba"] == pytest.approx(probabilities(client, "survival", [ROW], horizon=30)[0])
    assert parameters["horizon"] == 30
    refused = client.post("/v2/models/family-gamma/infer", json={"inputs": inputs, "parameters": {"above": 1}})
    assert refused.status_code == 400 and "above" in refused.json()["error"]


def test_the_client_and_the_command_send_events_and_grades(client, reports, tmp_path):
    with Client(str(client.base_url)) as sdk:
        report = sdk.fit(FRAME[FEATURES], FRAME.days, event=FRAME.left, horizon=60, penalty=0, model="family-lists")
        ids = sdk.predict(FRAME, model="family-lists", record=True)["ids"]
        assert sdk.outcomes(y=FRAME.days, event=FRAME.left, ids=ids, model="family-lists")["stored"] == len(ids)
        grades = FRAME[FEATURES].assign(tier=pd.Categorical(FRAME.tier, ["top", "mid", "low"], ordered=True))
        ordered = sdk.fit(grades, target="tier", family="ordinal", penalty=0, model="family-categories")
    assert [each["estimate"] for each in report["coefficients"]] == pytest.approx(
        [each["estimate"] for each in reports["survival"]["coefficients"]]
    )
    assert ordered["classes"] == ["top", "mid", "low"]
    (file := tmp_path / "rows.csv").write_bytes(CSV)
    options = "--model family-command --target tier --family ordinal --classes low,mid,top --features a --penalty 0"
    shown = run(client, "fit", str(file), *options.split())
    assert "Cut points" in shown and "mid | top" in shown and "Check of proportional odds" in shown


@each_event
def test_the_console_scores_a_row_and_a_file_for_the_event(client, reports, kind, option, value, event):
    base = f"/console/models/family-{kind}:1"
    risk = probabilities(client, kind, [ROW], **{option: value})[0, 1]
    text = text_of(client.post(f"{base}/try", data=TYPED | {option: str(value)}, headers=OWN, follow_redirects=True))
    assert f"Probability of {event} {risk:.1%}" in text
    assert "must be" in text_of(
        client.post(f"{base}/try", data=TYPED | {option: "-1"}, headers=OWN, follow_redirects=True)
    )
    assert f'name="{option}"' in client.get(f"{base}/score?proba=true").text
    scored = client.post(
        f"{base}/score?proba=true", data={option: str(value)}, files={"file": CSV}, headers=OWN, follow_redirects=True
    )
    assert f"{probabilities(client, kind, **{option: value})[0, 1]:.1%}" in text_of(scored)


@pytest.mark.parametrize(("kind", "role", "column"), [("survival", "event", "left"), ("trials", "trials", "offers")])
def test_the_console_takes_outcomes_with_their_second_column(client, reports, kind, role, column):
    model = f"family-{kind}:1"
    rows = FRAME.assign(id=[f"row-{index}" for index in FRAME.index]).rename(columns={column: "other"})
    file = rows.to_csv(index=False).encode()
    answer(client.post("/predict", params={"model": model, "record": True, "id_column": "id"}, content=file))
    page = f"/console/models/{model}/monitor"
    assert f'name="{role}"' in client.get(page).text
    text = text_of(client.post(page, data={role: "other"}, files={"file": file}, headers=OWN, follow_redirects=True))
    assert "90 of 90 outcomes stored" in text and "Calibration error" in text
    assert "90 outcomes" in words(client, model, "live_calibration")


def test_rows_that_were_validated_out_of_time_are_named_so(client):
    fitted(client, "family-timed", {"rows": OUTCOME_ROWS, "target": "bought", "features": ["a"], "time": "day"})
    diagram = client.get("/calibration?model=family-timed", headers={"accept": "image/svg+xml"}).text
    tried = text_of(
        client.post("/console/models/family-timed/try", data={"0": "1"}, headers=OWN, follow_redirects=True)
    )
    assert "out of time" in diagram and "On out-of-time rows" in tried
    assert "cross-validated" not in diagram + tried


def test_a_plot_refuses_an_event_that_it_would_not_draw(client, reports):
    assert "horizon" in refusal(
        client.get("/models/family-survival/plots/roc.svg?horizon=30"), 422, "conflicting_option"
    )
