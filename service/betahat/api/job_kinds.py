"""Running a stored job: its kind names the endpoint that accepted it, and that endpoint's task does the work."""

import json
from pathlib import Path

from betahat.api.bodies import Call
from betahat.api.problems import problem_of
from betahat.api.routers import calibration, equations, fitting, models, predictions
from betahat.api.workers import BodyTask, fitting_service
from betahat.logs import REQUEST, RequestTrace
from betahat.operations import dataset_predictions, jobs
from betahat.settings import Settings
from betahat.store.jobs import Claim, Ending
from betahat.workers.jobs import Performer

TASKS: dict[str, BodyTask] = {
    "fit": fitting.run_fit,
    "recalibrate": calibration.run_recalibrate,
    "add_calibrator": calibration.run_add_calibrator,
    "upload_artifact": models.run_upload_artifact,
    "import_equation": equations.run_import_equation,
    "predict": predictions.run_predict,
    "predict_proba": predictions.run_predict_proba,
}
"""The kinds are in the database, so they are kept from release to release."""


def _perform(settings: Settings, claim: Claim, folder: Path) -> Ending:
    try:
        request = json.loads(claim.request)
        REQUEST.set(request["request_id"] and RequestTrace(request["request_id"]))
        with fitting_service(settings, folder, claim) as service:
            body = jobs.body_of(service, claim, folder)
            service.progress(0.02, "reading")
            query = request["query"].encode("latin-1")
            call = Call(request["path"], query, request["content_type"], "", body, request["headers"])
            response = TASKS[claim.kind](service, call)
        return Ending(response.status_code, bytes(response.body), response.headers.get("location"))
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> Ending:
    failure = problem_of(error)
    return Ending(failure.status, failure.content, None)


PERFORMER = Performer(
    tuple(TASKS), _perform, _failure, dataset_predictions.KINDS, (__name__, "betahat_models.fitting.fit")
)
