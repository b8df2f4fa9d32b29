"""Checking a version, or another model's probabilities, on labelled rows; and storing a repair for the latter."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.api.responses import SVG, inert
from betahat.console import results
from betahat.console.pages.models import Heading
from betahat.console.rendering import address, choices, reference
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of, redirect
from betahat.operations import plots
from betahat_models.options import RepairOptions

router = APIRouter(prefix="/console")


@router.get("/models/{ref}/check")
async def check_page(visit: VisitDep, shown: Heading) -> Response:
    return await visit.page("check.html", **shown, **await _kept(visit))


@router.post("/models/{ref}/check")
async def check(visit: VisitDep, shown: Heading) -> Response:
    """The button chooses the route by the address, since the form's own fields are passed on unread."""
    route = "POST /evaluate" if "metrics" in visit.request.query_params else "POST /calibration"
    call = ApiCall(route, query={"model": shown["ref"]})
    return await _measure(visit, call, address("models", shown["ref"], "check"))


@router.get("/probabilities")
async def probabilities_page(visit: VisitDep) -> Response:
    methods = [method for method in choices(RepairOptions, "calibrate") if method != "none"]
    return await visit.page("probabilities.html", **await _kept(visit), kind=_kind(visit), methods=methods)


@router.post("/probabilities")
async def check_probabilities(visit: VisitDep) -> Response:
    return await _measure(visit, ApiCall("POST /calibration"), address("probabilities", kind=_kind(visit)))


@router.post("/calibrators")
async def add_calibrator(visit: VisitDep) -> Response:
    try:
        response = await visit.pass_upload(ApiCall("POST /calibrators", headers=results.once(visit)))
    except ProblemError as refusal:
        page = address("probabilities", kind=_kind(visit))
        return await results.keep(visit, page, problem=refusal.report, options=visit.upload.options, is_repair=True)
    return redirect(address("models", reference(await document_of(response))))


@router.get("/models/{ref}/check.svg")
@router.get("/probabilities.svg")
async def diagram(visit: VisitDep) -> Response:
    """Draw the calibration report that a page keeps. Its rows were sent once, so the API cannot be asked again."""
    result = await results.kept(visit, visit.request.scope["path"].removesuffix(".svg"))
    if "verdict" not in result.get("measured", ()):
        return Response(status_code=404)
    return inert(await visit.workers.in_child(visit.request, plots.draw_calibration, result["measured"]), SVG)


def _kind(visit: Visit) -> str:
    return "logits" if visit.request.query_params.get("kind") == "logits" else "probabilities"


async def _kept(visit: Visit) -> dict[str, Any]:
    blank: dict[str, Any] = {"measured": None, "options": {}, "curl": None, "is_repair": False}
    return blank | {"result": results.named(visit)} | await results.kept(visit)


async def _measure(visit: Visit, call: ApiCall, page: str) -> Response:
    try:
        measured = await document_of(await visit.pass_upload(call))
    except ProblemError as refusal:
        return await results.keep(visit, page, problem=refusal.report, options=visit.upload.options)
    options = visit.upload.options
    file = visit.upload.file_name
    curl = visit.curl(ApiCall(call.route, query={**call.query, **options}), file)
    return await results.keep(visit, page, measured=measured, options=options, file=file, curl=curl)
