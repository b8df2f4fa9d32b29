"""Another model's columns are matched to the right classes, or the answer says what was assumed."""

import numpy as np
import pandas as pd
import pytest

from tests.integration.checks import answer, refusal, warning_codes

RANDOM = np.random.default_rng(0)
FRAUD = RANDOM.random(2000)
LABELS = np.where(RANDOM.random(2000) < FRAUD, "fraud", "ok")


def measure(client, names):
    table = pd.DataFrame(dict(zip(names, (1 - FRAUD, FRAUD), strict=True)) | {"y": LABELS})
    return answer(client.post("/calibration", params={"probabilities": names}, content=table.to_csv(index=False)))


@pytest.mark.parametrize("names", [["P(ok)", "P(fraud)"], ["ok_prob", "fraud_prob"], ["ok", "fraud"]])
def test_a_class_is_found_anywhere_in_its_columns_name(client, names):
    report = measure(client, names)
    assert report["brier"] == pytest.approx(np.mean((FRAUD - (LABELS == "fraud")) ** 2))
    assert "classes_guessed" not in warning_codes(report)


def test_names_that_settle_nothing_are_warned_of(client):
    assert "classes_guessed" in warning_codes(measure(client, ["good", "bad"]))


def test_a_p_value_is_not_taken_for_a_probability(client):
    assert client.post("/calibration", content="p_value,label\n0.2,1\n0.7,0\n").status_code in (404, 422)


@pytest.mark.parametrize("option", [{"classes": ["ok", "fraud"]}, {"positive_class": "ok"}, {"coverage": 0.5}])
def test_an_option_that_a_stored_calibrator_cannot_honour_is_refused(client, option):
    body = {"model": "columns", "probabilities": FRAUD.tolist(), "y": LABELS.tolist()}
    answer(client.post("/calibrators", json=body | {"positive_class": "fraud"}), 201)
    assert next(iter(option)) in refusal(client.post("/calibration", json=body | option), 422, "conflicting_option")


def test_a_table_of_counts_gives_the_calibrator_of_the_rows_behind_it(client):
    p, y, counts = np.repeat([0.1, 0.5, 0.9], 2), np.tile([0, 1], 3), np.array([70, 30, 50, 50, 35, 65])
    bodies = [
        {"probabilities": p.tolist(), "y": y.tolist(), "weights": counts.tolist()},
        {"probabilities": np.repeat(p, counts).tolist(), "y": np.repeat(y, counts).tolist()},
    ]
    counted, repeated = (answer(client.post("/calibrators", json={"model": "counts", **b}), 201) for b in bodies)
    assert counted["repair"]["after"]["log_loss"] == pytest.approx(repeated["repair"]["after"]["log_loss"])
    assert counted["calibration"]["row_count"] == 6


def test_a_recalibration_keeps_a_prevalence_unless_its_rows_stand_for_the_population(client):
    rows = {"X": FRAUD[:, None].tolist(), "y": LABELS.tolist()}
    answer(client.post("/fit", json={"model": "sampled", "prevalence": 0.05, "positive_class": "fraud", **rows}), 201)
    natural = {"weights": np.where(LABELS == "fraud", 0.07, 0.93).tolist()}
    for options, code, prevalence in (({}, "prevalence_kept", 0.05), (natural, "prevalence_dropped", None)):
        report = answer(client.post("/models/sampled:1/recalibrate", json=rows | options), 201)
        assert code in warning_codes(report)
        assert (report["repair"]["method"], report["repair"].get("prevalence")) == ("platt", prevalence)
    between = {"weights": np.where(LABELS == "fraud", 0.3, 0.7).tolist()}
    assert client.post("/models/sampled:1/recalibrate", json=rows | between).json()["code"] == "missing_option"
