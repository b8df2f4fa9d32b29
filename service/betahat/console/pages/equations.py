"""Bringing in a model that was fitted elsewhere."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.rendering import address, reference
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of, redirect
from betahat_models.families.registry import FAMILIES, VARIANTS

router = APIRouter(prefix="/console/equation")

_LINKS = list(dict.fromkeys(family.link_name for family in VARIANTS if family.takes_trials))
_SENT_BEFORE = {"detail": "this form has been sent before, with something else in it; choose the file again"}


@router.get("")
async def equation_form(visit: VisitDep) -> Response:
    """Ask for the name first, since the form's own fields are passed on unread. A wrong one is refused at once."""
    call = _call(visit)
    page: dict[str, Any] = {"options": {}, "name": call.path["name"], "is_named": False, "is_taken": False}
    if page["name"] and "rename" not in visit.request.query_params:
        try:
            page |= {"is_named": True, "is_taken": await visit.has("/models/{name}/versions", **call.path)}
        except ProblemError as refusal:
            if refusal.status != 422:
                raise
            page["problem"] = refusal.report
    page |= await results.kept(visit)
    curl = visit.curl(replace(call, query=page["options"]), page.pop("file", "equation.json"))
    return await visit.page("equation.html", **page, families=list(FAMILIES), links=_LINKS, curl=curl)


@router.post("")
async def import_equation(visit: VisitDep) -> Response:
    call = _call(visit)
    try:
        response = await visit.pass_upload(replace(call, headers=results.once(visit)))
    except ProblemError as refusal:
        problem = refusal.report | (_SENT_BEFORE if refusal.report["code"] == "idempotency_key_reused" else {})
        sent = {"options": visit.upload.options, "file": visit.upload.file_name}
        return await results.keep(visit, address("equation", **call.path), problem=problem, **sent)
    return redirect(address("models", reference(await document_of(response))))


def _call(visit: Visit) -> ApiCall:
    return ApiCall("POST /models/{name}/equation", {"name": visit.request.query_params.get("name", "").strip()})
