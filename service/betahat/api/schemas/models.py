"""Answers about models."""

from typing import Any, Literal

from pydantic import Field

from betahat.api.schemas.base import Answer, Interval, Source, WarningEntry
from betahat.api.schemas.calibration import CalibrationHeadline, Repair
from betahat_models.core.statistics import WeightKind
from betahat_models.families.registry import FamilyName, LossName
from betahat_models.options import Activation, CovarianceKind, SolverName
from betahat_models.schema.features import FeatureType
from betahat_models.tables import Cell


class Named(Answer):
    model: str
    version: int


class Feature(Answer):
    name: str
    type: FeatureType
    levels: list[str] | None = None
    range: Interval | None = Field(None, description="In training. A date is a number of days since 1970.")
    missing_values: list[int | float | str] | None = Field(None, description="Cells that are read as gaps here.")


class Coefficient(Answer):
    term: str
    class_: Cell | None = Field(alias="class")
    estimate: float
    std_error: float | None
    statistic: float | None
    p_value: float | None
    interval: Interval | None
    df: float | None = Field(None, description="Of its t test, under sampling weights, clusters or overdispersion.")
    augmented_std_error: float | None = Field(None, description="Of a Firth fit: the one that R's logistf prints.")
    odds_ratio: float | None = None
    odds_ratio_interval: Interval | None = None
    rate_ratio: float | None = None
    rate_ratio_interval: Interval | None = None
    dropped: bool = Field(False, description="The term is constant or collinear, and counts for nothing.")


class Network(Answer):
    hidden_units: int
    activation: Activation
    terms: list[str]
    hidden_weights: list[list[float]] = Field(description="For each unit, a weight for each term.")
    output_weights: list[list[float]] = Field(description="For each score, an intercept and a weight for each unit.")


class Quantiles(Answer):
    min: float
    q1: float
    median: float
    q3: float
    max: float


class Streaming(Answer):
    place: Literal["disk", "dask"]
    passes: int = Field(description="How many times the rows were gone through.")
    bytes: int


class Fit(Answer):
    solver: SolverName
    converged: bool
    iterations: int
    objective: float
    optimality: float = Field(description="The largest gradient at the answer, on terms of unit scale.")
    seconds: float
    streaming: Streaming | None = Field(None, description="Where the rows were not held in memory.")
    covariance: CovarianceKind | Literal["kernel"] | None
    test: Literal["t", "z", "likelihood_ratio"] | None
    coverage: float = Field(description="The level of the coefficients' intervals.")
    log_likelihood: float | None
    penalized_log_likelihood: float | None = None
    deviance: float | None
    null_deviance: float | None
    aic: float | None
    bic: float | None
    df_residual: float | None
    df_null: float
    deviance_residual_quantiles: Quantiles
    dispersion: float | None = Field(None, description="Of counts: Pearson's statistic over its degrees of freedom.")
    residual_sd: float | None = None
    r_squared: float | None = None
    adjusted_r_squared: float | None = None
    f_statistic: float | None = None
    f_df: Interval | None = None
    f_p_value: float | None = None
    loss_by_iteration: list[float]


class PathPoint(Answer):
    penalty: float
    loss: float | None


class OutOfTime(Answer):
    column: str | None
    cutoffs: list[str] | list[float] = Field(
        description="Where each held-out span starts. A model of all the earlier rows scored it.", min_length=1
    )


class Validation(Answer):
    source: Source
    folds: int
    seed: int
    out_of_time: OutOfTime | None = None
    penalty_path: list[PathPoint] = Field(description="The held-out loss of each penalty that was tried.")


class Rates(Answer):
    precision: float | None
    recall: float | None
    f1: float | None


class ClassRates(Rates):
    class_: Cell = Field(alias="class")
    support: float


