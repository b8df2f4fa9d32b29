"""The client by itself, on a transport that plays the server."""

import email.utils
import inspect
import pickle
import re
import subprocess
import sys
import time
import typing

import httpx
import numpy as np
import pytest
from starlette.routing import compile_path

import betahat
from betahat.api.schemas import calibration, models, resources
from betahat.client import answers, bodies, session
from betahat_models.options import LISTABLE_ROLES
from tests.server import ROOT
from tests.service.routes import EVERY_ROUTE

ROWS = [[1.0]]
BUSY = {"status": 503, "title": "Service Unavailable", "detail": "too many fits", "code": "busy"}
DONE = {"id": "j", "state": "succeeded", "progress": 1, "stage": None, "error": None, "result": {"version": 1}}
METHODS = [name for name in vars(betahat.Client) if not name.startswith("_") and name != "close"]


class Played(httpx.BaseTransport):
    """Gives its answers in turn, and then the last again."""

    def __init__(self, *replies):
        self.replies, self.requests, self.bodies = list(replies), [], []
        self.client = betahat.Client("http://localhost", "secret", transport=self)

    def handle_request(self, request):
        self.bodies.append(b"".join(request.stream))
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)


def ok(document=DONE, status=200):
    return httpx.Response(status, json=document)


def busy(status=503, after="0"):
    return httpx.Response(status, json=BUSY | {"status": status}, headers={"retry-after": after})


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(session, "_wait", lambda seconds, _progress: taken.append(seconds))
    return taken


