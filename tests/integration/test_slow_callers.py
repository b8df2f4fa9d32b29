"""Callers that are silent, slow, deaf or too many."""

import resource
import select
import socket
import sys
from contextlib import ExitStack, suppress

import pytest

from tests.integration.checks import ENDLESS_FIT, answer, descendants, eventually, fitted, pending_fit, refusal
from tests.processes import NEW_INTERPRETER
from tests.server import running_server

HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
LARGE_FILE = b"GET /static-offline-docs/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("data"), max_header_seconds=1, max_upload_pause_seconds=2) as server:
        yield server


def connect(server, start=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    connection.sendall(start)
    return connection


def rest_of(connection):
    """What arrives until the server ends the connection."""
    content = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(2**20):
            content += chunk
    return content


def with_file_limit(option):
    return ("sh", "-c", f'ulimit {option} && exec "$0" "$@"', *NEW_INTERPRETER)


def test_a_connection_that_never_speaks_is_closed(server):
    with connect(server) as connection:
        assert rest_of(connection) == b""


@pytest.mark.parametrize(
    "start",
    [
        HEAD,
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n" + HEAD,
        b"POST /nowhere" + HEAD[13:] + b"Content-Length: 9999\r\n\r\n",
    ],
    ids=["first head", "later head", "body of a refused request"],
)
def test_a_trickle_does_not_keep_a_connection_open(server, start):
    with connect(server, start) as connection, pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(200):
            connection.sendall(b"x")
            select.select([], [], [], 0.1)


def test_work_may_take_longer_than_a_head(server):
    with pending_fit(server, ENDLESS_FIT) as waiting, connect(server) as silent:
        assert rest_of(silent) == b""
        assert select.select([waiting], [], [], 1.5)[0] == []


@pytest.mark.parametrize(
    "headers",
    [b"X: " + b"a" * 20_000, b"X: %b\r\n" % (b"a" * 4000) * 20, b"X: a\r\n" * 101 + b"\r\n"],
    ids=["line", "bytes", "count"],
)
def test_a_head_that_is_too_large_is_refused_before_it_ends(server, headers):
    with connect(server, HEAD + headers) as connection:
        assert rest_of(connection).startswith(b"HTTP/1.1 400")


def test_a_caller_that_never_reads_is_cut_off(server):
    with connect(server, LARGE_FILE * 40) as connection:

        def is_cut_off():
            try:
                connection.sendall(b"G")
            except ConnectionError:
                return True

        eventually(is_cut_off)
    assert "Traceback" not in server.log


def test_a_caller_that_reads_slowly_gets_everything(server):
    size = len(server.client.get("/static-offline-docs/swagger-ui-bundle.js").content)
    with connect(server, LARGE_FILE * 12) as connection, connection.makefile("rb") as file:
        for _ in range(12):
            select.select([], [], [], 0.3)
            assert len(file.read(size)) == size


def test_an_offer_of_http2_leaves_no_warning_in_the_log(server):
    answer(server.client.get("/healthz", headers={"connection": "upgrade", "upgrade": "h2c"}))
    assert "upgrade" not in server.log.lower() and "WebSocket" not in server.log


@pytest.mark.parametrize("start", [b"", HEAD + b"Content-Length: 9\r\n\r\n{"], ids=["silent", "stalled in the body"])
def test_more_sockets_than_the_server_has_files_lock_nobody_out(tmp_path, start):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with running_server(tmp_path, command=with_file_limit("-n 1024"), max_header_seconds=600) as server:
        with ExitStack() as stack:
            for _ in range(1100):
                stack.enter_context(connect(server, start))
            with connect(server, b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n") as connection:
                assert rest_of(connection).startswith(b"HTTP/1.1 200")
            assert fitted(server.client, "crowded")["version"] == 1
        assert "Traceback" not in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells another process's limits")
def test_the_soft_limit_on_files_is_raised(tmp_path):
    with running_server(tmp_path, command=with_file_limit("-Sn 256")) as server:
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] > 1000


def test_where_every_connection_has_work_under_way_the_next_gets_503(tmp_path):
    with running_server(tmp_path, max_connections=1) as server:
        with pending_fit(server, ENDLESS_FIT) as waiting:
            eventually(lambda: descendants(server.process.pid))
            assert "max_connections" in refusal(server.client.get("/models"), 503, "busy")
            assert select.select([waiting], [], [], 0)[0] == []
        eventually(lambda: server.client.get("/models").is_success)
