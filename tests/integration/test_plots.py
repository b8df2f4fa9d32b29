"""Every plot is well-formed SVG that says which rows it is of, or an error that says why there is none."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.textpath import TextPath

from tests.integration.checks import answer, fitted, refusal
from tests.releases.record import FOLDER
from tests.service.kinds import KINDS, ROWS, labelled_data
from tests.service.tampering import changed, members_of, sealed

TEXT = "{http://www.w3.org/2000/svg}text"
OF_SCORES = {"reliability", "roc", "precision_recall", "confusion", "score_density"}
OF_THRESHOLDS = {"cost", "net_benefit"}
OF_FEATURES = {"feature", "boundary"}


def picture(client, model, plot, **options):
    response = client.get(f"/models/{model}/plots/{plot}.svg", params=options)
    assert (response.status_code, response.headers["content-type"]) == (200, "image/svg+xml"), response.text[:500]
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    root = ElementTree.fromstring(response.content)
    assert not [each for each in root.iter() if each.tag.endswith(("script", "image"))]
    return root


def words(client, model, plot, **options):
    return " ".join(text.text or "" for text in picture(client, model, plot, **options).iter(TEXT))


def available(client, model):
    return {plot["name"] for plot in answer(client.get(f"/models/{model}/plots"))["plots"] if plot["available"]}


def made(client, kind):
    path, body = KINDS[kind]
    report = answer(client.post(path, json=body | {"model": f"plotted_{kind}"}), 201)
    return f"{report['model']}:{report['version']}"


@pytest.mark.parametrize(
    ("kind", "expected", "drawn"),
    [
        ("least_squares", {"reliability", "residuals", "coefficients"} | OF_FEATURES, ["coefficients", "boundary"]),
        ("squared_log", {"reliability", "residuals", "coefficients"} | OF_FEATURES, ["residuals", "feature"]),
        ("isotonic", {"coefficients"} | OF_SCORES | OF_THRESHOLDS | OF_FEATURES, ["boundary", "net_benefit"]),
        ("softmax", {"coefficients"} | OF_SCORES | OF_FEATURES, ["coefficients", "precision_recall"]),
        ("network", OF_SCORES | OF_FEATURES, ["boundary", "loss"]),
        ("calibrator", OF_SCORES | OF_THRESHOLDS, ["score_density"]),
        ("calibrator_of_three", OF_SCORES, ["roc"]),
    ],
)
def test_each_kind_of_model_lists_what_it_has_and_says_why_it_lacks_the_rest(client, kind, expected, drawn):
    model = made(client, kind)
    assert available(client, model) - {"loss"} == expected  # That depends on the solver's number of steps.
    for plot in answer(client.get(f"/models/{model}/plots"))["plots"]:
        if not plot["available"]:
            status = 422 if plot["code"] == "plot_not_applicable" else 409
            assert refusal(client.get(plot["url"]), status, plot["code"]) == plot["reason"]
    assert all(model in words(client, model, plot) for plot in drawn)


def test_the_figures_in_a_plot_are_the_reports(client):
    report = answer(client.get("/models/wdbc:1"))
    metrics, text = report["metrics"]["validation"], words(client, "wdbc:1", "confusion")
    assert (
        " ".join(f"{count} {round(100 * count / sum(row), 1):g}%" for row in metrics["confusion"] for count in row)
        in text
    )
    assert "569 rows out of sample" in text
    assert f"AUC {metrics['auc']:.3f}" in words(client, "wdbc:1", "roc", positive_class="B")
    largest = max(report["coefficients"][1:], key=lambda entry: abs(entry["estimate"]))
    assert f"{largest['term']} " in words(client, "wdbc:1", "coefficients", scale="unit", terms=1)


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("in_time", {"time": "day"}, "out of sample and out of time"),
        ("held_in_time", {"time": "day", "holdout": 0.3}, "out of sample and out of time"),
        ("held", {"holdout": 0.3}, "held"),
    ],
)
def test_a_plot_says_cross_validation_only_of_a_model_that_had_it(client, name, options, said):
    random = np.random.default_rng(0)
    rows = [{"day": day, "a": a, "y": int(a > random.logistic())} for day, a in enumerate(random.normal(size=600))]
    fitted(client, f"plotted_{name}", {"rows": rows[:400]}, target="y", penalty=0, **options)
    for plot in ("reliability", "roc", "feature"):
        text = words(client, f"plotted_{name}", plot)
        assert said in text and "cross-valid" not in text
    later = {"rows": rows[400:], "target": "y", "calibrate": "platt"}
    answer(client.post(f"/models/plotted_{name}/recalibrate", json=later), 201)
    assert "rows, the calibrator cross-validated" in words(client, f"plotted_{name}", "reliability")
    assert "cross-valid" not in words(client, f"plotted_{name}", "feature")


def test_the_least_cost_is_that_of_a_closed_form(client):
    """Of 40 rows with x = 0, 4 are events, and of 40 with x = 1, 24. Flagging those costs (16 × 2 + 4 × 5) / 80."""
    body = {"X": [[0]] * 40 + [[1]] * 40, "y": [0] * 36 + [1] * 4 + [0] * 16 + [1] * 24}
    fitted(client, "plotted_costs", body, penalty=0, folds=0)
    text = words(client, "plotted_costs", "cost", false_positive_cost=2, false_negative_cost=5)
    assert "Least 0.65," in text and "Threshold, 28.6%" in text and "in sample: none was held out" in text


def test_names_with_commas_and_line_breaks_are_drawn_and_a_narrow_axis_has_its_own_values(client):
    names = ["Pay, net", "Age\r\n(years)", "Pay"]
    body = {"X": [[52.52 + row / 29_000, row % 7, row % 3] for row in range(30)], "y": [row % 11 for row in range(30)]}
    fitted(client, "plotted_headings", body, feature_names=names, penalty=0, folds=0)
    text = words(client, "plotted_headings", "boundary", features=names[:2])
    assert "Pay, net" in text and "Age (years)" in text and "52.5204" in text


def test_a_new_prevalence_shows_its_own_counts_even_with_no_validation(client):
    body = {"X": [[0]] * 40 + [[1]] * 40, "y": [0] * 30 + [1] * 10 + [0] * 10 + [1] * 30}
    fitted(client, "plotted_rare", body, penalty=0, folds=0)
    answer(client.post("/models/plotted_rare/recalibrate", json={"prevalence": 0.05}), 201)
    assert "Accuracy 75%" in words(client, "plotted_rare:1", "confusion")
    assert "Accuracy 95%" in words(client, "plotted_rare:2", "confusion")
    text = words(client, "plotted_rare:2", "feature")
    assert "before the recalibration" in text and "Mean prediction" not in text


@pytest.mark.parametrize(
    ("address", "status", "code", "said"),
    [
        ("wdbc/plots/pie.svg", 404, "plot_not_found", '"roc"'),
        ("nothing/plots/roc.svg", 404, "model_not_found", "nothing"),
        ("wdbc/plots/roc.svg?temperature=2", 422, "conflicting_option", '"positive_class"'),
        ("wdbc/plots/roc.svg?colour=red", 422, "unknown_option", "colour"),
        ("iris/plots/precision-recall.svg?positive_class=rose", 422, "invalid_option", '"setosa"'),
        ("wdbc/plots/feature.svg?feature=area_meen", 422, "unknown_column", '"area_mean"'),
        ("wdbc/plots/boundary.svg?features=area_mean", 422, "invalid_option", "two features"),
        ("wdbc/plots/boundary.svg?features=area_mean,AREA_MEAN", 422, "conflicting_option", "different"),
        ("wdbc/plots/coefficients.svg?terms=1000", 422, "invalid_option", "at most 100"),
        ("wdbc/plots/coefficients.svg?positive_class=B", 422, "conflicting_option", "no coefficients"),
        ("wdbc/plots/cost.svg?false_positive_cost=1", 422, "conflicting_option", "give both"),
    ],
)
def test_a_wrong_request_is_told_the_way_out(client, address, status, code, said):
    assert said in refusal(client.get(f"/models/{address}"), status, code)


def test_a_model_of_an_earlier_release_draws_what_it_can(client):
    content = (FOLDER / "revision-0001" / "isotonic.betahat.zip").read_bytes()
    answer(client.post("/models/plotted_old/artifact", content=content), 201)
    assert available(client, "plotted_old") >= OF_SCORES | OF_THRESHOLDS | OF_FEATURES
    assert "AUC" in words(client, "plotted_old", "roc")
    assert "fit it again" in words(client, "plotted_old", "feature")
    refusal(client.get("/models/plotted_old/plots/coefficients.svg?scale=deviation"), 409, "no_summaries")
    members = members_of(client.get("/models/diabetes:1/artifact").content)
    del members["summaries.json"]
    answer(client.post("/models/plotted_old/artifact", content=sealed(members)), 201)
    assert "fit it again" in refusal(client.get("/models/plotted_old/plots/residuals.svg"), 409, "no_summaries")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["summaries.json"], b"<script>"),
        (["summaries.json", "deviations"], [1.0]),
        (["report.json", "metrics", "validation", "confusion"], [[1.0]]),
        (["calibration.json", "histogram"], [0.0]),
    ],
)
def test_an_upload_that_could_not_be_drawn_is_refused(client, place, value):
    content = changed(client.get("/models/wdbc:1/artifact").content, *place, to=value)
    refusal(client.post("/models/plotted_tampered/artifact", content=content), 422, "artifact_damaged")


@pytest.mark.parametrize(("kind", "target", "said"), [("logistic", "bought", "ECE"), ("ridge", "amount", "RMSE")])
def test_live_calibration_is_drawn_once_there_are_outcomes(client, kind, target, said):
    model, rows = made(client, kind), [row | {"id": place} for place, row in enumerate(labelled_data(kind)["rows"])]
    answer(client.post("/predict", json={"model": model, "rows": rows, "id_column": "id", "record": True}))
    assert "live_calibration" not in available(client, model)
    answer(client.post("/outcomes", json={"model": model, "ids": list(range(90)), "y": [row[target] for row in ROWS]}))
    text = words(client, model, "live_calibration", window="hour")
    headline = answer(client.get(f"/models/{model}/monitor"))["verdict"].partition(":")[0]
    assert said in text and "90 outcomes" in text and headline in text
    refusal(client.get(f"/models/{model}/plots/live_calibration.svg?until=2001-01-01"), 409, "no_outcomes")


def extents(root):
    """The left and the right end of each level text, by Matplotlib's own measure of its outline."""
    for text in root.iter(TEXT):
        if "x" in text.attrib and "rotate(-0 " in text.get("transform") and text.text.strip():
            size = float(re.search(r"([\d.]+)px", text.get("style"))[1])
            width = TextPath((0, 0), text.text.replace("$", "S"), size).vertices[:, 0].max()
            share = {"start": 0, "middle": 0.5, "end": 1}[re.search(r"text-anchor: (\w+)", text.get("style"))[1]]
            yield float(text.get("x")) - share * width, float(text.get("x")) + (1 - share) * width


