"""A version's plots, with the controls of each, and its printable report."""

import html
import math
import re
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from betahat.console.pages.models import Heading
from betahat.console.visit import ApiCall, Relay, VisitDep, as_offered
from betahat.console.wording import said
from betahat_models.tables import cell_text

router = APIRouter(prefix="/console/models/{ref}")

_COSTS = ("false_positive_cost", "false_negative_cost")
_CONTROLS = {
    "reliability": ("horizon", "above"),
    "cost": _COSTS,
    "net_benefit": _COSTS,
    "coefficients": ("terms", "scale"),
    "feature": ("feature", "across"),
    "boundary": ("features",),
}
"""The options that the page sets for each plot. Beside these, one class can be picked for all the plots."""
_FIELDS = ("positive_class", *dict.fromkeys(name for names in _CONTROLS.values() for name in names))
_MESSAGE = re.compile(r'<span data-message="([^"]*)">([^<]*)</span>')
"""A message in the printable report, after the column that it is about. Both are escaped."""


@router.get("/plots")
async def plots(visit: VisitDep, shown: Heading) -> Response:
    """Show the plots. Every form sends every control's value, so the address always holds the whole page."""
    call = ApiCall("GET /models/{ref}/plots", {"ref": shown["ref"]})
    listing = await visit.document(call)
    report = shown["report"]
    classes = list(map(cell_text, report["classes"] or ()))
    query = visit.request.query_params
    offered = dict.fromkeys(("feature", "across", "features"), listing["features"]) | {"positive_class": classes}
    values: dict[str, Any] = {
        name: as_offered(query[name], offered.get(name, ())) for name in _FIELDS if query.get(name)
    }
    values["features"] = [as_offered(text, listing["features"]) for text in query.getlist("features")[:2]]
    if values.get("positive_class") not in classes:
        values.pop("positive_class", None)
    drawings = [_drawing(plot, values, listing, report) for plot in listing["plots"] if plot["available"]]
    page: dict[str, Any] = {"listing": listing, "drawings": drawings, "values": values, "classes": classes}
    return await visit.page("plots.html", **shown, **page, curl=visit.curl(call))


def _drawing(
    plot: dict[str, Any], values: dict[str, Any], listing: dict[str, Any], report: dict[str, Any]
) -> dict[str, Any]:
    """Add a plot's controls and the query that draws it, which leaves them out if they have a `fault`."""
    controls = _CONTROLS.get(plot["name"], ())
    query = {name: values[name] for name in controls if values.get(name)}
    if (fault := _fault(query, listing, report)) is not None:
        query = {}
    elif query.keys() & _COSTS:
        query = dict.fromkeys(_COSTS, 1) | query
    if (picked := values.get("positive_class")) is not None and _takes_class(plot, picked, report):
        query |= {"positive_class": picked, "kind": "positive_class" if "kind" in plot["options"] else None}
    return plot | {"controls": controls, "query": query, "fault": fault}


def _takes_class(plot: dict[str, Any], picked: str, report: dict[str, Any]) -> bool:
    """Tell whether a plot can be of this class alone. A decision is always about the positive one."""
    if plot["name"] == "coefficients":
        with_own = {entry["class"] for entry in report["coefficients"]} - {None, report["reference_class"]}
        return picked in map(cell_text, with_own)
    return "positive_class" in plot["options"] and "threshold" not in plot["options"]


def _fault(query: dict[str, Any], listing: dict[str, Any], report: dict[str, Any]) -> str | None:
    """Say why a plot cannot be drawn as its controls ask. A refused image could not."""
    names = [query[name] for name in ("feature", "across") if name in query]
    pair = query.get("features", [])
    if not {*names} <= {*listing["features"]} or not {*pair} <= {*listing["number_features"]}:
        return "That is not one of the features that this plot can show."
    if "across" in query:
        pair = [query.get("feature", listing["features"][0]), query["across"]]
        if any(each["type"] == "free_text" for each in report["features"] if each["name"] in pair):
            return "Words cannot be drawn for each value of another feature."
    if pair and len(set(pair)) != 2:
        return "Choose two different features."
    if not all(_number(query[name]) > 0 for name in (*_COSTS, "horizon") if name in query):
        return "Type a number above 0, such as 2.5."
    return None if str(query.get("above", 0)).isdecimal() else "Type a whole number, such as 0 or 3."


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else math.nan
    return math.nan


@router.get("/plots/{plot}.svg")
async def plot(visit: VisitDep, ref: str, plot: str) -> Response:
    query = {name: visit.request.query_params.getlist(name) for name in visit.request.query_params}
    return Relay(visit, ApiCall("GET /models/{ref}/plots/{plot}.svg", {"ref": ref, "plot": plot}, query))


@router.get("/report")
async def report(visit: VisitDep, ref: str) -> Response:
    """Show the API's printable report, with its messages in the console's words."""
    response = await visit.call(ApiCall("GET /models/{ref}/report", {"ref": ref}))
    page = _MESSAGE.sub(_reworded, bytes(response.body).decode())
    return HTMLResponse(page, headers={"content-security-policy": response.headers["content-security-policy"]})


def _reworded(marked: re.Match[str]) -> str:
    column, message = map(html.unescape, marked.groups())
    return html.escape(said(message, column))
