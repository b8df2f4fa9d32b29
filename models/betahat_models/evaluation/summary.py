"""A model report as a text table, laid out as R's `summary` is."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from betahat_models.core.documents import ratio_digits
from betahat_models.core.errors import counted
from betahat_models.families.registry import family_named
from betahat_models.tables import cell_text

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_METRICS = (
    "accuracy", "auc", "concordance", "average_precision", "ks", "gini", "log_loss", "brier", "rmse", "mae",
    "r_squared", "deviance", "calibration_slope",
)  # fmt: skip


def summary_text(title: str, report: dict[str, Any], verdict: str) -> str:
    sections = [_heading(title, report)]
    if report["fit"] is not None:
        sections += [_residuals(report), *_coefficients(report), _figures(report["fit"])]
        sections += [_feature_tests(report), _effects(report), _assumption(report)]
    elif report["coefficients"]:
        sections += _coefficients(report)
    sections += [_metrics(report), _repair(report["repair"])]
    sections += [_calibration(report["calibration"], verdict), _warnings(report["warnings"])]
    return "\n\n".join("\n".join(map(_printable, lines)) for lines in map(list, sections) if lines) + "\n"


def fit_of(report: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give the figures of a report's fit. An imported equation has none, and is shown as a fit with no tests."""
    return report["fit"] or {"test": None, "covariance": None, "coverage": 0.95}


def rows_in_words(report: Mapping[str, Any]) -> str:
    """Say which rows a version rests on."""
    rows = f"{report['row_count']:,} rows"
    if not report.get("imported"):
        return rows
    return f"imported and validated on {rows}" if report["row_count"] else "imported and not validated"


def repair_in_words(report: dict[str, Any]) -> str | None:
    """Say how the served probabilities come of the coefficients, where something has been done to them."""
    if not (repair := report["repair"]) or (repair["method"] == "none" and "prevalence" not in repair):
        return None
    shift = f"{_numbers(repair['prevalence_shift'])} " if "prevalence_shift" in repair else "a correction "
    shift += f"for a prevalence of {_numbers(repair.get('prevalence', []))}"
    if repair.get("shift_in_intercept"):
        return f"The intercept includes {shift}, so this table is the served model."
    steps = []
    if "temperature" in repair:
        steps.append(f"divided by a temperature of {_number(repair['temperature'], 6)}")
    if "slope" in repair:
        steps.append(f"multiplied by {_number(repair['slope'], 6)}")
    if (offsets := repair.get("intercept", repair.get("intercepts"))) is not None:
        steps.append(f"moved by {_numbers(offsets)}")
    if repair["method"] == "isotonic":
        knots = sum(len(curve["probabilities"]) for curve in repair.get("curves", ()))
        steps.append("passed through a rising curve" + f", whose {knots} knots are in repair.curves" * bool(knots))
    steps += [f"moved by {shift}"] * ("prevalence" in repair)
    name = "a prevalence" if repair["method"] == "none" else f"the repair {repair['method']}"
    scores = "log odds" if report["positive_class"] is not None else "logits"
    return f"These coefficients are from before {name}: to be served, their {scores} are {', then '.join(steps)}."


def out_of_time_in_words(report: dict[str, Any]) -> str | None:
    if not (split := (report["validation"] or {}).get("out_of_time")):
        return None
    cutoffs = [cutoff if isinstance(cutoff, str) else f"{cutoff:.15g}" for cutoff in split["cutoffs"]]
    start = f"Out-of-time validation: rows with {split['column'] or 'times'} from {cutoffs[0]} on were scored by"
    if len(cutoffs) == 1:
        return f"{start} a model of the earlier ones."
    later = ", ".join(cutoffs[1:10] + ["..."] * (len(cutoffs) > 10))
    return f"{start} models of earlier ones, with further cut-offs at {later}."


def offset_in_words(role: str, name: str) -> str:
    """Say how an offset or an exposure enters the score, since it has no row in the table of coefficients."""
    what = f"The logarithm of the exposure, {name}," if role == "exposure" else f"The offset, {name},"
    return f"{what} is added to the score."


