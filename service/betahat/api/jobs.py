"""Storing a call as a job, and knowing a repeat of it."""

import hashlib
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import IO, Annotated, Any

from fastapi import Depends, Header, Response

from betahat.api.bodies import Call, is_form
from betahat.api.decoding import decode
from betahat.api.responses import JSONAnswer, located
from betahat.api.schemas import resources
from betahat.api.schemas.base import RequestModel
from betahat.api.schemas.models import ModelReport
from betahat.logs import request_id
from betahat.operations.datasets import checked_id
from betahat.operations.jobs import described
from betahat.operations.registry import parse_name, parse_reference
from betahat.operations.service import Service
from betahat.store.jobs import Job, Submission
from betahat_models.core.errors import OptionError
from betahat_models.options import LISTABLE_ROLES

_LONGEST_KEY = 255
_CHECKED_BYTES = 2**16
"""A JSON body up to this size is decoded before its job is accepted, which takes about a millisecond."""
_ABOUT_PREFER = "`respond-async` makes it a job, and the answer 202."
_ABOUT_KEY = f"Any text of up to {_LONGEST_KEY} characters. A repeat with the same key adds no second version."


async def _prefers_job(
    prefer: Annotated[str, Header(alias="Prefer", description=_ABOUT_PREFER)] = "",
    _key: Annotated[str, Header(alias="Idempotency-Key", description=_ABOUT_KEY)] = "",
) -> bool:
    return any(each.partition(";")[0].strip() == "respond-async" for each in prefer.lower().split(","))


AsJob = Annotated[bool, Depends(_prefers_job)]


def job_response(description: str) -> dict[int | str, dict[str, Any]]:
    """Declare, as a route's `responses`, the job that it can answer with."""
    return {202: {"model": resources.Job, "description": description, **located("The job.")}}


ADDS_VERSION: dict[str, Any] = {
    "status_code": 201,
    "response_model": ModelReport,
    "responses": {201: located("The new version.")} | job_response("Accepted as a job"),
}
"""The keywords of every route that adds a version."""


def accepted(job: Job) -> Response:
    return JSONAnswer(described(job), 202, {"location": f"/jobs/{job.id}", "preference-applied": "respond-async"})


def submit(service: Service, kind: str, call: Call, schema: type[RequestModel]) -> Job:
    """Store a call that adds a version. A slip that shows without reading a file is refused now, and makes no job."""
    is_small = isinstance(call.body, bytes) and len(call.body) <= _CHECKED_BYTES and call.body.startswith(b"{")
    is_read = is_small and schema.is_previewed and "content-encoding" not in call.headers
    request = decode(service, call if is_read else replace(call, body=b"", content_type=""), schema, as_preview=True)
    if "dataset" in request.given and "idempotency-key" not in call.headers:  # A repeat may outlive the data set.
        service.datasets.get(checked_id(request.given["dataset"]))
    asked = _asked_of_dataset(request.given, is_whole=is_read or call.body == b"")
    if "ref" in call.path:
        return store_call(service, kind, call, parse_reference(call.path["ref"]).name, **asked)
    name = call.path.get("name", request.model)
    return store_call(service, kind, call, None if name is None else parse_name(name), **asked)


def _asked_of_dataset(given: dict[str, Any], is_whole: bool) -> dict[str, Any]:
    """Keep the options of a call on a data set, so that it can be mended if it fails. A value for each row is data."""
    if "dataset" not in given:
        return {}
    lists = (name for name in LISTABLE_ROLES if not isinstance(given.get(name), str))
    unkept = {"model", "dataset", *lists}
    options = {name: value for name, value in given.items() if name not in unkept}
    return {"dataset": given["dataset"], "options": options if is_whole else None}


def store_call(service: Service, kind: str, call: Call, model: str | None, **settled: Any) -> Job:
    """Store a call as a job, with what is `settled` for the job to find. Later releases must read this form too."""
    key = call.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise OptionError("invalid_option", f"an Idempotency-Key must have from 1 to {_LONGEST_KEY} characters")
    request = {
        "model": model,
        "path": call.path,
        "query": call.query.decode("latin-1"),
        "content_type": call.content_type,
        "headers": {name: value for name, value in call.headers.items() if name.startswith("content-")},
        "request_id": request_id(),
    }
    with call.body.open("rb") if isinstance(call.body, Path) else io.BytesIO(call.body) as body:
        fingerprint = None if key is None else _fingerprint(kind, call, body)
        size = body.seek(0, io.SEEK_END)
        body.seek(0)
        hashed = None if key is None else hashlib.sha256(key.encode()).hexdigest()
        submission = Submission(kind, json.dumps(request | settled), size, body.read, hashed, fingerprint)
        return service.jobs.accept(submission, service.settings.max_waiting_jobs)


def _fingerprint(kind: str, call: Call, body: IO[bytes]) -> str:
    """Hash a call without the boundary of a form, which a client draws afresh each time that it sends one."""
    query = sorted(call.query.decode("latin-1").split("&"), key=lambda pair: pair.partition("=")[0])
    digest = hashlib.sha256(json.dumps([kind, call.path, query]).encode())
    declared = is_form(call.content_type) and re.search(r'boundary="?([^";]+)', call.content_type, re.IGNORECASE)
    boundary, rest = declared[1].strip().encode("latin-1") if declared else b"", b""
    while chunk := body.read(2**20):
        if boundary:
            *before, last = (rest + chunk).split(b"--" + boundary)
            whole = max(0, len(last) - len(boundary) - 1)  # The end may be the start of a boundary.
            chunk, rest = b"--".join([*before, last[:whole]]), last[whole:]
        digest.update(chunk)
    digest.update(rest)
    return digest.hexdigest()
