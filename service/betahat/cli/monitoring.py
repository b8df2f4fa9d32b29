"""The subcommands for a model in use: outcomes, monitor, alarms and shadow."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from betahat.cli.admin import DataDir
from betahat.cli.commands import File, Json, Reference, Url, _connected, _data_of, _print_json
from betahat.cli.exits import fail, tell
from betahat.cli.releases import ExpectedVersion
from betahat.cli.terminal import _line, _table, warn

_FIGURES = ("accuracy", "log_loss", "brier", "auc", "precision", "recall", "rmse", "mae", "deviance")
_OUTCOME_COUNTS = ("stored", "repeated", "conflicting", "overwritten", "skipped", "unknown")


def outcomes(
    context: typer.Context, file: File = None, url: Url = None, data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Send the true values of recorded predictions, with their ids."""
    if file is None and "dataset" not in context.obj:
        fail("name a file of ids and true values, as in: betahat outcomes known.csv --model churn")
    with _connected(url, data_dir, as_json) as client:
        receipt = client.outcomes(_data_of(file), **context.obj)
    if as_json:
        _print_json(receipt)
        return
    counts = ", ".join(f"{receipt[name]:,} {name}" for name in _OUTCOME_COUNTS if receipt[name] or name == "stored")
    _line(f"Outcomes for {receipt['model']}: {counts}")
    warn(receipt["warnings"])


def monitor(
    context: typer.Context, model: Reference, url: Url = None, data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Show how a version does in use: what its scores imply, and what their outcomes show."""
    with _connected(url, data_dir, as_json) as client:
        report = client.monitor(model, **context.obj)
    _print_json(report) if as_json else _show_monitor(report)


def _show_monitor(report: Mapping[str, Any]) -> None:
    from betahat.plots.levels import level_rows

    counts = f"{report['prediction_count']:,} predictions, {report['outcome_count']:,} outcomes"
    _line(f"{report['model']}:{report['version']}: {counts}", "bold")
    _line(report["verdict"])
    if (expected := report["expected"]) is not None:
        sides = [_figures(report["training"]), expected, _figures(report)]
        names = [name for name in ("ece", *_FIGURES) if any(side.get(name) is not None for side in sides)]
        rows = [[name, *(side.get(name) for side in sides)] for name in names]
        rows += [[words[0].lower() + words[1:], *values] for words, values in level_rows(report)]
        _table(["figure", "when made", "expected", "live"], rows)
        _line("")
        _line(expected["assumes"])
        _show_windows(report["windows"], [name for name in ("auc", "rate", "mean") if name in expected])
    warn(entry for entry in report["warnings"] if entry["message"] not in report["verdict"])


def _figures(measured: Mapping[str, Any]) -> dict[str, Any]:
    return {"ece": (measured["calibration"] or {}).get("ece"), **(measured["metrics"] or {})}


def _show_windows(windows: list[Any], implied: list[str]) -> None:
    shown = ("auc", "ece") if "auc" in implied else ("rmse",)
    rows = [
        [each["start"], each["prediction_count"], each["outcome_count"]]
        + [(each["expected"] or {}).get(name) for name in implied]
        + [_figures(each).get(name) for name in shown]
        for each in windows
    ]
    if rows:
        _table(["from", "predictions", "outcomes", *(f"expected {name}" for name in implied), *shown], rows)


def alarms(url: Url = None, data_dir: DataDir = None, as_json: Json = False) -> None:
    """List the versions whose monitor has an alarm."""
    with _connected(url, data_dir, as_json) as client:
        listing = client.alarms()
    if as_json:
        _print_json(listing)
        return
    for entry in listing["versions"]:
        _line(f"{entry['model']}:{entry['version']}" + ", in use" * entry["in_use"], "bold")
        _line(entry["verdict"])
    if listing["unchecked"]:
        _line(f"Yet to be judged: {', '.join(listing['unchecked'])}. Run betahat monitor for each.")
    elif not listing["versions"]:
        _line("No version has an alarm.")


def shadow(
    name: Annotated[str, typer.Argument(help="A model's name.")],
    version: Annotated[int | None, typer.Argument(help="The version to make its shadow.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the shadow. Its records stay.")] = False,
    expected_version: ExpectedVersion = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Show, set or remove the version that also scores a model's recorded calls."""
    if remove and version is not None:
        fail("a version sets the shadow, and --remove removes it; give one")
    with _connected(url, data_dir, as_json) as client:
        if remove:
            client.delete_shadow(name, expected_version=expected_version)
            tell(f"{name} has no shadow now")
            return
        if version is None:
            found = client.shadow(name)
        else:
            found = client.set_shadow(name, version, expected_version=expected_version)
    if as_json:
        _print_json(found)
        return
    _line(f"{found['model']}:{found['version']} has been the shadow since {found['set_at']}", "bold")
    fates = ("recorded", "pending", "failed", "dropped")
    _line("Rows: " + ", ".join(f"{found[f'{fate}_count']:,} {fate}" for fate in fates))
    warn(found["warnings"])
