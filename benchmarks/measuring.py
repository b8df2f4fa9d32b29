"""Timing, peak memory, and tables in Markdown."""

import gc
import statistics
import threading
import time
from contextlib import suppress

import psutil


class PeakMemory:
    """The most resident bytes that a process and its children held together, sampled every 20 ms."""

    def __init__(self, pid):
        self._process, self._done, self.peak = psutil.Process(pid), threading.Event(), 0
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        while not self._done.wait(0.02):
            with suppress(psutil.Error):
                self.peak = max(self.peak, resident(self._process))


def resident(process):
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))


def stolen_since(before):
    """Of the time that the cores had work since `psutil.cpu_times()`, the share that a virtual machine's host kept."""
    spent = {name: now - then for name, now, then in zip(before._fields, psutil.cpu_times(), before, strict=True)}
    return spent["steal"] / sum(spent[name] for name in ("user", "nice", "system", "softirq", "steal"))


def print_table(rows):
    print("| " + " | ".join(rows[0]) + " |")
    print("|" + "---|" * len(rows[0]))
    for row in rows:
        print("| " + " | ".join(map(str, row.values())) + " |")


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def megabytes(size):
    return f"{size / 1e6:,.0f} MB" if size >= 1e7 else f"{size / 1e6:.2g} MB"


def target_cell(target, is_missed):
    return f"{target}, missed" if is_missed else target


def middle_of(rounds, ratios):
    """The round with the median ratio, or the lower of the two middle ones."""
    return rounds[ratios.index(statistics.median_low(ratios))]


def table_row(workload, ours, peer, ratio, target, memory, floor):
    """A row of the table that `make bench` writes. A ratio above 1 is in our favour. A list has one for each round."""
    ratios = ratio if isinstance(ratio, list) else [ratio]
    ratio = statistics.median_low(ratios)
    return {
        "workload": workload,
        "ours": ours,
        "peer": peer,
        "ratio": f"{ratio:.2f}×" + f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1),
        "target": "" if target is None else target_cell(f"{target:g}×", ratio < target),
        "peak memory": memory,
        "from the floor": floor,
    }


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def take_turns(runs, rounds):
    """The median seconds of each. Very short runs take many more turns."""
    times = [[] for _ in runs]
    for _ in range(rounds):
        gc.collect()
        started = time.perf_counter()
        while time.perf_counter() < started + 1:
            for run, own in zip(runs, times, strict=True):
                own.append(timed(run)[0])
                # BLAS threads spin for about 0.1 s after their work, and would slow whoever comes next.
                time.sleep(0.15 * (own[-1] > 0.01))
    return [statistics.median(own) for own in times]


def in_pieces(body):
    """httpx would copy what is left of one large body for every write."""
    return (body[start : start + 2**20] for start in range(0, len(body), 2**20))
