"""The ROC curve, and precision against recall."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from betahat.plots.options import ClassOptions
from betahat.plots.rankings import area, base_rate, chosen, rates
from betahat.plots.sheet import Sheet
from betahat.plots.style import BLUE, GUIDE, ORANGE, PALE, SERIES, marks, percent_ticks
from betahat.plots.subject import Subject
from betahat.rounding import decimals, percent
from betahat_models.core.arrays import Floats
from betahat_models.plot_data.content import Ranking

_WEAKEST = 3
_PIECES = 8
_DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1, 1.5, 1)), (0, (3, 2.5)), (0, (8, 1.5)))


def roc(subject: Subject, options: ClassOptions) -> bytes:
    sheet, rankings, metrics = Sheet(), chosen(subject, options.positive_class), subject.metrics
    axes, name = _square(sheet), subject.class_name(rankings[0].place) if len(rankings) == 1 else "the class"
    note = _curves(sheet, axes, subject, rankings, rates, lambda each: f", AUC ≈ {area(each):.3f}")
    axes.plot([0, 1], [0, 1], **GUIDE)
    sheet.key("Chance", **GUIDE)
    if (counts := _at_threshold(subject, rankings[0])) is not None:
        found, missed, false, spared = counts
        _mark(sheet, axes, subject, false / (false + spared), found / (found + missed))
    axes.set(xlabel="False positive rate: share of the rest that is flagged", ylabel="True positive rate")
    if subject.state.outcome.positive is None and len(rankings) == 1:
        figure = f"AUC ≈ {area(rankings[0]):.3f}"
    else:
        figure = f"{'Mean ' * (len(rankings) > 1)}AUC {decimals(metrics['auc'])}"
        figure += " ({} to {})".format(*map(decimals, metrics["auc_interval"])) if metrics["auc_interval"] else ""
    note = f"Each point is a threshold on the probability of {name}. The nearer the top left, the better.{note}"
    return sheet.svg(subject.title("ROC curve"), [figure, subject.rows(subject.scores.row_count)], note)


def precision_recall(subject: Subject, options: ClassOptions) -> bytes:
    sheet, rankings = Sheet(), chosen(subject, options.positive_class)
    axes, name = _square(sheet), subject.class_name(rankings[0].place) if len(rankings) == 1 else "the class"
    note = _curves(sheet, axes, subject, rankings, _precisions, lambda each: "")
    if len(rankings) == 1:
        axes.axhline(base_rate(rankings[0]), **GUIDE)
        sheet.key(f"Chance: {percent(base_rate(rankings[0]))}", **GUIDE)
    if (counts := _at_threshold(subject, rankings[0])) is not None and counts[0] + counts[2]:
        found, missed, false, _ = counts
        _mark(sheet, axes, subject, found / (found + missed), found / (found + false))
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
    """Between two thresholds it is the counts that run straight, and precision then follows a curve."""
    steps = np.arange(0, len(ranking.events) * _PIECES + 1) / _PIECES
    events, others = (np.interp(steps, range(len(own)), own[::-1]) for own in ranking.above())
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
    """Draws and names them, and gives what the note must add."""
    if len(rankings) == 1:
        axes.plot(*points(rankings[0]), color=BLUE, zorder=3)
        sheet.key(f"{subject.class_name(rankings[0].place, 22)} against the rest", color=BLUE)
        return ""
    many, count = len(rankings) > len(SERIES), len(subject.state.outcome.classes)
    named = sorted(rankings, key=area)[:_WEAKEST] if many else rankings
    for ranking, (colour, _), dashes in zip(named, SERIES, _DASHES, strict=False):
        (line,) = axes.plot(*points(ranking), color=colour, linestyle=dashes, zorder=3)
        sheet.key(subject.class_name(ranking.place, 18) + figure(ranking), line)
    if not many:
        return " Each class is set against all the others."
    for ranking in sorted(rankings, key=area)[_WEAKEST:]:
        axes.plot(*points(ranking), color=PALE, linewidth=0.9)
    sheet.key(f"{len(rankings) - _WEAKEST} more classes", color=PALE, linewidth=0.9)
    some = "" if len(rankings) == count else f" Of the {count:,} classes, {len(rankings)} are drawn."
    return f" The {_WEAKEST} classes of lowest AUC are named, and positive_class picks any one.{some}"


def _at_threshold(subject: Subject, ranking: Ranking) -> tuple[float, float, float, float] | None:
    """The class's rows that were found and missed, and the rest that were flagged and spared."""
    if subject.state.threshold is None:
        return None
    confusion, own = subject.metrics["confusion"], ranking.place
    counts = confusion[own][own], confusion[own][1 - own], confusion[1 - own][own], confusion[1 - own][1 - own]
    return counts if counts[0] + counts[1] and counts[2] + counts[3] else None


def _mark(sheet: Sheet, axes: Axes, subject: Subject, x: float, y: float) -> None:
    (point,) = axes.plot(x, y, **marks(ORANGE, "D", 8))
    sheet.key(f"The model's threshold, {percent(subject.state.threshold)}", point)
