"""The service's answers, laid out for a terminal, and its progress bars.

Whatever is shown goes in as plain text, and is never read as markup.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from betahat.cli.exits import printable, show, tell
from betahat.client.bodies import as_text
from betahat.client.session import Progress
from betahat.rounding import figure, interval, percent, ratio, typeable

if TYPE_CHECKING:
    from betahat.plots.tables import Table as Figures

_MOST_TERMS = 60
_MOST_ROWS = 40
_METRICS = (
    "accuracy", "auc", "concordance", "average_precision", "log_loss", "brier", "deviance", "gini", "rmse", "mae",
    "r_squared",
)  # fmt: skip
_SETTINGS = ("link", "tweedie_power", "theta", "exposure", "offset", "trials", "event", "horizon")
_FIGURES = (
    "ece",
    "ece_interval",
    "ece_noise_floor",
    "p_value",
    "mce",
    "brier",
    "log_loss",
    "auc",
    "slope",
    "intercept",
)

_UNBOUNDED = 100_000
_DIGITS = 4


def show_model(report: Mapping[str, Any]) -> None:
    from betahat.plots.tables import further_tables, repair_table  # They bring NumPy, which most commands do without.
    from betahat_models.evaluation.summary import rows_in_words

    target = report["target"] or "y"
    if report["positive_class"] is not None and report.get("event") is None and report.get("trials") is None:
        target += f" = {as_text(report['positive_class'])}"
    title = f"{report['model']}:{report['version']}"
    _line(f"{title}: {report['family']} model of {target}, {rows_in_words(report)}", "bold")
    if (fit := report["fit"]) is not None:
        penalty = "Firth" if report["firth"] else _shown(report["penalty"])
        state = "converged" if fit["converged"] else "NOT CONVERGED"
        _line(f"Loss {report['loss']}, penalty {penalty}; {fit['solver']}, {state}")
    for name, value in ((name, report.get(name, (fit or {}).get(name))) for name in _SETTINGS):
        if value is not None:
            _line(f"{name.replace('_', ' ').capitalize()}: {_shown(value)}")
    if (network := report["network"]) is not None:
        _line(f"One hidden layer of {network['hidden_units']} {network['activation']} units")
    if report["coefficients"]:
        _coefficients(report)
    for table in further_tables(report, _MOST_TERMS):
        _show_table(table)
    if sides := {name: report["metrics"][name] for name in ("training", "validation") if report["metrics"][name]}:
        names = [name for name in _METRICS if all(name in metrics for metrics in sides.values())]
        _table(["metric", *sides], [[name, *(metrics[name] for metrics in sides.values())] for name in names])
    if (report["repair"] or {}).get("after"):
        table = repair_table(report["repair"])
        _show_table(table)
        _line(table.about)
    if report["calibration"] is not None:
        _line("")
        _line(headline(report["calibration"]))
    warn(report["warnings"])


def _coefficients(report: Mapping[str, Any]) -> None:
    by_class = len({repr(entry["class"]) for entry in report["coefficients"]}) > 1
    tested = report["fit"] is not None and report["fit"]["test"] is not None
    entries = [each for each in report["coefficients"] if not by_class or each["class"] != report["reference_class"]]
    interval = f"{percent(report['fit']['coverage'], 6)} interval" if tested else ""
    columns = {"std_error": "std. error", "p_value": "p", "interval": interval} if tested else {}
    columns |= {name: name.replace("_", " ") for entry in entries for name in entry if name.endswith("_ratio")}
    rows = [
        [as_text(entry["class"])] * by_class
        + [entry["term"], "dropped" if entry.get("dropped") else entry["estimate"]]
        + [typeable(ratio(entry.get(name))) if name.endswith("_ratio") else entry.get(name) for name in columns]
        for entry in entries[:_MOST_TERMS]
    ]
    _table(["class"] * by_class + ["term", "estimate", *columns.values()], rows, 1 + by_class)
    if len(entries) > _MOST_TERMS:
        _line(f"and {len(entries) - _MOST_TERMS:,} more, which --json lists")
    if by_class and report["reference_class"] is not None:
        _line(f"against the class {as_text(report['reference_class'])}")


def _show_table(table: "Figures", keeps_case: bool = False) -> None:
    _line("")
    _line(table.caption, "bold")
    heads = [name if keeps_case else name.lower() for name in table.rows[0]]
    _table(heads, [list(map(typeable, row.values())) for row in table.rows], table.words)
    if table.left_out:
        _line(f"and {table.left_out:,} more, which --json lists")


def headline(calibration: Mapping[str, Any]) -> str:
    error = f"ECE {_shown(calibration['ece'])} ({_shown(calibration['ece_interval'])})"
    return f"{error}, on {calibration['row_count']:,} rows ({calibration['source']})"


def show_calibration(report: Mapping[str, Any]) -> None:
    from betahat.plots.tables import calibration_tables

    title = "These probabilities" if report["model"] is None else f"{report['model']}:{report['version']}"
    title += "".join(f", {name} {_shown(report[name])}" for name in ("horizon", "above") if name in report)
    _line(f"{title}: {report['kind']}, on {report['row_count']:,} rows ({report['source']})", "bold")
    _line(report["verdict"])
    if report["kind"] == "interval_coverage":
        levels = [[level["nominal"], level["observed"], level["observed_interval"]] for level in report["coverage"]]
        _table(["nominal", "observed", "95% interval"], levels, 0)
    else:
        by_class, figures = report["kind"] == "classwise", ("count", "predicted", "observed", "observed_interval")
        bins = [
            [as_text(each.get("class"))] * by_class + [[each["lower"], each["upper"]], *map(each.get, figures)]
            for each in report["bins"]
        ]
        _table(["class"] * by_class + ["bin", "rows", "predicted", "observed", "95% interval"], bins, 1 + by_class)
        _table(["figure", "value"], [[name, report[name]] for name in _FIGURES])
    for table in calibration_tables(report, _MOST_TERMS):
        _show_table(table)
    for group in report.get("subgroups", ()):
        _line("")
        name = "(missing)" if group["group"] is None else as_text(group["group"])
        _line(f"{name}: {headline(group) if 'ece' in group else format(group['row_count'], ',') + ' rows'}", "bold")
        _line(group["verdict"])
    warn(report["warnings"])


def show_comparison(report: Mapping[str, Any]) -> None:
    from betahat.plots.tables import comparison_tables

    title = f"On the same {report['row_count']:,} {'outcomes' if report['source'] == 'outcomes' else 'rows'}"
    settings = [name for name in ("horizon", "above", "threshold") if report.get(name) is not None]
    _line(title + "".join(f", {name} {_shown(report[name])}" for name in settings), "bold")
    _line(report["verdict"])
    for table in comparison_tables(report):
        _show_table(table, keeps_case=True)
    for group in report.get("subgroups", ()):
        _line("")
        name = "(missing)" if group["group"] is None else as_text(group["group"])
        _line(f"{name}: {group['row_count']:,} rows", "bold")
        _line(group["verdict"])
    warn(report["warnings"])


def show_scorecard(card: Mapping[str, Any]) -> None:
    risk = as_text(card["positive_class"])
    _line(f"{card['model']}:{card['version']}: more points mean a lower risk of {risk}", "bold")
    _line(f"Start from {card['base_points']:.1f} points, and add those of one bin of each feature")
    rows = [
        [
            row["feature"],
            row["bin"],
            row["count"] and round(row["count"]),
            row["event_rate"],
            row["weight_of_evidence"],
            f"{row['points']:+.1f}",
        ]
        for row in card["rows"]
    ]
    _table(["feature", "bin", "rows", "event rate", "weight of evidence", "points"], rows, 2)
    _table(["feature", "information value"], card["information_value"].items())
    warn(card["warnings"])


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
    _table([*names, "rows"], rows, len(names))


def show_predictions(answer: Any) -> None:
    """Show the first rows, and as many columns as the screen has room for."""
    heads, rows = ["row", *answer.column_names], []
    for index, row in enumerate(answer.slice(0, _MOST_ROWS).to_pylist()):
        # Ids and whole labels are not figures, to be rounded or grouped.
        names = {name for name, cell in row.items() if cell is not None and (name == "id" or isinstance(cell, int))}
        rows.append([index, *(as_text(cell) if name in names else cell for name, cell in row.items())])
    count = max(2, _fitting_columns(heads, rows))
    _table(heads[:count], [row[:count] for row in rows], 0)
    if (len(rows), count) != (answer.num_rows, len(heads)):
        tell(f"This is part of {answer.num_rows:,} × {answer.num_columns:,} cells; --output or a pipe gets them all")


def _console(stderr: bool = False) -> Console:
    """Make a console that breaks no line in a pipe or a file."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNBOUNDED
    return console


