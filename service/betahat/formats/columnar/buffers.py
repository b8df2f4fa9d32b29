"""Moving values between Arrow and NumPy through their buffers.

pyarrow's own conversions import pandas wherever it is installed, which takes longer than most reads.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from betahat_models.core.arrays import Floats, Integers, Mask


def chunks_in(values: Any) -> list[Any]:
    return [chunk for chunk in getattr(values, "chunks", [values]) if len(chunk)]


def _joined(parts: list[NDArray[Any]], dtype: Any) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])


def raw_of(values: Any) -> NDArray[Any]:
    """Numbers in their own type, with anything at all for null. A single chunk is not copied."""
    kind = "f" if pa.types.is_floating(values.type) else "u" if pa.types.is_unsigned_integer(values.type) else "i"
    dtype = np.dtype(f"{kind}{values.type.bit_width // 8}")
    parts = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in chunks_in(values)
    ]
    return _joined(parts, dtype)


def mask_of(truths: Any) -> Mask:
    return raw_of(truths.cast(pa.int8())).astype(bool)


def valid_of(values: Any) -> Mask:
    return mask_of(values.is_valid())


def floats_of(values: Any) -> Floats:
    """Float64, with NaN for null."""
    with np.errstate(invalid="ignore"):
        floats = raw_of(values).astype(np.float64, copy=False)
    return np.where(valid_of(values), floats, np.nan) if values.null_count else floats


def copy_floats(values: Any, out: Floats) -> Floats:
    """As `floats_of`, into an array that is already there."""
    return np.concatenate([np.empty(0), *map(floats_of, chunks_in(values))], out=out)


def matrix_of(block: Floats, slots: list[int]) -> Floats:
    """These rows of a block, as the columns of a matrix. A run of them is not copied."""
    run = range(slots[0], slots[0] + len(slots))
    return (block[run.start : run.stop] if slots == list(run) else block[slots]).T


def integers_of(values: Any, null: int) -> Integers:
    integers = raw_of(values).astype(np.intp)
    return np.where(valid_of(values), integers, null) if values.null_count else integers


def mask_array(mask: Mask) -> Any:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])


def array_of(values: NDArray[Any], known: Mask | None = None) -> Any:
    """Null where a value is not `known`."""
    validity = None if known is None or known.all() else mask_array(known).buffers()[1]
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def text_array(texts: Sequence[str]) -> Any:
    """An array of large strings."""
    joined = "".join(texts)
    sizes = map(len, texts if joined.isascii() else map(str.encode, texts))
    offsets = np.zeros(len(texts) + 1, dtype=np.int64)
    np.cumsum(np.fromiter(sizes, np.int64, len(texts)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def text_parts(texts: Any) -> tuple[Integers, NDArray[np.uint8]]:
    """The offsets and the bytes of one array of large strings."""
    _, offsets, data = texts.buffers()
    return np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8), np.frombuffer(data, np.uint8)


def release_memory() -> None:
    """Give the system back what Arrow has freed."""
    pa.default_memory_pool().release_unused()
