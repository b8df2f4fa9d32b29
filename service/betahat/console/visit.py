"""One request from a browser, and all that a page needs to answer it."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from betahat.api.dispatch import Dispatcher
from betahat.api.messages import Reply
from betahat.console.asking import Ask, answer_to
from betahat.console.curl import curl_command
from betahat.console.forms import Fields, PassingUpload, read_fields
from betahat.console.rendering import render
from betahat.operations.access import Access, Scope
from betahat.settings import Settings
from betahat.store.keys import Key, fingerprint

COOKIE = "betahat_key"


@dataclass
class Visit:
    request: Request
    dispatcher: Dispatcher
    access: Access
    settings: Settings
    secret: str | None = field(repr=False)
    upload: PassingUpload = field(init=False)

    def __post_init__(self) -> None:
        self.upload = PassingUpload(self.request.receive, self.request.headers.get("content-type", ""))

    @property
    def key(self) -> Key | None:
        return None if self.secret is None else self.access.in_force.get(fingerprint(self.secret))

    @property
    def is_secure(self) -> bool:
        """Whether the browser speaks TLS, which a proxy in front would have ended."""
        said = (self.request.headers.get(name, "") for name in ("x-forwarded-proto", "origin", "referer"))
        own = f"https://{self.request.headers.get('host')}/"
        return any(text == "https" or f"{text}/".startswith(own) for text in said)

    def may(self, address: str) -> bool:
        """Whether to offer what calls this route. The route itself decides."""
        scopes = () if (key := self.key) is None else key.scopes
        return self.access.is_open or any(scope in scopes for scope in (*Ask(address).route.scopes, Scope.ADMIN))

    def body_limit(self, address: str) -> int:
        return int(getattr(self.settings, Ask(address).route.body_limit))

    def curl(self, ask: Ask, file: str | None = None, output: str | None = None) -> str:
        origin = f"http{'s' * self.is_secure}://{self.request.headers.get('host', 'localhost')}"
        return curl_command(ask, origin, not self.access.is_open, file, output)

    async def fields(self) -> Fields:
        return await read_fields(self.request, self.settings.max_upload_pause_seconds)

    async def call(self, ask: Ask) -> Reply:
        return await answer_to(ask, self.dispatcher, self.secret, self.request.receive)

    async def ask(self, ask: Ask) -> dict[str, Any]:
        return await document_of(await self.call(ask))

    async def get(self, path: str, **parameters: str) -> dict[str, Any]:
        return await self.ask(Ask(f"GET {path}", parameters))

    async def pass_upload(self, ask: Ask) -> Reply:
        """The request's own body goes to the route as it arrives."""
        own = {name: value for name, value in self.request.headers.items() if name.startswith("content-")}
        ask = replace(ask, headers={**own, **ask.headers})
        return await answer_to(ask, self.dispatcher, self.secret, self.upload.receive, passing=True)

    async def page(self, template: str, problem: dict[str, Any] | None = None, **context: Any) -> Response:
        """A form that was refused is shown again with its `problem`, and under that status."""
        content = await asyncio.to_thread(render, template, visit=self, problem=problem, **context)
        return HTMLResponse(content, problem["status"] if problem and self.request.method == "POST" else 200)


async def document_of(reply: Reply) -> dict[str, Any]:
    document: dict[str, Any] = await asyncio.to_thread(orjson.loads, reply.content)
    return document


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)
