"""Answers about calibration."""

from typing import Literal

from pydantic import Field

from betahat.api.schemas.base import AboutEvent, Answer, Interval, Source, WarningEntry
from betahat_models.core.statistics import WeightKind
from betahat_models.options import Binning, Kind, Method
from betahat_models.tables import Cell


class CalibrationHeadline(Answer):
    ece: float = Field(description="The expected calibration error.")
    ece_interval: Interval
    kind: Kind
    source: Source
    row_count: int
    method: Literal["none"] | Method = Field(description="The repair that these probabilities have had.")


class Bin(Answer):
    class_: Cell | None = Field(None, alias="class", description="With `kind=classwise`.")
    lower: float
    upper: float
    count: float
    predicted: float | None
    observed: float | None
    observed_interval: Interval | None


class CurvePoint(Answer):
    predicted: float
    observed: float


class BrierParts(Answer):
    """brier = reliability − resolution + uncertainty + within_bins."""

    reliability: float
    resolution: float
    uncertainty: float
    within_bins: float


class Cut(Answer):
    """The calibration of the probability of at most one grade."""

    class_: Cell = Field(alias="class")
    predicted: float
    observed: float
    ece: float
    ece_interval: Interval
    ece_noise_floor: float
    p_value: float


class ClassifierCalibration(CalibrationHeadline):
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    classes: list[Cell]
    positive_class: Cell | None
    binning: Binning
    ece_noise_floor: float = Field(description="The ECE that a perfectly calibrated model would show on these rows.")
    p_value: float
    mce: float = Field(description="The largest gap of any bin.")
    smooth_ece: float = Field(description="An error that needs no bins.")
    brier: float
    brier_decomposition: BrierParts
    log_loss: float | None
    auc: float | None = Field(None, description="From /calibration: how well the same rows are put in order.")
    auc_interval: Interval | None = None
    observed_over_expected: float | None
    slope: float | None
    slope_std_error: float | None = None
    intercept: float | None
    intercept_std_error: float | None = None
    intercept_slope_fixed: float | None
    intercept_slope_fixed_std_error: float | None = None
    spiegelhalter_z: float | None
    spiegelhalter_p_value: float | None
    bins: list[Bin]
    curve: list[CurvePoint]
    histogram: list[float] = Field(description="Weighted counts of confidence, in bins of equal width.", min_length=1)
    cuts: list[Cut] | None = Field(None, description="Of an ordinal model, for each grade but the highest.")
    verdict: str
    warnings: list[WarningEntry]


class CoverageLevel(Answer):
    nominal: float
    observed: float
    observed_interval: Interval


class Tenth(Answer):
    """About a tenth of the rows, or of the exposure, in the order of the predicted rate."""

    lower: float | None = Field(description="The least prediction, for each unit of any exposure.")
    upper: float | None
    count: float
    observed: float | None = Field(description="The total of the true values.")
    expected: float | None = Field(description="The total of the predictions.")
    observed_over_expected: float | None
    observed_over_expected_interval: Interval | None


class IntervalCalibration(Answer):
    kind: Literal["interval_coverage"]
    source: Source
    row_count: int
    method: Literal["t", "conformal"]
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    coverage: list[CoverageLevel] = Field(min_length=1)
    observed_over_expected: float | None = Field(None, description="Of counts and amounts, as are the next four.")
    observed_over_expected_interval: Interval | None = None
    tenths: list[Tenth] | None = None
    deviance: float | None = None
    gini: float | None = None
    verdict: str
    warnings: list[WarningEntry]


class ClassifierSubgroup(ClassifierCalibration):
    group: Cell | None


class IntervalSubgroup(IntervalCalibration):
    group: Cell | None


class CalibrationReport(ClassifierCalibration, AboutEvent):
    model: str | None = Field(description="Null for probabilities that came with the request.")
    version: int | None
    subgroups: list[ClassifierSubgroup] = Field([])


class CoverageReport(IntervalCalibration):
    """What /calibration says of a linear model."""

    model: str
    version: int
    subgroups: list[IntervalSubgroup] = Field([])


class RepairScores(Answer):
    ece: float
    ece_interval: Interval
    kind: Kind
    source: Source
    row_count: int
    log_loss: float | None
    brier: float


class IsotonicCurve(Answer):
    """From a class's log odds to its probability: flat outside the knots, and linear in the probability between."""

    class_: Cell = Field(alias="class")
    log_odds: list[float]
    probabilities: list[float]


class Repair(Answer):
    method: Literal["none"] | Method
    temperature: float | None = None
    slope: float | None = None
    intercept: float | None = None
    intercepts: list[float] | None = None
    curves: list[IsotonicCurve] | None = None
    prevalence: float | list[float] | None = None
    prevalence_shift: float | list[float] | None = Field(
        None, description="What `prevalence` adds to the log odds, or to each class's logit, after any other repair."
    )
    shift_in_intercept: bool = Field(False, description="Whether the intercepts of `coefficients` include that.")
    input_classes: list[Cell] | None = Field(
        None, description="For POST /calibrators: the order in which unnamed columns of probabilities are expected."
    )
    before: RepairScores | None = Field(description="Null where the calibrator came with an equation.")
    after: RepairScores | None
