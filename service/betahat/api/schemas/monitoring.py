"""Answers about recorded predictions and their outcomes."""

from typing import Literal

from pydantic import Field

from betahat.api.schemas.base import Answer, Interval, WarningEntry
from betahat.api.schemas.calibration import ClassifierCalibration, CoverageLevel, IntervalCalibration
from betahat.api.schemas.models import ClassifierMetrics, Named, RegressionMetrics
from betahat_models.tables import Cell

AlarmKind = Literal["miscalibrated", "never_calibrated", "drift"]


class VersionReceipt(Answer):
    version: int
    matched: int
    stored: int


class OutcomesReceipt(Named):
    """Each row is in one of the six counts after `row_count`."""

    row_count: int
    stored: int
    repeated: int = Field(description="The same outcome was stored already.")
    conflicting: int = Field(description="Another outcome or weight was stored already, and stands.")
    overwritten: int
    skipped: int = Field(description="The row has no true value, or a weight of 0.")
    unknown: int = Field(description="No recorded prediction has the id.")
    unknown_ids: list[Cell] = Field(description="The first 1,000.")
    versions: list[VersionReceipt] = Field(description="Those that had recorded any of the ids.")
    warnings: list[WarningEntry]


class Finding(Answer):
    kind: Literal["level", "slope", "coverage"]
    class_: Cell | None = Field(alias="class", description="Null for the likeliest class, and for a regression.")
    since: str
    outcome_count: int
    estimate: float | None = Field(description="The shift in log odds or the slope; for a regression, see the manual.")
    p_value: float
    changed: bool = Field(description="False where the model's held-out rows had shown the same.")
    message: str


class Measured(Answer):
    calibration: ClassifierCalibration | IntervalCalibration | None
    metrics: ClassifierMetrics | RegressionMetrics | None


class ClassRate(Answer):
    class_: Cell = Field(alias="class")
    rate: float


class Expected(Answer):
    """What the scores imply before any outcome, if they are calibrated. A field is there where it applies."""

    row_count: int = Field(description="Of the predictions that were used, with an outcome or without.")
    accuracy: float | None = None
    log_loss: float | None = None
    brier: float | None = None
    auc: float | None = None
    precision: float | None = None
    recall: float | None = None
    rate: float | None = Field(None, description="Of the positive class, or for a unit of exposure.")
    rates: list[ClassRate] | None = Field(None, description="Of each class; of two, only the positive one.")
    mean: float | None = Field(None, description="Of a count, an amount or another number.")


class OverallExpected(Expected):
    assumes: str


class DriftBin(Answer):
    bin: str
    training: float
    live: float


class DriftStretch(Answer):
    since: str
    prediction_count: int
    psi: float
    p_value: float


class VariableDrift(Answer):
    psi: float = Field(description="The population stability index of all the rows.")
    p_value: float
    drifted: bool
    stretch: DriftStretch | None = Field(description="The newest rows in which the drift shows most.")
    bins: list[DriftBin]


class FeatureDrift(VariableDrift):
    name: str


class Drift(Answer):
    prediction_count: int
    drifted: bool
    score: VariableDrift | None
    predicted_class: VariableDrift | None = Field(description="For three or more classes.")
    features: list[FeatureDrift]


class WindowCalibration(Answer):
    ece: float
    ece_interval: Interval
    observed_over_expected: float | None
    row_count: int


class WindowCoverage(Answer):
    coverage: list[CoverageLevel]
    observed_over_expected: float | None = Field(None, description="Of counts: their total, over the predicted one.")
    row_count: int


class WindowDrift(Answer):
    """Population stability indices."""

    score: float
    features: dict[str, float]


class Window(Answer):
    start: str
    end: str
    prediction_count: int
    outcome_count: int
    calibration: WindowCalibration | WindowCoverage | None
    metrics: dict[str, float | None] | None = Field(
        description="accuracy, log_loss, brier, auc and any concordance; or rmse, mae, r_squared and any deviance."
    )
    expected: Expected | None
    drift: WindowDrift | None


class MonitorReport(Measured, Named):
    horizon: float | None = Field(None, description="Survival: the time by which the risks are of an event.")
    above: int | None = Field(None, description="Where it was given: the count whose passing is judged.")
    prediction_count: int
    outcome_count: int
    status: Literal["steady", "miscalibrated", "never_calibrated", "incomplete_outcomes", "too_few_outcomes"]
    alarms: list[AlarmKind] = Field(description="What was found wrong. `status` judges the outcomes alone.")
    verdict: str
    detectable_shift: float | None = Field(description="The least shift of the level that these outcomes would show.")
    settled_until: str | None = Field(
        description="Where later outcomes are still coming in, the time before which they were judged: an `until`."
    )
    findings: list[Finding]
    expected: OverallExpected | None = Field(description="Null where nothing is recorded.")
    training: Measured = Field(description="Of the rows that were held out when the version was made.")
    drift: Drift
    windows: list[Window] = Field(description="By the time of the prediction, oldest first.")
    warnings: list[WarningEntry]


class Alarm(Named):
    alarms: list[AlarmKind]
    verdict: str
    in_use: bool = Field(description="Whether the model's bare name, or any alias, leads to this version.")


class AlarmList(Answer):
    versions: list[Alarm] = Field(description="Those whose monitor, with no options, has an alarm.")
    unchecked: list[str] = Field(description="Versions whose newest records are yet to be judged. Ask again later.")
