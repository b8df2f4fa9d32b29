"""The sections that say what a model is: its data, options, coefficients and fit."""

import json
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from betahat.plots.report.blocks import MOST_ROWS, Block, Facts, Paragraph, Table, pictures
from betahat.plots.subject import Subject
from betahat.plots.wording import label, quoted, ratio_column
from betahat.rounding import datum, digits_apart, extent, figure, interval, p_value, percent
from betahat_models.core.errors import counted
from betahat_models.evaluation.summary import errors_in_words, offset_in_words, repair_in_words
from betahat_models.schema.features import Feature
from betahat_models.tables import cell_text

_TESTS = {"t": "t tests", "z": "Wald tests", "likelihood_ratio": "the profile of the penalised likelihood"}
_FIT_FIGURES = {
    "log_likelihood": "Log-likelihood",
    "deviance": "Deviance",
    "null_deviance": "Null deviance",
    "df_residual": "Residual degrees of freedom",
    "dispersion": "Dispersion (Pearson's)",
    "aic": "AIC",
    "bic": "BIC",
    "residual_sd": "Residual standard error",
    "r_squared": "R²",
    "adjusted_r_squared": "Adjusted R²",
    "f_statistic": "F statistic",
}
_DRAWN_FEATURES = 3
_LISTED_LEVELS = 6
_LISTED_CLASSES = 12


def in_a_line(subject: Subject) -> str:
    report = subject.state.report
    outcome = subject.state.outcome
    rows = counted(report["row_count"], "row")
    target = quoted(outcome.name or "y", 60)
    if subject.state.scorer is None:
        return f"A calibrator of another model's probabilities of {len(outcome.classes)} classes, from {rows}."
    kind = outcome.family.title + " with a hidden layer" * (report["network"] is not None)
    line = f"{kind} of {target} on {counted(len(report['features']), 'feature')}, fitted to {rows}."
    return line + (f" It is version {report['recalibrated_from']}, recalibrated." if subject.is_recalibrated else "")


def data(subject: Subject) -> Iterator[Block]:
    state = subject.state
    origin = subject.state.report.get("provenance") or {}
    report = state.report
    outcome = state.outcome
    pairs = [("Rows", f"{report['row_count']:,}"), ("Target", outcome.name or "y")]
    if state.base_rates is not None:
        shares = [
            f"{quoted(name, 60)} {percent(rate)}" for name, rate in zip(outcome.classes, state.base_rates, strict=True)
        ]
        pairs.append(("Classes", _some(shares, _LISTED_CLASSES)))
    if outcome.positive is not None:
        pairs.append(("Positive class", cell_text(outcome.classes[outcome.positive])))
    for offset in subject.offsets:
        pairs.append((offset.role.capitalize(), f"{offset.name}, from {extent([offset.low, offset.high], 5)}"))
    if digest := origin.get("data_sha256"):
        pairs.append(("SHA-256 of the " + "recalibration's " * subject.is_recalibrated + "data", digest))
    yield Facts(pairs, layout="rows")
    if state.scorer is None:
        return
    design = state.scorer.design
    deviations = subject.summaries.deviations
    rows = []
    for index, feature in islice(subject.features.items(), MOST_ROWS):
        number = feature.type in ("number", "date")
        spread = figure(deviations[index], 4) if number and deviations is not None else ""
        middle = _value(feature, design.fill[index]) if number else ""
        rows.append([feature.name, feature.type, _values(feature), "yes" if feature.has_gaps else "no", middle, spread])
    header = [
        "Feature",
        "Type",
        "Values in training",
        "Gaps",
        "Median",
        "Standard deviation" * (deviations is not None),
    ]
    yield Table("Features, from the most influential", header, rows, 4, len(subject.features) - len(rows))
    gaps = {"error": "is refused"}.get(
        design.schema.missing, "is filled with the training median, or is a level of its own"
    )
    unseen = {"error": "is refused"}.get(design.schema.unseen, "scores as the average level, with a warning")
    note = f"When predicting, a gap {gaps}." + f" A new level {unseen}." * bool(design.schema.texts)
    yield Paragraph(note + "".join(f" A row without its {each.role} is refused." for each in subject.offsets), "note")


def _some(items: list[str], most: int, total: int | None = None) -> str:
    more = (total or len(items)) - most
    return ", ".join(items[:most]) + f" and {more:,} more" * (more > 0)


def _value(feature: Feature, value: float) -> str:
    return (
        feature.shown(value) if feature.type == "date" else datum(value, digits_apart([feature.low, feature.high], 5))
    )


def _values(feature: Feature) -> str:
    if feature.type == "text":
        return _some(
            [label(level, 30) for level in feature.levels[:_LISTED_LEVELS]], _LISTED_LEVELS, len(feature.levels)
        )
    if feature.type == "boolean":
        return ", ".join(name for name, value in (("false", 0), ("true", 1)) if feature.low <= value <= feature.high)
    marks = _some([label(cell_text(mark), 30) for mark in feature.missing_values], _LISTED_LEVELS)
    return f"{_value(feature, feature.low)} to {_value(feature, feature.high)}" + f"; {marks} is a gap" * bool(marks)


