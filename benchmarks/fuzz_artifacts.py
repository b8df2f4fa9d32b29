"""Fuzz the upload of artifacts, and every use of those that are accepted.

    python -m benchmarks.fuzz_artifacts [--seconds 600] [--seed 0] [--keep FOLDER]

Members are mutated and the checksums made valid again, so most inputs get past the container. A finding is any
failure but a problem report, or an answer that is off its schema. The exit status is 1 if there was one.
"""

import argparse
import json
import logging
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from pydantic import TypeAdapter

from betahat.api.workers import Workers
from betahat.app import create_app
from betahat.settings import Settings
from tests.service.kinds import KINDS, PREDICT_OPTIONS, labelled_data
from tests.service.routes import ROUTES
from tests.service.tampering import members_of, sealed

NUMBERS = [0, 1, -1, 2, 0.5, 1e-12, 1e-300, 5e-324, 1e12, 1e99, -1e99, 1e149, -1e149, 1e249, -1e249, 1e299, -1e299]
TEXTS = ["", "a", "Oslo", "\n\x1b\0", "$\\frac{", "<svg>", "\uffff", "linear", "softmax", "logistic", "one_vs_rest"]
TEXTS += ["none", "isotonic", "temperature", "platt", "training", "text", "number", "date", "boolean", "relu", "error"]
TEXTS += ["squared_log", "logit_norm", "classwise", "top_label", "positive_class", "conformal", "t", "mass"]
VALUES = [*NUMBERS, *TEXTS, None, True, False, [], {}, [[]], 2**63, 10**400, 1e308, -1e308, float("nan"), "\ud800"]
SCHEMA = {(route.method, route.path): TypeAdapter(route.answer) for route in ROUTES if route.answer}


class InProcess(Workers):
    """Runs all work here, which is quicker, and keeps the exception behind a 500."""

    unexpected = None

    async def in_child(self, request, function, *arguments):
        return function(self._service, *arguments)

    async def _fit(self, task, call):
        return task(self._service, call)

    def keep_exception(self, record):
        self.unexpected = record.exc_info and record.exc_info[1]
        return False


