import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from sklearn import metrics

from betahat_models.core.dataset import DiskDataset
from betahat_models.core.errors import DataError, LimitError, Limits, OptionError
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.folds import large_split
from betahat_models.options import FitOptions
from betahat_models.rows.source import on_disk
from betahat_models.rows.training import Rows
from betahat_models.schema.features import Features
from betahat_models.solvers.solution import REPEATABLE
from betahat_models.tables import Table
from tests.models.streaming.tables import customers, differences, in_parts

FEATURES = ["age", "income", "debt", "city"]


def streamed(frame, *cuts, limits=None, **options):
    with on_disk(threads=2) as place:
        parts = in_parts(frame, place, *cuts, sample_rows=3_000)
        return fit_table(parts, None, FitOptions.of(options), limits, baseline=True, accuracy=REPEATABLE).report


def in_memory(frame, **options):
    return fit_table(Table.of(frame), None, FitOptions.of(options), accuracy=REPEATABLE).report


@pytest.fixture
def as_if_large(monkeypatch):
    """A few thousand rows then take every path that billions would."""
    monkeypatch.setattr("betahat_models.fitting.folds.MOST_SHUFFLED_ROWS", 1_000)


CASES = [
    {"target": "spend"},
    {"target": "spend", "penalty": 0, "covariance": "hc3", "weights": "share"},
    {"target": "spend", "l1_ratio": 0.5, "missing": "drop"},
    {"target": "spend", "splines": ["age", "debt"], "penalty": 0, "time": "day"},
    {"target": "spend", "offset": "share"},
    {"target": "count", "family": "poisson", "exposure": "share", "penalty": 0, "folds": 2},
    {"target": "churn"},
    {"target": "churn", "offset": "share", "penalty": 0},
    {"target": "churn", "penalty": 0, "weights": "count"},
    {"target": "churn", "groups": "shop", "holdout": 0.3, "calibrate": "platt"},
    {"target": "churn", "penalty": 0.01, "folds": 0, "prevalence": 0.1, "positive_class": "no"},
    {"target": "plan", "holdout": 0.2},
    {"target": "plan", "penalty": 0, "calibrate": "temperature", "folds": 3},
    {"target": "plan", "family": "one_vs_rest", "penalty": 0, "folds": 2, "weights": "share"},
]


@pytest.mark.parametrize(
    "options", [*CASES, {"target": "churn", "splines": "auto"}, {"target": "churn", "firth": True}], ids=str
)
def test_a_small_table_gives_the_whole_report_that_it_does_in_memory(options):
    frame = customers(600)
    assert (
        differences(streamed(frame, features=FEATURES, **options), in_memory(frame, features=FEATURES, **options), 1e-7)
        == []
    )


@pytest.mark.parametrize("options", CASES, ids=str)
def test_a_large_table_gives_the_same_folds_coefficients_and_errors(as_if_large, options):
    frame = customers(40_000)
    found, expected = (fit(frame, features=FEATURES, **options) for fit in (streamed, in_memory))
    for part in ("row_count", "features", "penalty", "coefficients", "validation"):
        assert differences(found[part], expected[part], 1e-9) == []
    for report in (found, expected):
        del report["fit"]["deviance_residual_quantiles"]
    assert differences(found["fit"], expected["fit"], 1e-9) == []
    assert [own for own in found["warnings"] if own["code"] != "sampled"][:3] == expected["warnings"][:3]
    repaired = "calibrate" in options or "prevalence" in options
    for name in ("rmse", "mae", "r_squared", "accuracy", "log_loss", "confusion", "row_count") * (not repaired):
        for rows in ("training", "validation"):
            assert differences(found["metrics"][rows].get(name), expected["metrics"][rows].get(name), 1e-9) == []
    if expected["classes"] and not repaired:
        assert differences(found["calibration"], expected["calibration"], 1e-3) == []
        assert found["calibration"]["ece"] == approx(expected["calibration"]["ece"], rel=1e-9)
    if options["target"] == "churn":
        for name in ("auc", "average_precision", "log_loss", "brier"):
            assert found["metrics"]["training"][name] == approx(expected["metrics"]["training"][name], abs=2e-4)


def test_a_streamed_logistic_fit_is_that_of_statsmodels(as_if_large):
    frame = customers(30_000)
    report = streamed(frame, target="churn", features=["age", "income"], penalty=0, folds=0)
    y = frame.churn == "yes"
    peer = sm.Logit(y, sm.add_constant(frame[["age", "income"]])).fit(disp=0, tol=1e-12)
    assert [own["estimate"] for own in report["coefficients"]] == approx(peer.params.tolist(), rel=1e-9)
    assert [own["std_error"] for own in report["coefficients"]] == approx(peer.bse.tolist(), rel=1e-9)
    assert report["fit"]["log_likelihood"] == approx(peer.llf, rel=1e-12)
    assert report["metrics"]["training"]["auc"] == approx(metrics.roc_auc_score(y, peer.predict()), abs=1e-4)
    assert report["fit"]["streaming"]["place"] == "disk"


