"""Fitting one specification to one set of rows, at any penalty."""

from dataclasses import dataclass

from betahat_models.estimation.encoded import Encoded
from betahat_models.estimation.frame import learn_frame
from betahat_models.estimation.penalised import PenalisedPath
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.estimation.sums import Part
from betahat_models.estimation.unpenalised import estimate_unpenalised
from betahat_models.solvers.solution import Accuracy
from betahat_models.tables.lazy import lazy


@dataclass(frozen=True)
class Estimator:
    encoded: Encoded
    part: Part
    spec: Spec

    @lazy
    def path(self) -> PenalisedPath:
        return PenalisedPath(learn_frame(self.encoded, self.part, self.spec, penalised=True))

    def estimate(self, penalty: float, accuracy: Accuracy, guide: "Estimator | None" = None) -> Estimate:
        """`guide` has been asked for the same penalty, on like rows."""
        if penalty == 0 and not self.spec.options.hidden_units:
            return estimate_unpenalised(self.encoded, self.part, self.spec)
        return self.path.estimate(penalty, accuracy, None if guide is None else guide.path)
