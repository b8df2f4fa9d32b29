"""The distribution of the probabilities that each class was given."""

import math

import numpy as np
from matplotlib.axes import Axes

from betahat.plots.lettering import width_of
from betahat.plots.options import ClassOptions
from betahat.plots.rankings import chosen
from betahat.plots.sheet import LEFT, RIGHT, TALL, Sheet
from betahat.plots.style import BLUE, ORANGE, SETTING, outlined, percent_ticks, swatch
from betahat.plots.subject import Subject
from betahat.rounding import percent
from betahat_models.core.arrays import Floats
from betahat_models.families.losses import expit
from betahat_models.plot_data.content import MOST_CLASSES, Ranking

_ROUND = (1e-2, 1e-4, 1e-6, 1e-1, 1e-3, 1e-5, 0.3, 0.03, 0.2, 0.05, 0.02, 0.4, 3e-3, 3e-4)
"""Probabilities worth a tick, the roundest first."""


def score_density(subject: Subject, options: ClassOptions) -> bytes:
    sheet, rankings, outcome = Sheet(), chosen(subject, options.positive_class), subject.state.outcome
    shown = sorted(sorted(rankings, key=lambda each: -each.events.sum())[:MOST_CLASSES], key=lambda each: each.place)
    alone, height = len(shown) == 1, TALL if len(shown) == 1 else 0.85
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
        if low < (place := math.log(max(threshold, 1e-300) / max(1 - threshold, 1e-300))) < high:
            sheet.key(f"Threshold, {percent(threshold)}", axes.axvline(place, **SETTING))
    axes.set(xlabel=f"Probability of {name}, on a scale of log odds", ylabel="Share of the class's rows" * alone)
    note = "The less the two overlap, the better. The end bins take in what lies beyond."
    if not alone:
        note += " Heights are shares of each side's own rows."
    if len(shown) < len(rankings):
        note += f" These are the {len(shown)} commonest classes; positive_class picks any one."
    return sheet.svg(subject.title("Scores by class"), [subject.rows(subject.scores.row_count)], note)


def _shares(ranking: Ranking, weights: Floats) -> Floats:
    """An edge is one of the thresholds, unless fewer than three rows lay between it and the last."""
    edges, thresholds = ranking.axis.edges, ranking.thresholds
    ends = min(edges[0], thresholds.min(initial=np.inf) - 1e-9), max(edges[-1], thresholds.max(initial=-np.inf) + 1e-9)
    reached = np.append(0, np.cumsum(weights)) / weights.sum()
    # The thresholds were rounded upwards from the edges.
    below = np.interp(edges[1:-1] + ranking.axis.step / 100, [ends[0], *thresholds, ends[1]], reached)
    return np.asarray(np.diff(below, prepend=0, append=1))


def _probability_ticks(axes: Axes, low: float, high: float) -> None:
    inch, ticks = (high - low) / (RIGHT - LEFT), dict[float, float]()
    fine = [float(f"{share:.3g}") for share in expit(np.linspace(low, high, 7)[1:-1])]

    def reach(share: float) -> float:
        return (width_of(percent(share, 6), 9) / 2 + 0.08) * inch

    for tries in ([0.5, *(each for share in _ROUND for each in (share, 1 - share))], fine):
        for share in tries if len(ticks) < 3 else ():
            place = math.log(share / (1 - share)) if 0 < share < 1 else math.inf
            if low <= place <= high and all(
                abs(place - other) >= reach(share) + reach(own) for other, own in ticks.items()
            ):
                ticks[place] = share
    axes.set_xticks(list(ticks), [percent(share, 6) for share in ticks.values()])
    axes.set_xlim(low - 0.02 * (high - low), high + 0.02 * (high - low))
