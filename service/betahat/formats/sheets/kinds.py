"""The three kinds of cell that tell a header from the rows around it."""

from enum import Enum, auto

from betahat_models.tables import Cell
from betahat_models.tables.cells import as_truth, is_gap, is_placeholder
from betahat_models.tables.datetimes import MAY_BE_DATE, parse_moment
from betahat_models.tables.numerals import MAY_BE_NUMBER, parse_numeral


class Kind(Enum):
    GAP = auto()
    VALUE = auto()
    """A number, a date or a truth value."""
    WORD = auto()


def kind_of(cell: Cell) -> Kind:
    if not isinstance(cell, str):
        return Kind.VALUE
    if cell.isascii() and cell.removeprefix("-").replace(".", "", 1).isdigit():
        return Kind.VALUE
    if is_gap(cell) or is_placeholder(cell):
        return Kind.GAP
    if MAY_BE_NUMBER.match(cell) and parse_numeral(cell):
        return Kind.VALUE
    if as_truth(cell) is not None or (MAY_BE_DATE.match(cell) and parse_moment(cell)):
        return Kind.VALUE
    return Kind.WORD


def holds_values(cells: tuple[Cell, ...]) -> bool:
    kinds = list(map(kind_of, cells))
    return kinds.count(Kind.VALUE) > kinds.count(Kind.WORD)