def test_rows_with_one_score_tie_in_the_auc(as_if_large):
    frame = customers(30_000).dropna(subset="city")
    report = streamed(frame, target="churn", features=["city"], penalty=0, folds=0)
    y = frame.churn == "yes"
    rates = y.groupby(frame.city.str.lower()).transform("mean")
    assert report["metrics"]["training"]["auc"] == approx(metrics.roc_auc_score(y, rates), rel=1e-12)


def test_the_answer_does_not_depend_on_where_the_parts_are_cut(as_if_large):
    frame = customers(50_000).assign(**{f"x{k}": np.random.default_rng(k).normal(size=50_000) for k in range(20)})
    options = {"target": "churn", "exclude": ["spend", "plan"]}
    assert differences(streamed(frame, 0.9, **options), streamed(frame, 0.01, 0.4, 0.41, **options), 1e-9) == []


@pytest.mark.parametrize(("target", "levels"), [("churn", 1_500), ("plan", 300)])
def test_conjugate_gradients_end_alike_on_any_number_of_threads(target, levels):
    frame = customers(40_000).assign(
        branch=[f"b{code}" for code in np.random.default_rng(1).integers(levels, size=40_000)]
    )
    options = {"target": target, "features": ["age", "debt", "city", "branch"], "penalty": 1e-5, "folds": 0}
    found, expected = (
        [own["estimate"] for own in fit(frame, **options)["coefficients"]] for fit in (streamed, in_memory)
    )
    assert found == approx(expected, abs=1e-9)


def test_cells_too_rare_to_be_drawn_still_settle_types_and_classes(as_if_large):
    frame = customers(30_000)[["age", "plan"]].assign(zip="12", note=None, index=np.arange(30_000))
    frame.loc[29_000, "zip"], frame.loc[[17, 25_000], "note"], frame.loc[[9, 28_000], "plan"] = "007", "late", "d"
    frame.loc[::2, "zip"] = "13"
    frame.loc[29_001, "zip"] = "007"
    report = streamed(frame, target="plan", penalty=0.1, folds=0)
    assert report["classes"] == ["a", "b", "c", "d"]
    assert {own["name"]: own.get("levels") for own in report["features"]} == {
        "age": None,
        "zip": ["007", "12", "13"],
        "note": ["late"],
    }


def test_a_rare_word_among_yes_and_no_and_a_seldom_labelled_table_are_read_as_in_memory(as_if_large):
    frame = customers(40_000)[["churn", "day"]].assign(asked=["yes", "no"] * 20_000)
    frame["day"], frame.loc[[39_000, 39_100], "asked"] = "d" + frame.day.astype(str), "maybe"
    frame.loc[frame.index % 100 > 0, "churn"] = None
    options = {"target": "churn", "penalty": 0.1, "folds": 0}
    report = streamed(frame, **options)
    assert [own["type"] for own in report["features"]] == ["text", "text"]
    assert differences(report["coefficients"], in_memory(frame, **options)["coefficients"], 1e-9) == []


def test_a_rare_class_counts_in_the_auc_of_a_sample(as_if_large):
    frame = customers(40_000)
    frame.loc[[10, 20_000, 30_000], "plan"] = "d"
    options = {"target": "plan", "features": FEATURES, "penalty": 0.01, "folds": 0}
    found, expected = (fit(frame, **options)["metrics"]["training"] for fit in (streamed, in_memory))
    assert (found["auc"], found["average_precision"]) == approx(
        (expected["auc"], expected["average_precision"]), abs=0.02
    )


def test_an_isotonic_repair_of_tied_scores_and_soft_targets_is_that_of_all_the_rows(as_if_large):
    frame = customers(20_000)
    frame["chance"] = frame.share / 4 + (frame.city == "Bergen") / 3
    options = {"target": "chance", "features": ["city"], "family": "logistic", "penalty": 0, "calibrate": "isotonic"}
    found, expected = (fit(frame, **options)["metrics"]["validation"] for fit in (streamed, in_memory))
    for name in ("brier", "log_loss", "accuracy"):
        assert found[name] == approx(expected[name], abs=1e-4)


