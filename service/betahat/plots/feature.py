"""The model's answer along one feature, beside what was observed there and how each class's rows are spread."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from betahat.errors import ConflictError
from betahat.plots import ticks
from betahat.plots.fitting import words
from betahat.plots.names import label, labels
from betahat.plots.options import FeatureOptions
from betahat.plots.sheet import LEFT, RIGHT, TALL, Sheet, name_columns
from betahat.plots.style import (
    BLUE,
    DASHES,
    DOTS,
    GREY,
    INK,
    MUTED,
    ORANGE,
    SERIES,
    Style,
    class_styles,
    marks,
    outlined,
    swatch,
)
from betahat.plots.subject import REFIT, Subject
from betahat.rounding import figure, percent
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import listed
from betahat_models.plot_data import content
from betahat_models.plot_data.content import (
    FEWEST_ROWS,
    MOST_CLASSES,
    MOST_LEVELS,
    MOST_PROFILED,
    SLOTS,
    Tally,
    bins_of,
)
from betahat_models.plot_data.effects import answers, exposure_factor, followed
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import MISSING_LEVEL, TEXT_TYPES
from betahat_models.terms.ramps import Ramps

_POINTS = 200
_CLASS_PANEL = 1.3
_MEAN: Style = {"color": INK, "linewidth": 1.2, "linestyle": (0, (2, 1.2))}


def feature(subject: Subject, options: FeatureOptions) -> bytes:
    subject = subject.of_class(options.positive_class)
    index = next(iter(subject.features)) if options.feature is None else subject.index_of(options.feature, "feature")
    shown = subject.features[index]
    if options.across is not None:
        return _across(subject, index, subject.index_of(options.across, "across"), options.others)
    if shown.type == "free_text":
        return words(subject, index, options.positive_class)
    sheet = Sheet()
    tally, bins = _kept(subject, index)
    by_level = shown.type in ("text", "boolean")
    drawn = tally if tally is not None and len(tally.cells) else None
    note = (_levels if by_level else _numbers)(sheet, subject, index, drawn, bins, options.others)
    if 1 < len(shown_classes(subject)) < len(subject.state.outcome.classes):
        note += f" These are the {len(shown_classes(subject))} commonest classes, and any one can be drawn alone."
    note += row_note(subject, tally, "level" if by_level else "bin", f"the {MOST_PROFILED} most influential features")
    return sheet.svg(_title(subject, index), row_figures(subject, tally), note.strip())


def _title(subject: Subject, index: int) -> str:
    return f"Effect of {subject.feature_name(index, 60)} in {label(subject.model, 30)}:{subject.version}"


def _kept(subject: Subject, feature_index: int) -> tuple[Tally | None, content.Axis | None]:
    if (profiles := subject.summaries.profiles) is None or subject.summaries.deviations is None:
        return None, None
    indices = [*profiles.numbers.tolist(), *(profiles.texts + len(subject.summaries.deviations)).tolist()]
    if feature_index not in indices:
        return None, None
    index = indices.index(feature_index)
    return of_shown_classes(subject, profiles.singles.part(index, SLOTS)), profiles.axes[index] if index < len(
        profiles.axes
    ) else None


def of_shown_classes(subject: Subject, tally: Tally) -> Tally | None:
    """Narrow a tally to the class that was picked, if it has that one."""
    if subject.picked is None:
        return tally
    if (tallied := _tallied_classes(subject)) == [1 - subject.picked]:
        return replace(
            tally, observed=1 - tally.observed, predicted=None if tally.predicted is None else 1 - tally.predicted
        )
    if subject.picked not in tallied:
        return None
    column = [tallied.index(subject.picked)]
    predicted = None if tally.predicted is None else tally.predicted[:, column]
    return replace(tally, observed=tally.observed[:, column], predicted=predicted)


def _answers(subject: Subject, index: int, values: Floats, others: str | None, follow: bool) -> tuple[Floats, str, str]:
    """A column for each series, their name in the key, and a note."""
    varied, note = with_others(subject, {index: values}, others, follow)
    answered = answers(subject.state, varied) * exposure_factor(subject.state, subject.summaries.profiles, varied)
    name = "Model, others " + ("following" if len(varied) > 1 else "fixed")
    answered = np.exp(answered[:, shown_classes(subject)]) if subject.state.outcome.classes else answered
    return answered, name if len(subject.features) > 1 else "The model", note


def _series(subject: Subject) -> list[tuple[str, str]]:
    """The colour and the marker of each of a tally's columns."""
    if len(classes := shown_classes(subject)) > 1:
        return list(class_styles(classes, len(subject.state.outcome.classes)).values())
    return [(ORANGE if classes else BLUE, "o")]


