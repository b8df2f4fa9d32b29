"""Storing a call as a job, and knowing a repeat of it."""

import hashlib
import io
import json
import re
from pathlib import Path
from typing import IO, Any

from betahat.api.messages import Call, Reply, as_json
from betahat.api.multipart import is_form
from betahat.operations.jobs import described
from betahat.operations.service import Service
from betahat.store.jobs import Job, Submission
from betahat_models.core.errors import OptionError

_LONGEST_KEY = 255


def store_call(service: Service, kind: str, call: Call, model: str | None, **settled: Any) -> Job:
    """`settled` is kept with the request, for the job to find."""
    key = call.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise OptionError("invalid_option", f"an Idempotency-Key must have from 1 to {_LONGEST_KEY} characters")
    request = {
        "model": model,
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
        submission = Submission(kind, json.dumps(request | settled), size, body.read, hashed, fingerprint)
        return service.jobs.accept(submission, service.settings.max_waiting_jobs)


def accepted(job: Job) -> Reply:
    headers = {"location": f"/jobs/{job.id}", "preference-applied": "respond-async"}
    return Reply(as_json(described(job)), status=202, headers=headers)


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
