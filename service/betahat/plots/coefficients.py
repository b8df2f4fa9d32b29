"""The largest coefficients: as points with their intervals or, for many classes, as a table of colours."""

from dataclasses import dataclass

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.ticker import MaxNLocator

from betahat.errors import ConflictError
from betahat.plots.options import CoefficientOptions
from betahat.plots.sheet import RIGHT, Sheet, colour_bar, named_grid
from betahat.plots.style import LEVEL, MUTED, SERIES, TWO_SIDED, Style, marks, round_ticks
from betahat.plots.subject import REFIT, Subject
from betahat.plots.wording import quoted
from betahat.rounding import figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import counted
from betahat_models.options.base import conflict
from betahat_models.plot_data.effects import term_scales
from betahat_models.schema.outcome import class_index
from betahat_models.tables import Cell, cell_text

_MOST_SIDE_BY_SIDE = 3
_MOST_COLUMNS = 24
_LARGEST = 1e150


@dataclass(frozen=True)
class _Table:
    terms: list[str]
    classes: list[Cell | None]
    values: Floats
    """(classes, terms, 3): the estimate, and the ends of its interval or NaN."""


def coefficients(subject: Subject, options: CoefficientOptions) -> bytes:
    assert subject.state.scorer is not None
    design = subject.state.scorer.design
    report = subject.state.report
    deviations = subject.summaries.deviations
    if options.scale == "deviation" and deviations is None:
        raise ConflictError("no_summaries", f"{REFIT} for scale=deviation, or use scale=unit")
    deviations = None if options.scale == "unit" else deviations
    count = design.width - design.intercept
    scales = np.ones(count) if deviations is None else term_scales(design, deviations)
    sheet = Sheet()
    table = _largest(subject, options, scales)
    what = _quantity(subject, table)
    has_intervals = bool(np.isfinite(table.values[:, :, 1]).any())
    below = (_points if len(table.classes) <= _MOST_SIDE_BY_SIDE else _colours)(sheet, table, what)

    shown = len(table.terms)
    figures = [counted(count, "term") if shown == count else f"The {shown} largest of {count:,} terms"]
    figures.append("Firth's method" if report["firth"] else f"penalty {figure(report['penalty'])}")
    if has_intervals and len(table.classes) <= _MOST_SIDE_BY_SIDE:
        figures.append(f"{percent(report['fit']['coverage'])} intervals")
    calibrated = subject.state.calibrator is not None and subject.state.calibrator.changes
    shrunk = not has_intervals and bool(report["penalty"])
    cut = len(_scores(subject, options.positive_class)) > _MOST_COLUMNS
    notes = [
        "A number's coefficient is for one of its own units, so sizes cannot be compared."
        if deviations is None
        else "A number's coefficient is for one standard deviation.",
        f"{REFIT} to put them on one scale." * (subject.summaries.deviations is None),
        "That of a level or a boolean is for having it."
        * any(each.type in ("text", "boolean") for each in design.schema.features),
        "A penalty draws estimates towards 0, so they have no intervals." * shrunk,
        *dict.fromkeys(term.note for term in design.terms),
        "They are from before the calibrator." * calibrated,
        f"These are the {_MOST_COLUMNS} classes with the largest." * cut,
    ]
    return sheet.svg(subject.title("Coefficients"), figures, " ".join(filter(None, notes)), below=below)


def _scores(subject: Subject, wanted: Cell | None) -> dict[int, Cell | None]:
    """The rows of the coefficients to draw, with the class of each."""
    outcome = subject.state.outcome
    reference = subject.state.report["reference_class"]
    if not outcome.family.score_per_class:
        scores: dict[int, Cell | None] = {0: None if outcome.positive is None else outcome.classes[outcome.positive]}
    else:
        scores = {row: label for row, label in enumerate(outcome.classes) if reference is None or label != reference}
    if wanted is None:
        return scores
    if not outcome.classes:
        raise conflict(f"this is a {outcome.family.name} model, which has no classes; leave out positive_class")
    label = outcome.classes[class_index(outcome.classes, wanted, "positive_class")]
    if label not in scores.values():
        raise conflict(f"{quoted(label)} has no coefficients: it is the class that the others are measured against")
    return {row: label for row, each in scores.items() if each == label}


