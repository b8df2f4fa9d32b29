"""Watching and cancelling a job, and finding those that failed."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.rendering import address, console_address, reference
from betahat.console.visit import ApiCall, Visit, VisitDep, redirect

router = APIRouter(prefix="/console")

AS_JOB = {"Prefer": "respond-async"}

_LOOKED_AT, _MOST_FAILURES = 200, 5


def to_job(job: dict[str, Any], form: str) -> Response:
    """Go to a job's page. `form` is the address of its form, where a failure is shown."""
    return redirect(address("jobs", job["id"], form=form))


@router.get("/jobs/{job}")
async def progress(visit: VisitDep, job: str) -> Response:
    current = await visit.get("/jobs/{id}", id=job)
    form = console_address(visit.request.query_params.get("form"))
    if current["state"] == "succeeded" and current["location"].startswith("/models/"):
        if await visit.has("/models/{ref}", ref=reference(current["result"])):
            return redirect(address("models", reference(current["result"])))
    elif current["state"] == "failed" and form != "/":
        return redirect(f"{form}{'&' if '?' in form else '?'}failed={current['id']}")
    elif current["state"] in ("failed", "cancelled") and await _has_fit_form(visit, current):
        form = address("datasets", current["dataset"], job=current["id"])
        if current["state"] == "failed":
            return redirect(form)
    curl = visit.curl(ApiCall("GET /jobs/{id}", {"id": job}))
    return await visit.page("job.html", current["error"], job=current, form=form, curl=curl)


async def _has_fit_form(visit: Visit, job: dict[str, Any]) -> bool:
    return job["kind"] == "fit" and job["dataset"] is not None and await visit.has("/datasets/{id}", id=job["dataset"])


@router.post("/jobs/{job}")
async def cancel(visit: VisitDep, job: str) -> Response:
    fields = await visit.fields()
    try:
        await visit.call(ApiCall("DELETE /jobs/{id}", {"id": job}))
    except ProblemError as refusal:
        if refusal.report["code"] != "job_finished":
            raise
        return await visit.page("job.html", refusal.report, job=await visit.get("/jobs/{id}", id=job), form="/")
    return redirect(address("jobs", job, form=console_address(fields.get("form"))))


async def named_job(visit: Visit, parameter: str) -> dict[str, Any] | None:
    """Get the job that sent the visitor back to a form. One that has expired is forgotten."""
    if job := visit.request.query_params.get(parameter):
        with suppress(ProblemError):
            return await visit.get("/jobs/{id}", id=job)
    return None


async def failure(visit: Visit) -> dict[str, Any] | None:
    job = await named_job(visit, "failed")
    return None if job is None else job["error"]


async def unmended_failures(visit: Visit, dataset: str | None = None) -> list[dict[str, Any]]:
    """List the newest failed jobs, of one data set or of any, short of those that have been tried again since."""
    jobs = (await visit.document(ApiCall("GET /jobs", query={"limit": _LOOKED_AT})))["jobs"]
    newest: dict[tuple[str, str], dict[str, Any]] = {}
    for job in jobs:
        if job["state"] != "cancelled":
            newest.setdefault((job["kind"], job["model"]), job)
    failed = [job for job in newest.values() if job["state"] == "failed" and dataset in (None, job["dataset"])]
    return failed[:_MOST_FAILURES]
