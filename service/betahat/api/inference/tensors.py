"""One tensor's data, as a JSON list or as little-endian bytes."""

import math
import struct
from collections.abc import Sequence
from itertools import chain
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat.api.schemas.inference import Datatype, InputTensor
from betahat.formats import ReadLimits
from betahat_models.core.errors import DataError, counted, quote
from betahat_models.tables import Cell, cell_text
from betahat_models.tables.shapes import plain_floats

Values: TypeAlias = NDArray[Any] | list[Any]

_DTYPES = {
    "BOOL": np.dtype("u1"),
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_CELLS: dict[str, set[type]] = {"BOOL": {bool}, "BYTES": {str}, "FP": {int, float}, "INT": {int}, "UINT": {int}}
_LENGTH = struct.Struct("<I")


def _fault(code: str, tensor: InputTensor, message: str) -> DataError:
    return DataError(code, f"the input {quote(tensor.name)} {message}")


def from_json(tensor: InputTensor) -> Values:
    """The flat values. A null is a gap."""
    cells, count = tensor.data, math.prod(tensor.shape)
    if not isinstance(cells, list):
        raise _fault("shape_mismatch", tensor, "needs a list as its data, or the parameter binary_data_size")
    if cells and isinstance(cells[0], list):
        if len(tensor.shape) != 2 or not all(isinstance(row, list) and len(row) == tensor.shape[1] for row in cells):
            raise _fault("shape_mismatch", tensor, f"has nested data that is not of its shape, {tensor.shape}")
        cells = list(chain.from_iterable(cells))
    if len(cells) != count:
        raise _fault("shape_mismatch", tensor, f"has {counted(len(cells), 'value')} for the shape {tensor.shape}")
    kind = tensor.datatype.rstrip("0123456789")
    if kind == "FP" and (floats := plain_floats(cells)) is not None:
        return floats
    allowed = _CELLS[kind] | {NoneType}
    if not allowed.issuperset(map(type, cells)):
        index = next(index for index, cell in enumerate(cells) if type(cell) not in allowed)
        message = f"is {tensor.datatype}, but holds {quote(cells[index])} in row {index // (count // tensor.shape[0])}"
        raise _fault("invalid_value", tensor, message)
    return cells


def from_bytes(tensor: InputTensor, data: memoryview, limits: ReadLimits) -> Values:
    """The flat values. NaN is a gap."""
    count = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        limits.check_pieces(count)
        return _texts(tensor, data, count)
    dtype = _DTYPES[tensor.datatype]
    if len(data) != (size := count * dtype.itemsize):
        message = f"has {counted(len(data), 'byte')}, but {tensor.shape} of {tensor.datatype} takes {size:,}"
        raise _fault("shape_mismatch", tensor, message)
    values = np.frombuffer(data, dtype)
    if tensor.datatype == "BOOL":
        if values.max(initial=0) > 1:
            raise _fault("invalid_value", tensor, "is BOOL, but holds a byte that is neither 0 nor 1")
        return values.view(bool)
    return values if values.flags.aligned else values.copy()


def _texts(tensor: InputTensor, data: memoryview, count: int) -> list[str]:
    texts: list[str] = []
    end = 0
    try:
        while len(texts) < count and end + _LENGTH.size <= len(data):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(data, end)[0]
            texts.append(str(data[start:end], "utf-8"))
    except UnicodeDecodeError:
        raise _fault("invalid_value", tensor, f"is not UTF-8 in its element {len(texts)}") from None
    if len(texts) != count or end != len(data):
        raise _fault("shape_mismatch", tensor, f"does not hold {counted(count, 'text')}, each after its length")
    return texts


def datatype_of(cells: Sequence[Cell | None]) -> Datatype:
    """The one that holds all of these labels or ids. Any mixture is text."""
    types = set(map(type, cells))
    if types == {bool}:
        return "BOOL"
    if types and types <= {int, float}:
        largest = max((abs(cell) for cell in cells if isinstance(cell, int)), default=0)
        if largest < (2**53 if float in types else 2**63):
            return "FP64" if float in types else "INT64"
    return "BYTES"


def as_values(cells: Sequence[Cell | None], datatype: str) -> Values:
    if datatype == "BYTES":
        return ["" if cell is None else cell_text(cell) for cell in cells]
    return np.array(cells, dtype=bool if datatype == "BOOL" else _DTYPES[datatype])


def to_bytes(values: Values) -> bytes:
    if isinstance(values, np.ndarray):
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    encoded = {text: _LENGTH.pack(len(raw := text.encode())) + raw for text in set(values)}
    return b"".join(map(encoded.__getitem__, values))
