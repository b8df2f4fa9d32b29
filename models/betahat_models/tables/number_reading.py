"""Reading a column of text as numbers: one decimal mark and one unit hold for all its cells."""

from dataclasses import dataclass

import numpy as np

from betahat_models.errors import DataError, Notice, first_rows, quote
from betahat_models.tables.cells import cell_text
from betahat_models.tables.notation import Mark
from betahat_models.tables.numerals import MAY_BE_NUMBER, Numeral, parse_numeral
from betahat_models.tables.reading import Distinct, Origin, Reading, cell_error, excuse_placeholders

_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class NumberReading:
    reading: Reading
    mark: Mark
    percent: bool
    is_settled: bool
    """Whether the column is mostly numbers, so that its mark and unit were checked."""


def read_numbers(column: Origin, distinct: Distinct) -> NumberReading:
    """Only the places of a cell's digits and marks decide anything, so `distinct` may hold stand-ins."""
    values = np.full(len(distinct.cells), np.nan)
    numerals: dict[int, Numeral] = {}
    for index, cell in enumerate(distinct.cells):
        if isinstance(cell, str):
            if MAY_BE_NUMBER.match(cell) and (numeral := parse_numeral(cell)):
                numerals[index] = numeral
        elif not isinstance(cell, bool):
            values[index] = cell

    spelt = _Spelt(column, distinct, numerals)
    mark = column.notation.decimal or "."
    is_settled = bool(numerals) and distinct.are_most([*numerals, *np.flatnonzero(~np.isnan(values)).tolist()])
    if is_settled:
        mark = spelt.settle_mark()
        spelt.settle_unit()
        if column.typed:
            spelt.note_quotes()
    values[list(numerals)] = [numeral.point if mark == "." else numeral.comma for numeral in numerals.values()]
    reading = excuse_placeholders(column.name, distinct, values, spelt.notices)
    return NumberReading(reading, mark, any(numeral.unit == "%" for numeral in numerals.values()), is_settled)


class _Spelt:
    """The cells of a column that spell numbers, by their position among its distinct cells."""

    def __init__(self, column: Origin, distinct: Distinct, numerals: dict[int, Numeral]) -> None:
        self._column = column
        self._distinct = distinct
        self._numerals = numerals
        self.notices: list[Notice] = []

    def settle_mark(self) -> Mark:
        points = [index for index, numeral in self._numerals.items() if numeral.comma is None]
        commas = [index for index, numeral in self._numerals.items() if numeral.point is None]
        if given := self._column.notation.decimal:
            if misfits := commas if given == "." else points:
                raise self._error(misfits, f'does not fit the option decimal="{given}"')
            return given
        if points and commas:
            fewer, more = sorted((commas, points), key=lambda cells: self._distinct.counts[cells].sum())
            raise self._error(fewer, f"and {self._example(more)} have different decimal marks; use one")
        if points or commas:
            return "." if points else ","
        open_cells = [index for index, numeral in self._numerals.items() if numeral.point != numeral.comma]
        return self._guess_mark(open_cells) if open_cells else "."

    def _guess_mark(self, cells: list[int]) -> Mark:
        """The mark of a column in which every separator stands before three digits, as in 1,234."""
        habits = self._column.habits
        has_comma = any("," in str(self._distinct.cells[index]) for index in cells)
        if not has_comma and not habits.suggest_commas:
            return "."
        mark: Mark
        if habits.marks == {"."}:
            mark = "."
        elif (habits.marks == {","}) + habits.semicolons + has_comma >= 2 and "." not in habits.marks:
            mark = ","  # Any one of these three signs is too little.
        else:
            raise self._error(
                cells,
                'could have a decimal mark or a thousands separator; set the option decimal to "." or ","',
            )
        self._note(
            "notation_guessed",
            cells,
            f"was read with a decimal {_MARK_NAMES[mark]}, as the rest of the file suggests; "
            "the option decimal settles it",
        )
        return mark

    def settle_unit(self) -> None:
        units: dict[str, list[int]] = {}
        for index, numeral in self._numerals.items():
            if numeral.unit or numeral.point != 0:  # Zero is the same in any unit.
                units.setdefault(numeral.unit, []).append(index)
        if "%" not in units:
            units.pop("", None)  # A ledger often shows its currency on the first row alone.
        if len(units) > 1:
            fewer, *_, more = sorted(units.values(), key=lambda cells: self._distinct.counts[cells].sum())
            raise self._error(fewer, f"and {self._example(more)} are in different units; use one")
        if "%" in units:
            self._note("notation_guessed", units["%"], "was read as a fraction, so that 50% is 0.5")

    def note_quotes(self) -> None:
        self._note("number_as_text", list(self._numerals), "was sent as text, and read as a number")

    def _example(self, cells: list[int]) -> str:
        return self._quoted(int(self._distinct.rows(cells)[0]))

    def _quoted(self, row: int) -> str:
        return quote(cell_text(self._column.cell(row) or ""))

    def _note(self, code: str, cells: list[int], remark: str) -> None:
        name, rows = self._column.name, first_rows(self._distinct.rows(cells))
        self.notices.append(Notice(code, f"column {quote(name)}: {self._quoted(rows[0])} {remark}", name, rows))

    def _error(self, cells: list[int], remark: str) -> DataError:
        name, line, rows = self._column.name, self._column.line, self._distinct.rows(cells)
        return cell_error("ambiguous_number", name, rows, lambda row: f"{self._quoted(row)} {remark}", line)
