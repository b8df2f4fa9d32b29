"""How long a recorded prediction takes with a shadow and without: python -m benchmarks.shadow_latency [ROUNDS]

Two models that are alike but for the shadow take turns, so that other work on the machine slows both.
"""

import sys
import tempfile
import time

import numpy as np
import orjson

from tests.integration.checks import answer, eventually
from tests.server import running_server

FEATURES = 30
LOADS = {
    "1 row, 20 ms apart": (1, 60, 0.02),
    "1 row, without pause": (1, 100, 0),
    "1,000 rows, 200 ms apart": (1_000, 8, 0.2),
    "1,000 rows, without pause": (1_000, 15, 0),
}
"""The rows of a call, the calls of a turn, and the seconds between them."""


def turn(client, name, body, calls, pause):
    seconds = []
    for _ in range(calls):
        started = time.perf_counter()
        response = client.post(f"/predict_proba?model={name}&record=true", content=body)
        seconds.append(time.perf_counter() - started)
        response.raise_for_status()
        time.sleep(pause)
    eventually(lambda: not answer(client.get("/models/shadowed/shadow"))["pending_count"])
    return seconds


def main(rounds):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_000, FEATURES)).round(4)
    training = {"X": X.tolist(), "y": (X[:, 0] + rng.logistic(size=len(X)) > 0).tolist(), "penalty": 0}
    with tempfile.TemporaryDirectory() as folder, running_server(folder) as server:
        client = server.client
        for name in ("plain", "shadowed", "shadowed"):
            answer(client.post("/fit", json={"model": name, **training}), 201)
        answer(client.put("/models/shadowed/aliases/production", json={"version": 1}))
        answer(client.put("/models/shadowed/shadow", json={"version": 2}))
        print("| calls | median, ms | with a shadow | 99th percentile, ms | with a shadow |\n|---|---|---|---|---|")
        for load, (rows, calls, pause) in LOADS.items():
            body, seconds = orjson.dumps({"X": X[:rows].tolist()}), {"plain": [], "shadowed": []}
            for is_warm in [False] + [True] * rounds:
                for name, times in seconds.items():
                    times += turn(client, name, body, calls if is_warm else 2, pause) * is_warm
            figures = [1000 * np.percentile(times, share) for share in (50, 99) for times in seconds.values()]
            print(f"| {load} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")
        print(answer(client.get("/models/shadowed/shadow")))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
