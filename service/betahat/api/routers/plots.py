"""Showing a version: its plots and its printable report."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from betahat.api.dependencies import READ, ModelRef, ServiceDep
from betahat.api.responses import SVG, JSONAnswer, answers_with, inert
from betahat.api.schemas.queries import PlotQuery
from betahat.api.schemas.resources import PlotList
from betahat.api.workers import WorkersDep
from betahat.operations import plots

router = APIRouter(prefix="/models/{ref}", tags=["Plots"], dependencies=READ)

PlotName = Annotated[str, Path(description="A plot's name, as `GET /models/{ref}/plots` lists them.", examples=["roc"])]


@router.get("/report", summary="Get a model's report as one printable page", **answers_with("text/html"))
async def get_report(ref: ModelRef, request: Request, workers: WorkersDep) -> Response:
    return inert(await workers.in_child(request, plots.report_page, ref), "text/html")


@router.get("/plots", summary="List a model's plots", response_model=PlotList)
def list_plots(ref: ModelRef, service: ServiceDep) -> Response:
    return JSONAnswer(plots.listing(service, ref))


@router.get("/plots/{plot}.svg", summary="Draw a plot", **answers_with(SVG))
async def draw_plot(
    ref: ModelRef, plot: PlotName, query: Annotated[PlotQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    return inert(await workers.in_child(request, plots.draw, ref, plot, query.given), SVG)