def test_every_route_has_a_method_and_every_method_a_route(tmp_path):
    played = Played(ok())
    given = {"data": ROWS, "equation": {}, "file": b"zip", "version": 1, "path": tmp_path / "rows.csv"}
    for name in set(METHODS) - {"import_estimator", "predict_table", "v2"}:
        method = getattr(played.client, name)
        places = [
            each for each in inspect.signature(method).parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        method(*(given.get(each.name, "a") for each in places if each.default is each.empty or each.name == "data"))
    played.client.calibration(model="a")
    played.client.plot("a", "roc")
    for route in (route for route in EVERY_ROUTE if route.path.startswith("/v2")):
        played.client.v2(
            route.path.removeprefix("/v2").format(ref="a", version=1), {} if route.method == "POST" else None
        )

    def route_of(request):
        fitting = (each for each in EVERY_ROUTE if compile_path(each.path)[0].match(request.url.path))
        return next((f"{each.method} {each.path}" for each in fitting if each.method == request.method), request)

    assert set(map(route_of, played.requests)) == {f"{route.method} {route.path}" for route in EVERY_ROUTE}


def test_the_manual_lists_just_the_public_names():
    page = (ROOT / "docs/client.md").read_text(encoding="utf-8")
    table = page[page.index("| method |") : page.index("### Data")]
    assert set(re.findall(r"`(\w+)\(", table)) == set(METHODS)
    assert [name for name in betahat.__all__ if f"`{name}`" not in page or not getattr(betahat, name)] == []


@pytest.mark.parametrize("name", [name for name, kind in vars(answers).items() if typing.is_typeddict(kind)])
def test_the_types_of_answers_have_the_fields_of_their_schemas(name):
    schema = {**vars(calibration), **vars(resources), **vars(models)}[name]
    assert set(typing.get_type_hints(getattr(answers, name))) == set(schema.model_fields)


def test_the_client_imports_no_server_code_and_the_server_no_client():
    def loaded(code):
        run = subprocess.run([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True)
        assert run.returncode == 0, run.stderr
        return set(run.stdout.decode().split())

    modules = loaded("import betahat; betahat.Client('localhost:1')")
    assert {name.split(".")[1] for name in modules if name.startswith("betahat.")} == {"client"}
    assert modules.isdisjoint({"betahat_models", "numpy", "pyarrow", "pydantic", "sqlalchemy", "starlette"})
    assert loaded("import betahat.cli.admin, betahat.app").isdisjoint(
        {"betahat.client", "httpx", "joblib", "onnx", "rich"}
    )


SAFE = {
    "read": lambda client: client.models(),
    "evaluate": lambda client: client.evaluate(ROWS, [1]),
    "predict": lambda client: client.predict(ROWS),
    "recorded under a key": lambda client: client.predict(ROWS, record=True, idempotency_key="mine"),
    "fit": lambda client: client.fit(ROOT / "examples/iris.csv", target="species"),
}
UNSAFE = {
    "recorded": lambda client: client.predict_proba(ROWS, record=True),
    "outcomes": lambda client: client.outcomes(ids=["a"], y=[1]),
    "delete": lambda client: client.delete_model("a@latest"),
    "alias": lambda client: client.set_alias("a", "production", 2),
    "rollback": lambda client: client.roll_back_alias("a", "production"),
    "upload": lambda client: client.create_dataset(ROWS),
    "part": lambda client: client.extend_dataset("a", ROWS),
}


@pytest.mark.parametrize("call", SAFE)
def test_what_is_safe_is_sent_again_just_as_it_was(call, pauses):
    played = Played(httpx.ReadError("reset"), busy(after="7"), httpx.Response(502, text="<html>"), ok())
    assert SAFE[call](played.client) == DONE
    assert len(played.bodies) == 4 and len(set(played.bodies)) == 1 and pauses[0] < pauses[2] < pauses[1] == 7
    [key] = {request.headers.get("idempotency-key") for request in played.requests}
    assert bool(key) == (call not in ("read", "evaluate"))


@pytest.mark.parametrize("call", UNSAFE)
def test_what_is_not_safe_is_sent_again_only_if_it_never_arrived(call, pauses):
    for failure in (httpx.ReadTimeout("slow"), busy()):
        played = Played(failure, ok())
        with pytest.raises(betahat.ClientError):
            UNSAFE[call](played.client)
        assert len(played.requests) == 1
    played = Played(httpx.ConnectError("refused"), busy(429), ok())
    UNSAFE[call](played.client)
    assert len(played.requests) == 3


def test_retries_end_and_a_date_or_a_long_wait_is_honoured(pauses):
    played = Played(busy(after=email.utils.formatdate(time.time() + 60, usegmt=True)))
    with pytest.raises(betahat.ServiceError, match="too many fits"):
        played.client.models()
    assert len(played.requests) == 4 and all(30 < pause <= 60 for pause in pauses)
    for reply in (busy(after="3600"), busy(422), busy(500)):
        played = Played(reply)
        with pytest.raises(betahat.ServiceError):
            played.client.models()
        assert len(played.requests) == 1


@pytest.mark.parametrize("status", [200, 302, 404])
def test_a_page_from_something_else_is_an_error_that_can_cross_processes(status):
    with pytest.raises(betahat.ServiceError, match="Please log in") as raised:
        Played(httpx.Response(status, text="<p>Please log in</p>")).client.models()
    assert pickle.loads(pickle.dumps(raised.value)).problem == raised.value.problem
    assert (raised.value.status, raised.value.code) == (status, "unexpected_answer")


def test_a_job_that_can_no_longer_be_watched_is_named_and_left_running(pauses):
    played = Played(ok(DONE | {"state": "running"}, 202), httpx.ConnectError("refused"))
    with pytest.raises(betahat.UnreachableError, match="the job j may still be running"):
        played.client.fit(ROWS, [1])
    assert "DELETE" not in [request.method for request in played.requests]


def test_giving_up_before_the_answer_has_come_still_cancels_the_job():
    class Slow(Played):
        def handle_request(self, request):
            response = super().handle_request(request)
            while not interrupted:
                time.sleep(0.01)
            return response

    def interrupt(_share, _stage):
        if played.requests:
            interrupted.append(True)
            raise KeyboardInterrupt

    interrupted, played = [], Slow(ok(DONE | {"state": "queued"}, 202))
    with pytest.raises(KeyboardInterrupt, match="the job j was cancelled"):
        played.client.fit(ROWS, [1], progress=interrupt)
    assert (played.requests[-1].method, played.requests[-1].url.path) == ("DELETE", "/jobs/j")


@pytest.mark.parametrize("alias", ["", "..", "a/rollback"])
def test_a_name_cannot_lead_to_another_route(alias):
    played = Played(ok())
    with pytest.raises(ValueError, match="cannot be a name"):
        played.client.delete_alias("churn", alias)
    played.client.delete_model("churn?x#y")
    assert [request.url.raw_path for request in played.requests] == [b"/models/churn%3Fx%23y"]


@pytest.mark.parametrize(
    ("data", "y", "words"),
    [
        ([{"age": 1.0}, {"age": -np.inf}], None, r"rows\[1\] age is infinite"),
        ([[1.0], [2.0]], np.array([1, np.inf], dtype="f4"), r"y\[1\] is infinite"),
        ([[2**70]], None, "64-bit"),
        ([[1j]], None, "a complex cannot be sent"),
        ({"a": [1, 2], "b": [1]}, None, "one length"),
        ("README.md", [1], "let target name"),
    ],
)
def test_what_would_arrive_as_something_else_is_not_sent(data, y, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Played(ok()).client.fit(data, y)


def test_a_secret_is_in_no_message():
    assert "hunter2" not in repr(betahat.Client("http://me:hunter2@localhost:1", "hunter2"))
    for url, key in (("localhost:1", "hunter2\nx"), ("ftp://me:hunter2@localhost", None)):
        with pytest.raises(ValueError, match=r"must be like|has a character") as raised:
            betahat.Client(url, key)
        assert "hunter2" not in str(raised.value)


def test_the_client_knows_every_option_that_may_list_a_value_for_each_row():
    assert {*bodies.LISTABLE_ROLES, "ids"} == LISTABLE_ROLES
