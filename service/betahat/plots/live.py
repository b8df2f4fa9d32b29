"""Calibration on recorded outcomes, window by window, beside what the held-out rows had shown."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat.errors import ConflictError
from betahat.plots.sheet import Sheet
from betahat.plots.style import BLUE, GREY, GUIDE, LEVEL, ORANGE, date_ticks, marks, percent_ticks, round_ticks
from betahat.plots.subject import Subject
from betahat.rounding import figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import counted
from betahat_models.options import MonitorOptions


def live_calibration(subject: Subject, options: MonitorOptions) -> bytes:
    sheet = Sheet()
    report = subject.monitor(options)
    if not (windows := [window for window in report["windows"] if window["calibration"]]):
        detail = "none of these windows has an outcome; widen since and until, or ask for more or longer windows"
        raise ConflictError("no_outcomes", detail)
    starts, ends = (_days([window[name] for window in windows]) for name in ("start", "end"))
    middles = (starts + ends) / 2
    first = sheet.panel(1.6)
    second = sheet.panel(1.25, 1.8, sharex=first)
    strip = sheet.panel(0.7, 3.25, sharex=first)
    sheet.key(f"Each {options.window}, with 95% limits", **marks(BLUE))
    if subject.state.outcome.classes:
        note = _classifier(sheet, first, second, middles, windows, report["training"])
    else:
        note = _regression(sheet, first, second, middles, windows, report["training"], options.coverage or 0.9)
    strip.bar(middles, [window["outcome_count"] for window in windows], 0.8 * (ends - starts), color=GREY, linewidth=0)
    strip.set(ylabel="Outcomes", xlabel="Time of the prediction, UTC")
    most = max(window["outcome_count"] for window in windows)
    strip.set_yticks([0, most], ["0", figure(most)])
    margin = max(ends[0] - starts[0], 0.03 * (ends[-1] - starts[0])) / (1 if len(windows) < 3 else 3)
    strip.set_xlim(starts[0] - margin, ends[-1] + margin)
    date_ticks(strip.xaxis)
    for axes in (first, second):
        axes.tick_params(labelbottom=False)
    settled = ends[-1] if report["settled_until"] is None else _days([report["settled_until"]])[0]
    changed = _days([report["findings"][0]["since"]])[0] if report["status"] == "miscalibrated" else settled
    for label, colour, start, end in (
        ("Change found", ORANGE, changed, settled),
        ("Outcomes still due", GREY, settled, ends[-1]),
    ):
        if (start := max(start, starts[0])) < end:
            bands = [axes.axvspan(start, end, color=colour, alpha=0.12, linewidth=0) for axes in (first, second)]
            sheet.key(label, bands[0])
    if report["status"] == "incomplete_outcomes":
        note = "These figures are of the outcomes that are in, and may not hold for the rest."
    figures = [
        counted(report["outcome_count"], "outcome"),
        f"{counted(report['prediction_count'], 'prediction')} recorded",
    ]
    return sheet.svg(subject.title("Live calibration"), figures, note, lead=report["verdict"])


def _days(times: list[str]) -> Floats:
    return np.array([time.removesuffix("Z") for time in times], dtype="datetime64[ms]").astype(np.int64) / 86_400_000


def _series(axes: Axes, times: Floats, values: list[float | None], limits: list[Any] | None = None) -> None:
    heights = np.array(values, dtype=float).clip(-1e150, 1e150)
    if limits is not None:
        axes.vlines(times, *np.array(limits, dtype=float).T, color=BLUE, linewidth=1.3, alpha=0.55)
    axes.plot(times, heights, **marks(BLUE, size=6 if len(times) <= 60 else 3.5, ls="-", lw=1))


def _classifier(sheet: Sheet, first: Axes, second: Axes, times: Floats, windows: list[Any], trained: Any) -> str:
    calibrations = [window["calibration"] for window in windows]
    _series(first, times, [each["ece"] for each in calibrations], [each["ece_interval"] for each in calibrations])
    before = trained["calibration"]["ece"]
    sheet.key(f"When it was made: {percent(before, 2)}", first.axhline(min(max(before, 0), 1), **GUIDE))
    first.set(ylim=(0, None), ylabel="ECE")
    percent_ticks(first.yaxis, 4)
    _observed_over_expected(second, times, windows)
    return "Few outcomes make a large ECE by chance alone, so go by the limits and the verdict."


def _observed_over_expected(axes: Axes, times: Floats, windows: list[Any]) -> None:
    axes.axhline(1, **LEVEL)
    _series(axes, times, [window["calibration"]["observed_over_expected"] for window in windows])
    low, high = axes.get_ylim()
    axes.set(ylim=(min(low, 0.75), max(high, 1.25)), ylabel="Observed over\nexpected")
    round_ticks(axes.yaxis, 4)


def _regression(
    sheet: Sheet, first: Axes, second: Axes, times: Floats, windows: list[Any], trained: Any, level: float
) -> str:
    coverages = [
        min(each["calibration"]["coverage"], key=lambda entry: abs(entry["nominal"] - level)) for each in windows
    ]
    _series(first, times, [each["observed"] for each in coverages], [each["observed_interval"] for each in coverages])
    sheet.key(f"Asked for: {percent(coverages[0]['nominal'])}", first.axhline(coverages[0]["nominal"], **LEVEL))
    first.set_ylabel("Inside the interval")
    percent_ticks(first.yaxis, 4)
    if "observed_over_expected" in windows[0]["calibration"]:
        _observed_over_expected(second, times, windows)
        return "Above, how often the prediction intervals held the outcome; below, the total over the predicted one."
    _series(second, times, [window["metrics"]["rmse"] for window in windows])
    if (before := (trained["metrics"] or {}).get("rmse")) is not None:
        sheet.key(f"When it was made: {figure(before)}", second.axhline(min(max(before, 0), 1e150), **GUIDE))
    second.set(ylim=(0, 1.15 * max(second.get_ylim()[1], 1e-100)), ylabel="RMSE")
    round_ticks(second.yaxis, 4)
    return "Above, how often the prediction intervals held the outcome; below, the size of the errors."
