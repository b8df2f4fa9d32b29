"""From an uploaded file's columns to a fit, and watching or cancelling its job.

There may be 100,000 columns, so they are gone through in a thread. A field names a column or a level by its index,
since a browser would change the line ends in its text.
"""

import asyncio
import re
import unicodedata
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Response

from betahat.api.options import typed_options
from betahat.api.problems import ProblemError, problem_of
from betahat.api.schemas.requests import FileOptions, FitRequest
from betahat.console.pages.models import chosen_options
from betahat.console.rendering import address, choices, console_address, reference
from betahat.console.visit import ApiCall, Fields, Visit, VisitDep, redirect
from betahat.operations.registry import DEFAULT_NAME
from betahat_models.core.errors import OptionError
from betahat_models.options import FitOptions
from betahat_models.tables import cell_text

router = APIRouter(prefix="/console")

_SHOWN_AT_EACH_END = 150
"""A target is most often among the first or the last columns. Any other can be typed."""
_CHOSEN = ("family", "link", "calibrate", "missing", "bad_cells", "weight_kind")
_TYPED = (
    "model", "penalty", "l1_ratio", "folds", "bootstrap", "threshold", "missing_values", "interactions", "classes",
    "horizon", "tweedie_power", "binned", "increasing", "decreasing",
)  # fmt: skip
_PLAIN = (*_CHOSEN, *_TYPED, "splines")
_READINGS = ("categorical", "numeric", "free_text")

AS_JOB = {"Prefer": "respond-async"}


@router.get("/datasets/{dataset}")
async def columns(visit: VisitDep, dataset: str) -> Response:
    uploaded, query = await visit.get("/datasets/{id}", id=dataset), visit.request.query_params
    if like := query.get("like"):
        fields = await asyncio.to_thread(_fields_like, await visit.get("/models/{ref}", ref=like), uploaded["columns"])
    else:
        fields = Fields(query.multi_items()) if "model" in query else await asyncio.to_thread(_first_fields, uploaded)
    return await _page(visit, uploaded, fields, await failure(visit))


@router.post("/datasets/{dataset}")
async def fit(visit: VisitDep, dataset: str) -> Response:
    fields = await visit.fields()
    uploaded = await visit.get("/datasets/{id}", id=dataset)
    try:
        body = {"dataset": uploaded["id"], **await asyncio.to_thread(_options_of, fields, uploaded["columns"])}
        job = await visit.document(ApiCall("POST /fit", json=body, headers=AS_JOB))
    except ProblemError as refusal:
        return await _page(visit, uploaded, fields, refusal.report)
    except OptionError as error:
        return await _page(visit, uploaded, fields, problem_of(error).report)
    blank = address("datasets", uploaded["id"])
    filled = f"{blank}?{urlencode([(name, text) for name, text in fields.multi_items() if text or name == 'model'])}"
    return to_job(job, filled if console_address(filled) == filled else blank)


async def _page(visit: Visit, dataset: dict[str, Any], fields: Fields, problem: dict[str, Any] | None) -> Response:
    blamed = {error["column"] for error in (problem or {}).get("errors", ())} - {None}
    faulty = blamed | await asyncio.to_thread(_unusable, dataset)
    reading = dict(parse_qsl(visit.request.query_params.get("read", "")))
    sending = ApiCall("POST /datasets", query={"name": dataset["name"], **reading})
    models = await visit.document(ApiCall("GET /models", query={"limit": 1000}))
    return await visit.page(
        "columns.html",
        problem,
        dataset=dataset,
        columns=await asyncio.to_thread(_listed, dataset["columns"], fields, faulty),
        fields=fields,
        faulty=faulty,
        blamed=blamed,
        names=[model["model"] for model in models["models"]],
        choices={name: choices(FileOptions if name == "bad_cells" else FitOptions, name) for name in _CHOSEN},
        curl=visit.curl(sending, dataset["name"] or "rows.csv") if dataset["source"] == "upload" else None,
    )


def _listed(columns: list[dict[str, Any]], fields: Fields, faulty: set[str]) -> list[tuple[str, dict[str, Any]]]:
    """List the columns to show, with their indices. One that the form has chosen is listed, wherever it stands."""
    middle = range(_SHOWN_AT_EACH_END, len(columns) - _SHOWN_AT_EACH_END)
    chosen = {text for _, text in fields.multi_items()}
    return [
        (str(index), column)
        for index, column in enumerate(columns)
        if index not in middle or column["name"] in faulty or str(index) in chosen or fields.get(f"read-{index}")
    ]


def _first_fields(dataset: dict[str, Any]) -> Fields:
    names = _unusable(dataset)
    indices = [str(index) for index, column in enumerate(dataset["columns"]) if column["name"] in names]
    return Fields([("model", _model_name(dataset["name"])), *(("exclude", index) for index in indices)])


def _unusable(dataset: dict[str, Any]) -> set[str]:
    """Name the columns that a fit would refuse as they are."""
    warned = {warning.get("column") for warning in dataset["warnings"] if warning["code"] == "column_unusable"}
    return {
        column["name"] for column in dataset["columns"] if column["type"] == "unreadable" or column["name"] in warned
    }


