"""Where data sets are kept: on S3, between replicas and under keys; and what a failure leaves there."""

import io
import os
import signal

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from betahat.store.database import Database
from betahat.store.datasets import DatasetStore
from betahat.store.keys import KeyStore, Scope
from tests import minio
from tests.cluster import running_cluster
from tests.integration.checks import (
    answer,
    betahat,
    descendants,
    eventually,
    have_ended,
    job_when,
    open_post,
    present,
    refusal,
)
from tests.server import environment, running_server, running_worker

_NUMBERS = np.random.default_rng(0).normal(size=(6, 500))
ROWS = pa.table({f"x{place}": row for place, row in enumerate(_NUMBERS)} | {"y": 1 + _NUMBERS[0] - 2 * _NUMBERS[5]})
FIT = {"model": "plane", "target": "y", "penalty": 0, "folds": 0}
ESTIMATES = pytest.approx([1, 1, 0, 0, 0, 0, -2], abs=1e-9)


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def estimates(client, dataset):
    return [
        each["estimate"] for each in answer(client.post("/fit", json=FIT | {"dataset": dataset}), 201)["coefficients"]
    ]


@pytest.fixture
def s3(monkeypatch):
    if minio.program() is None:
        pytest.skip("MinIO is not installed")
    for name, value in minio.CLIENT_VARIABLES.items():
        monkeypatch.setenv(name, value)
    with minio.running_minio() as server:
        yield server


def test_a_server_and_a_worker_that_share_only_postgresql_and_s3(s3, postgresql, tmp_path):
    files = s3.files(allow_bucket_creation=True, allow_bucket_deletion=True)
    files.create_dir("bucket")
    for key in ("lake/t/a.parquet", "lake/t/b.parquet", "lake2/a.parquet"):
        pq.write_table(ROWS, f"bucket/{key}", filesystem=files)

    def stored():
        return [each.path for each in files.get_file_info(fs.FileSelector("bucket/own", True, True)) if each.is_file]

    shared = {"database_url": postgresql.new_database(), "s3_endpoint": s3.endpoint, "dataset_memory_bytes": 30_000}
    shared |= {"dataset_storage": "s3://bucket/own", "dataset_roots": "s3://bucket/lake"}
    with running_server(tmp_path / "server", "--no-run-jobs", **shared) as server:
        client = server.client
        uploaded = answer(client.post("/datasets", content=parquet(ROWS)), 201)["id"]
        registered = answer(client.post("/datasets?path=s3://bucket/lake/t"), 201)["id"]
        for path in ("lake2/a.parquet", "lake/../lake2/a.parquet"):
            refusal(client.post(f"/datasets?path=s3://bucket/{path}"), 403, "outside_roots")
        assert len(stored()) == 1 and not (tmp_path / "server" / "datasets").exists()
        assert estimates(client, uploaded) == ESTIMATES and estimates(client, registered) == ESTIMATES
        cancelled, job = (answer(client.post(f"/predict?model=plane&dataset={uploaded}"), 202)["id"] for _ in range(2))
        answer(client.delete(f"/jobs/{cancelled}"))
        with running_worker(tmp_path / "worker", **shared):
            location = job_when(client, job, "succeeded")["location"]
        predicted = pq.read_table(io.BytesIO(client.get(f"{location}/rows").content))
        assert predicted["prediction"].to_pylist() == pytest.approx(ROWS["y"].to_pylist(), abs=1e-9)

        pq.write_table(ROWS.slice(1), "bucket/lake/t/b.parquet", filesystem=files)
        refusal(client.get(f"/datasets/{registered}/rows"), 409, "dataset_changed")
        for each in answer(client.get("/datasets"))["datasets"]:
            assert client.delete(f"/datasets/{each['id']}").status_code == 204
        assert stored() == [] and files.get_file_info("bucket/lake/t/a.parquet").is_file

        files.delete_dir("bucket")
        refusal(client.post("/datasets", content=parquet(ROWS)), 503, "store_unavailable")
        assert answer(client.get("/datasets"))["total"] == 0 and minio.PASSWORD not in server.log


def test_dask_workers_read_uploaded_and_registered_rows_from_s3(s3, tmp_path):
    files = s3.files(allow_bucket_creation=True)
    files.create_dir("bucket")
    pq.write_table(ROWS, "bucket/lake/a.parquet", filesystem=files)
    settings = {"s3_endpoint": s3.endpoint, "dataset_storage": "s3://bucket/own", "dataset_roots": "s3://bucket/lake"}
    with (
        running_cluster(tmp_path, workers=1) as cluster,
        running_server(tmp_path / "server", dask_scheduler=cluster.address, dask_min_bytes=0, **settings) as server,
    ):
        client = server.client
        for made in (client.post("/datasets", content=parquet(ROWS)), client.post("/datasets?path=s3://bucket/lake")):
            assert estimates(client, answer(made, 201)["id"]) == ESTIMATES
            assert answer(client.get("/models/plane"))["fit"]["streaming"]["place"] == "dask"


