"""One pass for several folds. Each block is then read once, and is in the processor's cache for all but the first."""

from collections.abc import Sequence

import numpy as np

from betahat_models.estimation.penalised import PenalisedPath

_MOST_NUMBERS = 2_000_000
"""In the gradients of one pass."""


def share_first_pass(paths: Sequence[PenalisedPath], penalty: float, guide: PenalisedPath) -> None:
    """Work out the loss where each fold will start, which is all that most need. No answer changes by it."""
    encoded = guide.frame.encoded
    wanted = [
        (*first, path.frame.view)
        for path in paths
        if path.frame.encoded is encoded and path.frame.shares_terms and (first := path.first_pass(penalty, guide))
    ]
    if len(wanted) < 2 or sum(len(theta) for _, theta, _ in wanted) > _MOST_NUMBERS:
        return
    with np.errstate(over="ignore", invalid="ignore"):  # A start that is too far is given up when it is looked at.
        sums = encoded.blocks.reduce(lambda pair: [own.block_sums(view(pair), theta) for own, theta, view in wanted])
    for (objective, theta, _), own in zip(wanted, sums, strict=True):
        objective.keep_loss(theta, own)
