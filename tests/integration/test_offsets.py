"""A model of claims with an exposure, through every door of a live server."""

import html
import io
import json
import re

import jsonschema
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from betahat import Client
from betahat.api.schemas.monitoring import MonitorReport
from betahat_models.model import artifact
from betahat_models.plot_data.content import SLOTS, read_summaries
from betahat_models.plot_data.effects import answers, exposure_factor
from tests.console.test_pages import OWN, job_ending, text_of
from tests.integration.checks import answer, betahat, refusal


def policies(count, seed, factor=1.0):
    """Most rows are of the town, and most of the exposure is of the country, whose rate is a third of the town's."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.uniform(18, 80, count).round(), "power": random.normal(100, 25, count).round()})
    frame["zone"] = random.choice(["country", "town"], count, p=[0.2, 0.8])
    frame["cover"] = random.choice(["basic", "full"], count)
    frame["years"] = (random.uniform(0.1, 2, count) * np.where(frame.zone == "town", 1, 20)).round(2)
    rates = np.exp(-1.5 - (frame.age - 50) / 200 + 1.1 * (frame.zone == "town") + 0.3 * (frame.cover == "full"))
    return frame.assign(claims=random.poisson(factor * rates * frame.years))


FRAME = policies(1_500, 0)
NEW = policies(5, 1).drop(columns="claims")
PEER = smf.glm("claims ~ age + power + zone + cover", FRAME, family=sm.families.Poisson(), exposure=FRAME.years).fit()
EXPECTED = PEER.predict(NEW, exposure=NEW.years).to_numpy()
OPTIONS = {"target": "claims", "family": "poisson", "exposure": "years", "penalty": 0, "covariance": "model"}


@pytest.fixture(scope="module", autouse=True)
def api(client):
    with Client(str(client.base_url)) as api:
        api.fit(FRAME.astype({"zone": "category"}), model="exposed", **OPTIONS)
        yield api


def test_every_way_to_predict_agrees_with_statsmodels(client, api, tmp_path):
    assert api.predict(NEW[NEW.columns[::-1]], model="exposed")["predictions"] == pytest.approx(EXPECTED)
    unnamed = answer(client.post("/predict", json={"model": "exposed", "X": NEW.to_numpy().tolist()}))
    assert unnamed["predictions"] == pytest.approx(EXPECTED)
    inputs = answer(client.get("/v2/models/exposed"))["inputs"]
    tensors = [each | {"shape": [5], "data": NEW[each["name"]].tolist()} for each in inputs]
    inferred = answer(client.post("/v2/models/exposed/infer", json={"inputs": tensors}))
    assert inferred["outputs"][0]["data"] == pytest.approx(EXPECTED)
    NEW.to_csv(tmp_path / "new.csv", index=False)
    printed = betahat("predict", tmp_path / "new.csv", "--model", "exposed", "--url", client.base_url).stdout
    assert pd.read_csv(io.StringIO(printed)).prediction.to_numpy() == pytest.approx(EXPECTED)


def test_a_matrix_of_the_inference_protocol_has_the_offset_where_training_had_it(client):
    X = FRAME[["years", "age", "power"]].to_numpy()
    options = OPTIONS | {"target": None, "exposure": "x0", "model": "exposed-matrix"}
    answer(client.post("/fit", json={"X": X.tolist(), "y": FRAME.claims.tolist()} | options), 201)
    tensor = {"name": "input", "datatype": "FP64", "shape": [4, 3], "data": X[:4].ravel().tolist()}
    inferred = answer(client.post("/v2/models/exposed-matrix/infer", json={"inputs": [tensor]}))
    peer = sm.GLM(FRAME.claims, sm.add_constant(X[:, 1:]), sm.families.Poisson(), exposure=X[:, 0]).fit()
    assert inferred["outputs"][0]["data"] == pytest.approx(list(peer.mu[:4]))


@pytest.mark.parametrize(("cell", "code"), [("", "missing_value"), ("0", "invalid_value"), ("-1", "invalid_value")])
def test_a_gap_or_an_exposure_that_is_not_above_zero_is_refused_by_its_line(client, cell, code):
    file = FRAME[:50].assign(years=[1, cell, *[1] * 48]).to_csv(index=False)
    for route, options in (("/predict", {"model": "exposed"}), ("/fit", OPTIONS | {"model": "never"})):
        assert 'column "years", line 3' in refusal(client.post(route, params=options, content=file), 422, code)


def test_the_schema_of_a_row_needs_an_exposure_above_zero(client):
    validator = jsonschema.Draft202012Validator(answer(client.get("/models/exposed/schema")))
    row = NEW.drop(columns="years").to_dict("records")[0]
    rows = [row | {"years": 0.5}, row, row | {"years": None}, row | {"years": 0}]
    assert list(map(validator.is_valid, rows)) == [True, False, False, False]


def test_onnx_takes_the_exposure_and_gives_nan_where_the_service_refuses(client):
    session = onnxruntime.InferenceSession(client.get("/models/exposed/export?format=onnx").content)
    rows = NEW.assign(years=[*NEW.years[:3], 0, np.nan])
    (predictions,) = session.run(None, {name: rows[name].to_numpy()[:, None] for name in rows})
    np.testing.assert_allclose(predictions, [*EXPECTED[:3], np.nan, np.nan], rtol=1e-6)
    assert json.loads(session.get_modelmeta().custom_metadata_map["exposure"]) == "years"


def test_the_plot_of_a_feature_has_rates_that_are_totals_over_totals(client):
    state = artifact.load(client.get("/models/exposed/artifact").content)
    profiles = read_summaries(state).profiles
    position = profiles.texts.tolist().index(1)
    tally = profiles.singles.part(len(profiles.numbers) + position, SLOTS)
    totals = FRAME.groupby("cover")[["claims", "years"]].sum().iloc[profiles.levels[position]]
    rates = (totals.claims / totals.years).to_numpy()
    assert tally.observed[:, 0] == pytest.approx(rates, rel=1e-3)
    assert tally.weights / tally.weights.sum() == pytest.approx(list(totals.years / totals.years.sum()), rel=1e-3)
    curve = answers(state, {3: profiles.levels[position]})[:, 0] * exposure_factor(state, profiles, [3])
    assert curve == pytest.approx(rates, rel=0.1)


def test_the_report_has_rate_ratios_and_plots_of_rates(client):
    text = text_of(client.get("/models/exposed/report"))
    for words in ("Poisson regression", "Rate ratio", "claims per unit of years", "Pearson residual", "Mean deviance"):
        assert words in text
    assert f"{np.exp(PEER.params['zone[T.town]']):.4g}" in text and "cannot be drawn" not in text


def test_rates_that_differ_manyfold_are_shaded_by_their_ratios(client, api):
    steep = FRAME.assign(claims=np.random.default_rng(0).poisson(FRAME.years * np.exp((FRAME.age - 60) / 12)))
    api.fit(steep, model="exposed-steep", features=["age", "power"], **OPTIONS)
    texts = re.findall(r">([^<>]+)</text", client.get("/models/exposed-steep/plots/boundary.svg").text)
    assert {"0.05", "0.1", "0.2", "0.5", "1", "2", "5"} <= set(texts)


def test_the_monitor_finds_a_rate_that_has_risen_by_half(client, api):
    for seed, factor, status in ((2, 1.0, "steady"), (3, 1.5, "miscalibrated")):
        rows = policies(1_000, seed, factor)
        ids = api.predict(rows, model="exposed", record=True)["ids"]
        answer(client.post("/outcomes", json={"model": "exposed", "ids": ids, "y": rows.claims.tolist()}))
        monitor = MonitorReport.model_validate(answer(client.get("/models/exposed/monitor")))
        assert (monitor.status, monitor.drift.drifted) == (status, False)
    assert "Observed over expected" in text_of(client.get("/console/models/exposed/monitor"))
    assert "the total over the predicted one" in client.get("/models/exposed/plots/live_calibration.svg").text


def test_the_console_fits_tries_and_refits_with_an_exposure(client):
    file = ("policies.csv", FRAME.to_csv(index=False))
    form = client.post("/console/datasets", files={"file": file}, headers=OWN).headers["location"]
    fields = {"model": "console-exposed", "target": 5, "exposure": 4, "family": "poisson", "penalty": 0}
    misspelt = client.post(form, data=fields | {"others": "sede=3"}, headers=OWN, follow_redirects=True)
    assert "no option" in text_of(misspelt)
    more = {"others": "seed=3&splines=power&interactions=zone:cover", "missing_values": "-200, age=0"}
    page = job_ending(client, client.post(form, data=fields | more, headers=OWN))
    assert "and the exposure years" in text_of(page) and "Rate ratio" in text_of(page)
    again = client.get(html.unescape(re.search(r'href="([^"]+)">Fit another version', page.text)[1])).text
    kept = dict(re.findall(r'name="(\w+)" value="([^"]*)"', html.unescape(again)))
    assert [kept[name] for name in ("others", "seed", "missing_values")] == ["", "3", "-200,age=0"]
    assert re.search(r'name="splines-in" value="\d" checked> <bdi>power<', again)
    assert re.search(r'name="exposure">(?:(?!</select).)*value="4" selected', again, re.DOTALL)

    typed = {str(index): str(cell) for index, cell in enumerate(NEW.iloc[0])}
    tried = client.post("/console/models/exposed/try", data=typed, headers=OWN, follow_redirects=True)
    assert float(re.search(r'class="big">([^<]+)', tried.text)[1]) == pytest.approx(EXPECTED[0], rel=1e-3)
    refused = client.post("/console/models/exposed/try", data=typed | {"4": ""}, headers=OWN, follow_redirects=True)
    assert "every row needs its exposure" in text_of(refused)
