"""A call to the HTTP API: making it from inside the process, and showing it as a curl command."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import orjson
from fastapi import FastAPI, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive

from betahat.api.problems import ProblemError
from betahat.api.responses import as_json
from betahat.console.addresses import query_of

KEY_VARIABLE = "BETAHAT_API_KEY"


@dataclass(frozen=True)
class ApiCall:
    route: str
    """A method and a pattern, as in `GET /models/{ref}`."""
    path: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, Any] = field(default_factory=dict)
    json: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def method(self) -> str:
        return self.route.split()[0]

    @property
    def decoded_path(self) -> str:
        """The path as a server gives it. What a visitor typed stays one segment, so it cannot reach another route."""
        segments = {name: value.replace("/", "%2F") or " " for name, value in self.path.items()}
        return self.route.split()[1].format_map(segments)

    @property
    def target(self) -> str:
        path, query = quote(self.decoded_path, safe=":@/"), query_of(self.query)
        return f"{path}?{query}" if query else path


@dataclass(frozen=True)
class Api:
    """The service's application, and its routes as they are behind the middleware that the visitor has passed."""

    app: FastAPI
    routes: ASGIApp

    async def answer(self, call: ApiCall, key: str | None, receive: Receive, passing: bool = False) -> Response:
        """Make a call, and raise its problem report if it is refused.

        Its body is its JSON or, when `passing`, what `receive` gives. That also tells if the visitor hangs up.
        """
        headers = {**call.headers, **({} if key is None else {"authorization": f"Bearer {key}"})}
        scope = {
            "type": "http",
            "app": self.app,
            "method": call.method,
            "path": call.decoded_path,
            "query_string": query_of(call.query).encode(),
            "headers": [(name.lower().encode(), value.encode(errors="replace")) for name, value in headers.items()],
        }
        unsent = [] if passing else [{"type": "http.request", "body": b"" if call.json is None else as_json(call.json)}]
        sent: list[Message] = []

        async def give() -> Message:
            return unsent.pop() if unsent else await receive()

        async def take(message: Message) -> None:
            sent.append(message)

        await self.routes(scope, give, take)
        start, body = sent  # No page downloads a data set, which alone comes in pieces.
        response = Response(body["body"], start["status"], Headers(raw=start["headers"]))
        if response.status_code >= 400:
            kept = {name: value for name, value in response.headers.items() if name == "retry-after"}
            raise ProblemError(orjson.loads(response.body), kept)
        return response


def curl_command(call: ApiCall, origin: str, keyed: bool, file: str | None = None, output: str | None = None) -> str:
    """A call as a command for a POSIX shell, which sends `file` and saves to `output`. The key is a variable."""
    has_body = call.json is not None or file is not None
    method = "" if call.method == ("POST" if has_body else "GET") else f"-X {call.method} "
    lines = [f"curl {method}{shlex.quote(origin + call.target)}"]
    if keyed:
        lines.append(f'-H "Authorization: Bearer ${KEY_VARIABLE}"')
    lines += [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in call.headers.items()]
    if call.json is not None:
        lines.append(f"-d {shlex.quote(_plain_json(call.json))}")
    if file is not None:
        lines.append(f"--data-binary {shlex.quote('@' + _local_file(file))}")
    if output is not None:
        lines.append(f"-o {shlex.quote(_local_file(output))}")
    return " \\\n  ".join(lines)


def _plain_json(document: object) -> str:
    """JSON with its control characters escaped: a terminal would act on one, and a reader would not see it."""
    text = json.dumps(document, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(document)


def _local_file(name: str) -> str:
    """A file in the working directory, whatever the name says. To curl, a lone dash is the terminal."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name.rpartition("/")[2])
    return f"./{name}" if name.startswith("-") else name
