"""Answers about what is stored: the lists of versions and plots, aliases, data sets and jobs; and problem reports."""

from typing import Any, Literal

from pydantic import Field

from betahat.api.schemas.base import Answer, WarningEntry
from betahat.api.schemas.calibration import CalibrationHeadline
from betahat.api.schemas.models import ModelReport, Named
from betahat_models.tables import Cell

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class VersionEntry(Named):
    created_at: str
    family: str
    row_count: int
    sha256: str = Field(description="Of its artifact.")


class Page(Answer):
    total: int
    next_offset: int | None


class ModelList(Page):
    models: list[VersionEntry] = Field(description="The newest version of each, by name.")


class VersionList(Page):
    model: str
    versions: list[VersionEntry] = Field(description="Newest first.")


class AliasMove(Answer):
    action: Literal["set", "rollback", "delete"]
    version: int | None = Field(description="Null where the alias was deleted.")
    previous_version: int | None
    moved_at: str


class Alias(AliasMove):
    """An alias, as its last move left it."""

    model: str
    alias: str


class AliasHistory(Page, Alias):
    rollback_version: int | None = Field(description="Where a rollback would lead. Null where it would be refused.")
    history: list[AliasMove] = Field(description="Newest first.")


class AliasEntry(Answer):
    alias: str
    version: int
    moved_at: str


class Shadow(Named):
    """A version that also scores a model's recorded calls. Each row since `set_at` is in one of the four counts."""

    set_at: str
    recorded_count: int
    failed_count: int = Field(description="That it could not score, as for want of a column.")
    dropped_count: int = Field(description="The backlog was full, the server stopped, or the database failed.")
    pending_count: int = Field(description="Still to be scored.")
    last_failure: str | None = Field(description="An error's code, and its columns or its cause.")
    warnings: list[WarningEntry]


class AliasList(Answer):
    model: str
    aliases: list[AliasEntry]
    shadow: Shadow | None


class LevelCount(Answer):
    value: str
    count: int = Field(description="At least this, where `distinct_count` is null.")


class ColumnProfile(Answer):
    name: str
    type: Literal["number", "boolean", "date", "text", "unreadable"] = Field(description="As a fit would read it.")
    missing_count: int
    range: list[float] | list[str] | None = Field(description="The least and the greatest number or day.")
    distinct_count: int | None = Field(description="Null past 1,000 levels of text, or 20 numbers or dates.")
    levels: list[LevelCount] = Field(description="The 20 commonest. Of numbers and dates, only if that is all of them.")
    examples: list[str]


class PredictedBy(Answer):
    model: str
    version: int
    dataset: str = Field(description="The data set whose rows were predicted, in the same order.")
    classes: list[Cell] | None
    calibration: CalibrationHeadline | None


class DatasetEntry(Answer):
    id: str
    name: str | None
    source: Literal["upload", "registered", "predictions"]
    created_at: str
    row_count: int
    column_count: int
    part_count: int = Field(description="How many uploads it is made of.")
    memory_bytes: int = Field(description="Its size once read, which decides whether a fit streams it.")
    sha256: str = Field(description="Of the file as it was sent; of several, each hash is chained to those before.")
    path: str | None = Field(description="Where it was registered.")
    predicted_by: PredictedBy | None


class Dataset(DatasetEntry):
    columns: list[ColumnProfile]
    warnings: list[WarningEntry]


class DatasetList(Page):
    datasets: list[DatasetEntry] = Field(description="Newest first.")


class CellError(Answer):
    row: int | None = Field(description="Counts data rows from 0.")
    column: str | None
    message: str
    line: int | None = Field(None, description="Counts a file's lines from 1.")


class Problem(Answer):
    """An RFC 9457 problem report."""

    status: int
    title: str
    detail: str
    code: str = Field(description="Stable, and listed in docs/errors.md.")
    errors: list[CellError] = Field([], max_length=20)


class Job(Answer):
    id: str
    kind: str = Field(description="The id of the operation that it runs, such as `fit`.")
    model: str | None = Field(description="Where the path, the query or a JSON body of up to 64 KiB names it.")
    dataset: str | None = Field(description="The data set from which it makes a version, if it is named likewise.")
    options: dict[str, Any] | None = Field(description="With `dataset`, the request's other options. Null in a list.")
    state: JobState
    progress: float = Field(ge=0, le=1, description="The share of this attempt's work that is done.")
    stage: str | None = Field(description="What it is doing, while it runs.")
    attempts: int = Field(description="How many times it has been started.")
    created_at: str
    started_at: str | None
    finished_at: str | None
    location: str | None = Field(description="The path of what it made.")
    result: ModelReport | Dataset | None = Field(
        description="The version or the data set that it made. Null in a list."
    )
    error: Problem | None


class JobList(Page):
    jobs: list[Job] = Field(description="Newest first.")


class PlotEntry(Answer):
    name: str
    title: str
    about: str
    url: str
    options: list[str]
    available: bool
    code: str | None = Field(description="Of the error that drawing it gives, where it is not available.")
    reason: str | None


class PlotList(Named):
    plots: list[PlotEntry]
    features: list[str] = Field(description="The choices for the plot `feature`, the most influential first.")
    number_features: list[str] = Field(description="Those of them that the plot `boundary` takes.")


class Health(Answer):
    status: Literal["ok"]
