"""Jobs on a live server, on each database."""

import hashlib
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from betahat.api.schemas.resources import Job, JobList
from betahat.store.database import Database
from betahat.store.jobs import PART_BYTES
from betahat.store.tables import job_bodies
from tests.integration.checks import (
    ASYNC,
    ENDLESS_FIT,
    LINE,
    answer,
    descendants,
    eventually,
    fitted,
    have_ended,
    job_when,
    pending_fit,
    present,
    read_problem,
    refusal,
    submitted,
)
from tests.processes import NEW_INTERPRETER
from tests.server import running_server, running_worker
from tests.service.kinds import KINDS, labelled_data


@pytest.fixture(scope="module")
def server(tmp_path_factory, new_store):
    with running_server(tmp_path_factory.mktemp("jobs"), fit_workers=1, max_job_attempts=2, **new_store()) as server:
        yield server


@pytest.fixture
def client(server):
    return server.client


def version_count(client, model):
    return client.get(f"/models/{model}/versions").json().get("total", 0)


def test_every_route_that_adds_a_version_can_run_as_a_job(client):
    def as_job(path, **request):
        accepted = client.post(path, headers={"prefer": "wait=5, Respond-Async"}, **request)
        job = Job.model_validate(answer(accepted, 202))
        assert accepted.headers["location"] == f"/jobs/{job.id}"
        assert accepted.headers["preference-applied"] == "respond-async"
        done = job_when(client, job.id, "succeeded")
        assert (Job.model_validate(done).progress, done["attempts"], done["error"]) == (1, 1, None)
        assert done["result"] == answer(client.get(done["location"]))
        return done["kind"], done["location"]

    assert as_job("/fit?model=each", json=KINDS["logistic"][1]) == ("fit", "/models/each:1")
    assert as_job("/models/each/recalibrate", json=labelled_data("logistic")) == ("recalibrate", "/models/each:2")
    assert as_job("/calibrators?model=each", json=KINDS["calibrator"][1]) == ("add_calibrator", "/models/each:3")
    file = {"file": client.get("/models/each:1/artifact").content}
    assert as_job("/models/each/artifact", files=file) == ("upload_artifact", "/models/each:4")
    listed = JobList.model_validate(answer(client.get("/jobs?state=succeeded&limit=2")))
    assert [job.location for job in listed.jobs] == ["/models/each:4", "/models/each:3"]


def test_a_job_fails_with_the_error_that_the_request_would_have_had(client):
    body = {"X": [[1], [2], [3]], "y": [1, 2]}
    failed = job_when(client, submitted(client, "wrong", body), "failed")
    assert (failed["error"], failed["result"]) == (answer(client.post("/fit", json=body), 422), None)
    assert failed["model"] == "wrong"
    assert answer(client.get("/jobs?state=failed"))["jobs"][0] == failed
    refusal(client.delete(f"/jobs/{failed['id']}"), 409, "job_finished")


def test_a_slip_in_an_option_makes_no_job(client):
    before = answer(client.get("/jobs"))["total"]
    refusal(client.post("/fit?pennalty=1", content="a,b\n1,2\n", headers=ASYNC), 422, "unknown_option")
    refusal(client.post("/fit", json=LINE | {"model": "a b"}, headers=ASYNC), 422, "invalid_option")
    refusal(client.post("/models/a:1/artifact?pennalty=1", headers=ASYNC), 422, "unknown_option")
    refusal(client.post("/fit", json=LINE, headers={"idempotency-key": "k" * 256}), 422, "invalid_option")
    assert answer(client.get("/jobs"))["total"] == before
    for job in ("0" * 24, "%00"):
        refusal(client.get(f"/jobs/{job}"), 404, "job_not_found")


def test_cancelling_ends_the_process_and_stores_nothing(server, client):
    running, queued = submitted(client, "cancelled", ENDLESS_FIT), submitted(client, "cancelled")
    assert 0 < job_when(client, running, "running", stage="validating")["progress"] < 1
    fitter = descendants(server.process.pid)
    for job in (queued, running, running):
        assert answer(client.delete(f"/jobs/{job}"))["state"] == "cancelled"
    eventually(lambda: have_ended(fitter))
    assert job_when(client, submitted(client, "cancelled"), "succeeded")["result"]["version"] == 1
    assert answer(client.get(f"/jobs/{queued}"))["attempts"] == 0


def test_a_job_whose_process_keeps_dying_is_given_up(server, client):
    job = submitted(client, "dying", ENDLESS_FIT)
    for attempt in (1, 2):
        job_when(client, job, "running", attempts=attempt, stage="validating")
        os.kill(*descendants(server.process.pid), signal.SIGKILL)
    assert job_when(client, job, "failed")["error"]["code"] == "worker_lost"


def test_a_key_gives_one_version_however_often_it_is_sent(client):
    def send(prefer):
        # Each form has a boundary of its own.
        headers = {"idempotency-key": "once", "prefer": prefer}
        return client.post("/fit?model=once&target=y", files={"file": b"x,y\n1,2\n2,4\n3,7\n"}, headers=headers)

    with ThreadPoolExecutor(8) as threads:
        responses = list(threads.map(send, ["", "respond-async"] * 4))
    reports = [answer(response, 201) for response in [*responses[::2], send("")]]
    assert reports == [answer(client.get(responses[0].headers["location"]))] * 5
    assert len({answer(response, 202)["id"] for response in responses[1::2]}) == 1
    for query, content in (
        ("model=once&target=y", b"x,y\n1,2\n2,4\n3,8\n"),
        ("model=once&target=x", b"x,y\n1,2\n2,4\n3,7\n"),
    ):
        other = client.post(f"/fit?{query}", files={"file": content}, headers={"idempotency-key": "once"})
        refusal(other, 422, "idempotency_key_reused")
    assert version_count(client, "once") == 1