def outcome_in_words(report: dict[str, Any]) -> str | None:
    """Say how to read the coefficients of grades, of times to an event, or of trials."""
    if report.get("cutpoints"):
        return "The log odds of being below a cut are its point less the score, so a ratio above 1 favours high grades."
    if report.get("horizon") is not None:
        event = f" ({report['event']})" if report.get("event") else ""
        return f"Probabilities are of an event{event} by the time {report['horizon']:.15g}."
    return f"The target counts the events among the trials in {report['trials']}." if report.get("trials") else None


def errors_in_words(report: dict[str, Any]) -> str | None:
    """Name the kind of the standard errors, unless it is the usual one."""
    covariance = fit_of(report)["covariance"]
    if covariance in (None, "model"):
        return None
    kind = "clustered by group" if covariance == "cluster" else str(covariance)
    return f"{kind}, for sampling weights" if report.get("weight_kind") == "sampling" else kind


def _numbers(values: float | list[float]) -> str:
    return f"({', '.join(_number(value, 6) for value in values)})" if isinstance(values, list) else _number(values, 6)


def _printable(line: str) -> str:
    """Blank out control characters. A name must not move a terminal's cursor, or start a line of its own."""
    return "".join(letter if letter.isprintable() else " " if letter.isspace() else "?" for letter in line).rstrip()


def _number(value: float | None, digits: int = 5) -> str:
    return "NA" if value is None else f"{value:.{digits}g}"


def _p_value(p: float | None) -> list[str]:
    """Write a p-value, and its stars."""
    stars = next((mark for level, mark in _STARS if p is not None and p < level), "")
    return ["<2e-16" if p is not None and p < 2e-16 else _number(p, 3), stars.ljust(3)]


def _ratio(value: float | None) -> str:
    return _number(value, ratio_digits(value))


def _percentiles(fit: Mapping[str, Any]) -> list[str]:
    return [f"{50 + side * 50 * fit['coverage']:.6g} %" for side in (-1, 1)]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join([row[0].ljust(widths[0]), *cells[1:]])


def _heading(title: str, report: dict[str, Any]) -> Iterator[str]:
    target = report["target"] or "y"
    if report["positive_class"] is not None and report.get("horizon") is None and not report.get("trials"):
        target += f" = {cell_text(report['positive_class'])}"
    yield f"{title}: {report['family']} model of {target}, {rows_in_words(report)}" + (
        f", weights taken as {report['weight_kind']}" if report.get("weight_kind") else ""
    )
    if (fit := report["fit"]) is not None:
        penalty = "Firth" if report["firth"] else _number(report["penalty"], 3)
        mixing = f", l1_ratio {report['l1_ratio']:g}" if report["l1_ratio"] else ""
        state = "converged" if fit["converged"] else "NOT CONVERGED"
        steps = counted(fit["iterations"], "iteration")
        link = f", link {report['link']}" if report.get("link") else ""
        link += f", power {report['tweedie_power']:g}" if report.get("tweedie_power") else ""
        yield f"Loss {report['loss']}{link}, penalty {penalty}{mixing}; {fit['solver']}, {state} after {steps}"
    if (network := report["network"]) is not None:
        yield f"One hidden layer of {network['hidden_units']} {network['activation']} units"


def _residuals(report: dict[str, Any]) -> Iterator[str]:
    yield "Residuals:" if "residual_sd" in report["fit"] else "Deviance residuals:"
    values = [_number(value, 4) for value in report["fit"]["deviance_residual_quantiles"].values()]
    yield from _table([["", "Min", "1Q", "Median", "3Q", "Max"], ["", *values]])


