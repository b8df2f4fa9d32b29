"""Workbooks: .xlsx, .xls, .xlsb and .ods.

calamine lays a sheet out densely before it can be asked for its size, and aborts the process when memory
runs out: two cells far apart can cost gigabytes. So it runs in a child process, under a cap on memory.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from betahat.formats.errors import unknown_format, unreadable
from betahat.formats.options import ReadLimits, ReadOptions, invalid_option
from betahat.formats.sheets.grid import ListGrid
from betahat.formats.sheets.header import find_header, head_of
from betahat.formats.sheets.layout import to_table
from betahat_models.core.errors import LimitError, Notice, listed, quote
from betahat_models.tables import Cell, Table

_CHILD = Path(__file__).with_name("workbook_child.py")
_SECONDS = 600
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
"""The stream that holds a protected .xlsx file. calamine looks for it only where it is told the file's kind."""


def read_workbook(data: bytes, options: ReadOptions, limits: ReadLimits) -> Table:
    sheet = _load_sheet(data, options.sheet, limits)
    numbered: list[tuple[int, list[Cell]]] = list(zip(sheet["lines"], sheet["rows"], strict=True))
    if not numbered:
        raise unreadable(f"the sheet {quote(sheet['name'])} is empty")
    if options.header_line:
        numbered = [(line, cells) for line, cells in numbered if line >= options.header_line]
        if not numbered or numbered[0][0] != options.header_line:
            raise invalid_option(f"header is line {options.header_line}, but the sheet has nothing there")

    head = head_of(_with_empty_rows(numbered[:100]))
    header = find_header(head, options.header)
    width = len(numbered[0][1])
    body = {line: cells for line, cells in numbered if line >= header.data_line}
    empty_lines = [line for line in range(header.data_line, max(body, default=0)) if line not in body]
    if width == 1:  # In a lone column, an empty row is a missing value.
        body = {line: body.get(line, [""]) for line in sorted([*body, *empty_lines])}
        empty_lines = []
    grid = ListGrid(width, np.array(list(body), dtype=np.intp), (), empty_lines, list(body.values()))
    rows = [row for row in head if row.line >= header.data_line]
    table = to_table(grid, header, rows, options, empty_lines if options.predicting else ())
    if not sheet["others"]:
        return table
    message = f"the sheet {quote(sheet['name'])} was read; the option sheet chooses {listed(sheet['others'])}"
    return replace(table, notices=(Notice("sheet_guessed", message), *table.notices))


def _with_empty_rows(numbered: list[tuple[int, list[Cell]]]) -> list[tuple[int, list[Cell]]]:
    """The rows, with one empty row wherever the sheet has any."""
    rows: list[tuple[int, list[Cell]]] = []
    for line, cells in numbered:
        if rows and line > rows[-1][0] + 1:
            rows.append((rows[-1][0] + 1, []))
        rows.append((line, cells))
    return rows


def _load_sheet(data: bytes, sheet: str | None, limits: ReadLimits) -> dict[str, Any]:
    request = {"sheet": sheet, "max_bytes": limits.max_decompressed_bytes, "max_columns": limits.max_columns}
    try:
        child = subprocess.run(
            [sys.executable, "-P", _CHILD],
            input=b"%a\n%b" % (request, data),
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise LimitError("limit_exceeded", f"the workbook took over {_SECONDS} s to read; send CSV") from None
    if child.returncode != 0:
        if b"memory allocation" in child.stderr or b"MemoryError" in child.stderr:
            raise limits.too_large()
        raise unreadable("the workbook is damaged")

    answer: dict[str, Any] = orjson.loads(child.stdout)
    match answer.get("fault"):
        case "size":
            limits.check_columns(answer["width"])
            raise limits.too_large()
        case "sheet":
            raise invalid_option(f"the workbook has no sheet {quote(sheet)}; it has {listed(answer['names'])}")
        case "password" | "damage" if answer["fault"] == "password" or _ENCRYPTED in data:
            raise unreadable("the workbook is protected by a password; send it without one")
        case "damage" if "limit exceeded" in answer["reason"]:  # calamine's own, on the cells of a sheet
            raise limits.too_large()
        case "damage" if not data.startswith(b"PK"):
            raise unknown_format("an Office file that is not a readable workbook")
        case "damage":
            raise unreadable(f"the workbook is damaged: {answer['reason']}")
    return answer
