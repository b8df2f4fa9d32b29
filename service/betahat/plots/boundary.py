"""The model's answer over two features, with the line where its decision changes."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from betahat.plots import ticks
from betahat.plots.feature import (
    dot_areas,
    natural,
    of_shown_classes,
    quantity,
    row_figures,
    row_note,
    shown_classes,
    with_others,
)
from betahat.plots.options import BoundaryOptions
from betahat.plots.sheet import BESIDE_BAR, LEFT, RIGHT, Sheet, colour_bar, width_of
from betahat.plots.style import DOTS, INK, MUTED, PALE, RISING, SERIES, TWO_SIDED, WARMING, class_styles, marks
from betahat.plots.subject import Subject
from betahat.rounding import figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import OptionError, quote
from betahat_models.plot_data.content import MOST_PAIRED, SLOTS, Axis, Tally
from betahat_models.plot_data.effects import answers, exposure_factor
from betahat_models.tables import fold

_HEIGHT = 3.7
_SIDE, _LEAST_SIDE = 80, 16
_MOST_PRODUCTS = 4e8
_MOST_REGIONS = 60
_WIDE_RATIO = 20
"""Where means differ by more than this factor, even steps would spend all their shades on the largest."""


@dataclass(frozen=True)
class _Dots:
    x: Floats
    y: Floats
    areas: Floats
    observed: Floats


def boundary(subject: Subject, options: BoundaryOptions) -> bytes:
    subject = subject.of_class(options.positive_class)
    assert subject.state.scorer is not None
    sheet = Sheet()
    indices = _two_features(subject, options)
    outcome = subject.state.outcome
    tally, bins = _kept(subject, indices)
    several = len(outcome.classes) > 2 and subject.picked is None
    spans = [ticks.span_of(subject.features[index], axis_bins) for index, axis_bins in zip(indices, bins, strict=True)]
    # The steps of an isotonic calibrator cannot be interpolated, and would show a coarse grid.
    finest = _SIDE * (3 if subject.state.calibration["method"] == "isotonic" and len(outcome.classes) < 10 else 1)
    side = int(np.clip(np.sqrt(_MOST_PRODUCTS / subject.state.scorer.coefficients.size), _LEAST_SIDE, finest))
    x, y = np.meshgrid(*(np.linspace(*span, side) for span in spans))
    varied, note = with_others(subject, dict(zip(indices, (x.ravel(), y.ravel()), strict=True)), options.others, True)
    surface = answers(subject.state, varied).reshape(side, side, -1)
    surface *= exposure_factor(subject.state, subject.summaries.profiles, varied)

    axes = sheet.panel(_HEIGHT, right=RIGHT if several else BESIDE_BAR)
    dots = None if tally is None else _dots(subject, tally, bins)
    note = (_regions if several else _heights)(sheet, axes, subject, x, y, surface, dots) + note
    for axis, index, span in zip((axes.xaxis, axes.yaxis), indices, spans, strict=True):
        ticks.of_feature(axis, subject.features[index], span)
        axis.set_label_text(subject.feature_name(index))
    axes.set(xlim=spans[0], ylim=spans[1])
    axes.grid(False)
    note += row_note(subject, tally, "cell", f"pairs of the {MOST_PAIRED} most influential numbers")
    title = subject.title("Decision boundary" if outcome.classes else "Predictions")
    return sheet.svg(title, row_figures(subject, tally), note.strip())


def _two_features(subject: Subject, options: BoundaryOptions) -> list[int]:
    numbers = subject.varying_numbers
    if options.features is None:
        return sorted(numbers, key=lambda index: numbers[index].type == "boolean")[:2]
    indices = [subject.index_of(name, "features") for name in _two_names(subject, options.features)]
    for index in indices:
        if index not in numbers:
            detail = f"{quote(subject.features[index].name)} is not a number that varies; see the plot feature"
            raise OptionError("plot_not_applicable", detail)
    if indices[0] == indices[1]:
        raise conflict("features must name two different features")
    return indices


def _two_names(subject: Subject, items: list[str]) -> list[str]:
    """Return two features' names. A query's list is cut at every comma, so a name that has one is rejoined."""
    if len(items) == 2:
        return items
    known = [feature.name for feature in subject.features.values()]
    names = {tuple(filter(None, map(fold, name.split(",")))): name for name in known}
    pieces = tuple(map(fold, items))
    cuts = [len(first) for first in names if pieces[: len(first)] == first and pieces[len(first) :] in names]
    if len(cuts) != 1:
        raise OptionError("invalid_option", f"features must name two features, not {len(items)}")
    return [names[pieces[: cuts[0]]], names[pieces[cuts[0] :]]]


def _kept(subject: Subject, indices: list[int]) -> tuple[Tally | None, list[Axis | None]]:
    """Return the cells, numbered with the first feature's bin as the major one, and each feature's bins."""
    if (profiles := subject.summaries.profiles) is None:
        return None, [None, None]
    known = dict(zip(profiles.numbers.tolist(), range(len(profiles.numbers)), strict=True))
    first, second = (known.get(index, -1) for index in indices)
    if (tally := profiles.pair(min(first, second), max(first, second))) is None:
        return None, [profiles.axes[known[index]] if index in known else None for index in indices]
    cells = tally.cells if first < second else tally.cells % SLOTS * SLOTS + tally.cells // SLOTS
    narrowed = of_shown_classes(subject, Tally(cells, tally.weights, tally.observed, None))
    return narrowed, [profiles.coarse_axes[at] for at in (first, second)]


def _dots(subject: Subject, tally: Tally, bins: list[Axis | None]) -> _Dots | None:
    across, up = bins
    first, second = np.divmod(tally.cells, SLOTS)
    assert across is not None and up is not None
    if not (inside := (first < across.count) & (second < up.count)).any():
        return None
    width = 72 * min(0.9 * (BESIDE_BAR - LEFT) / across.count, 0.9 * _HEIGHT / up.count, 0.26)
    areas = dot_areas(tally.weights[inside], width**2, 0.18)
    observed = natural(subject, tally.observed[inside])
    return _Dots(across.middles(first[inside]), up.middles(second[inside]), areas, observed)


def _heights(
    sheet: Sheet, axes: Axes, subject: Subject, x: Floats, y: Floats, surface: Floats, dots: _Dots | None
) -> str:
    """Draw one probability, or a regression's predictions, as shades. Return the note."""
    positive = subject.focus
    threshold = subject.state.threshold
    heights = surface[:, :, 0] if positive is None else np.exp(surface[:, :, positive])
    low, high = float(heights.min()), float(heights.max())
    wide = positive is not None and low < 0.5 < high and high - low > 0.3
    margin = max(1e-6 * abs(high), 1e-100)
    span = (0, 1) if wide else (low, max(high, low + margin))
    levels = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(*span)
    if is_logarithmic := subject.family.has_log_link and high > _WIDE_RATIO * low > 0:
        levels = _rising_levels(low, high)
    colours = TWO_SIDED if wide else RISING if positive is None else WARMING
    steps = BoundaryNorm(levels, colours.N if wide else int(0.6 * colours.N), clip=True)
    axes.contourf(x, y, heights.clip(levels[0], levels[-1]), levels, cmap=colours, norm=steps)
    bar = colour_bar(sheet, ScalarMappable(steps, colours), _HEIGHT, quantity(subject))
    if is_logarithmic:
        bar.set_ticks(levels, labels=list(map(figure, levels)))
    else:
        (ticks.numbers if positive is None else ticks.percentages)(bar.ax.yaxis)
    note = ""
    if positive is not None and threshold is not None:
        threshold = threshold if positive == subject.state.outcome.positive else 1 - threshold
        if low < threshold < high:
            odds = surface[:, :, positive] - surface[:, :, 1 - positive]
            axes.contour(x, y, odds, [np.log(threshold / (1 - threshold))], colors=INK, linewidths=1.8, linestyles="-")
            sheet.key(f"Boundary, at {percent(threshold)}", color=INK, linewidth=1.8)
        else:
            note = f"No part of this plane crosses the threshold of {percent(threshold)}. "
    if dots is None:
        return note.strip()
    shades = colours(steps(dots.observed[:, 0]))
    axes.scatter(dots.x, dots.y, dots.areas, shades, edgecolors=INK, linewidths=0.7, zorder=4)
    sheet.key("Cells of rows, coloured by what was observed", **marks("white", size=8, mec=INK))
    is_all = len(subject.features) == 2 and (subject.state.has_exposure or not subject.offsets)
    note += "A larger dot is more rows."
    return note + " Where the model is right, a dot has the colour of the ground." * is_all


