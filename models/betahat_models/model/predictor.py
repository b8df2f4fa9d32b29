"""A `Predictor`, which answers calls and needs no evidence; its expression; and `ModelState`, which adds evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from betahat_models.calibration.calibrator import Calibrator, never_certain, prevalence_of
from betahat_models.calibration.conformal import ConformityScores, class_conformity
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import Exceedance, as_seen
from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.declared import conflict
from betahat_models.core.errors import OptionError
from betahat_models.core.statistics import Covariance, Weighting
from betahat_models.families.losses import log_softmax
from betahat_models.model.baseline import Baseline, Fingerprint
from betahat_models.model.scorer import Scorer
from betahat_models.options import AdjustOptions, DecisionOptions
from betahat_models.schema.features import Feature
from betahat_models.schema.outcome import Outcome, sum_tolerance


@dataclass(frozen=True)
class Predictor:
    outcome: Outcome
    scorer: Scorer | None
    """None for a calibrator of another model's probabilities."""
    calibrator: Calibrator | None = None
    """Every classifier has one, if only with the method `none`."""
    base_rates: Floats | None = None
    """The shares of the classes in the rows that the scores were fitted to, unless an equation left them out."""
    threshold: float | None = None
    spread: Covariance | None = None
    input_classes: list[Any] | None = None
    """The order in which a calibrator was given its columns, and so expects them."""
    intercept_shift: Floats | None = None
    """What the coefficient table adds to each score's intercept, for a prevalence."""

    @property
    def reference_levels(self) -> dict[str, str]:
        """The level or bin that each feature's others are measured against. A hidden layer's weights have none."""
        scorer = self.scorer
        return {} if scorer is None or scorer.output is not None else scorer.design.reference_levels(scorer.stated)

    @property
    def term_notes(self) -> list[str]:
        """What a reader of the coefficients needs to be told about their kinds of term."""
        terms = () if self.scorer is None else self.scorer.design.terms
        return list(dict.fromkeys(term.note for term in terms if term.note))

    def cutoff(self, options: DecisionOptions) -> float | None:
        if options.cutoff is None:
            return self.threshold
        if self.outcome.positive is None:
            raise conflict("a threshold decides between two classes, and this model does not have two")
        if options.false_positive_cost is not None:
            self.outcome.check_positive("the costs", options.positive_class)
        return options.cutoff

    def check_event(self, options: AdjustOptions) -> None:
        """Refuse a `horizon`, an `above` or a `prevalence` that this kind of outcome does not have."""
        family = self.outcome.family
        if options.horizon is not None and not family.is_censored:
            raise conflict(f"horizon is for a survival model, and this one is {family.name}")
        if options.above is not None and not family.counts:
            reason = "has its classes" if self.outcome.classes else "gives a mean, and no distribution of counts"
            raise conflict(f"above is for a model of counts, and a {family.name} model {reason}")
        if options.prevalence is not None and (family.is_censored or isinstance(self.outcome, Exceedance)):
            raise conflict(f"prevalence is for rows that were sampled by class, and a {family.name} model has none")

    @cached_property
    def events(self) -> dict[tuple[float, bool], "Predictor"]:
        """The models that `asked_of` has lately derived from this one."""
        return {}

    def is_changed_by(self, options: AdjustOptions) -> bool:
        """Whether these options give other probabilities than those that were validated."""
        self.check_event(options)
        if self.calibrator is None:
            if options.temperature not in (None, 1) or options.prevalence is not None:
                raise conflict("temperature and prevalence change probabilities, and this model has none")
            return False
        if options.prevalence is not None and self.base_rates is None:
            raise OptionError("not_validated", f"prevalence needs the shares of the classes, and {NOT_VALIDATED}")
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
        assert self.calibrator is not None
        rates = self.calibrator.base_rates if self.base_rates is None else self.base_rates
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


CALIBRATOR_INPUT = "input"


def served_expression(predictor: Predictor) -> ex.Expression:
    """The served probabilities (n, K), or the prediction (n, 1)."""
    outcome = predictor.outcome
    if predictor.scorer is None:
        linked = _given_logits(predictor)
    else:
        linked = outcome.family.expression(predictor.scorer.expression(), outcome.positive, len(outcome.classes))
    return linked if predictor.calibrator is None else predictor.calibrator.expression(linked)


def _given_logits(predictor: Predictor) -> ex.Expression:
    """A calibrator's input is another model's probabilities, in the order in which it was first given them."""
    classes = predictor.outcome.classes
    given = ex.Input(CALIBRATOR_INPUT, len(classes))
    is_outside = ex.apply("is_nan", given) | (given < 0.0) | (given > 1.0)
    is_unsummed = abs(ex.Reduce("sum", given) - 1.0) > sum_tolerance(len(classes))
    order = predictor.input_classes or list(classes)
    return ex.log(ex.Checked(given, is_outside | is_unsummed).columns(list(map(order.index, classes))))


SOURCES = ("cross_validation", "holdout", "request", "outcomes", "training")
"""Where held-out rows can come from."""
_MAX_KEPT_NUMBERS = 400_000
_LOG_OF_ZERO = -1e250
"""A stored array is finite, so this stands for the logarithm of a probability of 0."""


