"""Watching a fit, and cancelling it."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.addresses import address, own_address, reference
from betahat.console.api_calls import ApiCall
from betahat.console.visit import Visit, VisitDep, redirect

router = APIRouter(prefix="/console/jobs")

AS_JOB = {"Prefer": "respond-async"}


def to_job(job: dict[str, Any], form: str) -> Response:
    """`form` is the address of the form as it was filled in, which is where a failure is shown."""
    return redirect(address("jobs", job["id"], form=form))


@router.get("/{job}")
async def progress(visit: VisitDep, job: str) -> Response:
    current, form = await visit.get("/jobs/{id}", id=job), own_address(visit.request.query_params.get("form"))
    if current["state"] == "succeeded" and current["location"].startswith("/models/"):
        return redirect(address("models", reference(current["result"])))
    if current["state"] == "failed" and form != "/":
        return redirect(f"{form}{'&' if '?' in form else '?'}failed={current['id']}")
    curl = visit.curl(ApiCall("GET /jobs/{id}", {"id": job}))
    return await visit.page("job.html", current["error"], job=current, form=form, curl=curl)


@router.post("/{job}")
async def cancel(visit: VisitDep, job: str) -> Response:
    fields = await visit.fields()
    try:
        await visit.call(ApiCall("DELETE /jobs/{id}", {"id": job}))
    except ProblemError as refusal:
        if refusal.report["code"] != "job_finished":
            raise
        return await visit.page("job.html", refusal.report, job=await visit.get("/jobs/{id}", id=job), form="/")
    return redirect(address("jobs", job, form=own_address(fields.get("form"))))


async def failure(visit: Visit) -> dict[str, Any] | None:
    """The problem of the job that sent the visitor back to a form. One that has expired is forgotten."""
    problem = None
    if job := visit.request.query_params.get("failed"):
        with suppress(ProblemError):
            problem = (await visit.get("/jobs/{id}", id=job))["error"]
    return problem
