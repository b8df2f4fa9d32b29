"""The routes that show a version: its plots and its report."""

from betahat.api.decoding import Decoded
from betahat.api.encoding import SVG, inert_reply
from betahat.api.messages import Call, Reply, as_json
from betahat.api.route import READ, Place, Route
from betahat.api.schemas.plots import PlotList
from betahat.api.schemas.requests import PLOT, RequestSchema
from betahat.operations import plots
from betahat.operations.service import Service
from betahat.plots.options import BoundaryOptions, CoefficientOptions, FeatureOptions
from betahat_models.options import MonitorOptions

_HTML = "text/html"
_ANY_PLOT = RequestSchema("AnyPlotRequest", (MonitorOptions, CoefficientOptions, FeatureOptions, BoundaryOptions))


def list_plots(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(plots.listing(service, call.path["ref"])))


def reliability_plot(service: Service, call: Call, request: Decoded) -> Reply:
    return inert_reply(plots.draw(service, call.path["ref"], "reliability", request.given), SVG)


def draw_plot(service: Service, call: Call, request: Decoded) -> Reply:
    return inert_reply(plots.draw(service, call.path["ref"], call.path["plot"], request.given), SVG)


def get_report(service: Service, call: Call, request: Decoded) -> Reply:
    return inert_reply(plots.report_page(service, call.path["ref"]).encode(), _HTML)


# fmt: off
ROUTES = (
    Route("GET", "/models/{ref}/report", get_report, "Get a model's report as one printable page",
          READ, Place.CHILD, answers=(_HTML,), tag="Plots"),
    Route("GET", "/models/{ref}/plots", list_plots, "List a model's plots",
          READ, Place.THREAD, answers=(PlotList,), tag="Plots"),
    Route("GET", "/models/{ref}/plots/reliability.svg", reliability_plot, "Draw the reliability diagram",
          READ, Place.CHILD, PLOT, (SVG,)),
    Route("GET", "/models/{ref}/plots/{plot}.svg", draw_plot, "Draw a plot",
          READ, Place.CHILD, _ANY_PLOT, (SVG,), tag="Plots", parameters={"plot": "roc"}),
)
# fmt: on
