"""The reliability diagram: what happened against what was predicted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from betahat.plots.sheet import LEFT, RIGHT, Sheet
from betahat.plots.style import BLUE, GREY, GUIDE, MUTED, ORANGE, SERIES, marks, styled
from betahat.plots.subject import Subject
from betahat.plots.wording import SOURCES, label, quoted
from betahat.rounding import ece_places, ece_words
from betahat_models.core.errors import counted
from betahat_models.evaluation.measuring import stored_calibration
from betahat_models.options import StoredCalibrationOptions
from betahat_models.tables import cell_text

_SIDE = RIGHT - LEFT
"""The main panel is square, so that the diagonal is at 45 degrees."""
_HISTOGRAM = 0.85
_MOST_DRAWN = 2_000
"""Past this many bins only the fullest are drawn, which keeps the file small."""
_MOST_BARS = 60
"""More intervals than this hide one another."""


def reliability(subject: Subject, options: StoredCalibrationOptions) -> bytes:
    names = {"model": subject.model, "version": subject.version}
    return reliability_svg(names | stored_calibration(subject.state, options, subject.limits))


@styled()
def reliability_svg(report: dict[str, Any]) -> bytes:
    """Draw any calibration report. For a regression, it is the same picture of its intervals' coverage."""
    sheet = Sheet()
    linear = "coverage" in report
    main = sheet.panel(_SIDE)
    sheet.key("Perfect calibration", *main.plot([0, 1], [0, 1], **GUIDE))
    if linear:
        _points(main, report["coverage"], "nominal", BLUE, "o", bars=True)
        sheet.key("Observed, with 95% limits", **marks(BLUE, size=7))
        main.set(xlabel="Coverage asked for", ylabel="True values inside the interval")
        _frame(
            main, [entry[end] for entry in report["coverage"] for end in ("nominal", "observed")], report["coverage"]
        )
    else:
        _classifier(sheet, report, main, sheet.panel(_HISTOGRAM, _SIDE + 0.15, sharex=main))
    title = "Interval coverage" if linear else "Reliability"
    if report["model"]:
        title += f" of {label(report['model'], 30)}:{report['version']}"
    return sheet.svg(title, _figures(report), lead=report["verdict"], below=0.48)


def _figures(report: dict[str, Any]) -> list[str]:
    rows = counted(report["row_count"], f"{SOURCES[report['source']]} row")
    if "ece" not in report:
        return [rows]
    ece, lower, upper = ece_words(report)
    return [f"ECE {ece} ({lower} to {upper})", f"noise floor {report['ece_noise_floor']:.{ece_places(report)}%}", rows]


def _series(report: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The filled bins by the name of their entry in the legend: one for each class, where those are few."""
    filled = sorted((entry for entry in report["bins"] if entry["count"]), key=lambda entry: -entry["count"])
    filled = filled[:_MOST_DRAWN]
    classes = report["classes"]
    if report["kind"] != "classwise" or len(classes) > len(SERIES):
        name = "Bins of every class" if report["kind"] == "classwise" else "Bins"
        return {name + ", with 95% limits" * (len(filled) <= _MOST_BARS): filled}
    # Trailing spaces keep apart two names that were cut short.
    return {
        f"{label(cell_text(name_of_class), 18)}{' ' * index}": [
            entry for entry in filled if entry["class"] == name_of_class
        ]
        for index, name_of_class in enumerate(classes)
    }


def _points(axes: Axes, entries: list[dict[str, Any]], along: str, colour: str, marker: str, bars: bool) -> None:
    """Draw the bins. Each one's area grows with its rows, so that the eye weighs it as the ECE does."""
    x, observed = (np.array([entry[field] for entry in entries]) for field in (along, "observed"))
    counts = np.array([entry.get("count", 1) for entry in entries])
    if bars:
        lower, upper = np.array([entry["observed_interval"] for entry in entries]).T
        axes.vlines(x, lower, upper, color=colour, linewidth=1.3, alpha=0.55, zorder=3)
    sizes = (16 + 54 * np.sqrt(counts / counts.max())) * (1 if bars else 0.6)
    style: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.6, "alpha": 1 if bars else 0.6, "zorder": 4}
    axes.scatter(x, observed, sizes, color=colour, marker=marker, **style)


def _frame(axes: Axes, values: list[float], entries: list[dict[str, Any]]) -> tuple[float, float]:
    """Give both axes one range: all of it, unless everything lies towards one end, as for a rare event."""
    values = values + [end for entry in entries for end in entry["observed_interval"]]
    high = next((end for end in (0.02, 0.06, 0.1, 0.2, 0.5) if max(values) <= end), 1.0)
    low = next((end for end in (0.98, 0.94, 0.9, 0.8, 0.5, 0.4) if min(values) >= end), 0.0)
    limits = (low - 0.025 * (high - low), high + 0.025 * (high - low))
    axes.set(xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0 if high - low > 0.03 else 1))
    return limits


def _classifier(sheet: Sheet, report: dict[str, Any], main: Axes, strip: Axes) -> None:
    series = _series(report)
    filled = [entry for entries in series.values() for entry in entries]
    predicted, observed = (
        np.array([[point["predicted"], point["observed"]] for point in report["curve"]]).reshape(-1, 2).T
    )
    if len(predicted) > 1:
        # The curve is broken where there were no rows to draw it from.
        breaks = np.flatnonzero(np.diff(predicted) > 1.5 * np.diff(predicted).min()) + 1
        curve = (np.insert(values, breaks, np.nan) for values in (predicted, observed))
        name, colour = ("Smooth curve", ORANGE) if len(series) == 1 else ("Smooth curve of all", MUTED)
        sheet.key(name, *main.plot(*curve, color=colour, zorder=3.5))
    for (name, entries), (colour, marker) in zip(series.items(), SERIES, strict=False):
        if entries:
            _points(main, entries, "predicted", colour, marker, bars=len(filled) <= _MOST_BARS)
            sheet.key(name, **marks(colour, marker, 7))
    _frame(main, [entry["predicted"] for entry in filled], filled)
    if report["kind"] == "positive_class":
        event = quoted(report["positive_class"])
        names = f"Predicted probability of {event}", f"Share that were {event}"
    elif report["kind"] == "top_label":
        names = "Probability given to the likeliest class", "Share in which that class was right"
    else:
        names = "Predicted probability of a class", "Share that were of that class"
    main.set_ylabel(names[1])
    main.tick_params(labelbottom=False)
    _histogram(strip, np.array(report["histogram"]), names[0])


def _histogram(strip: Axes, counts: Any, name: str) -> None:
    """Draw the rows' shares. Where one spike would flatten the rest, the scale is logarithmic."""
    shares = counts / counts.sum()
    step = 1 / len(counts)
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
