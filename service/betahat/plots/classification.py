"""A classifier's plots: how well it ranks the rows, and what each threshold would cost and gain (Vickers and Elkin)."""

import math
from collections.abc import Callable
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from betahat.plots import ticks
from betahat.plots.options import ClassOptions
from betahat.plots.sheet import TALL, Sheet, colour_bar, named_grid
from betahat.plots.style import (
    BLUE,
    DASHES,
    GUIDE,
    INK,
    LEVEL,
    ORANGE,
    PALE,
    RISING,
    SERIES,
    SETTING,
    Style,
    class_styles,
    marks,
    outlined,
    swatch,
)
from betahat.plots.subject import Subject
from betahat.plots.wording import class_names
from betahat.rounding import decimals, figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import Options
from betahat_models.core.errors import OptionError
from betahat_models.evaluation import ranking as ranking_metrics
from betahat_models.families.losses import expit
from betahat_models.options import DecisionOptions
from betahat_models.plot_data.building import scores_of
from betahat_models.plot_data.content import MOST_CLASSES, Ranking
from betahat_models.schema.outcome import class_index
from betahat_models.tables import Cell


def chosen(subject: Subject, wanted: Cell | None) -> list[Ranking]:
    """Pick the ranking of the wanted class, or else all. A class with no rows, or with every row, has no curve."""
    rankings = list(subject.scores.rankings)
    outcome = subject.state.outcome
    if wanted is not None:
        index = class_index(outcome.classes, wanted, "positive_class")
        if outcome.positive is not None and index != outcome.positive:
            rankings = [rankings[0].opposite()]
        rankings = [each for each in rankings if each.place == index] or list(scores_of(subject.state, index).rankings)
    if not (rankings := [each for each in rankings if each.events.any() and each.others.any()]):
        detail = "it takes held-out rows both of the class and of the rest; fit again with more rows, or with folds"
        raise OptionError("plot_not_applicable", detail)
    return rankings


def base_rate(ranking: Ranking) -> float:
    return float(ranking.events.sum() / (ranking.events.sum() + ranking.others.sum()))


def rates(ranking: Ranking) -> tuple[Floats, Floats]:
    """Return the false and the true positive rates, from 0 to 1."""
    events, others = ranking.above()
    return others[::-1] / others[0], events[::-1] / events[0]


def area(ranking: Ranking) -> float:
    false, true = rates(ranking)
    return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)


_WEAKEST = 3
_PIECES = 8


def roc(subject: Subject, options: ClassOptions) -> bytes:
    sheet = Sheet()
    rankings = chosen(subject, options.positive_class)
    metrics = subject.metrics
    axes = _square(sheet)
    name = subject.class_name(rankings[0].place) if len(rankings) == 1 else "the class"
    note = _curves(sheet, axes, subject, rankings, rates, lambda each: f", AUC ≈ {area(each):.3f}")
    axes.plot([0, 1], [0, 1], **GUIDE)
    sheet.key("Chance", **GUIDE)
    if (counts := _at_threshold(subject, rankings[0])) is not None:
        hits, missed, false, spared = counts
        _mark(sheet, axes, subject, false / (false + spared), hits / (hits + missed))
    axes.set(xlabel="False positive rate: share of the rest that is flagged", ylabel="True positive rate")
    if subject.state.outcome.positive is None and len(rankings) == 1:
        figure = f"AUC ≈ {area(rankings[0]):.3f}"
    else:
        figure = f"{'Mean ' * (len(rankings) > 1)}AUC {decimals(metrics['auc'])}"
        figure += " ({} to {})".format(*map(decimals, metrics["auc_interval"])) if metrics["auc_interval"] else ""
    note = f"Each point is a threshold on the probability of {name}. The nearer the top left, the better.{note}"
    return sheet.svg(subject.title("ROC curve"), [figure, subject.rows(subject.scores.row_count)], note)


