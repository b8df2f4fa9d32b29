"""One function a route: it takes the decoded request, calls one operation, and encodes the result."""

from pathlib import Path

from betahat.api.artifacts import checked_artifact
from betahat.api.dataset_routes import predict_dataset
from betahat.api.decoding import Decoded
from betahat.api.encoding import BYTES, attachment, calibration_reply, created, predictions_reply
from betahat.api.messages import Call, Reply, as_json, preferred
from betahat.api.schemas.requests import PageOptions
from betahat.operations import catalogue, scoring, training
from betahat.operations.provenance import Sent
from betahat.operations.references import parse_name
from betahat.operations.service import Service
from betahat_models.options import (
    CalibrationOptions,
    EvaluateOptions,
    FitOptions,
    PredictOptions,
    RecalibrateOptions,
    RepairOptions,
    StoredCalibrationOptions,
)

ZIP = "application/zip"


def fit(service: Service, call: Call, request: Decoded) -> Reply:
    options, sent = request.options(FitOptions), Sent(request.file, request.given)
    return created(training.fit(service, request.model, request.data, options, sent))


def recalibrate(service: Service, call: Call, request: Decoded) -> Reply:
    options, sent = request.options(RecalibrateOptions), Sent(request.file, request.given)
    return created(training.recalibrate(service, call.path["ref"], request.data, options, sent))


def add_calibrator(service: Service, call: Call, request: Decoded) -> Reply:
    options, sent = request.options(RepairOptions), Sent(request.file, request.given)
    return created(training.add_calibrator(service, request.model, request.data, options, sent))


def predict(service: Service, call: Call, request: Decoded) -> Reply:
    return _predicted(service, call, request, False)


def predict_proba(service: Service, call: Call, request: Decoded) -> Reply:
    return _predicted(service, call, request, True)


def _predicted(service: Service, call: Call, request: Decoded, probabilities: bool) -> Reply:
    if request.data.dataset is not None:
        return predict_dataset(service, call, request, probabilities)
    options, key = request.options(PredictOptions), call.headers.get("idempotency-key")
    return predictions_reply(call, *scoring.predict(service, request.model, request.data, options, probabilities, key))


def evaluate(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(scoring.evaluate(service, request.model, request.data, request.options(EvaluateOptions))))


def stored_calibration(service: Service, call: Call, request: Decoded) -> Reply:
    report = scoring.stored_calibration(service, request.model, request.options(StoredCalibrationOptions))
    return calibration_reply(call, report)


def measure_calibration(service: Service, call: Call, request: Decoded) -> Reply:
    report = scoring.calibration(service, request.model, request.data, request.options(CalibrationOptions))
    return calibration_reply(call, report)


def list_models(service: Service, call: Call, request: Decoded) -> Reply:
    page = request.options(PageOptions)
    return Reply(as_json(catalogue.models(service, page.limit, page.offset)))


def list_versions(service: Service, call: Call, request: Decoded) -> Reply:
    page = request.options(PageOptions)
    return Reply(as_json(catalogue.versions(service, call.path["name"], page.limit, page.offset)))


def get_model(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(service.model(call.path["ref"]).report()))


def get_summary(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(catalogue.summary(service, call.path["ref"]).encode(), "text/plain")


def delete_model(service: Service, call: Call, request: Decoded) -> Reply:
    catalogue.delete(service, call.path["ref"])
    return Reply(media_type=None, status=204)


def download_artifact(service: Service, call: Call, request: Decoded) -> Reply:
    version, content = catalogue.download(service, call.path["ref"])
    headers = attachment(f"{version.model}-{version.version}.betahat.zip")
    return Reply(content, preferred(call.accept, (ZIP, BYTES)), headers=headers)


def upload_artifact(service: Service, call: Call, request: Decoded) -> Reply:
    name, file = parse_name(call.path["name"]), request.file
    content = file.read_bytes() if isinstance(file, Path) else file
    return created(training.store(service, name, checked_artifact(content, service)))


def healthz(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json({"status": "ok"}))


def readyz(service: Service, call: Call, request: Decoded) -> Reply:
    service.database.check()
    return healthz(service, call, request)
