"""Watching and cancelling jobs. Any route that adds a version can make one."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from betahat.api.dependencies import ServiceDep, needs
from betahat.api.responses import JSONAnswer
from betahat.api.schemas.jobs import Job, JobList
from betahat.api.schemas.queries import JobQuery
from betahat.operations import jobs
from betahat.operations.access import Scope

router = APIRouter(prefix="/jobs", tags=["Jobs"], dependencies=needs(Scope.FIT))

JobId = Annotated[str, Path(description="A job's id, from an answer to `Prefer: respond-async`.")]


@router.get("", summary="List the jobs", response_model=JobList)
def list_jobs(query: Annotated[JobQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(jobs.listing(service, query.state, query.model, query.limit, query.offset))


@router.get("/{id}", summary="Get a job's state, progress and result", response_model=Job)
def get_job(id: JobId, service: ServiceDep) -> Response:
    return JSONAnswer(jobs.get(service, id))


@router.delete("/{id}", summary="Cancel a job", response_model=Job)
def cancel_job(id: JobId, service: ServiceDep) -> Response:
    return JSONAnswer(jobs.cancel(service, id))
