"""What a fit gave and how it went: its coefficients, the penalties that it tried, its steps and its residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr

from betahat.errors import ConflictError
from betahat.plots import ticks
from betahat.plots.names import labels
from betahat.plots.options import CoefficientOptions
from betahat.plots.sheet import RIGHT, TALL, Sheet, colour_bar, named_grid
from betahat.plots.style import (
    BLUE,
    INK,
    LEVEL,
    MUTED,
    ORANGE,
    SERIES,
    SETTING,
    TWO_SIDED,
    Style,
    class_styles,
    marks,
    outlined,
)
from betahat.plots.subject import REFIT, Subject
from betahat.rounding import decimals, figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import Options, conflict
from betahat_models.core.errors import counted
from betahat_models.plot_data.content import Paths, Residuals
from betahat_models.plot_data.effects import term_scales
from betahat_models.schema.outcome import class_index
from betahat_models.tables import Cell

_MOST_SIDE_BY_SIDE = 3
_MOST_COLUMNS = 24
_LARGEST = 1e150
_LARGEST_LOSS = 1e250
_MOST_MARKED = 40
_MOST_WORDS = 24
_NORMAL: Style = {"color": ORANGE, "linewidth": 1.4}


@dataclass(frozen=True)
class _Table:
    terms: list[str]
    classes: list[int | None]
    """The class of each score, if it has one."""
    values: Floats
    """(classes, terms, 3): the estimate, and the ends of its interval or NaN."""
    among: Sequence[str] = ()
    """All the terms that these were chosen from."""


def coefficients(subject: Subject, options: CoefficientOptions) -> bytes:
    assert subject.state.scorer is not None
    design = subject.state.scorer.design
    report = subject.state.report
    deviations = subject.summaries.deviations
    if options.scale == "deviation" and deviations is None:
        raise ConflictError("no_summaries", f"{subject.way_to_summaries} for scale=deviation, or use scale=unit")
    deviations = None if options.scale == "unit" else deviations
    count = design.width - design.intercept
    scales = np.ones(count) if deviations is None else term_scales(design, deviations)
    sheet = Sheet()
    table = _largest(subject, options, scales)
    has_intervals = bool(np.isfinite(table.values[:, :, 1]).any())
    below = (_points if len(table.classes) <= _MOST_SIDE_BY_SIDE else _colours)(sheet, subject, table)

    shown = len(table.terms)
    figures = [counted(count, "term") if shown == count else f"The {shown} largest of {count:,} terms"]
    fitted_by = "Firth's method" if report["firth"] else f"penalty {figure(report['penalty'])}"
    figures.append("imported" if subject.state.is_imported else fitted_by)
    if has_intervals and len(table.classes) <= _MOST_SIDE_BY_SIDE:
        figures.append(f"{percent(report['fit']['coverage'])} intervals")
    calibrated = subject.state.calibrator is not None and subject.state.calibrator.changes
    shrunk = not has_intervals and bool(report["penalty"])
    cut = len(_scores(subject, options.positive_class)) > _MOST_COLUMNS
    notes = [
        "A number's coefficient is for one of its own units, so sizes cannot be compared."
        if deviations is None
        else "A number's coefficient is for one standard deviation.",
        f"{subject.way_to_summaries} to put them on one scale." * (subject.summaries.deviations is None),
        "That of a level or a boolean is for having it."
        * any(each.type in ("text", "boolean") for each in design.schema.features),
        "A penalty draws estimates towards 0, so they have no intervals." * shrunk,
        *subject.state.term_notes,
        "Splines come last." * any(term.is_curve for term in design.terms),
        "They are from before the calibrator." * calibrated,
        f"These are the {_MOST_COLUMNS} classes with the largest." * cut,
    ]
    return sheet.svg(subject.title("Coefficients"), figures, " ".join(filter(None, notes)), below=below)


def words(subject: Subject, index: int, wanted: Cell | None) -> bytes:
    """Draw the words of a free text that raise each score most. Of a single score, half are those that lower it."""
    scorer = subject.state.scorer
    assert scorer is not None
    name = subject.features[index].name
    term, slopes, _ = next(part for part in scorer.design.word_terms(scorer.coefficients) if part[0].label == name)
    note = term.note
    if scorer.output is not None:
        slopes = slopes @ scorer.output[:, 1:].T
        note += " The hidden layer is taken to be straight, so only the order of the words means anything."
    has_scores = subject.family.score_per_class
    scores = dict(islice(_scores(subject, wanted if has_scores else None).items(), _MOST_COLUMNS))
    slopes = slopes[:, list(scores)].clip(-_LARGEST, _LARGEST)
    ranked = np.argsort(np.hstack([-slopes, slopes]) if len(scores) == 1 else -slopes, axis=0, kind="stable")
    chosen = list(dict.fromkeys(ranked[:_MOST_WORDS].ravel().tolist()))[:_MOST_WORDS]
    chosen.sort(key=lambda word: (slopes[word].argmax(), -slopes[word].max()))
    values = np.full((len(scores), len(chosen), 3), np.nan)
    values[:, :, 0] = slopes[chosen].T
    table = _Table([term.words[word] for word in chosen], list(scores.values()), values)
    sheet = Sheet()
    below = (_points if len(scores) <= _MOST_SIDE_BY_SIDE else _colours)(sheet, subject, table)
    figures = [f"The {len(chosen)} most telling of {counted(term.width, 'word')}"]
    return sheet.svg(subject.title(f"Words of {subject.feature_name(index, 60)}"), figures, note, below=below)


def _scores(subject: Subject, wanted: Cell | None) -> dict[int, int | None]:
    """Choose the rows of the coefficients to draw, with the class of each."""
    outcome = subject.state.outcome
    scores: dict[int, int | None] = {0: outcome.positive}
    if outcome.family.score_per_class:
        scores = {row: row for row in range(len(outcome.classes)) if row != _reference(subject)}
    if wanted is None:
        return scores
    if scores == {0: None}:
        raise conflict(f"this {outcome.family.name} model has no coefficients by class; leave out positive_class")
    index = class_index(outcome.classes, wanted, "positive_class")
    if index not in scores.values():
        name = subject.class_name(index)
        raise conflict(f"{name} has no coefficients: it is the class that the others are measured against")
    return {row: index for row, each in scores.items() if each == index}


def _reference(subject: Subject) -> int | None:
    reference = subject.state.report["reference_class"]
    return None if reference is None else subject.state.outcome.classes.index(reference)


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
    by_class = subject.family.score_per_class
    # Two terms can have one name, such as a column "a=b" and the level b of a.
    known = {
        (entry["class"] if by_class else None, entry["term"], entry["estimate"]): entry["interval"]
        for entry in subject.state.report["coefficients"]
    }

    def entry(row: int, term: int) -> list[float]:
        estimate = float(estimates[row, term])
        whose = subject.state.outcome.classes[row] if by_class else None
        return [estimate, *(known.get((whose, names[term], estimate)) or (np.nan, np.nan))]

    values = np.array([[entry(row, term) for term in terms] for row in rows], dtype=float) * scales[terms, None]
    return _Table(
        [names[term] for term in terms], [scores[row] for row in rows], values.clip(-_LARGEST, _LARGEST), names
    )


def _quantity(subject: Subject, table: _Table) -> str:
    reference = _reference(subject)
    whose = ""
    if (first := table.classes[0]) is not None and len(table.classes) == 1:
        whose = f" of {subject.class_name(first, 18)}"
    if reference is None:
        return f"Change in {subject.family.score_name(subject.target)}{whose}"
    return f"Change in log odds{whose} against {subject.class_name(reference, 18)}"


def _points(sheet: Sheet, subject: Subject, table: _Table) -> float:
    count = len(table.classes)
    right = RIGHT - 0.65 * (count == 1)
    axes = sheet.row_panel(table.terms, 0.12 + 0.09 * count, right, table.among)
    axes.axvline(0, **LEVEL)
    axes.grid(count == 1, axis="y")
    for row in range(0, len(table.terms) * (count > 1), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#F5F6F8", linewidth=0, zorder=0)
    classes = [each or 0 for each in table.classes]
    styles = class_styles(classes, len(subject.state.outcome.classes)) if count > 1 else {classes[0]: SERIES[0]}
    for index, (whose, (colour, marker)) in enumerate(styles.items()):
        estimates, lower, upper = table.values[index].T
        rows = np.arange(len(estimates)) + 0.8 * (index - (count - 1) / 2) / count
        if (bounded := np.isfinite(lower)).any():
            axes.hlines(rows[bounded], lower[bounded], upper[bounded], color=colour, linewidth=1.6)
        else:
            axes.barh(rows, estimates, 0.55 / count, color=colour, alpha=0.22, linewidth=0)
        (points,) = axes.plot(estimates, rows, **marks(colour, marker, 7 if count == 1 else 6))
        if count > 1:
            sheet.key(subject.class_name(whose, 24), points)
    for row, estimate in enumerate(table.values[0, :, 0] if count == 1 else ()):
        beside: Style = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        axes.annotate(figure(estimate), (1, row), (50, 0), ha="right", va="center", size=8.5, color=MUTED, **beside)
    ticks.numbers(axes.xaxis, 5)
    axes.set_xlabel(_quantity(subject, table))
    return 0.58


def _colours(sheet: Sheet, subject: Subject, table: _Table) -> float:
    values = table.values[:, :, 0].T
    pitch = max(0.21, 2.2 / len(table.terms))
    most = max(np.abs(values).max(), 1e-100)
    steps = BoundaryNorm(MaxNLocator(20, symmetric=True, steps=[1, 2, 5, 10]).tick_values(-most, most), TWO_SIDED.N)
    classes = [subject.class_name(index or 0, 200)[1:-1] for index in table.classes]
    axes, cells, below = named_grid(sheet, values, table.terms, classes, pitch, table.among, cmap=TWO_SIDED, norm=steps)
    axes.set_xlabel("Class")
    bar = colour_bar(sheet, cells, min(pitch * len(values), 4.2), _quantity(subject, table))
    ticks.numbers(bar.ax.yaxis)
    return below


def penalty_path(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    report = subject.state.report
    paths = subject.summaries.paths
    steps = [step for step in report["validation"]["penalty_path"] if step["loss"] is not None]
    tried = sorted((step["penalty"], step["loss"]) for step in steps if step["penalty"] > 0)
    penalties, losses = np.array(tried, dtype=float).clip(-_LARGEST_LOSS, _LARGEST_LOSS).T
    main = lowest = sheet.panel(TALL if paths is None else 1.7)
    main.plot(penalties.clip(1e-100, 1e100), losses, color=BLUE if paths is None else INK, marker="o", ms=4, lw=1.5)
    main.set(xscale="log", ylabel=f"Held-out\n{subject.family.error_name}")
    ticks.numbers(main.yaxis, 5)
    note = "The penalty with the least held-out loss is chosen; a stronger one, to the right, makes a simpler model."
    if paths is not None:
        lowest = sheet.panel_below(main, 2.1, 1.9)
        note += _paths(sheet, lowest, subject, paths)
    elif subject.summaries.profiles is None and report["network"] is None:
        note += f" {REFIT} to see the coefficients along the path."
    if report["penalty"] is not None and penalties[0] <= report["penalty"] <= penalties[-1]:
        for axes in {main: 0, lowest: 0}:
            axes.axvline(np.clip(report["penalty"], 1e-100, 1e100), **SETTING)
        sheet.key("Chosen", **SETTING)
        if report["penalty"] in (penalties[0], penalties[-1]):
            note += " The chosen penalty is at the end of those that were tried."
    ticks.powers(lowest.xaxis)
    lowest.set_xlabel("Penalty")
    kind = {0: "ridge", 1: "lasso"}.get(report["l1_ratio"], f"elastic net, l1_ratio {figure(report['l1_ratio'])}")
    figures = [f"Chose {figure(report['penalty'])} of {len(penalties)} tried", kind, "losses out of sample"]
    return sheet.svg(subject.title("Penalty path"), figures, note)


def _paths(sheet: Sheet, axes: Axes, subject: Subject, paths: Paths) -> str:
    assert subject.state.scorer is not None
    several = subject.family.score_per_class
    penalties = paths.penalties.clip(1e-100, 1e100)
    axes.axhline(0, **LEVEL)
    names = labels(paths.terms, 34, among=subject.state.scorer.design.names)
    named = zip(paths.terms, paths.scores, paths.coefficients, SERIES, strict=False)
    for term, score, values, (colour, marker) in named:
        (line,) = axes.plot(penalties, values, color=colour, linewidth=1.6, marker=marker, ms=4.5, markevery=3)
        sheet.key(names[term] + (f", {subject.class_name(score, 18)}" if several else ""), line)
    axes.set_ylabel("Coefficient")
    ticks.numbers(axes.yaxis)
    return " The coefficients are those of the first fold, and a number's is for one standard deviation."


def loss(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    fit = subject.state.report["fit"]
    values = np.array(fit["loss_by_iteration"], dtype=float).clip(-_LARGEST_LOSS, _LARGEST_LOSS)
    steps = np.arange(1, len(values) + 1)
    gaps = values - values.min()
    style: Style = {"color": BLUE, "marker": "o" if len(values) <= _MOST_MARKED else "", "ms": 5}
    above = gaps > max(1e-15 * abs(values.min()), 1e-100)
    main = lowest = sheet.panel(1.8 if above.sum() > 1 else TALL)
    main.plot(steps, values, **style)
    main.set_ylabel("Objective")
    ticks.numbers(main.yaxis, 5)
    main.yaxis.set_major_formatter(lambda value, _: figure(value, _digits(values)))
    note = "The objective is the mean training loss plus the penalty."
    if above.sum() > 1:
        lowest = sheet.panel_below(main, 1.4, 2.0)
        lowest.plot(steps[above], gaps[above].clip(max=1e100), **style)
        lowest.set(yscale="log", ylabel="Above the least")
        ticks.powers(lowest.yaxis)
    if _digits(values) > 6:
        main.yaxis.set_major_formatter(lambda value, _: figure(value - values.min(), 2))
        main.set(ylabel="Objective, less its least", yticks=values.min() + gaps.max() * np.array([0, 0.5, 1]))
    if len(subject.state.report["validation"]["penalty_path"]) > 1:
        note += " This is the last fit, on all rows, which may start from a fold's answer and so have little to gain."
    ticks.numbers(lowest.xaxis, 8, whole=True)
    lowest.set_xlabel("Iteration")
    ending = f"{'converged' if fit['converged'] else 'NOT converged'} after {counted(len(values), 'iteration')}"
    figures = [f"Solver {fit['solver']}", ending, f"objective {figure(values[-1], 6)}"]
    return sheet.svg(subject.title("Loss by iteration"), figures, note)


def _digits(values: Any) -> int:
    """Count the digits that it takes to tell ticks apart."""
    largest = np.abs(values).max()
    return int(np.log10(max(largest, 1e-300) / max(np.ptp(values), 1e-17 * largest, 1e-300))) + 3


def residuals(subject: Subject, options: Options) -> bytes:
    """Draw a regression's held-out residuals. Only those of an additive family are expected to look normal."""
    sheet = Sheet()
    kept = subject.summaries.residuals
    assert kept is not None
    family = subject.family
    name = "Residual" if family.is_additive else "Pearson residual"
    main = sheet.panel(2.3)
    _by_prediction(sheet, main, kept)
    main.set(xlabel=f"Predicted {family.score_name(subject.target)}", ylabel=name)
    if family.has_log_link:
        ticks.of_logarithms(main)
        main.set_xlabel(f"Predicted {subject.target}, on a scale of logarithms")
    histogram = sheet.panel(1.5, 3.05, right=3.1 if family.is_additive else RIGHT)
    outlined(histogram, kept.shares, kept.axis.edges, BLUE)
    if family.is_additive:
        _beside_normal(histogram, sheet.panel(1.5, 3.05, left=4.0), kept)
        sheet.key("Normal", **_NORMAL)
    histogram.set(xlabel=name, ylabel="Rows", ylim=(0, None))
    ticks.numbers(histogram.xaxis, 4)
    ticks.percentages(histogram.yaxis, 4)
    figures = [f"RMSE {figure(subject.metrics['rmse'])}", f"R² {decimals(subject.metrics['r_squared'])}"]
    if "deviance" in subject.metrics:
        figures = [f"Mean deviance {figure(subject.metrics['deviance'])}"]
    note = (
        "A residual is the true value less the prediction. Rows are grouped by prediction: a bend in the means calls "
        "for splines, and a band that widens means that one width of interval does not suit all rows."
        if family.is_additive
        else "A residual is the true value less the prediction, over the spread that the family gives that prediction. "
        "Rows are grouped by prediction: a bend in the means calls for splines. Where most values are 0, the bands are "
        "lopsided however right the model is."
    )
    return sheet.svg(subject.title("Residuals"), [*figures, subject.rows(kept.row_count)], note)


