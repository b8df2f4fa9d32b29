"""Options as callers send them: typing the text of a query or a form, and wording Pydantic's refusals."""

import math
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from betahat.api.schemas.base import RequestModel
from betahat.formats import UnreadableError
from betahat_models.core.declared import alternatives, conflict, describe
from betahat_models.core.errors import OptionError, quote
from betahat_models.tables import Table, as_labels, cell_text

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_OUTPUTS = ("probabilities", "logits")
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def query_pairs(query: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query.decode(), keep_blank_values=True, errors="strict") if query else []
    except UnicodeDecodeError as error:
        raise UnreadableError("unreadable", "the query is not UTF-8") from error


def typed_options(
    pairs: Iterable[tuple[str, str]], schema: type[RequestModel], table: Table | None = None
) -> dict[str, Any]:
    """Give text the types that JSON would. What cannot be converted stays text, for the schema to refuse.

    A field that is left empty counts as not given.
    """
    types, data = schema.option_types(), schema.data_fields()
    texts: dict[str, list[str]] = {}
    for name, text in pairs:
        if name not in types and not (name in data and name in _OUTPUTS):
            if name in data:
                raise OptionError("invalid_option", f"{name} is data, which goes in a JSON body or a file")
            raise schema.unknown(name, types)
        if text or name == "missing_values":  # There, no value is the empty list.
            texts.setdefault(name, []).append(text)
        elif types.get(name) is bool:
            raise OptionError("invalid_option", f"{name} needs a value: write {name}=true")
    return {name: _typed(name, given, types.get(name), table) for name, given in texts.items()}


def merged_options(from_text: dict[str, Any], from_body: dict[str, Any]) -> dict[str, Any]:
    """Join the options of the query or form with those of the body, which must agree where both give one."""
    for name, value in from_text.items():
        if name in from_body and _spelling(value) != _spelling(from_body[name]):
            raise _given_twice(name, value, from_body[name])
    return from_text | from_body


def option_error(schema: type[RequestModel], name: str, value: Any, errors: Sequence[Mapping[str, Any]]) -> OptionError:
    """Word the refusal of an option. Pydantic's `errors` repeat the input, and come once for each member of a union."""
    types = schema.option_types()
    if name not in types:
        return schema.unknown(name, [*types, *schema.data_fields()])
    wanted = broken_bound(errors) or describe(types[name])
    return OptionError("invalid_option", f"{name} must be {wanted}, not {quote(value)}")


def broken_bound(errors: Sequence[Mapping[str, Any]]) -> str | None:
    """Word the bound that Pydantic found a number to be past."""
    contexts = (item for error in errors for item in error.get("ctx", {}).items())
    return next((f"{_BOUNDS[kind]} {bound:g}" for kind, bound in contexts if kind in _BOUNDS), None)


def _spelling(value: Any) -> list[str]:
    return [cell_text(item) for item in (value if isinstance(value, list) else [value])]


def _typed(name: str, texts: list[str], annotation: Any, table: Table | None) -> Any:
    if name in _OUTPUTS and not (annotation is bool and texts[0].lower() in _TRUTHS):
        return _items(texts, table)
    kinds = alternatives(annotation)
    if list[str] in kinds:
        items = _items(texts, table)
        return items[0] if str in kinds and len(items) == 1 else items
    if str not in kinds and any(typing.get_origin(kind) is list for kind in kinds):
        labels = as_labels(_items(texts, None))
        return labels[0] if float in kinds and len(labels) == 1 else labels
    values = [_scalar(text, kinds) for text in texts]
    if (other := next((value for value in values if value != values[0]), None)) is not None:
        raise _given_twice(name, values[0], other)
    return values[0]


def _given_twice(name: str, first: object, second: object) -> OptionError:
    return conflict(f"{name} is given twice, as {quote(first)} and as {quote(second)}")


def _items(texts: list[str], table: Table | None) -> list[str]:
    """Split texts at their commas, except in the name of a column that is there."""
    whole = () if table is None else table.names
    return [item.strip() for text in texts for item in ([text] if text in whole else text.split(",")) if item.strip()]


def _scalar(text: str, kinds: tuple[Any, ...]) -> Any:
    if str in kinds:
        return text
    for kind in (int, float):
        with suppress(ValueError):
            if kind in kinds and text.isascii() and "_" not in text and math.isfinite(float(text)):
                return kind(text)
    return _TRUTHS.get(text.lower(), text) if bool in kinds else text
