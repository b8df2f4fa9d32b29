"""Predicting with a stored model, and scoring it on labelled rows."""

import json
from typing import Annotated

from fastapi import APIRouter, Response

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import Decoded, decode
from betahat.api.dependencies import takes
from betahat.api.jobs import accepted, job_response, store_call
from betahat.api.problems import PROBLEMS
from betahat.api.responses import (
    PREDICTION_FORMATS,
    XLSX,
    JSONAnswer,
    content_types,
    dataset_created,
    predictions_response,
    preferred,
)
from betahat.api.schemas.models import ClassifierEvaluation, Predictions, Probabilities, RegressionEvaluation
from betahat.api.schemas.requests import EvaluateRequest, PredictRequest
from betahat.api.workers import Workers, WorkersDep
from betahat.formats import check_sheet
from betahat.operations import dataset_predictions, scoring
from betahat.operations.access import Scope
from betahat.operations.service import Service, TooHeavyError
from betahat_models.options import EvaluateOptions, PredictOptions

router = APIRouter(
    tags=["Fitting and predicting"], responses=PROBLEMS, generate_unique_id_function=lambda route: route.name
)

EvaluateBody = Annotated[RequestBody, takes(EvaluateRequest, Scope.PREDICT, Scope.FIT)]
PredictBody = Annotated[RequestBody, takes(PredictRequest, Scope.PREDICT)]
_OTHER_ANSWERS = content_types(*PREDICTION_FORMATS[1:]) | job_response("Accepted as a job, because `dataset` was given")


@router.post(
    "/predict_proba",
    summary="Predict probabilities, with their calibration",
    response_model=Probabilities,
    responses=_OTHER_ANSWERS,
)
async def predict_proba(body: PredictBody) -> Response:
    return await Workers.of(body.request).predict(run_predict_proba, body)


def run_predict_proba(service: Service, call: Call) -> Response:
    return _predict(service, call, probabilities=True)


@router.post(
    "/predict", summary="Predict a label or a number for each row", response_model=Predictions, responses=_OTHER_ANSWERS
)
async def predict(body: PredictBody) -> Response:
    return await Workers.of(body.request).predict(run_predict, body)


def run_predict(service: Service, call: Call) -> Response:
    return _predict(service, call, probabilities=False)


def _predict(service: Service, call: Call, probabilities: bool) -> Response:
    request = decode(service, call, PredictRequest)
    if request.data.dataset is not None:
        return _predict_dataset(service, call, request, probabilities)
    options = request.options(PredictOptions)
    media_type = preferred(call.accept, PREDICTION_FORMATS)
    if media_type == XLSX:
        if not service.allow_heavy_work:
            raise TooHeavyError
        check_sheet(request.data.inputs()[0].row_count)  # Before any row is scored or recorded.
    retry_key = call.headers.get("idempotency-key")
    answer, classes = scoring.predict(service, request.model, request.data, options, probabilities, retry_key)
    return predictions_response(call, media_type, answer, classes, options.reasons, service.settings)


def _predict_dataset(service: Service, call: Call, request: Decoded, probabilities: bool) -> Response:
    """Accept the job that predicts a data set or, when called again as that job, do it."""
    options = request.options(PredictOptions)
    if service.job is None:
        model, plan = dataset_predictions.plan(service, request.model, request.data, options, probabilities)
        return accepted(store_call(service, "predict_proba" if probabilities else "predict", call, model, plan=plan))
    plan = json.loads(service.job.request)["plan"]
    return dataset_created(dataset_predictions.run(service, plan, request.data, options, probabilities))


@router.post(
    "/evaluate", summary="Score a model on labelled rows", response_model=ClassifierEvaluation | RegressionEvaluation
)
async def evaluate(body: EvaluateBody, workers: WorkersDep) -> Response:
    return await workers.decode_in_child(run_evaluate, body)


def run_evaluate(service: Service, call: Call) -> Response:
    request = decode(service, call, EvaluateRequest)
    return JSONAnswer(scoring.evaluate(service, request.model, request.data, request.options(EvaluateOptions)))
