"""What answers a call: a schema with its scorer, a calibrator and a threshold. It needs no evidence of being right."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import Calibrator, never_certain, prevalence_of
from betahat_models.core.arrays import Floats
from betahat_models.core.intervals import Covariance
from betahat_models.families.losses import log_softmax
from betahat_models.model.scorer import Scorer
from betahat_models.options.base import conflict
from betahat_models.options.scoring import AdjustOptions, DecisionOptions
from betahat_models.schema.features import Feature
from betahat_models.schema.outcome import Outcome


@dataclass(frozen=True)
class Predictor:
    outcome: Outcome
    scorer: Scorer | None
    """None for a calibrator of another model's probabilities."""
    calibrator: Calibrator | None = None
    """Every classifier has one, if only with the method `none`."""
    base_rates: Floats | None = None
    """The shares of the classes in the rows that the scores were fitted to."""
    threshold: float | None = None
    spread: Covariance | None = None
    input_classes: list[Any] | None = None
    """The order in which a calibrator was given its columns, and so expects them."""
    intercept_shift: Floats | None = None
    """What the coefficient table adds to each score's intercept, for a prevalence."""

    def cutoff(self, options: DecisionOptions) -> float | None:
        if options.cutoff is None:
            return self.threshold
        if self.outcome.positive is None:
            raise conflict("a threshold decides between two classes, and this model does not have two")
        if options.false_positive_cost is not None:
            self.outcome.check_positive("the costs", options.positive_class)
        return options.cutoff

    def is_changed_by(self, options: AdjustOptions) -> bool:
        """Whether these options give other probabilities than those that were validated."""
        if self.calibrator is None:
            if options.temperature not in (None, 1) or options.prevalence is not None:
                raise conflict("temperature and prevalence change probabilities, and this model has none")
            return False
        if isinstance(options.prevalence, float):
            self.outcome.check_positive("prevalence", getattr(options, "positive_class", None))
        bypassed = self.calibrator.changes and not options.calibrated
        return bypassed or options.temperature not in (None, 1) or options.prevalence is not None

    @property
    def inputs(self) -> tuple[Feature, ...]:
        """The columns that a row needs. A calibrator takes none."""
        return () if self.scorer is None else self.scorer.design.schema.inputs

    @property
    def has_exposure(self) -> bool:
        """Whether a prediction is a rate times an exposure. Under the log link, any offset is the logarithm of one."""
        return self.scorer is not None and self.outcome.family.has_log_link and bool(self.scorer.design.schema.offsets)

    def served(self, logits: Floats, options: AdjustOptions, repaired: Floats | None = None) -> Floats:
        """Logits after the calibrator, the call's prevalence and its temperature, in that order."""
        assert self.calibrator is not None and self.base_rates is not None
        rates = self.base_rates
        if options.calibrated and self.calibrator.changes:
            logits = self.calibrator.apply(logits) if repaired is None else repaired
            rates = self.calibrator.base_rates if self.calibrator.prevalence is None else self.calibrator.prevalence
        if (prevalence := prevalence_of(options.prevalence, self.outcome)) is not None:
            logits = never_certain(log_softmax(logits) + np.log(prevalence / rates))
        return logits if options.temperature is None else logits / options.temperature

    def population_weights(self, y: Floats, weights: Floats) -> Floats:
        """Reweight rows that were sampled by class to a population with the stated prevalence."""
        if self.calibrator is None or self.calibrator.prevalence is None:
            return weights
        return np.asarray(weights * (y @ (self.calibrator.prevalence / np.maximum(weights @ y / weights.sum(), 1e-12))))

    @property
    def method(self) -> str:
        """How probabilities are repaired, or how a regression's intervals are made."""
        if self.calibrator is not None:
            return self.calibrator.method
        return "conformal" if self.spread is None or self.spread.residual_sd is None else "t"
