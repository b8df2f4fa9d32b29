"""The Arrow array in which a column is stored, and the column that is read back, which means what the file's did."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.formats.columnar.buffers import array_of, floats_of, integers_of, mask_array, text_array, text_parts
from betahat.formats.columnar.tables import arrow_column, holds_cells, is_text
from betahat.formats.columnar.text import TextColumn, plain_floats
from betahat.formats.storage_types import (
    CELLS,
    DATES,
    EMPTY,
    NUMBERS,
    TEXT,
    UNREADABLE,
    VAST_NUMBERS,
    WHOLE_NUMBERS,
    Field,
)
from betahat.formats.writers import Values
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, quote
from betahat_models.tables import Cell, Column, Distinct, Reading, cell_text, column_of
from betahat_models.tables.cells import OFFER_GAP, as_gaps, is_gap, is_placeholder
from betahat_models.tables.column import DateColumn, NumberColumn
from betahat_models.tables.dates import parse_moment
from betahat_models.tables.numbers import parse_numeral, units_differ

_EXACT = 2**53
"""A float holds every whole number up to this."""
_GLANCE = 32
_ARROW_TYPES = {VAST_NUMBERS: WHOLE_NUMBERS, CELLS: TEXT, UNREADABLE: EMPTY}
_types = pa.types
_MISFITS = {
    "decimal": f"has another decimal mark than the column's other numbers; use one, or {OFFER_GAP}",
    "date_format": f"has its day and month in another order than the column's other dates; use one, or {OFFER_GAP}",
}
_NO_UNIT = "0123456789.,+-() '’−\u00a0\u202f"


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


def unreadable_column(row_count: int) -> StoredColumn:
    return StoredColumn(UNREADABLE, pa.nulls(row_count))


def from_arrow(name: str, values: Any) -> StoredColumn:
    kind = values.type
    if not holds_cells(kind):
        return unreadable_column(len(values))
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
        column = arrow_column(name, values)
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
        texts = TextColumn(column.name, pa.chunked_array([_texts_of(cells)]), column.typed)
        texts.notation, texts.habits = column.notation, column.habits
        return from_column(texts)
    return _from_cells(column, [None if isinstance(cell, str) and is_gap(cell) else cell for cell in cells])


def as_text(column: Column) -> StoredColumn:
    if isinstance(column, TextColumn):
        return StoredColumn(TEXT, column.sent.cast(pa.string()).combine_chunks(), column.typed)
    return StoredColumn(TEXT, _texts_of(column.verbatim(), cell_text), column.typed)


def as_cells(column: Column) -> StoredColumn:
    return StoredColumn(CELLS, _texts_of(column.verbatim(), json.dumps), column.typed)


def parsed_as(form: str, name: str, texts: StoredColumn) -> StoredColumn | None:
    """Parse text as truth values or dates, if every cell is one.

    Of dates, only ISO 8601 is taken, since it means the same in any stretch of rows.
    """
    column = TextColumn(name, pa.chunked_array([texts.values]), texts.typed)
    if form == "bool":
        truths = column.truths()
        return None if len(truths.unread) else _truths(truths.values)
    unit = "ns" if form == DATES[-1] else "us"
    for kind in (arrow_type(form), pa.timestamp(unit), pa.timestamp(unit, "UTC")):
        with suppress(pa.ArrowInvalid):
            return from_arrow(name, column.cleaned.cast(kind).combine_chunks())
    return None


def _from_cells(column: Column, cells: list[Cell | None]) -> StoredColumn:
    kinds = set(map(type, cells)) - {NoneType}
    if not kinds:
        return StoredColumn(EMPTY, pa.nulls(len(cells)), column.typed)
    if kinds == {bool}:
        return _truths(np.array(cells, dtype=np.float64))
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if kinds == {int} and largest < 2**63:
        known = np.array([cell is not None for cell in cells])
        return from_arrow(column.name, array_of(np.array([cell or 0 for cell in cells], dtype=np.int64), known))
    if kinds <= {int, float} and largest <= _EXACT:
        return StoredColumn(NUMBERS, array_of(np.array(cells, dtype=np.float64)))
    return as_cells(column)


def _truths(values: Floats) -> StoredColumn:
    return StoredColumn("bool", _whole_numbers(values).cast(pa.bool_()))


def _whole_numbers(values: Floats) -> Any:
    """Convert floats to Arrow's integers, with null for NaN."""
    known = ~np.isnan(values)
    return array_of(np.where(known, values, 0).astype(np.int64), known)


