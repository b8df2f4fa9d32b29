"""Missing-value codes, the order of levels and extreme logits, through the service and what it exports."""

import io

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import betahat
from tests.integration.checks import answer
from tests.integration.checks import betahat as command
from tests.models.samples import by_term
from tests.models.test_columns import ARMS, EFFECTS, RESPONSE
from tests.models.test_missing_codes import COUNT, LOST, X, Y, coded
from tests.service.tampering import changed
from tests.service.test_onnx import Exported

SENSORS = pd.DataFrame({"x": coded(X, -200), "y": Y})


@pytest.fixture
def remote(client):
    with betahat.Client(str(client.base_url)) as opened:
        yield opened


def marks(report):
    return [feature.get("missing_values") for feature in report["features"]]


def test_codes_and_marks_are_gaps_in_the_service_in_onnx_and_in_joblib(client):
    frame = SENSORS.assign(city=coded(np.resize(["Oslo", "Lima", "Pune"], COUNT), ":", rows=slice(3, None, 7)))
    frame = frame.assign(z=coded(np.cos(Y), ":", 77, rows=slice(5, None, 9)))
    url = "/fit?model=coded&target=y&missing_values=:&missing_values=z=77,city=-1&splines=x"
    assert marks(answer(client.post(url, content=frame.to_csv(index=False)), 201)) == [
        [":", -200],
        [":", -1],
        [":", 77],
    ]
    rows = [
        {"x": -200, "city": " : ", "z": 77},
        {"x": -200.0, "city": "-1.0", "z": None},
        dict.fromkeys(["x", "city", "z"]),
    ]
    served = answer(client.post("/predict", json={"model": "coded", "rows": rows}))["predictions"]
    assert served == approx([served[-1]] * 3)
    assert_allclose(Exported(client.get("/models/coded/export").content).run(rows), served)
    assert_allclose(
        joblib.load(io.BytesIO(client.get("/models/coded/export?format=joblib").content)).predict(rows), served
    )
    as_file = answer(client.post("/predict?model=coded", content="x,city,z\n-200,:,:\n"))
    assert as_file["predictions"] == approx(served[:1])


def test_the_monitor_counts_a_code_as_the_gap_that_it_was_in_training(client):
    answer(client.post("/fit?model=coded-live&target=y&penalty=0", content=SENSORS.to_csv(index=False)), 201)
    for rows in (SENSORS, SENSORS.replace(-200, np.nan)):
        answer(client.post("/predict?model=coded-live&record=true", content=rows.to_csv(index=False)))
    assert answer(client.get("/models/coded-live/monitor"))["drift"]["drifted"] is False
    for _ in range(2):
        answer(client.post("/predict?model=coded-live&record=true", content=SENSORS.assign(x=-200).to_csv(index=False)))
    assert answer(client.get("/models/coded-live/monitor"))["drift"]["drifted"] is True


def test_a_code_in_the_target_is_no_true_value_later_either(client):
    content = pd.DataFrame({"x": X, "y": coded(Y, -999)}).to_csv(index=False)
    answer(client.post("/fit?model=coded-target&target=y&penalty=0", content=content), 201)
    residuals = Y[~LOST] - np.polyval(np.polyfit(X[~LOST], Y[~LOST], 1), X[~LOST])
    assert answer(client.post("/evaluate?model=coded-target", content=content))["rmse"] == approx(residuals.std())


@pytest.mark.parametrize(("given", "expected"), [(None, [-200]), ([], None), (["x=0.5", 7], [7, 0.5, -200])])
def test_missing_values_means_the_same_however_it_is_sent(remote, tmp_path, given, expected):
    SENSORS.to_csv(path := tmp_path / "sensors.csv", index=False)
    options = {"model": "sent", "target": "y", "penalty": 0, "folds": 0, "missing_values": given}
    dataset = remote.create_dataset(path)["id"]
    for rows in ({"data": path}, {"data": SENSORS}, {"data": SENSORS.to_dict("records")}, {"dataset": dataset}):
        assert marks(remote.fit(**rows, **options)) == [expected]


def test_the_command_takes_an_empty_list(tmp_path):
    SENSORS.to_csv(path := tmp_path / "sensors.csv", index=False)
    flags = ("--target", "y", "--penalty", "0", "--data-dir", tmp_path / "data", "--json")
    assert '"missing_values"' in command("fit", path, *flags, check=True).stdout
    assert "x=(missing)" not in command("fit", path, *flags, "--missing-values", "", check=True).stdout


