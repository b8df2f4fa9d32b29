"""The monitor's time on a million recorded predictions that all have outcomes, and what recording costs.

    python -m benchmarks.monitor_speed [sqlite | postgresql] [CLASSES ...]

0 classes is a linear model. The predictions come through a live server, and are then spread over 30 days.
"""

import io
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import orjson
import sqlalchemy as sa

from benchmarks.measuring import print_table
from betahat.store.database import Database
from betahat.store.tables import pages
from tests.integration.checks import answer
from tests.models.monitoring.simulation import Population
from tests.postgresql import running_postgresql
from tests.server import running_server

ROWS, REQUESTS, DAYS = 1_000_000, 30, 30
DAY = 86_400_000


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def fill(client, name, population, random):
    """Seconds to record, and to take the outcomes in a random order. The last tenth has shifted and drifted."""
    ids, labels, recording = [], [], 0.0
    for request, rows in enumerate(np.array_split(np.arange(ROWS), REQUESTS)):
        now = population.changed(shift=1, moved=0.5) if request >= 0.9 * REQUESTS else population
        X, y = now.draw(len(rows), random)
        np.save(file := io.BytesIO(), X)
        started = time.perf_counter()
        ids += answer(client.post("/predict", params={"model": name, "record": True}, content=file.getvalue()))["ids"]
        recording, labels = recording + time.perf_counter() - started, labels + y.tolist()
    started = time.perf_counter()
    for rows in np.array_split(random.permutation(ROWS), 5):
        body = {"model": name, "ids": [ids[row] for row in rows], "y": [labels[row] for row in rows]}
        assert answer(client.post("/outcomes", content=orjson.dumps(body)))["stored"] == len(rows)
    return recording, time.perf_counter() - started


def spread_over_days(database, name):
    with database.writing() as connection:
        starts = connection.scalars(sa.select(pages.c.first_at).where(pages.c.name == name).distinct()).all()
        for place, start in enumerate(sorted(starts, reverse=True)):
            at = start - place * DAYS // len(starts) * DAY
            connection.execute(pages.update().where(pages.c.first_at == start).values(first_at=at, last_at=at))


def single_rows(port, body, callers, each=100):
    """Recorded predictions a second."""

    def call(_):
        connection = HTTPConnection("127.0.0.1", port)
        for _ in range(each):
            connection.request("POST", "/predict", body)
            assert b'"ids"' in connection.getresponse().read()
        connection.close()

    with ThreadPoolExecutor(callers) as pool:
        return callers * each / timed(lambda: list(pool.map(call, range(callers))))[0]


def measure(server, database, classes):
    client, name, random = server.client, f"of-{classes}", np.random.default_rng(0)
    population = Population(classes=classes, features=30)
    X, y = population.draw(5_000, random)
    family = {0: "linear", 2: "logistic"}.get(classes, "softmax")
    answer(client.post("/fit", json={"model": name, "X": X.tolist(), "y": y.tolist(), "family": family}), 201)
    recording, labelling = fill(client, name, population, random)
    spread_over_days(database, name)
    looks = [timed(lambda: answer(client.get(f"/models/{name}/monitor"))) for _ in range(5)]
    report, body = looks[0][1], orjson.dumps({"model": name, "X": X[:1].tolist(), "record": True})
    assert (report["outcome_count"], len(report["windows"])) == (ROWS, DAYS)
    assert report["status"] == "miscalibrated" and report["drift"]["drifted"]
    return {
        "model": f"{family}, {classes} classes" if classes > 2 else family,
        "monitor, first": f"{looks[0][0]:.2f} s",
        "monitor, median of 5": f"{np.median([seconds for seconds, _ in looks]):.2f} s",
        "recording": f"{ROWS / recording:,.0f} rows/s",
        "outcomes": f"{ROWS / labelling:,.0f} rows/s",
        "single rows, 1 caller": f"{single_rows(server.port, body, 1):,.0f}/s",
        "32 callers": f"{single_rows(server.port, body, 32):,.0f}/s",
        "deleting": f"{timed(lambda: client.delete(f'/models/{name}').raise_for_status())[0]:.1f} s",
    }


def main(kind="sqlite", *classes):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = {} if kind == "sqlite" else {"database_url": stack.enter_context(running_postgresql()).new_database()}
        server = stack.enter_context(running_server(folder, **store))
        database = Database(folder, store.get("database_url"))
        stack.callback(database.close)
        print_table([{"database": kind} | measure(server, database, int(count)) for count in classes or (2, 10, 0)])


if __name__ == "__main__":
    main(*sys.argv[1:])
