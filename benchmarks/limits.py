"""Try each limit at its default, under a cap on memory and time, and show how cost grows with size.

    python -m benchmarks.limits [--rows 100000]

Linux only. A request's memory is how far the server's processes grew at their peak,
and its time is their processor time, which other work on the machine disturbs less than the clock.
"""

import argparse
import gzip
import io
import json
import resource
import select
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from tests.integration.checks import open_post, read_problem
from tests.server import running_server

MIB = 2**20
MEMORY_CAP = 2048 * MIB
SECONDS_CAP = 60


def cost(server, reset_peaks=False):
    parent = psutil.Process(server.process.pid)
    seconds = kibibytes = 0
    for process in (parent, *parent.children(recursive=True)):
        if reset_peaks:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        seconds += sum(process.cpu_times()[:2])
        kibibytes += int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    return np.array([seconds, kibibytes / 1024])


@contextmanager
def capped_server(**settings):
    """Warm, and with the caps on each of its processes."""
    with tempfile.TemporaryDirectory() as folder, running_server(folder, **settings) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
        for path in ("/fit?target=y", "/predict"):
            server.client.post(path, content=csv(10_000)).raise_for_status()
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
]


def holds(server, limit, about, send):
    before, start = cost(server, reset_peaks=True), time.monotonic()
    status, text = send(server)
    seconds, memory = (cost(server) - before).clip(min=0)
    named = limit in text and time.monotonic() - start < SECONDS_CAP
    print(f"| `{limit}` | {about} | {status if named else text[:200]} | {seconds:.2f} | {memory:.0f} |", flush=True)
    return named and server.client.get("/readyz").is_success


def try_limits():
    print("| limit | request | status | CPU, s | memory, MiB |\n|---|---|--:|--:|--:|")
    with capped_server() as server:
        results = [holds(server, *case) for case in CASES]
    with capped_server(max_upload_seconds=3) as server:
        results.append(holds(server, "max_upload_seconds", "a stall, with the limit at 3 s", stalling))
    return all(results)


def show_growth(rows):
    print("\n| request | rows | CSV, MiB | CPU, s | memory, MiB |\n|---|--:|--:|--:|--:|")
    for count in (rows, 10 * rows):
        content = csv(count)
        with capped_server(max_predict_bytes=len(content)) as server:
            for path in ("/fit?target=y&penalty=0&folds=5", "/predict_proba"):
                before = cost(server, reset_peaks=True)
                server.client.post(path, content=content).raise_for_status()
                seconds, memory = (cost(server) - before).clip(min=0)
                print(f"| `{path}` | {count:,} | {len(content) / MIB:.0f} | {seconds:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the usual size, a multiple of 10,000")
    usual = parser.parse_args().rows
    all_held = try_limits()
    show_growth(usual)
    sys.exit(not all_held)
