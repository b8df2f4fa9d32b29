"""One request from a browser, and all that a page needs to answer it."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from betahat.console.api_calls import Api, ApiCall, curl_command
from betahat.console.forms import Fields, PassingUpload, read_fields
from betahat.console.rendering import render
from betahat.operations.access import Access, Scope
from betahat.settings import Settings
from betahat.store.keys import Key, fingerprint

COOKIE = "betahat_key"


@dataclass
class Visit:
    request: Request
    api: Api
    access: Access
    settings: Settings
    upload: PassingUpload
    secret: str | None = field(repr=False)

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
        origin = f"http{'s' * self.is_secure}://{self.request.headers.get('host', 'localhost')}"
        return curl_command(call, origin, not self.access.is_open, file, output)

    async def fields(self) -> Fields:
        return await read_fields(self.request, self.settings.max_upload_pause_seconds)

    async def call(self, call: ApiCall) -> Response:
        return await self.api.answer(call, self.secret, self.request.receive)

    async def document(self, call: ApiCall) -> dict[str, Any]:
        return await document_of(await self.call(call))

    async def get(self, path: str, **parameters: str) -> dict[str, Any]:
        return await self.document(ApiCall(f"GET {path}", parameters))

    async def pass_upload(self, call: ApiCall) -> Response:
        """Make a call whose body is the request's own, as that arrives."""
        content_headers = {name: value for name, value in self.request.headers.items() if name.startswith("content-")}
        call = replace(call, headers={**content_headers, **call.headers})
        return await self.api.answer(call, self.secret, self.upload.receive, passing=True)

    async def page(self, template: str, problem: dict[str, Any] | None = None, **context: Any) -> Response:
        """A form that was refused is shown again with its `problem`, and under that status."""
        content = await asyncio.to_thread(render, template, visit=self, problem=problem, **context)
        return HTMLResponse(content, problem["status"] if problem and self.request.method == "POST" else 200)


async def visit_of(request: Request) -> Visit:
    api: Api = request.app.state.api
    upload = PassingUpload(request.receive, request.headers.get("content-type", ""))
    return Visit(
        request, api, api.app.state.access, api.app.state.service.settings, upload, request.cookies.get(COOKIE)
    )


VisitDep = Annotated[Visit, Depends(visit_of)]


async def document_of(response: Response) -> dict[str, Any]:
    document: dict[str, Any] = await asyncio.to_thread(orjson.loads, response.body)
    return document


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)
