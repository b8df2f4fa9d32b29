"""Every speed target in one table, which is also written to a file. `make bench` runs this."""

import argparse
import contextlib
import os
import platform
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import serving
from benchmarks.fitting import families, terms, whole_service
from benchmarks.fitting.growth import TARGETS, growth
from benchmarks.fitting.race import race
from benchmarks.fitting.workloads import WORKLOADS
from benchmarks.measuring import print_table, stolen_since
from tests.server import running_server

_RACES = families.RACES | terms.RACES
_ROWS = {
    "end-to-end": whole_service.end_to_end,
    "default-fit": whole_service.default_fit,
    "side-by-side": whole_service.side_by_side,
    **{name: lambda _, rounds, own=own: families.race(*own, rounds) for name, own in _RACES.items()},
    **{f"{name}-growth": lambda _, rounds, name=name: growth(name, rounds) for name in TARGETS},
}
FITTING = {name: lambda server, rounds, own=own: race(own, rounds, server.client) for name, own in WORKLOADS.items()}
FITTING |= {name: lambda server, rounds, row=row: [row(server, rounds)] for name, row in _ROWS.items()}


def machine():
    with contextlib.suppress(OSError, TypeError):
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
        packages = ", ".join(f"{each} {version(each)}" for each in ("numpy", "scikit-learn", "glum", "statsmodels"))
        return f"{name}, {os.cpu_count()} cores; Python {platform.python_version()}, {packages}"
    return platform.platform()


def measure(only, rounds):
    # Only this process keeps its freed memory. The servers run as they would anywhere.
    for name in ("MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"):
        os.environ.pop(name, None)
    if fitting := [run for name, run in FITTING.items() if name in only]:
        with tempfile.TemporaryDirectory() as folder:
            for run in fitting:
                with running_server(Path(folder)) as server:
                    yield from run(server, rounds)
    if wanted := [name for name in serving.MEASUREMENTS if name in only]:
        yield from serving.rows(wanted)


def main():
    names = [*FITTING, *serving.MEASUREMENTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.performance", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=3, help="each has a table of another seed and shape")
    parser.add_argument("--output", type=Path, default=Path("bench-results.md"))
    arguments, rows, started = parser.parse_args(), [], psutil.cpu_times()
    for row in measure(arguments.only, arguments.rounds):
        print(*row.values(), sep=" | ", flush=True)
        rows.append(row)
        with arguments.output.open("w") as file, contextlib.redirect_stdout(file):
            print(f"{machine()}. The host kept {stolen_since(started):.0%} of the cores' working time.\n")
            print_table(rows)
    print(f"\nThe table is in {arguments.output}.")


if __name__ == "__main__":
    main()
