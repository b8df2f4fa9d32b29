"""Stored models: listing, describing, moving, exporting and deleting them."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import ValidationError

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import decode
from betahat.api.dependencies import ABOUT_REF, READ, ModelName, ModelRef, ServiceDep, needs, takes
from betahat.api.jobs import ADDS_VERSION, AsJob
from betahat.api.responses import (
    BYTES,
    CSV,
    JSON,
    JSONAnswer,
    answers_with,
    as_json,
    attachment,
    content_types,
    preferred,
    version_created,
    warning_header,
)
from betahat.api.schemas.base import options_of
from betahat.api.schemas.calibration import ClassifierCalibration, IntervalCalibration
from betahat.api.schemas.models import ModelReport, RowSchema, Scorecard, StoredReport
from betahat.api.schemas.queries import ExportQuery, ModelDeletion, PageQuery, ScorecardQuery
from betahat.api.schemas.requests import ArtifactRequest
from betahat.api.schemas.resources import ModelList, VersionList
from betahat.api.workers import WorkersDep
from betahat.formats import write_csv
from betahat.operations import catalogue, scoring, training
from betahat.operations.access import Scope
from betahat.operations.registry import parse_name
from betahat.operations.service import Service
from betahat_models.core.errors import ArtifactError, DataError
from betahat_models.evaluation.summary import summary_text
from betahat_models.model import artifact
from betahat_models.model.predictor import ModelState
from betahat_models.options import ScorecardOptions

router = APIRouter(prefix="/models", tags=["Models"])

ArtifactBody = Annotated[RequestBody, takes(ArtifactRequest, Scope.FIT)]
CopyName = Annotated[str, Path(description="A model's name, which may be new.", examples=["churn-copy"])]
_LARGE_ARTIFACT_BYTES = 4 * 2**20
"""A larger one is read by a child, and waits on disk for its caller."""
_ZIP = "application/zip"


@router.get("", summary="List the models", response_model=ModelList, dependencies=READ)
def list_models(page: Annotated[PageQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.models(service, page.limit, page.offset))


@router.get("/{ref}", summary="Get a model's report", response_model=ModelReport, dependencies=READ)
def get_model(ref: ModelRef, service: ServiceDep) -> Response:
    return JSONAnswer(service.model(ref).report())


@router.delete(
    "/{ref}",
    summary="Delete a version, or by a bare name every version",
    status_code=204,
    response_class=Response,
    dependencies=needs(Scope.ADMIN),
)
def delete_model(
    ref: Annotated[str, Path(description=ABOUT_REF, examples=["churn:2"])],
    query: Annotated[ModelDeletion, Query()],
    service: ServiceDep,
) -> None:
    catalogue.delete(service, ref, query.expected_latest, query.expected_live)


@router.get("/{name}/versions", summary="List a model's versions", response_model=VersionList, dependencies=READ)
def list_versions(name: ModelName, page: Annotated[PageQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.versions(service, name, page.limit, page.offset))


@router.get(
    "/{ref}/summary",
    summary="Get a model's report as a text table",
    response_class=PlainTextResponse,
    dependencies=READ,
)
def get_summary(ref: ModelRef, service: ServiceDep) -> str:
    return catalogue.summary(service, ref)


@router.get("/{ref}/schema", summary="Get the JSON Schema of one row", response_model=RowSchema, dependencies=READ)
def get_schema(ref: ModelRef, service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.row_schema(service, ref))


@router.get(
    "/{ref}/scorecard",
    summary="Get a model as a table of points",
    response_model=Scorecard,
    responses=content_types(CSV),
    dependencies=READ,
)
def get_scorecard(
    ref: ModelRef, query: Annotated[ScorecardQuery, Query()], request: Request, service: ServiceDep
) -> Response:
    card = scoring.scorecard(service, ref, options_of(ScorecardOptions, query.given))
    if query.format == "json" or (
        query.format is None and preferred(request.headers.get("accept", ""), (JSON, CSV)) == JSON
    ):
        return JSONAnswer(card)
    headers = attachment(f"{card['model']}-{card['version']}-scorecard.csv")
    headers |= warning_header(entry["code"] for entry in card["warnings"])
    return Response(write_csv(scoring.scorecard_columns(card)), headers=headers, media_type=CSV)


@router.get(
    "/{ref}/artifact", summary="Download a model's file", dependencies=needs(Scope.FIT), **answers_with(_ZIP, BYTES)
)
async def download_artifact(ref: ModelRef, request: Request, service: ServiceDep, workers: WorkersDep) -> Response:
    if await asyncio.to_thread(catalogue.artifact_size, service, ref) > _LARGE_ARTIFACT_BYTES:
        version, content = await workers.in_child(request, catalogue.download, ref)
    else:
        version, content = await asyncio.to_thread(catalogue.download, service, ref)
    headers = attachment(f"{version.model}-{version.version}.betahat.zip")
    media_type = preferred(request.headers.get("accept", ""), (_ZIP, BYTES))
    return Response(content, headers=headers, media_type=media_type)


@router.post("/{name}/artifact", summary="Upload a model's file, as a new version", **ADDS_VERSION)
async def upload_artifact(name: CopyName, body: ArtifactBody, as_job: AsJob, workers: WorkersDep) -> Response:
    """Choose the file that `GET /models/{ref}/artifact` gave."""
    return await workers.add_version(run_upload_artifact, body, as_job)


def run_upload_artifact(service: Service, call: Call) -> Response:
    name = parse_name(call.path["name"])
    file = decode(service, call, ArtifactRequest).file
    state = _checked_artifact(file if isinstance(file, bytes) else file.read_bytes(), service)
    return version_created(training.store(service, name, state))


@router.get(
    "/{ref}/export",
    summary="Export a model",
    dependencies=needs(Scope.FIT),
    **answers_with(BYTES, "application/sql", JSON),
)
async def export_model(
    ref: ModelRef, query: Annotated[ExportQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    file = await workers.in_child(request, catalogue.export, ref, query.format, query.dialect, query.table)
    headers = attachment(file.file_name) | warning_header(notice.code for notice in file.notices)
    return Response(file.content, headers=headers, media_type=file.media_type)


def _checked_artifact(content: bytes, service: Service) -> ModelState:
    """Load an uploaded artifact. Its reports will be served as answers, so they must fit their schemas."""
    from betahat.plots.subject import drawable

    try:
        state = artifact.load(content, service.settings.max_artifact_bytes)
    except ArtifactError as error:
        raise _unusable(error) from error
    training.check_size(service, state)
    try:
        StoredReport.model_validate(state.report)
        if state.evidence is not None:
            (ClassifierCalibration if state.outcome.classes else IntervalCalibration).model_validate(state.calibration)
            as_json(state.calibration)
        # Fields that are each valid can still contradict one another, and that shows in using them.
        as_json(state.report)
        summary_text("", state.report, "")
        return drawable(state)
    except ArtifactError as error:
        raise _unusable(error) from error
    except (ValidationError, LookupError, TypeError, OverflowError) as error:
        field = error.errors(include_input=False)[0]["loc"] if isinstance(error, ValidationError) else ("report",)
        detail = f"the artifact cannot be used: its {'.'.join(map(str, field))[:100]} is not valid"
        raise DataError("artifact_damaged", detail) from error


def _unusable(error: ArtifactError) -> DataError:
    return DataError(error.code, f"the artifact cannot be used: {error.detail}")