def _by_class(subject: Subject, tally: Tally) -> list[tuple[str, str, Floats]]:
    """The name, the colour and the cells' weights of each class, or of all the rows."""
    classes = shown_classes(subject)
    weights = tally.weights[:, None] * tally.observed
    if not classes:
        return [("", GREY, tally.weights)]
    named = [
        (subject.class_name(index, 24), colour, class_weights)
        for index, (colour, _), class_weights in zip(classes, _series(subject), weights.T, strict=True)
    ]
    rest = np.maximum(tally.weights - weights.sum(axis=1), 0)
    if len(classes) == 1:
        is_pair = len(subject.state.outcome.classes) == 2
        return [(subject.class_name(1 - classes[0], 24) if is_pair else "Other classes", BLUE, rest), *named]
    return named + [("Other classes", GREY, rest)] * (len(classes) < len(subject.state.outcome.classes))


def _mass(subject: Subject) -> str:
    """What a tally's weights are shares of."""
    return "Exposure" if subject.state.has_exposure else "Rows"


def _answer_ticks(axis: Axis, subject: Subject, most: int = 6) -> None:
    (ticks.percentages if subject.state.outcome.classes else ticks.numbers)(axis, most)


def _class_keys(sheet: Sheet, subject: Subject) -> None:
    if len(classes := shown_classes(subject)) > 1:
        for index, (colour, _) in zip(classes, _series(subject), strict=True):
            sheet.key(subject.class_name(index, 24), swatch(colour))


def _numbers(
    sheet: Sheet, subject: Subject, index: int, tally: Tally | None, bins: content.Axis | None, others: str | None
) -> str:
    shown = subject.features[index]
    series = _series(subject)
    span = ticks.span_of(shown, bins)
    ink = series[0][0] if len(series) == 1 else MUTED
    main = sheet.panel(TALL if tally is None else 2.4)
    values = np.linspace(*span, _POINTS)
    # Several classes leave no room for their mean predictions, so their curves follow the rows instead.
    curves, name, note = _answers(subject, index, values, others, follow=len(series) > 1)
    for curve, (colour, _) in zip(curves.T, series, strict=True):
        main.plot(values, curve, color=colour, zorder=3)
    sheet.key(name, color=ink)
    _answer_ticks(main.yaxis, subject)
    main.set(xlim=span, ylabel=quantity(subject))
    lowest = main
    if tally is not None and bins is not None:
        inside = tally.cells < bins.count
        dots = series if len(series) > 1 else [(INK, "o")]
        middles = bins.middles(tally.cells[inside])
        areas = dot_areas(tally.weights[inside], 60 if len(dots) == 1 else 45, 0.2 if len(dots) == 1 else 0.4)
        for column, (colour, marker) in enumerate(dots):
            observed = natural(subject, tally.observed[inside, column])
            main.scatter(middles, observed, areas, colour, marker=marker, **DOTS)
        sheet.key("Observed", **marks(dots[0][0] if len(dots) == 1 else MUTED))
        if tally.predicted is not None and len(dots) == 1:
            sheet.key("Mean prediction", *main.plot(middles, natural(subject, tally.predicted[inside, 0]), **_MEAN))
            note += " The mean prediction is of the real rows." * (len(subject.features) > 1)
        lowest = sheet.panel_below(main, 1.15, 2.58)
        for name, colour, weights in _by_class(subject, tally):
            heights = np.bincount(tally.cells[inside], weights[inside], bins.count) / max(weights.sum(), 1e-300)
            outlined(lowest, heights, bins.edges, colour, 0.25 if len(series) <= 3 else 0.08)
            if name:
                sheet.key(name, swatch(colour))
        ticks.percentages(lowest.yaxis, 3)
        lowest.set(ylim=(0, None), ylabel="Rows of a class" if subject.state.outcome.classes else _mass(subject))
        if shown.low < span[0] - bins.step or shown.high > span[1] + bins.step:
            note += " The end bins take in what lies beyond."
        note += _about_gaps(subject, tally, ~inside)
    else:
        _class_keys(sheet, subject)
    if subject.state.outcome.classes:
        low, high = main.get_ylim()
        main.set_ylim((-0.04, 1.04) if high - low > 0.5 else (-0.04 * high, min(1.08 * high, 1.04)))
    ticks.of_feature(lowest.xaxis, shown, span)
    lowest.set_xlabel(subject.feature_name(index, 60))
    return note


