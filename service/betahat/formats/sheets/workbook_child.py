"""The script that reads one sheet for `workbook`. It imports little, so as to start quickly.

Standard input is a line with the request, then the workbook. Standard output is JSON: a sheet or a fault.
"""

import ast
import ctypes
import datetime
import io
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import orjson
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

_OWN_BYTES = 2**28
"""Room for the interpreter and the libraries."""
_BYTES_A_CELL = 32
"""What calamine spends on each cell of the rectangle around a sheet's values, empty or not."""
_PR_SET_PDEATHSIG = 1


def main() -> None:
    if sys.platform == "linux":  # A parent that is killed for a hang-up or a limit takes this process with it.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    request = ast.literal_eval(sys.stdin.buffer.readline().decode())
    data = sys.stdin.buffer.read()
    _cap_memory(_OWN_BYTES + 2 * len(data) + request["max_bytes"])
    try:
        answer = _read(CalamineWorkbook.from_filelike(io.BytesIO(data)), **request)
    except PasswordError:
        answer = {"fault": "password"}
    except CalamineError as error:
        answer = {"fault": "damage", "reason": str(error)[:200]}
    sys.stdout.buffer.write(orjson.dumps(answer))


def _cap_memory(size: int) -> None:
    with suppress(ValueError, OSError, OverflowError):  # macOS may refuse it.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (size, size))


def _read(book: CalamineWorkbook, sheet: str | None, max_bytes: int, max_columns: int) -> dict[str, Any]:
    worksheets = [meta for meta in book.sheets_metadata if meta.typ == SheetTypeEnum.WorkSheet]
    names = [meta.name for meta in worksheets]
    if not names:
        return {"fault": "damage", "reason": "it has no worksheet"}
    others: list[str] = []
    if sheet is None:
        visible = [meta.name for meta in worksheets if meta.visible == SheetVisibleEnum.Visible]
        name, others = _likeliest(book, visible or names)
    elif named := _named(sheet, names):
        name = named
    else:
        return {"fault": "sheet", "names": names}

    cells = book.get_sheet_by_name(name)
    if cells.width > max_columns or _area(cells) * _BYTES_A_CELL > max_bytes:
        return {"fault": "size", "width": cells.width}
    rows, lines = [], []
    first_line = cells.start[0] + 1 if cells.start else 1
    for line, row in enumerate(cells.to_python(), first_line):
        if row.count("") < len(row) and (plain := list(map(_plain, row))).count("") < len(row):
            rows.append(plain)
            lines.append(line)
    return {"name": name, "others": others, "rows": rows, "lines": lines}


def _area(sheet: CalamineSheet) -> int:
    return sheet.height * sheet.width


def _likeliest(book: CalamineWorkbook, names: list[str]) -> tuple[str, list[str]]:
    """The first sheet that is not much smaller than the largest, as notes are; and the others with cells."""
    if len(names) == 1:
        return names[0], []
    areas = {name: _area(book.get_sheet_by_name(name)) for name in names}
    largest = max(areas.values())
    chosen = next(name for name in names if 2 * areas[name] >= largest)
    return chosen, [name for name in names if name != chosen and areas[name]]


def _named(sheet: str, names: list[str]) -> str | None:
    """A sheet by its name, in any case, or else by its position from 1."""
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    by_spelling = {name.strip().casefold(): name for name in names}
    return sheet if sheet in names else (by_position | by_spelling).get(sheet.strip().casefold())


def _plain(cell: Any) -> Any:
    if isinstance(cell, float):
        # A workbook holds every number as a float, but the label 1 should not come back as 1.0.
        if cell.is_integer() and abs(cell) < 2**53:
            return int(cell)
        return cell if cell - cell == 0 else str(cell)
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, datetime.timedelta):
        return cell / datetime.timedelta(days=1)
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else cell


if __name__ == "__main__":
    main()
