"""The means and variances of a fit's terms, and the centre and scale of its target."""

from dataclasses import dataclass

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.dataset import gather
from betahat_models.estimation.encoded import Encoded
from betahat_models.estimation.sums import Part
from betahat_models.objective.basis import Basis, Refills
from betahat_models.objective.terms import Block, Terms
from betahat_models.weighted import quantiles

_CANCELLED = 1e-3
"""A variance below this share of the mean square is measured again, about the mean."""


@dataclass(frozen=True)
class Moments:
    means: Floats
    variances: Floats
    products: Floats | None
    """The mean of `FoldSums.products`, where they have all their digits for these rows too."""


def term_moments(encoded: Encoded, part: Part, refills: Refills | None) -> Moments:
    design, shift, total = encoded.design, encoded.sums.shift, encoded.size(part)[1]
    products, start = (
        encoded.sums.products(part) / total if encoded.wants_products(part) else None,
        int(design.intercept),
    )
    if products is None:
        first, second = np.ones((2, design.width))
        shift, sums = encoded.sums.powers(part)
        first[start:], second[start:] = sums / total
    else:
        first, second = products[1, 2 - start :].copy(), np.diag(products)[2 - start :].copy()
    if refills is not None:  # A gap was at the shift, and so has added nothing yet.
        second[refills.values] += refills.changes**2 * first[refills.gaps]
        first[refills.values] += refills.changes * first[refills.gaps]
    means, variances = shift + first, second - first**2
    means[:start], variances[:start] = 1.0, 1.0
    if (variances >= _CANCELLED * second).all():
        return Moments(means, variances, products)
    rough = means.copy()
    rough[:start] = rough[design.dense_width :] = 0.0
    basis = Basis(rough, np.ones_like(rough), None, refills)

    def block_sums(block: Block) -> tuple[Floats, Floats]:
        terms = Terms(block.terms.dense, block.terms.sparse, design.intercept, basis).explicit()
        shares = block.weights[:, None] / total
        return terms.transposed_times(shares)[0], terms.squares(shares)[0]

    first, second = encoded.blocks_of(part).reduce(block_sums)
    means = rough + first
    means[:start] = 1.0
    return Moments(means, np.maximum(second - first**2, 0), None)


def target_scale(encoded: Encoded, part: Part, products: Floats | None) -> tuple[float, float]:
    """The absolute loss is chosen for its indifference to outliers, so its scale must ignore them too."""
    intercept, total, absolute = (
        encoded.design.intercept,
        encoded.size(part)[1],
        encoded.spec.outcome.loss == "absolute",
    )
    targets = encoded.blocks_of(part).map(lambda block: (block.y[:, 0], block.weights))
    if intercept and products is not None and products[0, 1] ** 2 < (1 - _CANCELLED) * products[0, 0]:
        centre, scale = encoded.sums.y_shift + products[0, 1], np.sqrt(products[0, 0] - products[0, 1] ** 2)
    else:
        centre = targets.reduce(lambda block: block[0] @ block[1]) / total if intercept else 0.0
        scale = np.sqrt(targets.reduce(lambda block: (block[0] - centre) ** 2 @ block[1]) / total)
    if absolute:
        y, weights = gather(targets, lambda block: np.column_stack(block)[block[1] > 0]).T
        centre = float(quantiles(y, weights, 0.5)) if intercept else 0.0
        scale = float(quantiles(np.abs(y - centre), weights, 0.5)) or scale
    usable = scale > max(1e-14 * abs(centre), 1e-140)
    return float(centre), float(scale) if usable else max(abs(centre), 1.0)
