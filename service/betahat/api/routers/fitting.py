"""Fitting a model."""

from typing import Annotated

from fastapi import APIRouter, Response, Security

from betahat.api import examples
from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import BodyOf
from betahat.api.jobs import VERSION_OR_JOB, AsJob
from betahat.api.responses import version_created
from betahat.api.schemas.models import ModelReport
from betahat.api.schemas.requests import FitRequest
from betahat.api.workers import WorkersDep
from betahat.operations import training
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.options import FitOptions

router = APIRouter(tags=["Fitting and predicting"])

FitBody = Annotated[RequestBody, Security(BodyOf(FitRequest), scopes=[Scope.FIT])]


@router.post(
    "/fit",
    summary="Fit a model, as the next version of its name",
    status_code=201,
    response_model=ModelReport,
    responses=VERSION_OR_JOB,
    openapi_extra=examples.FIT,
)
async def fit(body: FitBody, as_job: AsJob, workers: WorkersDep) -> Response:
    return await workers.add_version(run_fit, body, as_job)


def run_fit(service: Service, call: Call) -> Response:
    request = decode(service, call, FitRequest)
    report = training.fit(service, request.model, request.data, request.options(FitOptions), request.sent)
    return version_created(report)
