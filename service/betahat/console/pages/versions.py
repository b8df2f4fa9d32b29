"""Listing a model's versions, and moving its aliases and its shadow."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.pages.models import Heading, heading
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, Visit, VisitDep, redirect

router = APIRouter(prefix="/console/models/{ref}")

_ALIAS = "/models/{name}/aliases/{alias}"
_ROUTES = {"set": f"PUT {_ALIAS}", "rollback": f"POST {_ALIAS}/rollback", "delete": f"DELETE {_ALIAS}"}
_PAGE, _HISTORY = 50, 8


@router.get("/versions")
async def listing(visit: VisitDep, shown: Heading) -> Response:
    return await _listing_page(visit, shown)


async def _listing_page(visit: Visit, shown: dict[str, Any], problem: dict[str, Any] | None = None) -> Response:
    query = visit.request.query_params
    name = shown["report"]["model"]
    call = ApiCall("GET /models/{name}/versions", {"name": name}, {"limit": _PAGE, "offset": query.get("offset")})
    moved = None
    if alias := query.get("alias"):
        moved = await visit.document(ApiCall(f"GET {_ALIAS}", {"name": name, "alias": alias}, {"limit": _HISTORY}))
    last = moved and _move(name, moved["alias"], moved["action"], moved["version"], moved["previous_version"])
    return await visit.page(
        "versions.html",
        problem,
        **shown,
        listing=await visit.document(call),
        moved=moved,
        curl=visit.curl(last or call),
    )


@router.post("/versions")
async def move_alias(visit: VisitDep, ref: str) -> Response:
    fields = await visit.fields()
    name, alias = (await visit.get("/models/{ref}", ref=ref))["model"], fields.get("alias", "").strip()
    try:
        await visit.call(_move(name, alias, fields.get("action"), fields.get("version"), fields.get("expected")))
    except ProblemError as refusal:
        return await _listing_page(visit, await heading(visit, ref), refusal.report)
    return redirect(address("models", ref, "versions", alias=alias))


@router.post("/shadow")
async def change_shadow(visit: VisitDep, ref: str) -> Response:
    fields = await visit.fields()
    path = {"name": (await visit.get("/models/{ref}", ref=ref))["model"]}
    call = ApiCall("PUT /models/{name}/shadow", path, {"version": fields.get("version")})
    try:
        await visit.call(ApiCall("DELETE /models/{name}/shadow", path) if fields.get("action") == "delete" else call)
    except ProblemError as refusal:
        return await _listing_page(visit, await heading(visit, ref), refusal.report)
    return redirect(address("models", ref, "versions"))


def _move(name: str, alias: str, action: str | None, version: object, expected: object) -> ApiCall:
    """Make the call that moves an alias. `expected` is where the visitor saw it, so no other move is overruled."""
    queries = {"rollback": {"expected_version": expected}, "delete": {}}
    query = queries.get(action or "", {"version": version, "expected_version": expected})
    return ApiCall(_ROUTES.get(action or "", _ROUTES["set"]), {"name": name, "alias": alias}, query)
