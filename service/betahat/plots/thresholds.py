"""A classifier's decisions: its confusion matrix, and what each threshold would cost and gain (Vickers and Elkin)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from betahat.plots.rankings import base_rate, chosen
from betahat.plots.sheet import TALL, Sheet, colour_bar, named_grid
from betahat.plots.style import (
    BLUE,
    GUIDE,
    INK,
    LEVEL,
    ORANGE,
    RISING,
    SETTING,
    Style,
    marks,
    percent_ticks,
    round_ticks,
)
from betahat.plots.subject import Subject
from betahat.rounding import figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.families.losses import expit
from betahat_models.options import Options
from betahat_models.options.scoring import DecisionOptions
from betahat_models.plot_data.content import Ranking
from betahat_models.tables import cell_text


def by_threshold(ranking: Ranking) -> tuple[Floats, Floats, Floats]:
    """Thresholds from 0 to 1, and the shares of all rows that each flags rightly and wrongly."""
    events, others = ranking.above()
    total = events[0] + others[0]
    return np.concatenate([[0], expit(ranking.thresholds), [1]]), events / total, others / total


def cost(subject: Subject, options: DecisionOptions) -> bytes:
    subject.state.outcome.confirm_positive(options.positive_class)
    sheet = Sheet()
    (ranking,) = chosen(subject, None)
    threshold = subject.state.cutoff(options) or 0.0
    thresholds, hits, false = by_threshold(ranking)
    rate = base_rate(ranking)
    name = subject.class_name(ranking.place)
    implied = (1 - threshold) / threshold if 1e-100 < threshold < 1 else 1.0
    false_cost = options.false_positive_cost or 1.0
    miss_cost = options.false_negative_cost or implied
    costs = false_cost * false + miss_cost * (rate - hits)
    # Of thresholds that cost the same, the nearest to the one in force.
    axes = sheet.panel()
    best = np.where(costs > costs.min() * (1 + 1e-9), 2, np.abs(thresholds - threshold)).argmin()
    sheet.key("The model", *axes.plot(thresholds, costs, color=BLUE, zorder=3))
    top = max(2 * min(costs[0], costs[-1]), 1.2 * np.interp(threshold, thresholds, costs), 1e-200)
    for words, level, style in (("Flag all", costs[0], GUIDE), ("Flag none", costs[-1], LEVEL)):
        if level <= top:
            sheet.key(words, axes.axhline(level, **style))
    sheet.key("Least on these rows", *axes.plot(thresholds[best], costs[best], **marks(ORANGE, "D", 8), clip_on=False))
    _frame(sheet, axes, name, max(_reach(thresholds, hits), min(1.25 * threshold, 1)), threshold)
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
    sheet = Sheet()
    (ranking,) = chosen(subject, None)
    threshold = subject.state.cutoff(options) or 0.0
    thresholds, hits, false = by_threshold(ranking)
    rate = base_rate(ranking)
    name = subject.class_name(ranking.place)
    axes = sheet.panel()
    reach = _reach(thresholds, hits)
    thresholds, hits, false = (values[thresholds < 0.9995] for values in (thresholds, hits, false))
    benefits = hits - false * thresholds / (1 - thresholds)
    everywhere = np.linspace(0, min(2 * rate, 0.9995), 100)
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


def _reach(thresholds: Floats, hits: Floats) -> float:
    """The highest threshold worth drawing. For a rare event, those that find more than a few are all low."""
    last = thresholds[np.argmax(hits <= 0.05 * hits[0])]
    return next((end for end in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if last <= 0.8 * end), 1.0)


def _frame(sheet: Sheet, axes: Axes, name: str, reach: float, threshold: float) -> None:
    if threshold <= reach:
        sheet.key(f"Threshold, {percent(threshold)}", axes.axvline(threshold, **SETTING))
    axes.set(xlim=(0, reach), xlabel=f"Threshold on the probability of {name}")
    percent_ticks(axes.xaxis)
    round_ticks(axes.yaxis)


_MOST_CLASSES = 30
_MOST_NUMBERED = 12
_MOST_WITH_SHARES = 5


def confusion(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    metrics = subject.metrics
    names = list(map(cell_text, subject.state.outcome.classes))
    counts = np.array(metrics["confusion"], dtype=float)
    note = "Colour is the share of the true class's rows."
    if len(names) > _MOST_CLASSES:
        kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: _MOST_CLASSES - 1])
        members = np.eye(len(names))[kept]
        members = np.vstack([members, 1 - members.sum(axis=0)])
        note += f" The {len(kept)} commonest classes are named; the last cell includes mix-ups among the others."
        counts = members @ counts @ members.T
        names = [*(names[index] for index in kept), f"{len(names) - len(kept)} others"]
    count = len(names)
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    height = TALL if count <= _MOST_WITH_SHARES else 4.0
    steps = BoundaryNorm(np.linspace(0, 1, 21), RISING.N)
    axes, cells, below = named_grid(sheet, shares, names, names, height / count, cmap=RISING, norm=steps)
    axes.set(xlabel="Predicted class", ylabel="True class")
    bar = colour_bar(sheet, cells, height, "Share of the true class")
    percent_ticks(bar.ax.yaxis)
    bar.minorticks_off()
    roomy = count <= _MOST_WITH_SHARES
    for (row, column), value in np.ndenumerate(counts if count <= _MOST_NUMBERED else np.empty((0, 0))):
        style: Style = {"ha": "center", "va": "center", "color": "white" if shares[row, column] >= 0.55 else INK}
        if roomy:
            shift = 0.1 * count / height
            axes.text(column + 0.5, row + 0.5 - shift, _brief(value, count), size=12, weight="bold", **style)
            axes.text(column + 0.5, row + 0.5 + 1.2 * shift, percent(round(shares[row, column], 3)), size=8.5, **style)
        elif value:
            axes.text(column + 0.5, row + 0.5, _brief(value, count), size=7.5, **style)
    figures = [f"Accuracy {percent(metrics['accuracy'])}", subject.rows(metrics["row_count"])]
    if (positive := subject.state.outcome.positive) is not None:
        note += f" A row is predicted {subject.class_name(positive)} above {percent(subject.state.threshold)}."
    return sheet.svg(subject.title("Confusion matrix"), figures, note + subject.weighting, below=below)


def _brief(count: float, classes: int) -> str:
    """A count, in few enough letters for its cell."""
    if len(text := figure(count)) <= (13 if classes == 2 else 6 if classes <= _MOST_WITH_SHARES else 3):
        return text
    size, suffix = next(((size, suffix) for size, suffix in ((1e6, "M"), (1e3, "k")) if count >= size), (1, ""))
    return f"{count:.0e}" if count >= 1e9 else figure(count / size, 2) + suffix
