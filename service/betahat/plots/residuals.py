"""A linear model's residuals: by prediction, as a histogram, and against the normal distribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy.special import ndtr

from betahat.plots.sheet import Sheet
from betahat.plots.style import BLUE, LEVEL, ORANGE, Style, marks, outlined, percent_ticks, round_ticks
from betahat.plots.subject import Subject
from betahat.rounding import decimals, figure
from betahat_models.options import Options
from betahat_models.plot_data.content import Residuals

_NORMAL: Style = {"color": ORANGE, "linewidth": 1.4}


def residuals(subject: Subject, options: Options) -> bytes:
    sheet, kept, metrics = Sheet(), subject.summaries.residuals, subject.metrics
    assert kept is not None
    target = f"log(1 + {subject.target})" if subject.state.outcome.family.loss_name == "squared_log" else subject.target
    main = sheet.panel(2.3)
    _by_prediction(sheet, main, kept)
    main.set(xlabel=f"Predicted {target}", ylabel="Residual")
    _histogram(sheet.panel(1.5, 3.05, right=3.1), kept)
    _against_normal(sheet.panel(1.5, 3.05, left=4.0), kept)
    sheet.key("Normal", **_NORMAL)
    figures = [f"RMSE {figure(metrics['rmse'])}", f"R² {decimals(metrics['r_squared'])}", subject.rows(kept.row_count)]
    note = (
        "A residual is the true value less the prediction. Rows are grouped by prediction: a bend in the means calls "
        "for splines, and a band that widens means that one width of interval does not suit all rows."
    )
    return sheet.svg(subject.title("Residuals"), figures, note)


def _by_prediction(sheet: Sheet, axes: Axes, kept: Residuals) -> None:
    predicted, means, errors, lowest, low, high, highest = kept.groups.T
    for name, lower, upper, alpha in (("Middle 80% of rows", lowest, highest, 0.13), ("Middle 50%", low, high, 0.28)):
        if len(predicted) > 1:
            axes.fill_between(predicted, lower, upper, color=BLUE, alpha=alpha, linewidth=0)
        else:
            axes.vlines(predicted, lower, upper, color=BLUE, alpha=alpha, linewidth=30)
        sheet.key(name, Patch(color=BLUE, alpha=alpha * (1.3 if alpha > 0.2 else 1), linewidth=0))
    axes.axhline(0, **LEVEL)
    axes.vlines(predicted, means - 1.96 * errors, means + 1.96 * errors, color=BLUE, linewidth=1.3)
    sheet.key("Mean, with 95% limits", *axes.plot(predicted, means, **marks(BLUE)))
    round_ticks(axes.xaxis)
    round_ticks(axes.yaxis)


def _histogram(axes: Axes, kept: Residuals) -> None:
    edges = kept.axis.edges
    outlined(axes, kept.shares, edges, BLUE)
    values, half = np.linspace(edges[0], edges[-1], 100), kept.axis.step / 2
    upper, lower = (ndtr((values + side - kept.mean) / max(kept.deviation, 1e-100)) for side in (half, -half))
    axes.plot(values, upper - lower, **_NORMAL)
    axes.set(xlabel="Residual", ylabel="Rows", ylim=(0, None))
    round_ticks(axes.xaxis, 4)
    percent_ticks(axes.yaxis, 4)


def _against_normal(axes: Axes, kept: Residuals) -> None:
    normal, own = kept.quantiles.T
    axes.plot(normal, kept.mean + kept.deviation * normal, **_NORMAL)
    axes.plot(normal, own, **marks(BLUE, size=3.5, mew=0))
    axes.set(xlabel="Normal quantile", ylabel="Residual")
    round_ticks(axes.xaxis, 6)
    round_ticks(axes.yaxis, 4)
