"""Closing the loop: the monitor, sending outcomes, and recalibrating."""

from typing import Any

from starlette.responses import Response

from betahat.console.addresses import address
from betahat.console.asking import Ask, RefusedError
from betahat.console.pages.jobs import AS_JOB, failure, to_job
from betahat.console.pages.model import heading
from betahat.console.rendering import choices
from betahat.console.visit import Visit, document_of
from betahat_models.options import MonitorOptions, RecalibrateOptions


async def monitor(visit: Visit, ref: str) -> Response:
    return await _monitor_page(visit, await heading(visit, ref), options={})


async def send_outcomes(visit: Visit, ref: str) -> Response:
    shown = await heading(visit, ref)
    query = {"model": shown["report"]["model"]}  # A bare name reaches every version that recorded an id.
    try:
        receipt = await document_of(await visit.pass_upload(Ask("POST /outcomes", query=query)))
    except RefusedError as refusal:
        return await _monitor_page(visit, shown, problem=refusal.problem, options=visit.upload.options)
    options = visit.upload.options
    sent = visit.curl(Ask("POST /outcomes", query=query | options), visit.upload.file_name)
    return await _monitor_page(visit, shown, receipt=receipt, sent=sent, options=options)


async def _monitor_page(visit: Visit, shown: dict[str, Any], **result: Any) -> Response:
    window = visit.request.query_params.get("window") or None
    span, problem = _span(visit), None
    ask = Ask("GET /models/{ref}/monitor", {"ref": shown["ref"]}, {"window": window} | span)
    try:
        report = await visit.ask(ask)
    except RefusedError as refusal:
        ask = Ask("GET /models/{ref}/monitor", {"ref": shown["ref"]}, {"window": window})
        report, problem = await visit.ask(ask), refusal.problem
    return await visit.page(
        "monitor.html",
        **shown,
        **result,
        monitor=report,
        span={} if problem else span,
        span_problem=problem,
        window=window or MonitorOptions.window,
        windows=choices(MonitorOptions, "window"),
        curl=visit.curl(ask),
    )


def _span(visit: Visit) -> dict[str, str]:
    """The options that say which outcomes count, as far as the address has them."""
    given = visit.request.query_params
    return {name: given[name] for name in ("until", "default_outcome", "outcome_days") if given.get(name)}


async def recalibration_form(visit: Visit, ref: str, problem: dict[str, Any] | None = None) -> Response:
    methods = [method for method in choices(RecalibrateOptions, "calibrate") if method != "none"]
    problem = problem or await failure(visit)
    return await visit.page(
        "recalibrate.html", problem, **await heading(visit, ref), methods=methods, span=_span(visit)
    )


async def recalibrate(visit: Visit, ref: str) -> Response:
    """Both of its forms are multipart, and the API tells them apart by `source`."""
    try:
        reply = await visit.pass_upload(Ask("POST /models/{ref}/recalibrate", {"ref": ref}, headers=AS_JOB))
    except RefusedError as refusal:
        return await recalibration_form(visit, ref, refusal.problem)
    return to_job(await document_of(reply), address("models", ref, "recalibrate"))
