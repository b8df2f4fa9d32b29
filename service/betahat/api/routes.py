"""The table of routes: what each takes and answers, who may call it, and where it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from betahat.api import handlers
from betahat.api.decoding import Decoded
from betahat.api.encoding import ARROW, CSV, SVG
from betahat.api.messages import Call, Reply
from betahat.api.schemas import requests
from betahat.api.schemas.calibration import CalibrationReport, CoverageReport
from betahat.api.schemas.models import (
    ClassifierEvaluation,
    Health,
    ModelList,
    ModelReport,
    Predictions,
    Probabilities,
    RegressionEvaluation,
    VersionList,
)
from betahat.operations.access import Scope
from betahat.operations.service import Service


class Place(Enum):
    LOOP = auto()
    """The event loop for a small JSON body and a loaded model; else a thread or a child, by the body."""
    THREAD = auto()
    """It only waits for the database."""
    CHILD = auto()
    FIT_CHILD = auto()
    """Apart from the other children, so that a long fit holds up nothing but other fits."""


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[Service, Call, Decoded], Reply]
    summary: str
    scopes: tuple[Scope, ...]
    """A key needs one of these. With none, the route is public."""
    place: Place
    request: requests.RequestSchema = requests.NOTHING
    answers: tuple[Any, ...] = ()
    """The schemas of its JSON answers, and the media types of its others."""
    status: int = 200

    @property
    def body_limit(self) -> str:
        return "max_fit_bytes" if self.place is Place.FIT_CHILD else "max_predict_bytes"


_PREDICT, _FIT, _ADMIN = (Scope.PREDICT,), (Scope.FIT,), (Scope.ADMIN,)
_READ = (Scope.PREDICT, Scope.FIT)
_CALIBRATION = (CalibrationReport, CoverageReport, SVG)


def _adding(path: str, handler: Any, summary: str, request: requests.RequestSchema) -> Route:
    return Route("POST", path, handler, summary, _FIT, Place.FIT_CHILD, request, (ModelReport,), 201)


# fmt: off
ROUTES = (
    _adding("/fit", handlers.fit, "Fit a model, as the next version of its name", requests.FIT),
    Route("POST", "/predict", handlers.predict, "Predict a label or a number for each row",
          _PREDICT, Place.LOOP, requests.PREDICT, (Predictions, CSV, ARROW)),
    Route("POST", "/predict_proba", handlers.predict_proba, "Predict probabilities, with their calibration",
          _PREDICT, Place.LOOP, requests.PREDICT, (Probabilities, CSV, ARROW)),
    Route("POST", "/evaluate", handlers.evaluate, "Score a model on labelled rows",
          _READ, Place.CHILD, requests.EVALUATE, (ClassifierEvaluation, RegressionEvaluation)),
    Route("GET", "/calibration", handlers.stored_calibration, "Get a model's out-of-sample calibration",
          _READ, Place.CHILD, requests.STORED_CALIBRATION, _CALIBRATION),
    Route("POST", "/calibration", handlers.measure_calibration, "Measure the calibration of any model",
          _READ, Place.CHILD, requests.CALIBRATION, _CALIBRATION),
    _adding("/calibrators", handlers.add_calibrator, "Store a repair for another model's probabilities",
            requests.CALIBRATOR),
    _adding("/models/{ref}/recalibrate", handlers.recalibrate, "Repair a model's probabilities, as a new version",
            requests.RECALIBRATE),
    Route("GET", "/models", handlers.list_models, "List the models",
          _READ, Place.THREAD, requests.PAGE, (ModelList,)),
    Route("GET", "/models/{ref}", handlers.get_model, "Get a model's report",
          _READ, Place.THREAD, answers=(ModelReport,)),
    Route("GET", "/models/{name}/versions", handlers.list_versions, "List a model's versions",
          _READ, Place.THREAD, requests.PAGE, (VersionList,)),
    Route("GET", "/models/{ref}/summary", handlers.get_summary, "Get a model's report as a text table",
          _READ, Place.THREAD, answers=("text/plain",)),
    Route("GET", "/models/{ref}/plots/reliability.svg", handlers.reliability_plot, "Draw the reliability diagram",
          _READ, Place.CHILD, requests.PLOT, (SVG,)),
    Route("GET", "/models/{ref}/artifact", handlers.download_artifact, "Download a model's file",
          _FIT, Place.THREAD, answers=(handlers.ZIP,)),
    _adding("/models/{name}/artifact", handlers.upload_artifact, "Upload a model's file, as a new version",
            requests.NOTHING),
    Route("DELETE", "/models/{ref}", handlers.delete_model, "Delete a version, or by a bare name every version",
          _ADMIN, Place.THREAD, status=204),
    Route("GET", "/healthz", handlers.healthz, "Whether the process is up", (), Place.LOOP, answers=(Health,)),
    Route("GET", "/readyz", handlers.readyz, "Whether the database answers", (), Place.THREAD, answers=(Health,)),
)
# fmt: on
