"""Measuring how well probabilities are calibrated, and repairing them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import READ, ModelRef, takes
from betahat.api.jobs import ADDS_VERSION, AsJob
from betahat.api.responses import (
    JSON,
    SVG,
    JSONAnswer,
    answers_with,
    content_types,
    inert,
    preferred,
    version_created,
)
from betahat.api.schemas.base import options_of
from betahat.api.schemas.calibration import CalibrationReport, CoverageReport
from betahat.api.schemas.queries import CalibrationQuery, ReliabilityQuery
from betahat.api.schemas.requests import CalibrationRequest, CalibratorRequest, RecalibrateRequest
from betahat.api.workers import WorkersDep
from betahat.operations import plots, scoring, training
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.options import CalibrationOptions, RecalibrateOptions, RepairOptions, StoredCalibrationOptions

router = APIRouter(tags=["Calibration"])

CalibrationBody = Annotated[RequestBody, takes(CalibrationRequest, Scope.PREDICT, Scope.FIT)]
CalibratorBody = Annotated[RequestBody, takes(CalibratorRequest, Scope.FIT)]
RecalibrateBody = Annotated[RequestBody, takes(RecalibrateRequest, Scope.FIT)]


@router.get(
    "/calibration",
    summary="Get a model's out-of-sample calibration",
    response_model=CalibrationReport | CoverageReport,
    responses=content_types(SVG),
    dependencies=READ,
)
async def stored_calibration(
    query: Annotated[CalibrationQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    options = options_of(StoredCalibrationOptions, query.given)
    if preferred(request.headers.get("accept", ""), (JSON, SVG)) == SVG:
        return inert(await workers.in_child(request, plots.draw, query.model, "reliability", vars(options)), SVG)
    return await workers.in_child(request, run_stored_calibration, query.model, options)


def run_stored_calibration(service: Service, model: str | None, options: StoredCalibrationOptions) -> Response:
    return JSONAnswer(scoring.stored_calibration(service, model, options))


@router.post(
    "/calibration",
    summary="Measure the calibration of any model",
    response_model=CalibrationReport | CoverageReport,
    responses=content_types(SVG),
)
async def measure_calibration(body: CalibrationBody, workers: WorkersDep) -> Response:
    return await workers.decode_in_child(run_measure_calibration, body)


def run_measure_calibration(service: Service, call: Call) -> Response:
    request = decode(service, call, CalibrationRequest)
    report = scoring.calibration(service, request.model, request.data, request.options(CalibrationOptions))
    if preferred(call.accept, (JSON, SVG)) == JSON:
        return JSONAnswer(report)
    from betahat.plots.reliability import reliability_svg

    return inert(reliability_svg(report), SVG)


@router.post("/calibrators", summary="Store a repair for another model's probabilities", **ADDS_VERSION)
async def add_calibrator(body: CalibratorBody, as_job: AsJob, workers: WorkersDep) -> Response:
    return await workers.add_version(run_add_calibrator, body, as_job)


def run_add_calibrator(service: Service, call: Call) -> Response:
    request = decode(service, call, CalibratorRequest)
    report = training.add_calibrator(service, request.model, request.data, request.options(RepairOptions), request.sent)
    return version_created(report)


@router.post("/models/{ref}/recalibrate", summary="Repair a model's probabilities, as a new version", **ADDS_VERSION)
async def recalibrate(ref: ModelRef, body: RecalibrateBody, as_job: AsJob, workers: WorkersDep) -> Response:
    return await workers.add_version(run_recalibrate, body, as_job)


def run_recalibrate(service: Service, call: Call) -> Response:
    request = decode(service, call, RecalibrateRequest)
    options = request.options(RecalibrateOptions)
    return version_created(training.recalibrate(service, call.path["ref"], request.data, options, request.sent))


@router.get(
    "/models/{ref}/plots/reliability.svg",
    summary="Draw the reliability diagram",
    dependencies=READ,
    **answers_with(SVG),
)
async def reliability_plot(
    ref: ModelRef, query: Annotated[ReliabilityQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    return inert(await workers.in_child(request, plots.draw, ref, "reliability", query.given), SVG)
