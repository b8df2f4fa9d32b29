"""The table of routes."""

from typing import Any

from betahat.api import (
    alias_routes,
    dataset_routes,
    export_routes,
    exposition,
    handlers,
    job_routes,
    monitoring,
    plot_routes,
)
from betahat.api.encoding import ARROW, ARROW_FILE, BYTES, CSV, SVG
from betahat.api.inference import routes as inference
from betahat.api.route import ADMIN, FIT, PREDICT, READ, Place, Route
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

__all__ = ["ROUTES", "Place", "Route"]


_CALIBRATION = (CalibrationReport, CoverageReport, SVG)


def _adding(path: str, handler: Any, summary: str, request: requests.RequestSchema) -> Route:
    return Route("POST", path, handler, summary, FIT, Place.FIT_CHILD, request, (ModelReport,), 201)


# fmt: off
ROUTES = (
    _adding("/fit", handlers.fit, "Fit a model, as the next version of its name", requests.FIT),
    Route("POST", "/predict", handlers.predict, "Predict a label or a number for each row",
          PREDICT, Place.LOOP, requests.PREDICT, (Predictions, CSV, ARROW, ARROW_FILE)),
    Route("POST", "/predict_proba", handlers.predict_proba, "Predict probabilities, with their calibration",
          PREDICT, Place.LOOP, requests.PREDICT, (Probabilities, CSV, ARROW, ARROW_FILE)),
    Route("POST", "/evaluate", handlers.evaluate, "Score a model on labelled rows",
          READ, Place.CHILD, requests.EVALUATE, (ClassifierEvaluation, RegressionEvaluation)),
    Route("GET", "/calibration", handlers.stored_calibration, "Get a model's out-of-sample calibration",
          READ, Place.CHILD, requests.STORED_CALIBRATION, _CALIBRATION),
    Route("POST", "/calibration", handlers.measure_calibration, "Measure the calibration of any model",
          READ, Place.CHILD, requests.CALIBRATION, _CALIBRATION),
    _adding("/calibrators", handlers.add_calibrator, "Store a repair for another model's probabilities",
            requests.CALIBRATOR),
    _adding("/models/{ref}/recalibrate", handlers.recalibrate, "Repair a model's probabilities, as a new version",
            requests.RECALIBRATE),
    Route("GET", "/models", handlers.list_models, "List the models",
          READ, Place.THREAD, requests.PAGE, (ModelList,)),
    Route("GET", "/models/{ref}", handlers.get_model, "Get a model's report",
          READ, Place.THREAD, answers=(ModelReport,)),
    Route("GET", "/models/{name}/versions", handlers.list_versions, "List a model's versions",
          READ, Place.THREAD, requests.PAGE, (VersionList,)),
    Route("GET", "/models/{ref}/summary", handlers.get_summary, "Get a model's report as a text table",
          READ, Place.THREAD, answers=("text/plain",)),
    *plot_routes.ROUTES,
    Route("GET", "/models/{ref}/artifact", handlers.download_artifact, "Download a model's file",
          FIT, Place.THREAD, answers=(handlers.ZIP, BYTES)),
    _adding("/models/{name}/artifact", handlers.upload_artifact, "Upload a model's file, as a new version",
            requests.NOTHING),
    *export_routes.ROUTES,
    *alias_routes.ROUTES,
    Route("DELETE", "/models/{ref}", handlers.delete_model, "Delete a version, or by a bare name every version",
          ADMIN, Place.THREAD, status=204),
    *monitoring.ROUTES,
    *dataset_routes.ROUTES,
    *job_routes.ROUTES,
    *exposition.ROUTES,
    Route("GET", "/healthz", handlers.healthz, "Whether the process is up", (), Place.LOOP, answers=(Health,)),
    Route("GET", "/readyz", handlers.readyz, "Whether the database answers", (), Place.THREAD, answers=(Health,)),
)
# fmt: on

EVERY_ROUTE = (*ROUTES, *inference.ROUTES)
"""With those of the Open Inference Protocol, which has its own names and its own form of error."""
