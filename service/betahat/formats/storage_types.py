"""The forms in which a data set stores a column. This needs no Arrow; `columnar.stored` converts to and from them."""

from dataclasses import dataclass

from betahat_models.tables.cells import Mark

EMPTY, NUMBERS, WHOLE_NUMBERS, TEXT = "null", "double", "int64", "string"
VAST_NUMBERS = "vast"
"""Whole numbers of which a float cannot hold some."""
CELLS = "cells"
"""Cells of several types, each as JSON."""
UNREADABLE = "unreadable"
"""Lists, objects and the like. They are not kept, and using the column is an error."""
DATES = ("date32[day]", "timestamp[s]", "timestamp[ms]", "timestamp[us]", "timestamp[ns]")
_WIDENINGS = ((WHOLE_NUMBERS, NUMBERS), (WHOLE_NUMBERS, VAST_NUMBERS), DATES)


def wider(first: str, second: str) -> str | None:
    """Return the form that holds the values of both, if there is one."""
    if EMPTY in (first, second) or first == second:
        return second if first == EMPTY else first
    return next((max(first, second, key=run.index) for run in _WIDENINGS if first in run and second in run), None)


@dataclass(frozen=True)
class Field:
    name: str
    form: str
    """One of the names above, or that of an Arrow type."""
    typed: bool = True
    """False where the cells came as text, even if they are stored as numbers."""
    decimal: Mark | None = None
    date_order: str | None = None
    """These two are what all the cells of a text column leave possible. Those of one segment may leave it open."""
    unit: tuple[str, str] | None = None
    """Where its numbers are in different units: the first of those, and a cell that has it."""
    has_values: bool = False
    """Whether its text is numbers or dates, among which `?` is a gap even in a segment that has nothing else."""
    order: tuple[str, ...] = ()
    """Of a categorical's levels, as the first file had it."""
    stored_as: str | None = None
    """Its name in the data set's files, where a call knows it by another."""

    @property
    def is_floats(self) -> bool:
        return self.form in (NUMBERS, WHOLE_NUMBERS, EMPTY)