@np.errstate(over="ignore", invalid="ignore")
def _largest(subject: Subject, options: CoefficientOptions, scales: Floats) -> _Table:
    assert subject.state.scorer is not None
    design = subject.state.scorer.design
    scores = _scores(subject, options.positive_class)
    estimates = subject.state.scorer.stated[:, design.intercept :]
    names = design.names[design.intercept :]
    sizes = np.abs(estimates[list(scores)] * scales)
    is_curve = design.by_column(lambda term: np.full(term.width, term.is_curve))[design.intercept :]
    terms = np.lexsort((-sizes.max(axis=0), is_curve))[: options.terms]
    rows = np.array(list(scores))[np.sort(np.argsort(-sizes[:, terms].max(axis=1), kind="stable")[:_MOST_COLUMNS])]
    # Two terms can have one name, such as a column "a=b" and the level b of a.
    known = {
        (coefficient["class"], coefficient["term"], coefficient["estimate"]): coefficient["interval"]
        for coefficient in subject.state.report["coefficients"]
    }

    def entry(row: int, term: int) -> list[float]:
        estimate = float(estimates[row, term])
        return [estimate, *(known.get((scores[row], names[term], estimate)) or (np.nan, np.nan))]

    values = np.array([[entry(row, term) for term in terms] for row in rows], dtype=float) * scales[terms, None]
    return _Table([names[term] for term in terms], [scores[row] for row in rows], values.clip(-_LARGEST, _LARGEST))


def _quantity(subject: Subject, table: _Table) -> str:
    reference = subject.state.report["reference_class"]
    whose = "" if (first := table.classes[0]) is None or len(table.classes) > 1 else f" of {quoted(first, 18)}"
    if reference is None:
        return f"Change in {subject.family.score_name(subject.target)}{whose}"
    return f"Change in log odds{whose} against {quoted(reference, 18)}"


def _points(sheet: Sheet, table: _Table, what: str) -> float:
    count = len(table.classes)
    right = RIGHT - 0.65 * (count == 1)
    axes = sheet.row_panel(table.terms, 0.12 + 0.09 * count, right)
    axes.axvline(0, **LEVEL)
    axes.grid(count == 1, axis="y")
    for row in range(0, len(table.terms) * (count > 1), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#F5F6F8", linewidth=0, zorder=0)
    for index, (label, (estimates, lower, upper)) in enumerate(
        zip(table.classes, table.values.swapaxes(1, 2), strict=True)
    ):
        colour, marker = SERIES[index]
        rows = np.arange(len(estimates)) + 0.8 * (index - (count - 1) / 2) / count
        if (bounded := np.isfinite(lower)).any():
            axes.hlines(rows[bounded], lower[bounded], upper[bounded], color=colour, linewidth=1.6)
        else:
            axes.barh(rows, estimates, 0.55 / count, color=colour, alpha=0.22, linewidth=0)
        (points,) = axes.plot(estimates, rows, **marks(colour, marker, 7 if count == 1 else 6))
        if count > 1 and label is not None:
            sheet.key(quoted(label, 20), points)
    for row, estimate in enumerate(table.values[0, :, 0] if count == 1 else ()):
        style: Style = {
            "xycoords": ("axes fraction", "data"),
            "textcoords": "offset points",
            "size": 8.5,
            "color": MUTED,
        }
        axes.annotate(figure(estimate), (1, row), (50, 0), ha="right", va="center", **style)
    round_ticks(axes.xaxis, 5)
    axes.set_xlabel(what)
    return 0.58


def _colours(sheet: Sheet, table: _Table, what: str) -> float:
    values = table.values[:, :, 0].T
    pitch = max(0.21, 2.2 / len(table.terms))
    most = max(np.abs(values).max(), 1e-100)
    steps = BoundaryNorm(MaxNLocator(20, symmetric=True, steps=[1, 2, 5, 10]).tick_values(-most, most), TWO_SIDED.N)
    classes = [cell_text("" if label is None else label) for label in table.classes]
    axes, cells, below = named_grid(sheet, values, table.terms, classes, pitch, cmap=TWO_SIDED, norm=steps)
    axes.set_xlabel("Class")
    bar = colour_bar(sheet, cells, min(pitch * len(values), 4.2), what)
    round_ticks(bar.ax.yaxis)
    bar.minorticks_off()
    return below
