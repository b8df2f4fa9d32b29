"""Effects that may go only one way: the options that say so, and what they ask of the coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import quote
from betahat_models.families.family import Family
from betahat_models.model.predictor import ModelState
from betahat_models.options import FitOptions
from betahat_models.schema.features import FeatureType
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.design import Design
from betahat_models.terms.numbers import named_numbers
from betahat_models.terms.term import Request

_TYPES: tuple[FeatureType, ...] = ("number", "date", "boolean")


def requested_directions(
    table: Table, schema: Schema, family: Family, options: FitOptions, requests: Sequence[Request]
) -> dict[int, int]:
    """Give 1 for each feature whose effect may only rise, and −1 for each whose effect may only fall."""
    rising = named_numbers(table, schema, options.increasing, "increasing", _TYPES)
    falling = named_numbers(table, schema, options.decreasing, "decreasing", _TYPES)
    if both := set(rising) & set(falling):
        raise conflict(f"{quote(schema.numbers[min(both)].name)} is in both increasing and decreasing; choose one")
    directions = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    if directions and family.score_per_class:
        detail = f"increasing and decreasing bind a model's one score, and a {family.name} model has one for each class"
        raise conflict(f"{detail}; family=ordinal has one for classes that are in order")
    for request in requests:
        if not request.kind.is_main and not request.is_optional and (bound := set(request.inputs) & set(directions)):
            label = ":".join(schema.indexed[index].name for index in request.inputs)
            raise conflict(
                f"the interaction {quote(label)} could turn the effect of {quote(schema.numbers[min(bound)].name)} the "
                "wrong way in some rows; leave out either it or the constraint"
            )
    return directions


def constraints_of(design: Design, directions: Mapping[int, int]) -> Floats:
    """Make the matrix (m, d) whose product with the coefficients is nowhere negative where each effect goes its way."""
    ends = np.cumsum([term.width for term in design.terms])
    parts = [np.zeros((0, len(design.kept)))]
    for term, end in zip(design.terms, ends, strict=True):
        for index in sorted(directions.keys() & term.inputs):
            rises = directions[index] * term.rises(index)
            parts.append(np.pad(rises, ((0, 0), (end - term.width, len(design.kept) - end))))
    constraints = np.pad(np.concatenate(parts)[:, design.kept], ((0, 0), (int(design.intercept), 0)))
    return constraints[constraints.any(axis=1)]


def with_exact_ties(coefficients: Floats, binding: Floats) -> Floats:
    """Remove the rounding from coefficients (k, d) that `binding` constraints hold at 0, or equal to the one before."""
    coefficients = coefficients.copy()
    for row in binding:
        *others, last = np.flatnonzero(row)
        if not others:
            coefficients[:, last] = 0.0
        elif len(others) == 1 and row[others[0]] == -row[last]:
            coefficients[:, last] = coefficients[:, others[0]]
    return coefficients


def check_repair(state: ModelState) -> None:
    """Refuse a calibrator that would serve a constrained effect the wrong way round."""
    is_bound = state.report.get("increasing") or state.report.get("decreasing")
    if is_bound and state.calibrator is not None and state.calibrator.slope < 0:
        raise conflict(
            "on these rows higher scores go with fewer events, so calibrate=platt would turn over the effects that "
            "increasing and decreasing bind; check their directions, or use calibrate=temperature"
        )
