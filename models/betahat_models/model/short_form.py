"""The short form of an equation: a family, its coefficients by term, and what a row may hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, get_args

import numpy as np

from betahat_models.calibration.calibrator import Calibrator
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import Options, conflict, option
from betahat_models.core.errors import Limits, OptionError, counted, listed, quote
from betahat_models.families.family import Family
from betahat_models.families.registry import FamilyName, LinkName, matching
from betahat_models.model.predictor import Predictor
from betahat_models.model.scorer import Scorer
from betahat_models.options import FitOptions, ScaleOptions
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.schema.outcome import EVENTS, Outcome, class_index, match_class
from betahat_models.schema.roles import Offset, OffsetRole
from betahat_models.tables import Cell, as_labels, cell_text
from betahat_models.tables.marks import MOST_MARKS, GapMark
from betahat_models.terms.spelling import bad_equation
from betahat_models.terms.stated import Columns, stated_design

_MOST_TERMS = 200_000
_MOST_COEFFICIENTS = 2_000_000
_NUMBER_TYPES = ("number", "boolean", "date")
_SCALE = tuple(ScaleOptions.annotations())
_AS_IN_A_FIT = ("classes", "positive_class", "threshold", "offset", "exposure", "trials", "horizon", "tweedie_power")


@dataclass(frozen=True)
class EquationOptions(Options):
    """All of the short form but its numbers by term. A query spells a mapping as `race=white,black,ward=a,b`."""

    family: FamilyName | None = option(None, "The kind of model, as in /fit.")
    link: LinkName | None = option(None, "Of two classes: logit, probit or cloglog.")
    classes: list[Cell] | None = option(None, "In order. Two are 0 and 1 by default.")
    positive_class: Cell | None = option(None, "Of two classes, the one whose odds are given. By default the second.")
    threshold: float | None = option(None, "The probability above which that class is predicted.", ge=0, le=1)
    target: str | None = option(None, "The column in which later rows have their true values.")
    features: list[str] | None = option(None, "Every column, in the order of a row without names.")
    levels: dict[str, list[Cell]] | list[str] | None = option(None, "All the levels of each text.")
    types: dict[str, str] | list[str] | None = option(None, "The columns that are a `boolean` or a `date`.")
    fills: dict[str, Cell] | list[str] | None = option(None, "The value or level that stands for a column's gap.")
    missing_values: dict[str, list[Cell]] | list[str] | None = option(None, "More cells that mean a gap in a column.")
    offset: str | None = option(None, "A column that is added to the score.")
    exposure: str | None = option(None, "A column whose logarithm is added to the score.")
    trials: str | None = option(None, "The column in which later rows have their number of trials.")
    event: str | None = option(None, "Survival: the column in which later rows say whether a time ended in an event.")
    horizon: float | None = option(None, "Survival: the time that the baseline is for.", gt=0, le=LARGEST)
    baseline_risk: float | None = option(None, "Survival: the risk by `horizon` at a score of 0.", gt=0, lt=1)
    baseline_survival: float | None = option(None, "Survival: 1 less `baseline_risk`, in its place.", gt=0, lt=1)
    cutpoints: list[float] | None = option(None, "Ordinal: P(y ≤ k) is the sigmoid of cut k less the score.")
    theta: float | None = option(None, "Negative binomial: the variance is μ + μ²/θ.", ge=1e-6, le=LARGEST)
    tweedie_power: float | None = option(None, "Tweedie: the power of the variance.", ge=1.001, le=1.999)
    base_score: float | None = option(
        None, "With `points`: the score at `base_odds`. By default 600.", ge=-1e12, le=1e12
    )
    base_odds: float | None = option(None, "With `points`: odds against the positive class. By default 50.", gt=0)
    points_to_double: float | None = option(None, "With `points`: those that double the odds. By default 20.", ge=1e-6)


def read_short_form(document: Mapping[str, Any], limits: Limits) -> Predictor:
    """Make the predictor that a short form states, or name what is wrong with it."""
    given = dict(document)
    coefficients = given.pop("coefficients", None)
    points = given.pop("points", None)
    options = EquationOptions.of(given)
    if (coefficients is None) == (points is None):
        raise bad_equation("an equation needs either coefficients or a scorecard's points, each with a number by term")
    outcome = _outcome(options, limits, has_points=points is not None)
    terms, estimates = _estimates(coefficients if points is None else points, outcome)
    columns = _columns(options, limits)
    _check_size(max(len(terms), sum(map(len, columns.levels.values()))), outcome)
    design, coefficients = stated_design(terms, estimates, columns)
    if points is not None:
        coefficients = _log_odds(coefficients, outcome, options)
    elif scale := [name for name in _SCALE if getattr(options, name) is not None]:
        raise conflict(f"{scale[0]} is the scale of a scorecard's points, and this equation has coefficients")
    scorer = Scorer(design, _with_intercepts(coefficients, outcome, options))
    if not outcome.classes:
        return Predictor(outcome, scorer)
    count = len(outcome.classes)
    threshold = 0.5 if options.threshold is None else options.threshold
    if count > 2 and options.threshold is not None:
        raise conflict(f"a threshold decides between two classes, and there are {count}")
    # An equation does not say how common the classes were, so these even shares serve no correction for prevalence.
    return Predictor(
        outcome, scorer, Calibrator("none", np.full(count, 1 / count)), None, threshold if count == 2 else None
    )


def _family(options: EquationOptions, has_points: bool) -> Family:
    if options.family is None and not has_points:
        raise OptionError("missing_option", f"give family, which is one of {listed(get_args(FamilyName), 20)}")
    families = matching(options.family or "auto", None, options.link)
    family = next((each for each in families if options.family or each.linear_logits), None)
    if family is None:
        raise conflict(f"family={options.family} does not go with link={options.link}")
    as_fit = {name: getattr(options, name) for name in _AS_IN_A_FIT}
    event = options.event or ("event" if family.is_censored else None)  # A call with true values can name it.
    if (reason := family.refusal(vars(FitOptions(**as_fit, event=event)))) is not None:
        raise conflict(reason)
    baseline = options.baseline_risk or options.baseline_survival
    needed = {
        "theta": (options.theta, "theta" in family.stored),
        "cutpoints": (options.cutpoints, family.is_ordered),
        "horizon": (options.horizon, family.is_censored),
        "baseline_risk or baseline_survival": (baseline, family.is_censored),
    }
    for name, (value, is_needed) in needed.items():
        if value is None and is_needed:
            raise OptionError("missing_option", f"this {family.name} equation needs the option {name}")
        if value is not None and not is_needed:
            raise conflict(f"this {family.name} equation has no use for the option {name}")
    return family.with_settings({field.name: getattr(options, field.name) for field in fields(options)})


def _outcome(options: EquationOptions, limits: Limits, has_points: bool) -> Outcome:
    family = _family(options, has_points)
    if family.kind != "classes":
        return Outcome(options.target, family)
    paired = options.event or options.trials
    is_of_events = family.is_censored or paired is not None
    if options.classes is None and (family.score_per_class or family.is_ordered):
        raise OptionError("missing_option", f"this {family.name} equation needs its classes, in order")
    classes = tuple(
        _cells((EVENTS if is_of_events else (0, 1)) if options.classes is None else options.classes, "classes")
    )
    limits.check("max_classes", len(classes), "the equation has {} classes")
    if (reason := family.class_refusal(classes)) is not None:
        raise conflict(reason)
    if len(classes) > 2:
        if options.positive_class is not None:
            raise conflict(f"positive_class is for two classes, and there are {len(classes)}")
        return Outcome(options.target, family, classes)
    positive = 1 if options.positive_class is None else class_index(classes, options.positive_class, "positive_class")
    if is_of_events and (positive != 1 or match_class(classes, True) != 1):
        raise conflict("with survival or trials the classes are false and true, for the event; leave them out")
    if options.positive_class is None and not family.score_per_class and match_class(classes, True) == 0:
        detail = f"the odds would be those of the second class, {quote(classes[1])}; positive_class settles it"
        raise OptionError("missing_option", detail)
    return Outcome(options.target, family, EVENTS if is_of_events else classes, positive, paired=paired)


def _cells(values: Any, what: str) -> list[Cell]:
    """Check a list of classes, levels or marks."""
    if not isinstance(values, list | tuple | np.ndarray):
        raise bad_equation(f"{what} must be a list, not {quote(values)}")
    cells = [value.item() if isinstance(value, np.generic) else value for value in values]
    seen = set()
    for cell in cells:
        is_number = isinstance(cell, int | float) and abs(cell) < (2**63 if isinstance(cell, int) else math.inf)
        if not is_number and not (isinstance(cell, str) and cell.strip()):
            raise bad_equation(f"{what} must hold text or finite numbers, not {quote(cell)}")
        if (text := cell_text(cell).strip()) in seen:
            raise bad_equation(f"{quote(cell)} is twice in {what}")
        seen.add(text)
    return cells


def _estimates(given: Any, outcome: Outcome) -> tuple[list[str], Floats]:
    """List the terms, with a number for each, or for each and each class: (terms, k)."""
    if not isinstance(given, Mapping) or not given:
        raise bad_equation('coefficients must have a number for each term, as in {"(intercept)": 0.3, "age": -0.02}')
    is_per_class = outcome.family.score_per_class
    classes = {cell_text(label): index for index, label in enumerate(outcome.classes)}
    if is_per_class and all(isinstance(each, Mapping) for each in given.values()) and _are_classes(given, classes):
        by_term: dict[str, dict[Any, Any]] = {}
        for label, of_class in given.items():
            for term, value in of_class.items():
                by_term.setdefault(term, {})[label] = value
        given = by_term
    _check_size(len(given), outcome)
    estimates = np.zeros((len(given), len(classes) if is_per_class else 1))
    for row, (term, value) in zip(estimates, given.items(), strict=True):
        if not isinstance(term, str):
            raise bad_equation(f"a term's name must be text, not {quote(term)}")
        if not is_per_class:
            row[0] = finite(value, term)
        elif isinstance(value, Mapping):
            for label, number in value.items():
                if (index := classes.get(cell_text(label), match_class(outcome.classes, label))) is None:
                    raise bad_equation(
                        f"{quote(term)} has {quote(label)}, and the classes are {listed(outcome.classes)}"
                    )
                row[index] = finite(number, term)
        elif isinstance(value, list | tuple | np.ndarray) and len(value) == len(row):
            row[:] = [finite(number, term) for number in value]
        else:
            raise bad_equation(f"the term {quote(term)} needs a number for each of the {len(row)} classes")
    return list(given), estimates


def _are_classes(labels: Mapping[Any, Any], classes: Mapping[str, int]) -> bool:
    return any(cell_text(label) in classes for label in labels) and not all(
        cell_text(key) in classes for inner in labels.values() for key in inner
    )


def finite(value: Any, term: str) -> float:
    """Check one coefficient."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not -LARGEST <= value <= LARGEST:
        raise bad_equation(f"the term {quote(term)} must have one finite number, not {quote(value)}")
    return float(value)


