"""Errors as RFC 9457 problem reports."""

import errno
import json
import logging
import math
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from betahat import errors
from betahat.api.messages import Reply
from betahat.formats import UnknownFormatError, UnreadableError
from betahat_models.core.errors import ArtifactError, BetahatError, Fault, LimitError

PROBLEM = "application/problem+json"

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


def problem(status: int, code: str, detail: str, faults: Sequence[Fault] = (), **headers: str) -> Reply:
    report: dict[str, Any] = {
        "status": status,
        "title": HTTPStatus(status).phrase,
        "detail": detail,
        "code": code,
    }
    if faults:
        report["errors"] = [
            {"row": fault.row, "column": fault.column, "message": fault.message}
            | ({} if fault.line is None else {"line": fault.line})
            for fault in faults
        ]
    content = json.dumps(report, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return Reply(content, PROBLEM, status, {name.replace("_", "-"): value for name, value in headers.items()})


def problem_of(error: Exception) -> Reply:
    if isinstance(error, MemoryError):
        return problem(413, "limit_exceeded", "this needs more memory than the machine has; send less")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = errors.StoreError("store_unavailable", f"the data directory cannot be written: {error.strerror}")
    if not isinstance(error, BetahatError):
        _log.error("A request failed unexpectedly", exc_info=error)
        return problem(
            500,
            "internal_error",
            "betahat failed in a way that it should not; the server's log has the cause",
        )
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
    headers = {"www_authenticate": "Bearer"} if status == 401 else {}
    if status in (429, 503):
        headers["retry_after"] = str(math.ceil(getattr(error, "wait_seconds", 5)))
    return problem(status, error.code, error.detail, error.faults, **headers)
