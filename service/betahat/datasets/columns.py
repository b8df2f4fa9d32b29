"""Stored columns as a table's, which read as they did in the file that came."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.datasets.description import CELLS, NUMBERS, TEXT, UNREADABLE, Field, Layout, units_differ
from betahat.datasets.storage_types import texts_of
from betahat.formats.columnar.buffers import integers_of
from betahat.formats.columnar.tables import arrow_column
from betahat.formats.columnar.text_column import TextColumn
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, quote
from betahat_models.tables import Cell, Column, Distinct, Reading, cell_text, column_of
from betahat_models.tables.cells import is_placeholder
from betahat_models.tables.dates import parse_moment
from betahat_models.tables.in_memory import NumberColumn
from betahat_models.tables.numbers import parse_numeral
from betahat_models.tables.reading import as_gaps, cell_error

_MISFITS = {
    "decimal": "has another decimal mark than the column's other numbers; use one",
    "date_format": "has its day and month in another order than the column's other dates; use one",
}
_NO_UNIT = "0123456789.,+-() '’−\u00a0\u202f"


def column_from(field: Field, values: Any, layout: Layout) -> Column:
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
    column.notation, column.habits = layout.notation, layout.habits
    column.order = field.order
    return column


class _Numbers(NumberColumn):
    def __init__(self, field: Field, values: Floats) -> None:
        super().__init__(field.name, values)
        self._is_whole = field.form != NUMBERS
        self._as_sent: Callable[[Any], Cell] = cell_text if not field.typed else int if self._is_whole else float

    def _find_distinct(self) -> Distinct:
        distinct = super()._find_distinct()
        return Distinct(np.array(distinct.cells, np.int64).tolist(), distinct.codes) if self._is_whole else distinct

    def cell(self, row: int) -> Cell | None:
        return None if (cell := super().cell(row)) is None else self._as_sent(cell)

    def verbatim(self) -> list[Cell | None]:
        return [None if cell is None else self._as_sent(cell) for cell in super().verbatim()]


class _Text(TextColumn):
    """A stored column of text.

    Its numbers and dates follow the whole data set's, though its own rows may not show the notation.
    """

    def __init__(self, field: Field, texts: Any) -> None:
        super().__init__(field.name, texts, field.typed)
        self._field = field

    def with_cells(self, cells: Sequence[Cell | None]) -> Column:
        return _Text(self._field, pa.chunked_array([texts_of(cells)]))

    def numbers(self) -> Reading:
        reading = self._settled(super().numbers, "decimal", self._field.decimal)
        if self._field.unit is not None:
            self._check_unit(reading.values, *self._field.unit)
        return reading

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

    def _check_unit(self, values: Floats, unit: str, example: str) -> None:
        if others := [rows for own, rows in rows_by_unit(self, values).items() if units_differ(own, unit)]:
            rows, remark = np.sort(np.concatenate(others)), f"and {quote(example)} are in different units; use one"
            raise cell_error(
                "ambiguous_number", self.name, rows, lambda row: f"{quote(self.cell(row))} {remark}", self.line
            )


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
