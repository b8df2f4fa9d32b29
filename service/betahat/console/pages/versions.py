"""A model's versions: listing them, comparing two, and moving the aliases that point at them."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.addresses import address, reference
from betahat.console.api_calls import ApiCall
from betahat.console.pages.model import chosen_options, heading
from betahat.console.visit import Visit, VisitDep, redirect

router = APIRouter(prefix="/console/models/{ref}")

_ALIAS = "/models/{name}/aliases/{alias}"
_ROUTES = {"set": f"PUT {_ALIAS}", "rollback": f"POST {_ALIAS}/rollback", "delete": f"DELETE {_ALIAS}"}
_PAGE, _HISTORY = 50, 8


@router.get("/versions")
async def listing(visit: VisitDep, ref: str) -> Response:
    return await _listing_page(visit, ref)


async def _listing_page(visit: Visit, ref: str, problem: dict[str, Any] | None = None) -> Response:
    shown, query = await heading(visit, ref), visit.request.query_params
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
        return await _listing_page(visit, ref, refusal.report)
    return redirect(address("models", ref, "versions", alias=alias))


def _move(name: str, alias: str, action: str | None, version: object, expected: object) -> ApiCall:
    """`expected` is where the visitor saw it point, so that another's move meanwhile is not overruled."""
    queries = {"rollback": {"expected_version": expected}, "delete": {}}
    query = queries.get(action or "", {"version": version, "expected_version": expected})
    return ApiCall(_ROUTES.get(action or "", _ROUTES["set"]), {"name": name, "alias": alias}, query)


@router.get("/compare")
async def compare(visit: VisitDep, ref: str) -> Response:
    shown = await heading(visit, ref)
    this = shown["report"]
    other = await visit.get("/models/{ref}", ref=f"{this['model']}:{visit.request.query_params.get('with', '')}")
    reports = sorted([this, other], key=lambda report: report["version"])
    calls = [ApiCall("GET /calibration", query={"model": reference(report)}) for report in reports]
    operations = {(report["provenance"] or {}).get("operation") for report in reports}
    options = _side_by_side(*map(chosen_options, reports)) if len(operations) == 1 else []
    return await visit.page(
        "compare.html",
        **shown,
        reports=reports,
        calibrations=[await visit.document(call) for call in calls],
        options=[row for row in options if row[1] != row[2]],
        coefficients=await asyncio.to_thread(lambda: _side_by_side(*map(_estimates, reports))),
        curl="\n".join(visit.curl(ApiCall("GET /models/{ref}", {"ref": reference(report)})) for report in reports),
    )


def _estimates(report: dict[str, Any]) -> dict[tuple[Any, str], float]:
    return {(entry["class"], entry["term"]): entry["estimate"] for entry in report["coefficients"]}


def _side_by_side(older: dict[Any, Any], newer: dict[Any, Any]) -> list[tuple[Any, Any, Any]]:
    return [(name, older.get(name), newer.get(name)) for name in older | newer]
