"""The ids by which an outcome finds its prediction."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.tables import Cell, cell_text

_LONGEST = 64
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def keys_of(ids: Sequence[Cell | None]) -> list[bytes]:
    """The form in which ids are equal: 7, "7", 7.0 and "7.0" are one, but "007" is another.

    It is empty for what cannot be an id: a gap, or a number so large that it has lost its last digits.
    """
    return [b"%d" % cell if type(cell) is int and abs(cell) < 2**64 else _key(cell) for cell in ids]


def _key(cell: Cell | None) -> bytes:
    if cell is None or (isinstance(cell, float) and not abs(cell) < 2**53):
        return b""
    text = cell_text(cell).strip()
    if text.endswith("0") and (whole := _WHOLE.fullmatch(text)):
        text = whole[1]
    key = text.encode(errors="surrogatepass")
    # No UTF-8 holds the byte FF, so a digest is never taken for an id.
    return key if len(key) <= _LONGEST else b"\xff" + hashlib.sha256(key).digest()


def why_no_id(cell: Cell | None) -> str:
    if isinstance(cell, float):
        return f"{cell:g} has too many digits for a number to hold exactly; send such an id as text"
    return "every row needs an id"


def made_ids(count: int) -> list[str]:
    """They start with a letter, so that no spreadsheet takes one for a number, and rise with time."""
    start = f"p{time.time_ns() // 10**6:011x}{secrets.token_hex(7)}"
    return [f"{start}-{row}" for row in range(count)]


def repeatable_ids(key: str, scores: Floats) -> list[str]:
    """The same for a retry, even on a machine that rounds otherwise, but not for other rows sent under the same key."""
    digest = hashlib.sha256(key.encode(errors="surrogatepass") + (np.arcsinh(scores).round(6) + 0.0).tobytes())
    return [f"k{digest.hexdigest()[:25]}-{row}" for row in range(len(scores))]