def _rising_levels(low: float, high: float) -> list[float]:
    """List round numbers from below `low` to above `high`, each about the same multiple of the last."""
    steps = (1, 2, 5) if high < 1e3 * low else (1,)
    powers = range(math.floor(math.log10(max(low, high / 1e12))), math.ceil(math.log10(high)) + 1)
    levels = [step * 10.0**power for power in powers for step in steps]
    return levels[max(bisect_right(levels, low) - 1, 0) : bisect_left(levels, high) + 1]


def _regions(
    sheet: Sheet, axes: Axes, subject: Subject, x: Floats, y: Floats, surface: Floats, dots: _Dots | None
) -> str:
    """Draw the likeliest of three or more classes as regions. Return the note."""
    shown = shown_classes(subject)
    count = surface.shape[2]
    areas = np.bincount(surface.argmax(axis=2).ravel(), minlength=count)
    second, first = np.partition(surface, -2, axis=2)[:, :, -2:].transpose(2, 0, 1)
    largest = np.argsort(-areas, kind="stable")[:_MOST_REGIONS].tolist()
    coloured = list(dict.fromkeys([*shown, *(index for index in largest if areas[index])]))[: len(SERIES)]
    styles = class_styles(coloured, count)
    middles = {}
    for index in (index for index in dict.fromkeys([*largest, *shown]) if areas[index]):
        logs = surface[:, :, index]
        lead = logs - np.where(logs == first, second, first)
        if index in styles:
            axes.contourf(x, y, lead, [-1e-9, np.inf], colors=[styles[index][0]], alpha=0.25)
        if count > len(shown) and areas[index] > 0.01 * x.size:  # So many tints are not enough to go by.
            middles[subject.class_name(index, 18)] = (np.argwhere(lead >= 0).mean(axis=0)[::-1] + 0.5) / len(x)
        if lead.min() < 0 < lead.max():
            axes.contour(x, y, lead, [0], colors=MUTED, linewidths=1)
    _name_regions(axes, middles)
    named = [(subject.class_name(index, 24), *styles[index]) for index in shown]
    note = "The ground is the likeliest class."
    for index in coloured[0 if dots is None else len(shown) :]:
        sheet.key(subject.class_name(index, 24), Patch(color=styles[index][0], alpha=0.3))
    if dots is None:
        return note
    # A class is known to be a cell's commonest if it outnumbers all those that were not tallied.
    commonest = np.column_stack([dots.observed, 1 - dots.observed.sum(axis=1)]).argmax(axis=1)
    for column, (name, colour, marker) in enumerate(named + [("Mostly others", PALE, "o")] * (len(shown) < count)):
        rows = np.flatnonzero(commonest == column)
        axes.scatter(dots.x[rows], dots.y[rows], 0.7 * dots.areas[rows], colour, marker=marker, **DOTS)
        sheet.key(name, **marks(colour, marker, 8))
    return f"{note} A mark is a cell's commonest class, larger for more rows."


def _name_regions(axes: Axes, middles: dict[str, Floats]) -> None:
    """Write names at their `middles`, which are shares of the panel. One that would cover another is left out."""
    placed: list[tuple[float, float, float]] = []
    for name, (x, y) in middles.items():
        half = (width_of(name, 8) / 2 + 0.03) / (RIGHT - LEFT)
        x = min(max(x, half), 1 - half)
        if all(abs(x - left) > half + reach or abs(y - up) > 0.05 for left, up, reach in placed):
            placed.append((x, y, half))
            ground = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
            axes.text(x, y, name, size=8, ha="center", va="center", transform=axes.transAxes, bbox=ground, zorder=5)
