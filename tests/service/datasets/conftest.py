"""The routes of data sets in this process, with blocks and segments so small that a few hundred rows fill many."""

import secrets
from dataclasses import replace
from urllib.parse import urlencode

import orjson
import pytest

from betahat.api.messages import Call
from betahat.api.routes import ROUTES
from betahat.api.running import handle
from betahat.operations.datasets import open_rows
from betahat.operations.service import Service
from betahat.settings import Settings

_SMALL = {
    "formats.sources._CHUNK": 301,
    "formats.files._FEW_BYTES": 0,
    "formats.text.delimited._BLOCK_BYTES": 1000,
    "formats.text.delimited._FEWEST_LINES": 70,
    "formats.columnar.parquet._BATCH_BYTES": 1000,
    "datasets.writing.SEGMENT_BYTES": 2000,
    "datasets.registering.SEGMENT_BYTES": 2000,
    "datasets.reading._PART_BYTES": 3000,
}


class Caller:
    def __init__(self, service):
        self.service = service

    def __call__(self, method, route, body=b"", id=None, /, **options):
        scratch = self.service.settings.data_dir / secrets.token_hex(12)
        scratch.mkdir()
        (scratch / "body").write_bytes(body.encode() if isinstance(body, str) else body)
        [found] = (each for each in ROUTES if (each.method, each.path) == (method, route))
        call = Call({"id": id, "ref": id}, urlencode(options).encode(), "", "", scratch / "body")
        reply = handle(found, replace(self.service, scratch=scratch), call)
        return b"".join(reply.chunks) if reply.chunks else reply.content and orjson.loads(reply.content)

    def upload(self, body=b"", **options):
        return self("POST", "/datasets", body, **options)

    def append(self, dataset, body, **options):
        return self("POST", "/datasets/{id}/parts", body, dataset["id"], **options)

    def download(self, dataset, **options):
        return self("GET", "/datasets/{id}/rows", b"", dataset["id"], **options)

    def fit(self, body=b"", **options):
        """The report, without what differs between any two fits."""
        report = self("POST", "/fit", body, model=secrets.token_hex(8), **{"folds": 2, "penalty": 0.01} | options)
        report["fit"].pop("seconds")
        return {
            name: value for name, value in report.items() if name not in ("model", "created_at", "sha256", "provenance")
        }

    def parts(self, dataset):
        return open_rows(self.service, dataset["id"]).parts().parts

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
