"""Metrics corrected for optimism agree with those of rms's `validate`, within the noise of a few resamples."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from betahat_models import OptionError, fit
from betahat_models.fitting.fit import fit_table
from betahat_models.options import FitOptions
from betahat_models.rows.source import on_disk
from betahat_models.tables import Table
from tests.models.samples import classification, regression, warning
from tests.models.streaming.tables import customers, in_parts

BIRTHS = {"features": ["age", "lwt", "race", "smoke", "ht", "ui"], "penalty": 0, "folds": 0, "bootstrap": 100}


def corrected(*data, **options):
    return fit(*data, **options).report()["metrics"]["optimism_corrected"]


def test_logistic_and_linear_fits_agree_with_rms(reference):
    table = pd.read_csv(reference / "r" / "birthwt.csv")
    ours = corrected(table, target="low", **BIRTHS)
    assert ours["gini"] == approx(0.3897, abs=0.02)
    assert ours["brier"] == approx(0.1999, abs=0.004)
    assert ours["calibration_slope"] == approx(0.7951, abs=0.05)
    ours = corrected(table, target="bwt", **BIRTHS)
    assert ours["r_squared"] == approx(0.1747, abs=0.02)
    assert ours["calibration_slope"] == approx(0.9072, abs=0.035)


def test_a_cox_fit_agrees_with_rms(reference):
    table = pd.read_csv(reference / "families" / "rossi.csv")
    ours = corrected(table, target="week", event="arrest", family="survival", penalty=0, folds=0, bootstrap=50)
    assert 2 * ours["concordance"] - 1 == approx(0.2544, abs=0.02)
    assert ours["calibration_slope"] == approx(0.9301, abs=0.08)


def test_copies_in_one_group_are_drawn_together_and_counted_cases_apart():
    X, y = regression(30, 8)
    options = {"penalty": 0, "folds": 0, "bootstrap": 40}
    alone = corrected(X, y, **options)["optimism"]["rmse"]
    grouped = corrected(X.repeat(20, axis=0), y.repeat(20), groups=list(np.arange(600) // 20), **options)
    assert grouped["optimism"]["rmse"] == approx(alone, rel=0.3)
    assert (
        abs(corrected(X, y, weights=[20] * 30, weight_kind="counts", **options)["optimism"]["rmse"]) < abs(alone) / 10
    )


def test_resamples_report_progress_and_those_without_a_class_are_counted():
    X, y = classification(40, classes=3)
    y[:] = np.arange(40) % 2
    y[0] = 2
    stages = []
    options = FitOptions(family="ordinal", bootstrap=20)
    state = fit_table(Table.of(X), y, options, progress=lambda *step: stages.append(step))
    assert [stage for _, stage in stages].count("resampling") == 20
    assert stages == sorted(stages, key=lambda step: step[0])
    assert f"{20 - state.report['metrics']['optimism_corrected']['resamples']} of 20" in warning(
        state.report, "resamples_skipped"
    )


def test_rows_in_parts_are_resampled_if_they_can_be_held_and_otherwise_refused():
    frame = customers(600)[["age", "debt", "city", "plan"]]
    options = FitOptions(target="plan", bootstrap=3, splines=["age"])
    whole = fit_table(Table.of(frame), None, options).report["metrics"]["optimism_corrected"]
    with on_disk() as store:
        streamed = fit_table(in_parts(frame, store), None, options).report["metrics"]["optimism_corrected"]
        assert streamed["optimism"] == approx(whole["optimism"], abs=1e-3)
        with pytest.raises(OptionError, match="streamed"):
            fit_table(in_parts(frame, store, sample_rows=100), None, options)
