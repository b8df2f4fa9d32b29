"""The Arrow array in which a column is stored. Read back, it means what the column meant in the file that came."""

import json
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.datasets.description import CELLS, DATES, EMPTY, NUMBERS, TEXT, UNREADABLE, VAST_NUMBERS, WHOLE_NUMBERS
from betahat.formats.columnar.buffers import array_of, floats_of, mask_array, text_array, text_parts
from betahat.formats.columnar.tables import arrow_column, holds_cells, is_text
from betahat.formats.columnar.text_column import TextColumn, plain_floats
from betahat_models.tables import Cell, Column, cell_text
from betahat_models.tables.cells import is_gap
from betahat_models.tables.in_memory import DateColumn, NumberColumn

_EXACT = 2**53
"""A float holds every whole number up to this."""
_GLANCE = 32
_ARROW_TYPES = {VAST_NUMBERS: WHOLE_NUMBERS, CELLS: TEXT, UNREADABLE: EMPTY}
_types = pa.types


class StoredColumn(NamedTuple):
    form: str
    values: Any
    """One array, not a chunked one."""
    typed: bool = True

    @property
    def size(self) -> int:
        """The bytes that it takes in memory."""
        has_lengths = is_text(self.values.type)
        return 8 * len(self.values) + ((pc.sum(pc.binary_length(self.values)).as_py() or 0) if has_lengths else 0)


def arrow_type(form: str) -> Any:
    return pa.type_for_alias(_ARROW_TYPES.get(form, form))


