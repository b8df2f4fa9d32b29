"""One versus the rest: a logistic regression for each class, whose probabilities are scaled to sum to 1."""

from dataclasses import dataclass
from typing import ClassVar

from betahat_models.core.arrays import Floats
from betahat_models.core.container import Fields, Number
from betahat_models.core.expressions import Expression, log_expit
from betahat_models.families.classifier import Classifier
from betahat_models.families.family import Family
from betahat_models.families.logistic import FocalLogistic, Logistic
from betahat_models.families.losses import Loss, softplus


@dataclass(frozen=True)
class OneVsRest(Classifier):
    name = "one_vs_rest"
    link_name = "logit"
    title = "One-versus-rest classifier"
    score_per_class = True
    takes_firth = True

    @property
    def binary(self) -> Family:
        return Logistic()

    @property
    def loss(self) -> Loss:
        return self.binary.loss

    @property
    def likelihood(self) -> Loss | None:
        return self.binary.likelihood

    def score_name(self, target: str) -> str:
        return "log odds"

    def logits(self, scores: Floats, positive: int | None) -> Floats:
        return -softplus(-scores)

    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        return log_expit(scores)


@dataclass(frozen=True)
class FocalOneVsRest(OneVsRest):
    loss_name = "focal"
    ratio_name = None
    needs_hard_labels = True
    takes_firth = False
    stored: ClassVar[Fields] = {"focal_gamma": Number(0, 100)}

    focal_gamma: float = 2.0

    @property
    def binary(self) -> Family:
        return FocalLogistic(self.focal_gamma)