def _texts_of(cells: Sequence[Any], spell: Callable[[Any], str] = str) -> Any:
    texts = text_array(["" if cell is None else spell(cell) for cell in cells])
    known = np.array([cell is not None for cell in cells], bool)
    buffers = [mask_array(known).buffers()[1], *texts.buffers()[1:]]
    return pa.Array.from_buffers(texts.type, len(texts), buffers).cast(pa.string())


def _written_numbers(column: TextColumn) -> StoredColumn | None:
    """Store text as numbers, unless a spelling could matter in a label or a level, as `007`, `1,5` or `$3` does."""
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
        return StoredColumn(WHOLE_NUMBERS, _whole_numbers(values), typed=False)
    return StoredColumn(NUMBERS, array_of(values), typed=False) if column.expects_points else None


def _has_leading_zeros(texts: Any) -> bool:
    offsets, data = text_parts(texts)
    starts = offsets[:-1] + (data.take(offsets[:-1], mode="clip") < ord("."))  # After any sign.
    follows = data.take(starts + 1, mode="clip") - np.uint8(ord("0"))
    return bool(((data.take(starts, mode="clip") == ord("0")) & (follows < 10) & (starts + 1 < offsets[1:])).any())


def column_from(field: Field, values: Any) -> Column:
    """Make a table's column of a field's stored values.

    `values` are NumPy's floats where the field has those, and otherwise one of Arrow's chunked arrays.
    """
    column: Column
    if field.form == UNREADABLE:
        detail = f"column {quote(field.name)} held lists, objects or the like, not numbers, dates or text"
        raise DataError("invalid_value", detail)
    if field.is_floats:
        column = _Numbers(field, values)
    elif field.form == TEXT:
        column = _Text(field, values)
    elif field.form == CELLS:
        column = column_of(field.name, [None if text is None else json.loads(text) for text in values.to_pylist()])
        column.typed = field.typed
    else:
        column = arrow_column(field.name, values)
    column.order = field.order
    return column


def array_from(field: Field, values: Any) -> Any:
    """Convert a field's stored values to the Arrow array that a download has."""
    if field.form == CELLS:
        return as_text(column_from(field, values)).values
    if field.form == NUMBERS:
        return array_of(values, ~np.isnan(values))
    if field.form == EMPTY:
        return pa.nulls(len(values))
    return _whole_numbers(values) if field.form == WHOLE_NUMBERS else values


def cells_from(field: Field, values: Any) -> Values:
    """Convert a field's stored values to the cells of a CSV download."""
    if field.form == "binary":
        return [None if cell is None else cell.decode(errors="backslashreplace") for cell in values.to_pylist()]
    if field.form == NUMBERS and np.isinf(values).any():  # An answer has a gap there, but these are the user's data.
        return [None if cell != cell else repr(cell).replace("inf", "1e999") for cell in values.tolist()]
    if field.form == NUMBERS or (field.is_floats and not np.isnan(values).any()):
        return np.asarray(values, np.float64 if field.form == NUMBERS else np.int64)
    return column_from(field, values).verbatim()


