"""The query parameters of the routes that take no body."""

from typing import Any, Literal, TypeAlias

from pydantic import ConfigDict, Field, model_validator

from betahat.api.options import typed_options
from betahat.api.schemas.base import RequestModel, with_options
from betahat.api.schemas.requests import ABOUT_MODEL, ChangeRequest
from betahat.api.schemas.resources import JobState
from betahat.plots.options import BoundaryOptions, CoefficientOptions, FeatureOptions
from betahat_models.options import MonitorOptions, ScorecardOptions, StoredCalibrationOptions

SqlDialect: TypeAlias = Literal["postgres", "sqlite", "duckdb", "mysql", "bigquery", "snowflake", "spark"]


class QueryModel(RequestModel):
    model_config = ConfigDict(defer_build=False)  # Built later than FastAPI expects, it would log a warning.

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, query: dict[str, Any]) -> dict[str, Any]:
        """Read the text as that of any other route's query is read, where a list may have commas."""
        lists = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
        return typed_options([(name, str(text)) for name in lists for text in lists[name] if text is not None], cls)

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class PageQuery(QueryModel):
    limit: int = Field(100, ge=1, le=1000, description="The most entries on a page.")
    offset: int = Field(0, ge=0, le=10**9, description="How many entries to skip.")


class JobQuery(PageQuery):
    state: JobState | None = Field(None, description="Only the jobs in this state.")
    model: str | None = Field(None, description="Only the jobs whose `model` is this name.")


class ShadowDeletion(QueryModel, ChangeRequest):
    pass


class LiveQuery(QueryModel):
    expected_live: int | None = Field(
        None, ge=0, lt=10**9, description="Refuse unless the bare name then stands for this version, or with 0, none."
    )


class AliasDeletion(LiveQuery, ChangeRequest):
    pass


class ModelDeletion(LiveQuery):
    expected_latest: int | None = Field(
        None, ge=1, lt=10**9, description="Refuse unless this is the model's newest version."
    )


class DatasetDeletion(QueryModel):
    expected_row_count: int | None = Field(None, ge=0, description="Refuse unless it has this many rows.")


class DownloadQuery(QueryModel):
    format: Literal["parquet", "csv", "xlsx"] | None = Field(
        None, description="By default Parquet, unless `Accept` prefers another."
    )


class ExportQuery(QueryModel):
    format: Literal["onnx", "joblib", "sql", "json"] = Field(
        "onnx",
        description="`onnx` for any ONNX runtime, `joblib` for Python, `sql` for a database, `json` to read.",
    )
    dialect: SqlDialect | None = Field(None, description="SQL: the database. By default, `postgres`.")
    table: str | None = Field(
        None,
        max_length=1000,
        description="SQL: the table or view to score, as `name` or `schema.name`. By default, `rows`.",
    )


@with_options(StoredCalibrationOptions)
class CalibrationQuery(QueryModel):
    model: str | None = Field(None, description=ABOUT_MODEL, examples=["churn"])


@with_options(StoredCalibrationOptions)
class ReliabilityQuery(QueryModel):
    pass


@with_options(ScorecardOptions)
class ScorecardQuery(QueryModel):
    format: Literal["json", "csv"] | None = Field(None, description="By default JSON, unless `Accept` prefers CSV.")


@with_options(MonitorOptions)
class MonitorQuery(QueryModel):
    pass


@with_options(MonitorOptions, CoefficientOptions, FeatureOptions, BoundaryOptions)
class PlotQuery(QueryModel):
    pass
