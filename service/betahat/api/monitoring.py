"""The routes for outcomes and the monitor."""

from betahat.api.decoding import Decoded
from betahat.api.messages import Call, Reply, as_json
from betahat.api.route import FIT, READ, Place, Route
from betahat.api.schemas.monitoring import MonitorReport, OutcomesReceipt
from betahat.api.schemas.requests import ROW_OPTIONS, ModelOption, RequestSchema
from betahat.operations import monitoring, recording
from betahat.operations.service import Service
from betahat_models.options import MonitorOptions, OutcomeOptions

_OUTCOMES = RequestSchema(
    "OutcomesRequest",
    (ModelOption, OutcomeOptions, *ROW_OPTIONS),
    ("rows", "X", "y"),
    (("outcomes", "send the true values as y, beside ids; or as rows, with id_column and target"),),
)
_MONITOR = RequestSchema("MonitorRequest", (MonitorOptions,))
_EXAMPLES = {"Two labels": {"model": "iris", "ids": ["flower-1", "flower-2"], "y": ["setosa", "virginica"]}}


def add_outcomes(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(recording.add_outcomes(service, request.model, request.data, request.options(OutcomeOptions))))


def monitor(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(monitoring.monitor(service, call.path["ref"], request.options(MonitorOptions))))


# fmt: off
ROUTES = (
    Route("POST", "/outcomes", add_outcomes, "Send the true values of recorded predictions",
          FIT, Place.CHILD, _OUTCOMES, (OutcomesReceipt,), tag="Monitoring", examples=_EXAMPLES),
    Route("GET", "/models/{ref}/monitor", monitor, "Get live calibration, metrics and drift",
          READ, Place.CHILD, _MONITOR, (MonitorReport,), tag="Monitoring"),
)
# fmt: on
