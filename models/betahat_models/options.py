"""The options of each operation, as frozen dataclasses. The service builds its request schemas from these.

A field's type, range and help are stated once, where it is declared.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, Literal, TypeAlias, get_origin

from betahat_models.core.declared import Options, alternatives, columns, conflict, option, role
from betahat_models.core.errors import OptionError, quote
from betahat_models.core.statistics import WeightKind
from betahat_models.families.registry import FamilyName, LinkName, LossName
from betahat_models.tables import Cell

Kind: TypeAlias = Literal["positive_class", "top_label", "classwise"]
Binning: TypeAlias = Literal["width", "mass"]
Window: TypeAlias = Literal["hour", "day", "week", "month"]
Method: TypeAlias = Literal["temperature", "platt", "intercept", "isotonic"]


@dataclass(frozen=True)
class TargetOptions(Options):
    target: str | None = role("The column of true values. Not needed with `y`.")
    event: str | list[Cell | None] | None = role(
        "Survival: a column, or a list, that says whether each time ended in an event. Later, by default the fit's."
    )
    trials: str | list[float] | None = role(
        "A column, or a list: the target counts the events among so many. Later, by default the fit's."
    )

    @property
    def paired(self) -> Any:
        """What goes with the target: `event`, or `trials`."""
        if self.event is not None and self.trials is not None:
            raise conflict("event is for a time, and trials for a count of events; give one")
        return self.trials if self.event is None else self.event


@dataclass(frozen=True)
class LabelledOptions(TargetOptions):
    weights: str | list[float] | None = role("A column, or a list: how much each row counts.")
    weight_kind: Literal["auto"] | WeightKind = option(
        "auto",
        "A row is that many separate cases (`counts`), one case that stands for many (`sampling`), or a mean over "
        "that much exposure (`precision`). `auto` is `counts` for a table of counts, and otherwise `sampling`.",
    )

    @property
    def guesses_weight_kind(self) -> bool:
        return self.weights is not None and self.weight_kind == "auto"


@dataclass(frozen=True)
class DecisionOptions(Options):
    threshold: float | None = option(None, "Predict the positive class when its probability is above this.", ge=0, le=1)
    false_positive_cost: float | None = option(None, "With false_negative_cost, sets the threshold.", gt=0)
    false_negative_cost: float | None = option(None, "With false_positive_cost, sets the threshold.", gt=0)
    positive_class: Cell | None = option(
        None, "Confirms the one that the fit guessed, which costs and prevalence need."
    )

    @property
    def cutoff(self) -> float | None:
        """The threshold as given, or the one with the least expected cost."""
        if self.false_positive_cost is None or self.false_negative_cost is None:
            return self.threshold
        return self.false_positive_cost / (self.false_positive_cost + self.false_negative_cost)

    def check(self) -> None:
        if (self.false_positive_cost is None) != (self.false_negative_cost is None):
            raise conflict("false_positive_cost and false_negative_cost go together; give both")
        if self.threshold is not None and self.false_positive_cost is not None:
            raise conflict("the two costs set the threshold; give either them or threshold")


@dataclass(frozen=True)
class AdjustOptions(Options):
    temperature: float | None = option(None, "Divide the logits by this.", ge=1e-6, le=1e6)
    calibrated: bool = option(True, "False passes over the model's calibrator.")
    prevalence: float | list[float] | None = option(
        None, "Correct for this share of the positive class, or of each class.", gt=0, lt=1
    )
    horizon: float | None = option(None, "Survival: give the risk of an event by this time.", gt=0, le=1e100)
    above: float | None = option(None, "Counts: give the probability of more than this. By default, 0.", ge=0, le=1e15)


@dataclass(frozen=True)
class ScaleOptions(Options):
    base_score: float = option(600, "The points at `base_odds`.", ge=-1e9, le=1e9)
    base_odds: float = option(
        50, "The odds against the positive class, so many to 1, of `base_score`.", ge=1e-9, le=1e9
    )
    points_to_double: float = option(20, "The points that double the odds against the positive class.", gt=0, le=1e9)


@dataclass(frozen=True)
class ScorecardOptions(AdjustOptions, ScaleOptions):
    positive_class: Cell | None = option(None, "Confirms the one that the fit guessed.")


@dataclass(frozen=True)
class PredictOptions(ScaleOptions, AdjustOptions, DecisionOptions):
    explain: bool = option(False, "Add each feature's share of the score.")
    points: bool = option(False, "Add each row's points, on the scale of the scorecard.")
    reasons: int = option(0, "Add up to so many features that most raised each row's risk.", ge=0, le=100)
    logits: bool = option(False, "Add the scores from which the probabilities come.")
    coverage: float | None = option(
        None, "Add sets of classes, or intervals, that hold the truth this often.", gt=0, lt=1
    )
    confidence: float | None = option(
        None, "Add standard errors, and intervals at this level for the mean or the probability.", gt=0, lt=1
    )
    id_column: str | None = role("A column to copy into `ids`. `auto` finds one, if there is one.")
    record: bool | None = option(
        None, "Keep the predictions, for outcomes to be matched to. By default, as the server is set."
    )
    time_column: str | None = role("With `record`, a column of dates or times: when each prediction counts as made.")
    missing: Literal["impute", "error"] | None = option(None, "Overrides the model's rule for gaps.")
    unseen: Literal["warn", "error"] | None = option(None, "Overrides the model's rule for new levels.")


@dataclass(frozen=True)
class EvaluateOptions(LabelledOptions, AdjustOptions, DecisionOptions):
    by: str | list[Cell] | None = role("A column, or a list: one further report for each group.")


@dataclass(frozen=True)
class BinningOptions(Options):
    bins: int = option(10, "The number of bins.", ge=1)
    binning: Binning = option("width", "Bins of equal width, or with equal numbers of rows.")
    kind: Kind | None = option(None, "By default `positive_class` for two classes, else `top_label`.")
    positive_class: Cell | None = option(None, "The class of `kind=positive_class`, and of a flat list.")
    coverage: float | None = option(None, "For a regression, a further level to check.", gt=0, lt=1)
    seed: int = option(0, "Seeds the redrawn labels behind the noise floor.", ge=0, le=2**63 - 1)


@dataclass(frozen=True)
class StoredCalibrationOptions(AdjustOptions, BinningOptions):
    pass


@dataclass(frozen=True)
class CalibrationOptions(LabelledOptions, StoredCalibrationOptions):
    classes: list[Cell] | None = option(None, "The class of each column of `probabilities` or `logits`.")
    by: str | list[Cell] | None = role("A column, or a list: one further report for each group.")


@dataclass(frozen=True)
class RepairOptions(LabelledOptions):
    calibrate: Literal["none"] | Method | None = option(
        None,
        "The repair. By default `platt` for two classes, `temperature` for more, `none` with prevalence.",
    )
    prevalence: float | list[float] | None = option(
        None, "The true share of the positive class, or of each class, if these rows' is not.", gt=0, lt=1
    )
    classes: list[Cell] | None = option(None, "The class of each column of `probabilities` or `logits`.")
    positive_class: Cell | None = option(
        None, "The class of a flat list; by default, the last. For a stored model, it confirms the fit's guess."
    )
    groups: str | list[Cell] | None = role("A column, or a list: rows that must share a fold.")
    folds: int = option(5, "Folds on which the repair is judged.", ge=2, le=100)
    seed: int = option(0, "Seeds the folds.", ge=0, le=2**63 - 1)


@dataclass(frozen=True)
class SpanOptions(Options):
    since: str | None = option(None, "Only predictions made at or after this time, such as 2026-03-01T09:00:00Z.")
    until: str | None = option(None, "Only predictions made before this time.")
    default_outcome: Cell | None = option(None, "The outcome of a prediction that has none after `outcome_days`.")
    outcome_days: float | None = option(
        None, "How long an outcome can take to arrive. Younger predictions are left out.", ge=0, le=100_000
    )

    @property
    def span(self) -> tuple[int, int]:
        """The start and the end, in milliseconds since 1970."""
        return (
            -(2**62) if self.since is None else _milliseconds("since", self.since),
            2**62 if self.until is None else _milliseconds("until", self.until),
        )

    def check(self) -> None:
        super().check()
        if self.span[0] >= self.span[1]:
            raise conflict("since must be earlier than the option until")
        if (self.default_outcome is None) != (self.outcome_days is None):
            raise conflict("default_outcome and outcome_days go together; give both")

    def check_source(self, source: str) -> None:
        """Refuse the options of recorded outcomes for rows that are sent, and those of rows for outcomes."""
        if source == "request" and any(value is not None for value in (self.since, self.until, self.outcome_days)):
            raise conflict("since, until and default_outcome are about recorded outcomes; add source=outcomes")
        if source == "outcomes" and (roles := [*self.role_columns, *self.role_lists]):
            raise conflict(
                f"{roles[0]} is for rows that are sent, and source=outcomes takes none, since no columns are recorded; "
                "the weights of outcomes go with them to POST /outcomes"
            )


def _milliseconds(name: str, text: str) -> int:
    try:
        # In a query, the + of an offset arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", text[:100].strip()))
    except ValueError:
        detail = f"{name} must be a date or a time such as 2026-03-01 or 2026-03-01T09:00:00Z, not {quote(text)}"
        raise OptionError("invalid_option", detail) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)


@dataclass(frozen=True)
class RecalibrateOptions(SpanOptions, RepairOptions):
    source: Literal["request", "outcomes"] = option("request", "`outcomes` fits on this version's recorded outcomes.")

    def check(self) -> None:
        super().check()
        self.check_source(self.source)


ComparedMetric: TypeAlias = Literal[
    "log_loss", "brier", "ranked_probability", "accuracy", "net_benefit", "auc", "concordance", "ece", "deviance",
    "squared_log_error", "mse", "rmse", "mae",
]  # fmt: skip


@dataclass(frozen=True)
class CompareOptions(SpanOptions, LabelledOptions, DecisionOptions):
    source: Literal["request", "outcomes"] = option("request", "`outcomes` compares on the recorded outcomes.")
    metric: ComparedMetric | None = option(None, "What the verdict rests on. By default, the models' own loss.")
    positive_class: Cell | None = option(None, "The class of the net benefit. By default, the first model's.")
    groups: str | list[Cell] | None = role("A column, or a list: rows that are not independent, such as one patient's.")
    by: str | list[Cell] | None = role("A column, or a list: one further comparison for each group.")
    window: Window | None = option(None, "Of outcomes: one further comparison for each such stretch of time, in UTC.")
    windows: int = option(30, "How many of the newest windows to list.", ge=0, le=200)
    calibrated: bool = option(True, "False passes over the models' calibrators.")
    horizon: float | None = option(
        None, "Survival: compare the risks by this time. By default, the first model's.", gt=0, le=1e100
    )
    above: float | None = option(None, "Counts: compare the probabilities of more than this.", ge=0, le=1e15)

    def check(self) -> None:
        super().check()
        self.check_source(self.source)
        if self.source == "request" and self.window is not None:
            raise conflict("window is about recorded outcomes; add source=outcomes, or use by")


@dataclass(frozen=True)
class OutcomeOptions(TargetOptions):
    ids: list[Cell | None] | None = role("The id of each outcome's prediction.")
    id_column: str | None = role("The column of ids. By default, `id`.")
    weights: str | list[float] | None = role(
        "A column, or a list: how many predictions each outcome of a planned sample stands for."
    )
    overwrite: bool = option(False, "Replace an outcome that is already stored with another value or weight.")

    def check(self) -> None:
        if self.ids is not None and self.id_column is not None:
            raise conflict("ids and id_column are two ways to send the ids; use one")


@dataclass(frozen=True)
class MonitorOptions(SpanOptions, StoredCalibrationOptions, DecisionOptions):
    window: Window = option("day", "The length of each of `windows`, in UTC.")
    windows: int = option(30, "How many of the newest windows to list.", ge=0, le=200)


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
    free_text: list[str] | None = option(None, "Columns of prose, which are used by their words.")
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
    link: LinkName | None = option(None, "By default the family's own. Two classes also take `probit` and `cloglog`.")
    tweedie_power: float | None = option(None, "p of the Tweedie variance μ^p. By default, 1.5.", ge=1.001, le=1.999)
    horizon: float | None = option(
        None, "Survival: probabilities are of an event by this time. By default, the median one.", gt=0, le=1e100
    )
    classes: list[Cell] | None = option(
        None, "The grades of an ordinal target from the lowest, or the names of the columns of a one-hot or soft `y`."
    )
    positive_class: Cell | None = option(
        None, "The class that a logistic model scores. By default, the one that says yes, or else the last."
    )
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
    splines: str | list[str] | None = columns(
        "Columns to bend with cubic splines, `all`, or `auto`: only where validation prefers them.",
        "number",
        "date",
        words=("auto", "all"),
    )
    knots: int | None = option(None, "The knots of each spline, 5 by default.", ge=2, le=100)
    interactions: str | list[str] | list[str | list[str]] | None = option(
        None,
        "Pairs of features whose effects depend on each other, such as `age:smoke`; in JSON also as lists of two. "
        "`auto` searches for them, and keeps what validation prefers.",
    )
    binned: str | list[str] | None = columns(
        "Columns, or `all`, that enter as steps in place of a line. The edges are learnt from the target.",
        "number",
        "date",
        words=("all",),
    )
    bin_edges: list[str] | dict[str, list[Cell]] | None = option(
        None, 'The edges of the steps of some columns: `age=25,40,60,income=1000`, or in JSON `{"age": [25, 40, 60]}`.'
    )
    logged: list[str] | None = columns("Columns of positive numbers that enter by their natural logarithm.", "number")
    increasing: list[str] | None = columns(
        "Columns whose effect on the score may only rise, or stay level.", "number", "date", "boolean"
    )
    decreasing: list[str] | None = columns(
        "Columns whose effect on the score may only fall, or stay level.", "number", "date", "boolean"
    )
    min_level_count: int = option(
        1, "A text's levels with fewer rows than this share one coefficient.", ge=1, le=10**15
    )
    hidden_units: int = option(0, "The size of one hidden layer.", ge=0, le=1024)
    activation: Activation = option("relu", "The kind of the hidden units.")
    solver: SolverName = option("auto", "`auto` picks by shape and conditioning.")
    folds: int | None = option(None, "Folds of validation, 5 by default. 0 turns it off.", ge=0, le=1000)
    holdout: float | None = option(None, "Validate on this fraction of the rows, not on folds.", gt=0, lt=1)
    time: str | list[Cell] | None = role("A column, or a list: later rows validate earlier ones.")
    bootstrap: int = option(0, "Resamples for `metrics.optimism_corrected`.", ge=0, le=1000)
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
        return self.splines == "auto" or self.searches_pairs

    @property
    def searches_pairs(self) -> bool:
        given = [self.interactions] if isinstance(self.interactions, str | None) else self.interactions
        return len(given) == 1 and isinstance(given[0], str) and given[0] == "auto"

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
        if self.knots is not None and self.splines is None:
            raise conflict("knots says how many each spline has; give splines too")
        if self.hidden_units:
            self._check_network()
        if self.increasing or self.decreasing:
            self._check_directions()

    def _check_directions(self) -> None:
        if self.hidden_units:
            raise conflict("increasing and decreasing cannot bind a hidden layer; use splines or binned instead")
        if self.firth:
            raise conflict("firth has no form that keeps to increasing and decreasing; use penalty=auto instead")
        if self.sparse:
            raise conflict("increasing and decreasing take a ridge penalty or none; leave out l1_ratio")
        if self.solver not in ("auto", "newton"):
            raise conflict(f"increasing and decreasing need solver=newton, not {self.solver}")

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
        if self.searches_pairs:
            raise conflict("a hidden layer finds interactions of its own; give hidden_units or interactions=auto")
        if self.solver not in _NETWORK_SOLVERS:
            raise conflict(f"solver={self.solver} is for linear scores; a hidden layer needs lbfgs or sgd")
        if self.sparse:
            raise conflict("a hidden layer takes a ridge penalty only; leave out l1_ratio")
        if not self.intercept:
            raise conflict("hidden units always have intercepts; leave out intercept=false")
        if self.covariance not in ("auto", "model"):
            raise conflict("the weights of a hidden layer have no standard errors; leave out covariance")


LISTABLE_ROLES = frozenset(
    role
    for options in (FitOptions, CalibrationOptions, RecalibrateOptions, OutcomeOptions)
    for role in options.roles()
    if any(get_origin(kind) is list for kind in alternatives(options.annotations()[role]))
)
"""The options of any operation that may hold a value for each row, and so are data."""
