"""Two kinds of load: wrk as fast as it can, and a caller who keeps to a timetable."""

import json
import math
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.serving.servers import post

_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "%s"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%%d, %%d, %%d, %%d]", summary.requests, summary.duration, latency:percentile(50),
                      e.connect + e.read + e.write + e.status + e.timeout))
end
"""
_PERIOD = 0.005


@dataclass(frozen=True)
class Load:
    per_second: float
    median_seconds: float


def wrk(server, request, connections, seconds, cores, folder):
    (folder / "body").write_bytes(request.body)
    (folder / "post.lua").write_text(_SCRIPT % request.content_type)
    command = ["taskset", "-c", ",".join(map(str, cores)), "wrk", "-t1", f"-c{connections}", f"-d{seconds}s"]
    command += ["--timeout", "30s", "-s", "post.lua", f"http://127.0.0.1:{server.port}{request.path}"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    count, microseconds, median, errors = json.loads(output.splitlines()[-1])
    if errors or not count:
        raise RuntimeError(f"{server.name} failed under load:\n{output}")
    return Load(count / microseconds * 1e6, median / 1e6)


def waits_during(server, request, heavy):
    """The latencies of `request`, sent 200 times a second while `heavy()` runs.

    Each counts from when it was due, so a stall shows in every request that it held up, and not just in one.
    """
    waits = []
    with ThreadPoolExecutor(1) as pool, server.connect() as connection:
        work, due, end = pool.submit(heavy), time.perf_counter(), math.inf
        while due < end:
            time.sleep(max(0.0, due - time.perf_counter()))
            post(connection, request)
            waits.append(time.perf_counter() - due)
            due += _PERIOD
            if work.done():
                end = min(end, time.perf_counter())
        work.result()
    return waits
