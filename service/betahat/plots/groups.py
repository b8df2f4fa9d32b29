"""What was predicted beside what was seen, in groups of rows with like predictions: totals, survival and grades."""

import numpy as np
from matplotlib.patches import Patch

from betahat.plots import ticks
from betahat.plots.sheet import Sheet
from betahat.plots.style import BLUE, GREY, INK, LEVEL, MUTED, ORDERED, SERIES, SETTING, marks
from betahat.plots.subject import Subject
from betahat.rounding import datum, decimals, interval
from betahat_models.core.declared import Options
from betahat_models.model.events import event_fields
from betahat_models.plot_data.groups import grade_shares, survival_curves

_RISK_GROUPS = 4
_GRADE_GROUPS = 10
_LARGEST = 1e150


def tenths(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    report = subject.state.calibration
    groups = report["tenths"]
    observed, expected, ratios = (
        np.array([group[name] for group in groups], dtype=float).clip(-_LARGEST, _LARGEST)
        for name in ("observed", "expected", "observed_over_expected")
    )
    limits = np.array([group["observed_over_expected_interval"] or (None, None) for group in groups], dtype=float)
    ranks = np.arange(1, len(groups) + 1)
    main = sheet.panel(2.1)
    sheet.key("Expected", main.bar(ranks, expected, 0.7, color=GREY, alpha=0.35, linewidth=0)[0])
    sheet.key("Observed", *main.plot(ranks, observed, **marks(BLUE, size=8)))
    main.set_ylabel(f"Total {subject.target}")
    ticks.numbers(main.yaxis, 5)
    lower = sheet.panel_below(main, 1.4, 2.3)
    lower.axhline(1, **LEVEL)
    lower.vlines(ranks, *limits.clip(0, _LARGEST).T, color=BLUE, linewidth=1.3, alpha=0.55)
    lower.plot(ranks, ratios, **marks(BLUE))
    along = "predicted rate" if subject.state.has_exposure else "prediction"
    lower.set(xticks=ranks, xlabel=f"Tenths, from the lowest {along} to the highest", ylabel="Observed over\nexpected")
    ticks.numbers(lower.yaxis, 4)
    overall = decimals(report.get("observed_over_expected"))
    overall += f" ({interval(report.get('observed_over_expected_interval'))})"
    figures = [f"Observed over expected {overall}", subject.rows(report["row_count"])]
    note = (
        "The steeper the rise, the better the model tells rows apart. Below are 95% limits: ratios that rise from left "
        "to right mean that the predictions vary too little, and ratios that fall, too much."
    )
    return sheet.svg(subject.title("Observed against expected"), figures, note)


def survival(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    state = subject.state
    axes = sheet.panel(3.4)
    groups = survival_curves(state, _RISK_GROUPS)
    for index, (curves, (colour, _)) in enumerate(zip(groups, SERIES, strict=False)):
        (line,) = axes.plot(curves.times, curves.observed, color=colour, linewidth=1.6, drawstyle="steps-mid")
        axes.plot(curves.times, curves.predicted, color=colour, linewidth=1.2, linestyle="--")
        name = {0: "Lowest risk", len(groups) - 1: "Highest risk"}.get(index, f"Group {index + 1}")
        sheet.key(name if len(groups) > 1 else "All rows", line)
    sheet.key("Kaplan–Meier", color=MUTED, linewidth=1.6)
    sheet.key("Predicted", color=MUTED, linewidth=1.2, linestyle="--")
    horizon = event_fields(state.outcome)["horizon"]
    sheet.key(f"Horizon, {datum(horizon, 6)}", axes.axvline(horizon, **SETTING))
    axes.set(xlim=(0, None), xlabel=subject.target, ylabel="Share with no event yet")
    ticks.numbers(axes.xaxis)
    ticks.percentages(axes.yaxis)
    figures = [f"Concordance {decimals(subject.metrics.get('concordance'))}", subject.rows(len(state.held_out.y))]
    note = (
        "Rows are in groups of about equal size by predicted risk. The wider apart the groups, the better; where the "
        "model is right, each dashed line follows its steps. A curve ends where few rows are still followed."
    )
    if state.calibrator is not None and state.calibrator.changes:
        note += " The predictions are from before the calibrator."
    return sheet.svg(subject.title("Survival by risk group"), figures, note)


def grades(subject: Subject, options: Options) -> bytes:
    sheet = Sheet()
    predicted, observed = grade_shares(subject.state, _GRADE_GROUPS)
    count = predicted.shape[1]
    ranks = np.arange(1, len(predicted) + 1)
    axes = sheet.panel(3.4)
    tops = predicted.cumsum(axis=1)
    for grade, colour in enumerate(ORDERED(np.linspace(0, 0.8, count))):
        shares = predicted[:, grade]
        axes.bar(ranks, shares, 0.86, tops[:, grade] - shares, color=colour, edgecolor="white", linewidth=0.8)
        if count <= len(SERIES) or grade in (0, count - 1):
            sheet.key(subject.class_name(grade, 24), Patch(color=colour))
    cuts = observed.cumsum(axis=1)[:, :-1]
    # Each cut has its own place across a bar, so that a dot can be told from those of its neighbours.
    across = ranks[:, None] + 0.6 * ((np.arange(count - 1) + 0.5) / (count - 1) - 0.5)
    axes.vlines(across.ravel(), cuts.ravel(), tops[:, :-1].ravel(), color=INK, linewidth=0.8)
    sheet.key("Observed cut", *axes.plot(across.ravel(), cuts.ravel(), **marks(INK, size=5), clip_on=False))
    axes.set(ylim=(0, 1), xticks=ranks, ylabel="Share of the group")
    axes.set_xlabel(f"Groups of rows, from the lowest predicted {subject.target} to the highest")
    axes.grid(False)
    ticks.percentages(axes.yaxis)
    figures = [
        f"Concordance {decimals(subject.metrics.get('concordance'))}",
        subject.rows(len(subject.state.held_out.y)),
    ]
    note = (
        "Each bar stacks the mean probabilities of the grades, the lowest at the foot. A dot is the share of rows that "
        "lay below a cut, and its stem leads to the predicted share. Short stems mean that the model is right."
    )
    return sheet.svg(subject.title("Probabilities of the grades"), figures, note + subject.weighting)
