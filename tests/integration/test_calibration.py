"""Measuring calibration over HTTP, against R, scikit-learn, statsmodels and plain loops."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, log_loss
from statsmodels.stats.proportion import proportion_confint

from betahat.api.schemas.calibration import CalibrationReport, CoverageReport
from tests.integration.checks import answer, fitted, refusal, warning_codes
from tests.models.calibration.populations import binary, several

KINDS = ("positive_class", "top_label", "classwise")


def measure(client, **body):
    body = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in body.items()}
    report = answer(client.post("/calibration", json=body))
    (CoverageReport if "coverage" in report else CalibrationReport).model_validate(report)
    return report


def looped_ece(pairs, bins, binning):
    """Of (confidence, happened) pairs, straight from the definition."""
    ordered = sorted(p for p, _ in pairs)
    if binning == "width":
        edges = [b / bins for b in range(1, bins)]
    else:
        edges = [ordered[int(np.ceil(Fraction(b * len(pairs), bins))) - 1] for b in range(1, bins)]
    gaps = [0.0] * bins
    for p, happened in pairs:
        gaps[sum(p > edge for edge in edges)] += happened - p
    return sum(map(abs, gaps)) / len(pairs)


@pytest.mark.parametrize("form", ["json", "file", "named columns", "multipart"])
def test_the_figures_are_those_of_r(client, reference, form):
    path, expected = reference / "r/calibration.csv", json.loads((reference / "r/calibration.json").read_text())
    rows = pd.read_csv(path)
    renamed = path.read_bytes().replace(b"label,probability", b"truth,score")
    report = answer(
        client.post(
            "/calibration",
            **{
                "json": {"json": {"probabilities": rows.probability.tolist(), "y": rows.label.tolist()}},
                "file": {"content": path.read_bytes()},
                "named columns": {"content": renamed, "params": {"probabilities": "score", "target": "truth"}},
                "multipart": {"files": {"file": renamed}, "data": {"probabilities": "score", "target": "truth"}},
            }[form],
        )
    )
    names = {name: name for name in ("brier", "log_loss", "spiegelhalter_z")} | {
        "spiegelhalter_p": "spiegelhalter_p_value"
    }
    for name in ("slope", "intercept", "intercept_slope_fixed"):
        names |= {name: name, f"{name}_se": f"{name}_std_error"}
    assert {theirs: report[ours] for theirs, ours in names.items()} == pytest.approx(
        {name: expected[name] for name in names}, rel=1e-8
    )
    assert (report["row_count"], report["source"], report["model"], report["warnings"]) == (113, "request", None, [])


RARE = {"probabilities": [0.01] * 100 + [0.09] * 100, "y": ([1] * 5 + [0] * 95) * 2}
QUARTERS = {"probabilities": [0.25] * 4 + [0.75] * 4, "y": [1, 1, 0, 0, 1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("body", "ece"),
    [
        ({"probabilities": [0.92, 1], "y": [1, 0]}, 0.46),
        ({"probabilities": [0, 1], "y": [1, 1]}, 0.5),
        (QUARTERS, 0.25),
        (QUARTERS | {"kind": "top_label"}, 0),
        (RARE, 0),
        (RARE | {"binning": "mass"}, 0.04),
        ({"probabilities": [0.3, 0.25], "y": [1, 0]}, 0.225),
        ({"probabilities": [0.7, 0.75], "y": [0, 1], "kind": "classwise"}, (0.475 + 0.225) / 2),
    ],
)
def test_small_cases_that_trip_other_tools_get_the_ece_of_the_definition(client, body, ece):
    assert measure(client, **body)["ece"] == pytest.approx(ece, abs=1e-12)


def test_empty_bins_are_listed_with_null_rates(client):
    bins = measure(client, probabilities=[0.05, 0.95], y=[0, 1])["bins"]
    assert [entry["count"] for entry in bins] == [1, *[0] * 8, 1]
    assert bins[3] == dict(lower=0.3, upper=0.4, count=0, predicted=None, observed=None, observed_interval=None)  # noqa: C408


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_bins_and_scores_agree_with_scikit_learn(client, binning, strategy):
    p, y = binary(1000, slope=0.7)
    report = measure(client, probabilities=p, y=y, binning=binning)
    observed, predicted = calibration_curve(y, p, n_bins=10, strategy=strategy)
    counts = np.histogram(p, np.linspace(0, 1, 11))[0] if binning == "width" else np.full(10, 100)
    found = pd.DataFrame(report["bins"])
    assert (
        pytest.approx(np.array([observed, predicted, counts])) == found[["observed", "predicted", "count"]].to_numpy().T
    )
    limits = proportion_confint(np.round(observed * counts), counts, method="wilson")
    assert pytest.approx(np.array(limits)) == np.array(found.observed_interval.tolist()).T
    gaps = np.abs(observed - predicted)
    expected = {
        "ece": gaps @ counts / 1000,
        "mce": gaps.max(),
        "brier": brier_score_loss(y, p),
        "log_loss": log_loss(y, p),
        "observed_over_expected": y.sum() / p.sum(),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert report["histogram"] == np.histogram(p, np.linspace(0, 1, 51))[0].tolist()


@pytest.mark.parametrize("binning", ["width", "mass"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_agrees_with_plain_loops_despite_ties(client, kind, binning):
    logits, y = several(200, 4)
    p = np.random.default_rng(0).multinomial(16, softmax(logits, axis=1)) / 16
    of_class = [[(row[k], label == k) for row, label in zip(p, y, strict=True)] for k in range(4)]
    top = [(row.max(), row.argmax() == label) for row, label in zip(p, y, strict=True)]
    events = {"positive_class": [of_class[2]], "top_label": [top], "classwise": of_class}[kind]
    report = measure(client, probabilities=p, y=y, kind=kind, binning=binning, bins=7, positive_class=2)
    assert report["ece"] == pytest.approx(np.mean([looped_ece(pairs, 7, binning) for pairs in events]))
    assert report["brier"] == pytest.approx(((p - np.eye(4)[y]) ** 2).sum(axis=1).mean())


def test_the_brier_score_splits_as_murphy_has_it(client):
    parts = measure(client, **QUARTERS)["brier_decomposition"]
    expected = {"reliability": 1 / 16, "resolution": 1 / 16, "uncertainty": 3 / 16, "within_bins": 0}
    assert parts == pytest.approx(expected)


@pytest.mark.parametrize("binning", ["width", "mass"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_of_two_equals_the_row_given_twice(client, kind, binning):
    logits, y = several(150, 2 if kind == "positive_class" else 3)
    weights = np.random.default_rng(1).integers(0, 4, 150)
    weighted = measure(client, logits=logits, y=y, weights=weights, weight_kind="counts", kind=kind, binning=binning)
    repeated = measure(client, logits=logits.repeat(weights, axis=0), y=y.repeat(weights), kind=kind, binning=binning)
    for name in ("ece", "ece_interval", "mce", "smooth_ece", "brier", "log_loss", "slope", "spiegelhalter_z"):
        assert weighted[name] == pytest.approx(repeated[name], rel=1e-6), name
    assert weighted.get("slope_std_error") == pytest.approx(repeated.get("slope_std_error"))
    assert weighted["ece_noise_floor"] == pytest.approx(repeated["ece_noise_floor"], rel=0.08)
    assert [at["observed"] for at in weighted["curve"]] == pytest.approx([at["observed"] for at in repeated["curve"]])


def test_fractional_weights_get_sandwich_errors_whatever_their_scale(client):
    p, y = binary(300)
    weights = np.random.default_rng(2).lognormal(size=300)
    peer = sm.GLM(y, sm.add_constant(np.log(p / (1 - p))), sm.families.Binomial(), var_weights=weights)
    peer = peer.fit(cov_type="HC0", tol=1e-13)
    small, large = (measure(client, probabilities=p, y=y, weights=weights * scale) for scale in (1e-6, 1e6))
    assert [small["intercept"], small["slope"]] == pytest.approx(peer.params)
    assert [small["intercept_std_error"], small["slope_std_error"]] == pytest.approx(peer.bse)
    assert small["ece_interval"] == pytest.approx(large["ece_interval"])


def test_logits_one_hot_labels_and_classes_in_any_order_give_one_answer(client):
    logits, y = several(200, 3)
    p, names, order = softmax(logits, axis=1), np.array(["ant", "bee", "cow"]), [2, 0, 1]
    shuffled = {"probabilities": p[:, order], "classes": names[order]}
    file = pd.DataFrame({f"p_{names[k]}": p[:, k] for k in order} | {"label": names[y]}).to_csv(index=False)
    reports = [
        measure(client, logits=logits + 7, y=names[y]),
        measure(client, **shuffled, y=names[y]),
        measure(client, **shuffled, y=np.eye(3)[y][:, order]),
        answer(client.post("/calibration", content=file)),
    ]
    for report in reports:
        assert (report["classes"], report["kind"]) == (["ant", "bee", "cow"], "top_label")
        assert report["log_loss"] == pytest.approx(log_loss(y, p))


def test_a_flat_list_is_of_the_positive_class_or_of_the_class_that_its_column_names(client):
    p, y = binary(200)
    labels = np.where(y, "bad", "good")
    file = pd.DataFrame({"p_bad": p, "y": labels}).to_csv(index=False)
    for report in (
        measure(client, probabilities=p, y=labels, positive_class="bad"),
        measure(client, logits=np.log(p / (1 - p)), y=labels, classes=["good", "bad"]),
        answer(client.post("/calibration", content=file)),
    ):
        assert (report["positive_class"], report["brier"]) == ("bad", pytest.approx(brier_score_loss(y, p)))
    guessed = measure(client, probabilities=p, y=labels)
    assert "positive_class_guessed" in warning_codes(guessed)
    assert "the wrong way round" in guessed["verdict"]


def test_numbering_the_classes_from_zero_is_a_guess_when_no_label_is_zero(client):
    report = measure(client, probabilities=[[0.2, 0.5, 0.3]] * 2, y=[1, 2])
    assert report["classes"] == [0, 1, 2] and "classes_guessed" in warning_codes(report)


@pytest.mark.parametrize("form", ["list", "column"])
def test_subgroups_show_errors_that_cancel_in_the_whole(client, form):
    y, towns = ([1] * 350 + [0] * 150) + ([1] * 150 + [0] * 350), ["Oslo"] * 500 + ["Bergen"] * 500
    if form == "list":
        report = measure(client, probabilities=[0.5] * 1000, y=y, by=towns)
    else:
        file = pd.DataFrame({"p": 0.5, "y": y, "town": towns}).to_csv(index=False)
        report = answer(client.post("/calibration?by=town", content=file))
    assert report["ece"] == 0 and "subgroup_miscalibrated" in warning_codes(report)
    bergen, oslo = report["subgroups"]
    assert (bergen["group"], bergen["row_count"], bergen["ece"]) == ("Bergen", 500, pytest.approx(0.2))
    assert "too high" in bergen["verdict"] and "too low" in oslo["verdict"]


@pytest.mark.parametrize(
    ("rows", "fault", "words", "codes"),
    [
        (100, {}, "Too few rows to say", []),
        (8000, {}, "Calibrated to within", []),
        (3000, {"slope": 0.5}, "Miscalibrated: the probabilities are overconfident", ["miscalibrated"]),
        (3000, {"slope": 2}, "Miscalibrated: the probabilities are underconfident", ["miscalibrated"]),
        (3000, {"shift": -0.8}, "Miscalibrated: the probabilities are too high", ["miscalibrated"]),
        (20000, {"centre": -7.5, "shift": 1}, "Off for rare events", []),
    ],
)
def test_the_verdict_is_one_sentence_that_names_the_fault(client, rows, fault, words, codes):
    p, y = binary(rows, **fault)
    report = measure(client, probabilities=p, y=y)
    assert report["verdict"].startswith(words) and ". " not in report["verdict"]
    assert warning_codes(report) == codes


def test_the_stored_report_is_the_one_beside_the_probabilities_and_takes_other_options(client, examples):
    stored = answer(client.get("/calibration?model=iris"))
    CalibrationReport.model_validate(stored)
    beside = answer(client.post("/predict_proba?model=iris", content=(examples / "iris.csv").read_bytes()))
    assert beside["calibration"].items() <= stored.items()
    assert (stored["source"], stored["row_count"], stored["kind"]) == ("cross_validation", 150, "top_label")
    other = answer(client.get("/calibration?model=iris&kind=classwise&binning=mass&bins=3"))
    assert [entry["count"] for entry in other["bins"]] == [50] * 9
    assert other["log_loss"] == pytest.approx(stored["log_loss"])
    assert answer(client.get("/calibration?model=iris&temperature=5"))["log_loss"] > 2 * stored["log_loss"]


def test_a_stored_model_is_measured_on_labelled_rows(client, examples):
    file = (examples / "wdbc.csv").read_bytes()
    p = np.array(answer(client.post("/predict_proba?model=wdbc", content=file))["probabilities"])[:, 1]
    y = pd.read_csv(examples / "wdbc.csv").diagnosis == "M"
    report = answer(client.post("/calibration?model=wdbc", content=file))
    assert (report["model"], report["source"]) == ("wdbc", "request")
    assert report["ece"] == pytest.approx(looped_ece(list(zip(p, y, strict=True)), 10, "width"))


def test_a_model_with_nothing_held_out_is_not_called_calibrated(client):
    p, y = binary(3000)
    fitted(client, "cal-unchecked", {"X": np.log(p / (1 - p))[:, None].tolist(), "y": y.tolist()}, folds=0, penalty=0)
    report = answer(client.get("/calibration?model=cal-unchecked"))
    assert report["source"] == "training" and report["verdict"].startswith("Not checked")


@pytest.mark.parametrize(("penalty", "method"), [(0, "t"), (0.01, "conformal")])
def test_a_linear_model_reports_how_often_its_intervals_cover(client, penalty, method):
    random, name = np.random.default_rng(3), f"cal-line-{method}"
    X, noise = random.standard_normal((1600, 2)), random.standard_normal(1600)
    y = X.sum(axis=1) + noise * np.where(np.arange(1600) < 1200, 1, 3)
    fitted(client, name, {"X": X[:600].tolist(), "y": y[:600].tolist()}, penalty=penalty)
    stored = answer(client.get(f"/calibration?model={name}&coverage=0.7"))
    assert stored["method"] == method
    assert [at["observed"] for at in stored["coverage"]] == pytest.approx([0.5, 0.7, 0.8, 0.9, 0.95], abs=0.05)

    ends = answer(client.post("/predict", json={"model": name, "X": X[600:].tolist(), "coverage": 0.95}))["intervals"]
    inside = np.array([low <= value <= high for (low, high), value in zip(ends, y[600:], strict=True)])
    report = measure(client, model=name, X=X[600:], y=y[600:], by=["same"] * 600 + ["noisier"] * 400)
    noisier, same = report["subgroups"]
    found = [part["coverage"][-1]["observed"] for part in (report, same, noisier)]
    assert found == pytest.approx([inside.mean(), inside[:600].mean(), inside[600:].mean()])
    assert noisier["verdict"].startswith("Too narrow") and warning_codes(noisier) == ["miscalibrated"]
    assert warning_codes(same) == []


@pytest.mark.parametrize("route", ["/calibration", "/calibrators?model=cal-never"])
@pytest.mark.parametrize(
    ("body", "row"),
    [
        ({"probabilities": [0.5, 1.2, 0.1], "y": [0, 1, 0]}, 1),
        ({"probabilities": [0.5, 0.2, -0.1], "y": [0, 1, 0]}, 2),
        ({"probabilities": [0.5, None, 0.1], "y": [0, 1, 0]}, 1),
        ({"probabilities": [0.5, "high", 0.1], "y": [0, 1, 0]}, 1),
        ({"probabilities": [[0.5, 0.5], [0.5, 0.6]], "y": [0, 1]}, 1),
        ({"probabilities": [[0.5, 0.5], [1.5, -0.5]], "y": [0, 1]}, 1),
        ({"probabilities": [[0.5, 0.5], [0.5, 0.3, 0.2]], "y": [0, 1]}, 1),
        ({"probabilities": [[0.5, 0.5], 0.5], "y": [0, 1]}, 1),
        ({"probabilities": [0.5, [0.5, 0.5]], "y": [0, 1]}, 1),
        ({"logits": [[1, 2], [None, 1]], "y": [0, 1]}, 1),
        ({"logits": [1, 1e200], "y": [0, 1]}, 1),
        ({"probabilities": [0.5, 0.2, 0.1], "y": [0, 1, 2]}, 2),
        ({"probabilities": [0.5] * 5, "y": ["a", "b", "a", "c", "b"]}, 3),
        ({"probabilities": [0.5, 0.2], "y": ["a", "c"], "classes": ["a", "b"]}, 1),
        ({"probabilities": [0.5, 0.2, 0.1], "y": [0, 1]}, 2),
        ({"probabilities": [0.5, 0.2], "y": [0, 1, 1]}, 2),
        ({"probabilities": [0.5], "rows": [{"y": 0}, {"y": 1}]}, 1),
        ({"probabilities": [0.5, 0.2], "y": [0, 1], "weights": [1]}, 1),
        ({"probabilities": [0.5, 0.2], "y": [0, 1], "weights": [1, -1]}, 1),
        ({"probabilities": [[0.5, 0.5]] * 2, "y": [[1, 0], [1, 1]]}, 1),
    ],
)
def test_bad_input_is_refused_with_its_row(client, route, body, row):
    assert answer(client.post(route, json=body), 422)["errors"][0]["row"] == row


def test_a_bad_probability_in_a_file_is_named_with_its_line(client):
    [fault] = answer(client.post("/calibration", content="y,p\n0,0.1\n1,90\n"), 422)["errors"]
    assert (fault["row"], fault["line"], fault["column"]) == (1, 3, "p")


def test_rows_that_miss_one_by_rounding_are_accepted(client):
    assert measure(client, probabilities=[[0.33] * 3] * 3, y=[0, 1, 2])["log_loss"] == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    "body",
    [
        {"probabilities": [], "y": []},
        {"probabilities": [[]], "y": [0]},
        {"probabilities": 0.5, "y": [0]},
        {"probabilities": [0.5]},
        {"probabilities": [0.5], "y": [None]},
        {"probabilities": [0.5], "logits": [0], "y": [1]},
        {"probabilities": [0.5], "y": [1], "weights": [0]},
        {"probabilities": [0.5], "y": [1], "classes": [0, 1, 2]},
        {"probabilities": [0.5], "y": [1], "by": "town"},
        {"probabilities": [[0.2, 0.3, 0.5]], "y": [0], "kind": "positive_class"},
        {"probabilities": [[0.2, 0.3, 0.5]], "y": [0], "positive_class": 7},
    ],
)
def test_a_request_that_cannot_be_measured_is_refused(client, body):
    assert answer(client.post("/calibration", json=body), 422)["detail"]


def test_bins_classes_and_groups_cannot_multiply_into_a_huge_answer(client):
    body = {"logits": np.eye(50).tolist(), "y": list(range(50)), "by": list(range(50)), "kind": "classwise"}
    assert "2,500,000 bins" in refusal(client.post("/calibration?bins=1000", json=body), 413, "limit_exceeded")


def test_the_smooth_curve_follows_the_true_one(client):
    p, y = binary(20000, slope=0.5)
    curve = pd.DataFrame(measure(client, probabilities=p, y=y)["curve"]).query("0.03 < predicted < 0.97")
    assert len(curve) > 40
    assert curve.observed.to_numpy() == pytest.approx(
        expit(0.5 * np.log(curve.predicted / (1 - curve.predicted))), abs=0.035
    )