def test_a_backup_carries_rows_to_and_from_s3_in_the_region_of_the_config_file(monkeypatch, tmp_path):
    if minio.program() is None:
        pytest.skip("MinIO is not installed")
    (tmp_path / "config").write_text("[default]\nregion = us-west-1\n[profile ours]\nregion = eu-north-1\n")
    for name, value in (
        minio.CLIENT_VARIABLES | {"AWS_CONFIG_FILE": tmp_path / "config", "AWS_PROFILE": "ours"}
    ).items():
        monkeypatch.setenv(name, str(value))
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    with minio.running_minio("eu-north-1") as s3:
        s3.files(allow_bucket_creation=True).create_dir("bucket")
        first, second = ({"s3_endpoint": s3.endpoint, "dataset_storage": f"s3://bucket/{name}"} for name in "ab")
        with running_server(tmp_path / "first", **first) as server:
            dataset = answer(server.client.post("/datasets", content=parquet(ROWS)), 201)["id"]
            betahat("backup", tmp_path / "copy", env=environment(data_dir=tmp_path / "first", **first), check=True)
            assert server.client.delete(f"/datasets/{dataset}").status_code == 204
        betahat("restore", tmp_path / "copy", env=environment(data_dir=tmp_path / "second", **second), check=True)
        with running_server(tmp_path / "second", **second) as server:
            assert estimates(server.client, dataset) == ESTIMATES


def test_a_replica_that_lacks_the_storage_adds_no_part_and_strands_no_file(postgresql, tmp_path):
    store = {"database_url": postgresql.new_database()}
    with running_server(tmp_path / "a", **store) as owner, running_server(tmp_path / "b", **store) as other:
        dataset = answer(owner.client.post("/datasets", content=parquet(ROWS)), 201)["id"]
        part = {"url": f"/datasets/{dataset}/parts", "content": parquet(ROWS)}
        assert "same dataset_storage" in refusal(other.client.post(**part), 409, "dataset_changed")
        assert answer(owner.client.post(**part))["row_count"] == 1_000
        assert estimates(owner.client, dataset) == ESTIMATES
        assert other.client.delete(f"/datasets/{dataset}").status_code == 204
    with running_server(tmp_path / "a", **store):
        eventually(lambda: not present(tmp_path, "*/datasets/*"))


def test_a_streamed_check_ends_when_its_caller_hangs_up(tmp_path):
    with running_server(tmp_path, dataset_memory_bytes=1) as server:
        rows = parquet(pa.table({"p": [0.2, 0.7], "y": [0, 1]}))
        dataset = answer(server.client.post("/datasets", content=rows), 201)["id"]
        [file], earlier = (tmp_path / "datasets").glob("*/*"), set(descendants(server.process.pid))
        file.unlink()
        os.mkfifo(file)  # Reading it never ends.
        with open_post(server, f"/calibration?dataset={dataset}", 0):
            checker = eventually(lambda: set(descendants(server.process.pid)) - earlier)
        eventually(lambda: have_ended(checker))


def test_failures_leave_nothing_behind_and_keys_keep_to_their_scopes(tmp_path):
    slow = b"x,city\n" + b'1,"a\nb"\n' * 2_000_000

    def left(*folders):
        return [path for folder in folders for path in present(tmp_path / folder, "*")]

    def is_reading():
        return present(tmp_path / "uploads", "*/segments")

    with running_server(tmp_path, job_lease_seconds=1) as server:
        refusal(
            server.client.post("/datasets", content=b"x,y\n" + b"1,2\n" * 300_000 + b"1,2,3\n1,2\n"),
            422,
            "shape_mismatch",
        )
        with open_post(server, "/datasets", len(slow), slow[: 2**22]):
            eventually(lambda: left("uploads"))
        eventually(lambda: not left("uploads"))
        with open_post(server, "/datasets", len(slow), slow):
            eventually(is_reading)
        eventually(lambda: not left("uploads"))
        with open_post(server, "/datasets", len(slow), slow):
            eventually(is_reading)
            server.process.send_signal(signal.SIGSTOP)  # So that it neither reaps a child nor tidies after one.
            for process in (*descendants(server.process.pid), server.process.pid):
                os.kill(process, signal.SIGKILL)
    assert left("uploads") and not left("datasets")

    database = Database(tmp_path)
    DatasetStore(database).lease("killed-while-storing", -1)
    for name in ("killed-while-storing", "not-ours"):
        (tmp_path / "datasets" / name).mkdir(parents=True)
    keys = {scope: {"authorization": f"Bearer {KeyStore(database).create(scope, [scope])[1]}"} for scope in Scope}
    database.close()
    with running_server(tmp_path) as server:
        client = server.client
        eventually(lambda: left("uploads", "datasets") == [tmp_path / "datasets" / "not-ours"])
        assert answer(client.get("/datasets", headers=keys["fit"]))["total"] == 0
        tall = pa.table({"x": np.arange(2.0**19 + 1)})
        dataset = answer(client.post("/datasets", content=parquet(tall), headers=keys["fit"]), 201)["id"]
        for method, url in (
            ("POST", "/datasets"),
            ("GET", "/datasets"),
            ("GET", f"/datasets/{dataset}/rows"),
            ("POST", f"/predict?dataset={dataset}"),
            ("POST", f"/evaluate?dataset={dataset}"),
        ):
            assert "fit" in refusal(client.request(method, url, headers=keys["predict"]), 403, "forbidden")
        refusal(client.delete(f"/datasets/{dataset}", headers=keys["fit"]), 403, "forbidden")

        max((tmp_path / "datasets").glob("*/*.parquet")).write_bytes(b"damaged")
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            client.get(f"/datasets/{dataset}/rows", headers=keys["fit"])
        assert client.delete(f"/datasets/{dataset}", headers=keys["admin"]).status_code == 204
        assert len(left("datasets")) == 1
