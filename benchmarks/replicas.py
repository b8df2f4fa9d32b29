"""How soon a change on one replica reaches another, a cancelled job stops, and an outage is answered and over."""

import random
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.measuring import print_table
from betahat.store.database import Database
from betahat.store.keys import KeyStore, Scope
from tests.integration.checks import ENDLESS_FIT, descendants, fitted, have_ended, job_when, submitted
from tests.postgresql import running_postgresql
from tests.server import running_server

TIMES = defaultdict(list)


def until(what, condition):
    start = time.perf_counter()
    while not condition():
        assert time.perf_counter() < start + 60, what
        time.sleep(0.002)
    TIMES[what].append(time.perf_counter() - start)
    time.sleep(random.uniform(0, 0.25))  # So that the next does not fall in step with a poll.


def served(client, model="live", **request):
    return client.post("/predict", json={"model": model, "X": [[1]]}, **request)


def releases(one, other, keys):
    for version in range(2, 22):
        fitted(one, "live")
        one.put("/models/live/aliases/production", json={"version": version}).raise_for_status()
        until("an alias moves, on the other replica", lambda now=version: served(other).json()["version"] == now)
        served(other, old := f"live:{version - 1}").raise_for_status()
        one.delete(f"/models/{old}").raise_for_status()
        until("a version is deleted, there", lambda old=old: served(other, old).status_code == 404)
        key = {"authorization": f"Bearer {keys.create('brief', [Scope.PREDICT])[1]}"}
        until("a key is made, there", lambda key=key: served(other, headers=key).is_success)
        keys.revoke("brief")
        until("a key is revoked, there", lambda key=key: served(other, headers=key).status_code == 401)


def cancellations(running, other):
    for _ in range(3):
        job = submitted(other, "endless", ENDLESS_FIT)
        job_when(other, job, "running", stage="validating")
        fitter = descendants(running.process.pid)
        other.delete(f"/jobs/{job}").raise_for_status()
        until("a job is cancelled: its process ends", lambda fitter=fitter: have_ended(fitter))


def outages(cluster, client):
    @contextmanager
    def stopped():
        cluster.stop()
        yield
        cluster.start()

    def write():
        return client.put("/models/live/aliases/probe", json={"version": 21}).status_code

    for name, outage in [("stops", stopped), ("freezes", cluster.frozen)] * 2:
        with outage():
            until(f"PostgreSQL {name}: the first write gets 503", lambda: write() == 503)
            for _ in range(3):
                until(f"PostgreSQL {name}: a later write gets 503", lambda: write() == 503)
                until(f"PostgreSQL {name}: a prediction is answered", lambda: served(client).raise_for_status())
        until("PostgreSQL is back: a write succeeds", lambda: write() == 200)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        running_postgresql() as cluster,
        closing(Database(Path(folder), cluster.url())) as database,
    ):
        keys = KeyStore(database)
        secret = keys.create("benchmark", [Scope.ADMIN])[1]
        with (
            running_server(Path(folder) / "one", database_url=cluster.url()) as one,
            running_server(Path(folder) / "other", "--no-run-jobs", database_url=cluster.url()) as other,
        ):
            for server in (one, other):
                server.client.headers["authorization"] = f"Bearer {secret}"
            fitted(one.client, "live")
            one.client.put("/models/live/aliases/production", json={"version": 1})
            served(other.client).raise_for_status()
            releases(one.client, other.client, keys)
            cancellations(one, other.client)
            outages(cluster, other.client)
    print_table(
        [
            {
                "event": what,
                "times": len(times),
                "median, s": f"{statistics.median(times):.3f}",
                "longest, s": f"{max(times):.3f}",
            }
            for what, times in TIMES.items()
        ]
    )


if __name__ == "__main__":
    main()