def _about_gaps(subject: Subject, tally: Tally, gaps: Any) -> str:
    if not gaps.any() or subject.summaries.profiles is None:
        return ""
    have = "exposure has" if subject.state.has_exposure else "rows have"
    note = f" {percent(tally.weights[gaps][0] / subject.summaries.profiles.total, 2)} of the {have} a gap here"
    observed = natural(subject, tally.observed[gaps])[0, 0]
    if (positive := subject.focus) is not None:
        return f"{note}, and {percent(observed, 2)} of those were {subject.class_name(positive)}."
    return f"{note}." if subject.state.outcome.classes else f"{note}, with a mean of {figure(observed)}."


def _rows_of_levels(subject: Subject, index: int, bins: content.Axis | None) -> tuple[list[str], Floats, list[int]]:
    """The name, the value and the tally's cell of each level."""
    assert subject.state.scorer is not None
    shown = subject.features[index]
    design = subject.state.scorer.design
    if shown.type == "text":
        text = index - len(design.fill)
        profiles = subject.summaries.profiles
        codes = np.argsort(-design.shares[text], kind="stable")[:MOST_LEVELS]
        if profiles is not None and text in profiles.texts:
            codes = profiles.levels[profiles.texts.tolist().index(text)]
        return [shown.level_names[code] for code in codes], codes, list(range(len(codes)))
    named = {"false": 0.0, "true": 1.0}
    named = {name: value for name, value in named.items() if shown.low <= value <= shown.high}
    values = np.array([*named.values(), *[np.nan] * shown.has_gaps])
    cells = [] if bins is None else bins_of(values[None], [bins])[0].tolist()
    return [*named, *[MISSING_LEVEL] * shown.has_gaps], values, cells


def _levels(
    sheet: Sheet, subject: Subject, index: int, tally: Tally | None, bins: content.Axis | None, others: str | None
) -> str:
    shown = subject.features[index]
    series = _series(subject)
    names, values, cells = _rows_of_levels(subject, index, bins)
    if not names:
        names = [MISSING_LEVEL]
        values = np.array([-1 if shown.type == "text" else np.nan])
        cells = [SLOTS - 1]
    right = RIGHT - 1.45 * (tally is not None)
    count = len(series)
    pitch = max(0.17 + 0.07 * count, 1.5 / len(names))
    main = sheet.row_panel(names, pitch, right, among=shown.levels)
    shifts = 0.75 * (np.arange(count) - (count - 1) / 2) / count
    ink = series[0][0] if count == 1 else MUTED
    if others == "follow":
        raise conflict("others=follow is for a number or a date, along which the others can move")
    answered, name, note = _answers(subject, index, values, others, follow=False)
    for values_of_class, shift, (colour, marker) in zip(answered.T, shifts, series, strict=True):
        main.plot(values_of_class, np.arange(len(names)) + shift, **marks(colour, marker, 8 if count == 1 else 6))
    sheet.key(name, **marks(ink, size=8))
    _answer_ticks(main.xaxis, subject, 4)
    main.set_xlabel(quantity(subject))
    if tally is not None:
        inside = np.isin(tally.cells, cells)
        rows = np.array([cells.index(cell) for cell in tally.cells[inside]])
        for name, means, marker in (("Observed", tally.observed, "o"), ("Mean prediction", tally.predicted, "|")):
            if means is None:
                continue
            style: Style = {"marker": marker, "mfc": "none", "ms": 7, "mew": 1.1, "ls": "none", "zorder": 5}
            for column, shift in enumerate(shifts):
                colour = INK if count == 1 else series[column][0]
                main.plot(natural(subject, means[inside, column]), rows + shift, color=colour, **style)
            sheet.key(name, color=INK if count == 1 else MUTED, **style)
        side = sheet.panel(max(pitch * (len(names) + 0.2), 1.0), 0, right + 0.3)
        groups = _by_class(subject, tally)
        thickness = min(0.75 / len(groups), 0.16 / pitch)
        for group, (name, colour, weights) in enumerate(groups):
            shares = weights[inside] / max(weights.sum(), 1e-300)
            shift = thickness * (group - (len(groups) - 1) / 2)
            side.barh(rows + shift, shares, thickness, facecolor=(colour, 0.4), edgecolor=colour, linewidth=0.7)
            if name:
                sheet.key(name, swatch(colour))
        side.set(ylim=main.get_ylim(), yticks=[], xlim=(0, None))
        side.set_xlabel(_mass(subject) + " of a class" * (len(groups) > 1))
        ticks.percentages(side.xaxis, 2)
    else:
        _class_keys(sheet, subject)
    if subject.state.outcome.classes:
        high = min(1.04 * main.get_xlim()[1], 1.0)
        main.set_xlim(-0.04 * high, 1.04 * high)
    if shown.type == "text" and len(names) < len(shown.level_names):
        note += f" These are the {len(names)} commonest of {len(shown.level_names):,} levels."
    return note


