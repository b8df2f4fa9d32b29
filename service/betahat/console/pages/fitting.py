"""From an uploaded file's columns to a fit. There may be 100,000 columns, so they are gone through in a thread."""

import asyncio
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError, problem_of
from betahat.console import results
from betahat.console.controls import BESIDE_A_COLUMN, LABELS
from betahat.console.fit_form import fields as form
from betahat.console.fit_form.columns import Column, columns_of
from betahat.console.fit_form.options import CONTROLS, FAMILY_TRAITS, IN_THE_LIST, SECTIONS
from betahat.console.pages.jobs import AS_JOB, named_job, unmended_failures
from betahat.console.pages.models import chosen_options
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, Fields, VisitDep, redirect
from betahat.console.wording import options_blamed
from betahat.operations.registry import DEFAULT_NAME, NAME
from betahat_models.core.errors import BetahatError, DataError, quote

router = APIRouter(prefix="/console")

_SHOWN_AT_EACH_END = 150
"""A target is most often among the first or the last columns. Any other can be typed."""


@router.get("/datasets/{dataset}")
async def columns(visit: VisitDep, dataset: str) -> Response:
    """Show the form: new, as it was refused, or filled in from a `job` or `like` a version."""
    uploaded = await visit.get("/datasets/{id}", id=dataset)
    result, job = await results.kept(visit), await named_job(visit, "job")
    problem, options = result.get("problem"), None
    if like := visit.request.query_params.get("like"):
        report = await visit.get("/models/{ref}", ref=like)
        options = chosen_options(report) | {"model": report["model"]}
    elif job is not None and job["dataset"] == uploaded["id"]:
        problem, options = job["error"], job["options"] and job["options"] | {"model": job["model"]}
    reading = dict(parse_qsl(visit.request.query_params.get("read", "")))
    sending = ApiCall("POST /datasets", query={"name": uploaded["name"], **reading})
    models = await visit.document(ApiCall("GET /models", query={"limit": 1000}))
    return await visit.page(
        "columns.html",
        problem,
        **await asyncio.to_thread(_shown, uploaded, result.get("fields"), options, problem),
        **({"expired": True} if "expired" in result else {}),
        dataset=uploaded,
        reading=reading,
        failures=[] if problem or job else await unmended_failures(visit, uploaded["id"]),
        names=[model["model"] for model in models["models"]],
        curl=visit.curl(sending, uploaded["name"] or "rows.csv") if uploaded["source"] == "upload" else None,
    )


@router.post("/datasets/{dataset}")
async def fit(visit: VisitDep, dataset: str) -> Response:
    sent = await visit.fields()
    uploaded = await visit.get("/datasets/{id}", id=dataset)
    columns = await asyncio.to_thread(columns_of, uploaded)
    fields = await asyncio.to_thread(form.with_typed_target, sent, columns)
    try:
        options = await asyncio.to_thread(form.options_of, fields, columns)
        if fields is not sent and (target := columns[fields["target"]]).pair:
            raise DataError("unseen_classes", f"column {quote(target.name)} has two classes, which are now listed")
        # In the query too, since a job does not look into a long body.
        query = {"dataset": uploaded["id"], "model": options.get("model")}
        headers = AS_JOB | results.once(visit)
        job = await visit.document(ApiCall("POST /fit", query=query, json=query | options, headers=headers))
    except (ProblemError, BetahatError) as refusal:
        typed = [pair for pair in fields.multi_items() if pair[1] or pair[0] in ("first", "second")]
        return await results.keep(visit, address("datasets", dataset), fields=typed, problem=problem_of(refusal).report)
    return redirect(address("jobs", job["id"]))


def _shown(
    dataset: dict[str, Any],
    typed: list[list[str]] | None,
    options: dict[str, Any] | None,
    problem: dict[str, Any] | None,
) -> dict[str, Any]:
    """Work out the form, from what was `typed` into it, or else from `options`."""
    columns = columns_of(dataset, problem)
    if typed is not None:
        fields = Fields([(name, text) for name, text in typed])
    else:
        fields = (
            form.fields_of(options, columns) if options else form.first_fields(dataset["name"], columns_of(dataset))
        )
    named = options_blamed(problem) if problem else []
    if problem and not re.fullmatch(NAME, fields.get("model", "").strip() or DEFAULT_NAME):
        named.append("model")  # Its refusal quotes the name, and no option.
    return {
        "columns": _listed(list(columns.values()), fields),
        "fields": fields,
        "is_kept": typed is not None or bool(options),
        "left_out": form.left_out(fields),
        "pairs": form.chosen_pairs(fields),
        "named": named,
        "in_use": form.controls_in_use(fields) | CONTROLS.keys() & named,
        "ways": list(_ways_out(problem, named, columns, fields)) if problem else [],
        "sections": SECTIONS,
        "family_traits": FAMILY_TRAITS,
    }


def _ways_out(
    problem: dict[str, Any], named: list[str], columns: dict[str, Column], fields: Fields
) -> Iterator[tuple[str, str]]:
    """Give the id and the name of each place in the form where a refusal can be met."""
    blamed = {error["column"] for error in problem.get("errors", ())}
    marked = {index: column for index, column in columns.items() if column.name in blamed}
    yield from ((f"column-{index}", f"The column {column.name}") for index, column in marked.items())
    beside = {setting.partition("=")[0] for column in marked.values() for setting in column.remedies}
    for name, control in CONTROLS.items():
        if (name in named and name not in beside) or (control.kind == "column" and fields.get(name) in marked):
            yield f"option-{name}", control.label
    if "model" in named:
        yield "option-model", LABELS["model"]
    if fields.get("others"):
        yield "option-others", "Other options"
    if not marked and (not named or set(named) & set(IN_THE_LIST)):
        is_of_target = fields.get("target") in columns and not set(named) & set(BESIDE_A_COLUMN)
        yield (f"column-{fields['target']}", "The column to predict") if is_of_target else ("columns", "The columns")


def _listed(columns: list[Column], fields: Fields) -> list[Column]:
    """List the columns to show. One that is faulty, or that the form has chosen, is listed wherever it stands."""
    middle = range(_SHOWN_AT_EACH_END, len(columns) - _SHOWN_AT_EACH_END)
    chosen = {text for _, text in fields.multi_items()} | {name.rpartition("-")[2] for name in fields if fields[name]}
    return [column for at, column in enumerate(columns) if at not in middle or column.fault or column.index in chosen]
