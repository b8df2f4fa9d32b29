"""What happened against what was predicted: on the held-out rows, and on recorded outcomes window by window."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from betahat.errors import ConflictError
from betahat.plots import ticks
from betahat.plots.names import label
from betahat.plots.sheet import LEFT, RIGHT, Sheet
from betahat.plots.style import BLUE, DOTS, GREY, GUIDE, LEVEL, MUTED, ORANGE, SERIES, marks, styled
from betahat.plots.subject import Subject
from betahat.plots.wording import SOURCES, class_names
from betahat.rounding import ece_places, ece_words, figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import counted
from betahat_models.evaluation.measuring import stored_calibration
from betahat_models.options import MonitorOptions, StoredCalibrationOptions

_SIDE = RIGHT - LEFT
"""The main panel is square, so that the diagonal is at 45 degrees."""
_HISTOGRAM = 0.85
_MOST_DRAWN = 2_000
"""Past this many bins only the fullest are drawn, which keeps the file small."""
_MOST_BARS = 60
"""More intervals than this hide one another."""


def reliability(subject: Subject, options: StoredCalibrationOptions) -> bytes:
    names: dict[str, Any] = {"model": subject.model, "version": subject.version}
    names["trials"] = subject.state.report.get("trials")
    report = names | stored_calibration(subject.state, options, subject.limits)
    return reliability_svg(report, subject.qualified_rows(report["row_count"]))


@styled()
def reliability_svg(report: dict[str, Any], rows: str | None = None) -> bytes:
    """Draw any calibration report. For a regression, it is the same picture of its intervals' coverage.

    `rows` says which rows it is of, where the report's `source` does not say enough.
    """
    sheet = Sheet()
    linear = "coverage" in report
    main = sheet.panel(_SIDE)
    sheet.key("Perfect calibration", *main.plot([0, 1], [0, 1], **GUIDE))
    if linear:
        _points(main, report["coverage"], "nominal", BLUE, "o", bars=True)
        sheet.key("Observed, with 95% limits", **marks(BLUE, size=7))
        main.set(xlabel="Coverage asked for", ylabel="True values inside the interval")
        _frame(main, report["coverage"], "nominal", "observed")
    else:
        _classifier(sheet, report, main, sheet.panel_below(main, _HISTOGRAM, _SIDE + 0.15))
    title = "Interval coverage" if linear else "Reliability"
    if report["model"]:
        title += f" of {label(report['model'], 30)}:{report['version']}"
    return sheet.svg(title, _figures(report, rows), lead=_headline(report), below=0.48)


def _figures(report: dict[str, Any], rows: str | None) -> list[str]:
    rows = rows or counted(report["row_count"], f"{SOURCES[report['source']]} row")
    if "ece" not in report:
        return [rows]
    ece, lower, upper = ece_words(report)
    return [f"ECE {ece} ({lower} to {upper})", f"noise floor {report['ece_noise_floor']:.{ece_places(report)}%}", rows]


def _series(report: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Group the filled bins by the name of their entry in the legend: one for each class, where those are few."""
    filled = sorted((entry for entry in report["bins"] if entry["count"]), key=lambda entry: -entry["count"])
    filled = filled[:_MOST_DRAWN]
    classes = report["classes"]
    if report["kind"] != "classwise" or len(classes) > len(SERIES):
        name = "Bins of every class" if report["kind"] == "classwise" else "Bins"
        return {name + ", with 95% limits" * (len(filled) <= _MOST_BARS): filled}
    names = zip(class_names(report, 24), classes, strict=True)
    return {name: [entry for entry in filled if entry["class"] == each] for name, each in names}


def _points(axes: Axes, entries: list[dict[str, Any]], along: str, colour: str, marker: str, bars: bool) -> None:
    """Draw the bins. Each one's area grows with its rows, so that the eye weighs it as the ECE does."""
    x, observed = (np.array([entry[field] for entry in entries]) for field in (along, "observed"))
    counts = np.array([entry.get("count", 1) for entry in entries])
    if bars:
        lower, upper = np.array([entry["observed_interval"] for entry in entries]).T
        axes.vlines(x, lower, upper, color=colour, linewidth=1.3, alpha=0.55, zorder=3)
    sizes = (16 + 54 * np.sqrt(counts / counts.max())) * (1 if bars else 0.6)
    axes.scatter(x, observed, sizes, color=colour, marker=marker, alpha=1 if bars else 0.6, **DOTS)


