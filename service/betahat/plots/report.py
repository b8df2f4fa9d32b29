"""A version's report as one page, which holds everything that it shows and runs nothing."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from betahat import __version__
from betahat.errors import ConflictError
from betahat.plots.blocks import MOST_ROWS, Block, Facts, Message, Paragraph, pictures, template
from betahat.plots.catalogue import PLOTS
from betahat.plots.names import label, labels
from betahat.plots.references import references_in_words
from betahat.plots.subject import Subject
from betahat.plots.tables import Table, calibration_tables, coefficient_tables, further_tables, repair_table
from betahat.plots.wording import METRICS, PAIRED, class_names, settings
from betahat.rounding import (
    datum,
    decimals,
    digits_apart,
    ece_words,
    extent,
    figure,
    moment,
    p_value,
    percent,
    rate,
    span,
)
from betahat_models.core.errors import counted
from betahat_models.evaluation.summary import (
    errors_in_words,
    fit_of,
    offset_in_words,
    out_of_time_in_words,
    outcome_in_words,
    repair_in_words,
    rows_in_words,
)
from betahat_models.model.predictor import NOT_VALIDATED
from betahat_models.options import MonitorOptions
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import Feature
from betahat_models.tables import cell_text

_TESTS = {"t": "t tests", "z": "Wald tests", "likelihood_ratio": "the profile of the penalised likelihood"}
_FIT_FIGURES = {
    "log_likelihood": "Log-likelihood",
    "deviance": "Deviance",
    "null_deviance": "Null deviance",
    "df_residual": "Residual degrees of freedom",
    "dispersion": "Dispersion (Pearson's)",
    "theta": "θ",
    "event_count": "Events",
    "aic": "AIC",
    "bic": "BIC",
    "residual_sd": "Residual standard error",
    "r_squared": "R²",
    "adjusted_r_squared": "Adjusted R²",
    "f_statistic": "F statistic",
}
_MEASURED = ("Summary", "Effects of features", "Validation", "Calibration", "Decisions")
"""The sections that need evidence."""
_DRAWN_FEATURES = 3
_LISTED_LEVELS = 6
_LISTED_CLASSES = 12
_ALARMS = {
    "miscalibrated": "The monitor finds this version miscalibrated in service.",
    "never_calibrated": "The monitor finds this version miscalibrated in service, much as when it was made.",
    "drift": "The monitor finds that the rows in service have drifted from those that this version was made on.",
}
_KINDS = {
    "positive_class": "the probability of the positive class",
    "top_label": "the probability of the likeliest class",
    "classwise": "each class's probability in turn",
}


def page_of(subject: Subject, created_at: str, sha256: str) -> str:
    alarms = [Paragraph(_ALARMS[kind], "alert") for kind in subject.monitor(MonitorOptions(windows=0))["alarms"]]
    sections: dict[str, Iterable[Block]] = {
        "Summary": summary(subject, bool(alarms)),
        "Warnings": warnings(subject),
        "Data": data(subject),
        "Options": options(subject),
        "Coefficients": coefficients(subject),
        "Tests and checks": further_tables(subject.report, MOST_ROWS),
        "Effects of features": effects(subject),
        "Validation": validation(subject),
        "Calibration": calibration(subject, bool(alarms)),
        "Decisions": decisions(subject),
        "In service": in_service(subject),
        "The fit": fit(subject),
        "Limits of this report": limits(subject),
    }
    if subject.state.evidence is None:
        sections = {title: made for title, made in sections.items() if title not in _MEASURED}
        unchecked = Message(f"{NOT_VALIDATED[0].upper()}{NOT_VALIDATED[1:]}.")
        sections = {"Summary": [Paragraph(unchecked, "alert")], **sections}
    sections["Summary"] = [*alarms, *sections["Summary"]]
    return template().render(
        name=f"{subject.model}:{subject.version}",
        about=in_a_line(subject),
        created_at=moment(created_at),
        sha256=sha256,
        release=__version__,
        sections={title: blocks for title, made in sections.items() if (blocks := list(made))},
    )


def in_a_line(subject: Subject) -> str:
    report = subject.state.report
    outcome = subject.state.outcome
    rows = counted(report["row_count"], "row")
    target = f"“{label(outcome.name or 'y', 120)}”"
    if subject.state.scorer is None:
        return f"A calibrator of another model's probabilities of {len(outcome.classes)} classes, from {rows}."
    kind = outcome.family.title + " with a hidden layer" * (report["network"] is not None)
    made = rows_in_words(report) if subject.state.is_imported else f"fitted to {rows}"
    line = f"{kind} of {target} on {counted(len(report['features']), 'feature')}, {made}."
    return line + (f" It is version {report['recalibrated_from']}, recalibrated." if subject.is_recalibrated else "")


def data(subject: Subject) -> Iterator[Block]:
    state = subject.state
    origin = subject.state.report.get("provenance") or {}
    report = state.report
    outcome = state.outcome
    pairs = [("Rows", f"{report['row_count']:,}"), ("Target", outcome.name or "y")]
    if state.base_rates is not None:
        shares = [
            f"{name} {percent(share)}" for name, share in zip(class_names(report, 60), state.base_rates, strict=False)
        ]
        pairs.append(("Classes", _first(shares, _LISTED_CLASSES)))
    if outcome.positive is not None:
        pairs.append(("Positive class", cell_text(outcome.classes[outcome.positive])))
    pairs += [(f"Column of {words}", report[role]) for role, words in PAIRED.items() if report.get(role) is not None]
    for offset in subject.offsets:
        seen = f", from {extent([offset.low, offset.high], 5)}" if offset.high < LARGEST else ""
        pairs.append((offset.role.capitalize(), offset.name + seen))
    if digest := origin.get("data_sha256"):
        pairs.append(("SHA-256 of the " + "recalibration's " * subject.is_recalibrated + "data", digest))
    yield Facts(pairs, layout="rows")
    if state.scorer is None:
        return
    design = state.scorer.design
    deviations = subject.summaries.deviations
    is_fitted = not state.is_imported
    rows = []
    for index, feature in islice(subject.features.items(), MOST_ROWS):
        is_number = feature.type in ("number", "date")
        row = {
            "Feature": subject.feature_name(index, 200),
            "Type": feature.type,
            "Values" + " in training" * is_fitted: _values(feature),
        }
        row["Gaps"] = "yes" if feature.has_gaps or (feature.is_stated and feature.takes_gaps) else "no"
        is_filled = is_number and feature.takes_gaps
        row["Median" if is_fitted else "Fill"] = _value(feature, design.fill[index]) if is_filled else ""
        if deviations is not None:
            row["Standard deviation"] = figure(deviations[index], 4) if is_number else ""
        rows.append(row)
    yield Table("Features, from the most influential", rows, 4, len(subject.features) - len(rows))
    filled = "is filled with the training median, or is a level of its own"
    gaps = "is refused" if design.schema.missing == "error" else filled
    unseen = "is refused" if design.schema.unseen == "error" else "scores as the average level, with a warning"
    if any(feature.is_stated for feature in design.schema.features):
        gaps = "is refused unless the equation provides for it"
        unseen = "is refused unless the equation has a term for other levels"
    note = f"When predicting, a gap {gaps}." + f" A new level {unseen}." * bool(design.schema.texts)
    yield Paragraph(note + "".join(f" A row without its {each.role} is refused." for each in subject.offsets), "note")


def _first(items: Sequence[Any], most: int, shown: Callable[[Any], str] = str) -> str:
    """List the first items, and count the rest."""
    more = len(items) - most
    return ", ".join(map(shown, items[:most])) + f" and {more:,} more" * (more > 0)


def _value(feature: Feature, value: float) -> str:
    if feature.type == "date":
        return feature.shown(value)
    return datum(value, digits_apart([feature.low, feature.high], 5))


def _values(feature: Feature) -> str:
    if feature.type == "text":
        return _first(
            feature.levels, _LISTED_LEVELS, labels(feature.levels[:_LISTED_LEVELS], 30, feature.levels).__getitem__
        )
    if feature.type == "free_text":
        return f"{len(feature.levels):,} words and pairs of words"
    if feature.type == "boolean":
        return ", ".join(name for name, value in (("false", 0), ("true", 1)) if feature.low <= value <= feature.high)
    marks = _first([label(cell_text(mark), 30) for mark in feature.missing_values], _LISTED_LEVELS)
    seen = f"{_value(feature, feature.low)} to {_value(feature, feature.high)}" if feature.has_range else "any"
    return seen + f"; {marks} is a gap" * bool(marks)


def options(subject: Subject) -> Iterator[Block]:
    report = subject.state.report
    origin = subject.state.report.get("provenance")
    pairs = [("Family", report["family"]), *settings(report)]
    if report["fit"] is not None:
        tried = len(report["validation"]["penalty_path"])
        penalty = figure(report["penalty"], 4) + f", the best of {tried} tried" * (tried > 1)
        pairs += [("Loss", report["loss"]), ("Penalty", "Firth's" if report["firth"] else penalty)]
        pairs += [("Share of lasso", figure(report["l1_ratio"]))] * bool(report["penalty"])
        pairs += [("Splines", _first(report["splines"], _LISTED_LEVELS))] * bool(report["splines"])
    if (network := report["network"]) is not None:
        pairs.append(("Hidden layer", f"{network['hidden_units']} {network['activation']} units"))
    if subject.state.calibrator is not None:
        pairs.append(("Calibrator", subject.state.calibrator.method))
    if subject.state.threshold is not None:
        pairs.append(("Threshold", percent(subject.state.threshold, 4)))
    yield Facts(pairs, "What is served")
    if origin is None:
        yield Paragraph("This version is from a release that kept no record of its options or software.", "note")
        return
    given = [(label(name, 30), _option(value)) for name, value in islice(origin["options"].items(), MOST_ROWS)]
    whose = "recalibration" if subject.is_recalibrated else "request"
    yield Facts(given, f"Options of the {whose}, with their defaults")
    if subject.is_recalibrated and not subject.state.is_imported:
        yield Paragraph("The options of the fit are in the report of the version that was fitted.", "note")
    yield Paragraph(f"Made with {', '.join(' '.join(pair) for pair in origin['software'].items())}.", "note")


def _option(value: Any) -> str:
    if isinstance(value, list):
        names = labels(map(_option_text, value[:_LISTED_CLASSES]), 100)
        return _first(value, _LISTED_CLASSES, lambda item: names[_option_text(item)])
    return label(_option_text(value), 100)


def _option_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def coefficients(subject: Subject) -> Iterator[Block]:
    report = subject.report
    if subject.state.scorer is None:
        return
    fit = fit_of(report)
    if report["network"] is not None:
        yield Paragraph(
            "The weights of a hidden layer are not unique, and mean nothing one by one. "
            "The next section shows what they do."
        )
        return
    about = "The table's estimates are in the features' own units."
    about += "".join(f" {note}" for note in subject.state.term_notes)
    about += "".join(f" {offset_in_words(offset.role, offset.name)}" for offset in subject.offsets)
    about += f" {words}" if (words := outcome_in_words(report)) else ""
    if subject.state.is_imported:
        about += " They were imported, with no standard errors."
    elif fit["test"] is None:
        about += " This fit gives no standard errors, and the warnings say why."
    else:
        about += f" P-values and {percent(fit['coverage'])} intervals are from {_TESTS[fit['test']]}"
        about += f". The standard errors are {errors}." if (errors := errors_in_words(report)) else "."
    yield Paragraph(about)
    if words := references_in_words(report):
        yield Paragraph(words)
    if (repair := repair_in_words(report)) is not None:
        yield Paragraph(repair)
    yield from pictures(subject, "coefficients")
    deviations = {
        feature.name: float(subject.summaries.deviations[index])
        for index, feature in subject.features.items()
        if subject.summaries.deviations is not None
        and feature.type in ("number", "date")
        and feature.name not in report["splines"]
    }
    yield from coefficient_tables(report, MOST_ROWS, deviations)


def effects(subject: Subject) -> Iterator[Block]:
    if subject.features:
        yield Paragraph("How the answer moves with the most influential features. This is association, not cause.")
    for feature in islice(subject.features.values(), _DRAWN_FEATURES):
        yield from pictures(subject, "feature", feature=feature.name)
    yield from pictures(subject, "boundary")


def fit(subject: Subject) -> Iterator[Block]:
    if (figures := subject.state.report["fit"]) is None:
        return
    pairs = [
        ("Solver", figures["solver"]),
        ("Converged", "yes" if figures["converged"] else "NO"),
        ("Iterations", figure(figures["iterations"])),
        ("Largest scaled gradient", figure(figures["optimality"], 2)),
        ("Objective", figure(figures["objective"], 6)),
        *((words, figure(figures[name], 5)) for name, words in _FIT_FIGURES.items() if figures.get(name) is not None),
    ]
    if figures.get("f_p_value") is not None:
        pairs.append(("P-value of F", p_value(figures["f_p_value"])))
    yield Facts(pairs, "On the training rows")
    yield from pictures(subject, "penalty_path", "loss")


def _verdict(subject: Subject, has_alarm: bool) -> Paragraph:
    report = subject.state.calibration
    if has_alarm:  # The verdict's advice no longer holds.
        return Paragraph(f"When it was made: {report['verdict'].partition(': ')[0]}.")
    failed = any(entry["code"] == "miscalibrated" for entry in report["warnings"])
    return Paragraph(Message(report["verdict"]), "alert" if failed else "verdict")


def _warnings(subject: Subject) -> list[dict[str, Any]]:
    entries = [
        *subject.state.report["warnings"],
        *(subject.state.calibration["warnings"] if subject.state.evidence else ()),
    ]
    return list({(entry["code"], entry["message"]): entry for entry in entries}.values())


def summary(subject: Subject, has_alarm: bool) -> Iterator[Block]:
    state = subject.state
    metrics = subject.metrics
    tiles = [
        (each.title, each.shown(metrics[name])) for name, each in METRICS.items() if each.about and name in metrics
    ]
    if state.outcome.classes:
        tiles.append(("Calibration error", ece_words(state.calibration)[0]))
    yield Facts([*tiles, ("Warnings", str(len(_warnings(subject))))], layout="tiles")
    yield Paragraph(f"These figures are of {subject.rows(metrics['row_count'])}.{subject.weighting}", "note")
    yield _verdict(subject, has_alarm)
    if state.held_out.source == "training":
        yield Paragraph(
            "This model was not validated: every figure is from its training rows, and flatters it.", "alert"
        )
    if state.report["fit"] is not None and not state.report["fit"]["converged"]:
        yield Paragraph("The solver did not converge, so the coefficients are not those of the optimum.", "alert")


def warnings(subject: Subject) -> Iterator[Block]:
    if not (entries := _warnings(subject)):
        yield Paragraph("None arose when this version was made.")
        return
    rows = [{"Code": entry["code"], "What was found": Message.of(entry)} for entry in entries[:MOST_ROWS]]
    yield Table("", rows, 2, len(entries) - len(rows))


def _method(subject: Subject) -> str:
    report = subject.state.report
    source, folds, seed = (report["validation"][name] for name in ("source", "folds", "seed"))
    if source == "training":
        return "No rows were held out, so nothing here tells how the model does on new ones."
    if subject.state.is_imported and source in ("request", "outcomes"):
        return "The equation was measured as it came. Whether these rows were among those that made it is not known."
    if subject.is_recalibrated or subject.state.scorer is None:
        if subject.state.calibration["method"] == "none":
            return "No calibrator was fitted. The rows that were judged are weighted to the stated prevalence, if any."
        return (
            "Each row was judged by a calibrator that was fitted without it. The figures are out of sample only if "
            "the model that gave the scores had not been trained on these rows"
        ) + ("." if report["fit"] and subject.state.fingerprints else ", which cannot be checked here.")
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

    def row(title: str, name: str, shown: Callable[[Any], str]) -> dict[str, str]:
        return {"Metric": title} | {heading: shown(side.get(name)) for heading, side in sides.items()}

    rows = [row("Rows", "row_count", figure)]
    for name in (name for name in METRICS if name in judged):
        is_mean = len(subject.state.outcome.classes) > 2 and name not in (
            "log_loss",
            "brier",
            "accuracy",
            "concordance",
        )
        rows.append(row(METRICS[name].title + ", mean of the classes" * is_mean, name, METRICS[name].shown))
        if name == "auc":
            rows.append(row("95% interval of the AUC", "auc_interval", lambda ends: span(ends, decimals)))
    yield Table("Metrics", rows)
    classes = judged.get("by_class") or []
    names = labels((cell_text(entry["class"]) for entry in classes[:MOST_ROWS]), 200)
    rows = [
        {"Class": names[cell_text(entry["class"])], "Rows": figure(entry["support"])}
        | {"Precision": rate(entry["precision"]), "Recall": rate(entry["recall"]), "F1": decimals(entry["f1"])}
        for entry in classes[:MOST_ROWS]
    ]
    if rows:
        yield Table("By class", rows, 1, len(classes) - len(rows))
    rows = [
        {
            "Tenth, from the highest risk": str(entry["tenth"]),
            "Rate": rate(entry["rate"]),
            "Lift": decimals(entry["lift"], 2),
        }
        | {"Cumulative lift": decimals(entry["cumulative_lift"], 2), "Events captured": rate(entry["captured"])}
        for entry in (judged.get("lift") or [])[:MOST_ROWS]
    ]
    yield Table("Lift", rows)
    yield from pictures(subject, "roc", "precision_recall", "confusion", "score_density", "residuals")


def calibration(subject: Subject, has_alarm: bool) -> Iterator[Block]:
    report = subject.state.calibration
    yield _verdict(subject, has_alarm)
    if subject.state.outcome.classes:
        yield from _probabilities(report)
    else:
        kind = "classical t intervals" if report["method"] == "t" else "conformal, so they are made to fit these rows"
        yield Paragraph(
            f"A regression is calibrated if its prediction intervals hold as often as asked. They are {kind}."
        )
        rows = [
            {"Asked for": percent(level["nominal"])} | _observed("Held", level)
            for level in report["coverage"][:MOST_ROWS]
        ]
        yield Table("Coverage", rows)
    yield from calibration_tables(report, MOST_ROWS)
    if (repair := subject.state.report["repair"]) is not None:
        yield from _repair(repair)
    yield from pictures(subject, "reliability", "tenths", "survival", "grades")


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
        {"Probability": span([entry["lower"], entry["upper"]], percent), "Rows": figure(entry["count"])}
        | {"Predicted": rate(entry["predicted"]), **_observed("Observed", entry)}
        for entry in report["bins"][:MOST_ROWS]
    ]
    yield Table("Bins", rows)


def _observed(heading: str, entry: dict[str, Any]) -> dict[str, str]:
    return {heading: rate(entry["observed"]), "95% limits": span(entry["observed_interval"], rate)}


def _repair(repair: dict[str, Any]) -> Iterator[Block]:
    figures = [
        f"{name} {', '.join(map(figure, value[:20] if isinstance(value, list) else [value]))}"
        for name in ("temperature", "slope", "intercept", "intercepts", "prevalence")
        if (value := repair.get(name)) is not None
    ]
    caption = "; ".join([f"The calibrator: {repair['method']}", *figures])
    yield Paragraph(f"{caption}.") if repair["after"] is None else replace(repair_table(repair), caption=caption)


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
    yield Paragraph("From the outcomes recorded so far. This section, and any alarm, change with time.")
    try:
        yield from pictures(subject, "live_calibration")
    except ConflictError:
        yield Paragraph("The newest days have no outcomes yet; the monitor has the earlier ones.", "note")


def limits(subject: Subject) -> Iterator[Block]:
    yield Paragraph(
        "The figures hold for rows like those that were judged. They say nothing of subgroups, which need a "
        "check of the calibration by segment, nor of whether each feature is known, and may be used, at the time of "
        "a decision. Plots are drawn from totals over groups of rows."
    )
    obstacles = {plot.title: error for plot in PLOTS.values() if (error := plot.obstacle(subject)) is not None}
    lacking = {title: error for title, error in obstacles.items() if error.code != "plot_not_applicable"}
    if rows := [{"Plot": title, "Why": Message(error.detail)} for title, error in lacking.items()]:
        yield Table("Not drawn", rows, 2)