def test_faults_and_warnings_name_their_rows_in_the_whole_table(as_if_large):
    frame = customers(20_000)[["age", "income", "churn"]]
    frame.loc[[5, 15_000], "churn"], frame.loc[[3, 12_000, 19_999], "age"], frame.loc[18_000, "income"] = (
        None,
        np.nan,
        1e12,
    )
    warnings = {own["code"]: own for own in streamed(frame, target="churn")["warnings"]}
    assert (warnings["rows_dropped"]["rows"], warnings["rows_dropped"]["message"][:6]) == ([5, 15_000], "2 rows")
    assert warnings["imputed"]["rows"] == [3, 12_000, 19_999] and "3 gaps" in warnings["imputed"]["message"]
    assert warnings["out_of_range"]["rows"] == [18_000]
    frame.loc[16_000, "income"] = np.inf
    with pytest.raises(DataError, match='column "income", row 16000: inf is too large') as caught:
        streamed(frame, target="churn")
    assert caught.value.faults[0].row == 16_000
    frame["income"] = np.where(frame.index == 17_123, "4O", frame.age.fillna(1).astype(str))
    with pytest.raises(DataError, match='row 17123: "4O" is not a number'):
        streamed(frame, target="churn")


def test_sorted_rows_may_leave_a_part_with_one_class_or_no_weight(as_if_large):
    frame = customers(12_000).sort_values(["count", "churn"], ignore_index=True)
    options = {"target": "churn", "features": FEATURES, "weights": "count", "penalty": 0}
    assert (
        differences(streamed(frame, **options)["coefficients"], in_memory(frame, **options)["coefficients"], 1e-9) == []
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "absolute"}, "loss=absolute needs all"),
        ({"solver": "dual"}, "solver=dual"),
        ({"weights": [1]}, "name a column"),
    ],
)
def test_what_cannot_stream_is_refused_before_a_row_is_read(options, message):
    with pytest.raises(OptionError, match=message):
        streamed(pd.DataFrame({"unread": [1]}), target="spend", **options)


def test_too_many_levels_are_refused(as_if_large):
    with pytest.raises(LimitError, match="max_levels"):
        streamed(customers(9_000), target="churn", categorical=["day"], limits=Limits(max_levels=299))


def test_wide_rows_are_fitted_without_the_dual_form():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40, 90)), random.normal(size=40)
    report = streamed(
        pd.DataFrame(X).rename(columns=str).assign(y=y), target="y", penalty=0.5, standardize=False, folds=0
    )
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + 20 * np.eye(90), centred.T @ y)
    assert [own["estimate"] for own in report["coefficients"][1:]] == approx(expected, abs=1e-10)


def large_folds_of(strata, holdout=None, groups=None, times=None, seed=0):
    count, y = len(strata), np.eye(strata.max() + 1)[strata]
    features = Features(*[np.empty((count, 0))] * 3)
    rows = Rows(features, y, np.ones(count), np.zeros(count), np.arange(count), groups, times)
    blocks = [rows.take(run) for run in np.array_split(np.arange(count), 7)]
    _, rule = large_split(DiskDataset(blocks), 5, holdout, seed)
    return np.concatenate([rule.folded(block).folds for block in blocks])


def test_large_folds_share_out_each_class_and_follow_no_cycle_in_the_rows():
    strata = np.zeros(50_000, dtype=int)
    strata[[3, 900, 20_000, 20_001, 49_999]], strata[77] = 1, 2
    folds = large_folds_of(strata)
    assert sorted(folds[strata == 1]) == [0, 1, 2, 3, 4] and folds[77] == -1
    assert np.ptp(np.bincount(folds[strata == 0])) <= 1
    assert np.bincount(folds[1000::5]) / 9_800 == approx([0.2] * 5, abs=0.02)
    assert (large_folds_of(strata, seed=1) != folds).mean() == approx(0.8, abs=0.02)
    held = large_folds_of(strata, 0.2) == 0
    assert held.sum() == approx(10_000, abs=5) and held[1000::5].mean() == approx(0.2, abs=0.01)


@pytest.mark.parametrize("count", [12, 90_000])
def test_large_folds_keep_a_group_together(count):
    random = np.random.default_rng(0)
    groups = random.integers(0, count, 200_000).astype(np.uint64)
    folds = large_folds_of(random.integers(0, 2, 200_000), groups=groups)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
    assert np.bincount(folds) / 200_000 == approx([0.2] * 5, abs=0.06 if count == 12 else 0.01)


def test_large_folds_by_time_are_spans_of_equal_rows():
    times = np.random.default_rng(0).permutation(120_000) / 7
    assert (large_folds_of(np.zeros(120_000, dtype=int), times=times) == np.round(times * 7) // 20_000 - 1).all()
