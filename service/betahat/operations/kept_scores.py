"""A file's scores, which the console keeps as Arrow: describing them, and writing them out. Both run in a child."""

import json
from typing import Any

from betahat.formats import apostrophe_notices, arrow_columns, fits_a_sheet, write_csv, write_xlsx
from betahat.operations.service import Service

_FIRST_ROWS, _FIRST_COLUMNS = 10, 12


def describe(_service: Service, scores: bytes) -> dict[str, Any]:
    """Give the scores' size and first cells, what their answer said, and what each kind of file makes of them."""
    table = _table(scores)
    first = table.select(range(min(table.num_columns, _FIRST_COLUMNS))).slice(0, _FIRST_ROWS)
    return {name.decode(): json.loads(text) for name, text in table.schema.metadata.items()} | {
        "row_count": table.num_rows,
        "column_count": table.num_columns,
        "first": first.to_pydict(),
        "fits_a_sheet": fits_a_sheet(table.num_rows, table.num_columns),
        "csv_warnings": [notice.as_dict() for notice in apostrophe_notices(arrow_columns(table))],
    }


def write(service: Service, owner: str, result: str, as_xlsx: bool) -> bytes | None:
    """Write a result's scores as a file, if they are still kept."""
    if (scores := service.results.file(owner, result)) is None:
        return None
    columns = arrow_columns(_table(scores))
    return write_xlsx([columns], service.settings.spool_dir) if as_xlsx else write_csv(columns)


def _table(scores: bytes) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(scores).read_all()