def from_arrow(name: str, values: Any) -> StoredColumn:
    kind = values.type
    if not holds_cells(kind):
        return StoredColumn(UNREADABLE, pa.nulls(len(values)))
    if _types.is_dictionary(kind):
        return from_arrow(name, values.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "arrow.uuid":
        return from_arrow(name, values.storage)
    if _types.is_floating(kind):
        return StoredColumn(NUMBERS, array_of(floats_of(values)))
    if _types.is_integer(kind):
        low, high = (end or 0 for end in pc.min_max(values).as_py().values())
        if high >= 2**63:
            return StoredColumn("uint64", values)
        return StoredColumn(WHOLE_NUMBERS if max(-low, high) <= _EXACT else VAST_NUMBERS, values.cast(pa.int64()))
    if _types.is_timestamp(kind) or _types.is_date64(kind):
        kind = pa.timestamp(getattr(kind, "unit", "ms"))
    elif kind in (pa.large_string(), pa.string_view()):
        kind = pa.string()
    elif kind in (pa.large_binary(), pa.binary_view()) or _types.is_fixed_size_binary(kind):
        kind = pa.binary()
    elif kind not in (pa.null(), pa.bool_(), pa.date32(), pa.string(), pa.binary()):
        column = arrow_column(name, pa.chunked_array([values]))
        is_number = _types.is_decimal(kind) or _types.is_duration(kind)
        return StoredColumn(NUMBERS, array_of(column.numbers().values)) if is_number else as_text(column)
    return StoredColumn(str(kind), values.cast(kind))


def from_column(column: Column) -> StoredColumn:
    if isinstance(column, TextColumn):
        return as_text(column) if column.typed else _written_numbers(column) or as_text(column)
    if isinstance(column, NumberColumn) and not isinstance(column.cell(0), int):
        return StoredColumn(NUMBERS, array_of(column.numbers().values))
    cells = column.verbatim()
    if isinstance(column, DateColumn):
        moments = np.array(cells, dtype="M8")
        moments = moments.astype(np.result_type(moments.dtype, "M8[ms]"))
        return from_arrow(column.name, array_of(moments, ~np.isnat(moments)))
    kinds = set(map(type, cells)) - {NoneType}
    if kinds == {str}:
        texts = TextColumn(column.name, pa.chunked_array([texts_of(cells)]), column.typed)
        texts.notation, texts.habits = column.notation, column.habits
        return from_column(texts)
    return _from_cells(column, [None if isinstance(cell, str) and is_gap(cell) else cell for cell in cells])


def as_text(column: Column) -> StoredColumn:
    if isinstance(column, TextColumn):
        return StoredColumn(TEXT, column.sent.cast(pa.string()).combine_chunks(), column.typed)
    return StoredColumn(
        TEXT, texts_of([None if cell is None else cell_text(cell) for cell in column.verbatim()]), column.typed
    )


def as_cells(column: Column) -> StoredColumn:
    return StoredColumn(
        CELLS, texts_of([None if cell is None else json.dumps(cell) for cell in column.verbatim()]), column.typed
    )


def parsed_as(form: str, name: str, texts: StoredColumn) -> StoredColumn | None:
    """Parse text as truth values or dates, if every cell is one.

    Of dates, only ISO 8601 is taken, since it means the same in any stretch of rows.
    """
    column = TextColumn(name, pa.chunked_array([texts.values]), texts.typed)
    if form == "bool":
        truths = column.truths()
        values = array_of((truths.values == 1).astype(np.int8), ~np.isnan(truths.values)).cast(pa.bool_())
        return None if len(truths.unread) else StoredColumn(form, values)
    unit = "ns" if form == DATES[-1] else "us"
    for kind in (arrow_type(form), pa.timestamp(unit), pa.timestamp(unit, "UTC")):
        with suppress(pa.ArrowInvalid):
            return from_arrow(name, column.cleaned.cast(kind).combine_chunks())
    return None


def _from_cells(column: Column, cells: list[Cell | None]) -> StoredColumn:
    kinds = set(map(type, cells)) - {NoneType}
    known, filled = np.array([cell is not None for cell in cells]), [cell or 0 for cell in cells]
    if not kinds:
        return StoredColumn(EMPTY, pa.nulls(len(cells)), column.typed)
    if kinds == {bool}:
        return StoredColumn("bool", array_of(np.array(filled, dtype=np.int8), known).cast(pa.bool_()))
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if kinds == {int} and largest < 2**63:
        return from_arrow(column.name, array_of(np.array(filled, dtype=np.int64), known))
    if kinds <= {int, float} and largest <= _EXACT:
        return StoredColumn(NUMBERS, array_of(np.array(cells, dtype=np.float64)))
    return as_cells(column)


def texts_of(cells: Sequence[Any]) -> Any:
    texts, known = text_array([cell or "" for cell in cells]), np.array([cell is not None for cell in cells], bool)
    buffers = [mask_array(known).buffers()[1], *texts.buffers()[1:]]
    return pa.Array.from_buffers(texts.type, len(texts), buffers).cast(pa.string())


def _written_numbers(column: TextColumn) -> StoredColumn | None:
    """Store text as numbers, unless a cell's spelling could matter.

    That of `007`, `1,5` or `$3` does, in a label or a level.
    """
    if plain_floats(column.sent.slice(0, _GLANCE)) is None and column.seems_text:
        return None
    floats = plain_floats(texts := column.sent)
    if floats is None and (floats := plain_floats(texts := column.cleaned)) is None:
        return None
    if floats.null_count == len(floats):
        return StoredColumn(EMPTY, pa.nulls(len(floats)), typed=False)
    texts, values = texts.cast(pa.large_string()).combine_chunks(), floats_of(floats)
    if _has_leading_zeros(texts):
        return None
    vast, known = np.abs(values) >= _EXACT, ~np.isnan(values)
    if vast.any() and pc.any(pc.ascii_is_decimal(pc.ascii_ltrim(texts.filter(mask_array(vast)), "+-"))).as_py():
        return None  # Long ids would lose their last digits.
    if (np.trunc(values) == values)[known].all() and pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "+-"))).as_py():
        return StoredColumn(WHOLE_NUMBERS, array_of(np.where(known, values, 0).astype(np.int64), known), typed=False)
    return StoredColumn(NUMBERS, array_of(values), typed=False) if column.expects_points else None


def _has_leading_zeros(texts: Any) -> bool:
    offsets, data = text_parts(texts)
    starts = offsets[:-1] + (data.take(offsets[:-1], mode="clip") < ord("."))  # After any sign.
    follows = data.take(starts + 1, mode="clip") - np.uint8(ord("0"))
    return bool(((data.take(starts, mode="clip") == ord("0")) & (follows < 10) & (starts + 1 < offsets[1:])).any())
