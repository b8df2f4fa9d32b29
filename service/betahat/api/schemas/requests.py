"""The bodies of requests. Their options may also come in the query or in a form."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from betahat.api.schemas.base import RequestModel, with_options
from betahat_models.core.declared import Options, option
from betahat_models.core.errors import OptionError
from betahat_models.model.short_form import EquationOptions
from betahat_models.options import (
    CalibrationOptions,
    CompareOptions,
    EvaluateOptions,
    FitOptions,
    OutcomeOptions,
    PredictOptions,
    RecalibrateOptions,
    RepairOptions,
)

Value: TypeAlias = float | int | str | bool | None
"""One cell. Pydantic tries the members in turn, so the commonest comes first."""
Record: TypeAlias = dict[str, Value]
Vector: TypeAlias = list[Value]
# The document shows the plain forms. The others are read too, such as records in `X`, or a number sent as text.
Outputs: TypeAlias = list[float] | list[list[float]] | list[str] | SkipJsonSchema[Vector | list[Vector] | str]

ABOUT_MODEL = "`name`, or for a stored model also `name:3`, `name@alias` or `name@latest`. By default, `default`."
LONGEST_NAME = 255
_ABOUT_TEXT = "Columns to keep as they are written, even where they look like numbers."


@dataclass(frozen=True)
class ModelOption(Options):
    model: str | None = option(None, ABOUT_MODEL)


@dataclass(frozen=True)
class ModelsOption(Options):
    models: list[str] | None = option(
        None, "Two or more versions, such as `risk@production,risk:3`. The others are set against the first."
    )


@dataclass(frozen=True)
class FileOptions(Options):
    feature_names: list[str] | None = option(None, "Names for the columns of `X`, or of a file that has none.")
    delimiter: str | None = option(None, "What separates cells: one sign, or tab, comma, semicolon, pipe or space.")
    decimal: Literal[".", ","] | None = option(None, "The decimal sign.")
    encoding: str | None = option(None, "The text encoding, such as windows-1252.")
    header: bool | int | None = option(None, "False for no header, true for the first row, or its line from 1.")
    date_format: str | None = option(None, "How dates are written, such as %d/%m/%Y.")
    bad_cells: Literal["error", "gap"] | None = option(
        None, "`gap` reads a cell such as 4O among numbers as a gap, and lists the rows. By default it is an error."
    )
    sheet: str | None = option(None, "The worksheet to read.")
    quoting: Literal["double", "backslash", "none"] | None = option(None, "How a quote within a cell is written.")


@dataclass(frozen=True)
class DatasetOption(Options):
    dataset: str | None = option(None, "The id of a data set, which stands for the rows.")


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


class Rows(RequestModel):
    rows: list[Record] | SkipJsonSchema[list[Vector]] | None = Field(
        None, description="Rows whose values are matched to features by name."
    )
    X: list[Vector] | SkipJsonSchema[list[Record]] | None = Field(
        None, description="Rows whose values are matched by position, or by `feature_names`."
    )
    y: Vector | list[list[float]] | SkipJsonSchema[list[Vector]] | None = Field(
        None, description="The true value of each row, or one-hot or soft rows."
    )


class RowsOrOutputs(Rows):
    probabilities: Outputs | None = Field(
        None,
        description="Another model's probabilities, flat for the positive class; with a file, their columns' names.",
    )
    logits: Outputs | None = Field(None, description="As `probabilities`, before the sigmoid or softmax.")


@with_options(ModelOption, FitOptions, DatasetOption, FileOptions)
class FitRequest(Rows):
    body_limit = "max_fit_bytes"


@with_options(ModelOption, PredictOptions, DatasetOption, FileOptions)
class PredictRequest(RowsOrOutputs):
    hints = {"ids": "put each row's id in a column, and name that with id_column"}  # noqa: RUF012

    logits: bool | Outputs | None = Field(  # type: ignore[assignment]
        None, description="True adds the scores from which the probabilities come. A list is the input of a calibrator."
    )


@with_options(ModelOption, EvaluateOptions, DatasetOption, FileOptions)
class EvaluateRequest(RowsOrOutputs):
    pass


@with_options(ModelsOption, CompareOptions, DatasetOption, FileOptions)
class CompareRequest(RowsOrOutputs):
    hints = {"model": "name two or more versions with models, as in models=risk:1,risk:2"}  # noqa: RUF012


@with_options(ModelOption, CalibrationOptions, DatasetOption, FileOptions)
class CalibrationRequest(RowsOrOutputs):
    pass


@with_options(RecalibrateOptions, DatasetOption, FileOptions)
class RecalibrateRequest(RowsOrOutputs):
    body_limit = "max_fit_bytes"


@with_options(ModelOption, RepairOptions, DatasetOption, FileOptions)
class CalibratorRequest(RowsOrOutputs):
    body_limit = "max_fit_bytes"


@with_options(ModelOption, OutcomeOptions, DatasetOption, FileOptions)
class OutcomesRequest(Rows):
    hints = {"outcomes": "send the true values as y, beside ids; or as rows, with id_column and target"}  # noqa: RUF012


@with_options(EquationOptions, FileOptions)
class EquationRequest(Rows):
    """The short form. The body may also be the whole equation, as it was exported; or a table, in any format."""

    is_previewed = False
    body_only = ("coefficients", "points")

    coefficients: dict[str, Any] | list[Record] | None = Field(
        None, description="A number for each term; with a score for each class, a list or a mapping of them."
    )
    points: dict[str, float] | list[Record] | None = Field(None, description="A scorecard's, in their place.")


class ArtifactRequest(RequestModel):
    """The body is a model's file, and there are no options."""

    body_limit = "max_fit_bytes"


@with_options(UploadOptions, FileOptions)
class UploadRequest(Rows):
    body_limit = "max_dataset_bytes"


@with_options(AppendOptions, FileOptions)
class AppendRequest(Rows):
    body_limit = "max_dataset_bytes"


class ChangeRequest(RequestModel):
    expected_version: int | None = Field(
        None, ge=0, lt=10**9, description="Refuse unless it is at this version now, or with 0, is not set."
    )


class RollbackRequest(ChangeRequest):
    version: int | None = Field(
        None, ge=1, lt=10**9, description="Refuse unless it returns to this version. A repeat then changes nothing."
    )


class ShadowRequest(ChangeRequest):
    version: int | None = Field(None, ge=1, lt=10**9, description="The version to try out. It must be given.")


class AliasRequest(ChangeRequest):
    version: int | None = Field(None, ge=1, lt=10**9, description="The version to point at. It must be given.")
