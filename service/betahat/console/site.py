"""The table of pages, and what holds for every one of them."""

from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from betahat.api.dispatch import Dispatcher
from betahat.api.observer import ROUTE_KEY
from betahat.api.problems import problem, problem_of
from betahat.console import session
from betahat.console.asking import RefusedError
from betahat.console.pages import files, fitting, home, jobs, model, monitoring, scoring, trying, versions
from betahat.console.visit import COOKIE, Visit
from betahat.operations.access import Access
from betahat.settings import Settings
from betahat_models.core.errors import quote

_MODEL = "/console/models/{ref}"
_PAGES: tuple[tuple[str, str, Callable[..., Awaitable[Response]]], ...] = (
    ("GET", "/", home.front),
    ("GET", "/console", home.to_front),
    ("GET", "/console/static/{name}", files.asset),
    ("GET", "/console/sign-in", session.sign_in_form),
    ("POST", "/console/sign-in", session.sign_in),
    ("POST", "/console/sign-out", session.sign_out),
    ("GET", "/console/datasets", home.to_front),
    ("POST", "/console/datasets", home.upload),
    ("GET", "/console/datasets/{dataset}", fitting.columns),
    ("POST", "/console/datasets/{dataset}", fitting.fit),
    ("POST", "/console/datasets/{dataset}/delete", home.delete_dataset),
    ("GET", "/console/jobs/{job}", jobs.progress),
    ("POST", "/console/jobs/{job}", jobs.cancel),
    ("GET", _MODEL, model.overview),
    ("GET", f"{_MODEL}/plots", model.plots),
    ("GET", f"{_MODEL}/plots/{{plot}}.svg", files.plot),
    ("GET", f"{_MODEL}/try", trying.row_form),
    ("POST", f"{_MODEL}/try", trying.try_row),
    ("GET", f"{_MODEL}/score", scoring.file_form),
    ("POST", f"{_MODEL}/score", scoring.score_file),
    ("GET", f"{_MODEL}/versions", versions.listing),
    ("POST", f"{_MODEL}/versions", versions.move_alias),
    ("GET", f"{_MODEL}/compare", versions.compare),
    ("GET", f"{_MODEL}/monitor", monitoring.monitor),
    ("POST", f"{_MODEL}/monitor", monitoring.send_outcomes),
    ("GET", f"{_MODEL}/recalibrate", monitoring.recalibration_form),
    ("POST", f"{_MODEL}/recalibrate", monitoring.recalibrate),
    ("GET", f"{_MODEL}/export", model.exports),
    ("GET", f"{_MODEL}/export/{{kind}}", files.download),
    ("GET", f"{_MODEL}/report", files.report),
)
"""No GET changes anything, so only a POST has its origin checked."""

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # With no referrer at all, a form's Origin would be `null`.
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",  # For the report and the plots, which bring a policy of their own.
}


class Site:
    def __init__(self, dispatcher: Dispatcher, access: Access, settings: Settings) -> None:
        self._parts = dispatcher, access, settings
        self._pages = [(method, path, compile_path(path)[0], page) for method, path, page in _PAGES]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        visit = Visit(request, *self._parts, request.cookies.get(COOKIE))
        try:
            response = await self._answer(visit)
        except ClientDisconnect:
            response = Response(status_code=400)
        except RefusedError as refusal:
            response = await _refused(visit, refusal)
        except Exception as error:
            response = await _refused(visit, RefusedError(problem_of(error)))
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        await response(scope, receive, send)

    async def _answer(self, visit: Visit) -> Response:
        scope = visit.request.scope
        wanted = scope["path"].removesuffix("/") or "/"
        for method, path, pattern, page in self._pages:
            if method == scope["method"].replace("HEAD", "GET") and (match := pattern.match(wanted)):
                scope[ROUTE_KEY] = path
                if method == "POST":
                    session.check_origin(visit.request)
                return await page(visit, **match.groupdict())
        if allowed := ", ".join(method for method, _, pattern, _ in self._pages if pattern.match(wanted)):
            raise RefusedError(problem(405, "method_not_allowed", f"{quote(wanted)} takes {allowed}", allow=allowed))
        raise RefusedError(problem(404, "route_not_found", f"the console has no page at {quote(wanted)}"))


async def _refused(visit: Visit, refusal: RefusedError) -> Response:
    if refusal.problem["status"] == 401:
        return session.to_sign_in(visit.request)
    response = await visit.page("problem.html", refusal.problem)
    response.status_code = refusal.problem["status"]
    response.headers.update(refusal.headers)
    return response