@dataclass(frozen=True)
class HeldOut:
    source: str
    row_count: int
    """How many there were. The arrays may hold a sample."""
    weights: Floats
    weighting: Weighting
    y: Floats
    """A classifier's true values, as its outcome reads them, or a regression's absolute errors (n, 1)."""
    scores: Floats
    """A classifier's logits (n, K), or the coverage (n, 1) above which a row's interval held it."""
    repaired: Floats | None = None
    """The logits after a calibrator that was fitted without that row."""
    counts: Floats | None = None
    """Of a model of whole counts, each row's count and its score (n, 2)."""

    def sampled(self, seed: int) -> "HeldOut":
        """Shuffled, and cut to a size that keeps the model's file small."""
        rows: Integers = np.random.default_rng(seed).permutation(len(self.y))
        rows = rows[: max(_MAX_KEPT_NUMBERS // max(self.y.shape[1], 2), 2_000)]
        weights, y, scores = (array.take(rows, axis=0) for array in (self.weights, self.y, self.scores))
        repaired, counts = (None if each is None else each.take(rows, axis=0) for each in (self.repaired, self.counts))
        scores = np.maximum(scores, _LOG_OF_ZERO)
        return replace(self, weights=weights, y=y, scores=scores, repaired=repaired, counts=counts)

    @property
    def draws(self) -> Floats:
        return self.weighting.draws(self.weights)

    @property
    def logits(self) -> Floats:
        """A classifier's held-out logits."""
        return np.where(self.scores > _LOG_OF_ZERO, self.scores, -np.inf)

    @cached_property
    def errors(self) -> ConformityScores:
        """A regression's conformity scores."""
        return ConformityScores.of(self.y[:, 0], self.weights, self.draws)


class Evidence(NamedTuple):
    """What has been measured of a model."""

    held_out: HeldOut
    calibration: dict[str, Any]
    """The full report, from all the held-out rows."""


NOT_VALIDATED = (
    "this version was imported as an equation, and has not been checked on any rows; /recalibrate on labelled rows, "
    "with calibrate=none to leave it as it is, makes one that has"
)


@dataclass(frozen=True, kw_only=True)
class ModelState(Predictor):
    """A predictor with its report and its evidence. What takes a `Predictor` works without any."""

    report: dict[str, Any]
    evidence: Evidence | None
    """None for an imported equation. Whatever then asks for `held_out` or `calibration` is refused."""
    baseline: Baseline | None = None
    """What drift is measured from. Only a model that the service fitted has one."""
    summaries: bytes | None = None
    """What its plots are drawn from, as `plot_data.content` reads it. Only a model that the service made has them."""
    bin_totals: tuple[Floats, ...] = ()
    """Of a model that has a scorecard: the training weight of each class in each bin of each of `Schema.indexed`."""
    fingerprints: tuple[Fingerprint, ...] = ()
    """Of the rows that fitted its scores, and then of any that fitted its calibrator. Only the service takes them."""

    @property
    def is_imported(self) -> bool:
        """Whether its scores came as an equation. That stays so once it has been validated."""
        return bool(self.report.get("imported"))

    @property
    def was_fitted_here(self) -> bool:
        """Whether betahat fitted its scores, and not only a calibrator for them."""
        return self.scorer is not None and not self.is_imported

    @property
    def held_out(self) -> HeldOut:
        return self._required_evidence().held_out

    @property
    def calibration(self) -> dict[str, Any]:
        return self._required_evidence().calibration

    def _required_evidence(self) -> Evidence:
        if self.evidence is None:
            raise OptionError("not_validated", NOT_VALIDATED)
        return self.evidence

    def with_held_out(self, held_out: HeldOut) -> "ModelState":
        """Put in new held-out rows, whose calibration is still to be measured."""
        return replace(self, evidence=Evidence(held_out, {}))

    def with_calibration(self, calibration: dict[str, Any]) -> "ModelState":
        return replace(self, evidence=Evidence(self.held_out, calibration))

    def held_out_sample(self, options: AdjustOptions) -> Sample:
        """The cases seen in the held-out rows, as these options serve them, weighted to the prevalence in force."""
        assert self.calibrator is not None
        held = self.held_out
        logits = self.served(held.logits, options, held.repaired)
        sample = Sample.of(self.outcome.classes, self.outcome.positive, logits, held.y, held.weights, held.weighting)
        if self.scorer is None:  # A 0.3 that was sent must come back from its logarithm into the same bin.
            sample = replace(sample, probabilities=sample.probabilities.round(14))
        sample = as_seen(self.outcome, held.weighting, sample)
        prevalence = prevalence_of(options.prevalence, self.outcome)
        if prevalence is None and options.calibrated:
            prevalence = self.calibrator.prevalence
        return sample if prevalence is None else sample.reweighted(prevalence)

    @cached_property
    def conformity_scores(self) -> ConformityScores:
        """A classifier's conformity scores, as it serves by default."""
        return class_conformity(self.held_out_sample(AdjustOptions()))


def has_evidence(predictor: Predictor) -> TypeGuard[ModelState]:
    return isinstance(predictor, ModelState) and predictor.evidence is not None