def precision_recall(subject: Subject, options: ClassOptions) -> bytes:
    sheet = Sheet()
    rankings = chosen(subject, options.positive_class)
    axes = _square(sheet)
    name = subject.class_name(rankings[0].place) if len(rankings) == 1 else "the class"
    note = _curves(sheet, axes, subject, rankings, _precisions, lambda each: "")
    if len(rankings) == 1:
        axes.axhline(base_rate(rankings[0]), **GUIDE)
        sheet.key(f"Chance: {percent(base_rate(rankings[0]))}", **GUIDE)
    if (counts := _at_threshold(subject, rankings[0])) is not None and counts[0] + counts[2]:
        hits, missed, false, _ = counts
        _mark(sheet, axes, subject, hits / (hits + missed), hits / (hits + false))
    axes.set(xlabel="Recall: share of the class that is found", ylabel="Precision: share of flags that are right")
    figures = [subject.rows(subject.scores.row_count)]
    if len(rankings) > 1 or rankings[0].place == subject.state.outcome.positive:
        which = "Mean average" if len(rankings) > 1 else "Average"
        figures.insert(0, f"{which} precision {decimals(subject.metrics['average_precision'])}")
    note = f"Each point is a threshold on the probability of {name}. The nearer the top right, the better.{note}"
    return sheet.svg(subject.title("Precision and recall"), figures, note + subject.weighting)


def _square(sheet: Sheet) -> Axes:
    axes = sheet.panel()
    axes.set(xlim=(-0.015, 1.015), ylim=(-0.025, 1.025))
    ticks.percentages(axes.xaxis)
    ticks.percentages(axes.yaxis)
    return axes


def _precisions(ranking: Ranking) -> tuple[Floats, Floats]:
    """Return recall and precision. Between two thresholds the counts run straight, so precision follows a curve."""
    steps = np.arange(0, len(ranking.events) * _PIECES + 1) / _PIECES
    events, others = (np.interp(steps, range(len(counts)), counts[::-1]) for counts in ranking.above())
    events, others = events[events + others > 0], others[events + others > 0]
    precisions = events / (events + others)
    return np.append(0, events / events[-1]), np.append(precisions[0], precisions)


def _curves(
    sheet: Sheet,
    axes: Axes,
    subject: Subject,
    rankings: list[Ranking],
    points: Callable[[Ranking], tuple[Floats, Floats]],
    figure: Callable[[Ranking], str],
) -> str:
    """Draw and name the curves, and return what the note must add."""
    if len(rankings) == 1:
        axes.plot(*points(rankings[0]), color=BLUE, zorder=3)
        sheet.key(f"{subject.class_name(rankings[0].place)} against the rest", color=BLUE)
        return ""
    many = len(rankings) > len(SERIES)
    count = len(subject.state.outcome.classes)
    named = sorted(rankings, key=area)[:_WEAKEST] if many else rankings
    styles = class_styles([ranking.place for ranking in named], count)
    for ranking, (colour, _), dashes in zip(named, styles.values(), cycle(DASHES), strict=False):
        (line,) = axes.plot(*points(ranking), color=colour, linestyle=dashes, zorder=3)
        sheet.key(subject.class_name(ranking.place, 24) + figure(ranking), line)
    if not many:
        return " Each class is set against all the others."
    for ranking in sorted(rankings, key=area)[_WEAKEST:]:
        axes.plot(*points(ranking), color=PALE, linewidth=0.9)
    sheet.key(f"{len(rankings) - _WEAKEST} more classes", color=PALE, linewidth=0.9)
    omitted = "" if len(rankings) == count else f" Of the {count:,} classes, {len(rankings)} are drawn."
    return f" The {_WEAKEST} classes of lowest AUC are named, and any one can be drawn alone.{omitted}"


def _at_threshold(subject: Subject, ranking: Ranking) -> tuple[float, float, float, float] | None:
    """Count the class's rows that were found and missed, and the rest that were flagged and spared."""
    if subject.state.threshold is None:
        return None
    confusion = subject.metrics["confusion"]
    row = ranking.place
    counts = confusion[row][row], confusion[row][1 - row], confusion[1 - row][row], confusion[1 - row][1 - row]
    return counts if counts[0] + counts[1] and counts[2] + counts[3] else None


def _mark(sheet: Sheet, axes: Axes, subject: Subject, x: float, y: float) -> None:
    (point,) = axes.plot(x, y, **marks(ORANGE, "D", 8))
    sheet.key(f"The model's threshold, {percent(subject.state.threshold)}", point)


