"""The options of a fit, and the combinations of them that make no sense."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeAlias

from betahat_models.core.errors import OptionError
from betahat_models.families.registry import FamilyName, LossName
from betahat_models.options.base import conflict, option, role
from betahat_models.options.scoring import DecisionOptions, LabelledOptions, Method
from betahat_models.tables import Cell

SolverName: TypeAlias = Literal[
    "auto", "qr", "cholesky", "dual", "newton", "lbfgs", "gradient_descent", "sgd", "coordinate_descent"
]
CovarianceKind: TypeAlias = Literal["model", "hc0", "hc3", "cluster"]
Activation: TypeAlias = Literal["identity", "sigmoid", "relu"]

_MOST_PENALTIES = 100
_L1_SOLVERS = ("auto", "coordinate_descent", "gradient_descent", "sgd")
_NETWORK_SOLVERS = ("auto", "lbfgs", "gradient_descent", "sgd")


@dataclass(frozen=True)
class FitOptions(LabelledOptions, DecisionOptions):
    features: list[str] | None = option(None, "The columns to use. By default, all that have no other role.")
    exclude: list[str] | None = option(None, "Columns to leave out.")
    categorical: list[str] | None = option(None, "Columns to read as text levels, whatever they hold.")
    numeric: list[str] | None = option(None, "Columns to read as numbers, even with leading zeros.")
    reference_levels: list[str] | None = option(
        None, "Levels to put first, such as `race=white`. An unpenalised fit measures the others against the first."
    )
    missing_values: str | float | list[str] | list[Cell] | None = option(
        None,
        "More cells that mean a gap, in all columns (`-200`, `:`) or in one (`income=99999`). Codes such as -999 are "
        "also found, unless this is empty; `income=` finds none in that column.",
    )
    groups: str | list[Cell] | None = role(
        "A column, or a list: rows that share a fold, and one cluster of the standard errors."
    )
    offset: str | None = role("A column that is added to the score. It is needed again when predicting.")
    exposure: str | None = role(
        "A column whose logarithm is added to the score, such as years at risk. It is needed again when predicting."
    )
    family: Literal["auto"] | FamilyName = option("auto", "The kind of model. `auto` goes by the target.")
    classes: list[Cell] | None = option(None, "The names of the columns of a one-hot or soft `y`.")
    positive_class: Cell | None = option(None, "The class that a logistic model scores. By default, the last.")
    reference_class: Cell | None = option(None, "The zero class of unpenalised softmax. By default, the last.")
    loss: LossName | None = option(None, "By default the family's own, such as `squared` or `cross_entropy`.")
    focal_gamma: float = option(2.0, "γ of the focal loss.", ge=0, le=20)
    logit_norm_tau: float = option(0.04, "τ of logit normalisation.", ge=1e-3, le=100)
    penalty: float | Literal["auto"] | None = option(
        None, "λ. 0 is maximum likelihood; `auto`, the default, is chosen out of sample.", ge=0, le=1e30
    )
    penalty_grid: list[float] | None = option(
        None, "The candidates for `penalty=auto`. By default, they follow from the data."
    )
    l1_ratio: float = option(0.0, "0 is ridge, 1 is lasso, and between them is the elastic net.", ge=0, le=1)
    firth: bool = option(False, "Firth's bias-reduced maximum likelihood.")
    standardize: bool = option(True, "Penalise numbers as if they had unit standard deviation.")
    intercept: bool = option(True, "Fit an intercept. It is never penalised.")
    splines: str | list[str] | None = option(
        None, "Columns to bend with cubic splines, `all`, or `auto`: only where validation prefers them."
    )
    interactions: str | list[str] | list[str | list[str]] | None = option(
        None, "Pairs of features whose effects depend on each other, such as `age:smoke`; in JSON also as lists of two."
    )
    hidden_units: int = option(0, "The size of one hidden layer.", ge=0, le=1024)
    activation: Activation = option("relu", "The kind of the hidden units.")
    solver: SolverName = option("auto", "`auto` picks by shape and conditioning.")
    folds: int | None = option(None, "Folds of validation, 5 by default. 0 turns it off.", ge=0, le=1000)
    holdout: float | None = option(None, "Validate on this fraction of the rows, not on folds.", gt=0, lt=1)
    time: str | list[Cell] | None = role("A column, or a list: later rows validate earlier ones.")
    seed: int = option(0, "Seeds the folds and every other random choice.", ge=0, le=2**63 - 1)
    calibrate: Literal["none"] | Method = option("none", "A repair of the probabilities, fitted out of sample.")
    prevalence: float | list[float] | None = option(
        None, "The true share of the positive class, or of each class, if the sample's is not.", gt=0, lt=1
    )
    missing: Literal["impute", "error", "drop"] = option(
        "impute", "What to do with gaps. `error` holds when predicting too; `drop` in training only."
    )
    unseen: Literal["warn", "error"] = option("warn", "What to do when a prediction meets a new level.")
    covariance: Literal["auto"] | CovarianceKind = option(
        "auto",
        "The kind of standard errors. `auto` is `cluster` with groups, `hc0` for sampling weights or overdispersion, "
        "else `model`.",
    )
    coverage: float = option(0.95, "The level of the coefficients' intervals.", ge=0.01, le=0.999999)

    @property
    def strength(self) -> float | None:
        """λ, or None where it is to be chosen."""
        if self.penalty is None and self.firth:
            return 0.0
        return None if self.penalty is None or self.penalty == "auto" else float(self.penalty)

    @property
    def candidates(self) -> list[float]:
        """The penalties of `penalty_grid`, the strongest first."""
        return [] if self.penalty_grid is None else sorted(set(map(float, self.penalty_grid)), reverse=True)

    @property
    def chooses_terms(self) -> bool:
        """Whether validation decides on some terms."""
        return self.splines == "auto"

    @property
    def sparse(self) -> bool:
        return self.l1_ratio > 0 and self.strength != 0

    def check(self) -> None:
        super().check()
        if self.penalty_grid is not None:
            self._check_penalties(self.penalty_grid)
        if self.folds == 1:
            raise conflict("folds=1 would leave no rows to train on; use 2 or more, or 0 for no validation")
        if self.folds and self.holdout is not None:
            raise conflict("folds and holdout are two ways to validate; give one")
        if self.folds == 0 and self.holdout is None and self.calibrate != "none":
            raise conflict("calibrate is fitted on held-out rows, and folds=0 holds none out")
        if self.time is not None and self.groups is not None:
            raise conflict("a group's rows cannot both share a fold and be split by time; give time or groups")
        if self.covariance == "cluster" and self.groups is None:
            raise conflict("covariance=cluster needs groups to say which rows belong together")
        if self.firth and (self.strength != 0 or self.hidden_units):
            raise conflict("firth is a penalty of its own, for a model with no other and no hidden layer")
        if self.firth and self.solver not in ("auto", "newton"):
            raise conflict(f"firth needs solver=newton, not {self.solver}")
        if self.sparse and self.solver not in _L1_SOLVERS:
            raise conflict(f"solver={self.solver} cannot give the exact zeros of l1_ratio; use coordinate_descent")
        if self.hidden_units:
            self._check_network()

    def _check_penalties(self, penalties: list[float]) -> None:
        if self.strength is not None:
            raise conflict("penalty_grid has the candidates for penalty=auto; leave out penalty and firth")
        sound = (
            isinstance(value, Real) and not isinstance(value, bool) and 1e-30 <= value <= 1e30 for value in penalties
        )
        if not 0 < len(penalties) <= _MOST_PENALTIES or not all(sound):
            detail = f"penalty_grid must be a list of 1 to {_MOST_PENALTIES} numbers, each from 1e-30 to 1e30"
            raise OptionError("invalid_option", detail)

    def _check_network(self) -> None:
        if self.solver not in _NETWORK_SOLVERS:
            raise conflict(f"solver={self.solver} is for linear scores; a hidden layer needs lbfgs or sgd")
        if self.sparse:
            raise conflict("a hidden layer takes a ridge penalty only; leave out l1_ratio")
        if not self.intercept:
            raise conflict("hidden units always have intercepts; leave out intercept=false")
        if self.covariance not in ("auto", "model"):
            raise conflict("the weights of a hidden layer have no standard errors; leave out covariance")
