"""Every kind of term."""

from collections.abc import Sequence

from betahat_models.core.dataset import Dataset
from betahat_models.core.declared import conflict
from betahat_models.core.errors import quote
from betahat_models.options import FitOptions
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.interactions import Interaction
from betahat_models.terms.levels import Levels, PooledLevels
from betahat_models.terms.logarithms import Logarithm
from betahat_models.terms.numbers import Numbers
from betahat_models.terms.ramps import Ramps
from betahat_models.terms.splines import Spline
from betahat_models.terms.steps import Steps
from betahat_models.terms.term import Request, Term, TrainingRows, WeightedRows
from betahat_models.terms.words import Words

KINDS: tuple[type[Term], ...] = (
    Words,
    Spline,
    Steps,
    Logarithm,
    Numbers,
    PooledLevels,
    Levels,
    Interaction,
    Ramps,
)
"""Each is given the terms of those before it. `Numbers` and `Levels` take the features that no earlier kind has."""


def requested_terms(
    table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions
) -> tuple[Request, ...]:
    """The terms that the options ask for, beside those that features have by default."""
    requests: list[Request] = []
    for kind in KINDS:
        if kind.is_asked_for(options):
            requests = _one_a_feature(
                [*requests, *kind.requested(table, schema, rows, options, requests)], schema, options
            )
    return tuple(requests)


def _one_a_feature(requests: Sequence[Request], schema: Schema, options: FitOptions) -> list[Request]:
    """Leave each feature one main term: the one that names it, or else the last of those that take `all` or `auto`."""

    def is_named(request: Request) -> bool:
        return bool(request.given) or getattr(options, request.kind.option or "") not in ("all", "auto")

    mains: dict[tuple[int, ...], Request] = {}
    for request in (request for request in requests if request.kind.is_main):
        rival = mains.get(request.inputs)
        if rival is None or not is_named(rival):
            mains[request.inputs] = request
        elif is_named(request):
            name = quote(schema.indexed[request.inputs[0]].name)
            raise conflict(f"{name} is in both {rival.kind.option} and {request.kind.option}; choose one")
    return [request for request in requests if not request.kind.is_main or mains[request.inputs] is request]


def learn_terms(requests: Sequence[Request], training: TrainingRows) -> tuple[Term, ...]:
    """Learn the main terms, the dense ones first and in the order of their features, and then the others."""
    terms: list[Term] = []
    for kind in KINDS:
        terms += kind.learn([request for request in requests if request.kind is kind], training, terms)
    return tuple(sorted(terms, key=lambda term: (term.is_sparse, term.inputs[0]) if term.is_main else (2, 0)))
