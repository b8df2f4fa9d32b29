"""From an uploaded file's columns to a fit. There may be 100,000 columns, so they are gone through in a thread."""

import asyncio
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.responses import Response

from betahat.console.addresses import address, own_address
from betahat.console.asking import Ask, RefusedError
from betahat.console.forms import Fields
from betahat.console.pages.fit_form import fields_like, first_fields, options_of, unusable
from betahat.console.pages.jobs import AS_JOB, failure, to_job
from betahat.console.rendering import choices
from betahat.console.visit import Visit
from betahat_models.options import FitOptions

_SHOWN_AT_EACH_END = 150
"""A target is most often among the first or the last columns. Any other can be typed."""


async def columns(visit: Visit, dataset: str) -> Response:
    found, query = await visit.get("/datasets/{id}", id=dataset), visit.request.query_params
    if like := query.get("like"):
        fields = await asyncio.to_thread(fields_like, await visit.get("/models/{ref}", ref=like), found["columns"])
    else:
        fields = Fields(query.multi_items()) if "model" in query else await asyncio.to_thread(first_fields, found)
    return await _page(visit, found, fields, await failure(visit))


async def fit(visit: Visit, dataset: str) -> Response:
    fields = await visit.fields()
    found = await visit.get("/datasets/{id}", id=dataset)
    body = {"dataset": found["id"], **await asyncio.to_thread(options_of, fields, found["columns"])}
    try:
        job = await visit.ask(Ask("POST /fit", json=body, headers=AS_JOB))
    except RefusedError as refusal:
        return await _page(visit, found, fields, refusal.problem)
    blank = address("datasets", found["id"])
    filled = f"{blank}?{urlencode([(name, text) for name, text in fields.multi_items() if text or name == 'model'])}"
    return to_job(job, filled if own_address(filled) == filled else blank)


async def _page(visit: Visit, dataset: dict[str, Any], fields: Fields, problem: dict[str, Any] | None) -> Response:
    blamed = {error["column"] for error in (problem or {}).get("errors", ())} - {None}
    faulty = blamed | await asyncio.to_thread(unusable, dataset)
    reading = dict(parse_qsl(visit.request.query_params.get("read", "")))
    sending = Ask("POST /datasets", query={"name": dataset["name"], **reading})
    models = await visit.ask(Ask("GET /models", query={"limit": 1000}))
    return await visit.page(
        "columns.html",
        problem,
        dataset=dataset,
        columns=await asyncio.to_thread(_listed, dataset["columns"], fields, faulty),
        fields=fields,
        faulty=faulty,
        blamed=blamed,
        names=[model["model"] for model in models["models"]],
        choices={name: choices(FitOptions, name) for name in ("family", "calibrate", "missing")},
        curl=visit.curl(sending, dataset["name"] or "rows.csv") if dataset["source"] == "upload" else None,
    )


def _listed(columns: list[dict[str, Any]], fields: Fields, faulty: set[str]) -> list[tuple[str, dict[str, Any]]]:
    """With their places. One that the form has chosen for anything is listed, wherever it stands."""
    middle = range(_SHOWN_AT_EACH_END, len(columns) - _SHOWN_AT_EACH_END)
    chosen = {text for _, text in fields.multi_items()}
    return [
        (str(place), column)
        for place, column in enumerate(columns)
        if place not in middle or column["name"] in faulty or str(place) in chosen or fields.get(f"read-{place}")
    ]
