"""Rows as they arrive: named columns of cells, which a schema has yet to give their types."""

from betahat_models.tables.cells import Cell, Notation, as_labels, cell_text, fold
from betahat_models.tables.column import Column, Distinct, Reading, column_of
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