class ClassifierMetrics(Rates):
    """Precision, recall and F1 are the positive class's; with more than two classes, the macro averages."""

    row_count: int
    accuracy: float
    log_loss: float | None
    brier: float
    auc: float | None
    auc_std_error: float | None
    auc_interval: Interval | None
    average_precision: float | None
    confusion: list[list[float]] = Field(description="A row for each true class.")
    by_class: list[ClassRates]
    macro_average: Rates
    weighted_average: Rates


class RegressionMetrics(Answer):
    row_count: int
    rmse: float | None
    mae: float | None
    r_squared: float | None
    rmsle: float | None = None
    deviance: float | None = Field(None, description="Of counts: the mean deviance of a row.")


class Metrics(Answer):
    training: ClassifierMetrics | RegressionMetrics | None
    validation: ClassifierMetrics | RegressionMetrics | None


class Provenance(Answer):
    operation: str = Field(description="What made the version: `fit`, `recalibrate` or `add_calibrator`.")
    options: dict[str, Any] = Field(
        description="With the defaults that do not depend on the data. Of a list with a value for each row, its length."
    )
    data_sha256: str | None = Field(description="Of the file as it was sent; for JSON, of its cells alone.")
    dataset: str | None = Field(None, description="The data set that gave the rows, whose `sha256` the hash then is.")
    software: dict[str, str] = Field(description="The versions of betahat, NumPy, SciPy and Python.")


class StoredReport(Answer):
    """A report as an artifact holds it."""

    family: FamilyName | Literal["calibrator"]
    target: str | None
    classes: list[Cell] | None
    positive_class: Cell | None
    threshold: float | None
    row_count: int = Field(ge=1, le=2**62)
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    features: list[Feature]
    offset: str | None = Field(None, description="The column that is added to the score. Every row needs it.")
    exposure: str | None = Field(None, description="The column whose logarithm is added. Every row needs it.")
    loss: LossName | None
    penalty: float | None
    l1_ratio: float | None
    firth: bool | None
    reference_class: Cell | None
    splines: list[str]
    coefficients: list[Coefficient] = Field(description="In the features' own units.")
    network: Network | None
    fit: Fit | None
    validation: Validation
    metrics: Metrics
    calibration: CalibrationHeadline | None
    repair: Repair | None
    recalibrated_from: int | None = None
    provenance: Provenance | None = Field(None, description="Null for a model from a release that kept none.")
    warnings: list[WarningEntry]


class ModelReport(StoredReport, Named):
    created_at: str


class ClassifierEvaluation(ClassifierMetrics, Named):
    classes: list[Cell]
    threshold: float | None
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    calibration: CalibrationHeadline
    warnings: list[WarningEntry]


class RegressionEvaluation(RegressionMetrics, Named):
    classes: None
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    calibration: None
    warnings: list[WarningEntry]


class _Served(Named):
    positive_class: Cell | None = Field(
        None, description="Of two classes, beside probabilities, logits or contributions."
    )
    logits: list[float | None] | list[list[float | None]] | None = None
    sets: list[list[Cell]] | None = None
    intervals: list[list[float | None]] | None = None
    std_errors: list[float | None] | None = Field(None, description="Of each row's score.")
    confidence_intervals: list[list[float | None]] | None = None
    contributions: list[dict[str, float | list[float]]] | None = None
    baseline: float | list[float] | None = None
    ids: list[Cell | None] | None = None
    warnings: list[WarningEntry]


class Predictions(_Served):
    predictions: list[Cell | None]


class Probabilities(_Served):
    classes: list[Cell]
    probabilities: list[list[float]]
    calibration: CalibrationHeadline | None = Field(description="Null where an option changed the probabilities.")
    predictions: list[Cell] | None = Field(None, description="Where the call gave a threshold.")


class RowSchema(Answer):
    """A JSON Schema, of one record in the `rows` of a request."""

    dialect: str = Field(alias="$schema")
    title: str = Field(description="The version, as `name:3`.")
    description: str
    type: Literal["object"]
    properties: dict[str, dict[str, Any]] = Field(description="The features, in the order that `X` takes them.")
    required: list[str]
