"""Arrow IPC, as a file (Feather) or a stream."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.formats.columnar.buffers import valid_of
from betahat.formats.columnar.ipc_messages import (
    LONGEST_KEPT,
    MOST_KEPT,
    doubles_in_place,
    file_messages,
    unpacked_size,
)
from betahat.formats.columnar.tables import Layout, as_matrix, to_table
from betahat.formats.errors import decoding
from betahat.formats.options import ReadLimits, ReadOptions
from betahat_models.arrays import Floats
from betahat_models.tables import Notation, Table, column_of

_PIECES_A_PART = 4
"""A message or a column costs about as much to read as this many cells of text."""
_LAYOUTS: dict[bytes, Layout] = {}


def read_ipc(data: bytes, options: ReadOptions, limits: ReadLimits) -> Table:
    is_file = data.startswith(b"ARROW1")
    with decoding("Arrow file" if is_file else "Arrow stream"):
        size, pieces, schema = 0, 0, b""
        for message in file_messages(data) if is_file else pa.ipc.MessageReader.open_stream(data):
            if not pieces and not is_file:
                schema = message.metadata.to_pybytes()
            size, pieces = size + unpacked_size(message), pieces + _PIECES_A_PART
            limits.check_bytes(size)
            limits.check_pieces(pieces)
        known = _LAYOUTS.get(schema) if pieces == 2 * _PIECES_A_PART else None
        if known is not None and len(known.doubles) == known.width:
            limits.check_pieces(pieces + _PIECES_A_PART * known.width)
            if (matrix := doubles_in_place(schema, message, known.width)) is not None:
                limits.check_shape(*matrix.shape)
                return _of_doubles(known.names, matrix, options.notation)
        pa.set_cpu_count(limits.threads)
        reader = pa.ipc.open_file(data) if is_file else pa.ipc.open_stream(data)
        limits.check_columns(width := len(reader.schema))
        limits.check_pieces(pieces + _PIECES_A_PART * width)
        batches = list(map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader)
        table = batches[0] if len(batches) == 1 else pa.Table.from_batches(batches, reader.schema)
        limits.check_shape(table.num_rows, width)
        layout = _layout(schema, reader)
        limits.check_pieces(table.num_rows * (width - len(layout.numbers)))
        table.validate(full=len(layout.readable) == width)
        if len(layout.readable) < width:
            table.select(layout.readable).validate(full=True)

        def values(at: int) -> Any:
            return pa.chunked_array([table.column(at)]) if len(batches) == 1 else table.column(at)

        for at in layout.unusual:
            size += sum(map(_viewed_size, values(at).chunks))
        limits.check_bytes(size)
        return to_table(layout, values, table.num_rows, options.notation, functools.partial(as_matrix, layout, table))


def _of_doubles(names: tuple[str, ...], matrix: Floats, notation: Notation) -> Table:
    """For one batch under a schema that pyarrow has read before. It would take longer to read than to score."""

    def gather(places: Sequence[int]) -> Floats:
        return matrix if places == range(len(names)) else matrix[:, places]

    return Table(names, len(matrix), lambda at: column_of(names[at], matrix[:, at], notation), gather=gather)


def _layout(schema: bytes, reader: Any) -> Layout:
    """A stream's first message is its schema, and callers send the same one again and again."""
    if (layout := _LAYOUTS.get(schema)) is None:
        layout = Layout(list(reader.schema))
        if len(_LAYOUTS) >= MOST_KEPT:
            _LAYOUTS.clear()
        if 0 < len(schema) <= LONGEST_KEPT:
            _LAYOUTS[schema] = layout
    return layout


def _viewed_size(chunk: Any) -> int:
    """The text that an array of views stands for: many views may share the same bytes."""
    if pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary
    if isinstance(chunk.type, pa.BaseExtensionType):
        chunk = chunk.storage
    if chunk.type not in (pa.string_view(), pa.binary_view()) or not len(chunk):
        return 0
    lengths = np.frombuffer(chunk.buffers()[1], np.int32, 4 * len(chunk), 16 * chunk.offset)[::4]
    return int(lengths[valid_of(chunk)].sum(dtype=np.int64))
