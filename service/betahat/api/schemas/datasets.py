"""Requests and answers about data sets."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from betahat.api.schemas.base import Answer, WarningEntry, with_options
from betahat.api.schemas.calibration import CalibrationHeadline
from betahat.api.schemas.models import Page
from betahat.api.schemas.requests import FileOptions, Rows
from betahat_models.core.errors import OptionError
from betahat_models.options import Options
from betahat_models.options.base import option
from betahat_models.tables import Cell

LONGEST_NAME = 255
_ABOUT_TEXT = "Columns to keep as they are written, even where they look like numbers."


@dataclass(frozen=True)
class UploadOptions(Options):
    name: str | None = option(None, "A label for people. By default, the name of the form's file.")
    text: list[str] | None = option(None, _ABOUT_TEXT)
    path: str | None = option(None, "In place of a body: a Parquet file or folder under one of the operator's roots.")

    def check(self) -> None:
        if len(self.name or "") > LONGEST_NAME:
            raise OptionError("invalid_option", f"name must have at most {LONGEST_NAME} characters")


@dataclass(frozen=True)
class AppendOptions(Options):
    text: list[str] | None = option(None, _ABOUT_TEXT)
    expected_row_count: int | None = option(None, "Add nothing unless the data set has this many rows.", ge=0)


@with_options(UploadOptions, FileOptions)
class UploadRequest(Rows):
    body_limit = "max_dataset_bytes"


@with_options(AppendOptions, FileOptions)
class AppendRequest(Rows):
    body_limit = "max_dataset_bytes"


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
