"""Callers that write all the time, and the ledger of what the service has acknowledged to them."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

import httpx

from tests.integration.checks import ASYNC

MODEL, WATCHED = "line", "watched"
_ROWS_A_CALL = 10
_LARGE_BYTES = 5 * 2**20


@dataclass
class Ledger:
    """Each fit has a number of its own, which is both its seed and the slope of its data."""

    versions: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    cancelled: set = field(default_factory=set)
    releases: list = field(default_factory=list)
    outcomes: dict = field(default_factory=dict)
    refusals: Counter = field(default_factory=Counter)
    """How often each problem was answered, and how often a connection was cut."""
    surprises: list = field(default_factory=list)


def fit_body(number, large=False):
    rows = range(1, 41)
    body = {"model": MODEL, "seed": number, "penalty": 0, "X": [[x] for x in rows], "y": [number * x for x in rows]}
    return json.dumps(body).ljust(_LARGE_BYTES * large)


class Load:
    def __init__(self, ports, seed):
        self.ledger, self._ports, self._seed = Ledger(), ports, seed
        self._client = httpx.Client(timeout=300, trust_env=False, verify=False)
        self._numbers, self._stopping, self._abandoned = itertools.count(1), threading.Event(), False
        self._threads = []

    def once(self, method, path, **request):
        """The answer of either server, or None if it is not known whether the request took effect."""
        try:
            response = self._client.request(method, f"http://127.0.0.1:{random.choice(self._ports)}{path}", **request)
        except httpx.TransportError as error:
            self.ledger.refusals["refused" if isinstance(error, httpx.ConnectError) else "cut"] += 1
            return None
        if response.status_code == 503 and "retry-after" in response.headers:
            self.ledger.refusals[response.json()["code"]] += 1
            return None
        return response

    def insist(self, method, path, statuses=(200,), **request):
        """For requests that are safe to repeat."""
        deadline = time.monotonic() + 600
        while (response := self.once(method, path, **request)) is None:
            assert time.monotonic() < deadline and not self._abandoned, f"{method} {path} was never answered"
            time.sleep(0.1)
        assert response.status_code in statuses, (method, path, response.text[:500])
        return response.json()

    def start(self):
        body = {"model": WATCHED, "X": [[row % 7] for row in range(60)], "y": [row % 3 == 0 for row in range(60)]}
        self.insist("POST", "/fit", (201,), json=body, headers={"idempotency-key": WATCHED})
        callers = (self._fit, self._fit_with_key, self._submit, self._submit, self._release, self._report)
        self._threads = [threading.Thread(target=self._repeat, args=each, daemon=True) for each in enumerate(callers)]
        for thread in self._threads:
            thread.start()

    def stop(self, abandon=False):
        """Each caller first sees its last request answered, so that the ledger is whole."""
        self._abandoned = abandon
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, place, call):
        chance = random.Random(f"{self._seed} {place}")
        while not self._stopping.wait(chance.uniform(0, 0.4)):
            try:
                call(chance)
            except Exception as error:
                self.ledger.surprises.append(repr(error))

    def _fit(self, chance):
        number = next(self._numbers)
        if (response := self.once("POST", "/fit", content=fit_body(number))) is not None:
            assert response.status_code == 201, response.text
            self.ledger.versions[number] = response.json()["version"]

    def _fit_with_key(self, chance):
        number = next(self._numbers)
        report = self.insist("POST", "/fit", (201,), content=fit_body(number), headers={"idempotency-key": str(number)})
        self.ledger.versions[number] = report["version"]

    def _submit(self, chance):
        number = next(self._numbers)
        body, headers = fit_body(number, large=chance.random() < 0.05), ASYNC | {"idempotency-key": str(number)}
        job = self.ledger.jobs[number] = self.insist("POST", "/fit", (202,), content=body, headers=headers)["id"]
        if chance.random() < 0.2:
            time.sleep(chance.uniform(0, 0.1))
            if self.insist("DELETE", f"/jobs/{job}", (200, 409)).get("state") == "cancelled":
                self.ledger.cancelled.add(number)
        while self.insist("GET", f"/jobs/{job}")["finished_at"] is None and not self._abandoned:
            time.sleep(0.2)

    def _release(self, chance):
        version = max(list(self.ledger.versions.values()), default=None)
        if version is not None and [version] != self.ledger.releases[-1:]:
            self.insist("PUT", f"/models/{MODEL}/aliases/production", json={"version": version})
            self.ledger.releases.append(version)

    def _report(self, chance):
        batch = next(self._numbers)
        truths = {f"{batch}-{row}": chance.random() < 0.3 for row in range(_ROWS_A_CALL)}
        rows = [{"id": name, "x0": chance.randrange(7)} for name in truths]
        self.insist("POST", "/predict_proba", json={"model": WATCHED, "rows": rows, "record": True, "id_column": "id"})
        told = self.insist("POST", "/outcomes", json={"model": WATCHED, "ids": [*truths], "y": [*truths.values()]})
        self.ledger.outcomes |= truths
        assert told["stored"] + told["repeated"] == len(truths), told
