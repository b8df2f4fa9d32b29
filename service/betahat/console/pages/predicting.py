"""Scoring a file, and downloading its scores."""

import re
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Response

from betahat.api.problems import ProblemError
from betahat.api.responses import ARROW, CSV, XLSX
from betahat.console import results
from betahat.console.pages.models import Heading
from betahat.console.rendering import address
from betahat.console.visit import ApiCall, Visit, VisitDep, redirect
from betahat.operations import kept_scores
from betahat_models.tables import cell_text

router = APIRouter(prefix="/console/models/{ref}")


@router.get("/score")
async def scores(visit: VisitDep, shown: Heading) -> Response:
    result = await results.kept(visit)
    options = result.pop("options", None) or _usual_options(shown["report"])
    proba = _wants_probabilities(visit, shown)
    if "scores" in result:
        result["alarms"] = await visit.get("/alarms")
    # Back leads to a form with the token that it had, so a file that is sent from it again is not recorded again.
    token = results.named(visit, "once") or results.named(visit)
    return await visit.page(
        "score.html", **shown, **result, options=options, proba=proba, token=token, result=results.named(visit)
    )


def _usual_options(report: dict[str, Any]) -> dict[str, str]:
    return {"id_column": "auto", "threshold": "" if report["threshold"] is None else cell_text(report["threshold"])}


def _wants_probabilities(visit: Visit, shown: dict[str, Any]) -> bool:
    """Tell which route scores a file. For counts the address chooses, since the form's own fields come too late."""
    return bool(shown["report"]["classes"] or visit.request.query_params.get("proba"))


@router.post("/score")
async def score_file(visit: VisitDep, shown: Heading) -> Response:
    route = "POST /predict_proba" if _wants_probabilities(visit, shown) else "POST /predict"
    query = {"model": shown["ref"]}
    proba = visit.request.query_params.get("proba")
    try:
        response = await visit.pass_upload(ApiCall(route, query=query, headers={"Accept": ARROW} | results.once(visit)))
    except ProblemError as refusal:
        # The token stays, since a call that failed may have recorded some rows.
        page = address("models", shown["ref"], "score", proba=proba, once=results.named(visit, "once"))
        return await results.keep(visit, page, problem=refusal.report, options=visit.upload.options)
    content, options, file = bytes(response.body), visit.upload.options, visit.upload.file_name
    stem = f"{file.rpartition('.')[0] or file}-scores"
    scores = await visit.workers.in_child(visit.request, kept_scores.describe, content) | {"file": file, "stem": stem}
    curl = visit.curl(ApiCall(route, query=query | options, headers={"Accept": CSV}), file, f"{stem}.csv")
    page = address("models", shown["ref"], "score", proba=proba)
    return await results.keep(visit, page, content, scores=scores, options=options, curl=curl)


@router.get("/score/scores.{suffix}")
async def download(visit: VisitDep, shown: Heading, suffix: str) -> Response:
    page = address("models", shown["ref"], "score")
    scores, as_xlsx = (await results.kept(visit, page)).get("scores"), suffix == "xlsx"
    whose = results.owner(visit), results.named(visit)
    content = scores and await visit.workers.in_child(visit.request, kept_scores.write, *whose, as_xlsx)
    if scores is None or content is None:
        return redirect(f"{page}?result=gone")
    name = re.sub(r"[\x00-\x1f/\\]", "_", scores["stem"]) + (".xlsx" if as_xlsx else ".csv")
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    return Response(content, headers=headers, media_type=XLSX if as_xlsx else CSV)
