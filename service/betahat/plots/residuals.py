"""A regression's residuals: by prediction, as a histogram, and against the normal distribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy.special import ndtr

from betahat.plots.sheet import RIGHT, Sheet
from betahat.plots.style import BLUE, LEVEL, ORANGE, Style, marks, outlined, percent_ticks, round_ticks
from betahat.plots.subject import Subject
from betahat.rounding import decimals, figure
from betahat_models.options import Options
from betahat_models.plot_data.content import Residuals

_NORMAL: Style = {"color": ORANGE, "linewidth": 1.4}


def residuals(subject: Subject, options: Options) -> bytes:
    """Draw a regression's held-out residuals. Only those of an additive family are expected to look normal."""
    sheet = Sheet()
    kept = subject.summaries.residuals
    assert kept is not None
    family = subject.family
    name = "Residual" if family.is_additive else "Pearson residual"
    main = sheet.panel(2.3)
    _by_prediction(sheet, main, kept)
    main.set(xlabel=f"Predicted {family.score_name(subject.target)}", ylabel=name)
    if family.has_log_link:
        _ticks_of_means(main)
        main.set_xlabel(f"Predicted {subject.target}, on a scale of logarithms")
    histogram = sheet.panel(1.5, 3.05, right=3.1 if family.is_additive else RIGHT)
    outlined(histogram, kept.shares, kept.axis.edges, BLUE)
    if family.is_additive:
        _beside_normal(histogram, sheet.panel(1.5, 3.05, left=4.0), kept)
        sheet.key("Normal", **_NORMAL)
    histogram.set(xlabel=name, ylabel="Rows", ylim=(0, None))
    round_ticks(histogram.xaxis, 4)
    percent_ticks(histogram.yaxis, 4)
    figures = [f"RMSE {figure(subject.metrics['rmse'])}", f"R² {decimals(subject.metrics['r_squared'])}"]
    if "deviance" in subject.metrics:
        figures = [f"Mean deviance {figure(subject.metrics['deviance'])}"]
    note = (
        "A residual is the true value less the prediction. Rows are grouped by prediction: a bend in the means calls "
        "for splines, and a band that widens means that one width of interval does not suit all rows."
        if family.is_additive
        else "A residual is the true value less the prediction, over the standard deviation that the model gives it. "
        "Rows are grouped by prediction: a bend in the means calls for splines. Where most values are 0, the bands are "
        "lopsided however right the model is."
    )
    return sheet.svg(subject.title("Residuals"), [*figures, subject.rows(kept.row_count)], note)


def _ticks_of_means(axes: Axes) -> None:
    """Mark an axis of logarithms with round values of what they are the logarithms of."""
    low, high = np.exp(np.clip(axes.get_xlim(), -200, 200))
    is_wide = high > 300 * low
    locator = LogLocator(subs=(1,) if is_wide else (1, 2, 5), numticks=8) if high > 5 * low else MaxNLocator(5)
    values = [value for value in locator.tick_values(low, high) if low <= value <= high]
    axes.set_xticks(np.log(values), [figure(value, 6) for value in values])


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


def _beside_normal(histogram: Axes, quantiles: Axes, kept: Residuals) -> None:
    values = np.linspace(kept.axis.start, kept.axis.edges[-1], 100)
    half = kept.axis.step / 2
    upper, lower = (ndtr((values + side - kept.mean) / max(kept.deviation, 1e-100)) for side in (half, -half))
    histogram.plot(values, upper - lower, **_NORMAL)
    normal, observed = kept.quantiles.T
    quantiles.plot(normal, kept.mean + kept.deviation * normal, **_NORMAL)
    quantiles.plot(normal, observed, **marks(BLUE, size=3.5, mew=0))
    quantiles.set(xlabel="Normal quantile", ylabel="Residual")
    round_ticks(quantiles.xaxis, 6)
    round_ticks(quantiles.yaxis, 4)
