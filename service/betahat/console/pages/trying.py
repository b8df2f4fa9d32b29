"""Trying one row, and seeing why it scored so."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console.api_calls import ApiCall
from betahat.console.forms import Fields, as_offered
from betahat.console.pages.model import heading
from betahat.console.visit import Visit, VisitDep
from betahat_models.core.errors import counted
from betahat_models.tables import cell_text

router = APIRouter(prefix="/console/models/{ref}")

_MOST_FIELDS = 500
_MOST_BARS = 10
_COVERAGE = 0.9
_OFFSET_HINTS = {"offset": "The offset: it is needed", "exposure": "The exposure: it is needed, and 1 gives the rate"}


class Explanation(NamedTuple):
    """The baseline and the shares add up to the score."""

    baseline: float
    shares: list[tuple[str, float]]
    rest: tuple[str, float] | None
    score: float


@router.get("/try")
async def row_form(visit: VisitDep, ref: str) -> Response:
    return await _page(visit, await heading(visit, ref), Fields())


@router.post("/try")
async def try_row(visit: VisitDep, ref: str) -> Response:
    fields, shown = await visit.fields(), await heading(visit, ref)
    report = shown["report"]
    if len(_inputs(report)) > _MOST_FIELDS:
        return await _page(visit, shown, fields)
    inputs = {str(index): each for index, each in enumerate(_inputs(report))}
    fields = Fields(
        {index: as_offered(fields.get(index, ""), each.get("levels") or ()) for index, each in inputs.items()}
    )
    row = {each["name"]: _cell(fields[index], each["type"]) for index, each in inputs.items()}
    call = _prediction(shown["ref"], report, row)
    try:
        answer = await visit.document(call)
    except ProblemError as refusal:
        return await _page(visit, shown, fields, problem=refusal.report)
    index = _class_explained(report, answer)
    why = _explanation(answer, index) if "contributions" in answer else None
    return await _page(visit, shown, fields, answer=answer, place=index, why=why, row=row, curl=visit.curl(call))


async def _page(visit: Visit, shown: dict[str, Any], fields: Fields, **result: Any) -> Response:
    inputs = _inputs(shown["report"])
    return await visit.page(
        "try.html", **shown, inputs=inputs, too_wide=len(inputs) > _MOST_FIELDS, fields=fields, **result
    )


def _inputs(report: dict[str, Any]) -> list[dict[str, Any]]:
    """The features and any offsets or, of a calibrator, the other model's probabilities."""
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
    """As JSON would have it. Anything else stays text, for the API to read or refuse."""
    if not text.strip():
        return None
    with suppress(ValueError):
        if kind == "number" and text.isascii() and "_" not in text and math.isfinite(number := float(text)):
            return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return {"true": True, "false": False}.get(text, text) if kind == "boolean" else text


def _prediction(ref: str, report: dict[str, Any], row: dict[str, Any]) -> ApiCall:
    body: dict[str, Any] = {"model": ref}
    if report["family"] == "calibrator":
        body["probabilities"] = list(row.values()) if len(row) == 1 else [list(row.values())]
    else:
        body |= {"rows": [row], "explain": True}
    if not report["classes"] and report["validation"]["source"] != "training":
        body["coverage"] = _COVERAGE
    if report["positive_class"] is not None and report["threshold"] is not None:
        body["threshold"] = report["threshold"]  # So that the answer has the decision too.
    body["record"] = False  # A made-up row is nothing for the monitor.
    return ApiCall("POST /predict_proba" if report["classes"] else "POST /predict", json=body)


def _class_explained(report: dict[str, Any], answer: dict[str, Any]) -> int:
    """The index of the positive class, or else of the likeliest."""
    if "probabilities" not in answer:
        return 0
    if report["positive_class"] in answer["classes"]:
        return int(answer["classes"].index(report["positive_class"]))
    return int(answer["probabilities"][0].index(max(answer["probabilities"][0])))


def _explanation(answer: dict[str, Any], index: int) -> Explanation:
    def of_class(share: Any) -> float:
        return float((share[index] if isinstance(share, list) else share) or 0)

    shares = sorted(
        ((name, of_class(share)) for name, share in answer["contributions"][0].items()), key=lambda s: -abs(s[1])
    )
    baseline, others = of_class(answer["baseline"]), shares[_MOST_BARS:]
    rest = (counted(len(others), "other feature"), sum(share for _, share in others)) if others else None
    return Explanation(baseline, shares[:_MOST_BARS], rest, baseline + sum(share for _, share in shares))
