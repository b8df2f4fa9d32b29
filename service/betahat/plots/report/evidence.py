"""The sections that say how good a model is, and what is not known."""

from collections.abc import Iterator
from typing import Any

from betahat.errors import ConflictError
from betahat.plots.catalogue import PLOTS
from betahat.plots.report.blocks import MOST_ROWS, Block, Facts, Paragraph, Table, pictures
from betahat.plots.subject import Subject
from betahat.plots.wording import METRICS, label
from betahat.rounding import decimals, ece_words, figure, p_value, percent, rate, span
from betahat_models.core.errors import counted
from betahat_models.evaluation.summary import out_of_time_in_words
from betahat_models.tables import cell_text

_KINDS = {
    "positive_class": "the probability of the positive class",
    "top_label": "the probability of the likeliest class",
    "classwise": "each class's probability in turn",
}


def _verdict(subject: Subject) -> Paragraph:
    report = subject.state.calibration
    failed = any(entry["code"] == "miscalibrated" for entry in report["warnings"])
    return Paragraph(report["verdict"], "alert" if failed else "verdict")


def _warnings(subject: Subject) -> list[dict[str, Any]]:
    entries = [*subject.state.report["warnings"], *subject.state.calibration["warnings"]]
    return list({(entry["code"], entry["message"]): entry for entry in entries}.values())


def summary(subject: Subject) -> Iterator[Block]:
    state = subject.state
    metrics = subject.metrics
    tiles = [
        (each.title, each.shown(metrics[name])) for name, each in METRICS.items() if each.about and name in metrics
    ]
    if state.outcome.classes:
        tiles.append(("Calibration error", ece_words(state.calibration)[0]))
    yield Facts([*tiles, ("Warnings", str(len(_warnings(subject))))], layout="tiles")
    yield Paragraph(f"These figures are of {subject.rows(metrics['row_count'])}.{subject.weighting}", "note")
    yield _verdict(subject)
    if state.held_out.source == "training":
        yield Paragraph(
            "This model was not validated: every figure is from its training rows, and flatters it.", "alert"
        )
    if state.report["fit"] is not None and not state.report["fit"]["converged"]:
        yield Paragraph("The solver did not converge, so the coefficients are not those of the optimum.", "alert")


def warnings(subject: Subject) -> Iterator[Block]:
    if not (entries := _warnings(subject)):
        yield Paragraph("Nothing was guessed, dropped or filled in, and no check failed.")
        return
    rows = [[entry["code"], entry["message"]] for entry in entries[:MOST_ROWS]]
    yield Table("", ["Code", "What was found"], rows, 2, len(entries) - len(rows))


def _method(subject: Subject) -> str:
    report = subject.state.report
    source, folds, seed = (report["validation"][name] for name in ("source", "folds", "seed"))
    if source == "training":
        return "No rows were held out, so nothing here tells how the model does on new ones."
    if subject.is_recalibrated or subject.state.scorer is None:
        if subject.state.calibration["method"] == "none":
            return "No calibrator was fitted. The rows that were judged are weighted to the stated prevalence, if any."
        return (
            "Each row was judged by a calibrator that was fitted without it. The figures are out of sample only if "
            "the model that gave the scores had not been trained on these rows"
        ) + ("." if subject.state.scorer and subject.state.fingerprints else ", which cannot be checked here.")
    given = (report.get("provenance") or {}).get("options", {})
    if source == "holdout":
        text = "Some rows were held out, and scored by a model fitted to the rest."
    else:
        text = f"The rows were split into {counted(folds, 'fold')}, each scored by a model fitted without it."
    if "time" in given:
        text = out_of_time_in_words(report) or "Later rows were scored by models of earlier ones."
    else:
        text += " Each group was kept whole." * ("groups" in given) + f" The split had the seed {seed}."
    text += " Scaling, imputation and any calibrator were learnt without the rows that they were judged on."
    if len(report["validation"]["penalty_path"]) > 1:
        text += " The penalty was chosen on these same rows, which flatters the figures a little."
    return f"{text} The served model was then fitted to all rows."


def validation(subject: Subject) -> Iterator[Block]:
    report = subject.state.report
    judged = subject.metrics
    weighted = "weights" in (report.get("provenance") or {}).get("options", {})
    kind = subject.state.held_out.weighting.kind
    weights = f" Rows count by their weights, taken as {kind}."
    yield Paragraph(_method(subject) + subject.weighting + weights * weighted)
    sides = {"Held out" if report["metrics"]["validation"] else "Training": judged}
    if report["metrics"]["training"] and (report["metrics"]["validation"] or subject.is_recalibrated):
        sides["Training" + ", before the recalibration" * subject.is_recalibrated] = report["metrics"]["training"]
    rows = [["Rows", *(figure(side["row_count"]) for side in sides.values())]]
    for name, (words, shown, _) in METRICS.items():
        if name in judged:
            mean = len(subject.state.outcome.classes) > 2 and name not in ("log_loss", "brier", "accuracy")
            rows.append([words + ", mean of the classes" * mean, *(shown(side.get(name)) for side in sides.values())])
        if name == "auc" and name in judged:
            rows.append(["95% interval of the AUC", *(span(side["auc_interval"], decimals) for side in sides.values())])
    yield Table("Metrics", ["Metric", *sides], rows)
    if classes := judged.get("by_class"):
        rows = [
            [
                label(cell_text(entry["class"]), 200),
                figure(entry["support"]),
                rate(entry["precision"]),
                rate(entry["recall"]),
                decimals(entry["f1"]),
            ]
            for entry in classes[:MOST_ROWS]
        ]
        yield Table("By class", ["Class", "Rows", "Precision", "Recall", "F1"], rows, 1, len(classes) - len(rows))
    yield from pictures(subject, "roc", "precision_recall", "confusion", "score_density", "residuals")