def _across(subject: Subject, index: int, other: int, others: str | None) -> bytes:
    """Draw one feature's effect at several values of another, which shows their interaction. Each class has a panel."""
    shown, partner = subject.features[index], subject.features[other]
    if index == other or "free_text" in (shown.type, partner.type):
        raise conflict("feature and across must name two different features, neither of them free text")
    if others == "follow":
        raise conflict("with across, the other numbers stay at their medians; leave out others=follow")
    by_level = shown.type in ("text", "boolean")
    if by_level:
        names, values, _ = _rows_of_levels(subject, index, None)
    else:
        values = np.linspace(*ticks.span_of(shown, _kept(subject, index)[1]), _POINTS)
    settings = _settings(subject, other, index)
    grid = {index: np.tile(values, len(settings)), other: np.repeat(list(settings.values()), len(values))}
    varied, note = with_others(subject, grid, others, follow_by_default=False)
    answered = answers(subject.state, varied) * exposure_factor(subject.state, subject.summaries.profiles, varied)
    classes = shown_classes(subject)
    answered = np.exp(answered[:, classes]) if classes else answered
    if partner.type == "text" and len(settings) < len(partner.level_names):
        note += f" Of the other feature's {len(partner.level_names):,} levels, {len(settings)} are drawn."
    sheet = Sheet()
    styles = [
        marks(colour, marker, 7) if by_level else {"color": colour, "linestyle": dashes}
        for (colour, marker), dashes in zip(SERIES, cycle(DASHES), strict=False)
    ]
    below = 0.26
    height = TALL if len(classes) < 2 else _CLASS_PANEL
    for position, curves in enumerate(answered.T.reshape(answered.shape[1], len(settings), len(values))):
        axes = sheet.panel(height, position * (height + 0.35))
        for curve, style in zip(curves, styles, strict=False):
            axes.plot(np.arange(len(values)) if by_level else values, curve, **style)
        _answer_ticks(axes.yaxis, subject, 6 if len(classes) < 2 else 3)
        axes.set_ylabel(quantity(subject) if len(classes) < 2 else subject.class_name(classes[position], 16))
        if by_level:
            below = name_columns(axes, names, RIGHT - LEFT, 9)
            axes.tick_params(labelbottom=position == answered.shape[1] - 1)
            axes.set_xlim(-0.5, len(names) - 0.5)
        else:
            axes.set_xlim(values[0], values[-1])
            ticks.of_feature(axes.xaxis, shown, (values[0], values[-1]))
    axes.set_xlabel(subject.feature_name(index, 60))
    for name, style in zip(settings, styles, strict=False):
        sheet.key(f"{subject.feature_name(other, 30)} = {name}", **style)
    return sheet.svg(_title(subject, index), ["The model alone"], note.strip(), below=below + 0.32)


def _settings(subject: Subject, index: int, along: int) -> dict[str, float]:
    """A few values of a feature, by name: its levels, or even steps over its usual range."""
    assert subject.state.scorer is not None
    shown = subject.features[index]
    if shown.type == "boolean":
        return {"false": 0.0, "true": 1.0}
    if shown.type == "text":
        design = subject.state.scorer.design
        pairs = [term for term in design.terms if isinstance(term, Ramps) and set(term.inputs) == {index, along}]
        found = [int(code) for term in pairs for code in term.ones[term.inputs.index(index)]]
        commonest = np.argsort(-design.shares[index - len(design.fill)], kind="stable").tolist()
        # The levels that a search singled out may be rare. The last place is for one that it did not.
        codes = list(dict.fromkeys(list(dict.fromkeys(found))[: len(SERIES) - 1] + commonest))[: len(SERIES)]
        names = labels((shown.level_names[code] for code in codes), 24, among=shown.levels)
        return {names[shown.level_names[code]]: code for code in codes}
    low, high = ticks.span_of(shown, _kept(subject, index)[1])
    rounded = MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3).tick_values(low, high)
    steps = [step for step in map(float, rounded) if low <= step <= high]
    if shown.type == "date":
        return {str(np.datetime64(round(step), "D")): round(step) for step in steps or [low]}
    return {f"{step:.10g}": step for step in steps or [low]}


def shown_classes(subject: Subject) -> list[int]:
    return _tallied_classes(subject) if subject.picked is None else [subject.picked]


