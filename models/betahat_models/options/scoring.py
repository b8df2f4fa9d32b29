"""The options of using a fitted model: predicting, evaluating, and measuring or repairing calibration."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from betahat_models.options.base import Options, conflict, option
from betahat_models.tables import Cell

Kind: TypeAlias = Literal["positive_class", "top_label", "classwise"]
Binning: TypeAlias = Literal["width", "mass"]
Method: TypeAlias = Literal["temperature", "platt", "intercept", "isotonic"]


@dataclass(frozen=True)
class LabelledOptions(Options):
    target: str | None = option(None, "The column of true values. Not needed with `y`.")
    weights: str | list[float] | None = option(None, "A column, or a list: how many times each row counts.")


@dataclass(frozen=True)
class DecisionOptions(Options):
    threshold: float | None = option(None, "Predict the positive class when its probability is above this.", ge=0, le=1)
    false_positive_cost: float | None = option(None, "With false_negative_cost, sets the threshold.", gt=0)
    false_negative_cost: float | None = option(None, "With false_positive_cost, sets the threshold.", gt=0)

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
    id_column: str | None = option(None, "A column to copy into `ids`.")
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
    coverage: float | None = option(None, "For a linear model, a further level to check.", gt=0, lt=1)
    seed: int = option(0, "Seeds the redrawn labels behind the noise floor.", ge=0, le=2**63 - 1)


@dataclass(frozen=True)
class StoredCalibrationOptions(AdjustOptions, BinningOptions):
    pass


@dataclass(frozen=True)
class CalibrationOptions(LabelledOptions, StoredCalibrationOptions):
    classes: list[Cell] | None = option(None, "The class of each column of `probabilities` or `logits`.")
    by: str | list[Cell] | None = option(None, "A column, or a list: one further report for each group.")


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
    positive_class: Cell | None = option(None, "The class of a flat list. By default, the last.")
    groups: str | list[Cell] | None = option(None, "A column, or a list: rows that must share a fold.")
    folds: int = option(5, "Folds on which the repair is judged.", ge=2, le=100)
    seed: int = option(0, "Seeds the folds.", ge=0, le=2**63 - 1)
