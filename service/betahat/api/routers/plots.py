"""Showing a version: its plots and its printable report."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from betahat.api.dependencies import ModelRef, ServiceDep, needs
from betahat.api.responses import SVG, JSONAnswer, content_types, inert
from betahat.api.schemas.plots import PlotList
from betahat.api.schemas.queries import PlotQuery
from betahat.api.workers import WorkersDep
from betahat.operations import plots
from betahat.operations.access import Scope

router = APIRouter(prefix="/models/{ref}", tags=["Plots"], dependencies=needs(Scope.PREDICT, Scope.FIT))

PlotName = Annotated[str, Path(description="A plot's name, as `GET /models/{ref}/plots` lists them.", examples=["roc"])]


@router.get(
    "/report",
    summary="Get a model's report as one printable page",
    response_class=Response,
    responses=content_types("text/html"),
)
async def get_report(ref: ModelRef, request: Request, workers: WorkersDep) -> Response:
    return inert(await workers.in_child(request, plots.report_page, ref), "text/html")


@router.get("/plots", summary="List a model's plots", response_model=PlotList)
def list_plots(ref: ModelRef, service: ServiceDep) -> Response:
    return JSONAnswer(plots.listing(service, ref))


@router.get("/plots/{plot}.svg", summary="Draw a plot", response_class=Response, responses=content_types(SVG))
async def draw_plot(
    ref: ModelRef, plot: PlotName, query: Annotated[PlotQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    return inert(await workers.in_child(request, plots.draw, ref, plot, query.given), SVG)
