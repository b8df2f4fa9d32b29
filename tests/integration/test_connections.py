"""HTTP/1.1 on a raw socket."""

import json
import socket
from http.client import parse_headers

import pytest

BODY = json.dumps({"model": "iris", "X": [[5.1, 3.5, 1.4, 0.2]]}).encode()


def head(*headers, target="POST /predict HTTP/1.1", length=None):
    framing = [] if length is False else [f"Content-Length: {len(BODY) if length is None else length}"]
    return "\r\n".join([target, "Host: localhost", *framing, *headers, "", ""]).encode()


class Wire:
    def __init__(self, connection):
        self.send, self.file = connection.sendall, connection.makefile("rb")

    def answer(self, has_body=True):
        status, headers = int(self.file.readline().split()[1]), parse_headers(self.file)
        return status, headers, self.file.read(int(headers.get("content-length", 0)) * has_body)

    def predicts(self):
        status, _, content = self.answer()
        return status == 200 and json.loads(content)["predictions"] == ["setosa"]

    def still_works(self):
        self.send(head() + BODY)
        return self.predicts()

    def is_closed(self):
        return self.file.read() == b""


@pytest.fixture
def wire(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        made = Wire(connection)
        assert made.still_works()
        yield made
        made.file.close()


@pytest.mark.parametrize("cut", [5, len(head()) - 1, len(head()), len(head()) + 7])
def test_a_request_may_come_in_pieces(client, wire, cut):
    wire.send((head() + BODY)[:cut])
    client.get("/readyz")  # By its answer, the server has taken the first piece.
    wire.send((head() + BODY)[cut:])
    assert wire.predicts() and wire.still_works()


def test_requests_sent_without_waiting_are_answered_in_order(wire):
    slow = head("X-Request-Id: 0", target="GET /models HTTP/1.1", length=False)
    wire.send(slow + b"".join(head(f"X-Request-Id: {number}") + BODY for number in (1, 2, 3)))
    assert [wire.answer()[1]["x-request-id"] for _ in range(4)] == ["0", "1", "2", "3"]
    assert wire.still_works()


@pytest.mark.parametrize("at_once", [True, False])
def test_the_body_of_a_refused_request_is_not_taken_for_a_request(wire, at_once):
    body = head(target="GET /healthz HTTP/1.1", length=False)
    wire.send(head("Origin: https://elsewhere.example", length=len(body)))
    assert wire.answer()[0] == 403
    wire.send(body + (head() + BODY) * at_once)
    assert wire.predicts() if at_once else wire.still_works()


def test_each_request_has_its_own_length_and_headers(wire):
    for padding, headers in [(0, []), (700, []), (3, ["Accept: text/csv"]), (3, []), (2**20, [])]:
        wire.send(head(*headers, length=len(BODY) + padding) + BODY + b" " * padding)
        assert wire.answer()[2] == b"prediction\nsetosa\n" if headers else wire.predicts()


def test_another_header_that_ends_in_length_does_not_frame_the_body(wire):
    for claimed in (1, 2):
        wire.send(head(target=f"POST /predict HTTP/1.1\r\nX-Content-Length: {claimed}") + BODY)
        assert wire.predicts()


def test_a_chunked_body(wire):
    wire.send(head("Transfer-Encoding: chunked", length=False) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY))
    assert wire.predicts() and wire.still_works()


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_request_that_offers_http2_keeps_its_body(client, wire, is_chunked, is_late):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA")
    start = head(*offer, "Transfer-Encoding: chunked", length=False) if is_chunked else head(*offer)
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY) if is_chunked else BODY
    if is_late:
        wire.send(start)
        client.get("/readyz")  # By its answer, the server has taken the head.
    wire.send(body if is_late else start + body)
    assert wire.predicts() and wire.still_works()


def test_a_caller_who_expects_it_is_told_to_continue(wire):
    wire.send(head("Expect: 100-continue"))
    assert wire.answer()[0] == 100
    wire.send(BODY)
    assert wire.predicts()


def test_head_has_no_body(wire):
    wire.send(head(target="HEAD /healthz HTTP/1.1", length=False))
    assert wire.answer(has_body=False)[0] == 200 and wire.still_works()


def test_a_large_file_is_sent_whole(client, wire):
    path = "/static-offline-docs/swagger-ui-bundle.js"
    wire.send(head(target=f"GET {path} HTTP/1.1", length=False))
    assert wire.answer()[2] == client.get(path, headers={"connection": "close"}).content
    assert wire.still_works()


@pytest.mark.parametrize("start", [head("Connection: close"), head(target="POST /predict HTTP/1.0")])
def test_a_connection_closes_when_the_caller_asks(wire, start):
    wire.send(start + BODY)
    assert wire.predicts() and wire.is_closed()


@pytest.mark.parametrize(
    "start",
    [
        head("Content-Length: 3"),
        head("Transfer-Encoding: chunked"),
        head(length="1_0"),
        head(length=-1),
        head("No colon"),
        head(target="POST /prédict HTTP/1.1"),
        b"\x16\x03\x01\r\n\r\n",
    ],
)
def test_a_faulty_head_gets_400_and_ends_the_connection(wire, start):
    wire.send(start)
    assert wire.answer()[0] == 400 and wire.is_closed()


def test_an_idle_connection_is_closed(wire):
    assert wire.still_works() and wire.is_closed()