def test_a_categorical_keeps_its_reference_however_it_is_sent(remote):
    frame = pd.DataFrame({"rx": ARMS, "y": RESPONSE})
    parquet, options = frame.to_parquet(), {"model": "arms", "penalty": 0, "folds": 0}
    sources = [{"data": each} for each in (frame, pa.table(frame), parquet)]
    for rows in [*sources, *({"dataset": remote.create_dataset(each)["id"]} for each in (frame, parquet))]:
        assert by_term(remote.fit(**rows, target="y", **options)) == approx(EFFECTS)
    assert by_term(remote.fit(frame[["rx"]], RESPONSE, **options)) == approx(EFFECTS)
    doses = frame.assign(rx=ARMS.rename_categories([0, 30, 10, 20]))
    assert list(by_term(remote.fit(doses, target="y", **options))) == ["(intercept)", "rx=10", "rx=20"]
    plain = frame[::-1].astype({"rx": str})[1:].to_parquet(index=False)
    assert remote.fit(plain, target="y", **options)["features"][0]["levels"] == ["Lev", "Lev+5FU", "Obs"]


def isotonic(client, logits, rates, each=200):
    y = [int(row < rate * each) for rate in rates for row in range(each)]
    body = {"model": "steps", "logits": np.repeat(logits, each).tolist(), "y": y, "calibrate": "isotonic"}
    answer(client.post("/calibrators", json=body), 201)


def repaired(client, **outputs):
    return np.array(answer(client.post("/predict_proba", json={"model": "steps", **outputs}))["probabilities"], float)


@pytest.mark.parametrize("logits", [[40, 80, 120, 160], [-4e3, -3e3, -2e3, -1e3], [-1e90, -800, 800, 1e90]])
def test_isotonic_repair_tells_any_finite_logits_apart(client, logits):
    isotonic(client, logits, rates := [0.2, 0.4, 0.6, 0.8])
    assert repaired(client, logits=logits)[:, 1] == approx(rates, abs=0.003)


def test_isotonic_repair_reads_between_knots_whose_probabilities_are_next_to_nothing(client):
    isotonic(client, [-900, -735, -725, 0], [0, 0.25, 0.75, 1])
    # The curve is linear in the probability, which at −730 is this far from exp(−735) to exp(−725).
    expected = 0.25 + 0.5 * np.expm1(5) / np.expm1(10)
    assert repaired(client, logits=[-730])[0] == approx([1 - expected, expected])
    given = np.array([[1, np.exp(-730)], [1, 0], [0, 1], [0.9, 0.1]])
    [exported] = Exported(client.get("/models/steps/export").content).session.run(None, {"input": given})
    assert_allclose(exported, repaired(client, probabilities=given.tolist()), atol=1e-9)


def test_isotonic_repair_of_three_classes_tells_certain_rows_apart(client):
    y = [0 if row < rate else 1 + row % 2 for rate in (40, 160) for row in range(200)]
    logits = [[top, 0, 0] for top in (50, 900) for _ in range(200)]
    answer(client.post("/calibrators", json={"model": "steps", "logits": logits, "y": y, "calibrate": "isotonic"}), 201)
    assert_allclose(repaired(client, logits=logits[::200]), [[0.2, 0.4, 0.4], [0.8, 0.1, 0.1]], atol=0.005)


def test_a_curve_of_the_first_format_is_still_read_by_probabilities(client):
    isotonic(client, [-1, 0, 1], [0.2, 0.5, 0.8])
    content = changed(client.get("/models/steps/artifact").content, "model.json", "calibrator", "on_log_odds", to=False)
    curve = np.array([[0, np.exp(-735), np.exp(-725), 0.5], [0.1, 0.25, 0.75, 0.95]])
    answer(client.post("/models/steps/artifact", content=changed(content, "calibrator/curves/0.npy", to=curve)), 201)
    given = np.array([[1, np.exp(-730)], [0.75, 0.25], [0.1, 0.9]])
    expected = [0.25 + 0.5 * np.expm1(5) / np.expm1(10), 0.85, 0.95]
    assert repaired(client, probabilities=given.tolist())[:, 1] == approx(expected, rel=1e-4)
    [exported] = Exported(client.get("/models/steps/export").content).session.run(None, {"input": given[1:]})
    assert exported[:, 1] == approx(expected[1:])
