"""Closing the loop: the monitor, sending and correcting outcomes, and recalibrating."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.pages.jobs import AS_JOB, failure, to_job
from betahat.console.pages.models import Heading
from betahat.console.rendering import address, choices, console_address
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of
from betahat.plots.levels import level_rows
from betahat_models.options import MonitorOptions, RecalibrateOptions, SpanOptions

router = APIRouter(prefix="/console/models/{ref}")

_SPAN = (*SpanOptions.annotations(), "horizon", "above", "threshold", "prevalence")
"""The options that say which outcomes count, and against which probabilities."""
_PERIODS = ("window", "windows")


@router.get("/monitor")
async def monitor(visit: VisitDep, shown: Heading) -> Response:
    span, periods, problem = _given(visit, *_SPAN), _given(visit, *_PERIODS), None
    call = ApiCall("GET /models/{ref}/monitor", {"ref": shown["ref"]}, periods | span)
    try:
        report = await visit.document(call)
    except ProblemError as refusal:
        call = ApiCall("GET /models/{ref}/monitor", {"ref": shown["ref"]}, periods)
        report, problem = await visit.document(call), refusal.report
    return await visit.page(
        "monitor.html",
        **shown,
        **{"options": {}} | await results.kept(visit),
        monitor=report,
        levels=level_rows(report),
        typed=span,
        span={} if problem else span,
        span_problem=problem,
        periods=periods,
        window=periods.get("window", MonitorOptions.window),
        windows=choices(MonitorOptions, "window"),
        curl=visit.curl(call),
    )


@router.post("/monitor")
async def send_outcomes(visit: VisitDep, shown: Heading) -> Response:
    """Store outcomes. The route counts one that it has already as a repeat, so a form may be sent twice."""
    here = address("models", shown["ref"], "monitor", **_given(visit, *_PERIODS, *_SPAN))
    query = {"model": shown["report"]["model"]}  # A bare name reaches every version that recorded an id.
    try:
        receipt = await document_of(await visit.pass_upload(ApiCall("POST /outcomes", query=query)))
    except ProblemError as refusal:
        return await results.keep(visit, here, problem=refusal.report, options=visit.upload.options)
    options = visit.upload.options
    sent = visit.curl(ApiCall("POST /outcomes", query=query | options), visit.upload.file_name)
    options.pop("overwrite", None)  # The next file replaces nothing unless that is asked for again.
    return await results.keep(visit, here, receipt=receipt, sent=sent, options=options)


def _given(visit: Visit, *names: str) -> dict[str, str]:
    query = visit.request.query_params
    return {name: query[name] for name in names if query.get(name)}


@router.get("/recalibrate")
async def recalibration_form(visit: VisitDep, shown: Heading) -> Response:
    """Show both forms. One that was refused, or whose job failed, is filled in as it was sent."""
    methods = [method for method in choices(RecalibrateOptions, "calibrate") if method != "none"]
    weight_kinds = [kind for kind in choices(RecalibrateOptions, "weight_kind") if kind != "auto"]
    sent: dict[str, Any] = {"problem": await failure(visit), "options": dict(visit.request.query_params)}
    sent |= await results.kept(visit)
    return await visit.page("recalibrate.html", **shown, **sent, methods=methods, weight_kinds=weight_kinds)


@router.post("/recalibrate")
async def recalibrate(visit: VisitDep, shown: Heading) -> Response:
    """Start a recalibration. Both of its forms are multipart, and the API tells them apart by `source`."""
    blank = address("models", shown["ref"], "recalibrate")
    call = ApiCall("POST /models/{ref}/recalibrate", {"ref": shown["ref"]}, headers=AS_JOB | results.once(visit))
    try:
        job = await document_of(await visit.pass_upload(call))
    except ProblemError as refusal:
        return await results.keep(visit, blank, problem=refusal.report, options=visit.upload.options)
    filled = address("models", shown["ref"], "recalibrate", **visit.upload.options)
    return to_job(job, filled if console_address(filled) == filled else blank)
