"""Multipart bodies: the field `file` is the data, and every other field is an option."""

import io
import re
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from betahat.formats import Source, UnreadableError
from betahat_models.core.errors import LimitError, OptionError, quote

_ESCAPED = re.compile(rb"%(22|0A|0D)")
"""Browsers and curl write so the three signs in a file's name that would end its header."""
_MAX_FIELDS = 10_000
_MAX_FIELD_BYTES = 8 * 2**20


def is_form(content_type: str) -> bool:
    return content_type[:19].lower() == "multipart/form-data"


def _parameters(header: str | bytes) -> dict[bytes, bytes]:
    try:
        return parse_options_header(header)[1]
    except (ValueError, TypeError, LookupError) as error:
        raise UnreadableError("unreadable", "a header of the multipart body cannot be read") from error


class Form(NamedTuple):
    file: Source
    fields: list[tuple[str, str]]
    file_name: str | None = None


def read_form(body: Source, content_type: str) -> Form:
    """Split a form into its file and its fields. A body that is no form is itself the file."""
    if not is_form(content_type) or not (boundary := _parameters(content_type).get(b"boundary")):
        return Form(body, [])
    with ExitStack() as stack:
        source = stack.enter_context(body.open("rb") if isinstance(body, Path) else io.BytesIO(body))
        target = body.with_name("file") if isinstance(body, Path) else None
        form = _Form(stack.enter_context(target.open("wb") if target else io.BytesIO()))
        try:
            parser = MultipartParser(boundary, form.callbacks())
            while chunk := source.read(2**20):
                parser.write(chunk)
        except (FormParserError, UnicodeDecodeError) as error:
            raise UnreadableError("unreadable", f"the multipart body is damaged: {error}") from error
        if not form.ended:
            raise UnreadableError("unreadable", "the multipart body is cut short: its closing boundary is missing")
        file = form.file.getvalue() if isinstance(form.file, io.BytesIO) else target or b""
        return Form(file, form.fields, form.file_name)


class _Form:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.ended = file, False
        self.fields: list[tuple[str, str]] = []
        self.file_name: str | None = None
        self._has_file, self._field_bytes = False, 0
        self._name, self._header, self._value = "", bytearray(), bytearray()

    def callbacks(self) -> Any:
        return {
            "on_header_field": lambda data, start, end: self._keep(self._header, data[start:end]),
            "on_header_value": lambda data, start, end: self._keep(self._value, data[start:end]),
            "on_header_end": self._end_header,
            "on_part_data": self._data,
            "on_part_end": self._end_part,
            "on_end": self._end,
        }

    def _keep(self, buffer: bytearray, data: bytes) -> None:
        self._field_bytes += len(data)
        if self._field_bytes > _MAX_FIELD_BYTES or len(self.fields) > _MAX_FIELDS:
            detail = f"a form's options are limited to {_MAX_FIELDS:,} fields and {_MAX_FIELD_BYTES:,} bytes"
            raise LimitError("limit_exceeded", f"{detail}; the data goes in the field named file")
        buffer += data

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            parameters = _parameters(bytes(self._value))
            self._name = parameters.get(b"name", b"").decode()
            if b"filename" in parameters and self._name != "file":
                raise OptionError("unknown_option", f'the data goes in the field "file", not in {quote(self._name)}')
            if self._name == "file" and self._has_file:
                raise OptionError("conflicting_option", "the form has two files; send one")
            self._has_file |= self._name == "file"
            name = _ESCAPED.sub(lambda sign: bytes.fromhex(sign[1].decode()), parameters.get(b"filename", b""))
            self.file_name = name.decode(errors="replace") or self.file_name
        self._header, self._value = bytearray(), bytearray()

    def _data(self, data: bytes, start: int, end: int) -> None:
        if self._name == "file":
            self.file.write(memoryview(data)[start:end])
        else:
            self._keep(self._value, data[start:end])

    def _end_part(self) -> None:
        if self._name != "file":
            self.fields.append((self._name, self._value.decode()))
        self._name, self._value = "", bytearray()

    def _end(self) -> None:
        self.ended = True
