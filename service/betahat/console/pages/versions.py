"""Listing a model's versions, and moving its aliases and its shadow.

Each form says what its page showed, which the API checks. So it can be sent twice, and overrules no one else's move.
"""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.pages.models import Heading
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, Visit, VisitDep, redirect
from betahat.operations.registry import parse_reference
from betahat.store.versions import PRODUCTION

router = APIRouter(prefix="/console/models/{ref}")

_ALIAS = "/models/{name}/aliases/{alias}"
_ROUTES = {"set": f"PUT {_ALIAS}", "rollback": f"POST {_ALIAS}/rollback", "delete": f"DELETE {_ALIAS}"}
_PAGE, _HISTORY = 50, 8


@router.get("/versions")
async def listing(visit: VisitDep, shown: Heading) -> Response:
    query, name = visit.request.query_params, shown["report"]["model"]
    call = ApiCall("GET /models/{name}/versions", {"name": name}, {"limit": _PAGE, "offset": query.get("offset")})
    page: dict[str, Any] = {"moved": None, "curl": visit.curl(call), "typed": {}}
    page |= {"listing": await visit.document(call), "alarms": await visit.get("/alarms")}
    if alias := query.get("alias"):
        moved = await alias_history(visit, name, alias)
        options = {"version": moved["version"], "expected_version": moved["previous_version"] or 0}
        last = ApiCall(_ROUTES[moved["action"]], {"name": name, "alias": alias}, options)
        page |= {"moved": moved, "live": await live_version(visit, name, shown["aliases"]), "curl": visit.curl(last)}
    return await visit.page("versions.html", **shown, **page | await results.kept(visit))


@router.get("/aliases/{alias}/rollback")
async def ask_to_roll_back(visit: VisitDep, shown: Heading, alias: str) -> Response:
    current = await alias_history(visit, shown["report"]["model"], alias)
    alarms = await visit.get("/alarms")
    return await visit.page("ask_alias.html", **shown, alias=current, is_rollback=True, alarms=alarms)


@router.get("/aliases/{alias}/remove")
async def ask_to_remove(visit: VisitDep, shown: Heading, alias: str) -> Response:
    current = await alias_history(visit, shown["report"]["model"], alias)
    others = [each for each in shown["aliases"] if each["alias"] != alias]
    live = await live_version(visit, current["model"], others)
    alarms = await visit.get("/alarms")
    return await visit.page("ask_alias.html", **shown, alias=current, is_rollback=False, live=live, alarms=alarms)


@router.post("/versions")
async def move_alias(visit: VisitDep, ref: str) -> Response:
    fields = await visit.fields()
    alias = fields.get("alias", "").strip()
    route = _ROUTES.get(fields.get("action", ""), _ROUTES["set"])
    expected = {"expected_version": fields.get(f"seen-{alias}", 0), "expected_live": fields.get("live")}
    call = ApiCall(
        route, {"name": parse_reference(ref).name, "alias": alias}, {"version": fields.get("version"), **expected}
    )
    typed = {name: fields.get(name, "") for name in ("alias", "version") if "typed" in fields}
    return await _change(visit, ref, call, {"alias": alias}, refused="The alias was not changed", typed=typed)


@router.post("/shadow")
async def change_shadow(visit: VisitDep, ref: str) -> Response:
    fields = await visit.fields()
    method = "PUT" if "version" in fields else "DELETE"
    options = {"version": fields.get("version"), "expected_version": fields.get("seen", 0)}
    call = ApiCall(f"{method} /models/{{name}}/shadow", {"name": parse_reference(ref).name}, options)
    return await _change(visit, ref, call, {"changed": "shadow"}, refused="The shadow was not changed")


async def _change(visit: Visit, ref: str, call: ApiCall, done: Mapping[str, str], **refused: Any) -> Response:
    """Make a change, and go to the list: with the query `done`, or with the refusal and what else to show then."""
    try:
        await visit.call(call)
    except ProblemError as refusal:
        return await results.keep(visit, address("models", ref, "versions"), problem=refusal.report, **refused)
    return redirect(address("models", ref, "versions", **done))


async def alias_history(visit: Visit, name: str, alias: str) -> dict[str, Any]:
    return await visit.document(ApiCall(f"GET {_ALIAS}", {"name": name, "alias": alias}, {"limit": _HISTORY}))


async def live_version(visit: Visit, name: str, aliases: list[dict[str, Any]], without: int | None = None) -> int:
    """Find the version that callers of the bare name get under these aliases, `without` one version. 0 is none."""
    newest = await visit.document(ApiCall("GET /models/{name}/versions", {"name": name}, {"limit": 2}))
    candidates = [each for each in aliases if each["alias"] == PRODUCTION] + newest["versions"]
    return next((each["version"] for each in candidates if each["version"] != without), 0)
