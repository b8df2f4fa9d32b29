"""Scoring a file; and trying one row, to see why it scored so.

A file's scores travel inside the page that describes them, so no replica has to keep them.
"""

import asyncio
import base64
import csv
import io
import json
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from betahat.api.problems import ProblemError
from betahat.console.pages.models import Heading
from betahat.console.visit import ApiCall, Fields, Visit, VisitDep, as_offered
from betahat_models.core.errors import counted
from betahat_models.tables import cell_text

router = APIRouter(prefix="/console/models/{ref}")

_MOST_CARRIED_BYTES = 96 * 2**20
"""A browser holds several copies of a link this long."""
_PIECE_BYTES = 3 * 2**16
"""A multiple of three, so that pieces in base 64 can be joined."""
_PREVIEW_ROWS, _PREVIEW_BYTES = 10, 2**17

_MOST_FIELDS = 500
_MOST_BARS = 10
_COVERAGE = 0.9
_OFFSET_HINTS = {"offset": "The offset: it is needed", "exposure": "The exposure: it is needed, and 1 gives the rate"}


@router.get("/score")
async def file_form(visit: VisitDep, shown: Heading) -> Response:
    return await visit.page("score.html", **shown, proba=_wants_probabilities(visit, shown), options={})


def _wants_probabilities(visit: Visit, shown: dict[str, Any]) -> bool:
    """Tell which route scores a file. For counts the address chooses, since the form's own fields come too late."""
    return bool(shown["report"]["classes"] or visit.request.query_params.get("proba"))


@router.post("/score")
async def score_file(visit: VisitDep, shown: Heading) -> Response:
    shown = shown | {"proba": _wants_probabilities(visit, shown)}
    route = "POST /predict_proba" if shown["proba"] else "POST /predict"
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
    """Read the header and the first rows, of those that are whole."""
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


class Explanation(NamedTuple):
    """The baseline and the shares add up to the score."""

    baseline: float
    shares: list[tuple[str, float]]
    rest: tuple[str, float] | None
    score: float
    words: dict[str, list[tuple[str, float]]]
    """Of each free text, those that add most."""


@router.get("/try")
async def row_form(visit: VisitDep, shown: Heading) -> Response:
    return await _row_page(visit, shown, Fields())


@router.post("/try")
async def try_row(visit: VisitDep, shown: Heading) -> Response:
    fields = await visit.fields()
    report = shown["report"]
    if len(_inputs(report)) > _MOST_FIELDS:
        return await _row_page(visit, shown, fields)
    inputs = {str(index): each for index, each in enumerate(_inputs(report))}
    asked = {name: fields[name] for name in ("horizon", "above") if fields.get(name, "").strip()}
    typed = {index: as_offered(fields.get(index, ""), each.get("levels") or ()) for index, each in inputs.items()}
    fields = Fields(typed | asked)
    row = {each["name"]: _cell(fields[index], each["type"]) for index, each in inputs.items()}
    call = _prediction(shown["ref"], report, row, {name: _cell(text, "number") for name, text in asked.items()})
    try:
        answer = await visit.document(call)
    except ProblemError as refusal:
        return await _row_page(visit, shown, fields, problem=refusal.report)
    index = _class_explained(answer)
    why = _explanation(answer, index) if "contributions" in answer else None
    return await _row_page(
        visit, shown, fields, answer=answer, class_index=index, why=why, row=row, curl=visit.curl(call)
    )


async def _row_page(visit: Visit, shown: dict[str, Any], fields: Fields, **result: Any) -> Response:
    inputs = _inputs(shown["report"])
    return await visit.page(
        "try.html", **shown, inputs=inputs, too_wide=len(inputs) > _MOST_FIELDS, fields=fields, **result
    )


def _inputs(report: dict[str, Any]) -> list[dict[str, Any]]:
    """List the features and any offsets or, of a calibrator, the other model's probabilities."""
    if report["family"] != "calibrator":
        inputs = {feature["name"]: feature for feature in report["features"]}
        for role, hint in _OFFSET_HINTS.items():
            if (name := report.get(role)) is not None:
                inputs[name] = inputs.get(name, {"name": name}) | {"type": "number", "hint": hint}
        return list(inputs.values())
    classes = (report["repair"] or {}).get("input_classes") or report["classes"]
    labels = classes if report["positive_class"] is None else [report["positive_class"]]
    return [{"name": f"Probability of {cell_text(label)}", "type": "number", "range": [0, 1]} for label in labels]


def _cell(text: str, kind: str) -> Any:
    """Type a field as JSON would have it. Anything else stays text, for the API to read or refuse."""
    if not text.strip():
        return None
    with suppress(ValueError):
        if kind == "number" and text.isascii() and "_" not in text and math.isfinite(number := float(text)):
            return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return {"true": True, "false": False}.get(text, text) if kind == "boolean" else text


def _prediction(ref: str, report: dict[str, Any], row: dict[str, Any], asked: dict[str, Any]) -> ApiCall:
    """Make the call for a row. `asked` has any horizon, or the count to be passed."""
    body: dict[str, Any] = {"model": ref, **asked}
    probabilities = bool(report["classes"] or asked)
    if report["family"] == "calibrator":
        body["probabilities"] = list(row.values()) if len(row) == 1 else [list(row.values())]
    else:
        body |= {"rows": [row], "explain": True}
    if not probabilities and report["validation"] and report["validation"]["source"] != "training":
        body["coverage"] = _COVERAGE
    if report["positive_class"] is not None and report["threshold"] is not None:
        body["threshold"] = report["threshold"]  # So that the answer has the decision too.
    body["record"] = False  # A made-up row is nothing for the monitor.
    return ApiCall("POST /predict_proba" if probabilities else "POST /predict", json=body)


def _class_explained(answer: dict[str, Any]) -> int:
    """Find the index of the positive class, or else of the likeliest."""
    if "probabilities" not in answer:
        return 0
    if "positive_class" in answer:
        return int(answer["classes"].index(answer["positive_class"]))
    return int(answer["probabilities"][0].index(max(answer["probabilities"][0])))


def _explanation(answer: dict[str, Any], index: int) -> Explanation:
    def of_class(share: Any) -> float:
        return float((share[index] if isinstance(share, list) else share) or 0)

    def by_size(shares: dict[str, Any]) -> list[tuple[str, float]]:
        return sorted(((name, of_class(share)) for name, share in shares.items()), key=lambda entry: -abs(entry[1]))

    shares = by_size(answer["contributions"][0])
    words = {name: by_size(of_text)[:_MOST_BARS] for name, of_text in answer.get("words", [{}])[0].items()}
    baseline, others = of_class(answer["baseline"]), shares[_MOST_BARS:]
    rest = (counted(len(others), "other feature"), sum(share for _, share in others)) if others else None
    return Explanation(baseline, shares[:_MOST_BARS], rest, baseline + sum(share for _, share in shares), words)
