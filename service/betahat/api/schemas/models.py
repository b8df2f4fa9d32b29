"""Answers about models."""

from typing import Any, Literal

from pydantic import Field

from betahat.api.schemas.base import AboutEvent, Answer, Interval, Source, WarningEntry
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
    word_count: int | None = Field(None, description="Of free text: how many words, and pairs of them, are kept.")
    range: Interval | None = Field(None, description="In training. A date is a number of days since 1970.")
    unit: str | None = Field(None, description="The currency or percent sign of training. Any other is refused.")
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
    hazard_ratio: float | None = None
    hazard_ratio_interval: Interval | None = None
    dropped: bool = Field(False, description="The term is constant or collinear, and counts for nothing.")


class FeatureTest(Answer):
    """A test of all the terms of one feature or interaction."""

    feature: str
    class_: Cell | None = Field(None, alias="class", description="Of a one-versus-rest model, whose fits are apart.")
    statistic: float | None = Field(description="χ², on `df` degrees of freedom.")
    df: int
    p_value: float | None
    f_statistic: float | None = Field(None, description="Gives the p-value, where the coefficients have t tests.")
    df_denominator: float | None = None


class Effect(Answer):
    """The average change in a prediction or a probability: for each unit of a number, or from the first level."""

    term: str
    class_: Cell | None = Field(alias="class")
    estimate: float | None
    std_error: float | None
    interval: Interval | None


class AssumptionTest(Answer):
    statistic: float = Field(description="χ², on `df` degrees of freedom.")
    df: int
    p_value: float


class FeatureAssumptionTest(AssumptionTest):
    feature: str
    violated: bool = Field(description="Whether the departure is both beyond chance and large enough to matter.")


class Assumption(AssumptionTest):
    """A score test of all the features together, and of each."""

    features: list[FeatureAssumptionTest]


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
    dispersion: float | None = Field(None, description="Pearson's statistic over its degrees of freedom.")
    theta: float | None = Field(None, description="Of a negative binomial, whose variance is μ + μ²/θ.")
    event_count: float | None = Field(None, description="Of a survival model.")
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


class Lift(Answer):
    tenth: int = Field(description="1 has the highest probabilities.")
    rate: float
    lift: float = Field(description="The rate over that of all the rows.")
    cumulative_lift: float
    captured: float = Field(description="The share of all events that lie in this tenth or an earlier one.")


class NetBenefit(Answer):
    threshold: float
    net_benefit: float
    treat_all: float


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
    gini: float | None = Field(None, description="Of two classes: twice the AUC, less 1.")
    ks: float | None = Field(None, description="Of two classes: the widest gap between their scores' distributions.")
    lift: list[Lift] | None = None
    decision_curve: list[NetBenefit] | None = None
    concordance: float | None = Field(None, description="Harrell's C, of grades or of times to an event.")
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
    deviance: float | None = Field(None, description="Of counts and amounts: the mean deviance of a row.")
    gini: float | None = Field(None, description="Of counts and amounts, in the order of the predicted rate.")


class OptimismCorrected(Answer):
    """Training metrics, less their optimism over bootstrap resamples."""

    resamples: int = Field(description="How many could be fitted.")
    auc: float | None = None
    concordance: float | None = None
    gini: float | None = None
    log_loss: float | None = None
    brier: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r_squared: float | None = None
    rmsle: float | None = None
    deviance: float | None = None
    calibration_slope: float | None = None
    optimism: dict[str, float | None] = Field(description="What was taken from each training metric.")


class Metrics(Answer):
    training: ClassifierMetrics | RegressionMetrics | None
    validation: ClassifierMetrics | RegressionMetrics | None
    optimism_corrected: OptimismCorrected | None = Field(None, description="With `bootstrap`.")


class Provenance(Answer):
    operation: str = Field(description="`fit`, `recalibrate`, `add_calibrator` or `import_equation`.")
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
    imported: bool = Field(False, description="Whether its coefficients came as an equation, and not from a fit here.")
    row_count: int = Field(ge=0, le=2**62, description="Of an imported version, the rows that validated it, if any.")
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    features: list[Feature]
    offset: str | None = Field(None, description="The column that is added to the score. Every row needs it.")
    exposure: str | None = Field(None, description="The column whose logarithm is added. Every row needs it.")
    trials: str | None = Field(None, description="The column that had each row's number of trials.")
    event: str | None = Field(None, description="The column that said whether a time ended in an event.")
    horizon: float | None = Field(None, description="The time by which a probability is of an event.")
    link: str | None = Field(None, description="Such as `logit`, `probit`, `cloglog`, `log` or `identity`.")
    tweedie_power: float | None = None
    loss: LossName | None
    penalty: float | None
    l1_ratio: float | None
    firth: bool | None
    reference_class: Cell | None
    splines: list[str]
    bin_edges: dict[str, list[float]] | None = Field(None, description="Of each feature that enters as steps.")
    logged: list[str] | None = None
    increasing: list[str] | None = None
    decreasing: list[str] | None = None
    coefficients: list[Coefficient] = Field(description="In the features' own units.")
    cutpoints: list[float] | None = Field(None, description="Of an ordinal model, in order.")
    cutpoint_std_errors: list[float] | None = None
    feature_tests: list[FeatureTest] | None = Field(None, description="Wald tests. Null without standard errors.")
    effects: list[Effect] | None = Field(None, description="Average marginal effects, before any repair.")
    effects_row_count: int | None = Field(None, description="How many rows the effects are averaged over.")
    proportional_odds: Assumption | None = None
    proportional_hazards: Assumption | None = None
    network: Network | None
    fit: Fit | None
    validation: Validation | None = Field(description="Null for an imported version that has not been validated.")
    metrics: Metrics
    calibration: CalibrationHeadline | None
    repair: Repair | None
    recalibrated_from: int | None = None
    provenance: Provenance | None = Field(None, description="Null for a model from a release that kept none.")
    warnings: list[WarningEntry]


