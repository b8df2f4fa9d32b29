"""Scoring a file. The scores travel inside the page that describes them, so no replica has to keep them."""

import asyncio
import base64
import csv
import io
import json
import secrets
from collections.abc import AsyncIterator
from itertools import islice

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from betahat.api.problems import ProblemError
from betahat.console.api_calls import ApiCall
from betahat.console.pages.model import heading
from betahat.console.visit import VisitDep

router = APIRouter(prefix="/console/models/{ref}")

_MOST_CARRIED_BYTES = 96 * 2**20
"""A browser holds several copies of a link this long."""
_PIECE_BYTES = 3 * 2**16
"""A multiple of three, so that pieces in base 64 can be joined."""
_PREVIEW_ROWS, _PREVIEW_BYTES = 10, 2**17


@router.get("/score")
async def file_form(visit: VisitDep, ref: str) -> Response:
    return await visit.page("score.html", **await heading(visit, ref), options={})


@router.post("/score")
async def score_file(visit: VisitDep, ref: str) -> Response:
    shown = await heading(visit, ref)
    route = "POST /predict_proba" if shown["report"]["classes"] else "POST /predict"
    query, headers = {"model": shown["ref"]}, {"Accept": "text/csv"}
    try:
        response = await visit.pass_upload(ApiCall(route, query=query, headers=headers | {"Prefer": "full-warnings"}))
    except ProblemError as refusal:
        return await visit.page("score.html", refusal.report, **shown, options=visit.upload.options)
    content = response.body
    options, file = visit.upload.options, visit.upload.file_name
    output = f"{file.rpartition('.')[0] or file}-scores.csv"
    slot = secrets.token_hex(16) if len(content) <= _MOST_CARRIED_BYTES else None
    scores = {
        "file": file,
        "output": output,
        "bytes": len(content),
        "slot": slot,
        "preview": await asyncio.to_thread(_preview, content),
        "warnings": json.loads(response.headers["betahat-warning-details"]),
    }
    curl = visit.curl(ApiCall(route, query=query | options, headers=headers), file, output)
    page = await visit.page("score.html", **shown, options=options, scores=scores, curl=curl)
    if slot is None:
        return page
    before, _, after = bytes(page.body).partition(slot.encode())
    return StreamingResponse(_joined(before, content, after), media_type="text/html")


def _preview(content: bytes | memoryview) -> list[list[str]]:
    """The header and the first rows, of those that are whole."""
    start = str(content[:_PREVIEW_BYTES], errors="ignore")
    rows = list(islice(csv.reader(io.StringIO(start)), _PREVIEW_ROWS + 2))
    is_cut = len(content) > _PREVIEW_BYTES and len(rows) > 1
    return (rows[:-1] if is_cut else rows)[: _PREVIEW_ROWS + 1]


async def _joined(before: bytes, scores: bytes | memoryview, after: bytes) -> AsyncIterator[bytes]:
    yield before
    for start in range(0, len(scores), _PIECE_BYTES):
        yield base64.b64encode(scores[start : start + _PIECE_BYTES])
        await asyncio.sleep(0)
    yield after
