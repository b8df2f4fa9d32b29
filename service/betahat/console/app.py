"""The console's own application: its routers, and what holds for every page."""

from fastapi import Depends, FastAPI, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from betahat.api.problems import ProblemError, problem_of, routing_problem
from betahat.console.pages import (
    artifacts,
    checking,
    comparing,
    deleting,
    equations,
    exporting,
    fitting,
    front,
    home,
    jobs,
    models,
    monitoring,
    plots,
    predicting,
    rows,
    trying,
    versions,
)
from betahat.console.visit import Visit
from betahat.errors import ForbiddenError
from betahat_models.core.errors import BetahatError

_PAGES = (
    home, front, equations, artifacts, fitting, jobs, models, plots, exporting, versions, deleting, trying, predicting,
    checking, monitoring, comparing, rows,
)  # fmt: skip
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # With no referrer at all, a form's Origin would be `null`.
    "x-frame-options": "DENY",  # For the report and the plots, which bring a policy of their own.
}


def create_console(service: FastAPI, routes: ASGIApp) -> ASGIApp:
    """Make the console of a service, whose pages call its `routes`, behind the middleware that they have passed."""
    console = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(_check_origin)])
    console.state.service_app = service
    console.state.routes = routes
    for pages in _PAGES:
        console.include_router(pages.router)
    for kind in (BetahatError, ProblemError, ClientDisconnect, HTTPException, Exception):
        console.add_exception_handler(kind, _show_problem)

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def add_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await console(scope, receive, add_headers)

    return with_headers


async def _check_origin(request: Request) -> None:
    """Refuse a form from another site's page, which cannot forge either header. No GET changes anything.

    Browsers send the first header only over TLS and to loopback.
    """
    if request.method != "POST":
        return
    if (site := request.headers.get("sec-fetch-site")) is not None:
        is_same_site = site == "same-origin"
    else:
        host = request.headers.get("origin", "").lower().partition("://")[2]
        is_same_site = bool(host) and host == request.headers.get("host", "").lower()
    if not is_same_site:
        raise ForbiddenError("foreign_origin", "the console takes forms from its own pages only; nothing was changed")


async def _show_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = routing_problem(request, error, "the console has no page at {path}")
    refusal = problem_of(error)
    if refusal.status == 401:
        return home.to_sign_in(request)
    response = await Visit(request).page("problem.html", refusal.report)
    response.status_code = refusal.status
    response.headers.update(refusal.headers)
    return response
