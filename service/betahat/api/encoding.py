"""Answers in the format that the caller accepts."""

import json
from collections.abc import Iterable
from typing import Any

from betahat.api.messages import JSON, Call, Reply, as_json, preferred
from betahat.formats import write_arrow, write_csv
from betahat.operations.scoring import columns_of

CSV = "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
SVG = "image/svg+xml"
BYTES = "application/octet-stream"

_DESCRIPTIVE = ("model", "version", "classes", "positive_class", "calibration", "warnings")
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


def attachment(file_name: str) -> dict[str, str]:
    """The header of a download. The name must need no escaping, as those of models and data sets do not."""
    return {"content-disposition": f'attachment; filename="{file_name}"'}


def warning_header(codes: Iterable[str]) -> dict[str, str]:
    """For an answer that has no room for its warnings."""
    return {"betahat-warnings": text} if (text := ", ".join(dict.fromkeys(codes))) else {}


def predictions_reply(call: Call, answer: dict[str, Any], classes: list[Any]) -> Reply:
    """A table has no room for the model, its calibration or the warnings, so those go in headers."""
    media_type = preferred(call.accept, (JSON, CSV, ARROW, ARROW_FILE))
    predicted = (answer["model"], len(answer["probabilities" if "probabilities" in answer else "predictions"]))
    if media_type == JSON:
        return Reply(as_json(answer), predicted=predicted)
    headers = {"betahat-model": answer["model"], "betahat-version": str(answer["version"])}
    if "calibration" in answer:
        headers["betahat-calibration"] = json.dumps(answer["calibration"])
    headers |= warning_header(entry["code"] for entry in answer["warnings"])
    if "full-warnings" in call.headers.get("prefer", ""):
        headers["betahat-warning-details"] = json.dumps(answer["warnings"])
    columns = columns_of(answer, classes)
    if media_type == CSV:
        return Reply(write_csv(columns), CSV, headers=headers, predicted=predicted)
    metadata = {name: json.dumps(answer[name]) for name in _DESCRIPTIVE if name in answer}
    return Reply(
        write_arrow(columns, metadata, media_type == ARROW_FILE), media_type, headers=headers, predicted=predicted
    )