def score_density(subject: Subject, options: ClassOptions) -> bytes:
    sheet = Sheet()
    rankings = chosen(subject, options.positive_class)
    outcome = subject.state.outcome
    shown = sorted(sorted(rankings, key=lambda each: -each.events.sum())[:MOST_CLASSES], key=lambda each: each.place)
    alone = len(shown) == 1
    height = TALL if len(shown) == 1 else 0.85
    low, high = min(each.axis.start for each in shown), max(each.axis.edges[-1] for each in shown)
    for row, ranking in enumerate(shown):
        axes = sheet.panel(height, (height + 0.32) * row + 0.12 * (not alone))
        for weights, colour in ((ranking.others, BLUE), (ranking.events, ORANGE)):
            outlined(axes, _shares(ranking, weights), ranking.axis.edges, colour)
        ticks.percentages(axes.yaxis, 6 if alone else 2)
        ticks.of_log_odds(axes, low, high)
        axes.tick_params(labelbottom=ranking is shown[-1])
        if not alone:
            axes.set_title(subject.class_name(ranking.place), loc="left", size=9, pad=4)
    name = subject.class_name(shown[0].place) if alone else "the class"
    rest = "the rest" if outcome.positive is None else subject.class_name(1 - shown[0].place)
    sheet.key(f"Rows of {rest}", swatch(BLUE))
    sheet.key(f"Rows of {name}", swatch(ORANGE))
    if (threshold := subject.state.threshold) is not None and 0 < threshold < 1:
        threshold = threshold if shown[0].place == outcome.positive else 1 - threshold
        if low < (log_odds := math.log(max(threshold, 1e-300) / max(1 - threshold, 1e-300))) < high:
            sheet.key(f"Threshold, {percent(threshold)}", axes.axvline(log_odds, **SETTING))
    axes.set(xlabel=f"Probability of {name}, on a scale of log odds", ylabel="Share of the class's rows" * alone)
    note = "The less the two overlap, the better. The end bins take in what lies beyond."
    if not alone:
        note += " Heights are shares of each side's own rows."
    if len(shown) < len(rankings):
        note += f" These are the {len(shown)} commonest classes, and any one can be drawn alone."
    return sheet.svg(subject.title("Scores by class"), [subject.rows(subject.scores.row_count)], note)


def _shares(ranking: Ranking, weights: Floats) -> Floats:
    """Find the share of rows in each bin. An edge is a threshold, unless under three rows lay since the last."""
    edges = ranking.axis.edges
    thresholds = ranking.thresholds
    ends = min(edges[0], thresholds.min(initial=np.inf) - 1e-9), max(edges[-1], thresholds.max(initial=-np.inf) + 1e-9)
    reached = np.append(0, np.cumsum(weights)) / weights.sum()
    # The thresholds were rounded upwards from the edges.
    below = np.interp(edges[1:-1] + ranking.axis.step / 100, [ends[0], *thresholds, ends[1]], reached)
    return np.asarray(np.diff(below, prepend=0, append=1))


def by_threshold(ranking: Ranking) -> tuple[Floats, Floats, Floats]:
    """Return thresholds from 0 to 1, and the shares of all rows that each flags rightly and wrongly."""
    events, others = ranking.above()
    total = events[0] + others[0]
    return np.concatenate([[0], expit(ranking.thresholds), [1]]), events / total, others / total


def _decision(subject: Subject, options: DecisionOptions) -> tuple[Ranking, float]:
    """Return the positive class's ranking, and the threshold that the options put in force."""
    subject.state.outcome.confirm_positive(options.positive_class)
    return chosen(subject, None)[0], subject.state.cutoff(options) or 0.0


