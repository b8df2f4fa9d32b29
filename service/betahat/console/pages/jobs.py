"""Watching a fit, and cancelling it."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response

from betahat.console.addresses import address, own_address, reference
from betahat.console.asking import Ask, RefusedError
from betahat.console.visit import Visit, redirect

AS_JOB = {"Prefer": "respond-async"}


def to_job(job: dict[str, Any], form: str) -> Response:
    """`form` is the address of the form as it was filled in, which is where a failure is shown."""
    return redirect(address("jobs", job["id"], form=form))


async def progress(visit: Visit, job: str) -> Response:
    found, form = await visit.get("/jobs/{id}", id=job), own_address(visit.request.query_params.get("form"))
    if found["state"] == "succeeded" and found["location"].startswith("/models/"):
        return redirect(address("models", reference(found["result"])))
    if found["state"] == "failed" and form != "/":
        return redirect(f"{form}{'&' if '?' in form else '?'}failed={found['id']}")
    curl = visit.curl(Ask("GET /jobs/{id}", {"id": job}))
    return await visit.page("job.html", found["error"], job=found, form=form, curl=curl)


async def cancel(visit: Visit, job: str) -> Response:
    fields = await visit.fields()
    try:
        await visit.call(Ask("DELETE /jobs/{id}", {"id": job}))
    except RefusedError as refusal:
        if refusal.problem["code"] != "job_finished":
            raise
        return await visit.page("job.html", refusal.problem, job=await visit.get("/jobs/{id}", id=job), form="/")
    return redirect(address("jobs", job, form=own_address(fields.get("form"))))


async def failure(visit: Visit) -> dict[str, Any] | None:
    """The problem of the job that sent the visitor back to a form. One that has expired is forgotten."""
    problem = None
    if job := visit.request.query_params.get("failed"):
        with suppress(RefusedError):
            problem = (await visit.get("/jobs/{id}", id=job))["error"]
    return problem
