"""What an upload's columns must become: the names and forms that the user, or the data set that it joins, asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from betahat.datasets.description import CELLS, DATES, NUMBERS, TEXT, UNREADABLE, WHOLE_NUMBERS, Description
from betahat.datasets.storage_types import StoredColumn, as_cells, as_text, from_arrow, from_column, parsed_as
from betahat.formats import ReadLimits
from betahat.formats.columnar.buffers import array_of
from betahat.formats.columnar.tables import arrow_column
from betahat.formats.options import given_names
from betahat_models.core.errors import Notice, OptionError, quote, suggestion
from betahat_models.schema.columns import read_as
from betahat_models.tables import Column, Table, fold
from betahat_models.tables.cells import is_code

_TYPED: dict[str | None, tuple[str, ...]] = {"date": DATES, "boolean": ("bool",)}


@dataclass
class UploadSchema:
    folder: Path
    """For the segments."""
    limits: ReadLimits
    text: Sequence[str] = ()
    earlier: Description | None = None
    """Of the data set to which these rows are added."""
    feature_names: Sequence[str] | None = None
    remarks: list[Notice] = field(default_factory=list)

    def __post_init__(self) -> None:
        known = list(zip(self.earlier.layout.fields, self.earlier.profiles, strict=True)) if self.earlier else []
        self._forms = {each.name: each.form for each, _ in known}
        self._spelt = {each.name: _TYPED.get(profile.type, ()) for each, profile in known if each.form == TEXT}
        """For a column of text, the forms of what it spells."""
        self._by_fold = {fold(name): name for name in self._forms}
        self._text = set(map(fold, self.text))

    def names(self, names: Sequence[str], named: bool = True) -> tuple[str, ...]:
        """As the data set spells them."""
        names = given_names(self.feature_names, names, named)
        spelt = (name if name in self._forms else self._by_fold.get(fold(name), name) for name in names)
        return tuple(spelt)

    def check_text(self, names: Sequence[str]) -> None:
        known = set(map(fold, names))
        if unknown := [name for name in self.text if fold(name) not in known]:
            detail = f"text names the column {quote(unknown[0])}, which is not there{suggestion(unknown[0], names)}"
            raise OptionError("unknown_column", detail)

    def of_arrow(self, name: str, values: Any) -> StoredColumn:
        stored = from_arrow(name, values)
        form = self._forms.get(name)
        is_respelt = stored.form in self._spelt.get(name, ()) or (stored.form == TEXT and form in (*DATES, "bool"))
        if stored.form != UNREADABLE and (fold(name) in self._text or form == CELLS or is_respelt):
            return self.of_column(name, arrow_column(name, values))
        return stored

    def of_column(self, name: str, column: Column) -> StoredColumn:
        form = self._forms.get(name)
        if form == CELLS:
            return as_cells(column)
        if fold(name) in self._text or (form == TEXT and not column.typed):
            return as_text(column)
        stored = from_column(column)
        if form in (NUMBERS, WHOLE_NUMBERS) and stored.form in (TEXT, CELLS):
            return self._as_numbers(name, column)
        if stored.form in self._spelt.get(name, ()):
            return as_text(column)
        if form in (*DATES, "bool") and stored.form == TEXT:
            return parsed_as(form, name, stored) or stored
        return stored

    def _as_numbers(self, name: str, column: Column) -> StoredColumn:
        """How the earlier numbers were spelt is no longer known, so the column cannot become text."""
        way_out = f"; the data set has numbers there, and would have text had it been made with text={name}"
        table = Table((name,), len(column.distinct.codes), lambda _: column, line=column.line)
        reading = read_as("number", table, column, way_out)
        if len(rows := column.distinct.rows(np.array(list(map(_is_no_quantity, column.distinct.cells)), dtype=bool))):
            raise table.error("invalid_value", name, rows, lambda row: f"{quote(column.cell(row))} is a code{way_out}")
        if all(remark.column != column.name for remark in self.remarks):
            self.remarks += (replace(notice, rows=()) for notice in reading.notices)
        return StoredColumn(NUMBERS, array_of(reading.values), column.typed)


def _is_no_quantity(cell: Any) -> bool:
    return is_code(cell) or (isinstance(cell, str) and len(cell) > 15 and cell.isdecimal())
