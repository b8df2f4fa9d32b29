"""Ten minutes of mixed load on each database, with the memory of the server and its children minute by minute."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from benchmarks.measuring import print_table
from tests.integration.checks import answer, job_when, submitted
from tests.postgresql import running_postgresql
from tests.server import ROOT, running_server

_MOST_GROWTH = 0.02
"""From the middle of the run to its end, as a share."""
_WDBC = (ROOT / "examples" / "wdbc.csv").read_bytes()
_NAMES, *_LINES = (line.split(",") for line in _WDBC.decode().splitlines())
_ROWS = [
    {name: cell if name == "diagnosis" else float(cell) for name, cell in zip(_NAMES, line, strict=True)}
    for line in _LINES
]


def predict(client, turn):
    answer(client.post("/predict_proba", json={"model": "soak", "rows": [_ROWS[turn % len(_ROWS)]]}))


def record(client, turn):
    rows = [_ROWS[(10 * turn + place) % len(_ROWS)] for place in range(10)]
    ids = answer(client.post("/predict_proba", json={"model": "wdbc", "rows": rows, "record": True}))["ids"]
    answer(client.post("/outcomes", json={"model": "wdbc", "ids": ids, "y": [row["diagnosis"] for row in rows]}))


def look(client, turn):
    answer(client.post("/predict_proba?model=soak&explain=true", content=_WDBC))
    assert client.post("/predict", json={"model": f"absent-{turn}", "X": [[1]]}).status_code == 404
    for path in ("/models/wdbc/monitor", "/metrics", "/jobs", "/models/soak/aliases/production"):
        client.get(path).raise_for_status()


def release(client, turn):
    body = {"rows": _ROWS, "target": "diagnosis", "seed": turn}
    version = job_when(client, submitted(client, "soak", body, **{"idempotency-key": str(turn)}), "succeeded")[
        "result"
    ]["version"]
    answer(client.put("/models/soak/aliases/production", json={"version": version}))
    if version > 3:
        client.delete(f"/models/soak:{version - 3}").raise_for_status()


_RATES = {predict: 150, record: 5, look: 0.3, release: 0.5}
"""Calls a second, at most."""


def allocated(process):
    """Its own pages, in memory or in swap. The resident size also has pages of files, which the system takes back."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status)))


def soak(seconds, **store):
    """For each tenth of the run, the median bytes of the server and of its children; and the number of each call."""
    # Records and jobs expire within the run, so that it reaches a steady state and their removal is part of it.
    settings = dict.fromkeys(("retention_days", "job_retention_days"), seconds / 5 / 86400) | store
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(folder, "--examples", str(ROOT / "examples"), fit_workers=1, **settings) as server,
    ):
        release(server.client, 10**9)
        process, samples, start = psutil.Process(server.process.pid), defaultdict(list), time.monotonic()

        def repeat(call):
            # A client of its own: one that threads share can close an idle connection as another takes it up.
            turn, limits = 0, httpx.Limits(keepalive_expiry=1)
            with httpx.Client(base_url=server.client.base_url, timeout=600, trust_env=False, limits=limits) as client:
                while time.monotonic() < start + seconds:
                    call(client, turn)
                    turn += 1
                    time.sleep(max(0, start + turn / _RATES[call] - time.monotonic()))
            return turn

        with ThreadPoolExecutor(len(_RATES)) as threads:
            calls = {call.__name__: threads.submit(repeat, call) for call in _RATES}
            while (passed := time.monotonic() - start) < seconds:
                sizes = allocated(process), sum(map(allocated, process.children(recursive=True)))
                samples[int(10 * passed / seconds)].append(sizes)
                time.sleep(1)
        medians = [[statistics.median(part) for part in zip(*tenth, strict=True)] for tenth in samples.values()]
        return medians, {name: count.result() for name, count in calls.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    with running_postgresql() as cluster, ThreadPoolExecutor(2) as threads:
        runs = {
            "SQLite": threads.submit(soak, seconds),
            "PostgreSQL": threads.submit(soak, seconds, database_url=cluster.url()),
        }
        runs = {database: run.result() for database, run in runs.items()}
    rows, growths = [], []
    for database, (medians, counts) in runs.items():
        print(f"{database}: {counts}")
        for part, sizes in zip(("server", "children"), zip(*medians, strict=True), strict=True):
            growths.append(sizes[-1] / sizes[len(sizes) // 2 - 1] - 1)
            by_time = {f"{(tenth + 1) * seconds / 600:g}": f"{size / 2**20:.1f}" for tenth, size in enumerate(sizes)}
            rows.append({"MiB, in minute": f"{database}, {part}", **by_time})
    print_table(rows)
    sys.exit(max(growths) > _MOST_GROWTH)


if __name__ == "__main__":
    main()
