"""Each limit, on a server that has them all set low."""

import gzip
import os
import select
import time
import zipfile
from contextlib import ExitStack

import pytest

from tests.integration.checks import LINE, answer, eventually, fitted, open_post, present, read_problem, refusal
from tests.server import running_server
from tests.service.tampering import members_of, sealed

MB = 2**20
LIMITS = {
    "max_fit_bytes": 3 * MB,
    "max_predict_bytes": 1000,
    "max_decompressed_bytes": 4 * MB,
    "max_predict_decompressed_bytes": 100_000,
    "max_artifact_bytes": MB,
    "max_json_depth": 5,
    "max_columns": 8,
    "max_levels": 6,
    "max_classes": 4,
    "max_bins": 12,
    "max_subgroups": 3,
    "max_fit_memory_bytes": 5 * MB,
    "fit_workers": 1,
    "max_waiting_fits": 1,
}


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    return tmp_path_factory.mktemp("limits") / "uploads"


@pytest.fixture(scope="module")
def server(uploads):
    for name, age in (("abandoned", 2 * 86400), ("recent", 0)):
        (uploads / name).mkdir(parents=True)
        os.utime(uploads / name, (time.time() - age,) * 2)
    with running_server(uploads.parent, **LIMITS) as server:
        fitted(server.client, "default")
        yield server


def spooled(uploads):
    return present(uploads, "*/*")


def table(columns=1, levels=2, classes=2):
    rows = range(120)
    return {
        "X": [[f"level {row % levels}"] + [row] * (columns - 1) for row in rows],
        "y": [f"c{row // 7 % classes}" for row in rows],
    }


SCORES = {"probabilities": [0.2, 0.7] * 4, "y": [0, 1, 1, 0] * 2}


@pytest.mark.parametrize(
    ("limit", "path", "body"),
    [
        ("max_columns", "/fit?model=sized", lambda size: table(columns=size)),
        ("max_levels", "/fit?model=sized", lambda size: table(levels=size)),
        ("max_classes", "/fit?model=sized", lambda size: table(classes=size)),
        ("max_bins", "/calibration", lambda size: SCORES | {"bins": size}),
        ("max_subgroups", "/calibration", lambda size: SCORES | {"by": [row % size for row in range(8)]}),
    ],
)
def test_a_count_may_reach_its_limit_but_not_pass_it(server, limit, path, body):
    assert server.client.post(path, json=body(LIMITS[limit])).is_success
    assert limit in refusal(server.client.post(path, json=body(LIMITS[limit] + 1)), 413, "limit_exceeded")


@pytest.mark.parametrize(
    ("limit", "body"),
    [
        ("max_decompressed_bytes", {"content": gzip.compress(b"a,y\n" + b"1,2\n" * 2 * MB)}),
        ("max_json_depth", {"content": '{"X": [[[[[[1]]]]]]}'}),
        ("max_fit_memory_bytes", {"json": table(columns=8) | {"hidden_units": 1024}}),
    ],
)
def test_a_small_body_that_asks_for_much_is_refused(server, limit, body):
    assert limit in refusal(server.client.post("/fit", **body), 413, "limit_exceeded")


def test_a_prediction_may_unpack_to_less_than_a_fit(server):
    body = gzip.compress(b"x0\n" + b"1\n" * 60_000)
    assert "max_predict_decompressed_bytes" in refusal(
        server.client.post("/predict", content=body), 413, "limit_exceeded"
    )


@pytest.mark.parametrize(
    "text",
    [b'{"X":[' + b"[1]," * 20_000 + b"[1]]}", b"[1]\n" * 20_000, b"x0,b\n" + b"1,1\n" * 20_000],
    ids=["JSON", "JSON Lines", "CSV"],
)
def test_a_prediction_whose_values_cannot_fit_is_refused_though_its_text_does(server, text):
    response = server.client.post("/predict", content=gzip.compress(text))
    assert "max_predict_decompressed_bytes" in refusal(response, 413, "limit_exceeded")


def test_an_artifact_that_unpacks_to_too_much_is_refused(server):
    members = members_of(server.client.get("/models/default/artifact").content)
    bomb = sealed(members | {"report.json": b" " * 2 * MB}, zipfile.ZIP_DEFLATED)
    assert "max_artifact_bytes" in refusal(
        server.client.post("/models/bomb/artifact", content=bomb), 413, "limit_exceeded"
    )


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("path", "limit"), [("/predict", "max_predict_bytes"), ("/fit", "max_fit_bytes")])
def test_a_body_may_reach_its_limit_but_not_pass_it(server, uploads, path, limit, chunked):
    def post(size):
        content = b'{"X": [[1], [2], [3]], "y": [2, 4, 6]}'.ljust(size)
        return server.client.post(path, content=iter([content[:500], content[500:]]) if chunked else content)

    assert post(LIMITS[limit]).is_success
    assert limit in refusal(post(LIMITS[limit] + 1), 413, "limit_exceeded")
    assert spooled(uploads) == []


def test_a_declared_size_is_refused_before_the_body_is_sent(server):
    with open_post(server, "/fit", 10**12) as connection:
        assert "max_fit_bytes" in read_problem(connection).detail


def test_a_large_upload_goes_to_disk_and_is_removed_when_its_sender_leaves(server, uploads):
    with open_post(server, "/fit", 3 * MB, b" " * 2 * MB):
        eventually(lambda: spooled(uploads))
    eventually(lambda: not spooled(uploads))


def test_uploads_that_a_killed_server_left_are_removed_at_the_next_start(server, uploads):
    assert ((uploads / "abandoned").exists(), (uploads / "recent").exists()) == (False, True)


def test_fits_past_the_queue_get_503_until_there_is_room(server, uploads):
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(open_post(server, "/fit", 3 * MB, b" " * 2 * MB))
        eventually(lambda: len(spooled(uploads)) == 2)
        response = server.client.post("/fit", json=LINE)
        assert "max_waiting_fits" in refusal(response, 503, "busy")
        assert int(response.headers["retry-after"]) > 0
        answer(server.client.post("/predict", json={"X": [[1]]}))
    eventually(lambda: server.client.post("/fit", json=LINE).status_code == 201)
    eventually(lambda: not spooled(uploads))


@pytest.mark.parametrize(("limit", "trickle"), [("max_upload_pause_seconds", b""), ("max_upload_seconds", b" ")])
def test_an_upload_that_stalls_or_trickles_gets_408(tmp_path, limit, trickle):
    with running_server(tmp_path, **{limit: 0.5}) as server, open_post(server, "/fit", 1000, b"{") as connection:
        while not select.select([connection], [], [], 0.1)[0]:
            connection.sendall(trickle)
        problem = read_problem(connection)
        assert (problem.status, problem.code) == (408, "upload_too_slow") and limit in problem.detail
        assert trickle or connection.recv(1) == b""
