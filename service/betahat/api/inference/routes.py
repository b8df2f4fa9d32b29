"""The protocol's routes. They have the keys, the limits and the operations of the native ones."""

import re
from contextlib import suppress
from typing import Any

from betahat import __version__
from betahat.api.decoding import Decoded
from betahat.api.encoding import BYTES
from betahat.api.inference.request import data_of, options_of, read_request
from betahat.api.inference.response import outputs_of, response, wanted_outputs
from betahat.api.messages import Call, Reply, as_json
from betahat.api.route import PREDICT, READ, Place, Route
from betahat.api.schemas import inference as schemas
from betahat.errors import NotFoundError, StoreError
from betahat.operations import scoring
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat_models.core.errors import quote
from betahat_models.model.state import ModelState

_MOST_VERSIONS = 1000
_DATATYPES = {"number": "FP64", "boolean": "BOOL", "date": "BYTES", "text": "BYTES"}


def _model(service: Service, call: Call) -> Loaded:
    reference, version = call.path["ref"], call.path.get("version")
    if version is not None and not re.fullmatch("[0-9]{1,9}", version):
        raise NotFoundError("model_not_found", f"there is no version {quote(version)}; versions are numbered from 1")
    return service.model(reference if version is None else f"{reference}:{version}")


def server_live(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json({"live": True}))


def server_ready(service: Service, call: Call, request: Decoded) -> Reply:
    service.database.check()
    return Reply(as_json({"live": True, "ready": True}))


def server_metadata(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json({"name": "betahat", "version": __version__, "extensions": ["binary_tensor_data"]}))


def model_ready(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json({"name": _model(service, call).version.model, "ready": True}))


def model_metadata(service: Service, call: Call, request: Decoded) -> Reply:
    model = _model(service, call)
    state, versions = model.state, [model.version]
    with suppress(StoreError):  # A client that asks before it predicts must not be stopped by an outage.
        versions = service.versions.of_name(model.version.model, _MOST_VERSIONS, 0)[0]
    about = {"features": [feature["name"] for feature in state.report["features"]], "classes": state.outcome.classes}
    metadata = {
        "name": model.version.model,
        "versions": [str(version.version) for version in reversed(versions)],
        "platform": "betahat",
        "inputs": _inputs_of(state),
        "outputs": outputs_of(state),
        "parameters": {name: as_json(names).decode() for name, names in about.items() if names},
    }
    return Reply(as_json(metadata))


def _inputs_of(state: ModelState) -> list[dict[str, Any]]:
    """One matrix where numbers are all that it takes, and otherwise a tensor for each feature."""
    features = state.report["features"]
    if all(feature["type"] == "number" and feature["name"] != "input" for feature in features):
        width = len(state.outcome.classes if state.scorer is None else features)
        return [{"name": "input", "datatype": "FP64", "shape": [-1, width]}]
    return [{"name": feature["name"], "datatype": _DATATYPES[feature["type"]], "shape": [-1]} for feature in features]


def infer(service: Service, call: Call, request: Decoded) -> Reply:
    model = _model(service, call)
    message, values = read_request(call, service.predict_read_limits)
    options, wanted = options_of(message), wanted_outputs(message, model.state)
    data = data_of(message.inputs, values, model.state, options.id_column)
    retry_key = call.headers.get("idempotency-key")
    answer = scoring.predict_with(service, model, data, options, bool(model.state.outcome.classes), retry_key)
    return response(call, message, wanted, answer, model.state, options)


def _route(method: str, path: str, handler: Any, summary: str, scopes: Any, place: Place, *answers: Any) -> Route:
    iris = {"inputs": [{"name": "input", "shape": [1, 4], "datatype": "FP64", "data": [5.1, 3.5, 1.4, 0.2]}]}
    return Route(
        method,
        path,
        handler,
        summary,
        scopes,
        place,
        answers=answers,
        tag="Open Inference Protocol",
        examples={"One row": iris},
        parameters={"ref": "iris", "version": "1"},
        body=schemas.InferenceRequest if method == "POST" else None,
        failure=schemas.InferenceError,
    )


# fmt: off
ROUTES = (
    *(
        route
        for model in ("/v2/models/{ref}", "/v2/models/{ref}/versions/{version}")
        for route in (
            _route("POST", f"{model}/infer", infer, "Predict from tensors",
                   PREDICT, Place.LOOP, schemas.InferenceResponse, BYTES),
            _route("GET", model, model_metadata, "Get a model's inputs and outputs",
                   READ, Place.THREAD, schemas.ModelMetadata),
            _route("GET", f"{model}/ready", model_ready, "Whether a model can predict",
                   READ, Place.LOOP, schemas.ModelReady),
        )
    ),
    _route("GET", "/v2", server_metadata, "Get the server's extensions", READ, Place.LOOP, schemas.ServerMetadata),
    _route("GET", "/v2/health/live", server_live, "Whether the process is up", (), Place.LOOP, schemas.ServerLive),
    _route("GET", "/v2/health/ready", server_ready, "Whether the database answers",
           (), Place.THREAD, schemas.ServerReady),
)
# fmt: on
