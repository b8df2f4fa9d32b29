"""What is to be estimated, in which folds, and what comes back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import MOST_BLOCK_ROWS
from betahat_models.core.errors import Notice
from betahat_models.core.statistics import Covariance, Inference, Weighting
from betahat_models.families.family import Family, ScoredRows
from betahat_models.model.scorer import Scorer
from betahat_models.options import CovarianceKind, FitOptions
from betahat_models.rows.training import Rows
from betahat_models.schema.outcome import Outcome
from betahat_models.schema.schema import Schema
from betahat_models.solvers.solution import Solution
from betahat_models.terms.term import Request

NEVER = -1
"""The fold of a row that is never held out."""
_FOUND_COLUMNS = 50
"""About as many as a search adds, where it finds much."""


@dataclass(frozen=True)
class Spec:
    """A model to be fitted: its columns, its outcome and its options."""

    schema: Schema
    outcome: Outcome
    options: FitOptions
    weighting: Weighting = Weighting()
    requests: tuple[Request, ...] = ()
    """The terms that the options ask for. They learn from the rows, so each fold encodes its own."""
    final: bool = True
    """False inside a fold, whose model only has to score the rows that it held out."""
    directions: Mapping[int, int] = field(default_factory=dict)
    """1 for each feature whose effect may only rise, and −1 for each whose effect may only fall."""

    @property
    def scores(self) -> int:
        return self.outcome.score_count

    @property
    def family(self) -> Family:
        return self.outcome.family

    @property
    def fewest_classes(self) -> int:
        """How many classes a fold must train on. A cut point needs rows on either side of it."""
        return len(self.outcome.classes) if self.family.is_ordered else 2

    def with_family(self, family: Family) -> "Spec":
        return replace(self, outcome=replace(self.outcome, family=family))

    @property
    def is_unpenalised(self) -> bool:
        """Whether it has the one answer of a classical fit, which a hidden layer never has."""
        return self.options.strength == 0 and not self.options.hidden_units

    @property
    def covariance(self) -> CovarianceKind:
        """The kind of standard errors. A fold needs them only for its prediction intervals, and takes the quickest."""
        if not self.final:
            return "model"
        if self.options.covariance != "auto":
            return self.options.covariance
        return "cluster" if self.options.groups is not None else self.family.default_covariance(self.weighting)

    def scored(self, rows: Rows, scores: Floats) -> ScoredRows:
        """Pair rows with their scores, as a family takes them."""
        return ScoredRows(rows.y, scores, rows.weights, self.weighting, self.outcome.positive)

    def with_optional(self, chosen: Collection[Request]) -> "Spec":
        """Keep only these of the requests that validation decides on."""
        return replace(self, requests=tuple(each for each in self.requests if not each.is_optional or each in chosen))

    def numbers_held(self, row_count: int) -> int:
        """About how many numbers a fit holds at once: copies of the rows, and of the parameters."""
        schema = self.schema
        units = self.options.hidden_units
        dense = len(schema.features) + sum(request.entries for request in self.requests)
        dense += _FOUND_COLUMNS * self.options.searches_pairs
        width = len(schema.features) + sum(len(feature.levels) for feature in schema.texts)
        width += sum(request.width for request in self.requests)
        parameters = (width + self.scores) * units if units else width * self.scores
        # An unpenalised fit may have to write out a block of rows, levels and all, and the dual form all of them.
        is_wide = width - sum(len(feature.levels) for feature in schema.free_texts) > row_count
        written = width * min(row_count, MOST_BLOCK_ROWS) if self.options.strength == 0 or is_wide else 0
        preconditioner = 4 * self.scores * min(width, 2_000) ** 2 if self.scores > 1 and not units else 0
        return (
            row_count * ((3 + 6 * self.family.is_censored) * dense + 10 * len(self.outcome.classes) + 10)
            + 150 * parameters
            + 3 * written
            + preconditioner
        )

    @property
    def tau(self) -> float | None:
        return self.options.logit_norm_tau if self.family.normalises_scores else None


@dataclass(frozen=True)
class Scheme:
    """Which folds there are, and what each is trained on."""

    source: Literal["cross_validation", "holdout"] = "cross_validation"
    numbers: tuple[int, ...] = ()
    ordered: bool = False
    """Whether a fold is trained on the earlier folds only."""
    cutoffs: tuple[float, ...] = ()
    """If so, the time at which each starts."""

    def trains(self, fold: int, of_row: Integers) -> Mask:
        return np.asarray(of_row < fold if self.ordered else of_row != fold)


@dataclass(frozen=True)
class Estimate:
    """The coefficients of one fit, and what its solver and its standard errors tell of them."""

    scorer: Scorer
    solution: Solution
    """Its history is on the scale of the stated objective."""
    penalty: float
    dropped: tuple[tuple[str, str], ...] = ()
    """The owner and the name of each constant or collinear column."""
    parameters: int | None = None
    """How many free coefficients there are, where no penalty holds them."""
    firth: bool = False
    reference: int | None = None
    inference: Inference | None = None
    spread: Covariance | None = None
    deviance: float | None = None
    """Of least squares, whose fit has it to more digits than the sums of a report."""
    log_prior: float | None = None
    """What Firth's method adds to the log likelihood."""
    notices: tuple[Notice, ...] = ()
    scores: Floats | None = None
    """Of the training rows, where the solver had them at hand."""

    def with_notice(self, *notices: Notice) -> "Estimate":
        return replace(self, notices=(*self.notices, *notices))
