"""What each threshold would cost, and what it would gain: Vickers and Elkin's decision curve."""

import numpy as np
from matplotlib.axes import Axes

from betahat.plots.rankings import base_rate, chosen
from betahat.plots.sheet import Sheet
from betahat.plots.style import BLUE, GUIDE, LEVEL, ORANGE, SETTING, marks, percent_ticks, round_ticks
from betahat.plots.subject import Subject
from betahat.rounding import figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.families.losses import expit
from betahat_models.options.scoring import DecisionOptions
from betahat_models.plot_data.content import Ranking


def by_threshold(ranking: Ranking) -> tuple[Floats, Floats, Floats]:
    """Thresholds from 0 to 1, and the shares of all rows that each flags rightly and wrongly."""
    events, others = ranking.above()
    total = events[0] + others[0]
    return np.concatenate([[0], expit(ranking.thresholds), [1]]), events / total, others / total


def cost(subject: Subject, options: DecisionOptions) -> bytes:
    subject.state.outcome.confirm_positive(options.positive_class)
    sheet, (ranking,), threshold = Sheet(), chosen(subject, None), subject.state.cutoff(options) or 0.0
    (thresholds, found, false), rate, name = (
        by_threshold(ranking),
        base_rate(ranking),
        subject.class_name(ranking.place),
    )
    implied = (1 - threshold) / threshold if 1e-100 < threshold < 1 else 1.0
    false_cost, miss_cost = options.false_positive_cost or 1.0, options.false_negative_cost or implied
    costs = false_cost * false + miss_cost * (rate - found)
    # Of thresholds that cost the same, the nearest to the one in force.
    axes, best = sheet.panel(), np.where(costs > costs.min() * (1 + 1e-9), 2, np.abs(thresholds - threshold)).argmin()
    sheet.key("The model", *axes.plot(thresholds, costs, color=BLUE, zorder=3))
    top = max(2 * min(costs[0], costs[-1]), 1.2 * np.interp(threshold, thresholds, costs), 1e-200)
    for words, level, style in (("Flag all", costs[0], GUIDE), ("Flag none", costs[-1], LEVEL)):
        if level <= top:
            sheet.key(words, axes.axhline(level, **style))
    sheet.key("Least on these rows", *axes.plot(thresholds[best], costs[best], **marks(ORANGE, "D", 8), clip_on=False))
    _frame(sheet, axes, name, max(_reach(thresholds, found), min(1.25 * threshold, 1)), threshold)
    axes.set(ylim=(0, min(top, 1.08 * max(costs.max(), 1e-200))), ylabel="Mean cost of a row")
    figures = [
        f"Least {figure(costs[best])}, at {percent(thresholds[best], 2)}",
        subject.rows(subject.scores.row_count),
    ]
    note = f"A false {name} costs {figure(false_cost)}, and a missed one {figure(miss_cost)}"
    if options.false_positive_cost is None:
        note += "; false_positive_cost and false_negative_cost set others"
    note += ". The least on these rows is partly luck: for true probabilities, the best threshold is that of the costs."
    return sheet.svg(subject.title("Cost by threshold"), figures, note + subject.weighting)


def net_benefit(subject: Subject, options: DecisionOptions) -> bytes:
    subject.state.outcome.confirm_positive(options.positive_class)
    sheet, (ranking,), threshold = Sheet(), chosen(subject, None), subject.state.cutoff(options) or 0.0
    (thresholds, found, false), rate, name = (
        by_threshold(ranking),
        base_rate(ranking),
        subject.class_name(ranking.place),
    )
    axes, reach = sheet.panel(), _reach(thresholds, found)
    thresholds, found, false = (own[thresholds < 0.9995] for own in (thresholds, found, false))
    benefits, everywhere = found - false * thresholds / (1 - thresholds), np.linspace(0, min(2 * rate, 0.9995), 100)
    sheet.key("The model", *axes.plot(thresholds, benefits, color=BLUE, zorder=3))
    sheet.key("Flag all", *axes.plot(everywhere, rate - (1 - rate) * everywhere / (1 - everywhere), **GUIDE))
    sheet.key("Flag none", axes.axhline(0, **LEVEL))
    _frame(sheet, axes, name, reach, threshold)
    axes.set(ylim=(-0.2 * rate, 1.08 * rate), ylabel="Net benefit for each row")
    note = (
        f"Net benefit is the share of rows rightly flagged as {name}, less the share wrongly flagged times the odds of "
        "the threshold. The model is worth using where it lies above both other lines."
    )
    figures = [f"At most {figure(rate)}, the base rate", subject.rows(subject.scores.row_count)]
    return sheet.svg(subject.title("Net benefit"), figures, note + subject.weighting)


def _reach(thresholds: Floats, found: Floats) -> float:
    """For a rare event, the thresholds that find more than a few of them are all low."""
    last = thresholds[np.argmax(found <= 0.05 * found[0])]
    return next((end for end in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if last <= 0.8 * end), 1.0)


def _frame(sheet: Sheet, axes: Axes, name: str, reach: float, threshold: float) -> None:
    if threshold <= reach:
        sheet.key(f"Threshold, {percent(threshold)}", axes.axvline(threshold, **SETTING))
    axes.set(xlim=(0, reach), xlabel=f"Threshold on the probability of {name}")
    percent_ticks(axes.xaxis)
    round_ticks(axes.yaxis)