def calibration(subject: Subject) -> Iterator[Block]:
    report = subject.state.calibration
    yield _verdict(subject)
    if subject.state.outcome.classes:
        yield from _probabilities(report)
    else:
        kind = "classical t intervals" if report["method"] == "t" else "conformal, so they are made to fit these rows"
        yield Paragraph(
            f"A regression is calibrated if its prediction intervals hold as often as asked. They are {kind}."
        )
        rows = [
            [percent(level["nominal"]), rate(level["observed"]), span(level["observed_interval"], rate)]
            for level in report["coverage"][:MOST_ROWS]
        ]
        yield Table("Coverage", ["Asked for", "Held", "95% limits"], rows)
    if (repair := subject.state.report["repair"]) is not None:
        yield from _repair(repair)
    yield from pictures(subject, "reliability")


def _probabilities(report: dict[str, Any]) -> Iterator[Block]:
    def estimate(name: str) -> str:
        error = report.get(f"{name}_std_error")
        return decimals(report[name], 2) + ("" if error is None else f" (s.e. {decimals(error, 2)})")

    yield Paragraph(
        f"The expected calibration error (ECE) is the mean gap between {_KINDS[report['kind']]} and what happened. "
        "Chance alone would give the noise floor, and the p-value is of the hypothesis that the probabilities are true."
    )
    yield Facts(
        [
            ("ECE", "{} ({} to {})".format(*ece_words(report))),
            ("Noise floor", percent(report["ece_noise_floor"], 2)),
            ("P-value", p_value(report["p_value"])),
            ("Largest gap of a bin", percent(report["mce"], 2)),
            ("Slope, ideally 1", estimate("slope")),
            ("Intercept, ideally 0", estimate("intercept")),
            ("Intercept at a slope of 1", estimate("intercept_slope_fixed")),
            ("Observed over expected", decimals(report["observed_over_expected"])),
        ]
    )
    rows = [
        [
            span([entry["lower"], entry["upper"]], percent),
            figure(entry["count"]),
            rate(entry["predicted"]),
            rate(entry["observed"]),
            span(entry["observed_interval"], rate),
        ]
        for entry in report["bins"][:MOST_ROWS]
    ]
    yield Table("Bins", ["Probability", "Rows", "Predicted", "Observed", "95% limits"], rows)


def _repair(repair: dict[str, Any]) -> Iterator[Block]:
    figures = [
        f"{name} {', '.join(map(figure, value[:20] if isinstance(value, list) else [value]))}"
        for name in ("temperature", "slope", "intercept", "intercepts", "prevalence")
        if (value := repair.get(name)) is not None
    ]
    rows = [
        [
            when.capitalize(),
            rate(side["ece"]),
            span(side["ece_interval"], rate),
            figure(side["log_loss"], 4),
            figure(side["brier"], 4),
        ]
        for when, side in ((when, repair[when]) for when in ("before", "after"))
    ]
    caption = "; ".join([f"The calibrator: {repair['method']}", *figures])
    yield Table(caption, ["Repair", "ECE", "95% interval", "Log loss", "Brier score"], rows)


def decisions(subject: Subject) -> Iterator[Block]:
    if (positive := subject.state.outcome.positive) is not None:
        name = subject.class_name(positive)
        threshold = percent(subject.state.threshold, 4)
        yield Paragraph(
            f"The model predicts {name} when its probability is above {threshold}. "
            "The costs below are those that make this the best threshold for true probabilities."
        )
        yield from pictures(subject, "cost", "net_benefit")


def in_service(subject: Subject) -> Iterator[Block]:
    if not subject.has_outcomes():
        return
    yield Paragraph("From the outcomes recorded so far. Unlike the rest of this report, this changes with time.")
    try:
        yield from pictures(subject, "live_calibration")
    except ConflictError:
        yield Paragraph("The newest days have no outcomes yet; the monitor has the earlier ones.", "note")


def limits(subject: Subject) -> Iterator[Block]:
    yield Paragraph(
        "The figures hold for rows like those that were judged. They say nothing of subgroups, for which "
        "POST /calibration takes the option by, nor of whether each feature is known, and may be used, at the time of "
        "a decision. Plots are drawn from totals over groups of rows."
    )
    obstacles = {plot.title: error for plot in PLOTS.values() if (error := plot.obstacle(subject)) is not None}
    rows = [[title, error.detail] for title, error in obstacles.items() if error.code != "plot_not_applicable"]
    if rows:
        yield Table("Not drawn", ["Plot", "Why"], rows, 2)
