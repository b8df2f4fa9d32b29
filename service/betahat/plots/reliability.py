"""The reliability diagram: what happened against what was predicted."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from betahat.plots.style import BLUE, GREY, MUTED, ORANGE, SERIES, as_svg, label, styled_figure
from betahat_models.tables import cell_text

_WIDTH, _LEFT, _SIDE, _MARGIN = 6.4, 0.95, 5.2, 0.2
"""In inches, as is all of the layout. The main panel is square, so that the diagonal is at 45 degrees."""
_LINE, _HISTOGRAM = 0.18, 0.85
_MOST_DRAWN = 2_000
"""Past this many bins only the fullest are drawn, which keeps the file small."""
_MOST_BARS = 60
"""More intervals than this hide one another."""
_SOURCES = {"cross_validation": "cross-validated", "holdout": "held-out", "request": "labelled"}


def reliability_svg(report: dict[str, Any]) -> bytes:
    """For a linear model, the same picture of its intervals' coverage."""
    linear, verdict = "coverage" in report, textwrap.wrap(label(report["verdict"], 400), 88)
    series = {"Observed, with 95% limits": report["coverage"]} if linear else _series(report)
    below = 0.6 if linear else 0.75 + _HISTOGRAM
    legend_lines = 1 if len(series) == 1 else (len(series) + 4) // 3
    height = below + _SIDE + 0.22 * legend_lines + _LINE * len(verdict) + 1.0
    with styled_figure(_WIDTH, height) as figure:
        _heading(figure, report, verdict)
        main = _panel(figure, below, _SIDE)
        main.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, label="Perfect calibration")
        if linear:
            _points(main, report["coverage"], "nominal", next(iter(series)), BLUE, "o", bars=True)
            main.set(xlabel="Coverage asked for", ylabel="True values inside the interval")
            _frame(main, [at[end] for at in report["coverage"] for end in ("nominal", "observed")], report["coverage"])
        else:
            _classifier(report, series, main, _panel(figure, 0.6, _HISTOGRAM, sharex=main))
        handles = main.get_legend_handles_labels()
        corner = (-0.02, 1.005)
        main.legend(*handles, loc="lower left", bbox_to_anchor=corner, ncols=3, fontsize=8.5, columnspacing=1.2)
        return as_svg(figure, report["verdict"])


def _panel(figure: Figure, bottom: float, height: float, **sharing: Any) -> Axes:
    whole = figure.get_figheight()
    return figure.add_axes((_LEFT / _WIDTH, bottom / whole, _SIDE / _WIDTH, height / whole), **sharing)


def _heading(figure: Figure, report: dict[str, Any], verdict: list[str]) -> None:
    title = "Interval coverage" if "coverage" in report else "Reliability"
    if report["model"]:
        title += f" of {label(report['model'], 30)}:{report['version']}"
    source, count = _SOURCES.get(report["source"], report["source"]), report["row_count"]
    figures = f"{count:,} {source} row{'s' * (count != 1)}"
    if "ece" in report:
        lower, upper = report["ece_interval"]
        digits = 1 if upper >= 0.01 else 2
        scale = 100 * 10**digits  # Rounded outwards, as the verdict has them.
        lower, upper = math.floor(lower * scale) / scale, math.ceil(upper * scale) / scale
        ece, lower, upper, floor = (
            f"{value:.{digits}%}" for value in (report["ece"], lower, upper, report["ece_noise_floor"])
        )
        figures = f"ECE {ece} ({lower} to {upper})  ·  noise floor {floor}  ·  {figures}"
    for down, text, style in (
        (0.18, title, {"size": 13, "weight": "bold"}),
        (0.46, figures, {"size": 9, "color": MUTED}),
        (0.72, "\n".join(verdict), {"size": 9, "linespacing": 1.4}),
    ):
        figure.text(_MARGIN / _WIDTH, 1 - down / figure.get_figheight(), text, va="top", **style)


