"""The outcomes of recorded predictions, and the monitor that compares the two."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import READ, ModelRef, ServiceDep, takes
from betahat.api.responses import JSONAnswer
from betahat.api.schemas.base import options_of
from betahat.api.schemas.monitoring import AlarmList, MonitorReport, OutcomesReceipt
from betahat.api.schemas.queries import MonitorQuery
from betahat.api.schemas.requests import OutcomesRequest
from betahat.api.workers import WorkersDep
from betahat.operations import gauges, monitoring, recording
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.options import MonitorOptions, OutcomeOptions

router = APIRouter(tags=["Monitoring"])

OutcomesBody = Annotated[RequestBody, takes(OutcomesRequest, Scope.FIT)]


@router.post("/outcomes", summary="Send the true values of recorded predictions", response_model=OutcomesReceipt)
async def add_outcomes(body: OutcomesBody, workers: WorkersDep) -> Response:
    return await workers.decode_in_child(run_add_outcomes, body)


def run_add_outcomes(service: Service, call: Call) -> Response:
    request = decode(service, call, OutcomesRequest)
    return JSONAnswer(recording.add_outcomes(service, request.model, request.data, request.options(OutcomeOptions)))


@router.get(
    "/models/{ref}/monitor",
    summary="Get live calibration, metrics and drift",
    response_model=MonitorReport,
    dependencies=READ,
)
async def monitor(
    ref: ModelRef, query: Annotated[MonitorQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    return await workers.in_child(request, run_monitor, ref, options_of(MonitorOptions, query.given))


def run_monitor(service: Service, ref: str, options: MonitorOptions) -> Response:
    return JSONAnswer(monitoring.monitor(service, ref, options))


@router.get(
    "/alarms", summary="List the versions whose monitor has an alarm", response_model=AlarmList, dependencies=READ
)
def alarms(service: ServiceDep) -> Response:
    return JSONAnswer(gauges.alarms(service))