class _Numbers(NumberColumn):
    def __init__(self, field: Field, values: Floats) -> None:
        super().__init__(field.name, values)
        self._is_whole = field.form != NUMBERS
        self._as_sent: Callable[[Any], Cell] = cell_text if not field.typed else int if self._is_whole else float

    def numbers(self) -> Reading:
        reading = super().numbers()
        was_guessed = self._as_sent is cell_text and not (self._is_whole or self.habits.marks or self.notation.decimal)
        if was_guessed and self.style.is_large and len(rows := np.flatnonzero(np.abs(reading.values) >= 1)):
            advice = 'confirm that with decimal=".", or upload it with decimal=","'
            raise self.error("ambiguous_number", rows, f"was stored with a decimal point, unlike in training; {advice}")
        return reading

    def _find_distinct(self) -> Distinct:
        distinct = super()._find_distinct()
        return Distinct(np.array(distinct.cells, np.int64).tolist(), distinct.codes) if self._is_whole else distinct

    def cell(self, row: int) -> Cell | None:
        return None if (cell := super().cell(row)) is None else self._as_sent(cell)

    def verbatim(self) -> list[Cell | None]:
        return [None if cell is None else self._as_sent(cell) for cell in super().verbatim()]


class _Text(TextColumn):
    """Stored text, whose numbers and dates follow the whole data set's, though its own rows may not show them."""

    def __init__(self, field: Field, texts: Any) -> None:
        super().__init__(field.name, texts, field.typed)
        self._field = field

    def with_cells(self, cells: Sequence[Cell | None]) -> Column:
        return _Text(self._field, pa.chunked_array([_texts_of(cells)]))

    def numbers(self) -> Reading:
        reading = self._settled(super().numbers, "decimal", self._field.decimal)
        return reading if self._field.unit is None else self._in_one_unit(reading, *self._field.unit)

    def dates(self) -> Reading:
        reading = self._settled(super().dates, "date_format", self._field.date_order)
        if any(moment and moment.short_year for moment in map(parse_moment, self._sample)):
            with suppress(DataError):  # The century is still a guess, of which only an unsettled reading warns.
                if np.array_equal((unsettled := super().dates()).values, reading.values, equal_nan=True):
                    return unsettled
        return reading

    def _settled(self, read: Callable[[], Reading], option: str, settled: Any) -> Reading:
        given = self.notation
        may_be_gaps = self._field.has_values and all(map(is_placeholder, self._sample))
        if may_be_gaps and (gaps := as_gaps(self.name, self.distinct)) is not None:
            return gaps
        if settled is None or getattr(given, option):
            return read()
        self.notation = replace(given, **{option: settled})
        try:
            return read()
        except DataError as error:  # The caller gave no such option, so the error must not blame it.
            blame = partial(re.sub, rf'does not fit (the option )?{option}="{re.escape(settled)}"', _MISFITS[option])
            faults = [replace(fault, message=blame(fault.message)) for fault in error.faults]
            raise DataError(error.code, blame(error.detail), faults) from None
        finally:
            self.notation = given

    def _in_one_unit(self, reading: Reading, unit: str, example: str) -> Reading:
        others = [rows for other, rows in rows_by_unit(self, reading.values).items() if units_differ(other, unit)]
        if not others:
            return reading
        rows = np.sort(np.concatenate(others))
        if self.notation.bad_cells == "error":
            raise self.error(
                "ambiguous_number", rows, f"and {quote(example)} are in different units; use one, or {OFFER_GAP}"
            )
        values = reading.values.copy()
        values[rows] = np.nan
        return replace(reading, values=values, unread=np.union1d(reading.unread, rows))


def rows_by_unit(column: TextColumn, values: Floats) -> dict[str, Integers]:
    """Group a column's rows by their percent or currency sign.

    `values` are the column's numbers. Zero is the same in any unit, and a plain number has the unit "".
    """
    rows = np.flatnonzero(np.isfinite(values) & (values != 0))
    rests = pc.dictionary_encode(pc.utf8_trim(column.sent, _NO_UNIT)).combine_chunks()
    _, firsts, indices = np.unique(integers_of(rests.indices, -1)[rows], return_index=True, return_inverse=True)
    numerals = (parse_numeral(str(column.cell(row))) for row in rows[firsts])
    units = np.array([numeral.unit if numeral else "" for numeral in numerals], dtype=str)
    return {unit: rows[(units == unit)[indices]] for unit in dict.fromkeys(units.tolist())}
