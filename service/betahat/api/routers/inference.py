"""The Open Inference Protocol. Its routes have the keys, the limits and the operations of the native ones."""

import re
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response

from betahat import __version__
from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import read_limits
from betahat.api.dependencies import READ, ModelRef, ServiceDep, takes
from betahat.api.inference import (
    data_of,
    inference_response,
    inputs_of,
    outputs_of,
    predict_options,
    read_request,
    wanted_outputs,
)
from betahat.api.responses import BYTES, as_json, content_types
from betahat.api.schemas import inference as schemas
from betahat.api.workers import WorkersDep
from betahat.errors import NotFoundError, StoreError
from betahat.operations import scoring
from betahat.operations.access import Scope
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat_models.core.errors import quote
from betahat_models.model import answers
from betahat_models.model.events import event_fields
from betahat_models.options import PredictOptions

router = APIRouter(
    prefix="/v2",
    tags=["Open Inference Protocol"],
    responses={"default": {"model": schemas.InferenceError, "description": "Any failure"}},
)

Tensors = Annotated[RequestBody, takes(schemas.InferenceCall, Scope.PREDICT)]
Version = Annotated[str, Path(description="A version's number.", examples=["1"])]
_MOST_VERSIONS = 1000
_ANSWER: dict[str, Any] = {"response_model": schemas.InferenceResponse, "responses": content_types(BYTES)}


@router.post("/models/{ref}/infer", summary="Predict from tensors", **_ANSWER)
async def infer(ref: ModelRef, body: Tensors, workers: WorkersDep) -> Response:
    return await workers.predict(run_infer, body)


@router.post("/models/{ref}/versions/{version}/infer", summary="Predict from tensors", **_ANSWER)
async def infer_of_version(ref: ModelRef, version: Version, body: Tensors, workers: WorkersDep) -> Response:
    return await workers.predict(run_infer, body)


def run_infer(service: Service, call: Call) -> Response:
    model = _model(service, call.path["ref"], call.path.get("version"))
    message, values = read_request(call, read_limits(service, schemas.InferenceCall))
    options = predict_options(message)
    wanted = wanted_outputs(message, model.state, options)
    data = data_of(message.inputs, values, model.state, options.id_column)
    retry_key = call.headers.get("idempotency-key")
    has_classes = bool(model.state.outcome.classes)
    answer = scoring.predict_with(service, model, data, options, has_classes or "predict_proba" in wanted, retry_key)
    if not has_classes and "probabilities" in answer and "predict" in wanted:  # Of a count, that is still its mean.
        plain = PredictOptions(record=False, missing=options.missing, unseen=options.unseen)
        answer["predictions"] = answers.answer(model.state, *data.inputs(), plain, False)["predictions"]
    return inference_response(call, message, wanted, answer, model.state, options)


@router.get("/models/{ref}", summary="Get a model's inputs and outputs", dependencies=READ)
def model_metadata(ref: ModelRef, service: ServiceDep) -> schemas.ModelMetadata:
    return _metadata(service, _model(service, ref))


@router.get("/models/{ref}/versions/{version}", summary="Get a model's inputs and outputs", dependencies=READ)
def model_metadata_of_version(ref: ModelRef, version: Version, service: ServiceDep) -> schemas.ModelMetadata:
    return _metadata(service, _model(service, ref, version))


@router.get("/models/{ref}/ready", summary="Whether a model can predict", dependencies=READ)
async def model_ready(ref: ModelRef, workers: WorkersDep) -> schemas.ModelReady:
    model = await workers.on_loop(_model, ref)
    return schemas.ModelReady(name=model.version.model, ready=True)


@router.get("/models/{ref}/versions/{version}/ready", summary="Whether a model can predict", dependencies=READ)
async def model_ready_of_version(ref: ModelRef, version: Version, workers: WorkersDep) -> schemas.ModelReady:
    model = await workers.on_loop(_model, ref, version)
    return schemas.ModelReady(name=model.version.model, ready=True)


@router.get("", summary="Get the server's extensions", dependencies=READ)
async def server_metadata() -> schemas.ServerMetadata:
    return schemas.ServerMetadata(name="betahat", version=__version__, extensions=["binary_tensor_data"])


@router.get("/health/live", summary="Whether the process is up")
async def server_live() -> schemas.ServerLive:
    return schemas.ServerLive(live=True)


@router.get("/health/ready", summary="Whether the database answers and has room")
def server_ready(service: ServiceDep) -> schemas.ServerReady:
    service.database.check()
    return schemas.ServerReady(live=True, ready=True)


def _model(service: Service, reference: str, version: str | None = None) -> Loaded:
    if version is not None and not re.fullmatch("[0-9]{1,9}", version):
        raise NotFoundError("model_not_found", f"there is no version {quote(version)}; versions are numbered from 1")
    return service.model(reference if version is None else f"{reference}:{version}")


def _metadata(service: Service, model: Loaded) -> schemas.ModelMetadata:
    state = model.state
    versions = [model.version]
    with suppress(StoreError):  # A client that asks before it predicts must not be stopped by an outage.
        versions = service.versions.of_name(model.version.model, _MOST_VERSIONS, 0)[0]
    about: dict[str, Any] = {"features": [column.name for column in state.inputs], "classes": state.outcome.classes}
    about |= event_fields(state.outcome)
    return schemas.ModelMetadata(
        name=model.version.model,
        versions=[str(version.version) for version in reversed(versions)],
        platform="betahat",
        inputs=inputs_of(state),
        outputs=outputs_of(state),
        parameters={name: as_json(names).decode() for name, names in about.items() if names},
    )