def test_a_long_name_of_an_axis_stays_clear_of_the_factor_of_its_ticks(client):
    target = "W" * 30
    rows = [{"x": row, target: 1e7 * row + row % 3} for row in range(12)]
    fitted(client, "plotted_millions", {"rows": rows}, target=target, penalty=0, folds=0)
    texts = list(picture(client, "plotted_millions", "coefficients").iter(TEXT))
    name, factor = (next(each for each in texts if each.text.startswith(start)) for start in ("Change in", "1e7"))
    assert next(extents(name))[1] < next(extents(factor))[0]


@pytest.mark.parametrize(
    ("classes", "plots"),
    [(2, ["feature", "coefficients", "score_density"]), (35, ["confusion", "coefficients", "boundary", "roc"])],
)
def test_long_and_hostile_names_stay_text_and_inside_the_figure(client, classes, plots):
    random = np.random.default_rng(0)
    names = ["<script>$\\frac{$ & ]]>", "W" * 150 + "\x01", "_доход\u202e"]
    y = np.arange(350) % classes
    body = {"X": (random.standard_normal((350, 3)) + y[:, None] % [2, 3, 5]).tolist(), "feature_names": names}
    fitted(client, "plotted_names", body, y=[f"_<{'M' * 80}>{own}" for own in y], penalty=0.1, folds=2)
    for plot in plots:
        left, right = np.array(list(extents(picture(client, "plotted_names", plot)))).T
        assert left.min() >= 0 and right.max() <= 6.4 * 72, plot
    assert names[0] in words(client, "plotted_names", "feature", feature=names[0])
