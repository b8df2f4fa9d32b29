"""Measuring how well probabilities are calibrated, and repairing them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response, Security

from betahat.api import examples
from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import BodyOf, ModelRef, needs
from betahat.api.jobs import VERSION_OR_JOB, AsJob
from betahat.api.responses import JSON, SVG, JSONAnswer, content_types, inert, preferred, version_created
from betahat.api.schemas.base import options_of
from betahat.api.schemas.calibration import CalibrationReport, CoverageReport
from betahat.api.schemas.models import ModelReport
from betahat.api.schemas.queries import CalibrationQuery, ReliabilityQuery
from betahat.api.schemas.requests import CalibrationRequest, CalibratorRequest, RecalibrateRequest
from betahat.api.workers import WorkersDep
from betahat.operations import plots, scoring, training
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.options import CalibrationOptions, RecalibrateOptions, RepairOptions, StoredCalibrationOptions

router = APIRouter(tags=["Calibration"])

CalibrationBody = Annotated[RequestBody, Security(BodyOf(CalibrationRequest), scopes=[Scope.PREDICT, Scope.FIT])]
CalibratorBody = Annotated[RequestBody, Security(BodyOf(CalibratorRequest), scopes=[Scope.FIT])]
RecalibrateBody = Annotated[RequestBody, Security(BodyOf(RecalibrateRequest), scopes=[Scope.FIT])]


@router.get(
    "/calibration",
    summary="Get a model's out-of-sample calibration",
    response_model=CalibrationReport | CoverageReport,
    responses=content_types(SVG),
    dependencies=needs(Scope.PREDICT, Scope.FIT),
)
async def stored_calibration(
    query: Annotated[CalibrationQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    options = options_of(StoredCalibrationOptions, query.given)
    accept = request.headers.get("accept", "")
    return await workers.in_child(request, run_stored_calibration, query.model, options, accept)


def run_stored_calibration(
    service: Service, model: str | None, options: StoredCalibrationOptions, accept: str
) -> Response:
    return _report_or_diagram(scoring.stored_calibration(service, model, options), accept)


@router.post(
    "/calibration",
    summary="Measure the calibration of any model",
    response_model=CalibrationReport | CoverageReport,
    responses=content_types(SVG),
    openapi_extra=examples.MEASURE_CALIBRATION,
)
async def measure_calibration(body: CalibrationBody, workers: WorkersDep) -> Response:
    return await workers.decode_in_child(run_measure_calibration, body)


def run_measure_calibration(service: Service, call: Call) -> Response:
    request = decode(service, call, CalibrationRequest)
    report = scoring.calibration(service, request.model, request.data, request.options(CalibrationOptions))
    return _report_or_diagram(report, call.accept)


def _report_or_diagram(report: dict[str, Any], accept: str) -> Response:
    if preferred(accept, (JSON, SVG)) == JSON:
        return JSONAnswer(report)
    from betahat.plots.reliability import reliability_svg

    return inert(reliability_svg(report), SVG)


@router.post(
    "/calibrators",
    summary="Store a repair for another model's probabilities",
    status_code=201,
    response_model=ModelReport,
    responses=VERSION_OR_JOB,
    openapi_extra=examples.ADD_CALIBRATOR,
)
async def add_calibrator(body: CalibratorBody, as_job: AsJob, workers: WorkersDep) -> Response:
    return await workers.add_version(run_add_calibrator, body, as_job)


def run_add_calibrator(service: Service, call: Call) -> Response:
    request = decode(service, call, CalibratorRequest)
    report = training.add_calibrator(service, request.model, request.data, request.options(RepairOptions), request.sent)
    return version_created(report)


@router.post(
    "/models/{ref}/recalibrate",
    summary="Repair a model's probabilities, as a new version",
    status_code=201,
    response_model=ModelReport,
    responses=VERSION_OR_JOB,
    openapi_extra=examples.RECALIBRATE,
)
async def recalibrate(ref: ModelRef, body: RecalibrateBody, as_job: AsJob, workers: WorkersDep) -> Response:
    return await workers.add_version(run_recalibrate, body, as_job)


def run_recalibrate(service: Service, call: Call) -> Response:
    request = decode(service, call, RecalibrateRequest)
    options = request.options(RecalibrateOptions)
    return version_created(training.recalibrate(service, call.path["ref"], request.data, options, request.sent))


@router.get(
    "/models/{ref}/plots/reliability.svg",
    summary="Draw the reliability diagram",
    response_class=Response,
    responses=content_types(SVG),
    dependencies=needs(Scope.PREDICT, Scope.FIT),
)
async def reliability_plot(
    ref: ModelRef, query: Annotated[ReliabilityQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    return inert(await workers.in_child(request, plots.draw, ref, "reliability", query.given), SVG)
