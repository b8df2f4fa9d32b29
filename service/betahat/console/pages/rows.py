"""Adding rows to an upload, and downloading them all."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, Relay, VisitDep, document_of

router = APIRouter(prefix="/console/datasets/{dataset}")

_ADD = "POST /datasets/{id}/parts"
_DOWNLOAD = "GET /datasets/{id}/rows"


@router.get("/rows")
async def rows_page(visit: VisitDep, dataset: str) -> Response:
    uploaded = await visit.get("/datasets/{id}", id=dataset)
    expected = {"expected_row_count": uploaded["row_count"]}
    commands = {
        "add": visit.curl(ApiCall(_ADD, {"id": dataset}, expected), "more.csv"),
        "download": visit.curl(ApiCall(_DOWNLOAD, {"id": dataset}, {"format": "csv"}), output="rows.csv"),
    }
    result: dict[str, Any] = {"options": {}, "added": None} | await results.kept(visit)
    return await visit.page("rows.html", **result, dataset=uploaded, expected=expected, commands=commands)


@router.post("/rows")
async def add_rows(visit: VisitDep, dataset: str) -> Response:
    """The address has the number of rows that the page showed, so a form that is sent twice adds them once."""
    page = address("datasets", dataset, "rows")
    shown = visit.request.query_params.get("expected_row_count", "0")
    try:
        response = await visit.pass_upload(ApiCall(_ADD, {"id": dataset}, {"expected_row_count": shown}))
    except ProblemError as refusal:
        if refusal.report["code"] == "dataset_grown":
            return await results.keep(visit, page, is_stale=True)
        return await results.keep(visit, page, problem=refusal.report, options=visit.upload.options)
    return await results.keep(visit, page, added=(await document_of(response))["row_count"] - int(shown))


@router.get("/rows.{suffix}")
async def download(visit: VisitDep, dataset: str, suffix: str) -> Response:
    return Relay(visit, ApiCall(_DOWNLOAD, {"id": dataset}, {"format": suffix}))
