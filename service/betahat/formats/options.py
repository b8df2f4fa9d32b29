"""What the user says about a file, and how much reading it may cost."""

import codecs
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from betahat.formats.errors import TooLargeError
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, LimitError, OptionError, counted, quote
from betahat_models.core.lazy import lazy
from betahat_models.tables import Notation

Quoting: TypeAlias = Literal["double", "backslash", "none"]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
# Python counts these as encodings, but no file is saved in one, and some take quadratic time.
_NOT_FOR_FILES = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}
_BYTES_A_CELL = 8


@dataclass(frozen=True)
class ReadOptions:
    """Each is found from the file where it is None, and passed over by formats that have no use for it."""

    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: int | bool | None = None
    """False for no header, True for the first row that is not empty, or the header's line, from 1."""
    date_format: str | None = None
    sheet: str | None = None
    quoting: Quoting | None = None
    bad_cells: Literal["error", "gap"] | None = None
    predicting: bool = False
    """Each row is owed an answer, so a row of empty cells is kept; and unused columns may share a name."""
    keeps_row_labels: bool = False
    """The labels that R and pandas write before each row are data, as in a table of coefficients."""

    def __post_init__(self) -> None:
        self.notation  # noqa: B018
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _delimiter(self.delimiter))
        if self.encoding is not None and not _is_encoding(self.encoding):
            raise invalid_option(f"encoding must be one such as utf-8 or windows-1252, not {quote(self.encoding)}")
        if self.quoting not in (None, *get_args(Quoting)):
            raise invalid_option(f"quoting must be double, backslash or none, not {quote(self.quoting)}")
        if not (self.header in (None, True) or self.header is False or _is_line(self.header)):
            raise invalid_option(f"header must be true, false or a line counted from 1, not {quote(self.header)}")

    @lazy
    def notation(self) -> Notation:
        return Notation(self.decimal, self.date_format, self.bad_cells or "error")

    @property
    def header_line(self) -> int | None:
        return None if isinstance(self.header, bool) else self.header


def invalid_option(detail: str) -> OptionError:
    return OptionError("invalid_option", detail)


def given_names(given: Sequence[str] | None, names: Sequence[str], named: bool) -> tuple[str, ...]:
    """The names of a table's columns, under the option feature_names."""
    if given is None or tuple(given) == tuple(names):
        return tuple(names)
    if named:
        raise conflict("feature_names is for rows with no names, and these have their own")
    if len(set(given)) != len(given) or len(given) != len(names):
        raise DataError("shape_mismatch", f"feature_names must name each of {counted(len(names), 'column')} once")
    return tuple(given)


def _delimiter(given: str) -> str:
    delimiter = _DELIMITER_NAMES.get(str(given).lower(), str(given))
    if len(delimiter) != 1 or delimiter.isalnum() or delimiter in '"\r\n\0' or "\ud800" <= delimiter <= "\udfff":
        raise invalid_option(f"delimiter must be one sign, or tab, comma, semicolon, pipe or space, not {quote(given)}")
    return delimiter


def _is_encoding(name: str) -> bool:
    try:
        return codecs.lookup(name).name not in _NOT_FOR_FILES and bool("a".encode(name))
    except (LookupError, ValueError, TypeError):
        return False


def _is_line(header: object) -> bool:
    return isinstance(header, int) and header >= 1


@dataclass(frozen=True)
class ReadLimits:
    max_decompressed_bytes: int = 2 * 2**30
    """Bounds what a compressed file unpacks to, and what a table's values take once they are parsed."""
    max_json_depth: int = 32
    max_columns: int = 100_000
    size_limit: str = "max_decompressed_bytes"
    """The setting from which the first of these comes."""
    max_pieces: float = math.inf
    """Bounds what Python takes one at a time, such as cells of text, for a reader that must be quick."""
    threads: int = 1

    def check_bytes(self, size: int) -> None:
        if size > self.max_decompressed_bytes:
            raise self.too_large()

    def check_parsed(self, size: int, what: str) -> None:
        """Refuse text whose values would take `size` bytes. Tiny values take many times their text."""
        if size > self.max_decompressed_bytes:
            detail = (
                f"the {what} has too many values: once parsed they would take more than {self.size_limit}, "
                f"{self.max_decompressed_bytes:,}; send fewer rows at a time, or upload them as a data set in CSV"
            )
            raise TooLargeError("limit_exceeded", detail)

    def check_pieces(self, count: int) -> None:
        if count > self.max_pieces:
            raise self.too_large()

    def check_columns(self, count: int) -> None:
        if count > self.max_columns:
            detail = f"the data has {count:,} columns, but max_columns is {self.max_columns:,}"
            raise LimitError("limit_exceeded", detail)

    def check_shape(self, rows: int, columns: int) -> None:
        self.check_columns(columns)
        self.check_bytes(rows * max(columns, 1) * _BYTES_A_CELL)

    def too_large(self) -> TooLargeError:
        detail = f"the data unpacks to more than {self.size_limit}, {self.max_decompressed_bytes:,}"
        return TooLargeError("limit_exceeded", detail)
