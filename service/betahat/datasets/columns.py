"""Stored columns as a table's, which read as they did in the file that came."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.datasets.description import CELLS, NUMBERS, TEXT, UNREADABLE, Field, Layout
from betahat.formats.columnar.tables import arrow_column
from betahat.formats.columnar.text_column import TextColumn
from betahat_models.arrays import Floats
from betahat_models.errors import DataError, quote
from betahat_models.tables import Cell, Column, Distinct, Reading, cell_text, column_of
from betahat_models.tables.in_memory import NumberColumn


def column_from(field: Field, values: Any, layout: Layout) -> Column:
    """`values` are NumPy's floats where the field has those, and otherwise one of Arrow's chunked arrays."""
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
    """Its numbers and dates follow the whole data set's, though its own rows may not show the notation."""

    def __init__(self, field: Field, texts: Any) -> None:
        super().__init__(field.name, texts, field.typed)
        self._field = field

    def numbers(self) -> Reading:
        return self._settled(super().numbers, decimal=self.notation.decimal or self._field.decimal)

    def dates(self) -> Reading:
        return self._settled(super().dates, date_format=self.notation.date_format or self._field.date_order)

    def _settled(self, read: Callable[[], Reading], **settled: Any) -> Reading:
        given = self.notation
        self.notation = replace(given, **settled)
        try:
            return read()
        finally:
            self.notation = given
