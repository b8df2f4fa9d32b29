"""Errors as RFC 9457 problem reports, and the exception handlers that answer with them."""

import errno
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from betahat import errors
from betahat.api.dependencies import request_model
from betahat.api.options import option_error
from betahat.api.responses import JSONAnswer
from betahat.formats import UnknownFormatError, UnreadableError
from betahat_models.core.errors import ArtifactError, BetahatError, Fault, LimitError, quote

PROBLEM = "application/problem+json"
FAILURES = {
    "400": "The body or the query cannot be read",
    "401": "No valid API key",
    "403": "The key lacks the scope, or the Host or Origin is foreign",
    "404": "No such model, alias, job or data set",
    "408": "The upload was too slow",
    "409": "What is stored does not allow it, or is damaged",
    "413": "Past a limit",
    "415": "The data is of no known format",
    "422": "The request was read, but is wrong",
    "429": "Past the key's rate limit",
    "503": "Busy, or the database is unavailable",
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"$ref": f"#/components/responses/Problem{status}"} for status in FAILURES
}
"""The `responses` that all native routes share."""

_STATUSES: dict[type[BetahatError], int] = {
    UnreadableError: 400,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.SlowUploadError: 408,
    ArtifactError: 409,
    errors.ConflictError: 409,
    LimitError: 413,
    UnknownFormatError: 415,
    errors.RateLimitError: 429,
    errors.BusyError: 503,
    errors.StoreError: 503,
}
_log = logging.getLogger("uvicorn.error")


@dataclass
class ProblemError(Exception):
    """A failure as its caller is told of it. In this form it crosses from a child process, or out of a stored job."""

    report: dict[str, Any]
    headers: dict[str, str]

    @property
    def status(self) -> int:
        return int(self.report["status"])

    @property
    def content(self) -> bytes:
        return json.dumps(self.report, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def problem(status: int, code: str, detail: str, faults: Sequence[Fault] = (), wait_seconds: float = 5) -> ProblemError:
    report: dict[str, Any] = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail, "code": code}
    if faults:
        report["errors"] = [
            {"row": fault.row, "column": fault.column, "message": fault.message}
            | ({} if fault.line is None else {"line": fault.line})
            for fault in faults
        ]
    headers = {"www-authenticate": "Bearer"} if status == 401 else {}
    if status in (429, 503):
        headers["retry-after"] = str(math.ceil(wait_seconds))
    return ProblemError(report, headers)


def problem_of(error: Exception) -> ProblemError:
    """Make the report of any exception. One that is not expected is logged, and its caller is told only that."""
    if isinstance(error, ProblemError):
        return error
    if isinstance(error, ClientDisconnect):
        return problem(400, "unreadable", "the connection closed before the answer was ready")
    if isinstance(error, MemoryError):
        return problem(413, "limit_exceeded", "this needs more memory than the machine has; send less")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = errors.StoreError("store_unavailable", f"the data directory cannot be written: {error.strerror}")
    if not isinstance(error, BetahatError):
        _log.error("A request failed unexpectedly", exc_info=error)
        detail = "betahat failed in a way that it should not; the server's log has the cause"
        return problem(500, "internal_error", detail)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
    return problem(status, error.code, error.detail, error.faults, getattr(error, "wait_seconds", 5))


def routing_problem(request: Request, error: Exception, missing: str) -> ProblemError:
    """Report a request that no route takes: 405 with the methods that its path does take, or else 404."""
    path = request.scope["path"]
    if not isinstance(error, HTTPException) or error.status_code != 405:
        return problem(404, "route_not_found", missing.format(path=quote(path)))
    methods = set()
    for method in ("GET", "POST", "PUT", "DELETE"):
        scope = {"type": "http", "method": method, "path": path}
        if any(route.matches(scope)[0] is Match.FULL for route in request.app.routes):
            methods |= {"GET", "HEAD"} if method == "GET" else {method}
    allowed = ", ".join(sorted(methods))
    return ProblemError(problem(405, "method_not_allowed", f"{quote(path)} takes {allowed}").report, {"allow": allowed})


def add_exception_handlers(app: FastAPI) -> None:
    for kind in (BetahatError, ProblemError, ClientDisconnect, MemoryError, OSError):
        app.add_exception_handler(kind, report_error)
    app.add_exception_handler(RequestValidationError, _report_invalid_query)
    app.add_exception_handler(HTTPException, _report_no_route)


async def report_error(request: Request, error: Exception) -> Response:
    failure = problem_of(error)
    headers = failure.headers | ({"connection": "close"} if failure.status == 408 else {})
    if f"{request.scope['path']}/".startswith("/v2/"):
        # The Open Inference Protocol has one field for an error, and its clients expect 400 for a wrong request.
        status = 400 if failure.status == 422 else failure.status
        return JSONAnswer({"error": failure.report["detail"]}, status, headers)
    return Response(failure.content, failure.status, headers, PROBLEM)


async def _report_invalid_query(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    name = first["loc"][1]
    faults = [each for each in error.errors() if each["loc"][1] == name]
    schema = request_model(request.scope["route"].endpoint)
    return await report_error(request, option_error(schema, name, first["input"], faults))


async def _report_no_route(request: Request, error: Exception) -> Response:
    missing = "there is nothing at {path}; /docs lists the routes"
    return await report_error(request, routing_problem(request, error, missing))
