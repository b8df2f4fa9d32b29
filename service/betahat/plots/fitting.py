"""How a fit went: the penalties that it tried, and the solver's steps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat.plots.sheet import TALL, Sheet
from betahat.plots.style import BLUE, INK, LEVEL, PALE, SERIES, SETTING, log_ticks, round_ticks
from betahat.plots.subject import REFIT, Subject
from betahat.plots.wording import label
from betahat.rounding import figure
from betahat_models.core.errors import counted
from betahat_models.options import Options
from betahat_models.plot_data.content import Paths

_LARGEST = 1e250
_MOST_MARKED = 40


def penalty_path(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    report = subject.state.report
    paths = subject.summaries.paths
    tried = sorted(
        (step["penalty"], step["loss"]) for step in report["validation"]["penalty_path"] if step["loss"] is not None
    )
    penalties, losses = np.array([pair for pair in tried if pair[0] > 0], dtype=float).clip(-_LARGEST, _LARGEST).T
    main = lowest = sheet.panel(TALL if paths is None else 1.7)
    main.plot(penalties.clip(1e-100, 1e100), losses, color=BLUE if paths is None else INK, marker="o", ms=4, lw=1.5)
    main.set(xscale="log", ylabel=f"Held-out\n{subject.family.error_name}")
    round_ticks(main.yaxis, 5)
    note = "The penalty with the least held-out loss is chosen; a stronger one, to the right, makes a simpler model."
    if paths is not None:
        main.tick_params(labelbottom=False)
        note += _coefficients(sheet, lowest := sheet.panel(2.1, 1.9, sharex=main), subject, paths)
    elif subject.summaries.profiles is None and report["network"] is None:
        note += f" {REFIT} to see the coefficients along the path."
    if report["penalty"] is not None and penalties[0] <= report["penalty"] <= penalties[-1]:
        for axes in {main: 0, lowest: 0}:
            axes.axvline(np.clip(report["penalty"], 1e-100, 1e100), **SETTING)
        sheet.key("Chosen", **SETTING)
        if report["penalty"] in (penalties[0], penalties[-1]):
            note += " The chosen penalty is at the end of those that were tried."
    log_ticks(lowest.xaxis)
    lowest.set_xlabel("Penalty")
    kind = {0: "ridge", 1: "lasso"}.get(report["l1_ratio"], f"elastic net, l1_ratio {figure(report['l1_ratio'])}")
    figures = [f"Chose {figure(report['penalty'])} of {len(penalties)} tried", kind, "losses out of sample"]
    return sheet.svg(subject.title("Penalty path"), figures, note)


def _coefficients(sheet: Sheet, axes: Axes, subject: Subject, paths: Paths) -> str:
    several = subject.family.score_per_class
    penalties = paths.penalties.clip(1e-100, 1e100)
    axes.axhline(0, **LEVEL)
    for values in paths.coefficients[len(SERIES) :]:
        axes.plot(penalties, values, color=PALE, linewidth=0.9)
    for term, score, values, (colour, marker) in zip(
        paths.terms, paths.scores, paths.coefficients, SERIES, strict=False
    ):
        (line,) = axes.plot(penalties, values, color=colour, linewidth=1.6, marker=marker, ms=4.5, markevery=3)
        sheet.key(label(term, 26) + (f", {subject.class_name(score, 12)}" if several else ""), line)
    if len(paths.terms) > len(SERIES):
        sheet.key(f"The next {len(paths.terms) - len(SERIES)}", color=PALE, linewidth=0.9)
    axes.set_ylabel("Coefficient")
    round_ticks(axes.yaxis)
    return " The coefficients are those of the first fold, and a number's is for one standard deviation."


def loss(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    fit = subject.state.report["fit"]
    values = np.array(fit["loss_by_iteration"], dtype=float).clip(-_LARGEST, _LARGEST)
    steps = np.arange(1, len(values) + 1)
    gaps = values - values.min()
    style: dict[str, Any] = {"color": BLUE, "marker": "o" if len(values) <= _MOST_MARKED else "", "ms": 5}
    above = gaps > max(1e-15 * abs(values.min()), 1e-100)
    main = lowest = sheet.panel(1.8 if above.sum() > 1 else TALL)
    main.plot(steps, values, **style)
    main.set_ylabel("Objective")
    round_ticks(main.yaxis, 5)
    main.yaxis.set_major_formatter(lambda value, _: figure(value, _digits(values)))
    note = "The objective is the mean training loss plus the penalty."
    if above.sum() > 1:
        main.tick_params(labelbottom=False)
        lowest = sheet.panel(1.4, 2.0, sharex=main)
        lowest.plot(steps[above], gaps[above].clip(max=1e100), **style)
        lowest.set(yscale="log", ylabel="Above the least")
        log_ticks(lowest.yaxis)
    if _digits(values) > 6:
        main.yaxis.set_major_formatter(lambda value, _: figure(value - values.min(), 2))
        main.set(ylabel="Objective, less its least", yticks=values.min() + gaps.max() * np.array([0, 0.5, 1]))
    if len(subject.state.report["validation"]["penalty_path"]) > 1:
        note += " This is the last fit, on all rows, which may start from a fold's answer and so have little to gain."
    round_ticks(lowest.xaxis, 8, whole=True)
    lowest.set_xlabel("Iteration")
    ending = f"{'converged' if fit['converged'] else 'NOT converged'} after {counted(len(values), 'iteration')}"
    figures = [f"Solver {fit['solver']}", ending, f"objective {figure(values[-1], 6)}"]
    return sheet.svg(subject.title("Loss by iteration"), figures, note)


def _digits(values: Any) -> int:
    """How many digits it takes to tell ticks apart."""
    return (
        int(np.log10(max(np.abs(values).max(), 1e-300) / max(np.ptp(values), 1e-17 * np.abs(values).max(), 1e-300))) + 3
    )
