"""Ordinal regression by proportional odds: P(y ≤ k) = sigmoid(cut_k − z).

Its K − 1 scores are z − cut_k, the log odds of being above each cut. They share their slopes, and their intercepts are
the cut points with the sign changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, listed
from betahat_models.families.classifier import Classifier
from betahat_models.families.family import Scaling, Targets
from betahat_models.families.losses import Curvature, Loss, Recentred, expit, softplus

_LEAST_GAP = 1e-8
"""Between two cuts. Below it the loss goes on as a parabola, which leads a step that crossed them back."""
_WIDEST_GAP = 700.0


@dataclass(frozen=True)
class CumulativeLogit(Loss):
    """−log(sigmoid(a) − sigmoid(b)), where a and b are the scores of the cuts below and above a row's class.

    That is softplus(−a) + softplus(b) − log(1 − exp(b − a)). A target says which cuts its class is above.
    """

    steady = True
    shares_slopes = True

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        classes, below, above = _neighbours(z, y)
        gap = np.clip(below - above, _LEAST_GAP, _WIDEST_GAP)
        crossed = np.minimum(below - above - _LEAST_GAP, 0)
        push = 1 / np.expm1(gap)
        bent = push * (1 + push) * crossed
        loss = softplus(-below) + softplus(above) + np.log1p(push) + (bent / 2 - push) * crossed
        return loss, _scattered(z, classes, bent - push - expit(-below), push - bent + expit(above))

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        classes, below, above = _neighbours(z, y)
        push = 1 / np.expm1(np.clip(below - above, _LEAST_GAP, _WIDEST_GAP))
        root = np.sqrt(push * (1 + push))
        between = _scattered(z, classes, root, -root)
        diagonal = _scattered(z, classes, expit(below) * expit(-below), expit(above) * expit(-above))
        return Curvature(diagonal, ((between, between),))


def _neighbours(z: Floats, y: Floats) -> tuple[Integers, Floats, Floats]:
    """Find each row's class, and the scores of the cuts below and above it, which are infinite at the two ends."""
    count = z.shape[1]
    classes = (y @ np.ones(count)).astype(int)
    cells = np.arange(len(z)) * count + classes
    below = np.where(classes > 0, z.take(cells - 1), np.inf)
    return classes, below, np.where(classes < count, z.take(cells, mode="clip"), -np.inf)


def _scattered(z: Floats, classes: Integers, below: Floats, above: Floats) -> Floats:
    """Put two values of each row at the cuts below and above its class."""
    padded = np.zeros((len(z), z.shape[1] + 2))
    cells = np.arange(len(z)) * padded.shape[1] + classes
    padded.put(cells, below)
    padded.put(cells + 1, above)
    return padded[:, 1:-1].copy()


@dataclass(frozen=True)
class Ordinal(Classifier):
    name = "ordinal"
    link_name = "logit"
    title = "Ordinal regression"
    is_ordered = True
    shows_intercept = False
    needs_hard_labels = True

    @property
    def loss(self) -> Loss:
        return CumulativeLogit()

    def class_refusal(self, classes: Sequence[Any]) -> str | None:
        if len(classes) > 2:
            return None
        return f"family=ordinal needs three or more classes, and there are {listed(classes)}; use logistic"

    def score_count(self, class_count: int) -> int:
        return class_count - 1

    def targets(self, y: Floats, positive: int | None) -> Floats:
        return y @ np.tri(y.shape[1], y.shape[1] - 1, -1)

    def scaling(self, targets: Targets, intercept: bool, moments: tuple[float, float] | None) -> Scaling:
        """A fit starts from the cuts that give each class its share of the rows."""
        above, total = targets.reduce(lambda rows: (rows.weights @ rows.y, rows.weights.sum()))
        if not np.all(np.diff(above, prepend=total, append=0) < 0):
            raise DataError("too_few_classes", "an ordinal model needs rows of every class")
        centre = tuple(np.log(above / (total - above)).tolist())
        return Scaling(Recentred(self.loss, centre, 1.0), centre)

    def no_maximum(self, columns: str) -> str:
        return f"the rows that are set apart by {columns} all lie to one side of a cut"

    def score_name(self, target: str) -> str:
        return f"log odds of a higher {target}"

    def logits(self, scores: Floats, positive: int | None) -> Floats:
        logs = np.zeros((len(scores), scores.shape[1] + 1))
        logs[:, 1:] -= softplus(-scores)
        logs[:, :-1] -= softplus(scores)
        logs[:, 1:-1] += np.log(-np.expm1(np.minimum(np.diff(scores), -_LEAST_GAP)))
        return logs

    def expression(self, scores: ex.Expression, positive: int | None, class_count: int) -> ex.Expression:
        cuts = np.eye(class_count - 1, class_count)
        above = np.roll(cuts, 1, axis=1)
        gaps = ex.minimum(scores @ np.diff(np.eye(class_count - 1)), -_LEAST_GAP)
        return ex.log_expit(scores) @ above + ex.log_expit(-scores) @ cuts + ex.log(1.0 - ex.exp(gaps)) @ above[:-1]