def _options_of(fields: Fields, columns: list[dict[str, Any]]) -> dict[str, Any]:
    """Make the options of /fit that a form stands for. They only get their types here: /fit checks them."""
    names = {str(index): column["name"] for index, column in enumerate(columns)}
    options = typed_options([(name, text) for name in _PLAIN if (text := fields.get(name, "").strip())], FitRequest)
    options |= {role: names[fields[role]] for role in FitOptions.roles() if fields.get(role) in names}
    if typed := fields.get("target_name"):
        options["target"] = typed
    elif fields.get("target") in names:
        levels = {str(index): level["value"] for index, level in enumerate(columns[int(fields["target"])]["levels"])}
        options["positive_class"] = levels.get(fields.get(f"positive-{fields['target']}", ""))
    roles, left_out = [options.get(role) for role in FitOptions.roles()], set(fields.getlist("exclude"))
    features = {index: name for index, name in names.items() if name not in roles}
    options["exclude"] = [name for index, name in features.items() if index in left_out]
    for reading in _READINGS:
        options[reading] = [
            name for index, name in features.items() if fields.get(f"read-{index}") == reading and index not in left_out
        ]
    others = typed_options(parse_qsl(fields.get("others", "").strip(), keep_blank_values=True), FitRequest)
    return {name: value for name, value in options.items() if value is not None and value != []} | others


def _fields_like(report: dict[str, Any], columns: list[dict[str, Any]]) -> Fields:
    """Fill in the form as it would be to fit this version. What has no field goes under `others`."""
    options = chosen_options(report) | {"model": report["model"]}
    texts = {
        name: _as_text(value) for name, value in options.items() if name in (*vars(FitOptions()), *_CHOSEN, "model")
    }
    is_offered = options.get("splines") in ("auto", "all")
    pairs = [(name, texts.pop(name)) for name in (*_CHOSEN, *_TYPED, *["splines"] * is_offered) if texts.get(name)]
    of_columns = (*FitOptions.roles(), *_READINGS, "features", "exclude", "positive_class")
    pairs.append(
        ("others", urlencode({name: text for name, text in texts.items() if name not in of_columns}, safe=",:=<>()/"))
    )
    positive = None if "positive_class" not in options else cell_text(options["positive_class"])
    lists = {name: set(map(cell_text, value)) for name, value in options.items() if isinstance(value, list)}
    for index, column in enumerate(columns):
        name = column["name"]
        pairs += [(role, str(index)) for role in FitOptions.roles() if options.get(role) == name]
        pairs += [(f"read-{index}", reading) for reading in _READINGS if name in lists.get(reading, ())]
        if name == options.get("target"):
            levels = enumerate(column["levels"])
            pairs += [(f"positive-{index}", str(at)) for at, level in levels if level["value"] == positive]
        elif name in lists.get("exclude", ()) or name not in lists.get("features", [name]):
            pairs.append(("exclude", str(index)))
    return Fields(pairs)


def _as_text(value: Any) -> str:
    """Write an option as a query has it. A list within a list is a pair of columns."""
    if not isinstance(value, list):
        return cell_text(value)
    return ",".join(
        ":".join(f"`{name}`" for name in item) if isinstance(item, list) else cell_text(item) for item in value
    )


def _model_name(file: str | None) -> str:
    """Suggest a name: `Kündigungen Q3.xlsx` gives `kundigungen-q3`."""
    stem = unicodedata.normalize("NFKD", (file or "").partition(".")[0]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", stem.lower()))[:40] or DEFAULT_NAME


def to_job(job: dict[str, Any], form: str) -> Response:
    """Go to a job's page. `form` is the address of the form as it was filled in, where a failure is shown."""
    return redirect(address("jobs", job["id"], form=form))


@router.get("/jobs/{job}")
async def progress(visit: VisitDep, job: str) -> Response:
    current, form = await visit.get("/jobs/{id}", id=job), console_address(visit.request.query_params.get("form"))
    if current["state"] == "succeeded" and current["location"].startswith("/models/"):
        return redirect(address("models", reference(current["result"])))
    if current["state"] == "failed" and form != "/":
        return redirect(f"{form}{'&' if '?' in form else '?'}failed={current['id']}")
    curl = visit.curl(ApiCall("GET /jobs/{id}", {"id": job}))
    return await visit.page("job.html", current["error"], job=current, form=form, curl=curl)


@router.post("/jobs/{job}")
async def cancel(visit: VisitDep, job: str) -> Response:
    fields = await visit.fields()
    try:
        await visit.call(ApiCall("DELETE /jobs/{id}", {"id": job}))
    except ProblemError as refusal:
        if refusal.report["code"] != "job_finished":
            raise
        return await visit.page("job.html", refusal.report, job=await visit.get("/jobs/{id}", id=job), form="/")
    return redirect(address("jobs", job, form=console_address(fields.get("form"))))


async def failure(visit: Visit) -> dict[str, Any] | None:
    """Get the problem of the job that sent the visitor back to a form. One that has expired is forgotten."""
    problem = None
    if job := visit.request.query_params.get("failed"):
        with suppress(ProblemError):
            problem = (await visit.get("/jobs/{id}", id=job))["error"]
    return problem
