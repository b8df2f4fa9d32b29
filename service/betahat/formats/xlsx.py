"""Columns as an Excel workbook of one sheet, in which text is always text: never a formula, a number or a link."""

import io
import math
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from betahat.formats.writers import Values, text_of
from betahat.workers.cores import locked
from betahat_models.core.errors import LimitError, counted, quote

_MOST_ROWS = 2**20 - 1
"""Below the header."""
_MOST_COLUMNS = 2**14
_MOST_CHARACTERS = 2**15 - 1
_LONGEST_WHOLE = 10**15
"""A spreadsheet keeps 15 digits, so a longer whole number, as an id may be, is written as text."""
_LEAST_WIDTH, _MOST_WIDTH = 14, 40


def fits_a_sheet(row_count: int, column_count: int) -> bool:
    return row_count <= _MOST_ROWS and column_count <= _MOST_COLUMNS


def check_sheet(row_count: int, column_count: int = 0) -> None:
    if not fits_a_sheet(row_count, column_count):
        size = counted(row_count, "row") if row_count > _MOST_ROWS else counted(column_count, "column")
        raise _too_large(f"a worksheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, and there are {size}")


def _too_large(reason: str) -> LimitError:
    return LimitError("limit_exceeded", f"{reason}; take them as CSV")


def write_xlsx(batches: Iterable[Mapping[str, Values]], spool: Path | None = None) -> bytes:
    """Write batches of the same columns. The rows pass through a folder in `spool`, so they take little memory."""
    import xlsxwriter

    if spool is not None:
        spool.mkdir(mode=0o700, parents=True, exist_ok=True)
    file, row = io.BytesIO(), 0
    with tempfile.TemporaryDirectory(dir=spool) as folder, locked(Path(folder), wait=True):
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = book.add_worksheet()
        for columns in batches:
            check_sheet(row + len(next(iter(columns.values()), ())), len(columns))
            if not row:
                _write_header(sheet, list(columns), book.add_format({"bold": True}))
            lists = (values.tolist() if isinstance(values, np.ndarray) else values for values in columns.values())
            for cells in zip(*lists, strict=True):
                row += 1
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell)
        book.close()
    return file.getvalue()


def _write_header(sheet: Any, names: list[str], style: Any) -> None:
    sheet.freeze_panes(1, 0)
    sheet.set_row(0, None, style)
    for column, name in enumerate(names):
        sheet.set_column(column, column, min(max(len(name) + 2, _LEAST_WIDTH), _MOST_WIDTH))
        _write_cell(sheet, 0, column, name)


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif (isinstance(cell, float) and math.isfinite(cell)) or (isinstance(cell, int) and abs(cell) < _LONGEST_WHOLE):
        sheet.write_number(row, column, cell)
    elif text := text_of(cell):
        if len(text) > _MOST_CHARACTERS:
            raise _too_large(f"a worksheet's cell holds {_MOST_CHARACTERS:,} characters, and {quote(text)} has more")
        text = text.encode(errors="replace").decode()
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup of its own.
            sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, column, text)
