"""Data sets. What needs Arrow is imported late, since a server leaves that to its children."""

import pathlib
import shutil
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from betahat.api.bodies import Call, RequestBody
from betahat.api.decoding import Decoded, decode
from betahat.api.dependencies import ServiceDep, needs, takes
from betahat.api.responses import (
    CSV,
    XLSX,
    JSONAnswer,
    answers_with,
    attachment,
    dataset_created,
    located,
    preferred,
)
from betahat.api.schemas.base import RequestModel
from betahat.api.schemas.queries import DatasetDeletion, DownloadQuery, PageQuery
from betahat.api.schemas.requests import AppendOptions, AppendRequest, UploadOptions, UploadRequest
from betahat.api.schemas.resources import Dataset, DatasetList
from betahat.api.workers import WorkersDep
from betahat.errors import StoreError
from betahat.formats import LargeFile, ReadLimits, ReadOptions, Source, open_large
from betahat.operations import datasets
from betahat.operations.access import Scope
from betahat.operations.datasets import checked_id
from betahat.operations.service import Service
from betahat_models.core.declared import conflict
from betahat_models.tables import Table

if TYPE_CHECKING:
    from betahat.operations.uploads import Upload

router = APIRouter(prefix="/datasets", tags=["Data sets"])

UploadBody = Annotated[RequestBody, takes(UploadRequest, Scope.FIT)]
AppendBody = Annotated[RequestBody, takes(AppendRequest, Scope.FIT)]
DatasetId = Annotated[str, Path(description="A data set's id: copy `id` from the answer of `POST /datasets`.")]
_FIT = needs(Scope.FIT)
_FORMATS = {"parquet": "application/vnd.apache.parquet", "csv": CSV, "xlsx": XLSX}


@router.post(
    "",
    summary="Upload a data set, or register Parquet files as one",
    status_code=201,
    response_model=Dataset,
    responses={201: located("The data set.")},
)
async def add_dataset(body: UploadBody, service: ServiceDep, workers: WorkersDep) -> Response:
    await run_in_threadpool(_check_ahead, service, body)
    return await workers.upload(run_add_dataset, body)


def run_add_dataset(service: Service, call: Call) -> Response:
    from betahat.operations import uploads

    request = _decode_upload(service, call, UploadRequest)
    options = request.options(UploadOptions)
    if options.path is None:
        return dataset_created(uploads.create(service, _upload(request, options.text), options.name))
    if request.large is not None or not request.data.is_empty:
        raise conflict("path names the rows, and rows were sent too; use one")
    if unheeded := next((name for name in ("text", "feature_names") if name in request.given), None):
        raise conflict(f"{unheeded} is for an upload, and a registered file stays as it is")
    return dataset_created(uploads.register(service, options.path, options.name, request.file_options))


@router.get("", summary="List the data sets", response_model=DatasetList, dependencies=_FIT)
def list_datasets(page: Annotated[PageQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(datasets.listing(service, page.limit, page.offset))


@router.post("/{id}/parts", summary="Add rows to a data set", response_model=Dataset)
async def add_dataset_part(id: DatasetId, body: AppendBody, service: ServiceDep, workers: WorkersDep) -> Response:
    await run_in_threadpool(_check_ahead, service, body, id)
    return await workers.upload(run_add_dataset_part, body)


def run_add_dataset_part(service: Service, call: Call) -> Response:
    from betahat.operations import uploads

    request = _decode_upload(service, call, AppendRequest)
    options = request.options(AppendOptions)
    upload = _upload(request, options.text)
    return JSONAnswer(uploads.append(service, call.path["id"], upload, options.expected_row_count))


@router.get("/{id}/rows", summary="Download a data set", dependencies=_FIT, **answers_with(*_FORMATS.values()))
async def download_dataset(
    id: DatasetId, query: Annotated[DownloadQuery, Query()], request: Request, workers: WorkersDep
) -> Response:
    accepted = preferred(request.headers.get("accept", ""), tuple(_FORMATS.values()))
    suffix: str = query.format or next(suffix for suffix, media_type in _FORMATS.items() if media_type == accepted)
    return workers.download(_FORMATS[suffix], attachment(f"{checked_id(id)}.{suffix}"), datasets.download, id, suffix)


@router.get("/{id}", summary="Get a data set's size and column profile", response_model=Dataset, dependencies=_FIT)
def get_dataset(id: DatasetId, service: ServiceDep) -> Response:
    return JSONAnswer(datasets.get(service, id))


@router.delete(
    "/{id}", summary="Delete a data set", status_code=204, response_class=Response, dependencies=needs(Scope.ADMIN)
)
def delete_dataset(id: DatasetId, query: Annotated[DatasetDeletion, Query()], service: ServiceDep) -> None:
    datasets.delete(service, id, query.expected_row_count)


def _check_ahead(service: Service, body: RequestBody, dataset: str | None = None) -> None:
    """Refuse what can be refused before the body is sent, which may take hours."""
    decode(service, Call({}, body.request.scope["query_string"], "", "", b""), body.schema)
    if dataset is not None:
        service.datasets.get(checked_id(dataset))
    declared = body.request.headers.get("content-length", "")
    free = shutil.disk_usage(service.settings.data_dir).free
    if declared.isdecimal() and free < int(declared) <= service.settings.max_dataset_bytes:
        raise StoreError("store_unavailable", f"the data directory has room for only {free:,} bytes")


def _decode_upload(service: Service, call: Call, schema: type[RequestModel]) -> Decoded:
    """Decode an upload, whose rows are left in their file if they may be too many to hold."""
    from betahat.operations.uploads import streamed_limits

    def read(file: Source, options: ReadOptions, limits: ReadLimits) -> LargeFile | Table | dict[str, Any]:
        assert isinstance(file, pathlib.Path) and isinstance(call.body, pathlib.Path)
        if file != call.body:
            call.body.unlink()  # The file has been copied out of its form.
        return open_large(file, options, file.parent, streamed_limits(service), limits, service.settings.max_fit_bytes)

    return decode(service, call, schema, read)


def _upload(request: Decoded, text: list[str] | None) -> "Upload":
    from betahat.operations.uploads import Upload

    assert isinstance(request.file, pathlib.Path)
    return Upload(request.large or request.data.with_y_as_column(), request.file, text or (), request.file_options)
