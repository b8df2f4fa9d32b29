"""Scoring a file. The scores travel inside the page that describes them, so no replica has to keep them."""

import asyncio
import base64
import csv
import io
import json
import secrets
from collections.abc import AsyncIterator
from itertools import islice

from starlette.responses import Response, StreamingResponse

from betahat.console.asking import Ask, RefusedError
from betahat.console.pages.model import heading
from betahat.console.visit import Visit

_MOST_CARRIED_BYTES = 96 * 2**20
"""A browser holds several copies of a link this long."""
_PIECE_BYTES = 3 * 2**16
"""A multiple of three, so that pieces in base 64 can be joined."""
_PREVIEW_ROWS, _PREVIEW_BYTES = 10, 2**17


async def file_form(visit: Visit, ref: str) -> Response:
    return await visit.page("score.html", **await heading(visit, ref), options={})


async def score_file(visit: Visit, ref: str) -> Response:
    shown = await heading(visit, ref)
    route = "POST /predict" if shown["report"]["family"] == "linear" else "POST /predict_proba"
    query, headers = {"model": shown["ref"]}, {"Accept": "text/csv"}
    try:
        reply = await visit.pass_upload(Ask(route, query=query, headers=headers | {"Prefer": "full-warnings"}))
    except RefusedError as refusal:
        return await visit.page("score.html", refusal.problem, **shown, options=visit.upload.options)
    options, file = visit.upload.options, visit.upload.file_name
    output = f"{file.rpartition('.')[0] or file}-scores.csv"
    slot = secrets.token_hex(16) if len(reply.content) <= _MOST_CARRIED_BYTES else None
    scores = {
        "file": file,
        "output": output,
        "bytes": len(reply.content),
        "slot": slot,
        "preview": await asyncio.to_thread(_preview, reply.content),
        "warnings": json.loads(reply.headers["betahat-warning-details"]),
    }
    curl = visit.curl(Ask(route, query=query | options, headers=headers), file, output)
    page = await visit.page("score.html", **shown, options=options, scores=scores, curl=curl)
    if slot is None:
        return page
    before, _, after = bytes(page.body).partition(slot.encode())
    return StreamingResponse(_joined(before, reply.content, after), media_type="text/html")


def _preview(content: bytes) -> list[list[str]]:
    """The header and the first rows, of those that are whole."""
    rows = list(islice(csv.reader(io.StringIO(content[:_PREVIEW_BYTES].decode(errors="ignore"))), _PREVIEW_ROWS + 2))
    is_cut = len(content) > _PREVIEW_BYTES and len(rows) > 1
    return (rows[:-1] if is_cut else rows)[: _PREVIEW_ROWS + 1]


async def _joined(before: bytes, scores: bytes, after: bytes) -> AsyncIterator[bytes]:
    yield before
    for start in range(0, len(scores), _PIECE_BYTES):
        yield base64.b64encode(scores[start : start + _PIECE_BYTES])
        await asyncio.sleep(0)
    yield after
