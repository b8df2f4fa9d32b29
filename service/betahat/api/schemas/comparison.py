"""The answer of a comparison."""

from typing import Literal

from pydantic import Field

from betahat.api.schemas.base import AboutEvent, Answer, Interval, WarningEntry
from betahat.api.schemas.calibration import CalibrationHeadline
from betahat.api.schemas.models import Named
from betahat_models.core.statistics import WeightKind
from betahat_models.options import ComparedMetric
from betahat_models.tables import Cell


class ComparedModel(Named):
    trained_on_rows: bool | None = Field(description="Whether these rows trained it. Null where that cannot be told.")
    metrics: dict[ComparedMetric, float | None]
    calibration: CalibrationHeadline | None


class Difference(Named):
    """This version's metric, less the first one's."""

    metric: ComparedMetric
    estimate: float | None
    interval: Interval | None = Field(description="At 95%.")
    p_value: float | None
    higher_is_better: bool
    adjusted_p_value: float | None = Field(
        None, description="Of the primary metric: allowing for the number of versions and of subgroups."
    )


class Judged(Answer):
    row_count: int
    primary_metric: ComparedMetric = Field(description="What `better` and the verdict rest on.")
    status: Literal["better", "no_difference", "too_few_rows", "training_rows", "incomplete_outcomes"]
    better: str | None = Field(description="A reference such as `risk:2`, or null if none is clearly better.")
    verdict: str
    models: list[ComparedModel]
    differences: list[Difference]


class ComparedSubgroup(Judged):
    group: Cell | None = Field(description="A value of `by`, or the start of a `window`.")


class Comparison(Judged, AboutEvent):
    source: Literal["request", "outcomes"]
    classes: list[Cell] | None
    positive_class: Cell | None
    threshold: float | None = Field(description="At which every version's accuracy and net benefit are measured.")
    weight_kind: WeightKind | None = Field(description="How the weights were taken. Null without any.")
    warnings: list[WarningEntry]
    subgroups: list[ComparedSubgroup] = Field([])
