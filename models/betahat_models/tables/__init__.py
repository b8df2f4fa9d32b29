"""Rows as they arrive: named columns of cells, which a schema has yet to give their types."""

from betahat_models.tables.cells import Cell, Distinct, Notation, Reading, as_labels, cell_text, fold
from betahat_models.tables.column import Column, column_of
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
