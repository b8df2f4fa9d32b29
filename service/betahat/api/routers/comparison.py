"""Which of several versions is better."""

from typing import Annotated

from fastapi import APIRouter, Response

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import takes
from betahat.api.responses import JSONAnswer
from betahat.api.schemas.comparison import Comparison
from betahat.api.schemas.requests import CompareRequest
from betahat.api.workers import WorkersDep
from betahat.operations import comparing
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.options import CompareOptions

router = APIRouter(tags=["Comparing"])

CompareBody = Annotated[RequestBody, takes(CompareRequest, Scope.PREDICT, Scope.FIT)]


@router.post("/compare", summary="Compare versions on the same rows or outcomes", response_model=Comparison)
async def compare(body: CompareBody, workers: WorkersDep) -> Response:
    return await workers.decode_in_child(run_compare, body)


def run_compare(service: Service, call: Call) -> Response:
    request = decode(service, call, CompareRequest)
    options = request.options(CompareOptions)
    return JSONAnswer(comparing.compare(service, request.given.get("models", []), request.data, options, request.sent))