def _shown(value: Any) -> str:
    """Write a figure to four digits or so. Pass a label or an id through `as_text` first, to keep it whole."""
    if value is None or isinstance(value, float):
        return typeable(figure(value, _DIGITS))
    if isinstance(value, list):
        return typeable(interval(value, _DIGITS))
    return f"{value:,}" if type(value) is int else printable(as_text(value))


def _line(text: str, style: str = "") -> None:
    _print(Text(printable(text), style))


def _print(*parts: RenderableType) -> None:
    with (console := _console()).capture() as captured:
        for part in parts:
            console.print(part)
    show(captured.get())


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]], names: int = 1) -> None:
    """Print a table whose first `names` columns are set to the left. A cell is folded, and never cut."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, head in enumerate(heads):
        grid.add_column(Text(printable(head)), justify="left" if index < names else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_shown(cell)) for cell in row))
    _print("", grid)


def _fitting_columns(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> int:
    """Count the first columns of a table that the screen holds with no folding."""
    widths = (max(cell_len(_shown(cell)) for cell in column) + 2 for column in zip(heads, *rows, strict=True))
    room = _console().width
    return sum(end <= room for end in accumulate(widths))


def warn(warnings: Iterable[Any]) -> None:
    """Print warnings on standard error, where a pipe does not hide them."""
    for warning in warnings:
        _console(stderr=True).print(Text(printable(f"Warning ({warning['code']}): {warning['message']}"), "yellow"))


@contextmanager
def progress_bar(stage: str, known: bool = True) -> Iterator[Progress]:
    """Show a bar on a terminal while the block runs. It pulses where the share that is done is not `known`."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description:<12}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(stage, total=1 if known else None)
        yield lambda share, stage: bar.update(task, completed=share, description=printable(stage))
