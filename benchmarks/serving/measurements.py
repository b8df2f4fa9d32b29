"""Each measurement gives rows of one table. The servers take turns, so that a slow minute is slow for all."""

import os
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import PeakMemory, resident, target_cell
from benchmarks.serving import workload
from benchmarks.serving.load import waits_during, wrk
from benchmarks.serving.servers import FLOOR, OURS, PEER, Servers, install_peer

_ALL = (OURS, PEER, FLOOR)
_BATCH = 1000
_LONGEST_WAIT = 0.025
_HEAVY_ROUNDS = 3


class Bench:
    """The servers have the first core, and their callers the second."""

    def __init__(self, stack, seconds, rounds):
        self.cores = sorted(os.sched_getaffinity(0))[:2]
        if len(self.cores) < 2 or not shutil.which("wrk"):
            raise SystemExit("the serving benchmark needs two cores, and wrk")
        self.servers = Servers(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        self.seconds, self.rounds, self._stack = seconds, rounds, stack
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, self.cores[1:])

    @cached_property
    def warm(self):
        return [self._stack.enter_context(self.fresh(name)) for name in _ALL]

    def fresh(self, name):
        return self.servers.running(name, self.cores[:1])

    def load(self, server, request, connections, seconds=None):
        return wrk(server, request, connections, seconds or self.seconds, self.cores[1:], self.servers.folder)

    def in_turns(self, servers, form, count, connections):
        """Each server's loads, and the peak memory of the first."""
        requests = [self.servers.checked_request(server, form, count) for server in servers]
        for server, request in zip(servers, requests, strict=True):
            for _ in range(20):
                server.post(request)
        loads, peak = [[] for _ in servers], 0
        for _ in range(self.rounds):
            for own, server, request in zip(loads, servers, requests, strict=True):
                own.append(self.load(server, request, connections))
            peak = max(peak, resident(servers[0].process))
        return loads, peak


def _row(name, shown, ours, peer, floor, target, peak, more_is_better=False):
    """A ratio above 1 is in our favour. The distance is our cost as a multiple of the floor's."""

    def ratio(better, worse):
        return better / worse if more_is_better else worse / better

    def times(better, worse):
        return "" if None in (better, worse) else f"{ratio(better, worse):.2f}×"

    return {
        "workload": name,
        "ours": shown(ours),
        "peer": "" if peer is None else shown(peer),
        "ratio": times(ours, peer),
        "target": "" if target is None else target_cell(f"{target:g}×", ratio(ours, peer) < target),
        "peak memory": _megabytes(peak),
        "from the floor": times(floor, ours),
    }


def _megabytes(size):
    return f"{size / 2**20:,.0f} MB"


def _milliseconds(seconds):
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"


def _rate(loads, count):
    return count * statistics.mean(load.per_second for load in loads)


def throughput(bench, name, form, count, target):
    loads, peak = bench.in_turns(bench.warm, form, count, connections=32 if count == 1 else 4)
    shown = ("{:,.0f} requests/s" if count == 1 else "{:,.0f} rows/s").format
    return [_row(name, shown, *(_rate(own, count) for own in loads), target, peak, more_is_better=True)]


def latency(bench):
    loads, peak = bench.in_turns(bench.warm, "rows", 1, connections=1)
    medians = (statistics.mean(load.median_seconds for load in own) for own in loads)
    return [_row("median latency, one named row", _milliseconds, *medians, None, peak)]


def start(bench):
    found = {name: [] for name in _ALL}
    for _ in range(bench.rounds + 1):
        for name in _ALL:
            with bench.fresh(name) as server:
                found[name].append((server.start_seconds, resident(server.process)))
    # The first round compiles the modules and fills the disk's cache.
    seconds, memory = np.array([np.median(found[name][1:], axis=0) for name in _ALL]).T
    return [
        _row("start, to the first prediction", "{:.2f} s".format, *seconds, 1.5, memory[0]),
        _row("idle memory", _megabytes, *memory, 2, memory[0]),
    ]


def workers(bench):
    """wrk shares the two cores with the two workers, and takes some of their time, which one worker does not lose."""
    with bench.servers.running(OURS, bench.cores, workers=2) as two, bench.servers.running(OURS, bench.cores) as one:
        bench.load(two, two.request("X", workload.sample(1)), 32, seconds=2)  # Until the second worker is up.
        loads, peak = bench.in_turns([two, one], "rows", 1, connections=64)
    name, shown = "one named row on two workers; the peer is one worker", "{:,.0f} requests/s".format
    return [_row(name, shown, *(_rate(own, 1) for own in loads), None, None, peak, more_is_better=True)]


def _stall(bench, name, heavy):
    """`heavy` has a request for each server that can do such work. All of a server's processes share one core.

    The floor is the same server with no such work. A machine that barely keeps to the timetable shows there.
    """
    found = {}
    for server_name, request in heavy.items():
        with bench.fresh(server_name) as server, PeakMemory(server.process.pid) as memory:
            single = bench.servers.checked_request(server, "rows", 1)
            busy, idle = [], []
            for _ in range(_HEAVY_ROUNDS):
                busy += waits_during(server, single, partial(server.post, request))
                idle += waits_during(server, single, partial(time.sleep, 2))
        found[server_name] = np.quantile(busy, 0.99), np.quantile(idle, 0.99), memory.peak
    (ours, floor, peak), peer = found[OURS], found[PEER][0] if PEER in found else None
    row = _row(f"one row's p99 during {name}", _milliseconds, ours, peer, floor, None, peak)
    return [row | {"target": target_cell(_milliseconds(_LONGEST_WAIT), ours > _LONGEST_WAIT)}]


def stall_by_batch(bench):
    rows = workload.sample(88_000)
    return _stall(bench, "a 50 MB batch", {OURS: workload.ours("X", rows), PEER: workload.peers(rows)})


def stall_by_fit(bench):
    fit = workload.Request("/fit?model=large&target=diagnosis", workload.large_csv(100 * 10**6), "text/csv")
    return _stall(bench, "the upload and fit of a 100 MB CSV", {OURS: fit})


MEASUREMENTS = {
    "row": partial(throughput, name="one row as X", form="X", count=1, target=3),
    "named_row": partial(throughput, name="one named row", form="rows", count=1, target=3),
    "latency": latency,
    "batch": partial(throughput, name="JSON batches of 1,000", form="X", count=_BATCH, target=1.75),
    "npy": partial(throughput, name=".npy batches of 1,000; the peer has JSON", form="npy", count=_BATCH, target=8),
    "arrow": partial(
        throughput, name="Arrow batches of 1,000; the peer has JSON", form="arrow", count=_BATCH, target=8
    ),
    "start": start,
    "workers": workers,
    "stall_batch": stall_by_batch,
    "stall_fit": stall_by_fit,
}


def rows(only=(), seconds=1, rounds=9):
    """The table's rows, as dictionaries of text. `only` names some of `MEASUREMENTS`."""
    install_peer()
    with ExitStack() as stack:
        bench = Bench(stack, seconds, rounds)
        return [row for name in only or MEASUREMENTS for row in MEASUREMENTS[name](bench)]
