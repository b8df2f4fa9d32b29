"""From a call to its data and its checked options, wherever each was sent."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from betahat.api.messages import Call
from betahat.api.multipart import split_form
from betahat.api.schemas.requests import PREDICT, FileOptions, ModelOption, RequestSchema
from betahat.api.text_options import given_twice, query_pairs, typed_options
from betahat.formats import ReadLimits, ReadOptions, Source, find_frame, read
from betahat.operations.data import Data
from betahat_models.errors import DataError, OptionError, counted, quote
from betahat_models.options import Options
from betahat_models.options.base import conflict, describe, unknown_option
from betahat_models.tables import Table, cell_text

T = TypeVar("T", bound=Options)

_READING = [name for name in FileOptions.annotations() if name != "feature_names"]
_AS_FOUND = {predicting: ReadOptions(predicting=predicting) for predicting in (False, True)}


@dataclass(frozen=True)
class Decoded:
    given: dict[str, Any]
    data: Data
    file: Source

    @property
    def model(self) -> str | None:
        return self.given.get("model")

    def options(self, kind: type[T]) -> T:
        return kind.of({name: value for name, value in self.given.items() if name in kind.annotations()})


def decode(call: Call, schema: RequestSchema, limits: ReadLimits) -> Decoded:
    source, fields = split_form(call.body, call.content_type)
    pairs = query_pairs(call.query) + fields
    # Checked before the data is read, so that a slip in an option is not paid for with a long wait.
    given = _checked(typed_options(pairs, schema), schema) if pairs else {}
    is_empty = not (source.stat().st_size if isinstance(source, Path) else source)
    reading = _read_options(given, predicting=schema is PREDICT)
    content = {} if is_empty or not schema.data else read(source, reading, limits)
    if isinstance(content, Table) or _is_one_record(content, schema):
        content = {"X": content if isinstance(content, Table) else [content]}
    elif "rows" not in content and "X" not in content:
        # Dates and numbers in the table follow the options beside it too.
        beside = _checked({name: content[name] for name in _READING if isinstance(content.get(name), str)}, schema)
        content = find_frame(content, schema.annotations, _read_options(given | beside).notation, limits)
    sent = _checked(dict(content), schema)
    table = _table(sent.pop("rows", None), sent.pop("X", None), _merged(given, sent), limits)
    given = _merged(typed_options(pairs, schema, table), sent) if pairs else sent
    logits = (
        None if isinstance(given.get("logits"), bool) and "logits" in schema.annotations else given.pop("logits", None)
    )
    return Decoded(given, Data(table, given.pop("y", None), given.pop("probabilities", None), logits), source)


def _is_one_record(content: dict[str, Any], schema: RequestSchema) -> bool:
    """A JSON Lines file of one line is an object too: one with no data, no options and nothing nested."""
    if not content or any(name in content for name in ("rows", "X", *ModelOption.annotations())):
        return False
    flat = not any(isinstance(value, list | dict | np.ndarray) for value in content.values())
    return flat and not all(name in schema.annotations or name in schema.data for name in content)


def _checked(options: dict[str, Any], schema: RequestSchema) -> dict[str, Any]:
    """Without the nulls, which stand for defaults."""
    for name, value in options.items():
        if isinstance(value, np.ndarray) and name not in schema.data:
            options[name] = value.tolist()
    try:
        schema.model.model_validate(options)
    except ValidationError as error:
        # Pydantic's own words repeat the input, and come once for each member of a union.
        name = str(error.errors(include_input=False, include_url=False)[0]["loc"][0])
        if name not in schema.annotations:
            raise _unknown_key(name, options, schema) from None
        detail = f"{name} must be {describe(schema.annotations[name])}, not {quote(options[name])}"
        raise OptionError("invalid_option", detail) from None
    return {name: value for name, value in options.items() if value is not None}


def _unknown_key(name: str, sent: dict[str, Any], schema: RequestSchema) -> OptionError:
    error = unknown_option(name, [*schema.annotations, *schema.data])
    if not isinstance(sent.get(name), list | dict) or any(key in sent for key in schema.data if key != "y"):
        return error
    return OptionError("unknown_option", f"{error}. Data goes in rows, as records, or in X, as lists")


def _merged(from_text: dict[str, Any], from_body: dict[str, Any]) -> dict[str, Any]:
    def spelling(value: Any) -> Any:
        values = value if isinstance(value, list) else [value]
        return [cell_text(item) for item in values]

    for name in from_text.keys() & from_body.keys():
        if spelling(from_text[name]) != spelling(from_body[name]):
            raise given_twice(name, from_text[name], from_body[name])
    return from_text | from_body


def _read_options(given: dict[str, Any], predicting: bool = False) -> ReadOptions:
    chosen = {name: given[name] for name in _READING if name in given}
    return ReadOptions(**chosen, predicting=predicting) if chosen else _AS_FOUND[predicting]


def _table(rows: Any, matrix: Any, given: dict[str, Any], limits: ReadLimits) -> Table | None:
    if rows is not None and matrix is not None:
        raise conflict("rows and X are two ways to send the data; use one")
    data, names = matrix if rows is None else rows, given.get("feature_names")
    if data is None:
        return None
    if not isinstance(data, list | np.ndarray | Table):
        raise DataError(
            "shape_mismatch", f"{'X' if rows is None else 'rows'} must be a list, with an entry for each row"
        )
    table = Table.of(data, None if isinstance(data, Table) else names, _read_options(given).notation)
    limits.check_columns(len(table.names))
    if names is None or table.names == tuple(names) or not table.row_count:
        return table
    if table.named:
        raise conflict("feature_names is for rows with no names, and these have their own")
    if len(set(names)) != len(names) or len(names) != len(table.names):
        detail = f"feature_names must name each of {counted(len(table.names), 'column')} once"
        raise DataError("shape_mismatch", detail)
    return replace(table, names=tuple(names), named=True)
