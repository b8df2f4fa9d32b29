"""One request from a browser: the forms that it sends, and the calls to the HTTP API that answer it."""

import asyncio
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any
from urllib.parse import quote

import orjson
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import Headers, ImmutableMultiDict
from starlette.types import Message, Receive, Send

from betahat.api.bodies import Form, read_form
from betahat.api.options import query_pairs
from betahat.api.problems import ProblemError
from betahat.api.responses import as_json
from betahat.api.workers import Workers
from betahat.console.rendering import query_of, render
from betahat.errors import SlowUploadError
from betahat.operations.access import Access, Scope
from betahat.operations.service import Service
from betahat.store.keys import Key, fingerprint
from betahat_models.core.errors import BetahatError, LimitError

COOKIE = "betahat_key"

Fields = ImmutableMultiDict[str, str]

_MOST_FORM_BYTES = 2**18
_END_BYTES = 2**14
_RELAYED = ("content-type", "content-length", "content-disposition", "content-security-policy")
_LINE_END = re.compile(r"\r\n?|\n")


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


def _plain_json(document: object) -> str:
    """Write JSON with its control characters escaped: a terminal would act on one, and a reader would not see it."""
    text = json.dumps(document, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(document)


def _local_file(name: str) -> str:
    """Name a file in the working directory, whatever the name says. To curl, a lone dash is the terminal."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name.rpartition("/")[2])
    return f"./{name}" if name.startswith("-") else name


class Visit:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.secret = request.cookies.get(COOKIE)
        self.upload = PassingUpload(request.receive, request.headers.get("content-type", ""))
        self._app: FastAPI = request.app.state.service_app
        self.access: Access = self._app.state.access
        self.service: Service = self._app.state.service
        self.workers: Workers = self._app.state.workers
        self.settings = self.service.settings

    @property
    def key(self) -> Key | None:
        return None if self.secret is None else self.access.in_force.get(fingerprint(self.secret))

    @property
    def is_secure(self) -> bool:
        """Whether the browser speaks TLS, which a proxy in front would have ended."""
        said = (self.request.headers.get(name, "") for name in ("x-forwarded-proto", "origin", "referer"))
        origin = f"https://{self.request.headers.get('host')}/"
        return any(text == "https" or f"{text}/".startswith(origin) for text in said)

    def may(self, scope: str) -> bool:
        """Whether to offer what needs this scope. The route itself decides."""
        scopes = () if (key := self.key) is None else key.scopes
        return self.access.is_open or scope in scopes or Scope.ADMIN in scopes

    def curl(self, call: ApiCall, file: str | None = None, output: str | None = None) -> str:
        """Write a call as a command for a POSIX shell, which sends `file` and saves to `output`, with no key in it.

        A refusal or a broken download makes it fail, and leaves any earlier `output` as it was.
        """
        origin = f"http{'s' * self.is_secure}://{self.request.headers.get('host', 'localhost')}"
        has_body = call.json is not None or file is not None
        method = "" if call.method == ("POST" if has_body else "GET") else f"-X {call.method} "
        lines = [f"curl --fail-with-body {method}{shlex.quote(origin + call.target)}"]
        if not self.access.is_open:
            lines.append('-H "Authorization: Bearer $BETAHAT_API_KEY"')
        lines += [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in call.headers.items()]
        if call.json is not None:
            lines.append(f"-d {shlex.quote(_plain_json(call.json))}")
        if file is not None:
            lines.append(f"--data-binary {shlex.quote('@' + _local_file(file))}")
        if output is not None:
            whole, part = (shlex.quote(_local_file(output) + suffix) for suffix in ("", ".part"))
            lines.append(f"-o {part} && mv {part} {whole}")
        return " \\\n  ".join(lines)

    async def fields(self) -> Fields:
        return await _read_fields(self.request, self.settings.max_upload_pause_seconds)

    async def call(self, call: ApiCall, upload: Receive | None = None) -> Response:
        """Make a call whose answer comes in one piece, as all do but a data set's rows."""
        sent: list[Message] = []

        async def take(message: Message) -> None:
            sent.append(message)

        await self.stream(call, take, upload)
        start, body = sent
        return Response(body["body"], start["status"], Headers(raw=start["headers"]))

    async def stream(self, call: ApiCall, send: Send, upload: Receive | None = None) -> None:
        """Make a call, whose body is its JSON or else the `upload`. `send` its answer, or raise its problem report."""
        headers = {**call.headers, **({} if self.secret is None else {"authorization": f"Bearer {self.secret}"})}
        scope = {
            "type": "http",
            "app": self._app,
            "method": call.method,
            "path": call.decoded_path,
            "query_string": query_of(call.query).encode(),
            "headers": [(name.lower().encode(), value.encode(errors="replace")) for name, value in headers.items()],
        }
        unsent = [] if upload else [{"type": "http.request", "body": b"" if call.json is None else as_json(call.json)}]
        refusal: list[Message] = []

        async def give() -> Message:
            """Give the body, and then word of the visitor's hanging up."""
            return unsent.pop() if unsent else await (upload or self.request.receive)()

        async def take(message: Message) -> None:
            if refusal or message.get("status", 0) >= 400:
                refusal.append(message)
            else:
                await send(message)

        await self.request.app.state.routes(scope, give, take)
        if refusal:
            start, body = refusal
            kept = {name: value for name, value in Headers(raw=start["headers"]).items() if name == "retry-after"}
            raise ProblemError(orjson.loads(body["body"]), kept)

    async def document(self, call: ApiCall) -> dict[str, Any]:
        return await document_of(await self.call(call))

    async def get(self, path: str, **parameters: str) -> dict[str, Any]:
        return await self.document(ApiCall(f"GET {path}", parameters))

    async def has(self, path: str, **parameters: str) -> bool:
        """Whether a link to this would lead anywhere. What a version or a job names may have been deleted since."""
        try:
            await self.call(ApiCall(f"GET {path}", parameters))
        except ProblemError as refusal:
            if refusal.report["status"] in (403, 404):
                return False
            if refusal.report["status"] != 409:  # What is damaged is still there.
                raise
        return True

    async def pass_upload(self, call: ApiCall) -> Response:
        """Make a call whose body is the request's own, as that arrives."""
        content_headers = {name: value for name, value in self.request.headers.items() if name.startswith("content-")}
        call = replace(call, headers={**content_headers, **call.headers})
        return await self.call(call, self.upload.receive)

    async def page(self, template: str, problem: dict[str, Any] | None = None, **context: Any) -> Response:
        """Render a page. A form that was refused is shown again with its `problem`, and under that status."""
        content = await asyncio.to_thread(render, template, visit=self, problem=problem, **context)
        return HTMLResponse(content, problem["status"] if problem and self.request.method == "POST" else 200)


class Relay(Response):
    """A call's answer, passed to the browser as it comes, with these `headers` too. A refusal is raised."""

    def __init__(self, visit: Visit, call: ApiCall, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._visit = visit
        self._call = call
        self._added = headers or {}

    async def __call__(self, scope: object, receive: Receive, send: Send) -> None:
        async def pass_on(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = {name: value for name, value in Headers(raw=message["headers"]).items() if name in _RELAYED}
                message = {**message, "headers": Headers({**self._added, **own}).raw}
            await send(message)

        await self._visit.stream(self._call, pass_on)


async def _visit(request: Request) -> Visit:
    return Visit(request)


VisitDep = Annotated[Visit, Depends(_visit)]


async def document_of(response: Response) -> dict[str, Any]:
    document: dict[str, Any] = await asyncio.to_thread(orjson.loads, response.body)
    return document


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)


async def _read_fields(request: Request, seconds: float) -> Fields:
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
    """Find the choice that came back as this text, if only one can have.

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
