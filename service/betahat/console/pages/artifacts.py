"""Bringing in a version from the artifact that another betahat gave."""

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.rendering import address, reference
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of, redirect

router = APIRouter(prefix="/console/artifact")

_ROUTE = "POST /models/{name}/artifact"


@router.get("")
async def artifact_form(visit: VisitDep) -> Response:
    curl = visit.curl(ApiCall(_ROUTE, {"name": _name(visit)}), "model.betahat.zip")
    return await visit.page("artifact.html", **await results.kept(visit), name=_name(visit), curl=curl)


@router.post("")
async def upload_artifact(visit: VisitDep) -> Response:
    try:
        response = await visit.pass_upload(ApiCall(_ROUTE, {"name": _name(visit)}, headers=results.once(visit)))
    except ProblemError as refusal:
        return await results.keep(visit, address("artifact", name=_name(visit)), problem=refusal.report)
    return redirect(address("models", reference(await document_of(response))))


def _name(visit: Visit) -> str:
    """Get the model's name from the address, since the form's own fields are passed on unread."""
    return visit.request.query_params.get("name", "").strip()