def _series(report: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The filled bins by the name of their entry in the legend: one for each class, where those are few."""
    filled = sorted((entry for entry in report["bins"] if entry["count"]), key=lambda entry: -entry["count"])
    filled, classes = filled[:_MOST_DRAWN], report["classes"]
    if report["kind"] != "classwise" or len(classes) > len(SERIES):
        name = "Bins of every class" if report["kind"] == "classwise" else "Bins"
        return {name + ", with 95% limits" * (len(filled) <= _MOST_BARS): filled}
    # Trailing spaces keep apart two names that were cut short. A leading one stops "_" from hiding an entry.
    return {
        f" {label(cell_text(own), 18)}{' ' * place}": [entry for entry in filled if entry["class"] == own]
        for place, own in enumerate(classes)
    }


def _points(
    axes: Axes, entries: list[dict[str, Any]], along: str, name: str, colour: str, marker: str, bars: bool
) -> None:
    """A bin's area grows with its rows, so that the eye weighs it as the ECE does."""
    x, observed = (np.array([entry[field] for entry in entries]) for field in (along, "observed"))
    counts = np.array([entry.get("count", 1) for entry in entries])
    if bars:
        lower, upper = np.array([entry["observed_interval"] for entry in entries]).T
        axes.vlines(x, lower, upper, color=colour, linewidth=1.3, alpha=0.55, zorder=3)
    sizes = (16 + 54 * np.sqrt(counts / counts.max())) * (1 if bars else 0.6)
    style: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.6, "alpha": 1 if bars else 0.6, "zorder": 4}
    axes.scatter(x, observed, sizes, color=colour, marker=marker, label=name, **style)


def _frame(axes: Axes, values: list[float], entries: list[dict[str, Any]]) -> tuple[float, float]:
    """The same range on both axes: all of it, unless everything lies towards one end, as for a rare event."""
    values = values + [end for entry in entries for end in entry["observed_interval"]]
    high = next((end for end in (0.02, 0.06, 0.1, 0.2, 0.5) if max(values) <= end), 1.0)
    low = next((end for end in (0.98, 0.94, 0.9, 0.8, 0.5, 0.4) if min(values) >= end), 0.0)
    limits = (low - 0.025 * (high - low), high + 0.025 * (high - low))
    axes.set(xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0 if high - low > 0.03 else 1))
    return limits


def _classifier(report: dict[str, Any], series: dict[str, list[dict[str, Any]]], main: Axes, strip: Axes) -> None:
    filled = [entry for entries in series.values() for entry in entries]
    predicted, observed = np.array([[at["predicted"], at["observed"]] for at in report["curve"]]).reshape(-1, 2).T
    if len(predicted) > 1:
        # The curve is broken where there were no rows to draw it from.
        breaks = np.flatnonzero(np.diff(predicted) > 1.5 * np.diff(predicted).min()) + 1
        curve = (np.insert(values, breaks, np.nan) for values in (predicted, observed))
        name, colour = ("Smooth curve", ORANGE) if len(series) == 1 else ("Smooth curve of all", MUTED)
        main.plot(*curve, color=colour, linewidth=2, label=name, zorder=3.5)
    for (name, entries), (colour, marker) in zip(series.items(), SERIES, strict=False):
        if entries:
            _points(main, entries, "predicted", name, colour, marker, bars=len(filled) <= _MOST_BARS)
    _frame(main, [entry["predicted"] for entry in filled], filled)
    if report["kind"] == "positive_class":
        event = f"“{label(cell_text(report['positive_class']), 30)}”"
        names = f"Predicted probability of {event}", f"Share that were {event}"
    elif report["kind"] == "top_label":
        names = "Probability given to the likeliest class", "Share in which that class was right"
    else:
        names = "Predicted probability of a class", "Share that were of that class"
    main.set_ylabel(names[1])
    main.tick_params(labelbottom=False)
    _histogram(strip, np.array(report["histogram"]), names[0])


def _histogram(strip: Axes, counts: Any, name: str) -> None:
    """Where one spike would flatten the rest, as it does for a confident model, the scale is logarithmic."""
    shares, step = counts / counts.sum(), 1 / len(counts)
    used = np.flatnonzero(shares)
    spiked = len(used) > 5 and shares.max() > 30 * np.median(shares[used])
    strip.bar((used + 0.5) * step, shares[used], 0.86 * step, color=GREY, linewidth=0, log=spiked)
    if spiked:
        strip.set_ylim(max(shares[used].min() / 2, 1e-5), 1)
        strip.set_yticks([tick for tick in (1e-4, 1e-2, 1) if tick >= strip.get_ylim()[0]])
        strip.minorticks_off()
    else:
        strip.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    strip.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    strip.set(xlabel=name, ylabel="Rows (log)" if spiked else "Rows")
