"""The routes of data sets. What needs Arrow is imported late, since a server leaves that to its children."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from betahat.api.decoding import Decoded
from betahat.api.encoding import CSV, attachment
from betahat.api.messages import Call, Reply, as_json, preferred
from betahat.api.route import ADMIN, FIT, Place, Route
from betahat.api.schemas.datasets import (
    APPEND,
    DOWNLOAD,
    UPLOAD,
    AppendOptions,
    Dataset,
    DatasetList,
    DownloadOptions,
    UploadOptions,
)
from betahat.api.schemas.requests import PAGE, PageOptions
from betahat.api.submitting import accepted, store_call
from betahat.operations import dataset_predictions, datasets
from betahat.operations.service import Service
from betahat_models.options import PredictOptions
from betahat_models.options.base import conflict

if TYPE_CHECKING:
    from betahat.operations.uploads import Upload

PARQUET = "application/vnd.apache.parquet"


def add_dataset(service: Service, call: Call, request: Decoded) -> Reply:
    from betahat.operations import uploads

    options = request.options(UploadOptions)
    if options.path is None:
        return _created(uploads.create(service, _upload(request, options.text), options.name))
    if request.large is not None or not request.data.is_empty:
        raise conflict("path names the rows, and rows were sent too; use one")
    if unheeded := next((name for name in ("text", "feature_names") if name in request.given), None):
        raise conflict(f"{unheeded} is for an upload, and a registered file stays as it is")
    return _created(uploads.register(service, options.path, options.name, request.reading))


def add_dataset_part(service: Service, call: Call, request: Decoded) -> Reply:
    from betahat.operations import uploads

    options = request.options(AppendOptions)
    upload = _upload(request, options.text)
    return Reply(as_json(uploads.append(service, call.path["id"], upload, options.expected_row_count)))


def list_datasets(service: Service, call: Call, request: Decoded) -> Reply:
    page = request.options(PageOptions)
    return Reply(as_json(datasets.listing(service, page.limit, page.offset)))


def get_dataset(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(datasets.get(service, call.path["id"])))


def download_dataset(service: Service, call: Call, request: Decoded) -> Reply:
    dataset, chosen = call.path["id"], request.options(DownloadOptions).format
    as_csv = chosen == "csv" if chosen else preferred(call.accept, (PARQUET, CSV)) == CSV
    chunks = datasets.download(service, dataset, as_csv)
    headers = attachment(f"{dataset}.csv" if as_csv else f"{dataset}.parquet")
    return Reply(media_type=CSV if as_csv else PARQUET, headers=headers, chunks=chunks)


def delete_dataset(service: Service, call: Call, request: Decoded) -> Reply:
    datasets.delete(service, call.path["id"])
    return Reply(media_type=None, status=204)


def predict_dataset(service: Service, call: Call, request: Decoded, probabilities: bool) -> Reply:
    """It is called twice: to accept the job, and then as the job."""
    data, options = request.data, request.options(PredictOptions)
    if service.job is None:
        model, plan = dataset_predictions.plan(service, request.model, data, options, probabilities)
        return accepted(store_call(service, "predict_proba" if probabilities else "predict", call, model, plan=plan))
    plan = json.loads(service.job.request)["plan"]
    return _created(dataset_predictions.run(service, plan, data, options, probabilities))


def _upload(request: Decoded, text: list[str] | None) -> "Upload":
    from betahat.operations.uploads import Upload

    assert isinstance(request.file, Path)
    return Upload(request.large or request.data.with_y_as_column(), request.file, text or (), request.reading)


def _created(dataset: dict[str, Any]) -> Reply:
    return Reply(as_json(dataset), status=201, headers={"location": f"/datasets/{dataset['id']}"})


_TAG = "Data sets"
_ROWS = {"Two rows": {"rows": [{"months": 2, "left": "yes"}, {"months": 30, "left": "no"}]}}

# fmt: off
ROUTES = (
    Route("POST", "/datasets", add_dataset, "Upload a data set, or register Parquet files as one",
          FIT, Place.UPLOAD, UPLOAD, (Dataset,), 201, _TAG, _ROWS),
    Route("GET", "/datasets", list_datasets, "List the data sets", FIT, Place.THREAD, PAGE, (DatasetList,), tag=_TAG),
    Route("POST", "/datasets/{id}/parts", add_dataset_part, "Add rows to a data set",
          FIT, Place.UPLOAD, APPEND, (Dataset,), tag=_TAG, examples=_ROWS),
    Route("GET", "/datasets/{id}/rows", download_dataset, "Download a data set",
          FIT, Place.DOWNLOAD, DOWNLOAD, (PARQUET, CSV), tag=_TAG),
    Route("GET", "/datasets/{id}", get_dataset, "Get a data set's size and column profile",
          FIT, Place.THREAD, answers=(Dataset,), tag=_TAG),
    Route("DELETE", "/datasets/{id}", delete_dataset, "Delete a data set", ADMIN, Place.THREAD, status=204, tag=_TAG),
)
# fmt: on
