"""The first page, with the upload, the jobs that are under way or have failed, the models and the uploaded files."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.api.schemas.requests import UploadRequest
from betahat.console import results
from betahat.console.pages.jobs import unmended_failures
from betahat.console.rendering import address, query_of
from betahat.console.visit import ApiCall, VisitDep, document_of, redirect

router = APIRouter()

_PAGE, _RECENT = 50, 10


@router.get("/console")
@router.get("/console/datasets")
async def to_front() -> Response:
    return redirect(address())


@router.get("/")
async def front(visit: VisitDep) -> Response:
    query = visit.request.query_params
    call = ApiCall("GET /models", query={"limit": _PAGE, "offset": query.get("offset")})
    models, datasets = await visit.document(call), None
    jobs: dict[str, dict[str, Any]] = {}
    failures = []
    if visit.may("fit"):
        for state in ("queued", "running"):  # In this order, one that starts or fails meanwhile is not missed.
            listing = await visit.document(ApiCall("GET /jobs", query={"state": state, "limit": _RECENT}))
            jobs |= {job["id"]: job for job in listing["jobs"]}
        failures = await unmended_failures(visit)
        datasets = await visit.document(
            ApiCall("GET /datasets", query={"limit": _RECENT, "offset": query.get("files")})
        )
    result: dict[str, Any] = {"options": query if "reading" in query else {}} | await results.kept(visit)
    return await visit.page(
        "front.html",
        **result,
        models=models,
        alarms=await visit.get("/alarms"),
        jobs=jobs,
        failures=failures,
        datasets=datasets,
        reading_options=UploadRequest.option_types(),
        curl=visit.curl(call),
    )


@router.post("/console/datasets")
async def upload(visit: VisitDep) -> Response:
    try:
        response = await visit.pass_upload(ApiCall("POST /datasets"))
    except ProblemError as refusal:
        return await results.keep(visit, address(), problem=refusal.report, options=visit.upload.options)
    return redirect(address("datasets", (await document_of(response))["id"], read=query_of(visit.upload.options)))
