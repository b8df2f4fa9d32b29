"""Rows as they arrive: named columns of cells, which a schema has yet to give their types."""

from betahat_models.tables.cells import Cell, as_labels, cell_text, fold
from betahat_models.tables.column import Column
from betahat_models.tables.in_memory import column_of
from betahat_models.tables.notation import Notation
from betahat_models.tables.reading import Distinct, Reading
from betahat_models.tables.table import Table

__all__ = [
    "Cell",
    "Column",
    "Distinct",
    "Notation",
    "Reading",
    "Table",
    "as_labels",
    "cell_text",
    "column_of",
    "fold",
]