def options(subject: Subject) -> Iterator[Block]:
    report = subject.state.report
    origin = subject.state.report.get("provenance")
    pairs = [("Family", report["family"])]
    if report["fit"] is not None:
        tried = len(report["validation"]["penalty_path"])
        penalty = figure(report["penalty"], 4) + f", the best of {tried} tried" * (tried > 1)
        pairs += [("Loss", report["loss"]), ("Penalty", "Firth's" if report["firth"] else penalty)]
        pairs += [("Share of lasso", figure(report["l1_ratio"]))] * bool(report["penalty"])
        pairs += [("Splines", _some(report["splines"], _LISTED_LEVELS))] * bool(report["splines"])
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
    yield Facts(
        given, f"Options of the {'recalibration' if subject.is_recalibrated else 'request'}, with their defaults"
    )
    if subject.is_recalibrated:
        yield Paragraph("The options of the fit are in the report of the version that was fitted.", "note")
    yield Paragraph(f"Made with {', '.join(' '.join(pair) for pair in origin['software'].items())}.", "note")


def _option(value: Any) -> str:
    if isinstance(value, list):
        return _some([_option(item) for item in value[:_LISTED_CLASSES]], _LISTED_CLASSES, len(value))
    return label(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 100)


def coefficients(subject: Subject) -> Iterator[Block]:
    report = subject.state.report
    room = MOST_ROWS
    if (fit := report["fit"]) is None:
        return
    if report["network"] is not None:
        yield Paragraph(
            "The weights of a hidden layer are not unique, and mean nothing one by one. "
            "The next section shows what they do."
        )
        return
    about = "The table's estimates are in the features' own units."
    about += "".join(f" {offset_in_words(offset.role, offset.name)}" for offset in subject.offsets)
    if fit["test"] is None:
        about += " This fit gives no standard errors, and the warnings say why."
    else:
        about += f" P-values and {percent(fit['coverage'])} intervals are from {_TESTS[fit['test']]}"
        about += f". The standard errors are {errors}." if (errors := errors_in_words(report)) else "."
    if (reference := report["reference_class"]) is not None:
        about += f" Each class is measured against {quoted(reference)}."
    yield Paragraph(about)
    if (repair := repair_in_words(report)) is not None:
        yield Paragraph(repair)
    yield from pictures(subject, "coefficients")
    entries = [entry for entry in report["coefficients"] if reference is None or entry["class"] != reference]
    deviations = (
        {}
        if subject.summaries.deviations is None
        else {
            feature.name: float(subject.summaries.deviations[index])
            for index, feature in subject.features.items()
            if feature.type in ("number", "date") and feature.name not in report["splines"]
        }
    )
    for name, group in groupby(entries[:room], key=lambda entry: entry["class"]):
        room -= len(rows := list(group))
        caption = "All coefficients" if name is None else f"Coefficients for {quoted(name, 60)}"
        yield _coefficient_table(subject, caption, rows, deviations, 0 if room else len(entries) - MOST_ROWS)


def _coefficient_table(
    subject: Subject, caption: str, entries: list[dict[str, Any]], deviations: dict[str, float], left_out: int
) -> Table:
    test = subject.state.report["fit"]["test"]
    ratio = ratio_column(subject.family.ratio_name, entries)
    rows = []
    for entry in entries:
        row = [label(entry["term"], 200), "dropped" if entry.get("dropped") else figure(entry["estimate"], 4)]
        if deviations:
            row.append(figure(entry["estimate"] * deviations[entry["term"]]) if entry["term"] in deviations else "")
        if test is not None:
            row += [figure(entry["std_error"]), interval(entry["interval"]), p_value(entry["p_value"])]
        rows.append(row + [figure(entry.get(subject.family.ratio_name or ""), 4)] * bool(ratio))
    header = [
        "Term",
        "Estimate",
        *["For one standard deviation"] * bool(deviations),
        *["Standard error", "Interval", "P-value"] * (test is not None),
        *filter(None, [ratio]),
    ]
    return Table(caption, header, rows, left_out=left_out)


def effects(subject: Subject) -> Iterator[Block]:
    if subject.features:
        yield Paragraph("How the answer moves with the most influential features. This is association, not cause.")
    for feature in islice(subject.features.values(), _DRAWN_FEATURES):
        yield from pictures(subject, "feature", feature=feature.name)
    yield from pictures(subject, "boundary")


def fit(subject: Subject) -> Iterator[Block]:
    if (figures := subject.state.report["fit"]) is None:
        return
    pairs = [("Solver", figures["solver"]), ("Converged", "yes" if figures["converged"] else "NO")]
    pairs += [
        ("Iterations", figure(figures["iterations"])),
        ("Largest scaled gradient", figure(figures["optimality"], 2)),
    ]
    pairs.append(("Objective", figure(figures["objective"], 6)))
    pairs += [
        (words, figure(figures[name], 5)) for name, words in _FIT_FIGURES.items() if figures.get(name) is not None
    ]
    pairs += [("P-value of F", p_value(figures.get("f_p_value")))] * (figures.get("f_p_value") is not None)
    yield Facts(pairs, "On the training rows")
    yield from pictures(subject, "penalty_path", "loss")
