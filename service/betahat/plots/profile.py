"""What the plots of one and of two features share: the classes that they show, and their words about the rows."""

import numpy as np

from betahat.errors import ConflictError
from betahat.plots.subject import REFIT, Subject
from betahat.plots.wording import label
from betahat.rounding import percent
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import listed
from betahat_models.options.base import conflict
from betahat_models.plot_data.content import FEWEST_ROWS, MOST_CLASSES, MOST_PROFILED, Tally
from betahat_models.plot_data.effects import followed
from betahat_models.schema.columns import LARGEST


def shown_classes(subject: Subject) -> list[int]:
    """The classes to draw: none for a regression, the positive one of two, or the commonest."""
    state = subject.state
    if (profiles := subject.summaries.profiles) is not None:
        return list(profiles.classes.tolist())
    if state.base_rates is None or state.outcome.positive is not None:
        return [] if state.outcome.positive is None else [state.outcome.positive]
    return sorted(np.argsort(-state.base_rates, kind="stable")[:MOST_CLASSES].tolist())


def quantity(subject: Subject, longest: int = 20) -> str:
    if (positive := subject.state.outcome.positive) is not None:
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
    return (
        ["The model alone"]
        if tally is None or profiles is None
        else [subject.rows(profiles.row_count, profiles.source)]
    )


def row_note(subject: Subject, tally: Tally | None, cell: str, kept_for: str) -> str:
    """A note on which rows are shown. `kept_for` says which features have a tally."""
    if (profiles := subject.summaries.profiles) is None:
        return f" {REFIT} to see where they lie."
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
    texts = any(each.type == "text" and index not in varied for index, each in subject.features.items())
    if subject.offsets and not subject.state.has_exposure:
        note += " The offset is at its mean."
    return moved or varied, note + " Texts have their average effect." * texts + _partners_note(subject, set(varied))


def _partners_note(subject: Subject, varied: set[int]) -> str:
    """Name the features that share a term with a varied one, since the picture holds only where those are."""
    assert subject.state.scorer is not None
    shared = [term for term in subject.state.scorer.design.terms if not term.is_main and varied & set(term.inputs)]
    partners = sorted({index for term in shared for index in term.inputs} - varied)
    names = listed([label(subject.features[index].name, 30) for index in partners], 3)
    return f" The effect differs with {names}." * bool(partners)


def dot_areas(weights: Floats, largest: float, least: float) -> Floats:
    """The dots' areas in square points. Even the lightest has the share `least` of the largest, to be seen."""
    return np.asarray(largest * (least + (1 - least) * weights / weights.max(initial=1e-300)))
