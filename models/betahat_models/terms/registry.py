"""Every kind of term."""

from collections.abc import Sequence

from betahat_models.core.dataset import Dataset
from betahat_models.options import FitOptions
from betahat_models.schema.features import Schema
from betahat_models.tables import Table
from betahat_models.terms.interactions import Interaction
from betahat_models.terms.levels import Levels
from betahat_models.terms.numbers import Numbers
from betahat_models.terms.splines import Spline
from betahat_models.terms.term import Request, Term, TrainingRows, WeightedRows

KINDS: tuple[type[Term], ...] = (
    Spline,
    Numbers,
    Levels,
    Interaction,
)
"""Each is given the terms of those before it. `Numbers` and `Levels` take the features that no earlier kind has."""


def requested_terms(
    table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions
) -> tuple[Request, ...]:
    """The terms that the options ask for, beside those that features have by default."""
    requests: list[Request] = []
    for kind in KINDS:
        if kind.option is not None and getattr(options, kind.option) is not None:
            requests += kind.requested(table, schema, rows, options, requests)
    return tuple(requests)


def learn_terms(requests: Sequence[Request], training: TrainingRows) -> tuple[Term, ...]:
    """Learn the main terms, in the order of their features, and then the others."""
    terms: list[Term] = []
    for kind in KINDS:
        terms += kind.learn([request for request in requests if request.kind is kind], training, terms)
    return tuple(sorted(terms, key=lambda term: term.inputs[0] if term.is_main else len(training.schema.features)))
