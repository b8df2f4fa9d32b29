"""The routes of data sets in this process, with blocks and segments so small that a few hundred rows fill many."""

import secrets
from dataclasses import replace
from urllib.parse import urlencode

import orjson
import pytest

from betahat.api.bodies import Call
from betahat.api.routers import calibration, datasets, fitting, predictions
from betahat.operations.datasets import delete, download, get, open_rows
from betahat.operations.monitoring import monitor
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat_models.options import MonitorOptions

_SMALL = {
    "formats.sources._CHUNK": 301,
    "formats.files._FEW_BYTES": 0,
    "formats.delimited._BLOCK_BYTES": 1000,
    "formats.delimited._FEWEST_LINES": 70,
    "formats.columnar.parquet._BATCH_BYTES": 1000,
    "datasets.segments.SEGMENT_BYTES": 2000,
    "datasets.importing.SEGMENT_BYTES": 2000,
    "datasets.segments._PART_BYTES": 3000,
}
_TASKS = {
    "/fit": fitting.run_fit,
    "/calibrators": calibration.run_add_calibrator,
    "/evaluate": predictions.run_evaluate,
    "/predict": predictions.run_predict,
    "/datasets": datasets.run_add_dataset,
    "/datasets/{id}/parts": datasets.run_add_dataset_part,
}
_OPERATIONS = {
    ("GET", "/datasets/{id}"): get,
    ("DELETE", "/datasets/{id}"): delete,
    ("GET", "/models/{ref}/monitor"): lambda service, ref, **options: monitor(service, ref, MonitorOptions(**options)),
}


class Caller:
    def __init__(self, service):
        self.service = service

    def __call__(self, method, route, body=b"", id=None, /, **options):
        if method != "POST":
            return orjson.loads(orjson.dumps(_OPERATIONS[method, route](self.service, id, **options)))
        scratch = self.service.settings.data_dir / secrets.token_hex(12)
        scratch.mkdir()
        (scratch / "body").write_bytes(body.encode() if isinstance(body, str) else body)
        call = Call({"id": id, "ref": id}, urlencode(options).encode(), "", "", scratch / "body")
        return orjson.loads(_TASKS[route](replace(self.service, scratch=scratch), call).body)

    def upload(self, body=b"", **options):
        return self("POST", "/datasets", body, **options)

    def append(self, dataset, body, **options):
        return self("POST", "/datasets/{id}/parts", body, dataset["id"], **options)

    def download(self, dataset, format="parquet"):
        return b"".join(download(self.service, dataset["id"], format))

    def fit(self, body=b"", **options):
        """The report, without what differs between any two fits."""
        report = self("POST", "/fit", body, model=secrets.token_hex(8), **{"folds": 2, "penalty": 0.01} | options)
        report["fit"].pop("seconds")
        return {
            name: value for name, value in report.items() if name not in ("model", "created_at", "sha256", "provenance")
        }

    def parts(self, dataset):
        return open_rows(self.service, dataset["id"]).stored_parts()

    def with_settings(self, **settings):
        return Caller(replace(self.service, settings=self.service.settings.model_copy(update=settings)))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    opened = Service.open(Settings(data_dir=tmp_path_factory.mktemp("datasets")))
    yield opened
    opened.database.close()


@pytest.fixture
def call(service, monkeypatch):
    for name, value in _SMALL.items():
        monkeypatch.setattr(f"betahat.{name}", value)
    return Caller(service)