def _coefficients(report: dict[str, Any]) -> Iterator[Iterator[str]]:
    fit = fit_of(report)
    family = family_named(report["family"], report["loss"], report.get("link"))
    ratio = family.ratio_name or ""
    letter = "t" if fit["test"] == "t" else "z"
    header = ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", ""]
    header += _percentiles(fit)

    def cells(entry: dict[str, Any]) -> list[str]:
        row = [entry["term"], "dropped" if entry.get("dropped") else _number(entry["estimate"], 6)]
        if fit["test"] is not None:
            p = entry["p_value"]
            row += [_number(entry["std_error"]), "NA" if p is None else f"{entry['statistic']:.3f}"]
            row += _p_value(p)
            row += map(_number, entry["interval"] or (None, None))
        ratios = [entry.get(ratio), *(entry.get(f"{ratio}_interval") or (None, None))][: 3 if fit["test"] else 1]
        return row + [_ratio(value) if ratio in entry else "" for value in ratios]

    def block(label: Any, entries: list[dict[str, Any]]) -> Iterator[str]:
        yield (f"Coefficients for {cell_text(label)}:" if family.score_per_class else "Coefficients:")
        heading = ratio.replace("_", " ").capitalize() if any(ratio in entry for entry in entries) else ""
        headings = (
            [*header, heading, *(_percentiles(fit) if heading else ("", ""))] if fit["test"] else [*header[:2], heading]
        )
        yield from _table([headings, *map(cells, entries)])

    for label, entries in groupby(report["coefficients"], key=lambda entry: entry["class"]):
        if report["reference_class"] is None or label != report["reference_class"]:
            yield block(label, list(entries))
    yield _cutpoints(report)
    yield _notes(report)


def _cutpoints(report: dict[str, Any]) -> Iterator[str]:
    if report.get("cutpoints"):
        names = ["|".join(map(cell_text, pair)) for pair in pairwise(report["classes"])]
        columns = [["", *names], ["Estimate", *(_number(cut, 6) for cut in report["cutpoints"])]]
        if errors := report.get("cutpoint_std_errors"):
            columns.append(["Std. Error", *map(_number, errors)])
        yield "Cut points:"
        yield from _table(list(zip(*columns, strict=True)))


def _notes(report: dict[str, Any]) -> Iterator[str]:
    fit = fit_of(report)
    if fit["test"] is not None:
        yield "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
    if (errors := errors_in_words(report)) is not None:
        yield f"Standard errors: {errors}"
    if fit["test"] == "likelihood_ratio":
        yield "Tests and intervals are from the profile of the penalised likelihood."
    yield from (offset_in_words(role, report[role]) for role in ("offset", "exposure") if report.get(role) is not None)
    if report["reference_class"] is not None:
        yield f"Reference class: {cell_text(report['reference_class'])}"
    yield from textwrap.wrap(outcome_in_words(report) or "", 100)
    yield from textwrap.wrap(repair_in_words(report) or "", 100)


