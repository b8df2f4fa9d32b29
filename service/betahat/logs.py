"""The log: text as uvicorn writes it, or a JSON object on each line."""

import copy
import json
import logging
import re
import time
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

from betahat.settings import Settings

KEY = re.compile(r"(bh_[0-9a-f]{8}_)[0-9a-f]+")


class RequestTrace(NamedTuple):
    id: str
    started: float | None = None
    """By `time.perf_counter`, in the process that took the request."""


REQUEST: ContextVar[RequestTrace | None] = ContextVar("request", default=None)


def request_id() -> str | None:
    return None if (trace := REQUEST.get()) is None else trace.id


def without_keys(text: str) -> str:
    return KEY.sub(r"\1...", text)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": "request" if record.name == "uvicorn.access" else record.getMessage().strip(),
        }
        if (trace := REQUEST.get()) is not None:
            entry["request_id"] = trace.id
        if record.name == "uvicorn.access" and isinstance(record.args, tuple):
            client, method, target, _, status = record.args
            entry |= {"client": client, "method": method, "path": target, "status": status}
            if trace is not None and trace.started is not None:
                entry["seconds"] = round(time.perf_counter() - trace.started, 6)
        if record.exc_info and (error := record.exc_info[1]) is not None:
            entry["exceptions"] = _causes(error)
        return without_keys(json.dumps(entry))


def _causes(error: BaseException) -> list[dict[str, Any]]:
    """List an exception and those that led to it. Their messages are left out, since those often quote a value."""
    causes: list[dict[str, Any]] = []
    cause: BaseException | None = error
    while cause is not None and len(causes) < 10:
        frames = [f"{each.filename}:{each.lineno} in {each.name}" for each in traceback.extract_tb(cause.__traceback__)]
        reason = {"reason": cause.strerror} if isinstance(cause, OSError) else {}
        causes.append({"type": type(cause).__name__, **reason, "frames": frames})
        cause = cause.__cause__ or cause.__context__
    return causes


def log_config(settings: Settings, text: dict[str, Any]) -> dict[str, Any]:
    """Make the argument of `logging.config.dictConfig`, from that of the format `text`."""
    config = copy.deepcopy(text)
    if settings.log_format == "json":
        config["formatters"] = {name: {"()": f"{__name__}.JsonFormatter"} for name in config["formatters"]}
    return config


def log_like_server(settings: Settings) -> None:
    """Format what uvicorn's own loggers do not carry, such as Python's warnings, so that every line is JSON."""
    if settings.log_format == "json":
        handler = logging.StreamHandler()
        handler.setFormatter(JsonFormatter())
        logging.basicConfig(handlers=[handler])
        logging.captureWarnings(True)