def _frame(axes: Axes, entries: list[dict[str, Any]], *fields: str) -> None:
    """Give both axes one range: all of it, unless everything lies towards one end, as for a rare event."""
    values = [end for entry in entries for end in (*map(entry.__getitem__, fields), *entry["observed_interval"])]
    high = next((end for end in (0.02, 0.06, 0.1, 0.2, 0.5) if max(values) <= end), 1.0)
    low = next((end for end in (0.98, 0.94, 0.9, 0.8, 0.5, 0.4) if min(values) >= end), 0.0)
    limits = (low - 0.025 * (high - low), high + 0.025 * (high - low))
    axes.set(xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0 if high - low > 0.03 else 1))


def _classifier(sheet: Sheet, report: dict[str, Any], main: Axes, strip: Axes) -> None:
    series = _series(report)
    filled = [entry for entries in series.values() for entry in entries]
    predicted, observed = (np.array([point[name] for point in report["curve"]]) for name in ("predicted", "observed"))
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
    _frame(main, filled, "predicted")
    if report["kind"] == "positive_class":
        event = class_names(report)[report["classes"].index(report["positive_class"])]
        names = f"Predicted probability of {event}", f"Share that were {event}"
    elif report["kind"] == "top_label":
        names = "Probability given to the likeliest class", "Share in which that class was right"
    else:
        names = "Predicted probability of a class", "Share that were of that class"
    main.set_ylabel(names[1])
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
        ticks.numbers(strip.yaxis, 3)
    strip.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    strip.set(xlabel=name, ylabel="Rows (log)" if spiked else "Rows")


def _headline(report: dict[str, Any]) -> str:
    """Give a verdict without its advice, which a plot would go on giving after it had ceased to hold."""
    return str(report["verdict"]).partition(": ")[0] + "."


def live_calibration(subject: Subject, options: MonitorOptions) -> bytes:
    sheet = Sheet()
    report = subject.monitor(options)
    if not (windows := [window for window in report["windows"] if window["calibration"]]):
        lacking = "a row that was followed to the horizon" if subject.family.is_censored else "an outcome"
        detail = f"none of these windows has {lacking}; widen since and until, or ask for more or longer windows"
        raise ConflictError("no_outcomes", detail)
    starts, ends = (_days([window[name] for window in windows]) for name in ("start", "end"))
    middles = (starts + ends) / 2
    first = sheet.panel(1.6)
    second = sheet.panel_below(first, 1.25, 1.8)
    strip = sheet.panel_below(second, 0.7, 3.25)
    sheet.key(f"Each {options.window}, with 95% limits", **marks(BLUE))
    if "ece" in windows[0]["calibration"]:
        note = _live_classifier(sheet, first, second, middles, windows, report["training"])
    else:
        note = _live_regression(sheet, first, second, middles, windows, report["training"], options.coverage or 0.9)
    strip.bar(middles, [window["outcome_count"] for window in windows], 0.8 * (ends - starts), color=GREY, linewidth=0)
    strip.set(ylabel="Outcomes", xlabel="Time of the prediction, UTC")
    most = max(window["outcome_count"] for window in windows)
    strip.set_yticks([0, most], ["0", figure(most)])
    margin = max(ends[0] - starts[0], 0.03 * (ends[-1] - starts[0])) / (1 if len(windows) < 3 else 3)
    strip.set_xlim(starts[0] - margin, ends[-1] + margin)
    ticks.dates(strip.xaxis)
    settled = ends[-1] if report["settled_until"] is None else _days([report["settled_until"]])[0]
    changed = _days([report["findings"][0]["since"]])[0] if report["status"] == "miscalibrated" else settled
    for name, colour, start, end in (
        ("Change found", ORANGE, changed, settled),
        ("Outcomes still due", GREY, settled, ends[-1]),
    ):
        if (start := max(start, starts[0])) < end:
            bands = [axes.axvspan(start, end, color=colour, alpha=0.12, linewidth=0) for axes in (first, second)]
            sheet.key(name, bands[0])
    if report["status"] == "incomplete_outcomes":
        note = "These figures are of the outcomes that are in, and may not hold for the rest."
    recorded = counted(report["prediction_count"], "prediction")
    figures = [counted(report["outcome_count"], "outcome"), f"{recorded} recorded"]
    return sheet.svg(subject.title("Live calibration"), figures, note, lead=_headline(report))


