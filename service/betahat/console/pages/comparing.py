"""Comparing two versions. Figures stand side by side only where they are of the same rows."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.console import results
from betahat.console.pages.models import Heading, chosen_options
from betahat.console.rendering import address, choices, reference
from betahat.console.visit import ApiCall, Visit, VisitDep, document_of
from betahat.console.wording import family_of
from betahat.plots.wording import METRICS
from betahat_models.options import CompareOptions

router = APIRouter(prefix="/console/models/{ref}")

_OF_OUTCOMES = (
    "since", "until", "default_outcome", "outcome_days", "window", "horizon", "above", "metric", "threshold",
    "positive_class", "calibrated",
)  # fmt: skip
_CHOOSING_ROWS = (
    "target", "event", "trials", "weights", "weight_kind", "groups", "time", "holdout", "prevalence", "missing",
    "missing_values", "sheet",
)  # fmt: skip
"""The options of a fit that bear on which rows it is judged on, or on how much each counts."""


@router.get("/compare")
async def compare(visit: VisitDep, shown: Heading) -> Response:
    """Show a comparison on a file, or else make one on the recorded outcomes."""
    result = await results.kept(visit)
    reports = await _reports(visit, shown, result.pop("other", None))
    return await _page(visit, shown, reports, **(result or await _on_outcomes(visit, reports)))


async def _on_outcomes(visit: Visit, reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Compare on the recorded outcomes. That there are none is no problem, unless the visitor asked for them."""
    query = visit.request.query_params
    span = {name: query[name] for name in _OF_OUTCOMES if query.get(name)}
    call = ApiCall("POST /compare", query={"models": list(map(reference, reports)), "source": "outcomes"} | span)
    try:
        return {"span": span, "comparison": await visit.document(call), "curl": visit.curl(call)}
    except ProblemError as refusal:
        return {"span": span, "problem": refusal.report if "source" in query else None}


@router.post("/compare")
async def compare_on_file(visit: VisitDep, shown: Heading) -> Response:
    other = visit.request.query_params.get("with", "")
    query = {"models": list(map(reference, await _reports(visit, shown, other)))}
    page = address("models", shown["ref"], "compare", **{"with": other})
    try:
        comparison = await document_of(await visit.pass_upload(ApiCall("POST /compare", query=query)))
    except ProblemError as refusal:
        return await results.keep(visit, page, other=other, problem=refusal.report, sent=visit.upload.options)
    sent = visit.upload.options
    curl = visit.curl(ApiCall("POST /compare", query=query | sent), visit.upload.file_name)
    return await results.keep(visit, page, other=other, comparison=comparison, sent=sent, curl=curl)


async def _reports(visit: Visit, shown: dict[str, Any], other: str | None) -> list[dict[str, Any]]:
    """Get the reports of this version and the `other`, which by default the address names, the older first."""
    this, other = shown["report"], other or visit.request.query_params.get("with", "")
    reports = [this, await visit.get("/models/{ref}", ref=f"{this['model']}:{other}")]
    return sorted(reports, key=lambda report: report["version"])


async def _page(visit: Visit, shown: dict[str, Any], reports: list[dict[str, Any]], **result: Any) -> Response:
    operations = {(report["provenance"] or {}).get("operation") for report in reports}
    options = _side_by_side(*map(chosen_options, reports)) if len(operations) == 1 else []
    return await visit.page(
        "compare.html",
        **shown,
        **{"comparison": None, "curl": None, "span": {}, "sent": {}} | result,
        reports=reports,
        metrics=_metrics(reports[0]),
        weight_kinds=choices(CompareOptions, "weight_kind"),
        windows=choices(CompareOptions, "window"),
        held_out=_held_out_figures(*reports),
        options=[row for row in options if row[1] != row[2]],
        coefficients=await asyncio.to_thread(lambda: _side_by_side(*map(_estimates, reports))),
    )


def _metrics(report: dict[str, Any]) -> list[tuple[str, str]]:
    """List the metrics on which a verdict about such a model can rest, apart from its own loss, with their titles."""
    family = family_of(report)
    names = [] if report["classes"] else ["mse", "rmse", "mae"]
    if report["classes"] or (family and family.counts):
        names += ["log_loss", "brier", "accuracy", "auc", "ece"]
    traits = {
        "net_benefit": report["positive_class"] is not None,
        "ranked_probability": family and family.is_ordered,
        "concordance": family and family.is_censored,
    }
    return [(name, METRICS[name].title) for name in (*names, *filter(traits.get, traits))]


def _held_out_figures(older: dict[str, Any], newer: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """Pair the validation figures of two fits, if those are of the same rows."""
    rows = _held_out_rows(older)
    if rows is None or rows != _held_out_rows(newer):
        return []
    figures = [
        {"ece": (each["calibration"] or {}).get("ece")} | each["metrics"]["validation"] for each in (older, newer)
    ]
    units = [(each["family"], each.get("tweedie_power"), each["fit"].get("theta")) for each in (older, newer)]
    unlike = {"deviance": units[0] != units[1], "accuracy": older["threshold"] != newer["threshold"]}
    return [row for row in _side_by_side(*figures) if None not in row and not unlike.get(row[0])]


def _held_out_rows(report: dict[str, Any]) -> list[Any] | None:
    """Describe the rows that a fit held out, and what they were scored against."""
    made = report["provenance"] or {}
    if made.get("operation") != "fit" or (metrics := report["metrics"]["validation"]) is None:
        return None
    options = chosen_options(report)
    split = [options.get("seed"), report["classes"]] if "holdout" in options else []
    split += [options.get("folds")] * ("time" in options)
    event = [set(report["classes"] or ()), report.get("horizon")]
    return [made["data_sha256"], metrics["row_count"], *event, *split, *map(options.get, _CHOOSING_ROWS)]


def _estimates(report: dict[str, Any]) -> dict[tuple[Any, str], float]:
    return {(entry["class"], entry["term"]): entry["estimate"] for entry in report["coefficients"]}


def _side_by_side(older: dict[Any, Any], newer: dict[Any, Any]) -> list[tuple[Any, Any, Any]]:
    return [(name, older.get(name), newer.get(name)) for name in older | newer]
