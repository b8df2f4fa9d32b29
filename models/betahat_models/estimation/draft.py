"""Learning a design's medians, knots and level shares, and listing the terms that they allow."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.dataset import Dataset, gather
from betahat_models.estimation.spec import Spec
from betahat_models.features.design import FIRST_SPLINE, GAP, VALUE, Design
from betahat_models.features.training import Rows
from betahat_models.weighted import quantiles

_KNOT_LEVELS = (0.01, 0.25, 0.5, 0.75, 0.99)
_COLUMNS_A_PASS = 16


def draft_design(rows: Dataset[Rows], spec: Spec, penalised: bool) -> Design:
    """A design whose `means` are yet to be measured.

    A penalty treats all levels, and all splines, alike. Without one, those that the other terms
    already span are left out, as R does.
    """
    schema, intercept = spec.schema, spec.options.intercept
    wanted = [
        place for place, feature in enumerate(schema.numbers) if spec.final or feature.has_gaps or place in spec.splines
    ]
    fill, knots = np.zeros(len(schema.numbers)), {}
    for place, values, weights in _known_values(rows, wanted):
        percentiles = quantiles(values, weights, _KNOT_LEVELS)
        fill[place] = percentiles[_KNOT_LEVELS.index(0.5)]
        if place in spec.splines and percentiles[0] < percentiles[-1]:
            knots[place] = np.unique(percentiles)
    parts = []
    for place, feature in enumerate(schema.numbers):
        parts += [(place, VALUE)] + [(place, GAP)] * feature.has_gaps
        splines = range(len(knots[place]) + 2 if place in knots else 0)
        parts += [(place, FIRST_SPLINE + index) for index in (splines if penalised else splines[intercept:-1])]
    shares = _level_shares(rows, [len(feature.level_names) for feature in schema.texts])
    for text, level_shares in enumerate(shares):
        skipped = not penalised and (intercept or text > 0)
        parts += [(len(schema.numbers) + text, int(level)) for level in np.flatnonzero(level_shares)[skipped:]]
    listed = np.array(parts, dtype=np.int64).reshape(-1, 2)
    return Design(schema, intercept, listed, fill, knots, shares, np.zeros(intercept + len(parts)))


def _known_values(rows: Dataset[Rows], places: Sequence[int]) -> Iterator[tuple[int, Floats, Floats]]:
    """The values and weights of each of these number features, where it has any."""
    if not places:
        return
    weights = gather(rows, lambda block: block.weights)
    for start in range(0, len(places), _COLUMNS_A_PASS):
        some = list(places[start : start + _COLUMNS_A_PASS])
        columns = gather(rows, partial(_numbers_at, some))
        for place, values in zip(some, np.ascontiguousarray(columns.T), strict=True):
            known = (weights > 0) & ~np.isnan(values)
            if known.all():
                yield place, values, weights
            elif known.any():
                yield place, values[known], weights[known]


def _numbers_at(places: list[int], rows: Rows) -> Floats:
    return rows.features.numbers.take(places, axis=1)


def _level_shares(rows: Dataset[Rows], counts: list[int]) -> tuple[Floats, ...]:
    def block_totals(block: Rows) -> list[Floats]:
        pairs = zip(block.features.codes.T, counts, strict=True)
        return [np.bincount(codes, block.weights, minlength=count) for codes, count in pairs]

    return tuple(totals / totals.sum() for totals in rows.reduce(block_totals))
