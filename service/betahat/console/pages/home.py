"""The first page: the upload, the fits under way, the models and the uploaded files."""

from typing import Any

from starlette.responses import Response

from betahat.console.addresses import address
from betahat.console.asking import Ask, RefusedError, query_of
from betahat.console.visit import Visit, document_of, redirect

_PAGE, _RECENT = 50, 10


async def to_front(visit: Visit) -> Response:
    return redirect(address())


async def front(visit: Visit, problem: dict[str, Any] | None = None) -> Response:
    query = visit.request.query_params
    ask = Ask("GET /models", query={"limit": _PAGE, "offset": query.get("offset")})
    models, datasets = await visit.ask(ask), None
    jobs: dict[str, dict[str, Any]] = {}
    if visit.may("POST /fit"):
        for state in ("queued", "running"):  # In this order, one that starts meanwhile is not missed.
            found = await visit.ask(Ask("GET /jobs", query={"state": state, "limit": _RECENT}))
            jobs |= {job["id"]: job for job in found["jobs"]}
        datasets = await visit.ask(Ask("GET /datasets", query={"limit": _RECENT, "offset": query.get("files")}))
    options = visit.upload.options if problem else {}
    return await visit.page(
        "front.html", problem, models=models, jobs=jobs, datasets=datasets, options=options, curl=visit.curl(ask)
    )


async def upload(visit: Visit) -> Response:
    try:
        reply = await visit.pass_upload(Ask("POST /datasets"))
    except RefusedError as refusal:
        return await front(visit, refusal.problem)
    return redirect(address("datasets", (await document_of(reply))["id"], read=query_of(visit.upload.options)))


async def delete_dataset(visit: Visit, dataset: str) -> Response:
    await visit.call(Ask("DELETE /datasets/{id}", {"id": dataset}))
    return redirect(address())
