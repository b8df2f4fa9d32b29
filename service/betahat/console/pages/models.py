"""A version's overview and scorecard, and the heading of all its pages."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from betahat.api.problems import ProblemError
from betahat.console.rendering import reference
from betahat.console.visit import ApiCall, Relay, Visit, VisitDep
from betahat.console.wording import is_calibrator
from betahat_models.options import FitOptions, RecalibrateOptions, ScaleOptions

router = APIRouter(prefix="/console/models/{ref}")

_MOST_BINS = 1_000


async def heading(visit: VisitDep, ref: str) -> dict[str, Any]:
    report = await visit.get("/models/{ref}", ref=ref)
    aliases = await visit.get("/models/{name}/aliases", name=report["model"])
    return {"report": report, "ref": reference(report), "aliases": aliases["aliases"], "shadow": aliases["shadow"]}


Heading = Annotated[dict[str, Any], Depends(heading)]
"""What every page of a version shows."""


def chosen_options(report: dict[str, Any]) -> dict[str, Any]:
    """Get the options that a version was made with, less the defaults."""
    made = report.get("provenance") or {"operation": "", "options": {}}
    defaults = vars(FitOptions() if made["operation"] == "fit" else RecalibrateOptions())
    options = {"dataset": made.get("dataset")} | made["options"]
    return {name: value for name, value in options.items() if value != defaults.get(name)}


@router.get("")
async def overview(visit: VisitDep, shown: Heading) -> Response:
    gone = await _deleted_sources(visit, shown["report"])
    monitor = await visit.document(ApiCall("GET /models/{ref}/monitor", {"ref": shown["ref"]}, {"windows": 0}))
    return await visit.page(
        "overview.html",
        **shown,
        monitor=monitor,
        calibration=monitor["training"]["calibration"],
        options=chosen_options(shown["report"]),
        gone=gone,
        made=None if gone else _making(visit, shown["report"]),
        curl=visit.curl(ApiCall("GET /models/{ref}", {"ref": shown["ref"]})),
    )


async def _deleted_sources(visit: Visit, report: dict[str, Any]) -> set[str]:
    """Tell which of the `dataset` and the `parent` that a version was made from can no longer be opened."""
    gone = set()
    if (dataset := chosen_options(report).get("dataset")) and not await visit.has("/datasets/{id}", id=dataset):
        gone.add("dataset")
    parent = report.get("recalibrated_from")
    if parent and not await visit.has("/models/{ref}/schema", ref=f"{report['model']}:{parent}"):
        gone.add("parent")
    return gone


def _making(visit: Visit, report: dict[str, Any]) -> str | None:
    """Write the command that would make the version again, where the service still has its rows."""
    options = chosen_options(report)
    if any(isinstance(value, dict) for value in options.values()):  # A value for each row, of which none is kept.
        return None
    if (parent := report.get("recalibrated_from")) is None:
        call = ApiCall("POST /fit", json={"model": report["model"], **options})
        return visit.curl(call) if "dataset" in options and not is_calibrator(report) else None
    call = ApiCall("POST /models/{ref}/recalibrate", {"ref": f"{report['model']}:{parent}"}, options)
    is_sent = "source" not in options and "dataset" not in options and (report["provenance"] or {}).get("data_sha256")
    return visit.curl(call, "labelled.csv" if is_sent else None)


@router.get("/scorecard")
async def scorecard(visit: VisitDep, shown: Heading) -> Response:
    scale = _scale(visit)
    call = ApiCall("GET /models/{ref}/scorecard", {"ref": shown["ref"]}, scale)
    try:
        card, problem = await visit.document(call), None
    except ProblemError as refusal:
        card, problem = None, refusal.report
    options = chosen_options(shown["report"])
    can_refit = card is None and "dataset" in options and shown["report"]["provenance"]["operation"] == "fit"
    dataset = options["dataset"] if can_refit and await visit.has("/datasets/{id}", id=options["dataset"]) else None
    page = {"card": card, "dataset": dataset, "scale": scale, "most_rows": _MOST_BINS, "curl": visit.curl(call)}
    return await visit.page("scorecard.html", problem, **shown, **page)


@router.get("/scorecard.csv")
async def scorecard_file(visit: VisitDep, ref: str) -> Response:
    return Relay(visit, ApiCall("GET /models/{ref}/scorecard", {"ref": ref}, _scale(visit) | {"format": "csv"}))


def _scale(visit: Visit) -> dict[str, str]:
    return {name: text for name in ScaleOptions.annotations() if (text := visit.request.query_params.get(name))}