def call(client, method, path, body=b"", query=b"", accept="", name="fuzzed"):
    """The answer, or None for a problem report."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    url = f"{path.format(ref=name, name=name)}?{query.decode()}"
    response = client.request(method, url, content=body, headers={"accept": accept})
    if response.status_code == 500:
        raise client.app.state.workers.unexpected
    if response.headers.get("content-type") == "application/json":
        SCHEMA[method, path].validate_json(response.content)
    return response.content if response.is_success else None


def mutate_document(document, chance):
    while True:
        key = chance.choice(list(document) if isinstance(document, dict) else range(len(document)))
        value = document[key]
        if not (value and isinstance(value, dict | list) and chance.random() < 0.85):
            break
        document = value
    if chance.random() < 0.1:
        del document[key]
    elif isinstance(value, list) and chance.random() < 0.7:
        document[key] = chance.choice([value[:-1], value * 2, value[::-1], value[:1], []])
    else:
        alike = TEXTS if isinstance(value, str) else [*NUMBERS, None]
        document[key] = json.loads(json.dumps(chance.choice(chance.choice([alike, VALUES]))))


def mutated_array(array, chance):
    if chance.random() < 0.2 or not array.size:
        shapes = [array[:-1], array.T, array[None], array[..., :-1], array[:0], array[::-1], np.tile(array, 2)]
        return chance.choice([*shapes, array.astype("f4"), array.astype(object), array.astype(int)])
    array, value = array.copy(), chance.choice(NUMBERS if array.dtype.kind == "f" else range(-1, 9))
    if chance.random() < 0.3 and array.dtype.kind == "f":
        return array * value
    array.flat[chance.choice([slice(None), 0, -1, chance.randrange(array.size)])] = value
    return array


def mutated(artifact, donor, chance):
    if chance.random() < 0.1:
        start = chance.randrange(len(artifact))
        return artifact[:start] + chance.randbytes(chance.randrange(4)) + artifact[start + chance.randrange(4) :]
    members = members_of(artifact)
    for _ in range(chance.choice([1, 1, 2, 3])):
        name = chance.choice([*members, *[name for name in members if name.endswith(".json")] * 3])
        roll = chance.random()
        if roll < 0.03:
            del members[name]
        elif roll < 0.1:
            members.update([chance.choice(list(members_of(donor).items()))])
        elif isinstance(members[name], np.ndarray):
            with np.errstate(all="ignore"):
                members[name] = mutated_array(members[name], chance)
        elif members[name]:
            mutate_document(members[name], chance)
    return sealed(members)


def uses(kind, chance):
    data = {"model": "fuzzed", **labelled_data(kind)}
    for options in chance.sample(PREDICT_OPTIONS, 5):
        path, accept = chance.choice(["/predict", "/predict_proba"]), chance.choice(["", "", "text/csv"])
        yield "POST", path, data | options, b"", accept
    yield "POST", chance.choice(["/evaluate", "/calibration"]), data
    yield "GET", "/calibration", b"", chance.choice([b"", b"bins=3&binning=mass", b"temperature=2", b"coverage=0.7"])
    yield "GET", "/models/{ref}/summary"
    yield "GET", "/models/{ref}/schema"
    y = data.get("y") or [row[KINDS[kind][1]["target"]] for row in data["rows"]]
    rows = [row | {"id": place} for place, row in enumerate(data.get("rows") or [{}] * len(y))]
    yield "POST", "/predict", data | {"rows": rows, "id_column": "id", "record": True}
    yield "POST", "/outcomes", {"model": "fuzzed", "ids": list(range(len(y))), "y": chance.choice([y, y[::-1]])}
    yield "GET", "/models/{ref}/monitor"
    if chance.random() < 0.15:
        yield "GET", "/models/{ref}/plots/reliability.svg"
        yield "GET", "/models/{ref}/plots"
    if chance.random() < 0.05:
        yield "GET", "/models/{ref}/report"
    if chance.random() < 0.3:
        bodies = [labelled_data(kind), {"prevalence": 0.2}, {"source": "outcomes"}]
        yield "POST", "/models/{ref}/recalibrate", chance.choice(bodies)


def fuzz(client, seconds, chance, keep):
    seeds, counts, findings = {}, Counter(), set()
    for kind, (path, body) in KINDS.items():
        call(client, "POST", path, body | {"model": kind})
        seeds[kind] = call(client, "GET", "/models/{ref}/artifact", name=kind)

    def attempt(artifact, *request):
        try:
            return call(client, *request)
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "betahat" in frame.filename]
            place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else request[1]
            if (finding := f"{type(error).__name__} at {place}") not in findings:
                findings.add(finding)
                print(f"{len(findings)}. {finding}, in {request[1]} of {kind}: {str(error)[:300]}", flush=True)
                if keep:
                    (keep / f"{len(findings)}-{kind}.zip").write_bytes(artifact)

    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        kind, donor = chance.choices(list(seeds), k=2)
        artifact = mutated(seeds[kind], seeds[donor], chance)
        counts["inputs"] += 1
        if attempt(artifact, "POST", "/models/{name}/artifact", artifact):
            counts["accepted"] += 1
            for request in uses(kind, chance):
                attempt(artifact, *request)
            call(client, "DELETE", "/models/{ref}")
    print(f"{counts['inputs']:,} inputs, {counts['accepted']:,} accepted and used, {len(findings)} findings")
    return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the inputs of findings")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        app = create_app(Settings(data_dir=Path(folder), model_cache_bytes=2**20))
        app.state.workers = InProcess(app.state.service, app.state.background)
        logging.getLogger("uvicorn.error").addFilter(app.state.workers.keep_exception)
        client = TestClient(app, "http://localhost")
        sys.exit(bool(fuzz(client, given.seconds, random.Random(given.seed), given.keep)))


if __name__ == "__main__":
    main()