def _figures(fit: dict[str, Any]) -> Iterator[str]:
    def on(df: float | None) -> str:
        return "" if df is None else f" on {df:.10g} degrees of freedom"

    if "residual_sd" in fit:
        yield f"Residual standard error: {_number(fit['residual_sd'], 4)}{on(fit['df_residual'])}"
        adjusted = fit.get("adjusted_r_squared")
        yield f"Multiple R-squared: {_number(fit['r_squared'], 4)}" + (
            "" if adjusted is None else f",  Adjusted R-squared: {_number(adjusted, 4)}"
        )
        if fit.get("f_df"):
            degrees = " and ".join(f"{df:.10g}" for df in fit["f_df"])
            f, p = (_number(fit[name], 4) for name in ("f_statistic", "f_p_value"))
            yield f"F-statistic: {f} on {degrees} DF,  p-value: {p}"
    elif "event_count" in fit:
        yield f"Events: {fit['event_count']:,.10g}"
        if fit["aic"] is not None:
            gain = fit["null_deviance"] - fit["deviance"]
            yield f"Likelihood ratio test: {_number(gain)}{on(fit['df_null'] - fit['df_residual'])}"
    else:
        yield f"    Null deviance: {_number(fit['null_deviance'])}{on(fit['df_null'])}"
        yield f"Residual deviance: {_number(fit['deviance'])}{on(fit['df_residual'])}"
    if "dispersion" in fit:
        yield f"Dispersion (Pearson's): {_number(fit['dispersion'], 4)}"
    if "theta" in fit:
        yield f"Theta: {_number(fit['theta'])}"
    names = {"log_likelihood": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
    if figures := [f"{label}: {_number(fit[name])}" for name, label in names.items() if fit[name] is not None]:
        yield ",  ".join(figures)


def _tests(entries: list[dict[str, Any]]) -> Iterator[str]:
    def cells(entry: dict[str, Any]) -> list[str]:
        name = entry["feature"] + (f" ({cell_text(entry['class'])})" if "class" in entry else "")
        return [name, _number(entry["statistic"]), str(entry["df"]), *_p_value(entry["p_value"])]

    return _table([["", "Chisq", "Df", "p-value", ""], *map(cells, entries)])


def _feature_tests(report: dict[str, Any]) -> Iterator[str]:
    """List the tests of whole features, unless each only repeats a row of the coefficients."""
    if any(entry["df"] > 1 for entry in report.get("feature_tests") or ()):
        yield f"Wald tests of each feature{', with p-values from F' * (report['fit']['test'] == 't')}:"
        yield from _tests(report["feature_tests"])


def _effects(report: dict[str, Any]) -> Iterator[str]:
    """List the average marginal effects, unless they are the coefficients over again."""
    slopes = {entry["term"]: entry["estimate"] for entry in report["coefficients"]}
    effects = report.get("effects") or []
    if all(_number(entry["estimate"]) == _number(slopes.get(entry["term"])) for entry in effects):
        return
    by_class = len({cell_text(entry["class"]) for entry in effects if entry["class"] is not None}) > 1
    width = 5 if any(entry["std_error"] is not None for entry in effects) else 2
    rows = [["", "Effect", "Std. Error", *_percentiles(report["fit"])]]
    for entry in effects:
        name = f"{entry['term']} ({cell_text(entry['class'])})" if by_class else entry["term"]
        rows.append([name, *map(_number, (entry["estimate"], entry["std_error"], *(entry["interval"] or [None] * 2)))])
    yield f"Average marginal effects on the {'probability' if report['classes'] else 'prediction'}:"
    yield from _table([row[:width] for row in rows])


def _assumption(report: dict[str, Any]) -> Iterator[str]:
    for name in ("proportional_odds", "proportional_hazards"):
        if check := report.get(name):
            yield f"Score tests of {name.replace('_', ' ')}:"
            yield from _tests([*check["features"], {"feature": "(all)", **check}])


def _metrics(report: dict[str, Any]) -> Iterator[str]:
    sides = {name: metrics for name, metrics in report["metrics"].items() if metrics is not None}
    if not sides:
        return
    rows = [
        [name, *(_number(metrics[name], 4) if name in metrics else "" for metrics in sides.values())]
        for name in _METRICS
        if any(name in metrics for metrics in sides.values())
    ]
    yield from _table([["", *(name.capitalize().replace("_", " ") for name in sides)], *rows])
    yield from textwrap.wrap(out_of_time_in_words(report) or "", 100)


def _repair(repair: dict[str, Any] | None) -> Iterator[str]:
    if repair is not None and repair["after"] is not None:
        yield f"The repair, on the same {counted(repair['after']['row_count'], 'row')}:"
        names = ("ece", "log_loss", "brier")
        rows = [[name, *(_number(repair[side][name], 4) for side in ("before", "after"))] for name in names]
        yield from _table([["", "Before", "After"], *rows])


def _calibration(headline: dict[str, Any] | None, verdict: str) -> Iterator[str]:
    if headline is not None:
        lower, upper = headline["ece_interval"]
        rows = f"{headline['row_count']:,} rows ({headline['source']})"
        yield f"ECE: {headline['ece']:.3f} ({lower:.3f} to {upper:.3f}), on {rows}"
    yield from textwrap.wrap(verdict, 100)


def _warnings(warnings: list[dict[str, Any]]) -> Iterator[str]:
    for entry in warnings:
        yield from textwrap.wrap(f"Warning ({entry['code']}): {entry['message']}", 100, subsequent_indent="  ")
