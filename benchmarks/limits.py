"""Try each limit at its default, under a cap on memory and time, and show how cost grows with size.

    python -m benchmarks.limits [--rows 100000] [--only max_connections ...]

Linux only. A request's memory is how far the server's processes grew at their peak,
and its time is their processor time, which other work on the machine disturbs less than the clock.
"""

import argparse
import gzip
import io
import json
import resource
import select
import socket
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from tests.integration.checks import ENDLESS_FIT, open_post, read_problem
from tests.server import running_server

MIB = 2**20
MEMORY_CAP = 2048 * MIB
SECONDS_CAP = 60


def processes(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


def memory_of(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def processor_seconds(server):
    """Those of its children that have ended count too."""
    return sum(sum(process.cpu_times()[:4]) for process in processes(server))


def measured(server, action):
    """What the action returns, its processor seconds, and the MiB by which the server and all its processes grew."""
    for process in processes(server):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    before, seconds = {process.pid: memory_of(process) for process in processes(server)}, processor_seconds(server)
    peaks = dict(before)

    def weigh():
        for process in processes(server):
            with suppress(OSError, IndexError):  # It has just been killed.
                peaks[process.pid] = memory_of(process)

    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(action)
        while wait([work], 0.02).not_done:  # A child that is killed takes its peak with it.
            weigh()
    weigh()
    growth = {pid: max(peak - before.get(pid, 0), 0) for pid, peak in peaks.items()}
    return work.result(), processor_seconds(server) - seconds, growth[server.process.pid], sum(growth.values())


@contextmanager
def capped_server(**settings):
    """Warm, and with the caps on each of its processes."""
    with tempfile.TemporaryDirectory() as folder, running_server(folder, **settings) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
        for path in ("/fit?target=y", "/predict"):
            server.client.post(path, content=csv(10_000)).raise_for_status()
        server.client.post("/fit?model=many&folds=0&penalty=1", json=labelled(900, 2, 300)).raise_for_status()
        yield server


def csv(rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((10_000, 20)).round(4)
    y = X[:, 0] + random.logistic(size=len(X)) > 0
    np.savetxt(block := io.BytesIO(), np.column_stack([X, y]), "%g", ",")
    return ",".join([*(f"x{n}" for n in range(20)), "y\n"]).encode() + block.getvalue() * (rows // len(X))


def posting(path, body):
    def send(server):
        content = body()
        response = server.client.post(path, content=json.dumps(content) if isinstance(content, dict) else content)
        return response.status_code, response.text

    return send


def spaces(mebibytes):
    return (b" " * MIB for _ in range(mebibytes))


def zip_bomb():
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a", "w") as member,
    ):
        member.writelines(spaces(513))
    return buffer.getvalue()


def crowding(server):
    with ExitStack() as stack:
        uploads = [stack.enter_context(open_post(server, "/fit", 2 * MIB, b"{")) for _ in range(67)]
        problem = read_problem(select.select(uploads, [], [])[0][0])
    return problem.status, problem.detail


def stalling(server):
    with open_post(server, "/predict", 100, b"{") as connection:
        problem = read_problem(connection)
    return problem.status, problem.detail


def connect(server, start=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=SECONDS_CAP)
    connection.sendall(start)
    return connection


def silence(server):
    """1,100 silent sockets, and then a caller who needs the database."""
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(server)) for _ in range(1100)]
        with connect(server, b"GET /readyz HTTP/1.0\r\n\r\n") as caller:
            status = int(caller.recv(100).split()[1])
        silent[0].settimeout(1)
        return status if silent[0].recv(1) == b"" else "still open", None


def unfinished_head(start):
    def send(server):
        with connect(server, b"GET /healthz HTTP/1.1\r\n" + start) as connection:
            reply = connection.recv(100)
        return int(reply.split()[1]) if reply else "closed", None

    return send


def many_classes(rows):
    return b'{"model":"many","X":[' + b",".join([b'["v1"]'] * rows) + b"]}"


def large_answer(server):
    with server.client.stream("POST", "/predict_proba", content=many_classes(50_000)) as response:
        size = sum(map(len, response.iter_raw()))
    return response.status_code if size > 250 * MIB else f"{response.status_code}, in {size} bytes", None


def never_reading(server):
    with open_post(server, "/predict_proba", len(body := many_classes(20_000)), body) as connection:
        select.select([connection], [], [])
        with suppress(ConnectionError):
            for _ in range(SECONDS_CAP):
                time.sleep(1)
                connection.sendall(b"G")
            return "still open", None
    return "closed", None


def hanging_up(server):
    """Several seconds of work, with nobody to wait for it."""
    before = set(processes(server))
    with open_post(server, "/predict_proba", len(body := many_classes(100_000)), body):
        time.sleep(0.5)
    time.sleep(5)
    return "stopped" if before - set(processes(server)) else "ran on", None


def labelled(rows, levels, classes):
    return {"X": [[f"v{row % levels}"] for row in range(rows)], "y": [f"c{row % classes}" for row in range(rows)]}


SCORES = {"probabilities": [0.5] * 10_000, "y": [0, 1] * 5000}
CASES = [
    ("max_fit_bytes", "1 GiB + 1 MiB, chunked", posting("/fit", lambda: spaces(1025))),
    ("max_predict_bytes", "129 MiB, chunked", posting("/predict", lambda: spaces(129))),
    ("max_decompressed_bytes", "10 GiB in gzip", posting("/fit", lambda: gzip.compress(b"1\n" * 8 * MIB) * 640)),
    (
        "max_predict_decompressed_bytes",
        "1 GiB in gzip",
        posting("/predict", lambda: gzip.compress(b"1\n" * 8 * MIB) * 64),
    ),
    ("max_artifact_bytes", "513 MiB in a zip", posting("/models/a/artifact", zip_bomb)),
    ("max_json_depth", "10 million brackets", posting("/predict", lambda: b'{"X":' + b"[" * 10**7)),
    ("max_columns", "a million columns", posting("/fit", lambda: (b"1," * 10**6 + b"1\n") * 3)),
    ("max_levels", "200,000 levels", posting("/fit?categorical=x0", lambda: labelled(400_000, 200_000, 2))),
    ("max_classes", "100,000 classes", posting("/fit", lambda: labelled(400_000, 2, 100_000))),
    ("max_bins", "a billion bins", posting("/calibration", lambda: SCORES | {"bins": 10**9})),
    ("max_subgroups", "10,000 groups", posting("/calibration", lambda: SCORES | {"by": list(range(10_000))})),
    ("max_fit_memory_bytes", "400,000 rows, 1,000 classes", posting("/fit", lambda: labelled(400_000, 2, 1000))),
    ("max_waiting_fits", "67 uploads at once", crowding),
    ("max_upload_pause_seconds", "a stall", stalling),
    (
        "max_predict_decompressed_bytes",
        "97 million rows of JSON in 0.4 MiB of gzip",
        posting("/predict", lambda: gzip.compress(b'{"X":[') + gzip.compress(b"[1]," * 10**6) * 97),
    ),
]
UNNAMED_CASES = [
    ("max_connections", "1,100 silent sockets, then a request", silence, 200),
    ("max_header_seconds", "half a head", unfinished_head(b"Host: l"), "closed"),
    ("headers", "one of 20 KiB", unfinished_head(b"X: " + b"a" * 20 * 1024), 400),
    ("answers", "50,000 rows, 300 classes", large_answer, 200),
    ("max_upload_pause_seconds", "20,000 such rows, never read", never_reading, "closed"),
    ("hang-ups", "100,000 such rows, and the caller leaves", hanging_up, "stopped"),
]
"""Those with no problem report to name the limit, each with the outcome that it should have."""
LOWERED_CASES = [
    ("max_upload_seconds", "a stall, with the limit at 3 s", stalling, 3),
    ("max_fit_seconds", "hours of work, with the limit at 3 s", posting("/fit", lambda: ENDLESS_FIT), 3),
    (
        "max_predict_seconds",
        "100,000 rows, 300 classes, with the limit at 1 s",
        posting("/predict_proba", lambda: many_classes(100_000)),
        1,
    ),
    (
        "max_fit_process_bytes",
        "40,000 rows, 900 classes, with the limit at 512 MiB",
        posting("/fit?folds=0", lambda: labelled(40_000, 7, 900)),
        512 * MIB,
    ),
    (
        "max_predict_process_bytes",
        "100,000 rows, 300 classes, with the limit at 512 MiB",
        posting("/predict_proba", lambda: many_classes(100_000)),
        512 * MIB,
    ),
]
"""Those whose defaults lie beyond the caps, each with the value at which it is tried."""


def holds(server, limit, about, send, expected=None):
    start = time.monotonic()
    (status, text), seconds, own_memory, memory = measured(server, lambda: send(server))
    is_right = (limit in text if expected is None else status == expected) and time.monotonic() - start < SECONDS_CAP
    outcome = status if is_right else f"WRONG: {status} {(text or '')[:200]}"
    name = f"`{limit}`" if limit.startswith("max_") else limit
    print(f"| {name} | {about} | {outcome} | {seconds:.2f} | {memory:.0f} | {own_memory:.0f} |", flush=True)
    return is_right and server.client.get("/readyz").is_success


def try_limits(only):
    print("| limit | request | status | CPU, s | memory, MiB | of that, the server's |\n|---|---|--:|--:|--:|--:|")
    with capped_server() as server:
        results = [holds(server, *case) for case in CASES + UNNAMED_CASES if not only or case[0] in only]
    for limit, about, send, value in LOWERED_CASES:
        if not only or limit in only:
            with capped_server(**{limit: value}) as server:
                results.append(holds(server, limit, about, send))
    return all(results)


def show_growth(rows):
    print("\n| request | rows | CSV, MiB | CPU, s | memory, MiB |\n|---|--:|--:|--:|--:|")
    for count in (rows, 10 * rows):
        content = csv(count)
        with capped_server(max_predict_bytes=len(content)) as server:
            for path in ("/fit?target=y&penalty=0&folds=5", "/predict_proba"):
                response, seconds, _, memory = measured(server, partial(server.client.post, path, content=content))
                response.raise_for_status()
                print(f"| `{path}` | {count:,} | {len(content) / MIB:.0f} | {seconds:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the usual size, a multiple of 10,000")
    parser.add_argument("--only", nargs="+", metavar="LIMIT", help="try just these, named as in the first column")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    all_held = try_limits(arguments.only)
    if not arguments.only:
        show_growth(arguments.rows)
    sys.exit(not all_held)
