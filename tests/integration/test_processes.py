"""What survives when a process is killed, a file is damaged or there are several workers."""

import os
import select
import signal
import sqlite3
from contextlib import ExitStack, closing

from tests.integration.checks import (
    ENDLESS_FIT,
    answer,
    descendants,
    eventually,
    fitted,
    have_ended,
    pending_fit,
    read_problem,
    refusal,
)
from tests.processes import NEW_INTERPRETER
from tests.server import client_of, running_server
from tests.service.kinds import KINDS, ROWS


def test_a_model_survives_kill_9_bit_for_bit_and_no_child_does(tmp_path):
    request = {"model": "kept", "rows": ROWS, "explain": True, "coverage": 0.9}
    with running_server(tmp_path, fit_workers=2) as server, pending_fit(server, ENDLESS_FIT):
        eventually(lambda: descendants(server.process.pid))
        report = fitted(server.client, "kept", KINDS["logit_norm"][1])
        before = answer(server.client.post("/predict_proba", json=request))
        children = descendants(server.process.pid)
        assert len(children) == 2  # One is idle, and one in the middle of a fit.
        server.process.kill()
        eventually(lambda: have_ended(children))
    with running_server(tmp_path) as server:
        assert answer(server.client.post("/predict_proba", json=request)) == before
        assert answer(server.client.get("/models/kept")) == report
        assert answer(server.client.get("/models"))["total"] == 1


def test_a_fit_holds_up_nothing_else_and_its_death_harms_nothing_else(tmp_path):
    with running_server(tmp_path, fit_workers=1) as server:
        client = server.client
        fitted(client, "line")
        [fitter] = descendants(server.process.pid)
        with pending_fit(server, ENDLESS_FIT) as fit:
            answer(client.post("/predict?model=line", json={"X": [[1]]}))
            answer(client.post("/predict?model=line", content="x0\n1\n"))
            answer(client.get("/readyz"))
            assert select.select([fit], [], [], 0)[0] == []
            os.kill(fitter, signal.SIGKILL)
            lost = read_problem(fit)
        assert (lost.status, lost.code) == (503, "worker_lost")
        assert fitted(client, "line")["version"] == 2


def test_a_fit_ends_when_its_caller_hangs_up(tmp_path):
    with running_server(tmp_path, fit_workers=1) as server:
        with pending_fit(server, ENDLESS_FIT):
            fitter = eventually(lambda: descendants(server.process.pid))
        eventually(lambda: have_ended(fitter))
        assert fitted(server.client, "default")["version"] == 1


def test_a_damaged_artifact_harms_that_version_alone(tmp_path):
    with running_server(tmp_path) as server:
        client = server.client
        fitted(client, "hurt"), fitted(client, "hurt"), fitted(client, "other")
        with closing(sqlite3.connect(tmp_path / "betahat.db")) as database, database:
            database.execute("UPDATE model_versions SET artifact = substr(artifact, 2) WHERE version = 2")
        for response in (
            client.post("/predict?model=hurt", json={"X": [[1]]}),
            client.get("/models/hurt"),
            client.get("/models/hurt/artifact"),
        ):
            assert "hurt:2" in refusal(response, 409, "artifact_damaged")
        for reference in ("hurt:1", "other"):
            answer(client.post("/predict", json={"model": reference, "X": [[1]]}))
        assert answer(client.get("/models"))["total"] == 2
        assert client.delete("/models/hurt:2").status_code == 204
        assert answer(client.get("/models/hurt"))["version"] == 1


def test_workers_see_each_others_changes_at_once_and_end_with_their_supervisor(tmp_path):
    with running_server(tmp_path, "--workers", "2", command=NEW_INTERPRETER) as server, ExitStack() as stack:
        eventually(lambda: server.log.count("Application startup complete") == 2)
        # Each client has a connection of its own, which either worker may take.
        clients = [stack.enter_context(client_of(server.port)) for _ in range(12)]

        def versions():
            return {each.post("/predict", json={"X": [[1]]}).json().get("version") for each in clients}

        assert versions() == {None}
        for version in (1, 2):
            fitted(server.client, "default")
            assert versions() == {version}
        server.client.delete("/models/default:2")
        assert versions() == {1}
        server.client.delete("/models/default")
        assert versions() == {None}

        family = descendants(server.process.pid)
        server.process.kill()
        eventually(lambda: have_ended(family))
