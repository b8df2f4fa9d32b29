"""The reliability diagram: what happened against what was predicted."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from betahat.plots.style import BLUE, GREY, ORANGE, as_svg, label, styled_figure
from betahat_models.tables import cell_text

_LIMITS = (-0.02, 1.02)


def reliability_svg(report: dict[str, Any]) -> bytes:
    """For a linear model, the same picture of its intervals' coverage."""
    with styled_figure(6.4, 7.8) as figure:
        title = f"Reliability of {label(report['model'])}:{report['version']}" if report["model"] else "Reliability"
        figure.text(0.03, 0.975, title, size=13, weight="bold", va="top")
        figure.text(0.03, 0.94, _figures(report), size=9.5, va="top")
        figure.text(0.03, 0.912, textwrap.fill(report["verdict"], 88), size=9, va="top", linespacing=1.35)
        top = figure.add_axes((0.13, 0.25, 0.83, 0.58), xlim=_LIMITS, ylim=_LIMITS)
        top.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, label="Perfect calibration")
        if "coverage" in report:
            _points(top, report["coverage"], "nominal", "Intervals, with 95% limits")
            top.set(xlabel="Coverage asked for", ylabel="True values inside the interval")
            top.set_position((0.13, 0.08, 0.83, 0.75))
        else:
            _classifier(report, top, figure.add_axes((0.13, 0.07, 0.83, 0.15), sharex=top))
        top.xaxis.set_major_formatter(PercentFormatter(1))
        top.yaxis.set_major_formatter(PercentFormatter(1))
        top.legend(loc="best", fontsize=9)
        return as_svg(figure)


def _figures(report: dict[str, Any]) -> str:
    rows = f"{report['row_count']:,} rows ({report['source'].replace('_', ' ')})"
    if "coverage" in report:
        return rows
    lower, upper = report["ece_interval"]
    return f"ECE {report['ece']:.3f} ({lower:.3f} to {upper:.3f}), noise floor {report['ece_noise_floor']:.3f}, {rows}"


def _points(axes: Axes, entries: list[dict[str, Any]], along: str, name: str, alpha: float = 1.0) -> None:
    observed = np.array([entry["observed"] for entry in entries])
    reach = np.abs(np.array([entry["observed_interval"] for entry in entries]).T - observed)
    style: dict[str, Any] = {"fmt": "o", "color": BLUE, "markersize": 5, "elinewidth": 1.2, "capsize": 2.5}
    axes.errorbar([entry[along] for entry in entries], observed, reach, label=name, alpha=alpha, zorder=3, **style)


def _classifier(report: dict[str, Any], top: Axes, bottom: Axes) -> None:
    filled, kind = [entry for entry in report["bins"] if entry["count"]], report["kind"]
    pooled = kind == "classwise"
    _points(top, filled, "predicted", f"Bins{' of each class' * pooled}, with 95% limits", 0.4 if pooled else 1.0)
    predicted, observed = np.array([[at["predicted"], at["observed"]] for at in report["curve"]]).reshape(-1, 2).T
    # The curve is broken where there were no rows to draw it from.
    breaks = np.flatnonzero(np.diff(predicted) > 0.025) + 1
    curve = (np.insert(values, breaks, np.nan) for values in (predicted, observed))
    top.plot(*curve, color=ORANGE, linewidth=2, label="Smooth curve")
    event = {"top_label": "the likeliest class", "classwise": "each class"}.get(kind)
    event = event or label(cell_text(report["positive_class"]))
    top.set_ylabel(f"Observed frequency of {event}")
    top.tick_params(labelbottom=False)
    counts = np.array(report["histogram"])
    bottom.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=GREY)
    bottom.set(xlabel=f"Predicted probability of {event}", ylabel="Rows")
    bottom.yaxis.set_major_locator(MaxNLocator(3, integer=True))