class ModelReport(StoredReport, Named):
    created_at: str
    reference_levels: dict[str, str] | None = Field(
        None, description="The level or bin that each feature's others are measured against. A penalised fit has none."
    )
    term_notes: list[str] | None = Field(None, description="How to read the coefficients of its kinds of term.")


class ClassifierGroupMetrics(ClassifierMetrics):
    group: Cell | None
    calibration: CalibrationHeadline
    warnings: list[WarningEntry]


class RegressionGroupMetrics(RegressionMetrics):
    group: Cell | None
    calibration: None
    warnings: list[WarningEntry]


class ClassifierEvaluation(ClassifierMetrics, AboutEvent, Named):
    classes: list[Cell]
    threshold: float | None
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    calibration: CalibrationHeadline
    warnings: list[WarningEntry]
    subgroups: list[ClassifierGroupMetrics] = Field([], description="With `by`.")


class RegressionEvaluation(RegressionMetrics, Named):
    classes: None
    weight_kind: WeightKind | None = Field(None, description="How the weights were taken. Null without any.")
    calibration: None
    warnings: list[WarningEntry]
    subgroups: list[RegressionGroupMetrics] = Field([], description="With `by`.")


class Reason(Answer):
    feature: str
    value: Cell | None = Field(description="Null for a gap.")
    contribution: float = Field(description="How far it raised the score above the training average, as in `explain`.")


class _Served(AboutEvent, Named):
    positive_class: Cell | None = Field(
        None, description="Of two classes, beside probabilities, logits or contributions."
    )
    logits: list[float | None] | list[list[float | None]] | None = None
    sets: list[list[Cell]] | None = None
    intervals: list[list[float | None]] | None = None
    std_errors: list[float | None] | None = Field(None, description="Of each row's score.")
    confidence_intervals: list[list[float | None]] | None = None
    points: list[float | None] | None = Field(None, description="More points mean a lower risk of the positive class.")
    reasons: list[list[Reason]] | None = Field(None, description="For each row, the strongest first.")
    contributions: list[dict[str, float | list[float]]] | None = None
    words: list[dict[str, dict[str, float | list[float]]]] | None = Field(
        None, description="With `explain`: for each row and each free text, what each word adds, from the largest."
    )
    baseline: float | list[float] | None = None
    id_column: str | None = Field(None, description="The column from which `ids` were copied.")
    ids: list[Cell | None] | None = None
    warnings: list[WarningEntry]


class Predictions(_Served):
    predictions: list[Cell | None]


class Probabilities(_Served):
    classes: list[Cell]
    probabilities: list[list[float]]
    calibration: CalibrationHeadline | None = Field(description="Null where an option changed the probabilities.")
    predictions: list[Cell] | None = Field(None, description="Where the call gave a threshold.")


class ScorecardRow(Answer):
    feature: str
    bin: str
    lower: float | None = Field(
        description="The bin holds this value. Null for an open end; a date is in days since 1970."
    )
    upper: float | None = Field(description="The bin ends below this value.")
    levels: list[Cell] | None = Field(description="Of a text or a boolean.")
    takes_gaps: bool = Field(description="Whether a gap gets these points.")
    count: float | None = Field(description="Of the training rows, or the sum of their weights.")
    event_rate: float | None = Field(description="The share of those that are of the positive class.")
    weight_of_evidence: float | None = Field(description="log(share of all non-events / share of all events).")
    points: float


class Scorecard(Answer):
    model: str
    version: int
    positive_class: Cell
    base_score: float
    base_odds: float
    points_to_double: float
    base_points: float = Field(description="A row's points are these, and those of one bin of each feature.")
    rows: list[ScorecardRow]
    information_value: dict[str, float | None]
    warnings: list[WarningEntry]


class RowSchema(Answer):
    """A JSON Schema, of one record in the `rows` of a request."""

    dialect: str = Field(alias="$schema")
    title: str = Field(description="The version, as `name:3`.")
    description: str
    type: Literal["object"]
    properties: dict[str, dict[str, Any]] = Field(description="The features, in the order that `X` takes them.")
    required: list[str]
