"""From a call to its rows and its validated options, wherever each was sent.

Pydantic validates every option, and the whole of a small JSON body. Its pass over every cell of a large one would cost
five times the rest of a prediction, so a `Table` checks those by column, as it does files.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import orjson
from pydantic import ValidationError

from betahat.api.bodies import IN_MEMORY_BYTES, Call, read_form
from betahat.api.options import broken_bound, merged_options, option_error, query_pairs, typed_options
from betahat.api.schemas.base import RequestModel, options_of
from betahat.api.schemas.requests import (
    LONGEST_NAME,
    EvaluateRequest,
    FileOptions,
    FitRequest,
    PredictRequest,
    UploadRequest,
)
from betahat.formats import (
    LargeFile,
    ReadLimits,
    ReadOptions,
    Source,
    UnreadableError,
    find_frame,
    given_names,
    read,
    words_read_as_data,
)
from betahat.operations.access import Scope, check_scopes
from betahat.operations.data import Data
from betahat.operations.datasets import ID, StoredRows, open_rows
from betahat.operations.provenance import Sent, hash_of
from betahat.operations.registry import NotLoadedError
from betahat.operations.service import Service
from betahat_models.core.dataset import meanwhile
from betahat_models.core.declared import Options, conflict
from betahat_models.core.errors import DataError, OptionError
from betahat_models.tables import Column, Table, fold

T = TypeVar("T", bound=Options)

Reader: TypeAlias = Callable[[Source, ReadOptions, ReadLimits], LargeFile | Table | dict[str, Any]]

SMALL_BYTES = 2**14
"""Pydantic validates every cell of a JSON body up to this size."""

_REMEMBERED_BYTES = 512
"""Callers send the same short query again and again, so what it stands for is kept."""
_READING = frozenset(FileOptions.annotations()) - {"feature_names"}
_LIKELY_COLUMNS = {"dataset", "name", "path", "text"}
"""In an object with no `rows` or `X`, a list under one of these names is a column rather than that option."""
_AS_FOUND = {predicting: ReadOptions(predicting=predicting) for predicting in (False, True)}
_FROM_JSON = (list, dict, str, int, float)
"""Data of any other type, such as a matrix of plain numbers, has been checked by its reader."""


class Decoded(NamedTuple):
    given: dict[str, Any]
    """The options that the caller gave."""
    data: Data
    file: Source
    large: LargeFile | None = None
    """The rows, where they are left in their file."""
    hashing: Callable[[], str | None] | None = None

    @property
    def model(self) -> str | None:
        return self.given.get("model")

    @property
    def file_options(self) -> dict[str, Any]:
        return {name: self.given[name] for name in FileOptions.annotations() if name in self.given}

    @property
    def sent(self) -> Sent:
        return Sent(self.hashing or functools.partial(hash_of, self.file), self.given)

    def options(self, group: type[T]) -> T:
        return options_of(group, self.given)


def decode(
    service: Service, call: Call, schema: type[RequestModel], reader: Reader = read, as_preview: bool = False
) -> Decoded:
    """Read a call's options and rows, or open the data set that stands for them.

    A preview is the look at a job before it is accepted. It opens no data set, and leaves ranges for the job to refuse.
    """
    limits = read_limits(service, schema)
    source, fields, file_name = read_form(call.body, call.content_type)
    if file_name and schema is UploadRequest and not dict(query_pairs(call.query) + fields).get("name"):
        fields.append(("name", file_name[:LONGEST_NAME]))
    # Validated before the data is read, so that a slip in an option is not paid for with a long wait.
    read_text = _text_options if fields or len(call.query) > _REMEMBERED_BYTES else _remembered_text_options
    pairs, given = read_text(schema, call.query, tuple(fields), not as_preview)

    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    hashing = None
    if schema is FitRequest and size > IN_MEMORY_BYTES and not as_preview:  # It fills what reading and fitting leave.
        hashing = meanwhile(functools.partial(hash_of, source), service.threads)
    has_rows = size > 0 and schema.data_fields()
    content = reader(source, _read_options(given, schema is PredictRequest), limits) if has_rows else {}
    if isinstance(content, Table) and content.line and _are_names(service, schema, given, words_read_as_data(content)):
        content = reader(source, _read_options(given | {"header": content.line(0)}, schema is PredictRequest), limits)
    if isinstance(content, Table):
        content = {"X": content}
    elif not isinstance(content, dict):
        return Decoded(given, Data(), source, content)
    elif "rows" not in content and "X" not in content:
        content = _with_table(content, schema, given, limits)

    sent = validated(schema, content, with_cells=size <= SMALL_BYTES and not as_preview, with_ranges=not as_preview)
    rows, matrix = sent.pop("rows", None), sent.pop("X", None)
    given = merged_options(given, sent)
    table = _table(rows, matrix, given, limits)
    stored = None
    if not as_preview and "dataset" in given:
        stored = _open_dataset(service, call, Decoded(given, Data(table), source))
        if _are_names(service, schema, given, first_row := stored.words_read_as_data()):
            stored = stored.with_header(first_row)
    if pairs and any("," in text for _, text in pairs):
        # The columns' names tell a list from one name with a comma in it.
        given = merged_options(typed_options(pairs, schema, table if stored is None else stored.header()), sent)
    is_option = isinstance(given.get("logits"), bool) and "logits" in schema.option_types()
    logits = None if is_option else given.pop("logits", None)
    data = Data(table, given.pop("y", None), given.pop("probabilities", None), logits, stored)
    return Decoded(given, data, source, hashing=hashing)


def decode_options(call: Call, schema: type[RequestModel]) -> dict[str, Any]:
    """Read the options of a route that takes no rows, from the query, a form or a JSON body."""
    source, fields, _ = read_form(call.body, call.content_type)
    given = validated(schema, typed_options(query_pairs(call.query) + fields, schema))
    try:
        sent = orjson.loads(source or b"{}") if isinstance(source, bytes) else None
    except orjson.JSONDecodeError:
        sent = None
    if not isinstance(sent, dict):
        raise UnreadableError("unreadable", "the body must be a small JSON object of options")
    return merged_options(given, validated(schema, sent))


def read_limits(service: Service, schema: type[RequestModel]) -> ReadLimits:
    limits = service.predict_read_limits if schema.body_limit == "max_predict_bytes" else service.read_limits
    return replace(limits, threads=service.threads()) if callable(service.threads) else limits


def validated(
    schema: type[RequestModel], sent: dict[str, Any], with_cells: bool = False, with_ranges: bool = True
) -> dict[str, Any]:
    """Validate the options, and `with_cells` the data too. The copy that is returned has no nulls."""
    data_fields = schema.data_fields()
    fields, left_to_table = {}, {}
    for name, value in sent.items():
        if name not in data_fields:
            fields[name] = value.tolist() if isinstance(value, np.ndarray) else value
        elif with_cells and isinstance(value, _FROM_JSON):
            fields[name] = value
        else:
            left_to_table[name] = value
    try:
        if fields:
            schema.model_validate(fields)
    except ValidationError as error:
        errors: dict[str, list[Any]] = {}
        for each in error.errors(include_input=False, include_url=False):
            errors.setdefault(str(each["loc"][0]), []).append(each)
        for name in sorted(errors, key=lambda name: name in data_fields):
            if name in data_fields:
                _refuse_data(name, sent)
            elif with_ranges or broken_bound(errors[name]) is None:
                raise _option_error(schema, name, fields | left_to_table, errors[name]) from None
    return {name: value for name, value in (fields | left_to_table).items() if value is not None}


def _text_options(
    schema: type[RequestModel], query: bytes, fields: tuple[tuple[str, str], ...], with_ranges: bool
) -> tuple[list[tuple[str, str]], dict[str, Any]]:
    """Read the options of a query and a form, as they were sent and as validated."""
    pairs = [*query_pairs(query), *fields]
    return pairs, validated(schema, typed_options(pairs, schema), with_ranges=with_ranges)


_remembered_text_options = functools.lru_cache(256)(_text_options)


def _option_error(schema: type[RequestModel], name: str, sent: dict[str, Any], errors: list[Any]) -> OptionError:
    error = option_error(schema, name, sent[name], errors)
    lacks_data = schema.data_fields() and not any(key in sent for key in schema.data_fields() if key != "y")
    may_be_data = error.code == "unknown_option" and name not in schema.hints and isinstance(sent[name], list | dict)
    if lacks_data and may_be_data:
        return OptionError("unknown_option", f"{error}. Data goes in rows, as records, or in X, as lists")
    return error


def _refuse_data(name: str, sent: dict[str, Any]) -> None:
    """Refuse a field that Pydantic found wrong, in a table's words, so that they are the same at any size.

    A list or an object in a column that can be passed over is let through. It is refused if the column is used.
    """
    cells = sent[name]
    if isinstance(cells, list):
        is_rows = name in ("rows", "X")
        table = Table.of(cells if is_rows or isinstance(cells[0], list) else {name: cells})
        if is_rows and (table.named or not sent.keys().isdisjoint(("feature_names", "features", "exclude"))):
            return
        for index in range(len(table.names)):
            table.column(index).verbatim()
    raise _not_a_list(name)


def _not_a_list(name: str) -> DataError:
    return DataError("shape_mismatch", f"{name} must be a list, with an entry for each row")


def _are_names(service: Service, schema: type[RequestModel], given: dict[str, Any], first_row: list[str]) -> bool:
    """Whether a first row that was guessed to be data names the call's target, or the columns of its model."""
    if not (words := set(map(fold, first_row))):
        return False
    if "target" in given:
        return fold(given["target"]) in words
    scorer = service.model(given.get("model")).state.scorer if schema in (PredictRequest, EvaluateRequest) else None
    names = {fold(feature.name) for feature in scorer.design.schema.inputs} if scorer else set()
    return bool(names) and names <= words


