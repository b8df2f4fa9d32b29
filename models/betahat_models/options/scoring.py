"""The options of using a fitted model: predicting, evaluating, and measuring or repairing calibration."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, TypeAlias

from betahat_models.core.errors import OptionError, quote
from betahat_models.core.weights import WeightKind
from betahat_models.options.base import Options, conflict, option, role
from betahat_models.tables import Cell

Kind: TypeAlias = Literal["positive_class", "top_label", "classwise"]
Binning: TypeAlias = Literal["width", "mass"]
Method: TypeAlias = Literal["temperature", "platt", "intercept", "isotonic"]


@dataclass(frozen=True)
class LabelledOptions(Options):
    target: str | None = role("The column of true values. Not needed with `y`.")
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


@dataclass(frozen=True)
class PredictOptions(AdjustOptions, DecisionOptions):
    explain: bool = option(False, "Add each feature's share of the score.")
    logits: bool = option(False, "Add the scores from which the probabilities come.")
    coverage: float | None = option(
        None, "Add sets of classes, or intervals, that hold the truth this often.", gt=0, lt=1
    )
    confidence: float | None = option(
        None, "Add standard errors, and intervals at this level for the mean or the probability.", gt=0, lt=1
    )
    id_column: str | None = role("A column to copy into `ids`.")
    record: bool | None = option(
        None, "Keep the predictions, for outcomes to be matched to. By default, as the server is set."
    )
    missing: Literal["impute", "error"] | None = option(None, "Overrides the model's rule for gaps.")
    unseen: Literal["warn", "error"] | None = option(None, "Overrides the model's rule for new levels.")


@dataclass(frozen=True)
class EvaluateOptions(LabelledOptions, AdjustOptions, DecisionOptions):
    pass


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
            raise conflict("since must be before until")
        if (self.default_outcome is None) != (self.outcome_days is None):
            raise conflict("default_outcome and outcome_days go together; give both")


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
        if self.source == "request" and any(value is not None for value in (self.since, self.until, self.outcome_days)):
            raise conflict("since, until and default_outcome are about recorded outcomes; add source=outcomes")
        if self.source == "outcomes" and (self.role_columns or self.role_lists):
            raise conflict(
                "target, weights and groups are for rows that are sent, and source=outcomes takes none; "
                "the weights of outcomes go with them to POST /outcomes"
            )


@dataclass(frozen=True)
class OutcomeOptions(Options):
    ids: list[Cell | None] | None = role("The id of each outcome's prediction.")
    id_column: str | None = role("The column of ids. By default, `id`.")
    target: str | None = role("The column of true values. Not needed with `y`.")
    weights: str | list[float] | None = role(
        "A column, or a list: how many predictions each outcome of a planned sample stands for."
    )
    overwrite: bool = option(False, "Replace an outcome that is already stored with another value or weight.")

    def check(self) -> None:
        if self.ids is not None and self.id_column is not None:
            raise conflict("ids and id_column are two ways to send the ids; use one")


@dataclass(frozen=True)
class MonitorOptions(SpanOptions, StoredCalibrationOptions, DecisionOptions):
    window: Literal["hour", "day", "week", "month"] = option("day", "The length of each of `windows`, in UTC.")
    windows: int = option(30, "How many of the newest windows to list.", ge=0, le=200)
