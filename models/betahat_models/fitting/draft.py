"""Learning a design from training rows: the medians and level shares of the features, and then the terms."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.hashing import uniform
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows, medians
from betahat_models.terms.design import Design
from betahat_models.terms.registry import learn_terms
from betahat_models.terms.term import TrainingRows

_LONGEST_STEP = 1_000


def draft_design(rows: Dataset[Rows], spec: Spec, row_count: int) -> Design:
    """Learn a design with every column that a fit to these rows could want. Its `means` are yet to be measured.

    A fit never fills a feature that has no gaps, so for those a rough median does until `with_exact_medians`.
    """
    fill = _rough_medians(rows, row_count)
    if len(with_gaps := np.flatnonzero(spec.schema.gaps)):
        fill[with_gaps] = np.nan_to_num(medians(rows, with_gaps))
    return _learnt(rows, spec, fill)


def fold_design(draft: Design, rows: Dataset[Rows], spec: Spec) -> Design:
    """Learn a draft again from a fold's rows. It has no requested terms, so its columns stay the same."""
    fill = draft.fill.copy()
    if len(with_gaps := np.flatnonzero(spec.schema.gaps)):
        learnt = medians(rows, with_gaps)
        fill[with_gaps] = np.where(np.isnan(learnt), fill[with_gaps], learnt)
    return _learnt(rows, spec, fill) if draft.shares else replace(draft, fill=fill)


def with_exact_medians(design: Design, rows: Dataset[Rows], row_count: int) -> Design:
    fill = design.fill.copy()
    complete = np.flatnonzero(~design.schema.gaps)
    fill[complete] = medians(rows, complete, complete=True)
    return replace(design, fill=fill, schema=design.schema.with_floors(fill, row_count))


def _learnt(rows: Dataset[Rows], spec: Spec, fill: Floats) -> Design:
    shares = _level_shares(rows, spec)
    terms = learn_terms(spec.requests, TrainingRows(spec.schema, spec.options, rows, fill, shares))
    width = sum(term.width for term in terms)
    intercept = spec.options.intercept
    return Design(spec.schema, intercept, terms, np.ones(width, dtype=bool), fill, shares, np.zeros(intercept + width))


def _rough_medians(rows: Dataset[Rows], row_count: int) -> Floats:
    step = max(min(row_count // 9, 100), row_count // 1_000, 1)

    def block_sample(block: Rows) -> Floats:
        # Where a step is longer than a block, a row of each would be more than is wanted.
        is_passed = step > _LONGEST_STEP and uniform(block.places[:1], 0)[0] * step > len(block.y)
        return block.features.numbers[: 0 if is_passed else None : step].copy()

    sample = np.sort(gather(rows, block_sample), axis=0)
    return np.array(sample[len(sample) // 2])


def _level_shares(rows: Dataset[Rows], spec: Spec) -> tuple[Floats, ...]:
    counts = [len(feature.level_names) for feature in spec.schema.texts]

    def block_totals(block: Rows) -> list[Floats]:
        pairs = zip(block.features.codes.T, counts, strict=True)
        return [np.bincount(codes, block.weights, minlength=count) for codes, count in pairs]

    return tuple(totals / totals.sum() for totals in rows.reduce(block_totals)) if counts else ()