def _by_prediction(sheet: Sheet, axes: Axes, kept: Residuals) -> None:
    predicted, means, errors, lowest, low, high, highest = kept.groups.T
    for name, lower, upper, alpha in (("Middle 80% of rows", lowest, highest, 0.13), ("Middle 50%", low, high, 0.28)):
        if len(predicted) > 1:
            axes.fill_between(predicted, lower, upper, color=BLUE, alpha=alpha, linewidth=0)
        else:
            axes.vlines(predicted, lower, upper, color=BLUE, alpha=alpha, linewidth=30)
        sheet.key(name, Patch(color=BLUE, alpha=alpha * (1.3 if alpha > 0.2 else 1), linewidth=0))
    axes.axhline(0, **LEVEL)
    axes.vlines(predicted, means - 1.96 * errors, means + 1.96 * errors, color=BLUE, linewidth=1.3)
    sheet.key("Mean, with 95% limits", *axes.plot(predicted, means, **marks(BLUE)))
    ticks.numbers(axes.xaxis)
    ticks.numbers(axes.yaxis)


def _beside_normal(histogram: Axes, quantiles: Axes, kept: Residuals) -> None:
    values = np.linspace(kept.axis.start, kept.axis.edges[-1], 100)
    half = kept.axis.step / 2
    upper, lower = (ndtr((values + side - kept.mean) / max(kept.deviation, 1e-100)) for side in (half, -half))
    histogram.plot(values, upper - lower, **_NORMAL)
    normal, observed = kept.quantiles.T
    quantiles.plot(normal, kept.mean + kept.deviation * normal, **_NORMAL)
    quantiles.plot(normal, observed, **marks(BLUE, size=3.5, mew=0))
    quantiles.set(xlabel="Normal quantile", ylabel="Residual")
    ticks.numbers(quantiles.xaxis, 6)
    ticks.numbers(quantiles.yaxis, 4)
