"""Putting a reply on the wire."""

import orjson
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from betahat.api.messages import JSON, Reply, as_json

_NO_SNIFFING = (b"x-content-type-options", b"nosniff")


async def send_reply(scope: Scope, send: Send, reply: Reply) -> None:
    if reply.status >= 400 and f"{scope['path']}/".startswith("/v2/"):
        reply = _as_inference_error(reply)
    await send(head_of(reply))
    await send({"type": "http.response.body", "body": reply.content})


def head_of(reply: Reply, has_length: bool = True) -> Message:
    headers = [_NO_SNIFFING]
    for name, value in reply.headers.items():
        headers.append((name.encode("latin-1"), value.encode("latin-1")))
    if has_length and reply.status != 204:
        headers.append((b"content-length", b"%d" % len(reply.content)))
    if (media_type := reply.media_type) is not None:
        if media_type.startswith("text/") and "charset=" not in media_type:
            media_type += "; charset=utf-8"
        headers.append((b"content-type", media_type.encode()))
    return {"type": "http.response.start", "status": reply.status, "headers": headers}


def _as_inference_error(problem: Reply) -> Reply:
    """The Open Inference Protocol has one field for an error, and its clients expect 400 for a wrong request."""
    content = as_json({"error": orjson.loads(problem.content)["detail"]})
    return Reply(content, JSON, 400 if problem.status == 422 else problem.status, problem.headers)


class ReplyResponse(Response):
    """For where Starlette wants a response of its own kind."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(status_code=reply.status)
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send_reply(scope, send, self._reply)