def _open_dataset(service: Service, call: Call, request: Decoded) -> StoredRows:
    if request.data.table is not None:
        raise conflict("dataset stands for the rows, and rows were sent too; use one")
    if call.scopes is not None:
        check_scopes(call.scopes, (Scope.FIT,), "using a data set")
    if not service.may_wait:
        raise NotLoadedError
    return open_rows(service, request.given["dataset"]).read_with(request.file_options)


def _with_table(
    content: dict[str, Any], schema: type[RequestModel], given: dict[str, Any], limits: ReadLimits
) -> dict[str, Any]:
    """Find the table in an object that has neither `rows` nor `X`, which may itself be one."""
    if _is_one_record(content, schema):
        return {"X": [content]}
    # Dates and numbers in the table follow the options beside it too.
    beside = validated(schema, {name: content[name] for name in _READING if isinstance(content.get(name), str)})
    options = schema.option_types().keys() - _LIKELY_COLUMNS
    return find_frame(content, options, _read_options(given | beside).notation, limits)


def _is_one_record(content: dict[str, Any], schema: type[RequestModel]) -> bool:
    """Whether an object is a JSON Lines file of one line: one with no data, no options and nothing nested."""
    if not content or "model" in content:
        return False
    dataset = content.get("dataset")
    if "dataset" in schema.option_types() and isinstance(dataset, str) and ID.fullmatch(dataset):
        return False
    is_flat = not any(isinstance(value, list | dict | np.ndarray) for value in content.values())
    return is_flat and not content.keys() <= schema.model_fields.keys()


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
    if isinstance(data, _FROM_JSON) and not isinstance(data, list):
        raise _not_a_list("X" if rows is None else "rows")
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
