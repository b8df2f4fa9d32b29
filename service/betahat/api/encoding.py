"""Answers in the format that the caller accepts."""

import json
from typing import Any

import numpy as np

from betahat.api.messages import JSON, Call, Reply, as_json, preferred
from betahat.formats import write_arrow, write_csv
from betahat_models.tables import cell_text

CSV = "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
SVG = "image/svg+xml"

_DESCRIPTIVE = ("model", "version", "classes", "calibration", "warnings")
_INERT = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}


def created(report: dict[str, Any]) -> Reply:
    return Reply(as_json(report), status=201, headers={"location": f"/models/{report['model']}:{report['version']}"})


def calibration_reply(call: Call, report: dict[str, Any]) -> Reply:
    if preferred(call.accept, (JSON, SVG)) != SVG:
        return Reply(as_json(report))
    from betahat.plots.reliability import reliability_svg

    return inert_reply(reliability_svg(report), SVG)


def inert_reply(content: bytes, media_type: str) -> Reply:
    """A picture or a page in which a browser will run nothing, and from which it will fetch nothing."""
    return Reply(content, media_type, headers=dict(_INERT))


def predictions_reply(call: Call, answer: dict[str, Any], classes: list[Any]) -> Reply:
    """A table has no room for the model, its calibration or the warnings, so those go in headers."""
    media_type = preferred(call.accept, (JSON, CSV, ARROW))
    predicted = (answer["model"], len(answer["probabilities" if "probabilities" in answer else "predictions"]))
    if media_type == JSON:
        return Reply(as_json(answer), predicted=predicted)
    headers = {"betahat-model": answer["model"], "betahat-version": str(answer["version"])}
    if "calibration" in answer:
        headers["betahat-calibration"] = json.dumps(answer["calibration"])
    if codes := dict.fromkeys(entry["code"] for entry in answer["warnings"]):
        headers["betahat-warnings"] = ", ".join(codes)
    columns = _columns(answer, [cell_text(label) for label in classes])
    if media_type == CSV:
        return Reply(write_csv(columns), CSV, headers=headers, predicted=predicted)
    metadata = {name: json.dumps(answer[name]) for name in _DESCRIPTIVE if name in answer}
    return Reply(write_arrow(columns, metadata), ARROW, headers=headers, predicted=predicted)


def _columns(answer: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}

    def add(name: str, values: Any, parts: list[str]) -> None:
        if getattr(values, "ndim", 1) == 1:
            columns[name] = values
        else:
            columns.update({f"{name}_{part}": column for part, column in zip(parts, values.T, strict=True)})

    singular = {"ids": "id", "predictions": "prediction", "probabilities": "probability", "logits": "logit"}
    for field, name in (singular | {"std_errors": "std_error"}).items():
        if field in answer:
            add(name, answer[field], classes)
    for field, name in (("intervals", "interval"), ("confidence_intervals", "confidence")):
        if field in answer:
            add(name, answer[field], ["lower", "upper"])
    if "sets" in answer:
        chosen = [set(map(cell_text, labels)) for labels in answer["sets"]]
        columns |= {f"in_set_{label}": [label in labels for labels in chosen] for label in classes}
    if rows := answer.get("contributions"):
        add("baseline", np.array([answer["baseline"]] * len(rows)), classes)
        for feature in rows[0]:
            add(f"contribution_{feature}", np.array([row[feature] for row in rows]), classes)
    return columns