def _days(times: list[str]) -> Floats:
    return np.array([time.removesuffix("Z") for time in times], dtype="datetime64[ms]").astype(np.int64) / 86_400_000


def _by_window(axes: Axes, times: Floats, values: list[float | None], limits: list[Any] | None = None) -> None:
    heights = np.array(values, dtype=float).clip(-1e150, 1e150)
    if limits is not None:
        axes.vlines(times, *np.array(limits, dtype=float).T, color=BLUE, linewidth=1.3, alpha=0.55)
    axes.plot(times, heights, **marks(BLUE, size=6 if len(times) <= 60 else 3.5, ls="-", lw=1))


def _live_classifier(sheet: Sheet, first: Axes, second: Axes, times: Floats, windows: list[Any], trained: Any) -> str:
    calibrations = [window["calibration"] for window in windows]
    _by_window(first, times, [each["ece"] for each in calibrations], [each["ece_interval"] for each in calibrations])
    if (before := (trained["calibration"] or {}).get("ece")) is not None:
        sheet.key(f"When it was made: {percent(before, 2)}", first.axhline(min(max(before, 0), 1), **GUIDE))
    first.set(ylim=(0, None), ylabel="ECE")
    ticks.percentages(first.yaxis, 4)
    _observed_over_expected(second, times, windows)
    return "Few outcomes make a large ECE by chance alone, so go by the limits and the verdict."


def _observed_over_expected(axes: Axes, times: Floats, windows: list[Any]) -> None:
    axes.axhline(1, **LEVEL)
    _by_window(axes, times, [window["calibration"]["observed_over_expected"] for window in windows])
    low, high = axes.get_ylim()
    axes.set(ylim=(min(low, 0.75), max(high, 1.25)), ylabel="Observed over\nexpected")
    ticks.numbers(axes.yaxis, 4)


def _coverage(sheet: Sheet, axes: Axes, times: Floats, calibrations: list[Any], level: float) -> None:
    coverages = [min(each["coverage"], key=lambda entry: abs(entry["nominal"] - level)) for each in calibrations]
    _by_window(axes, times, [each["observed"] for each in coverages], [each["observed_interval"] for each in coverages])
    sheet.key(f"Asked for: {percent(coverages[0]['nominal'])}", axes.axhline(coverages[0]["nominal"], **LEVEL))
    axes.set_ylabel("Inside the interval")
    ticks.percentages(axes.yaxis, 4)


def _live_regression(
    sheet: Sheet, first: Axes, second: Axes, times: Floats, windows: list[Any], trained: Any, level: float
) -> str:
    calibrations = [window["calibration"] for window in windows]
    if calibrations[0]["coverage"]:
        _coverage(sheet, first, times, calibrations, level)
        above = "Above, how often the prediction intervals held the outcome"
    else:  # An imported version has no intervals.
        _by_window(first, times, [window["metrics"]["mae"] for window in windows])
        first.set(ylim=(0, 1.15 * max(first.get_ylim()[1], 1e-100)), ylabel="MAE")
        ticks.numbers(first.yaxis, 4)
        above = "Above, the mean absolute error"
    if "observed_over_expected" in calibrations[0]:
        _observed_over_expected(second, times, windows)
        return f"{above}; below, the total over the predicted one."
    _by_window(second, times, [window["metrics"]["rmse"] for window in windows])
    if (before := (trained["metrics"] or {}).get("rmse")) is not None:
        sheet.key(f"When it was made: {figure(before)}", second.axhline(min(max(before, 0), 1e150), **GUIDE))
    second.set(ylim=(0, 1.15 * max(second.get_ylim()[1], 1e-100)), ylabel="RMSE")
    ticks.numbers(second.yaxis, 4)
    return f"{above}; below, the size of the errors."
