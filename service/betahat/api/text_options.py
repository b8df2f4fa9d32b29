"""Options from a query or a form, where everything is text, turned into the types that JSON would give."""

import math
import typing
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from betahat.api.schemas.requests import RequestSchema
from betahat.formats import UnreadableError
from betahat_models.core.errors import OptionError, quote
from betahat_models.options.base import alternatives, conflict
from betahat_models.tables import Table, as_labels

_TRUTHS = {
    "true": True,
    "false": False,
    "yes": True,
    "no": False,
    "on": True,
    "off": False,
    "1": True,
    "0": False,
}
_OUTPUTS = ("probabilities", "logits")


def query_pairs(query: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query.decode(), keep_blank_values=True, errors="strict") if query else []
    except UnicodeDecodeError as error:
        raise UnreadableError("unreadable", "the query is not UTF-8") from error


def typed_options(
    pairs: Iterable[tuple[str, str]], schema: RequestSchema, table: Table | None = None
) -> dict[str, Any]:
    """What cannot be converted stays text, for the schema to refuse. A field left empty is not given."""
    texts: dict[str, list[str]] = {}
    for name, text in pairs:
        if name not in schema.annotations and not (name in schema.data and name in _OUTPUTS):
            if name in schema.data:
                raise OptionError("invalid_option", f"{name} is data, which goes in a JSON body or a file")
            raise schema.unknown(name, schema.annotations)
        if text or name == "missing_values":  # There, no value is the empty list.
            texts.setdefault(name, []).append(text)
        elif schema.annotations.get(name) is bool:
            raise OptionError("invalid_option", f"{name} needs a value: write {name}=true")
    return {name: _typed(name, given, schema.annotations.get(name), table) for name, given in texts.items()}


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
        raise given_twice(name, values[0], other)
    return values[0]


def given_twice(name: str, first: object, second: object) -> OptionError:
    return conflict(f"{name} is given twice, as {quote(first)} and as {quote(second)}")


def _items(texts: list[str], table: Table | None) -> list[str]:
    """Commas separate items, except in the name of a column that is there."""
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
