"""However odd the rows, the answer is a valid report or a refusal. A RuntimeWarning fails these tests."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from betahat.api.schemas.calibration import ClassifierCalibration
from betahat_models.core.errors import DataError, Limits
from betahat_models.evaluation.measuring import measure_calibration, stored_calibration
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.recalibration import new_calibrator
from betahat_models.model import artifact
from betahat_models.model.answers import answer
from betahat_models.options import (
    CalibrationOptions,
    FitOptions,
    PredictOptions,
    RepairOptions,
    StoredCalibrationOptions,
)
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from tests.models.calibration.populations import several

PROBABILITIES = [0.0, 5e-324, 1e-300, 1e-17, 0.1, 0.5, 0.5 + 1e-15, 0.9, 1 - 1e-16, 1.0]
LOGITS = [0.0, 1e-300, 1e-9, 1.0, -3.0, 40.0, -800.0, 1e6, 1e100, -1e100]
WEIGHTS = [1.0, 1e-12, 0.5, 3.0, 1e12]


@st.composite
def odd_rows(draw, fewest):
    rows, classes = draw(st.integers(fewest, 24)), draw(st.sampled_from([2, 2, 3, 5]))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def some_of(values, shape):
        return random.choice(random.choice(values, random.integers(1, 5)), shape)

    if draw(st.booleans()):
        outputs = read_outputs(None, None, some_of(LOGITS, (rows, classes)))
    elif classes == 2:
        outputs = read_outputs(None, some_of(PROBABILITIES, rows), None)
    else:
        p = some_of(PROBABILITIES, (rows, classes))
        p[p.sum(axis=1) == 0, 0] = 1
        outputs = read_outputs(None, p / p.sum(axis=1, keepdims=True), None)
    options = {"classes": list(range(classes)), "weights": some_of(WEIGHTS, rows).tolist()}
    return outputs, some_of(np.arange(classes), rows), options


def check(report):
    ClassifierCalibration.model_validate(report)
    lower, upper = report["ece_interval"]
    assert 0 <= lower <= report["ece"] <= upper <= 1
    assert report["ece"] <= report["mce"] + 1e-12 and 0 < report["p_value"] <= 1


@settings(max_examples=120)
@given(odd_rows(1), st.sampled_from([None, "top_label", "classwise"]), st.sampled_from(["width", "mass"]))
def test_any_valid_rows_get_a_valid_report(rows, kind, binning):
    outputs, y, options = rows
    check(
        measure_calibration(
            None, outputs.table, outputs, y, CalibrationOptions(**options, kind=kind, binning=binning), Limits()
        )
    )


@settings(max_examples=50)
@given(
    odd_rows(10),
    st.sampled_from(["none", "temperature", "platt", "intercept", "isotonic"]),
    st.sampled_from([None, None, 1e-9, 0.3]),
)
def test_any_valid_rows_get_a_calibrator_that_can_be_stored_and_served(rows, method, share):
    outputs, y, options = rows
    count = len(options["classes"])
    prevalence = share and [share, *[(1 - share) / (count - 1)] * (count - 1)]
    options = RepairOptions(**options, calibrate=method, prevalence=prevalence)
    if len(set(y)) < 2 and method != "none":
        with pytest.raises(DataError, match="two classes"):
            new_calibrator(outputs, y, options, Limits())
        return
    state = artifact.load(artifact.dump(new_calibrator(outputs, y, options, Limits())))
    check(state.calibration)
    check(stored_calibration(state, StoredCalibrationOptions(kind="classwise", calibrated=False), Limits()))
    found = answer(state, outputs.table, outputs, PredictOptions(coverage=0.8), True)
    assert found["probabilities"].sum(axis=1) == pytest.approx(1) and all(found["sets"])
    assert method == "none" or 0 < found["probabilities"].min() <= found["probabilities"].max() < 1


@pytest.mark.parametrize("kind", ["top_label", "classwise"])
def test_there_may_be_more_classes_than_rows(kind):
    logits, y = several(150, 400)
    check(
        measure_calibration(
            None,
            (outputs := read_outputs(None, None, logits)).table,
            outputs,
            y,
            CalibrationOptions(kind=kind),
            Limits(),
        )
    )


def test_scipys_optimisers_are_not_imported_until_an_isotonic_curve_is_fitted():
    modules = "betahat_models.fitting.recalibration, betahat_models.evaluation.measuring"
    code = f"import sys, {modules}; print('scipy.optimize' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_a_fit_whose_effect_reverses_is_not_said_to_have_swapped_its_classes():
    random = np.random.default_rng(0)
    day, x = np.arange(2_000), random.normal(size=2_000)
    y = np.where(day // 500 % 2, -3, 3) * x + random.logistic(size=2_000) > 0
    options = FitOptions(time="day", penalty=0)
    verdict = fit_table(Table.of({"x": x, "day": day}), y, options).calibration["verdict"]
    assert "misleading on held-out rows" in verdict and "positive_class" not in verdict