def cost(subject: Subject, options: DecisionOptions) -> bytes:
    ranking, threshold = _decision(subject, options)
    sheet = Sheet()
    thresholds, hits, false = by_threshold(ranking)
    rate = base_rate(ranking)
    name = subject.class_name(ranking.place)
    implied = (1 - threshold) / threshold if 1e-100 < threshold < 1 else 1.0
    false_cost = options.false_positive_cost or 1.0
    miss_cost = options.false_negative_cost or implied
    costs = false_cost * false + miss_cost * (rate - hits)
    axes = sheet.panel()
    # Of thresholds that cost the same, the nearest to the one in force.
    best = np.where(costs > costs.min() * (1 + 1e-9), 2, np.abs(thresholds - threshold)).argmin()
    sheet.key("The model", *axes.plot(thresholds, costs, color=BLUE, zorder=3))
    top = max(2 * min(costs[0], costs[-1]), 1.2 * np.interp(threshold, thresholds, costs), 1e-200)
    for words, level, style in (("Flag all", costs[0], GUIDE), ("Flag none", costs[-1], LEVEL)):
        if level <= top:
            sheet.key(words, axes.axhline(level, **style))
    sheet.key("Least on these rows", *axes.plot(thresholds[best], costs[best], **marks(ORANGE, "D", 8), clip_on=False))
    _frame(sheet, axes, name, max(_reach(thresholds, hits), min(1.25 * threshold, 1)), threshold)
    axes.set(ylim=(0, min(top, 1.08 * max(costs.max(), 1e-200))), ylabel="Mean cost of a row")
    least = f"Least {figure(costs[best])}, at {percent(thresholds[best], 2)}"
    note = f"A false {name} costs {figure(false_cost)}, and a missed one {figure(miss_cost)}"
    if options.false_positive_cost is None:
        note += ", which is what the threshold implies"
    note += ". The least on these rows is partly luck: for true probabilities, the best threshold is that of the costs."
    return sheet.svg(
        subject.title("Cost by threshold"), [least, subject.rows(subject.scores.row_count)], note + subject.weighting
    )


def net_benefit(subject: Subject, options: DecisionOptions) -> bytes:
    ranking, threshold = _decision(subject, options)
    sheet = Sheet()
    thresholds, hits, false = by_threshold(ranking)
    rate = base_rate(ranking)
    name = subject.class_name(ranking.place)
    axes = sheet.panel()
    reach = _reach(thresholds, hits)
    thresholds, hits, false = (values[thresholds < 0.9995] for values in (thresholds, hits, false))
    benefits = ranking_metrics.net_benefit(hits, false, thresholds)
    everywhere = np.linspace(0, min(2 * rate, 0.9995), 100)
    sheet.key("The model", *axes.plot(thresholds, benefits, color=BLUE, zorder=3))
    sheet.key("Flag all", *axes.plot(everywhere, ranking_metrics.net_benefit(rate, 1 - rate, everywhere), **GUIDE))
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
    """Find the highest threshold worth drawing. For a rare event, those that find more than a few are all low."""
    last = thresholds[np.argmax(hits <= 0.05 * hits[0])]
    return next((end for end in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if last <= 0.8 * end), 1.0)


def _frame(sheet: Sheet, axes: Axes, name: str, reach: float, threshold: float) -> None:
    if threshold <= reach:
        sheet.key(f"Threshold, {percent(threshold)}", axes.axvline(threshold, **SETTING))
    axes.set(xlim=(0, reach), xlabel=f"Threshold on the probability of {name}")
    ticks.percentages(axes.xaxis)
    ticks.numbers(axes.yaxis)


_MOST_NAMED = 30
_MOST_NUMBERED = 12
_MOST_WITH_SHARES = 5


def confusion(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    metrics = subject.metrics
    names = [name.strip("“”") for name in class_names(subject.state.report, 200)]
    counts = np.array(metrics["confusion"], dtype=float)
    note = "Colour is the share of the true class's rows."
    if len(names) > _MOST_NAMED:
        kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: _MOST_NAMED - 1])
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
    ticks.percentages(bar.ax.yaxis)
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
    """Write a count in few enough letters for its cell."""
    if len(text := figure(count)) <= (13 if classes == 2 else 6 if classes <= _MOST_WITH_SHARES else 3):
        return text
    size, suffix = next(((size, suffix) for size, suffix in ((1e6, "M"), (1e3, "k")) if count >= size), (1, ""))
    return f"{count:.0e}" if count >= 1e9 else figure(count / size, 2) + suffix
