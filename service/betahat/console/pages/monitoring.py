"""Closing the loop: the monitor, sending outcomes, and recalibrating."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.pages.fitting import AS_JOB, failure, to_job
from betahat.console.pages.models import Heading
from betahat.console.rendering import address, choices
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of
from betahat.plots.levels import level_rows
from betahat_models.options import MonitorOptions, RecalibrateOptions

router = APIRouter(prefix="/console/models/{ref}")


@router.get("/monitor")
async def monitor(visit: VisitDep, shown: Heading) -> Response:
    return await _monitor_page(visit, shown, options={})


@router.post("/monitor")
async def send_outcomes(visit: VisitDep, shown: Heading) -> Response:
    query = {"model": shown["report"]["model"]}  # A bare name reaches every version that recorded an id.
    try:
        receipt = await document_of(await visit.pass_upload(ApiCall("POST /outcomes", query=query)))
    except ProblemError as refusal:
        return await _monitor_page(visit, shown, problem=refusal.report, options=visit.upload.options)
    options = visit.upload.options
    sent = visit.curl(ApiCall("POST /outcomes", query=query | options), visit.upload.file_name)
    return await _monitor_page(visit, shown, receipt=receipt, sent=sent, options=options)


async def _monitor_page(visit: Visit, shown: dict[str, Any], **result: Any) -> Response:
    window = visit.request.query_params.get("window") or None
    span, problem = _span(visit), None
    call = ApiCall("GET /models/{ref}/monitor", {"ref": shown["ref"]}, {"window": window} | span)
    try:
        report = await visit.document(call)
    except ProblemError as refusal:
        call = ApiCall("GET /models/{ref}/monitor", {"ref": shown["ref"]}, {"window": window})
        report, problem = await visit.document(call), refusal.report
    return await visit.page(
        "monitor.html",
        **shown,
        **result,
        monitor=report,
        levels=level_rows(report),
        span={} if problem else span,
        span_problem=problem,
        window=window or MonitorOptions.window,
        windows=choices(MonitorOptions, "window"),
        curl=visit.curl(call),
    )


def _span(visit: Visit) -> dict[str, str]:
    """Get the options that say which outcomes count, and for which event, as far as the address has them."""
    given = visit.request.query_params
    names = ("until", "default_outcome", "outcome_days", "horizon", "above")
    return {name: given[name] for name in names if given.get(name)}


@router.get("/recalibrate")
async def recalibration_form(visit: VisitDep, shown: Heading) -> Response:
    return await _recalibration_page(visit, shown, await failure(visit))


async def _recalibration_page(visit: Visit, shown: dict[str, Any], problem: dict[str, Any] | None) -> Response:
    methods = [method for method in choices(RecalibrateOptions, "calibrate") if method != "none"]
    return await visit.page("recalibrate.html", problem, **shown, methods=methods, span=_span(visit))


@router.post("/recalibrate")
async def recalibrate(visit: VisitDep, ref: str, shown: Heading) -> Response:
    """Start a recalibration. Both of its forms are multipart, and the API tells them apart by `source`."""
    try:
        response = await visit.pass_upload(ApiCall("POST /models/{ref}/recalibrate", {"ref": ref}, headers=AS_JOB))
    except ProblemError as refusal:
        return await _recalibration_page(visit, shown, refusal.report)
    return to_job(await document_of(response), address("models", ref, "recalibrate"))
