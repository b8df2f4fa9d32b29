"""How well a classifier ranks the rows: ROC curves, precision against recall, and each class's scores."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from betahat.plots.options import ClassOptions
from betahat.plots.sheet import LEFT, RIGHT, TALL, Sheet, width_of
from betahat.plots.style import BLUE, GUIDE, ORANGE, PALE, SERIES, SETTING, marks, outlined, percent_ticks, swatch
from betahat.plots.subject import Subject
from betahat.rounding import decimals, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import OptionError, quote
from betahat_models.families.losses import expit
from betahat_models.plot_data.content import MOST_CLASSES, MOST_RANKED, Ranking
from betahat_models.schema.outcome import class_index
from betahat_models.tables import Cell


def chosen(subject: Subject, wanted: Cell | None) -> list[Ranking]:
    """The ranking of the wanted class, or else all. A class with no rows, or with every row, has no curve."""
    rankings = list(subject.scores.rankings)
    outcome = subject.state.outcome
    if wanted is not None:
        index = class_index(outcome.classes, wanted, "positive_class")
        if outcome.positive is not None and index != outcome.positive:
            rankings = [rankings[0].opposite()]
        if not (rankings := [each for each in rankings if each.place == index]):
            detail = f"curves are kept for the {MOST_RANKED} commonest classes, and {quote(wanted)} is not among them"
            raise OptionError("plot_not_applicable", detail)
    if not (rankings := [each for each in rankings if each.events.any() and each.others.any()]):
        detail = "it takes held-out rows both of the class and of the rest; fit again with more rows, or with folds"
        raise OptionError("plot_not_applicable", detail)
    return rankings


def base_rate(ranking: Ranking) -> float:
    return float(ranking.events.sum() / (ranking.events.sum() + ranking.others.sum()))


def rates(ranking: Ranking) -> tuple[Floats, Floats]:
    """The false and the true positive rates, from 0 to 1."""
    events, others = ranking.above()
    return others[::-1] / others[0], events[::-1] / events[0]


def area(ranking: Ranking) -> float:
    false, true = rates(ranking)
    return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)


_WEAKEST = 3
_PIECES = 8
_DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1, 1.5, 1)), (0, (3, 2.5)), (0, (8, 1.5)))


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
    percent_ticks(axes.xaxis)
    percent_ticks(axes.yaxis)
    return axes


def _precisions(ranking: Ranking) -> tuple[Floats, Floats]:
    """Recall and precision. Between two thresholds the counts run straight, so precision follows a curve."""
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
        sheet.key(f"{subject.class_name(rankings[0].place, 22)} against the rest", color=BLUE)
        return ""
    many = len(rankings) > len(SERIES)
    count = len(subject.state.outcome.classes)
    named = sorted(rankings, key=area)[:_WEAKEST] if many else rankings
    for ranking, (colour, _), dashes in zip(named, SERIES, _DASHES, strict=False):
        (line,) = axes.plot(*points(ranking), color=colour, linestyle=dashes, zorder=3)
        sheet.key(subject.class_name(ranking.place, 18) + figure(ranking), line)
    if not many:
        return " Each class is set against all the others."
    for ranking in sorted(rankings, key=area)[_WEAKEST:]:
        axes.plot(*points(ranking), color=PALE, linewidth=0.9)
    sheet.key(f"{len(rankings) - _WEAKEST} more classes", color=PALE, linewidth=0.9)
    omitted = "" if len(rankings) == count else f" Of the {count:,} classes, {len(rankings)} are drawn."
    return f" The {_WEAKEST} classes of lowest AUC are named, and positive_class picks any one.{omitted}"


def _at_threshold(subject: Subject, ranking: Ranking) -> tuple[float, float, float, float] | None:
    """The class's rows that were found and missed, and the rest that were flagged and spared."""
    if subject.state.threshold is None:
        return None
    confusion = subject.metrics["confusion"]
    row = ranking.place
    counts = confusion[row][row], confusion[row][1 - row], confusion[1 - row][row], confusion[1 - row][1 - row]
    return counts if counts[0] + counts[1] and counts[2] + counts[3] else None


def _mark(sheet: Sheet, axes: Axes, subject: Subject, x: float, y: float) -> None:
    (point,) = axes.plot(x, y, **marks(ORANGE, "D", 8))
    sheet.key(f"The model's threshold, {percent(subject.state.threshold)}", point)


_ROUND = (1e-2, 1e-4, 1e-6, 1e-1, 1e-3, 1e-5, 0.3, 0.03, 0.2, 0.05, 0.02, 0.4, 3e-3, 3e-4)
"""Probabilities worth a tick, the roundest first."""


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
        percent_ticks(axes.yaxis, 6 if alone else 2)
        _probability_ticks(axes, low, high)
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
        note += f" These are the {len(shown)} commonest classes; positive_class picks any one."
    return sheet.svg(subject.title("Scores by class"), [subject.rows(subject.scores.row_count)], note)


def _shares(ranking: Ranking, weights: Floats) -> Floats:
    """The share of rows in each bin. An edge is a threshold, unless under three rows lay since the last."""
    edges = ranking.axis.edges
    thresholds = ranking.thresholds
    ends = min(edges[0], thresholds.min(initial=np.inf) - 1e-9), max(edges[-1], thresholds.max(initial=-np.inf) + 1e-9)
    reached = np.append(0, np.cumsum(weights)) / weights.sum()
    # The thresholds were rounded upwards from the edges.
    below = np.interp(edges[1:-1] + ranking.axis.step / 100, [ends[0], *thresholds, ends[1]], reached)
    return np.asarray(np.diff(below, prepend=0, append=1))


def _probability_ticks(axes: Axes, low: float, high: float) -> None:
    inch = (high - low) / (RIGHT - LEFT)
    ticks = dict[float, float]()
    fine = [float(f"{share:.3g}") for share in expit(np.linspace(low, high, 7)[1:-1])]

    def reach(share: float) -> float:
        return (width_of(percent(share, 6), 9) / 2 + 0.08) * inch

    for tries in ([0.5, *(each for share in _ROUND for each in (share, 1 - share))], fine):
        for share in tries if len(ticks) < 3 else ():
            log_odds = math.log(share / (1 - share)) if 0 < share < 1 else math.inf
            if low <= log_odds <= high and all(
                abs(log_odds - other) >= reach(share) + reach(other_share) for other, other_share in ticks.items()
            ):
                ticks[log_odds] = share
    axes.set_xticks(list(ticks), [percent(share, 6) for share in ticks.values()])
    axes.set_xlim(low - 0.02 * (high - low), high + 0.02 * (high - low))
