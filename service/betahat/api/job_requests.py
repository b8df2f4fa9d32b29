"""A call as a job: how it is stored, how a repeat of it is known, and how a worker runs it."""

import hashlib
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import IO

from betahat.api.decoding import decode
from betahat.api.messages import Call, Reply
from betahat.api.multipart import is_form
from betahat.api.problems import problem_of
from betahat.api.route import Place, Route
from betahat.api.routes import ROUTES
from betahat.api.running import fitting_service, handle
from betahat.logs import REQUEST, RequestTrace
from betahat.operations import jobs
from betahat.operations.references import parse_name, parse_reference
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.jobs import Job, Submission
from betahat.store.leases import Claim, Ending
from betahat.worker.runner import Performer
from betahat_models.errors import OptionError

PRELOAD = ("betahat.api.job_requests", "betahat_models.fitting")
"""What a child that fits imports as it starts."""

# A stored job names its handler, so these names are kept from release to release.
_BY_KIND = {route.handler.__name__: route for route in ROUTES if route.place is Place.FIT_CHILD}
_LONGEST_KEY = 255
_CHECKED_BYTES = 2**16
"""A JSON body up to this size is decoded before its job is accepted, which takes about a millisecond."""


def wants_job(call: Call) -> bool:
    preferences = call.headers.get("prefer", "").lower().split(",")
    return any(each.partition(";")[0].strip() == "respond-async" for each in preferences)


def submit(service: Service, route: Route, call: Call) -> Job:
    key = call.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise OptionError("invalid_option", f"an Idempotency-Key must have from 1 to {_LONGEST_KEY} characters")
    kind = route.handler.__name__
    request = {
        "model": _checked_model(service, route, call),
        "path": call.path,
        "query": call.query.decode("latin-1"),
        "content_type": call.content_type,
        "headers": {name: value for name, value in call.headers.items() if name.startswith("content-")},
        "request_id": call.request_id,
    }
    with call.body.open("rb") if isinstance(call.body, Path) else io.BytesIO(call.body) as body:
        fingerprint = None if key is None else _fingerprint(kind, call, body)
        size = body.seek(0, io.SEEK_END)
        body.seek(0)
        hashed = None if key is None else hashlib.sha256(key.encode()).hexdigest()
        submission = Submission(kind, json.dumps(request), size, body.read, hashed, fingerprint)
        return service.jobs.accept(submission, service.settings.max_waiting_jobs)


def _checked_model(service: Service, route: Route, call: Call) -> str | None:
    """The name, if it shows. A slip that shows without reading a file is refused now, and makes no job."""
    is_small = isinstance(call.body, bytes) and len(call.body) <= _CHECKED_BYTES and call.body.startswith(b"{")
    if not is_small or "content-encoding" in call.headers:
        call = replace(call, body=b"", content_type="", headers={})
    name = call.path.get("name", decode(call, route.request, service.read_limits).model)
    if "ref" in call.path:
        return parse_reference(call.path["ref"]).name
    return None if name is None else parse_name(name)


def _fingerprint(kind: str, call: Call, body: IO[bytes]) -> str:
    """Without the boundary of a form, which a client draws afresh each time that it sends one."""
    query = sorted(call.query.decode("latin-1").split("&"), key=lambda pair: pair.partition("=")[0])
    digest = hashlib.sha256(json.dumps([kind, call.path, query]).encode())
    found = is_form(call.content_type) and re.search(r'boundary="?([^";]+)', call.content_type, re.IGNORECASE)
    boundary, rest = found[1].strip().encode("latin-1") if found else b"", b""
    while chunk := body.read(2**20):
        if boundary:
            *before, last = (rest + chunk).split(b"--" + boundary)
            whole = max(0, len(last) - len(boundary) - 1)  # The end may be the start of a boundary.
            chunk, rest = b"--".join([*before, last[:whole]]), last[whole:]
        digest.update(chunk)
    digest.update(rest)
    return digest.hexdigest()


def _perform(settings: Settings, claim: Claim, folder: Path) -> Ending:
    try:
        request = json.loads(claim.request)
        REQUEST.set(request["request_id"] and RequestTrace(request["request_id"]))
        with fitting_service(settings, claim) as service:
            body, query = jobs.body_of(service, claim, folder), request["query"].encode("latin-1")
            service.progress(0.02, "reading")
            call = Call(request["path"], query, request["content_type"], "", body, request["headers"])
            return _ending(handle(_BY_KIND[claim.kind], service, call))
    except Exception as error:
        return _failure(error)


def _ending(reply: Reply) -> Ending:
    return Ending(reply.status, reply.content, reply.headers.get("location"))


def _failure(error: Exception) -> Ending:
    return _ending(problem_of(error))


PERFORMER = Performer(tuple(_BY_KIND), _perform, _failure)
