"""What each route takes. Its schema is built from the dataclasses that declare its options."""

import typing
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, create_model

from betahat_models.core.errors import OptionError, quote
from betahat_models.options import (
    CalibrationOptions,
    EvaluateOptions,
    FitOptions,
    Options,
    PredictOptions,
    RecalibrateOptions,
    RepairOptions,
    StoredCalibrationOptions,
)
from betahat_models.options.base import option, unknown_option
from betahat_models.tables import Cell

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}

# A table checks its own cells, far faster, and can name the row and column at fault.
_DATA: dict[str, tuple[Any, str]] = {
    "rows": (list[dict[str, Cell | None]], "Rows whose values are matched to features by name."),
    "X": (list[list[Cell | None]], "Rows whose values are matched by position, or by `feature_names`."),
    "y": (list[Cell | None] | list[list[float]], "The true value of each row, or one-hot or soft rows."),
    "probabilities": (
        list[float] | list[list[float]] | list[str],
        "Another model's probabilities, flat for the positive class; with a file, the names of their columns.",
    ),
    "logits": (
        list[float] | list[list[float]] | list[str],
        "As `probabilities`, before the sigmoid or softmax.",
    ),
}


@dataclass(frozen=True)
class ModelOption(Options):
    model: str | None = option(
        None, "`name`, or for a stored model also `name:3`, `name@alias` or `name@latest`. By default, `default`."
    )


@dataclass(frozen=True)
class FileOptions(Options):
    feature_names: list[str] | None = option(None, "Names for the columns of `X`, or of a file that has none.")
    delimiter: str | None = option(None, "What separates cells: one sign, or tab, comma, semicolon, pipe or space.")
    decimal: Literal[".", ","] | None = option(None, "The decimal sign.")
    encoding: str | None = option(None, "The text encoding, such as windows-1252.")
    header: bool | int | None = option(None, "False for no header, true for the first row, or its line from 1.")
    date_format: str | None = option(None, "How dates are written, such as %d/%m/%Y.")
    sheet: str | None = option(None, "The worksheet to read.")


@dataclass(frozen=True)
class DatasetOption(Options):
    dataset: str | None = option(None, "The id of a data set, which stands for the rows.")


@dataclass(frozen=True)
class PageOptions(Options):
    limit: int = option(100, "The most entries on a page.", ge=1, le=1000)
    offset: int = option(0, "How many entries to skip.", ge=0, le=10**9)


@dataclass(frozen=True)
class RequestSchema:
    name: str
    groups: tuple[type[Options], ...] = ()
    data: tuple[str, ...] = ()
    hints: tuple[tuple[str, str], ...] = ()
    """Keys that callers expect to exist, each with what to send instead."""

    def unknown(self, name: str, known: typing.Iterable[str]) -> OptionError:
        if (hint := dict(self.hints).get(name)) is None:
            return unknown_option(name, known)
        return OptionError("unknown_option", f"there is no option {quote(name)}; {hint}")

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """The type of each option."""
        return {name: kind for group in self.groups for name, kind in group.annotations().items()}

    @cached_property
    def model(self) -> type[BaseModel]:
        """Strict, since a lax float takes `true`, `"3"` and NaN. Null stands for an option's default."""
        declared: dict[str, Any] = {}
        for field in (field for group in self.groups for field in fields(group)):
            bounds = {_BOUNDS[kind]: bound for kind, bound in field.metadata["bounds"].items()}
            described = Field(field.default, description=field.metadata["about"], json_schema_extra=bounds or None)
            declared[field.name] = (self.annotations[field.name] | None, described)
        for name in self.data:
            kind, about = _DATA[name]
            if name in declared:  # When predicting, `logits` is an option too.
                kind, about = (
                    kind | bool,
                    f"{declared[name][1].description} Or, as a list, the input of a calibrator.",
                )
            declared[name] = (typing.Annotated[kind | None, SkipValidation], Field(None, description=about))
        config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())
        return create_model(self.name, __config__=config, **declared)


_ROWS, _OUTPUTS = ("rows", "X"), ("probabilities", "logits")
_LABELLED = (*_ROWS, "y", *_OUTPUTS)

ROW_OPTIONS = (DatasetOption, FileOptions)
"""Of any route that takes rows."""

NOTHING = RequestSchema("NoOptions")
PAGE = RequestSchema("Page", (PageOptions,))
FIT = RequestSchema("FitRequest", (ModelOption, FitOptions, *ROW_OPTIONS), (*_ROWS, "y"))
PREDICT = RequestSchema(
    "PredictRequest",
    (ModelOption, PredictOptions, *ROW_OPTIONS),
    _LABELLED,
    (("ids", "put each row's id in a column, and name that with id_column"),),
)
EVALUATE = RequestSchema("EvaluateRequest", (ModelOption, EvaluateOptions, *ROW_OPTIONS), _LABELLED)
STORED_CALIBRATION = RequestSchema("StoredCalibrationRequest", (ModelOption, StoredCalibrationOptions))
PLOT = RequestSchema("PlotRequest", (StoredCalibrationOptions,))
CALIBRATION = RequestSchema("CalibrationRequest", (ModelOption, CalibrationOptions, *ROW_OPTIONS), _LABELLED)
RECALIBRATE = RequestSchema("RecalibrateRequest", (RecalibrateOptions, *ROW_OPTIONS), _LABELLED)
CALIBRATOR = RequestSchema("CalibratorRequest", (ModelOption, RepairOptions, *ROW_OPTIONS), _LABELLED)
