"""JSON objects that are tables, as pandas writes them with `to_json` and `to_dict`."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from betahat.formats.options import ReadLimits
from betahat_models.core.errors import Notice
from betahat_models.tables import Notation, Table

_DATA_KEYS = ("rows", "probabilities", "logits")


def find_frame(
    content: dict[str, Any], options: Collection[str], notation: Notation, limits: ReadLimits
) -> dict[str, Any]:
    """The object with its table as `X`, if it clearly holds one. Its other keys are left as options."""
    if "X" in content or not content.keys().isdisjoint(_DATA_KEYS):
        return content
    nested = {name: value for name, value in content.items() if isinstance(value, list | dict)}
    limits.check_columns(0 if _are_numbers(nested) else len(nested))
    table = _described(nested, notation, limits) or _by_labels(nested, notation) or _by_lists(nested, options, notation)
    if table is None:
        return content
    return {name: value for name, value in content.items() if name not in nested} | {"X": table}


def _described(nested: dict[str, Any], notation: Notation, limits: ReadLimits) -> Table | None:
    """The orients `split` and `table`."""
    rows = nested.get("data")
    if not isinstance(rows, list):
        return None
    if nested.keys() - {"index"} == {"columns", "data"} and all(isinstance(row, list) for row in rows):
        names = nested["columns"]
        return Table.of(rows, names, notation) if isinstance(names, list) and _are_cells(names) else None
    schema = nested.get("schema")
    if len(nested) != 2 or not isinstance(schema, dict) or "fields" not in schema:
        return None
    table = Table.of(rows, notation=notation)
    limits.check_shape(table.row_count, len(table.names))
    if schema.get("primaryKey") != ["index"] or table.names[:1] != ("index",):
        return table
    notices = (*table.notices, Notice("index_dropped", 'column "index" was left out as row labels'))
    return replace(
        table,
        names=table.names[1:],
        column=lambda index: table.column(index + 1),
        matrix=None,
        gather=None,
        notices=notices,
    )


def _by_labels(nested: dict[str, Any], notation: Notation) -> Table | None:
    """The orients `columns` and `index`, which are told apart by where the row numbers are."""
    parts = list(nested.values())
    if not parts or not all(isinstance(part, dict) and part and part.keys() == parts[0].keys() for part in parts):
        return None
    if not all(_are_cells(part.values()) for part in parts):
        return None
    if not _are_numbers(parts[0]):
        if _are_numbers(nested):
            return Table.of(parts, notation=notation)
        if len(parts) == 1:  # One record under a wrong key
            return None
    return Table.of({name: [part[label] for label in parts[0]] for name, part in nested.items()}, notation=notation)


def _by_lists(nested: dict[str, Any], options: Collection[str], notation: Notation) -> Table | None:
    """A list for each column. One that is named like an option, or nearly like data, may be meant as that."""
    parts, unknown = list(nested.values()), nested.keys() - {"y"}
    if not unknown or any(name in options for name in nested):
        return None
    if not all(isinstance(part, list) and part and len(part) == len(parts[0]) and _are_cells(part) for part in parts):
        return None
    # Beside other columns, `weight` is a column. Alone, it is a slip.
    known = [*_DATA_KEYS, *(options if len(unknown) == 1 else ())]
    if any(get_close_matches(name[:100].lower(), known, n=1, cutoff=0.8) for name in unknown):
        return None
    return Table.of(nested, notation=notation)


def _are_cells(values: Iterable[Any]) -> bool:
    return {list, dict}.isdisjoint(map(type, values))


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(label.removeprefix("-").isdecimal() for label in labels)
