"""The service's answers, laid out for a terminal."""

from collections.abc import Mapping
from typing import Any

from betahat.cli.exits import tell
from betahat.cli.terminal import fitting_columns, line, shown, table, warn
from betahat.client.cells import as_text
from betahat.rounding import percent

_MOST_TERMS = 60
_MOST_ROWS = 40
_METRICS = ("accuracy", "auc", "average_precision", "log_loss", "brier", "deviance", "rmse", "mae", "r_squared")
_FIGURES = ("ece", "ece_interval", "ece_noise_floor", "p_value", "mce", "brier", "log_loss", "slope", "intercept")


def show_model(report: Mapping[str, Any]) -> None:
    target = report["target"] or "y"
    if report["positive_class"] is not None:
        target += f" = {as_text(report['positive_class'])}"
    title = f"{report['model']}:{report['version']}"
    line(f"{title}: {report['family']} model of {target}, {report['row_count']:,} rows", "bold")
    if (fit := report["fit"]) is not None:
        penalty = "Firth" if report["firth"] else shown(report["penalty"])
        state = "converged" if fit["converged"] else "NOT CONVERGED"
        line(f"Loss {report['loss']}, penalty {penalty}; {fit['solver']}, {state}")
    for role in ("exposure", "offset"):
        if report.get(role) is not None:
            line(f"{role.capitalize()}: {report[role]}")
    if (network := report["network"]) is not None:
        line(f"One hidden layer of {network['hidden_units']} {network['activation']} units")
    if report["coefficients"]:
        _coefficients(report)
    if sides := {name: metrics for name, metrics in report["metrics"].items() if metrics is not None}:
        names = [name for name in _METRICS if all(name in metrics for metrics in sides.values())]
        table(["metric", *sides], [[name, *(metrics[name] for metrics in sides.values())] for name in names])
    if report["calibration"] is not None:
        line("")
        line(headline(report["calibration"]))
    warn(report["warnings"])


def _coefficients(report: Mapping[str, Any]) -> None:
    by_class = len({repr(entry["class"]) for entry in report["coefficients"]}) > 1
    tested = report["fit"]["test"] is not None
    entries = [each for each in report["coefficients"] if not by_class or each["class"] != report["reference_class"]]
    interval = f"{percent(report['fit']['coverage'], 6)} interval"
    columns = {"std_error": "std. error", "p_value": "p", "interval": interval} if tested else {}
    columns |= {name: name.replace("_", " ") for entry in entries for name in entry if name.endswith("_ratio")}
    rows = [
        [as_text(entry["class"])] * by_class
        + [entry["term"], "dropped" if entry.get("dropped") else entry["estimate"]]
        + [entry.get(name) for name in columns]
        for entry in entries[:_MOST_TERMS]
    ]
    table(["class"] * by_class + ["term", "estimate", *columns.values()], rows, 1 + by_class)
    if len(entries) > _MOST_TERMS:
        line(f"and {len(entries) - _MOST_TERMS:,} more, which --json lists")
    if by_class and report["reference_class"] is not None:
        line(f"against the class {as_text(report['reference_class'])}")


def headline(calibration: Mapping[str, Any]) -> str:
    error = f"ECE {shown(calibration['ece'])} ({shown(calibration['ece_interval'])})"
    return f"{error}, on {calibration['row_count']:,} rows ({calibration['source']})"


def show_calibration(report: Mapping[str, Any]) -> None:
    title = "These probabilities" if report["model"] is None else f"{report['model']}:{report['version']}"
    line(f"{title}: {report['kind']}, on {report['row_count']:,} rows ({report['source']})", "bold")
    line(report["verdict"])
    if report["kind"] == "interval_coverage":
        levels = [[level["nominal"], level["observed"], level["observed_interval"]] for level in report["coverage"]]
        table(["nominal", "observed", "95% interval"], levels, 0)
    else:
        by_class, figures = report["kind"] == "classwise", ("count", "predicted", "observed", "observed_interval")
        bins = [
            [as_text(each.get("class"))] * by_class + [[each["lower"], each["upper"]], *map(each.get, figures)]
            for each in report["bins"]
        ]
        table(["class"] * by_class + ["bin", "rows", "predicted", "observed", "95% interval"], bins, 1 + by_class)
        table(["figure", "value"], [[name, report[name]] for name in _FIGURES])
    for group in report.get("subgroups", ()):
        line("")
        name = "(missing)" if group["group"] is None else as_text(group["group"])
        line(f"{name}: {headline(group) if 'ece' in group else format(group['row_count'], ',') + ' rows'}", "bold")
        line(group["verdict"])
    warn(report["warnings"])


def show_versions(versions: list[dict[str, Any]], aliases: list[dict[str, Any]]) -> None:
    if not versions:
        tell("There are no models yet. Fit one: betahat fit rows.csv --target outcome")
        return
    rows = [
        [f"{each['model']}:{each['version']}", each["family"], each["created_at"]]
        + [", ".join(alias["alias"] for alias in aliases if alias["version"] == each["version"])] * bool(aliases)
        + [each["row_count"]]
        for each in versions
    ]
    names = ["model", "family", "created", *["aliases"] * bool(aliases)]
    table([*names, "rows"], rows, len(names))


def show_predictions(answer: Any) -> None:
    """Show the first rows, and as many columns as the screen has room for."""
    heads, rows = ["row", *answer.column_names], []
    for index, row in enumerate(answer.slice(0, _MOST_ROWS).to_pylist()):
        # Ids and whole labels are not figures, to be rounded or grouped.
        names = {name for name, cell in row.items() if cell is not None and (name == "id" or isinstance(cell, int))}
        rows.append([index, *(as_text(cell) if name in names else cell for name, cell in row.items())])
    count = max(2, fitting_columns(heads, rows))
    table(heads[:count], [row[:count] for row in rows], 0)
    if (len(rows), count) != (answer.num_rows, len(heads)):
        tell(f"This is part of {answer.num_rows:,} × {answer.num_columns:,} cells; --output or a pipe gets them all")
