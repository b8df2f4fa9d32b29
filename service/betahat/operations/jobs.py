"""Operations on jobs, and what an operation does differently when it runs as one."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import orjson
import sqlalchemy as sa

from betahat.errors import ConflictError, StoreError
from betahat.operations.catalogue import page_of
from betahat.operations.registry import parse_name
from betahat.operations.service import Service
from betahat.store.jobs import Claim, Ending, Job, State, end_job, no_job

T = TypeVar("T")

OUTAGE_SECONDS = 60
"""How long a job waits out a database that is down or full, before that attempt counts as lost."""


def described(job: Job) -> dict[str, Any]:
    answer = None if job.answer is None else orjson.Fragment(job.answer)
    request = orjson.loads(job.request)
    return {name: value for name, value in vars(job).items() if name not in ("request", "status", "answer")} | {
        **{name: request.get(name) for name in ("model", "dataset", "options")},
        "result": answer if job.state == State.SUCCEEDED else None,
        "error": answer if job.state == State.FAILED else None,
    }


def get(service: Service, job: str) -> dict[str, Any]:
    return described(service.jobs.get(_checked(job)))


def cancel(service: Service, job: str) -> dict[str, Any]:
    return described(service.jobs.cancel(_checked(job)))


def listing(service: Service, state: str | None, model: str | None, limit: int, offset: int) -> dict[str, Any]:
    start = "" if model is None else json.dumps({"model": parse_name(model)})[:-1]  # A request begins with it.
    page, total = service.jobs.page(state, limit, offset, start)
    return page_of("jobs", [described(job) | {"options": None} for job in page], total, offset)


def _checked(job: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{1,32}", job):
        raise no_job(job)
    return job


def body_of(service: Service, claim: Claim, folder: Path) -> bytes | Path:
    """Fetch a job's body. A large one goes to a file in `folder`, which the caller removes."""

    def fetch() -> bytes | Path:
        parts = (service.jobs.bodies.read(claim.id, part) for part in range(claim.body_parts))
        if claim.body_parts == 1:
            return next(parts)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / "body").open("wb") as file:
                file.writelines(parts)
        except OSError as error:
            detail = f"the job's data cannot be written to disk: {error.strerror}"
            raise StoreError("store_unavailable", detail) from error
        return folder / "body"

    return with_retries(service, fetch)


def with_retries(service: Service, step: Callable[[], T]) -> T:
    """Run a step. A job tries it again while the database fails, and a caller is told at once."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return step()
        except StoreError:
            if service.job is None or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def finish_job(service: Service, connection: sa.Connection, location: str, result: dict[str, Any]) -> None:
    """End this work's job, if it is one, in the transaction that stores what it made: both happen or neither."""
    if service.job is not None and not end_job(connection, service.job, Ending(201, orjson.dumps(result), location)):
        raise ConflictError("job_finished", "the job has been cancelled, or is another worker's now")
