"""From an uploaded file's columns to a fit.

The form names a column or a level by its place, since a browser would change the line ends in its text.
"""

import re
import unicodedata
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.responses import Response

from betahat.api.schemas import requests
from betahat.api.text_options import typed_options
from betahat.console.addresses import address, own_address
from betahat.console.asking import Ask, RefusedError
from betahat.console.forms import Fields
from betahat.console.pages.jobs import AS_JOB, failure, to_job
from betahat.console.pages.model import chosen_options
from betahat.console.rendering import choices
from betahat.console.visit import Visit
from betahat.operations.references import DEFAULT_NAME
from betahat_models.options import FitOptions
from betahat_models.tables import cell_text

_PLAIN = ("model", "family", "penalty", "l1_ratio", "splines", "calibrate", "missing", "folds", "threshold")
_ONE_COLUMN = ("target", "weights", "groups", "time")
_READINGS = ("categorical", "numeric")
_SHOWN_AT_EACH_END = 150
"""A target is most often among the first or the last columns. Any other can be typed."""


async def columns(visit: Visit, dataset: str) -> Response:
    found, query = await visit.get("/datasets/{id}", id=dataset), visit.request.query_params
    if like := query.get("like"):
        fields = _fields_like(await visit.get("/models/{ref}", ref=like), found["columns"])
    elif "model" in query:
        fields = Fields(query.multi_items())
    else:
        unusable = _unusable(found)
        places = [str(place) for place, column in enumerate(found["columns"]) if column["name"] in unusable]
        fields = Fields([("model", _model_name(found["name"])), *(("exclude", place) for place in places)])
    return await _page(visit, found, fields, await failure(visit))


async def fit(visit: Visit, dataset: str) -> Response:
    fields = await visit.fields()
    found = await visit.get("/datasets/{id}", id=dataset)
    body = {"dataset": found["id"], **_options(fields, found["columns"])}
    try:
        job = await visit.ask(Ask("POST /fit", json=body, headers=AS_JOB))
    except RefusedError as refusal:
        return await _page(visit, found, fields, refusal.problem)
    blank = address("datasets", found["id"])
    filled = f"{blank}?{urlencode([(name, text) for name, text in fields.multi_items() if text or name == 'model'])}"
    return to_job(job, filled if own_address(filled) == filled else blank)


async def _page(visit: Visit, dataset: dict[str, Any], fields: Fields, problem: dict[str, Any] | None) -> Response:
    blamed = {error["column"] for error in (problem or {}).get("errors", ())} - {None}
    faulty = blamed | _unusable(dataset)
    last, chosen = len(dataset["columns"]) - _SHOWN_AT_EACH_END, set(fields.getlist("exclude"))
    shown = [
        (str(place), column)
        for place, column in enumerate(dataset["columns"])
        if place < _SHOWN_AT_EACH_END or place >= last or column["name"] in faulty or str(place) in chosen
    ]
    reading = dict(parse_qsl(visit.request.query_params.get("read", "")))
    sending = Ask("POST /datasets", query={"name": dataset["name"], **reading})
    models = await visit.ask(Ask("GET /models", query={"limit": 1000}))
    return await visit.page(
        "columns.html",
        problem,
        dataset=dataset,
        columns=shown,
        fields=fields,
        faulty=faulty,
        blamed=blamed,
        names=[model["model"] for model in models["models"]],
        choices={name: choices(FitOptions, name) for name in ("family", "calibrate", "missing")},
        curl=visit.curl(sending, dataset["name"] or "rows.csv") if dataset["source"] == "upload" else None,
    )


def _unusable(dataset: dict[str, Any]) -> set[str]:
    """The columns that a fit would refuse as they are."""
    warned = {warning.get("column") for warning in dataset["warnings"] if warning["code"] == "column_unusable"}
    return {
        column["name"] for column in dataset["columns"] if column["type"] == "unreadable" or column["name"] in warned
    }


def _options(fields: Fields, columns: list[dict[str, Any]]) -> dict[str, Any]:
    """Those of /fit, which checks them."""
    names = {str(place): column["name"] for place, column in enumerate(columns)}
    options = typed_options([(name, fields.get(name, "").strip()) for name in _PLAIN], requests.FIT)
    options |= {role: names[fields[role]] for role in _ONE_COLUMN if fields.get(role) in names}
    if typed := fields.get("target_name"):
        options["target"] = typed
    elif fields.get("target") in names:
        levels = {str(place): level["value"] for place, level in enumerate(columns[int(fields["target"])]["levels"])}
        options["positive_class"] = levels.get(fields.get(f"positive-{fields['target']}", ""))
    roles, left_out = [options.get(role) for role in _ONE_COLUMN], set(fields.getlist("exclude"))
    features = {place: name for place, name in names.items() if name not in roles}
    options["exclude"] = [name for place, name in features.items() if place in left_out]
    for reading in _READINGS:
        options[reading] = [
            name for place, name in features.items() if fields.get(f"read-{place}") == reading and place not in left_out
        ]
    return {name: value for name, value in options.items() if value is not None and value != []}


def _fields_like(report: dict[str, Any], columns: list[dict[str, Any]]) -> Fields:
    """The form as it would be filled in to fit this version."""
    options = chosen_options(report) | {"model": report["model"]}
    pairs = [(name, cell_text(options[name])) for name in _PLAIN if name in options]
    positive = None if "positive_class" not in options else cell_text(options["positive_class"])
    for place, column in enumerate(columns):
        name = column["name"]
        pairs += [(role, str(place)) for role in _ONE_COLUMN if options.get(role) == name]
        pairs += [(f"read-{place}", reading) for reading in _READINGS if name in options.get(reading, ())]
        if name == options.get("target"):
            levels = enumerate(column["levels"])
            pairs += [(f"positive-{place}", str(at)) for at, level in levels if level["value"] == positive]
        elif name in options.get("exclude", ()) or name not in options.get("features", [name]):
            pairs.append(("exclude", str(place)))
    return Fields(pairs)


def _model_name(file: str | None) -> str:
    """A suggestion: `Kündigungen Q3.xlsx` gives `kundigungen-q3`."""
    stem = unicodedata.normalize("NFKD", (file or "").partition(".")[0]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", stem.lower()))[:40] or DEFAULT_NAME
