"""What every family answers. Solvers, validation, reports and answers ask these questions, and name no family."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.container import Fields
from betahat_models.core.dataset import Dataset
from betahat_models.core.expressions import Expression
from betahat_models.core.statistics import Covariance, Moments, Weighting
from betahat_models.families.losses import Loss

SIGNIFICANT = 2.33
"""The normal quantile of a one-sided test at 1%."""
OVERDISPERSED = 0.05
"""A variance that is larger by less than this share leaves a 95% interval over 94%."""
_CLASSIFIER_OPTIONS = (
    "positive_class", "reference_class", "classes", "prevalence", "threshold", "false_positive_cost",
    "false_negative_cost",
)  # fmt: skip


@dataclass(frozen=True)
class Scaling:
    """The problem of unit scale that solvers are given. Its scores are (z − centre) / scale, and start from 0."""

    loss: Loss
    centre: Any = 0.0
    """A number, or a tuple with one for each score."""
    scale: float = 1.0
    loss_scale: float = 1.0
    """The stated loss is this many times the one that is solved."""
    moves_targets: bool = False
    """Whether the targets are in the units of the scores, and so are centred and scaled with them."""
    fault: str | None = None
    """Why no model can be served from these targets, if none can."""

    def targets(self, y: Floats) -> Floats:
        return (y - self.centre) / self.scale if self.moves_targets else y


@dataclass(frozen=True)
class ScoredRows:
    """True values, as `Outcome.read` gives them, beside a model's scores."""

    y: Floats
    scores: Floats
    weights: Floats
    weighting: Weighting
    positive: int | None = None


Targets: TypeAlias = Dataset[ScoredRows]
"""Rows with the targets that the loss takes, and the scores that coefficients of 0 would give them."""


@dataclass(frozen=True)
class FitTotals:
    """What the figures under a coefficient table are worked out from."""

    sums: Floats
    """The total of `Family.likelihood_sums`."""
    targets: Moments
    """Of a quantity; of an additive family, less the offset."""
    observations: float
    unit: float
    """The weight of one observation: as in R's `svyglm`, sampling weights are scaled to a mean of 1."""
    parameters: int | None
    """None under a penalty."""
    intercept: bool
    coefficients: Floats
    covariance: Covariance | None
    exact_deviance: float | None
    """Where the fit has it to more digits than the sums."""
    rows: ScoredRows
    """All the rows, or a sample of those that stream."""
    offset: Floats | None
    """Of those rows."""


