"""The pages that only describe a version: its overview, its plots, its report and its exports."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.console.addresses import reference
from betahat.console.api_calls import ApiCall
from betahat.console.forms import as_offered
from betahat.console.visit import Visit, VisitDep
from betahat_models.options import FitOptions, RecalibrateOptions

router = APIRouter(prefix="/console/models/{ref}")

_DOWNLOADS = {"onnx": "onnx", "joblib": "joblib", "artifact": "betahat.zip"}
_RELAYED = ("content-type", "content-disposition", "content-security-policy")


async def heading(visit: Visit, ref: str) -> dict[str, Any]:
    """What every page of a version shows."""
    report = await visit.get("/models/{ref}", ref=ref)
    aliases = await visit.get("/models/{name}/aliases", name=report["model"])
    return {"report": report, "ref": reference(report), "aliases": aliases["aliases"]}


def chosen_options(report: dict[str, Any]) -> dict[str, Any]:
    """The options that a version was made with, less the defaults."""
    made = report.get("provenance") or {"operation": "", "options": {}}
    defaults = vars(FitOptions() if made["operation"] == "fit" else RecalibrateOptions())
    options = {"dataset": made.get("dataset")} | made["options"]
    return {name: value for name, value in options.items() if value != defaults.get(name)}


@router.get("")
async def overview(visit: VisitDep, ref: str) -> Response:
    shown = await heading(visit, ref)
    calibration = await visit.document(ApiCall("GET /calibration", query={"model": shown["ref"]}))
    return await visit.page(
        "overview.html",
        **shown,
        calibration=calibration,
        options=chosen_options(shown["report"]),
        made=_making(visit, shown["report"]),
        curl=visit.curl(ApiCall("GET /models/{ref}", {"ref": shown["ref"]})),
    )


def _making(visit: Visit, report: dict[str, Any]) -> str | None:
    """The command that would make the version again, where the service still has its rows."""
    options = chosen_options(report)
    if any(isinstance(value, dict) for value in options.values()):  # A value for each row, of which none is kept.
        return None
    if (parent := report.get("recalibrated_from")) is None:
        call = ApiCall("POST /fit", json={"model": report["model"], **options})
        return visit.curl(call) if "dataset" in options and report["family"] != "calibrator" else None
    call = ApiCall("POST /models/{ref}/recalibrate", {"ref": f"{report['model']}:{parent}"}, options)
    is_sent = "source" not in options and "dataset" not in options and (report["provenance"] or {}).get("data_sha256")
    return visit.curl(call, "labelled.csv" if is_sent else None)


@router.get("/plots")
async def plots(visit: VisitDep, ref: str) -> Response:
    shown = await heading(visit, ref)
    listing = await visit.get("/models/{ref}/plots", ref=shown["ref"])
    query = visit.request.query_params
    pair = _chosen(query.getlist("features"), listing["number_features"])
    feature = next(iter(_chosen(query.getlist("feature"), listing["features"])), None)
    curl = visit.curl(ApiCall("GET /models/{ref}/plots", {"ref": shown["ref"]}))
    chosen = {"feature": {"feature": feature}, "boundary": {"features": pair if len(pair) == 2 else []}}
    return await visit.page("plots.html", **shown, listing=listing, chosen=chosen, curl=curl)


def _chosen(sent: list[str], names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(as_offered(text, names) for text in sent[:2]) if name in names]


@router.get("/export")
async def exports(visit: VisitDep, ref: str) -> Response:
    shown = await heading(visit, ref)
    stem = shown["ref"].replace(":", "-")
    commands = {
        kind: visit.curl(_download_of(shown["ref"], kind), output=f"{stem}.{suffix}")
        for kind, suffix in _DOWNLOADS.items()
    }
    return await visit.page("export.html", **shown, commands=commands)


@router.get("/plots/{plot}.svg")
async def plot(visit: VisitDep, ref: str, plot: str) -> Response:
    query = {name: visit.request.query_params.getlist(name) for name in visit.request.query_params}
    return await _relayed(visit, ApiCall("GET /models/{ref}/plots/{plot}.svg", {"ref": ref, "plot": plot}, query))


@router.get("/report")
async def report(visit: VisitDep, ref: str) -> Response:
    return await _relayed(visit, ApiCall("GET /models/{ref}/report", {"ref": ref}))


@router.get("/export/{kind}")
async def download(visit: VisitDep, ref: str, kind: str) -> Response:
    return await _relayed(visit, _download_of(ref, kind))


def _download_of(ref: str, kind: str) -> ApiCall:
    if kind == "artifact":
        return ApiCall("GET /models/{ref}/artifact", {"ref": ref})
    return ApiCall("GET /models/{ref}/export", {"ref": ref}, {"format": kind})


async def _relayed(visit: Visit, call: ApiCall) -> Response:
    response = await visit.call(call)
    headers = {name: value for name, value in response.headers.items() if name in _RELAYED}
    return Response(response.body, headers=headers)
