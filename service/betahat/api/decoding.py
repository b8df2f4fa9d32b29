"""From a call to its data and its checked options, wherever each was sent."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from pydantic import ValidationError

from betahat.api.messages import Call
from betahat.api.multipart import is_form, read_form
from betahat.api.remembering import LONGEST_TEXT, MOST_KEPT, remembering
from betahat.api.schemas.datasets import LONGEST_NAME, UPLOAD
from betahat.api.schemas.requests import PREDICT, FileOptions, ModelOption, RequestSchema
from betahat.api.text_options import given_twice, query_pairs, typed_options
from betahat.formats import LargeFile, ReadLimits, ReadOptions, Source, find_frame, read
from betahat.formats.options import given_names
from betahat.operations.data import Data
from betahat.operations.datasets import ID, StoredRows
from betahat_models.core.errors import DataError, OptionError, quote
from betahat_models.options import Options
from betahat_models.options.base import conflict, describe
from betahat_models.tables import Column, Table, cell_text
from betahat_models.tables.shapes import PackedRows

T = TypeVar("T", bound=Options)

Pairs: TypeAlias = list[tuple[str, str]]
Opener: TypeAlias = Callable[[str], StoredRows]
Reader: TypeAlias = Callable[[Source, ReadOptions, ReadLimits], LargeFile | Table | dict[str, Any]]

_READING = frozenset(FileOptions.annotations()) - {"feature_names"}
_LIKELY_COLUMNS = {"dataset", "name", "path", "text"}
"""In an object with no `rows` or `X`, a list under one of these names is a column rather than that option."""
_AS_FOUND = {predicting: ReadOptions(predicting=predicting) for predicting in (False, True)}


class Decoded(NamedTuple):
    given: dict[str, Any]
    data: Data
    file: Source
    large: LargeFile | None = None
    """The rows, where they are left in their file."""

    @property
    def reading(self) -> dict[str, Any]:
        """The options for reading a file that were given."""
        return _file_options(self.given)

    @property
    def model(self) -> str | None:
        return self.given.get("model")

    def options(self, kind: type[T]) -> T:
        options: T = _options_of(kind, self.given)
        return options


@remembering
def _options_of(kind: Any, given: dict[str, Any]) -> Any:
    return kind.of({name: value for name, value in given.items() if name in kind.annotations()})


def decode(
    call: Call, schema: RequestSchema, limits: ReadLimits, opener: Opener | None = None, reader: Reader = read
) -> Decoded:
    """With no `opener`, a data set is left as an option."""
    source, fields, file_name = (
        read_form(call.body, call.content_type) if is_form(call.content_type) else (call.body, None, None)
    )
    # Checked before the data is read, so that a slip in an option is not paid for with a long wait.
    if fields or len(call.query) > LONGEST_TEXT:
        pairs, given = _from_text(call.query, schema, fields)
    else:
        pairs, given = _from_short_query(call.query, schema) if call.query else ([], {})
    if file_name and schema is UPLOAD and "name" not in given:
        pairs, given = [*pairs, ("name", file_name[:LONGEST_NAME])], given | {"name": file_name[:LONGEST_NAME]}
    is_empty = not (source if isinstance(source, bytes) else source.stat().st_size)
    reading = _read_options(given, predicting=schema is PREDICT)
    content = {} if is_empty or not schema.data else reader(source, reading, limits)
    if not isinstance(content, (dict, Table)):
        return Decoded(given, Data(), source, content)
    if isinstance(content, Table):
        content = {"X": content}
    elif "rows" not in content and "X" not in content:
        content = _with_table(content, schema, given, limits)
    sent = checked(content, schema)
    rows, matrix = sent.pop("rows", None), sent.pop("X", None)
    merged = _merged(given, sent) if given else sent
    table = _table(rows, matrix, merged, limits)
    stored = None if opener is None or "dataset" not in merged else _stored(opener, merged, table)
    if pairs and any("," in text for _, text in pairs):
        # The names tell a list from a column with a comma in its name.
        named = table if stored is None else stored.header()
        merged = _merged(typed_options(pairs, schema, named), sent)
    is_option = isinstance(merged.get("logits"), bool) and "logits" in schema.annotations
    logits = None if is_option else merged.pop("logits", None)
    data = Data(table, merged.pop("y", None), merged.pop("probabilities", None), logits, stored)
    return Decoded(merged, data, source)


def _stored(opener: Opener, given: dict[str, Any], table: Table | None) -> StoredRows:
    if table is not None:
        raise conflict("dataset stands for the rows, and rows were sent too; use one")
    return opener(given["dataset"]).read_with(_file_options(given))


def _file_options(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in FileOptions.annotations() if name in given}


def _from_text(query: bytes, schema: RequestSchema, fields: Pairs | None = None) -> tuple[Pairs, dict[str, Any]]:
    pairs = query_pairs(query) + (fields or [])
    return pairs, checked(typed_options(pairs, schema), schema)


_from_short_query = functools.lru_cache(MOST_KEPT)(_from_text)


def _with_table(
    content: dict[str, Any], schema: RequestSchema, given: dict[str, Any], limits: ReadLimits
) -> dict[str, Any]:
    """An object with neither `rows` nor `X` may itself be the table."""
    if _is_one_record(content, schema):
        return {"X": [content]}
    # Dates and numbers in the table follow the options beside it too.
    beside = checked({name: content[name] for name in _READING if isinstance(content.get(name), str)}, schema)
    options = schema.annotations.keys() - _LIKELY_COLUMNS
    return find_frame(content, options, _read_options(given | beside).notation, limits)


def _is_one_record(content: dict[str, Any], schema: RequestSchema) -> bool:
    """A JSON Lines file of one line is an object too: one with no data, no options and nothing nested."""
    if not content or any(name in content for name in ModelOption.annotations()):
        return False
    if "dataset" in schema.annotations and isinstance(named := content.get("dataset"), str) and ID.fullmatch(named):
        return False
    flat = not any(isinstance(value, list | dict | np.ndarray) for value in content.values())
    return flat and not all(name in schema.annotations or name in schema.data for name in content)


def checked(sent: dict[str, Any], schema: RequestSchema) -> dict[str, Any]:
    """A copy without the nulls, which stand for defaults. Data is left for its table to check."""
    options, data = {}, {}
    for name, value in sent.items():
        if name not in schema.data:
            options[name] = value.tolist() if isinstance(value, np.ndarray) else value
        elif value is not None:
            data[name] = value
    try:
        return _validated(schema, options) | data
    except ValidationError as error:
        # Pydantic's own words repeat the input, and come once for each member of a union.
        name = str(error.errors(include_input=False, include_url=False)[0]["loc"][0])
        if name not in schema.annotations:
            raise _unknown_key(name, sent | options, schema) from None
        detail = f"{name} must be {describe(schema.annotations[name])}, not {quote(options[name])}"
        raise OptionError("invalid_option", detail) from None


@remembering
def _validated(schema: RequestSchema, options: dict[str, Any]) -> dict[str, Any]:
    if options:  # A schema's model is built when it is first needed.
        schema.model.model_validate(options)
    return {name: value for name, value in options.items() if value is not None}


def _unknown_key(name: str, sent: dict[str, Any], schema: RequestSchema) -> OptionError:
    error = schema.unknown(name, [*schema.annotations, *schema.data])
    has_data = any(key in sent for key in schema.data if key != "y")
    if has_data or name in dict(schema.hints) or not isinstance(sent.get(name), list | dict):
        return error
    return OptionError("unknown_option", f"{error}. Data goes in rows, as records, or in X, as lists")


def _merged(from_text: dict[str, Any], from_body: dict[str, Any]) -> dict[str, Any]:
    for name, value in from_text.items():
        if name in from_body and _spelling(value) != _spelling(from_body[name]):
            raise given_twice(name, value, from_body[name])
    return from_text | from_body


def _spelling(value: Any) -> list[str]:
    return [cell_text(item) for item in (value if isinstance(value, list) else [value])]


def _read_options(given: dict[str, Any], predicting: bool = False) -> ReadOptions:
    if _READING.isdisjoint(given):
        return _AS_FOUND[predicting]
    return ReadOptions(**{name: given[name] for name in _READING if name in given}, predicting=predicting)


def _table(rows: Any, matrix: Any, given: dict[str, Any], limits: ReadLimits) -> Table | None:
    if rows is not None and matrix is not None:
        raise conflict("rows and X are two ways to send the data; use one")
    data, names = matrix if rows is None else rows, given.get("feature_names")
    if data is None:
        return None
    if not isinstance(data, (list, np.ndarray, Table, PackedRows)):
        raise DataError(
            "shape_mismatch", f"{'X' if rows is None else 'rows'} must be a list, with an entry for each row"
        )
    table = Table.of(data, None if isinstance(data, Table) else names, _read_options(given).notation)
    limits.check_columns(len(table.names))
    if names is None or table.names == tuple(names) or not table.row_count:
        return table
    return _renamed(table, given_names(names, table.names, table.named))


def _renamed(table: Table, names: tuple[str, ...]) -> Table:
    def column(index: int) -> Column:
        (made := table.column(index)).name = names[index]
        return made

    return replace(table, names=names, column=column, named=True)