def test_a_key_replays_a_refusal_and_a_cancellation(client):
    for _ in range(2):
        refusal(client.post("/fit", json=LINE | {"y": [1]}, headers={"idempotency-key": "bad"}), 422, "shape_mismatch")
    key = {"idempotency-key": "endless"}
    client.delete(f"/jobs/{submitted(client, 'endless', ENDLESS_FIT, **key)}")
    refusal(client.post("/fit", json={"model": "endless", **ENDLESS_FIT}, headers=key), 409, "job_cancelled")


def test_a_job_outlives_its_server_and_a_killed_worker_and_leaves_no_data_behind(store, tmp_path):
    content = b"x,note,y\n" + b"".join(b"%d,%s,%d\n" % (row, b"n" * 1000, row * 3 % 50) for row in range(9000))
    assert len(content) > 2 * PART_BYTES
    # With PostgreSQL the worker has a directory of its own, as it would on another machine.
    elsewhere, store = tmp_path / "worker" if store else tmp_path, store | {"job_lease_seconds": 1}
    with running_server(tmp_path, "--no-run-jobs", max_waiting_jobs=2, **store) as server:
        endless = submitted(server.client, "endless", ENDLESS_FIT)
        large = answer(server.client.post("/fit?target=y&features=x", content=content, headers=ASYNC), 202)["id"]
        assert "max_waiting_jobs" in refusal(server.client.post("/fit", json=LINE, headers=ASYNC), 503, "busy")
        server.process.kill()
    with running_server(tmp_path, "--no-run-jobs", **store) as server:
        client = server.client
        assert answer(client.get("/jobs?state=queued"))["total"] == 2
        with running_worker(elsewhere, fit_workers=1, **store):
            job_when(client, endless, "running", stage="validating")
        with running_worker(elsewhere, command=NEW_INTERPRETER, fit_workers=2, drain_seconds=0, **store) as worker:
            job_when(client, endless, "running", attempts=2)
            origin = job_when(client, large, "succeeded")["result"]["provenance"]
            assert origin["data_sha256"] == hashlib.sha256(content).hexdigest()
            with closing(Database(tmp_path, store.get("database_url"))) as database:
                eventually(lambda: jobs_with_bodies(database) == {endless})
            worker.terminate()
            assert worker.wait(60) == 0
        assert answer(client.get(f"/jobs/{endless}"))["state"] == "queued"
        assert (version_count(client, "default"), present(elsewhere, "jobs/*")) == (1, [])


def jobs_with_bodies(database):
    with database.reading() as connection:
        return set(connection.scalars(sa.select(job_bodies.c.job)))


def test_sigterm_lets_a_running_job_finish_and_starts_no_other(tmp_path):
    with running_server(tmp_path, fit_workers=1) as server:
        fitted(server.client, "drained")
        [fitter] = descendants(server.process.pid)
        os.kill(fitter, signal.SIGSTOP)
        first, second = submitted(server.client, "drained"), submitted(server.client, "drained")
        job_when(server.client, first, "running")
        for pid in (server.process.pid, fitter):  # As a service manager signals every process.
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: "Waiting for application shutdown" in server.log)
        os.kill(fitter, signal.SIGCONT)
        server.process.wait(60)
    with running_server(tmp_path, "--no-run-jobs") as server:
        jobs = [answer(server.client.get(f"/jobs/{job}")) for job in (first, second)]
        assert [(job["state"], job["attempts"]) for job in jobs] == [("succeeded", 1), ("queued", 0)]


def test_a_fit_that_outlasts_the_drain_gets_503(tmp_path):
    with running_server(tmp_path, drain_seconds=0) as server, pending_fit(server, ENDLESS_FIT) as fit:
        eventually(lambda: descendants(server.process.pid))
        server.process.terminate()
        assert read_problem(fit).code == "shutting_down"


def test_the_time_limit_stops_requests_and_jobs(tmp_path):
    with running_server(tmp_path, max_fit_seconds=0.5) as server:
        job = submitted(server.client, "slow", ENDLESS_FIT)
        assert "max_fit_seconds" in refusal(server.client.post("/fit", json=ENDLESS_FIT), 413, "limit_exceeded")
        assert "max_fit_seconds" in job_when(server.client, job, "failed", attempts=1)["error"]["detail"]
        assert descendants(server.process.pid) == []


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux only")
def test_a_fit_that_runs_out_of_memory_fails_alone_and_says_why(tmp_path):
    greedy = {"X": [[row] for row in range(40_000)], "y": [f"c{row % 900}" for row in range(40_000)], "folds": 0}
    # The neighbour is under the same limit, and takes about 220 MiB.
    with running_server(tmp_path, max_fit_process_bytes=400 * 2**20) as server:
        client = server.client
        job, neighbour = submitted(client, "greedy", greedy), submitted(client, "endless", ENDLESS_FIT)
        assert "more memory than the limit" in job_when(client, job, "failed", attempts=1)["error"]["detail"]
        assert fitted(client, "modest")["version"] == 1
        assert answer(client.delete(f"/jobs/{neighbour}"))["attempts"] == 1
