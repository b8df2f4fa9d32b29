"""Fitting a model."""

from typing import Annotated

from fastapi import APIRouter, Response

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import takes
from betahat.api.jobs import ADDS_VERSION, AsJob
from betahat.api.responses import version_created
from betahat.api.schemas.requests import FitRequest
from betahat.api.workers import WorkersDep
from betahat.operations import training
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.options import FitOptions

router = APIRouter(tags=["Fitting and predicting"])

FitBody = Annotated[RequestBody, takes(FitRequest, Scope.FIT)]


@router.post("/fit", summary="Fit a model, as the next version of its name", **ADDS_VERSION)
async def fit(body: FitBody, as_job: AsJob, workers: WorkersDep) -> Response:
    return await workers.add_version(run_fit, body, as_job)


def run_fit(service: Service, call: Call) -> Response:
    request = decode(service, call, FitRequest)
    report = training.fit(service, request.model, request.data, request.options(FitOptions), request.sent)
    return version_created(report)
