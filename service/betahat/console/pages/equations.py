"""Bringing in a model that was fitted elsewhere."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.rendering import address, reference
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of, redirect
from betahat_models.families.registry import FAMILIES, VARIANTS

router = APIRouter(prefix="/console/equation")

_LINKS = list(dict.fromkeys(family.link_name for family in VARIANTS if family.takes_trials))


@router.get("")
async def equation_form(visit: VisitDep) -> Response:
    return await _equation_page(visit)


@router.post("")
async def import_equation(visit: VisitDep) -> Response:
    try:
        response = await visit.pass_upload(_call(visit))
    except ProblemError as refusal:
        return await _equation_page(visit, refusal.report)
    return redirect(address("models", reference(await document_of(response))))


def _call(visit: Visit) -> ApiCall:
    """The name is in the address, since the form's own fields are passed on unread."""
    return ApiCall("POST /models/{name}/equation", {"name": visit.request.query_params.get("name", "").strip()})


async def _equation_page(visit: Visit, problem: dict[str, Any] | None = None) -> Response:
    call = _call(visit)
    options = visit.upload.options if problem else {}
    page = {"name": call.path["name"], "options": options, "families": list(FAMILIES), "links": _LINKS}
    return await visit.page("equation.html", problem, **page, curl=visit.curl(call, "equation.json"))
