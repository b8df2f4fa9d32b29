"""A control for each option of a fit, of the kind that its declaration calls for. A new option gets one unasked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from betahat.api.schemas.requests import FileOptions
from betahat.console.controls import BESIDE_A_COLUMN, CHOICES, LABELS
from betahat_models.core.declared import Options, alternatives
from betahat_models.families.family import Family
from betahat_models.families.registry import FAMILIES
from betahat_models.options import FitOptions
from betahat_models.tables import cell_text

Kind = Literal["text", "choice", "column", "columns", "pairs", "levels"]

IN_THE_LIST = ("target", "positive_class", "classes", "features", *BESIDE_A_COLUMN)
"""These are set in the list of columns."""
_KINDS: dict[str, Kind] = {"interactions": "pairs", "reference_levels": "levels"}
_OF_READING = ("bad_cells", "decimal", "date_format")
"""The read options that still apply to a file once it is uploaded."""

_HINTS = {
    "The outcome": {
        "family": "auto goes by the column to predict",
        "link": "Two classes also take probit and cloglog",
        "trials": "Where the column to predict counts the events among so many",
        "event": "Where the column to predict is a time: 1, true or yes if it ended in an event",
        "horizon": "The risk is of an event by this time",
        "exposure": "For counts and amounts: the time, or the number, at risk",
        "offset": "Added to the score as it is",
        "tweedie_power": "From near 1, like counts, to near 2, like gamma",
        "weights": "How much each row counts",
        "weight_kind": "Separate cases, one that stands for many, or a mean",
    },
    "The shape of the features": {
        "splines": "Splines, for numbers whose effect is no straight line",
        "binned": "Bins that are learnt from the rows. Steps in every number make a scorecard",
        "logged": "For numbers above 0",
        "increasing": "Holds for a line, a curve or steps",
        "decreasing": "Holds for a line, a curve or steps",
        "interactions": "Pairs of features whose effects depend on each other",
        "reference_levels": "With no penalty, a column's other levels are measured against this one",
    },
    "The fit and its validation": {
        "penalty": "0 for none, which gives standard errors",
        "l1_ratio": "0 is ridge; 1 is lasso, which drops features",
        "calibrate": "Fitted out of sample",
        "threshold": "For a decision between two classes",
        "folds": "0 for no validation",
        "bootstrap": "To correct the training figures for optimism",
        "time": "Later rows validate earlier ones. Not for a time to an event",
        "groups": "A group's rows share a fold",
    },
    "Gaps, numbers and dates": {
        "missing": "Fill them in, refuse them, or drop their rows",
        "missing_values": "Such as -200, or income=99999",
        "bad_cells": "Such as 4O among numbers: refuse the fit, or read a gap",
        "decimal": "Where 3.987 could be read in two ways",
        "date_format": "dmy for the day first, mdy for the month, or a picture such as DD/MM/YYYY",
    },
    "Seldom needed": {
        "bin_edges": "In place of learnt ones, such as age=25,40,60,income=1000",
        "penalty_grid": "Those among which an automatic penalty is chosen",
        "loss": "What the fit minimises",
        "false_positive_cost": "The two costs together set the threshold",
        "false_negative_cost": "In the same unit",
        "knots": "More of them let a curve bend more",
        "holdout": "Validate on this share of the rows, such as 0.2, and not on folds",
    },
}
"""The sections, with the hint of each option. The last takes all other options, with their declared help."""
_UNSET = {"horizon": "the median time", "tweedie_power": "1.5", "penalty": "auto", "threshold": "0.5", "folds": "5"}
_UNSET |= {"link": "the model's own", "loss": "the model's own", "bad_cells": "error", "knots": "5"}
_UNSET |= {"decimal": "automatic", "date_format": "automatic"}
"""What holds where an option that declares no default is left alone."""


@dataclass(frozen=True)
class Control:
    name: str
    kind: Kind
    hint: str
    unset: str
    """What holds while it is left alone."""
    words: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    """Of the columns that it may list."""

    @property
    def label(self) -> str:
        return LABELS.get(self.name, self.name)

    @property
    def choices(self) -> list[tuple[str, str]]:
        shown = {word: CHOICES.get(f"{self.name}={word}", word) for word in (self.unset, *self.words)}
        if self.name == "family":
            shown |= {name: _family_name(name) for name in FAMILIES}
        return [("" if word == self.unset else word, text) for word, text in shown.items()]


def _family_name(name: str) -> str:
    """Name a family as messages do, and by its title too where that is another."""
    title = FAMILIES[name][0].title
    return name if name.replace("_", " ") in title.lower() else f"{name} ({title})"


def _control(group: type[Options], name: str, hint: str | None) -> Control:
    declared = group.__dataclass_fields__[name]
    hint = hint or declared.metadata["about"].replace("`", "").removesuffix(".")
    default: Any = declared.default
    unset = _UNSET.get(name, "") if default is None else cell_text(default)
    kinds = alternatives(group.annotations()[name])
    if name in group.roles():
        return Control(name, "column", hint, "none")
    if "types" in declared.metadata:
        return Control(name, "columns", hint, "in those ticked", declared.metadata["words"], declared.metadata["types"])
    if name in _KINDS:
        return Control(name, _KINDS[name], hint, "the pairs below", ("auto",) * (_KINDS[name] == "pairs"))
    if kinds == (bool,):
        return Control(name, "choice", hint, unset, ("true", "false"))
    if all(get_origin(kind) is Literal for kind in kinds):
        return Control(name, "choice", hint, unset or "automatic", tuple(w for kind in kinds for w in get_args(kind)))
    return Control(name, "text", hint, unset)


def _sections() -> Iterator[tuple[str, list[Control]]]:
    groups: dict[str, type[Options]] = dict.fromkeys(FitOptions.annotations(), FitOptions)
    groups |= dict.fromkeys(_OF_READING, FileOptions)
    *first, (last, hints) = _HINTS.items()
    for heading, own in first:
        yield heading, [_control(groups.pop(name), name, hint) for name, hint in own.items()]
    yield last, [_control(group, name, hints.get(name)) for name, group in groups.items() if name not in IN_THE_LIST]


SECTIONS = dict(_sections())
CONTROLS = {control.name: control for controls in SECTIONS.values() for control in controls}


def _refused_by(family: Family) -> list[str]:
    """Ask a family which of the options that are unset by default it would refuse, beside any column that it needs."""
    defaults = vars(FitOptions())
    starts = (defaults | {role: role} for role in FitOptions.roles())
    least: dict[str, Any] = next((start for start in starts if family.refusal(start) is None), defaults)
    unset = [name for name in CONTROLS if name in defaults and least[name] is None]
    return [name for name in unset if family.refusal(least | {name: 1}) is not None]


FAMILY_TRAITS = {
    name: {
        "data-refuses": " ".join(sorted(set.intersection(*(set(_refused_by(family)) for family in variants)))),
        "data-outcome": "grades" if variants[0].is_ordered else variants[0].kind,
    }
    for name, variants in FAMILIES.items()
}
"""The attributes of each family in its menu, by which the page shows only the controls that go with it."""
