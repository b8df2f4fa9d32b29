"""What the tests of a live server share."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPResponse

from betahat.api.schemas.resources import Problem
from tests.processes import NEW_INTERPRETER

LINE = {"X": [[1], [2], [3]], "y": [2, 4, 6]}
ENDLESS_FIT = {
    "X": [[(row * step) % 101 for step in range(1, 21)] for row in range(3000)],
    "y": [row * row % 7 for row in range(3000)],
    "hidden_units": 512,
    "folds": 400,
}
"""Hours of work, for tests that need a fit to be under way."""


def answer(response, status=200):
    assert response.status_code == status, response.text[:2000]
    return response.json()


def fitted(client, model, body=LINE, **options):
    return answer(client.post("/fit", json={"model": model, **body, **options}), 201)


def refusal(response, status, code):
    """The detail of a problem report, which must have this status and code."""
    report = Problem.model_validate(answer(response, status))
    assert (response.headers["content-type"], report.status, report.code) == ("application/problem+json", status, code)
    return report.detail


def warning_codes(document):
    return [warning["code"] for warning in document["warnings"]]


def betahat(*arguments, **run):
    command = [*NEW_INTERPRETER, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **run)


def eventually(condition):
    """The first true value of `condition`. The deadline only keeps a failure from hanging."""
    deadline, pause = time.monotonic() + 60, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
        pause = min(1.25 * pause, 0.15)  # Asking takes processor time from what is waited for.
    return value


def present(folder, pattern, where=lambda path: True):
    """The paths that match, in a folder that another process is changing. If one goes meanwhile, it looks again."""
    while True:
        with suppress(FileNotFoundError):
            return [path for path in folder.glob(pattern) if where(path)]


def _living():
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=True)
    rows = map(str.split, listing.stdout.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(pid, living=None):
    living = living or _living()
    children = [child for child, parent in living.items() if parent == pid]
    return children + [each for child in children for each in descendants(child, living)]


def have_ended(pids):
    return _living().keys().isdisjoint(pids)


@contextmanager
def open_post(server, path, length, start=b""):
    """A POST whose body the test sends itself, and can leave unfinished."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode() + start)
        yield connection


def pending_fit(server, body):
    content = json.dumps(body).encode()
    return open_post(server, "/fit", len(content), content)


def read_problem(connection):
    response = HTTPResponse(connection)
    response.begin()
    return Problem.model_validate_json(response.read())


ASYNC = {"prefer": "respond-async"}


def submitted(client, model, body=LINE, **headers):
    """The id of a new job that fits."""
    return answer(client.post("/fit", json={"model": model, **body}, headers=ASYNC | headers), 202)["id"]


def job_when(client, job, *states, **fields):
    """The job, once it is in one of these states and has these fields."""

    def reached():
        found = answer(client.get(f"/jobs/{job}"))
        is_there = found["state"] in states and found.items() >= fields.items()
        assert is_there or found["finished_at"] is None, found
        return is_there and found

    return eventually(reached)
