"""What a browser's forms send."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.types import Message, Receive

from betahat.api.multipart import Form, read_form
from betahat.api.options import query_pairs
from betahat.errors import SlowUploadError
from betahat_models.core.errors import BetahatError, LimitError

Fields = ImmutableMultiDict[str, str]

_MOST_FORM_BYTES = 2**18
_END_BYTES = 2**14
_LINE_END = re.compile(r"\r\n?|\n")


async def read_fields(request: Request, seconds: float) -> Fields:
    """Read a form that has no file. It is read before any key is checked, so it must be small and prompt."""
    body = b""
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                if len(body := body + chunk) > _MOST_FORM_BYTES:
                    raise LimitError("limit_exceeded", f"the console takes forms of up to {_MOST_FORM_BYTES:,} bytes")
    except TimeoutError:
        raise SlowUploadError("upload_too_slow", f"the form took more than {seconds:g} seconds to arrive") from None
    return Fields(await asyncio.to_thread(query_pairs, body))


def as_offered(sent: str, choices: Sequence[str]) -> str:
    """The choice that came back as this text, if only one can have.

    A browser writes a menu's line breaks as CRLF, and drops those of a text field.
    """
    if sent in choices:
        return sent
    for line_end in ("\r\n", ""):
        if len(matches := [choice for choice in choices if _LINE_END.sub(line_end, choice) == sent]) == 1:
            return matches[0]
    return sent


@dataclass
class PassingUpload:
    """A form with a file, on its way to the API. Only its two ends are kept, which hold all but the file's middle."""

    source: Receive
    content_type: str
    _head: bytes = b""
    _tail: bytes = b""

    async def receive(self) -> Message:
        message = await self.source()
        chunk, room = message.get("body", b""), _END_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[max(room, len(chunk) - _END_BYTES) :])[-_END_BYTES:]
        return message

    @property
    def file_name(self) -> str:
        return self._form().file_name or "rows.csv"

    @property
    def options(self) -> dict[str, str]:
        """The fields that were filled in, to be shown again. The API has read them for itself."""
        return {name: text for name, text in self._form().fields if text}

    def _form(self) -> Form:
        try:
            return read_form(self._head + self._tail, self.content_type)
        except BetahatError:
            return Form(b"", [])
