"""NumPy's .npy files, read in place and without pickle."""

import functools
import io
import math
import sys
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from betahat.formats.errors import decoding, unknown_format, unreadable
from betahat.formats.options import ReadLimits


def read_array(data: memoryview, limits: ReadLimits) -> NDArray[Any]:
    """Return a read-only view of `data`. `numpy.load` would first allocate whatever the header claims."""
    with decoding(".npy file"):
        length_bytes = 2 if bytes(data[6:7]) == b"\x01" else 4
        start = 8 + length_bytes + int.from_bytes(data[8 : 8 + length_bytes], "little")
        shape, fortran_order, dtype = _read_header(bytes(data[:start]))
        kinds = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
        limits.check_shape(shape[0] if shape else 1, math.prod(shape[1:]) * len(kinds))
        count, held = math.prod(shape), len(data) - start
        if count * dtype.itemsize != held:
            raise unreadable(f"the .npy file's header promises {count * dtype.itemsize:,} bytes, but {held:,} follow")
        limits.check_pieces(count * sum(kind.kind in "US" for kind in kinds))
        array = np.frombuffer(data, dtype, count, start)
        for part in [array[name] for name in dtype.names] if dtype.names else [array]:
            if part.dtype.kind == "U":
                _check_text(part)
        return array.reshape(shape, order="F" if fortran_order else "C")


@functools.lru_cache(maxsize=64)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a header, whose size NumPy bounds. It is Python source, and takes longer than scoring a thousand rows."""
    stream = io.BytesIO(header)
    version, _ = npy_format.read_magic(stream)
    read_header = npy_format.read_array_header_1_0 if version == 1 else npy_format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        advice = "loading one would run its code, so save it as floats or as text"
        raise unknown_format("an array of pickled objects", advice)
    if version == 3 and dtype.names:  # The same as version 2, but with names in UTF-8.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    kinds = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
    if any(kind.kind not in "fiubMmUS" or _lacks_unit(kind) for kind in kinds):
        raise unknown_format("an array of neither real numbers, dates nor text")
    if any(length < 0 for length in shape):
        raise unreadable("the .npy file is damaged: its shape is negative")
    return shape, fortran_order, dtype


def _lacks_unit(dtype: np.dtype[Any]) -> bool:
    """Whether this is a time with no unit, or with one so odd that NumPy's own conversions overflow."""
    if dtype.kind not in "Mm":
        return False
    unit, count = np.datetime_data(dtype)
    return count != 1 or unit in ("generic", "ps", "fs", "as")


def _check_text(texts: NDArray[Any]) -> None:
    points = np.ascontiguousarray(texts).view(f"{texts.dtype.byteorder}u4")
    if ((points > sys.maxunicode) | ((points >= 0xD800) & (points <= 0xDFFF))).any():
        raise unreadable("the .npy file is damaged: its text is not Unicode")