@dataclass(frozen=True)
class Family(ABC):
    """A kind of outcome under one loss and link. Its fields are options of the same names, or else are `learnt`."""

    name: ClassVar[str]
    loss_name: ClassVar[str]
    link_name: ClassVar[str | None] = None
    stored: ClassVar[Fields] = {}
    """How an artifact keeps its fields."""
    kind: ClassVar[Literal["classes", "quantity"]]
    title: ClassVar[str]
    error_name: ClassVar[str]
    """What `errors` measures."""
    ratio_name: ClassVar[str | None] = None
    """The report's field for exp(coefficient), where that is a ratio."""
    mean_advice: ClassVar[str] = "refit on such rows"
    """What a verdict advises where the predictions are off on average."""

    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The least and the greatest true value."""
    out_of_bounds: ClassVar[str] = ""
    """What is said of a true value that `is_impossible`."""
    score_per_class: ClassVar[bool] = False
    linear_logits: ClassVar[bool] = False
    """The logits are linear in the scores, so that a correction for prevalence can go into the intercepts."""
    normalises_scores: ClassVar[bool] = False
    """The served scores are divided by their norm, and by `logit_norm_tau`."""
    needs_hard_labels: ClassVar[bool] = False
    has_scale: ClassVar[bool] = False
    """The spread of the true values is estimated beside their mean, and may be as small as 0."""
    averages_links: ClassVar[bool] = False
    """The fit aims at the mean of `link(y)`, and not at that of y."""
    is_additive: ClassVar[bool] = False
    """The loss depends on `link(y)` less the score alone, so that an offset can be taken off the target."""
    has_log_link: ClassVar[bool] = False
    """The score is the logarithm of the mean."""
    takes_exposure: ClassVar[bool] = False
    """The score is the logarithm of something that is in proportion to an exposure."""
    takes_firth: ClassVar[bool] = False
    takes_trials: ClassVar[bool] = False
    counts: ClassVar[bool] = False
    """It is a distribution of whole numbers, and has `tails`."""
    is_ordered: ClassVar[bool] = False
    """Its classes are grades, in their order."""
    is_censored: ClassVar[bool] = False
    """Its true values are times, each of which ended in an event or was cut short."""
    shows_intercept: ClassVar[bool] = True
    """False where the intercepts stand for cut points or a baseline hazard, and so are always there."""
    learns_loss: ClassVar[bool] = False
    """What is `learnt` changes its loss, so that the two are fitted in turns."""

    # The options, and the target.

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """The family with its fields set from options, or from an artifact."""
        return replace(self, **{name: settings[name] for name in self.stored if settings.get(name) is not None})

    def refusal(self, options: Mapping[str, Any]) -> str | None:
        """Why it cannot be fitted with these options, if it cannot."""
        if options["solver"] in ("qr", "cholesky", "dual") and not self.loss.quadratic:
            return f"solver={options['solver']} is for least squares, not for the loss {self.loss_name}; use newton"
        if options["firth"] and not self.takes_firth:
            return (
                f"firth is for likelihoods such as the logistic, not a {self.name} model with the loss {self.loss_name}"
            )
        if options["offset"] is not None and self.score_per_class:
            return f"offset is added to a model's one score, and a {self.name} model has a score for each class"
        if options["exposure"] is not None and not self.takes_exposure:
            return f"exposure needs the log link, which a {self.name} model lacks; use family=poisson, or offset"
        if options["trials"] is not None and not self.takes_trials:
            return f"trials is for a logistic likelihood, not a {self.name} model with the loss {self.loss_name}"
        if not self.is_censored and (options["event"] is not None or options["horizon"] is not None):
            return f"event and horizon are for family=survival, and this model is {self.name}"
        if options["tweedie_power"] is not None and "tweedie_power" not in self.stored:
            return f"tweedie_power is for family=tweedie, and this model is {self.name}"
        if not self.shows_intercept and (reason := self._refusal_without_intercept(options)) is not None:
            return reason
        if self.kind == "classes":
            return None
        given = [name for name in _CLASSIFIER_OPTIONS if options[name] is not None]
        given += ["calibrate"] * (options["calibrate"] != "none")
        return f"{given[0]} is for classifiers, and this model is {self.name}; see family" if given else None

    def _refusal_without_intercept(self, options: Mapping[str, Any]) -> str | None:
        if not options["intercept"]:
            return f"family={self.name} has no intercept to leave out; leave out intercept=false"
        if options["hidden_units"]:
            return f"family={self.name} needs a score that is linear in its terms; use splines, not hidden_units"
        if options["solver"] not in ("auto", "newton", "coordinate_descent"):
            return f"family={self.name} is fitted by Newton's steps, not by solver={options['solver']}; use newton"
        if options["reference_class"] is not None:
            return f"family={self.name} has no reference_class"
        return None

    def class_refusal(self, classes: Sequence[Any]) -> str | None:
        """Why it cannot have these classes, if it cannot."""
        return f"a {self.name} model has no classes" if classes else None

    def score_count(self, class_count: int) -> int:
        return class_count if self.score_per_class else 1

    def is_impossible(self, y: Floats) -> Mask:
        """Which true values are outside its range. A gap is not."""
        return np.asarray((y < self.bounds[0]) | (y > self.bounds[1]))

    def targets(self, y: Floats, positive: int | None) -> Floats:
        """True values as its loss takes them."""
        return y

    # Fitting.

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """What a fit minimises."""

    @property
    def likelihood(self) -> Loss | None:
        """The loss that has a finite minimum just where `loss` has. With None, there are no standard errors."""
        return self.loss

    @property
    def binary(self) -> "Family | None":
        """The family of each class against the rest, where the classes are fitted one by one."""
        return None

    def scaling(self, targets: Targets, intercept: bool, moments: tuple[float, float] | None) -> Scaling:
        """Where a fit starts, and in what units. `moments` has the targets' mean and deviation, if they are at hand."""
        return Scaling(self.loss)

    @abstractmethod
    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        """The held-out losses (n, m), never negative, of m models whose scores stand side by side."""

    def held_out_errors(self, rows: ScoredRows) -> Floats:
        """The `errors` by which models are chosen, for a family whose rows are judged against each other."""
        return self.errors(rows.y, rows.scores, rows.positive)

    def learnt(self, rows: Dataset[ScoredRows]) -> Self:
        """Estimate what it has beside the coefficients, from a fit's scores."""
        return self

    # Inference, and the report.

    def default_covariance(self, weighting: Weighting) -> Literal["model", "hc0"]:
        return "hc0" if weighting.kind == "sampling" else "model"

    def dispersion_fault(self, rows: Dataset[ScoredRows], parameters: int) -> str | None:
        """How the rows vary otherwise than it assumes, if they do. The default standard errors are then robust."""
        return None

    def error_scale(self, rows: ScoredRows, observations: float) -> float | None:
        """What stands for σ in the standard errors, where the loss has a corner. None where nothing can."""
        raise NotImplementedError

    def no_maximum(self, columns: str) -> str:
        """What these columns do to the rows, where the likelihood rises for ever."""
        return f"the rows that are singled out by {columns} all lie at one end of the target's range"

    @abstractmethod
    def likelihood_sums(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """Each row's deviance residual, and the sums over the rows that `likelihood_figures` needs."""

    @abstractmethod
    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        """`log_likelihood`, `deviance`, `null_deviance`, and any figures of its own."""

    @property
    def extra_parameters(self) -> int:
        """How many AIC counts beside the coefficients."""
        return 0

    def metrics(self, mean_error: float) -> dict[str, float]:
        """Its own, beside those of its kind, from the mean of `errors`."""
        return {}

    # Answers.

    @abstractmethod
    def score_name(self, target: str) -> str:
        """What a score is, in words."""

    @abstractmethod
    def mean(self, scores: Floats) -> Floats:
        """The inverse link. What overflows is infinite."""

    @abstractmethod
    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        """For exports: a quantity's `mean`, or a classifier's `logits`."""

    def logits(self, scores: Floats, positive: int | None) -> Floats:
        """Of classes: the (n, K) numbers whose softmax is the probabilities."""
        raise NotImplementedError

    def link(self, values: Floats) -> Floats:
        """Of a quantity: the scores that predict these values."""
        raise NotImplementedError

    def residuals(self, y: Floats, scores: Floats) -> Floats:
        """Of a quantity: the true values less the predictions, on a scale where all rows have about the same spread."""
        return self.link(y) - scores

    def pearson(self, y: Floats, scores: Floats) -> Floats:
        """Of a quantity: the residuals whose mean square is the dispersion."""
        return self.residuals(y, scores)

    def tails(self, count: Floats | float, scores: Floats) -> tuple[Floats, Floats]:
        """Of counts: the chance of at most a whole `count`, and that of more."""
        raise NotImplementedError

    @property
    def horizon(self) -> float:
        """Of times: the one by which its probabilities are of an event."""
        raise NotImplementedError

    @property
    def has_other_horizons(self) -> bool:
        """Of times: whether it has a baseline hazard at any other."""
        return False

    def at(self, horizon: float) -> Self:
        """Of times: the same model's family for another horizon."""
        raise NotImplementedError

    def interval(self, scores: Floats, margin: Floats) -> Floats:
        """Of a quantity: the least and the greatest value (n, 2) whose residual is within the `margin`."""
        return self.mean(scores + margin * np.array([-1, 1]))

    def cumulative(self, values: Floats, scores: Floats, dispersion: float) -> Floats:
        """Of a quantity: about the chance that a true value is at most each of these, under Pearson's dispersion."""
        return np.asarray(scipy.special.ndtr(self.residuals(values, scores) / np.sqrt(dispersion)))

    def balanced(self, residuals: Floats) -> Floats:
        """Of a quantity: what its fit brings to 0 on average, from residuals of about unit spread."""
        return residuals
