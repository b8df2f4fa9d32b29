"""Deleting a version, a model or an upload. One address asks first, takes the form, and then says that it has gone."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.pages.versions import alias_history, live_version
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, Visit, VisitDep, redirect
from betahat.operations.registry import parse_reference
from betahat.store.versions import PRODUCTION

router = APIRouter(prefix="/console")


@router.get("/models/{ref}/delete")
async def ask_about_model(visit: VisitDep, ref: str) -> Response:
    """Needs no report, so that a damaged version can be deleted too."""
    name, version, alias = parse_reference(ref)
    if alias is not None:
        return redirect(address("models", f"{name}:{(await visit.get('/models/{ref}', ref=ref))['version']}", "delete"))
    page: dict[str, Any] = {"name": name, "version": version}
    has_model = await visit.has("/models/{name}/aliases", name=name)
    if not has_model or (version is not None and not await visit.has("/models/{ref}/schema", ref=ref)):
        return await visit.page("deleted.html", **page, has_model=has_model)
    page |= await visit.get("/models/{name}/aliases", name=name)
    page["listing"] = await visit.document(ApiCall("GET /models/{name}/versions", {"name": name}, {"limit": 1}))
    if version is None:
        expected = {"expected_latest": page["listing"]["versions"][0]["version"]}
    else:
        expected = {"expected_live": await live_version(visit, name, page["aliases"], without=version)}
    is_held = any(each["alias"] == PRODUCTION for each in page["aliases"])
    page["production"] = await alias_history(visit, name, PRODUCTION) if is_held else None
    page["alarms"] = await visit.get("/alarms")
    curl = visit.curl(ApiCall("DELETE /models/{ref}", {"ref": ref}, expected))
    page |= await results.kept(visit)
    return await visit.page("ask_model.html", **page, ref=ref, expected=expected, curl=curl)


@router.post("/models/{ref}/delete")
async def delete_model(visit: VisitDep, ref: str) -> Response:
    call = ApiCall("DELETE /models/{ref}", {"ref": ref}, await visit.fields())
    return await _delete(visit, call, address("models", ref, "delete"))


@router.get("/datasets/{dataset}/delete")
async def ask_about_dataset(visit: VisitDep, dataset: str) -> Response:
    try:
        uploaded = await visit.get("/datasets/{id}", id=dataset)
    except ProblemError as refusal:
        if refusal.report["status"] != 404:
            raise
        return await visit.page("deleted.html", name=None, version=None, has_model=False)
    expected = {"expected_row_count": uploaded["row_count"]}
    curl = visit.curl(ApiCall("DELETE /datasets/{id}", {"id": dataset}, expected))
    page = await results.kept(visit)
    return await visit.page("ask_dataset.html", **page, dataset=uploaded, expected=expected, curl=curl)


@router.post("/datasets/{dataset}/delete")
async def delete_dataset(visit: VisitDep, dataset: str) -> Response:
    call = ApiCall("DELETE /datasets/{id}", {"id": dataset}, await visit.fields())
    return await _delete(visit, call, address("datasets", dataset, "delete"))


async def _delete(visit: Visit, call: ApiCall, page: str) -> Response:
    """Delete, and go back to the page that asked. What has gone already, as after a double click, is no failure."""
    try:
        await visit.call(call)
    except ProblemError as refusal:
        if refusal.report["status"] != 404:
            return await results.keep(visit, page, problem=refusal.report)
    return redirect(page)
