"""Watching and cancelling jobs. Any route that adds a version can make one."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from betahat.api.dependencies import ServiceDep, needs
from betahat.api.responses import JSONAnswer
from betahat.api.schemas.queries import JobQuery
from betahat.api.schemas.resources import Job, JobList
from betahat.operations import jobs
from betahat.operations.access import Scope

router = APIRouter(prefix="/jobs", tags=["Jobs"], dependencies=needs(Scope.FIT))

_ABOUT_ID = "A job's id: copy `id` from the answer of `POST /calibrators`, or of any call with `Prefer: respond-async`."
JobId = Annotated[str, Path(description=_ABOUT_ID)]


@router.get("", summary="List the jobs", response_model=JobList)
def list_jobs(query: Annotated[JobQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(jobs.listing(service, query.state, query.model, query.limit, query.offset))


@router.get("/{id}", summary="Get a job's state, progress and result", response_model=Job)
def get_job(id: JobId, service: ServiceDep) -> Response:
    return JSONAnswer(jobs.get(service, id))


@router.delete("/{id}", summary="Cancel a job", response_model=Job)
def cancel_job(id: JobId, service: ServiceDep) -> Response:
    """The job must be queued or running. To have one, send this slow fit to `POST /fit` with `Prefer: respond-async`:

    `{"model": "slow", "X": [[1], [2], [3], [4], [5], [6]], "y": [3, 1, 4, 1.5, 5, 9], "hidden_units": 1024,
    "bootstrap": 200}`
    """
    return JSONAnswer(jobs.cancel(service, id))
