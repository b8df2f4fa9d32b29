"""From an upload to segments."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.datasets.delimited import import_text
from betahat.datasets.description import UNREADABLE, Layout
from betahat.datasets.forms import Stored
from betahat.datasets.intake import Imported, Intake
from betahat.datasets.writing import SegmentWriter
from betahat.formats import ReadLimits
from betahat.formats.columnar.parquet_batches import BatchedParquet
from betahat.formats.columnar.tables import holds_cells
from betahat.formats.errors import decoding, unreadable
from betahat.formats.large import LargeFile, LargeParquet, LargeText
from betahat_models.errors import DataError, Notice, counted, first_rows, quote
from betahat_models.tables import Notation, Table
from betahat_models.tables.shapes import unique_names


def import_rows(rows: LargeFile | Table, intake: Intake, notation: Notation, page_limits: ReadLimits) -> Imported:
    if isinstance(rows, LargeText):
        imported = import_text(rows, intake)
    elif isinstance(rows, LargeParquet):
        imported = _import_parquet(rows, intake, notation, page_limits)
    else:
        imported = _import_table(rows, intake, notation)
    check_not_empty(imported)
    intake.check_text(imported.layout.names)
    return imported


def check_not_empty(imported: Imported) -> None:
    if not imported.segments or not imported.layout.fields:
        raise DataError("too_few_rows", "there are no rows to store")


def _import_table(table: Table, intake: Intake, notation: Notation) -> Imported:
    if not table.row_count or not table.names:
        return Imported(Layout(()), ())
    names, columns, layout = unique_names(intake.names(table.names)), [], Layout((), table.named, notation)
    orders = {}
    for place, name in enumerate(names):
        try:
            column = table.column(place)
            column.cell(0)  # It fails if any cell is a list or an object.
        except DataError:
            columns.append(Stored(UNREADABLE, pa.nulls(table.row_count)))
            continue
        layout = Layout((), table.named, notation, column.habits)
        columns.append(intake.of_column(name, column))
        orders[name] = column.order
        if len(column.absent):
            message = f"column {quote(name)}: the key is absent from {counted(len(column.absent), 'row')}, as if null"
            intake.remarks.append(Notice("read_as_missing", message, name, first_rows(column.absent)))
    writer = SegmentWriter(intake.folder, names, intake.limits)
    writer.add(columns, table.line and np.fromiter(map(table.line, range(table.row_count)), np.int64))
    writer.flush()
    layout = Layout(tuple(writer.fields), table.named, notation, layout.habits)
    layout = layout.with_orders(orders.get(name, ()) for name in names)
    return Imported(layout, writer.segments, table.notices, tuple(intake.remarks))


def _import_parquet(file: LargeParquet, intake: Intake, notation: Notation, page_limits: ReadLimits) -> Imported:
    with pa.OSFile(str(file.path)) as source:
        with decoding("Parquet file"):
            parquet = BatchedParquet(source)
            found = parquet.checked_layout(intake.limits)
            parquet.check_pages(intake.limits, page_limits)
            orders = parquet.orders(found)
        names = unique_names(intake.names(found.names))
        readable = [name for name, kind in zip(found.names, found.kinds, strict=True) if holds_cells(kind)]
        writer = SegmentWriter(intake.folder, names, intake.limits)
        for batch in _decoded(parquet.batches(readable)) if readable else ():
            arrays, nothing = dict(zip(readable, batch.columns, strict=True)), pa.nulls(batch.num_rows)
            with decoding("Parquet file"):
                columns = [
                    intake.of_arrow(name, arrays[own]) if own in arrays else Stored(UNREADABLE, nothing)
                    for own, name in zip(found.names, names, strict=True)
                ]
            writer.add(columns)
    writer.flush()
    if writer.is_mixed:
        raise unreadable("a column has whole numbers of 2⁶³ or more in only some rows; send it as text")
    layout = Layout(tuple(writer.fields), notation=notation).with_orders(orders.get(own, ()) for own in found.names)
    return Imported(layout, writer.segments, found.notices)


def _decoded(batches: Iterable[Any]) -> Iterable[Any]:
    """Only what the reader raises is the file's fault. A full disk is not."""
    with decoding("Parquet file"):
        yield from batches
