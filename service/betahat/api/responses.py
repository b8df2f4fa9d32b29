"""Answers in the format that the caller accepts."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson
from starlette.responses import JSONResponse, Response

from betahat.api.bodies import Call
from betahat.formats import apostrophe_notices, write_arrow, write_csv, write_xlsx
from betahat.operations.scoring import columns_of
from betahat.settings import Settings

JSON = "application/json"
CSV = "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SVG = "image/svg+xml"
BYTES = "application/octet-stream"

PREDICTION_FORMATS = (JSON, CSV, ARROW, ARROW_FILE, XLSX)
_DESCRIPTIVE = (
    "model", "version", "classes", "positive_class", "horizon", "above", "id_column", "calibration", "warnings",
)  # fmt: skip


class JSONAnswer(JSONResponse):
    """JSON straight from an operation's dictionaries and arrays. The tests hold each to its `response_model`."""

    def render(self, content: Any) -> bytes:
        return as_json(content)


class PredictionsResponse(Response):
    """Predictions in any format, which the metrics count."""

    def __init__(
        self, answer: dict[str, Any], content: bytes, media_type: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(content, 200, headers, media_type)
        self.model: str = answer["model"]
        self.row_count = len(answer["probabilities" if "probabilities" in answer else "predictions"])


def as_json(document: Any) -> bytes:
    """Encode with numbers at full precision. One that is not finite becomes null."""
    return orjson.dumps(document, default=_fallback, option=orjson.OPT_SERIALIZE_NUMPY)


def _fallback(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError(type(value))
    return value.tolist() if value.flags.c_contiguous else np.ascontiguousarray(value)


def preferred(accept: str, offers: tuple[str, ...]) -> str:
    """Choose the offer that the caller likes best, and of equals the first named. Failing that, the first offer."""
    if accept in ("", "*/*", offers[0]):
        return offers[0]
    ranks: dict[str, tuple[float, bool, int]] = {}
    for index, entry in enumerate(accept.lower().split(",")):
        name, _, parameters = entry.partition(";")
        weight = parameters.partition("q=")[2].partition(";")[0].strip() or "1"
        if weight.replace(".", "", 1).isdecimal() and float(weight) > 0:
            ranks.setdefault(name.strip(), (float(weight), "*" not in name, -index))

    def rank(offer: str) -> tuple[float, bool, int]:
        return ranks.get(offer) or ranks.get(offer.partition("/")[0] + "/*") or ranks.get("*/*", (0, False, 0))

    return max(offers, key=rank)


def content_types(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """Declare, as a route's `responses`, its answers that are not JSON."""
    file, text = {"type": "string", "format": "binary"}, {"type": "string"}
    content = {kind: {"schema": file if kind.startswith("application/") else text} for kind in media_types}
    return {200: {"content": content}}


def answers_with(*media_types: str) -> dict[str, Any]:
    """Declare, as keywords of a route, that its answer is never JSON."""
    return {"response_class": Response, "responses": content_types(*media_types)}


def located(description: str) -> dict[str, Any]:
    """Declare the header of an answer that says where to find what was made."""
    return {"headers": {"Location": {"description": description, "schema": {"type": "string"}}}}


def version_created(report: dict[str, Any]) -> Response:
    return JSONAnswer(report, 201, {"location": f"/models/{report['model']}:{report['version']}"})


def dataset_created(dataset: dict[str, Any]) -> Response:
    return JSONAnswer(dataset, 201, {"location": f"/datasets/{dataset['id']}"})


def inert(content: bytes | str, media_type: str) -> Response:
    """Answer with a picture or a page in which a browser will run nothing, and from which it will fetch nothing."""
    headers = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return Response(content, headers=headers, media_type=media_type)


def attachment(file_name: str) -> dict[str, str]:
    """Make the header of a download. The name must need no escaping, as those of models and data sets do not."""
    return {"content-disposition": f'attachment; filename="{file_name}"'}


def warning_header(codes: Iterable[str]) -> dict[str, str]:
    """Make the header that lists the warnings of an answer that has no room for them."""
    return {"betahat-warnings": text} if (text := ", ".join(dict.fromkeys(codes))) else {}


def predictions_response(
    call: Call, media_type: str, answer: dict[str, Any], classes: list[Any], reasons: int, settings: Settings
) -> Response:
    """Encode predictions as JSON or as a table, whose headers then carry the model, calibration and warnings."""
    if media_type == JSON:
        return PredictionsResponse(answer, as_json(answer), JSON)
    columns, warnings = columns_of(answer, classes, reasons), answer["warnings"]
    if media_type == CSV:
        content = write_csv(columns)
        if b"'" in content:
            warnings = [*warnings, *(notice.as_dict() for notice in apostrophe_notices(columns))]
    elif media_type == XLSX:
        content = write_xlsx([columns], settings.spool_dir)
    else:
        metadata = {name: json.dumps(answer[name]) for name in _DESCRIPTIVE if name in answer}
        content = write_arrow(columns, metadata, media_type == ARROW_FILE)
    headers = {"betahat-model": answer["model"], "betahat-version": str(answer["version"])}
    if "calibration" in answer:
        headers["betahat-calibration"] = json.dumps(answer["calibration"])
    headers |= {f"betahat-{name}": str(answer[name]) for name in ("horizon", "above") if name in answer}
    headers |= warning_header(entry["code"] for entry in warnings)
    if "full-warnings" in call.headers.get("prefer", ""):
        headers["betahat-warning-details"] = json.dumps(warnings)
    return PredictionsResponse(answer, content, media_type, headers)