def _tallied_classes(subject: Subject) -> list[int]:
    """No class for a regression, the positive one of two, or the commonest."""
    state = subject.state
    if (profiles := subject.summaries.profiles) is not None:
        return list(profiles.classes.tolist())
    if state.base_rates is None or state.outcome.positive is not None:
        return [] if state.outcome.positive is None else [state.outcome.positive]
    return sorted(np.argsort(-state.base_rates, kind="stable")[:MOST_CLASSES].tolist())


def quantity(subject: Subject, longest: int = 20) -> str:
    if (positive := subject.focus) is not None:
        return f"Probability of {subject.class_name(positive, longest)}"
    if subject.state.has_exposure:
        exposure, *others = subject.offsets
        is_named = exposure.role == "exposure" and not others
        return f"{subject.target} per " + (f"unit of {label(exposure.name, 20)}" if is_named else "unit of exposure")
    return "Probability" if subject.state.outcome.classes else subject.target


def natural(subject: Subject, means: Floats) -> Floats:
    """A tally's means, in the units of the model's answers."""
    return subject.family.mean(means).clip(-LARGEST, LARGEST) if subject.family.averages_links else means


def row_figures(subject: Subject, tally: Tally | None) -> list[str]:
    profiles = subject.summaries.profiles
    if tally is None or profiles is None:
        return ["The model alone"]
    return [subject.rows(profiles.row_count, profiles.source)]


def row_note(subject: Subject, tally: Tally | None, cell: str, kept_for: str) -> str:
    """A note on which rows are shown. `kept_for` says which features have a tally."""
    if (profiles := subject.summaries.profiles) is None:
        return f" {REFIT} to see where they lie."
    if tally is None and subject.picked not in (None, *profiles.classes) and len(profiles.classes) > 1:
        return f" Where the rows lie is kept only for the {MOST_CLASSES} commonest classes."
    if tally is None:
        return f" Where the rows lie is kept only for {kept_for}."
    hidden = 1 - tally.weights.sum() / profiles.total
    note = ""
    if hidden > 0.002:
        what = "exposure is" if subject.state.has_exposure else "rows are"
        note = f" {percent(min(hidden, 1), 2)} of the {what} not shown, being in {cell}s of under {FEWEST_ROWS}."
    if subject.state.has_exposure:
        note += " Rows count by their exposure, so an observed rate is a total over a total."
    if subject.family.averages_links:
        note += " Means are taken on the scale of logarithms."
    if subject.is_recalibrated:
        return f"{note} The rows are those of the fit, from before the recalibration."
    return note + subject.weighting


def with_others(
    subject: Subject, varied: dict[int, Floats], others: str | None, follow_by_default: bool
) -> tuple[dict[int, Floats], str]:
    """Add any numbers that follow the `varied`, with a note on where the other features are."""
    profiles = subject.summaries.profiles
    deviations = subject.summaries.deviations
    moved = None
    if (others == "follow" or (others is None and follow_by_default)) and profiles and deviations is not None:
        moved = followed(profiles, deviations, varied)
    if others == "follow" and moved is None:
        if profiles is None:
            raise ConflictError("no_summaries", f"{REFIT} for others=follow, or use others=median")
        raise conflict(f"others=follow takes numbers from the {MOST_PROFILED} most influential features, and 20 rows")
    rest = set(subject.varying_numbers) - set(varied)
    note = ""
    if moved is not None and rest & set(moved):
        these = "this one" if len(varied) == 1 else "these two"
        note = f" The other numbers follow {these}, along straight lines fitted to the rows."
        note += " The less influential stay at their medians." * bool(rest - set(moved))
    elif rest:
        note = " The other numbers are fixed at their medians."
    texts = any(each.type in TEXT_TYPES and index not in varied for index, each in subject.features.items())
    if subject.offsets and not subject.state.has_exposure:
        note += " The offset is at its mean."
    return moved or varied, note + " Texts have their average effect." * texts + _partners_note(subject, set(varied))


def _partners_note(subject: Subject, varied: set[int]) -> str:
    """Name the features that share a term with a varied one, since the picture holds only where those are."""
    assert subject.state.scorer is not None
    shared = [term for term in subject.state.scorer.design.terms if not term.is_main and varied & set(term.inputs)]
    partners = sorted({index for term in shared for index in term.inputs} - varied)
    names = listed([subject.feature_name(index) for index in partners], 3)
    return f" The effect differs with {names}." * bool(partners)


def dot_areas(weights: Floats, largest: float, least: float) -> Floats:
    """The dots' areas in square points. Even the lightest has the share `least` of the largest, to be seen."""
    return np.asarray(largest * (least + (1 - least) * weights / weights.max(initial=1e-300)))
