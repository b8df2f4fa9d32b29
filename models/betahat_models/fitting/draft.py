"""Learning a design's medians, knots and level shares, and listing the terms that they allow."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.hashing import uniform
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows, feature_quantiles, medians
from betahat_models.terms.design import FIRST_SPLINE, GAP, VALUE, Design

_LONGEST_STEP = 1_000
_KNOT_LEVELS = (0.01, 0.25, 0.5, 0.75, 0.99)


def draft_design(rows: Dataset[Rows], spec: Spec, row_count: int) -> Design:
    """A design with every term that a fit to these rows could want. Its `means` are yet to be measured.

    A fit never fills a column that has no gaps, so for those a rough median does until `with_exact_medians`.
    """
    schema, count = spec.schema, len(spec.schema.numbers)
    fill, gaps = _rough_medians(rows, row_count), schema.gaps
    if len(places := np.flatnonzero(gaps)):
        fill[places] = np.nan_to_num(medians(rows, places))
    knots = _knots(rows, spec.splines)
    shares = level_shares(rows, spec)
    parts = np.full((count, 2), VALUE)
    parts[:, 0] = np.arange(count)
    others = [(place, GAP) for place in np.flatnonzero(gaps).tolist()]
    others += [(place, FIRST_SPLINE + index) for place, own in knots.items() for index in range(len(own) + 2)]
    others += [(count + text, level) for text, own in enumerate(shares) for level in np.flatnonzero(own).tolist()]
    if others:
        parts = np.concatenate([parts, others])
        parts = parts[np.argsort(parts[:, 0], kind="stable")]
    intercept = spec.options.intercept
    return Design(schema, intercept, parts, fill, knots, shares, np.zeros(intercept + len(parts)))


def _rough_medians(rows: Dataset[Rows], row_count: int) -> Floats:
    step = max(min(row_count // 9, 100), row_count // 1_000, 1)

    def block_sample(block: Rows) -> Floats:
        # Where a step is longer than a block, a row of each would be more than is wanted.
        is_passed = step > _LONGEST_STEP and uniform(np.asarray(block.places)[:1], 0)[0] * step > len(block.y)
        return block.features.numbers[: 0 if is_passed else None : step].copy()

    sample = np.sort(gather(rows, block_sample), axis=0)
    return np.array(sample[len(sample) // 2])


def with_exact_medians(design: Design, rows: Dataset[Rows], row_count: int) -> Design:
    fill, places = design.fill.copy(), np.flatnonzero(~design.schema.gaps)
    fill[places] = medians(rows, places, complete=True)
    return replace(design, fill=fill, schema=design.schema.with_floors(fill, row_count))


def wanted_terms(design: Design, penalised: bool) -> Mask:
    """Those of a draft that its own rows call for.

    A penalty treats all levels, and all splines, alike. Without one, those that the other terms
    already span are left out, as R does.
    """
    wanted = np.ones(design.width, dtype=bool)
    (features, parts), own = design.parts.T, wanted[design.intercept :]
    for text, shares in enumerate(design.shares):
        levels = np.flatnonzero(features == len(design.schema.numbers) + text)
        own[levels] = shares[parts[levels]] > 0
        if not penalised and (design.intercept or text > 0):
            own[levels[own[levels]][0]] = False
    for place in () if penalised else design.knots:
        splines = np.flatnonzero((features == place) & (parts >= FIRST_SPLINE))
        own[splines[-1]] = own[splines[: design.intercept]] = False
    return wanted


def _knots(rows: Dataset[Rows], places: tuple[int, ...]) -> dict[int, Floats]:
    found = feature_quantiles(rows, np.array(places), _KNOT_LEVELS) if places else ()
    knots = {place: _untied(rows, place, own) for place, own in zip(places, found, strict=True)}
    return {place: own for place, own in knots.items() if len(own) > 1}


def _untied(rows: Dataset[Rows], place: int, knots: Floats) -> Floats:
    """Where one value fills the span between two knots, take the knots from the other values, and keep the ends."""
    if len(tied := knots[1:][np.diff(knots) == 0]):
        others = rows.map(
            lambda block: replace(block, weights=block.weights * ~np.isin(block.features.numbers[:, place], tied))
        )
        low, *inner, high = feature_quantiles(others, np.array([place]), _KNOT_LEVELS)[0]
        if not np.isnan(low):
            knots = np.array([min(low, knots[0]), *inner, max(high, knots[-1])])
    return np.unique(knots)


def level_shares(rows: Dataset[Rows], spec: Spec) -> tuple[Floats, ...]:
    counts = [len(feature.level_names) for feature in spec.schema.texts]

    def block_totals(block: Rows) -> list[Floats]:
        pairs = zip(block.features.codes.T, counts, strict=True)
        return [np.bincount(codes, block.weights, minlength=count) for codes, count in pairs]

    return tuple(totals / totals.sum() for totals in rows.reduce(block_totals)) if counts else ()
