"""Trying one row, to see why it scored so."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.pages.models import Heading
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, VisitDep, as_offered, redirect
from betahat.console.wording import is_calibrator
from betahat_models.core.errors import counted
from betahat_models.tables import cell_text

router = APIRouter(prefix="/console/models/{ref}")

_MOST_FIELDS = 500
_MOST_BARS = 10
_COVERAGE = 0.9
_OFFSET_HINTS = {"offset": "The offset: it is needed", "exposure": "The exposure: it is needed, and 1 gives the rate"}
_NEW_LEVEL = " new"
"""A menu's choice of a level that is typed beside it. No level starts with a space."""
_UNNAMED_LEVEL = "(a new level)"


class Explanation(NamedTuple):
    """The baseline and the shares add up to the score."""

    baseline: float
    shares: list[tuple[str, float]]
    rest: tuple[str, float] | None
    score: float
    words: dict[str, list[tuple[str, float]]]
    """Of each free text, those that add most."""


@router.get("/try")
async def row_page(visit: VisitDep, shown: Heading) -> Response:
    result: dict[str, Any] = {"fields": {}} | await results.kept(visit)
    inputs = _inputs(shown["report"])
    if answer := result.get("answer"):
        index = _class_explained(answer)
        result |= {"class_index": index, "why": _explanation(answer, index) if "contributions" in answer else None}
        result["alarms"] = await visit.get("/alarms")
    form: dict[str, Any] = {"inputs": inputs, "too_wide": len(inputs) > _MOST_FIELDS, "new_level": _NEW_LEVEL}
    return await visit.page("try.html", **shown, **form, **result)


@router.post("/try")
async def try_row(visit: VisitDep, shown: Heading) -> Response:
    fields = dict(await visit.fields())
    inputs, page = _inputs(shown["report"]), address("models", shown["ref"], "try")
    if len(inputs) > _MOST_FIELDS:
        return redirect(page)
    row = {}
    for index, each in enumerate(inputs):
        text = fields[str(index)] = as_offered(fields.get(str(index), ""), each.get("levels") or ())
        if text == _NEW_LEVEL and each["type"] == "text":
            text = fields.get(f"new-{index}", "").strip() or _UNNAMED_LEVEL
        row[each["name"]] = _cell(text, each["type"])
    asked = {name: _cell(fields[name], "number") for name in ("horizon", "above") if fields.get(name, "").strip()}
    call = _prediction(shown["ref"], shown["report"], row, asked)
    try:
        answer = await visit.document(call)
    except ProblemError as refusal:
        return await results.keep(visit, page, fields=fields, problem=refusal.report)
    return await results.keep(visit, page, fields=fields, answer=answer, row=row, curl=visit.curl(call))


def _inputs(report: dict[str, Any]) -> list[dict[str, Any]]:
    """List the features and any offsets or, of a calibrator, the other model's probabilities."""
    if not is_calibrator(report):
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
    if is_calibrator(report):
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