def _check_size(terms: int, outcome: Outcome) -> None:
    if terms > (most := min(_MOST_TERMS, _MOST_COEFFICIENTS // outcome.score_count)):
        detail = f"the equation has {terms:,} terms or levels, and the limit is {most:,}"
        raise bad_equation(f"{detail} with {counted(outcome.score_count, 'score')}")


def _columns(options: EquationOptions, limits: Limits) -> Columns:
    levels = {}
    for name, cells in _lists(options.levels, "levels").items():
        texts = [cell_text(cell).strip() for cell in _cells(cells, f"the levels of {quote(name)}")]
        levels[name] = [text for text in texts if text != MISSING_LEVEL]
        limits.check("max_levels", len(texts), "a feature has {} levels")
        if not levels[name]:
            raise bad_equation(f"{quote(name)} has no levels")
    types = _values(options.types, "types")
    for name, kind in types.items():
        if kind not in (("text",) if name in levels else _NUMBER_TYPES):
            detail = f"a type is one of {listed(_NUMBER_TYPES)}, or text for a column that has levels"
            raise bad_equation(f"{quote(name)} cannot have the type {quote(kind)}: {detail}")
    fills = _values(options.fills, "fills")
    fills = {name: _cells([cell], f"the fill of {quote(name)}")[0] for name, cell in fills.items()}
    marks = {name: _marks(name, cells) for name, cells in _lists(options.missing_values, "missing_values").items()}
    names = {role: name for role in get_args(OffsetRole) if (name := getattr(options, role)) is not None}
    offsets = tuple(Offset(role, name, marks.get(name, ()), -LARGEST, LARGEST) for role, name in names.items())
    features = None if options.features is None else list(map(str, _cells(options.features, "features")))
    return Columns(features, levels, types, fills, marks, offsets)


def _marks(name: str, given: Any) -> tuple[GapMark, ...]:
    cells = _cells(given, f"the missing_values of {quote(name)}")
    if len(cells) > MOST_MARKS:
        raise bad_equation(f"{quote(name)} has {len(cells):,} missing_values, and the limit is {MOST_MARKS}")
    labels = (as_labels([cell])[0] for cell in cells)
    return tuple(cell_text(label) if isinstance(label, str | bool) else float(label) for label in labels)


def _lists(given: Mapping[str, Any] | Sequence[str] | None, what: str) -> Mapping[str, Any]:
    """Give a list for each column, also from items such as `race=white,black`, which a query cuts at every comma."""
    if given is None or isinstance(given, Mapping):
        return given or {}
    lists: dict[str, list[str]] = {}
    name = None
    for item in given:
        named, sign, cells = item.partition("=")
        is_named = bool(sign and any(map(str.isalnum, named)))  # A level may be <=50.
        if (name := named.strip() if is_named else name) is None:
            raise OptionError("invalid_option", f"{what} starts with a column and =, and not with {quote(item)}")
        lists.setdefault(name, []).extend((cells if is_named else item).split(","))
    return lists


def _values(given: Mapping[str, Any] | Sequence[str] | None, what: str) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    lists = _lists(given, what)
    if several := [name for name, cells in lists.items() if len(cells) > 1]:
        raise OptionError("invalid_option", f"{what} has more than one value for {quote(several[0])}")
    return {name: cells[0] for name, cells in lists.items()}


def _log_odds(points: Floats, outcome: Outcome, options: EquationOptions) -> Floats:
    """Undo `scorecard.points_of`."""
    if not outcome.family.linear_logits or outcome.family.score_per_class:
        raise conflict(f"points are log odds of one class against another, which a {outcome.family.title} lacks")
    scale = ScaleOptions.of({name: getattr(options, name) for name in _SCALE})
    a_point = -math.log(2) / scale.points_to_double
    coefficients = points * a_point
    coefficients[:, 0] -= scale.base_score * a_point + math.log(scale.base_odds)
    return coefficients


def _with_intercepts(coefficients: Floats, outcome: Outcome, options: EquationOptions) -> Floats:
    """Put cut points or a baseline into the intercepts, where these families keep them."""
    if options.baseline_risk is not None and options.baseline_survival is not None:
        raise conflict("baseline_risk and baseline_survival say the same; give one")
    if options.baseline_risk is not None:
        coefficients[:, 0] += math.log(-math.log1p(-options.baseline_risk))
    if options.baseline_survival is not None:
        coefficients[:, 0] += math.log(-math.log(options.baseline_survival))
    if options.cutpoints is not None:
        cuts = np.array([finite(cut, "cutpoints") for cut in options.cutpoints])
        if len(cuts) != outcome.score_count or np.any(np.diff(cuts) <= 0):
            wanted = counted(outcome.score_count, "number")
            raise bad_equation(f"cutpoints must be {wanted} in rising order, for {len(outcome.classes)} classes")
        coefficients = coefficients.repeat(len(cuts), axis=0)
        coefficients[:, 0] -= cuts
    return coefficients
