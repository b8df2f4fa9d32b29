"""Putting a reply on the wire."""

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from betahat.api.messages import Reply

_NO_SNIFFING = (b"x-content-type-options", b"nosniff")


async def send_reply(scope: Scope, send: Send, reply: Reply) -> None:
    headers = [_NO_SNIFFING]
    for name, value in reply.headers.items():
        headers.append((name.encode("latin-1"), value.encode("latin-1")))
    if reply.status != 204:
        headers.append((b"content-length", b"%d" % len(reply.content)))
    if (media_type := reply.media_type) is not None:
        if media_type.startswith("text/") and "charset=" not in media_type:
            media_type += "; charset=utf-8"
        headers.append((b"content-type", media_type.encode()))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.content})


class ReplyResponse(Response):
    """For where Starlette wants a response of its own kind."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(status_code=reply.status)
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send_reply(scope, send, self._reply)
