"""The model that every server holds, and the requests that each is sent."""

import csv
import io
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import csv as arrow_csv

from tests.server import ROOT

WDBC = ROOT / "examples" / "wdbc.csv"
_HEADER, *_CELLS = csv.reader(WDBC.read_text().splitlines())
NAMES = _HEADER[1:]
X = np.array([row[1:] for row in _CELLS], dtype=float)
LABELS = np.array([row[0] for row in _CELLS])
FIT = {"model": "wdbc", "target": "diagnosis", "positive_class": "M", "standardize": "false", "penalty": 1 / len(X)}
"""The model of scikit-learn's LogisticRegression(C=1)."""


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    content_type: str = "application/json"


def sample(count):
    """Rows like the training rows. Every number has all its 17 digits, as a computed feature does."""
    rng = np.random.default_rng(0)
    return X[rng.integers(len(X), size=count)] * rng.uniform(0.99, 1.01, (count, len(NAMES)))


def ours(form, rows):
    """The floor takes these too."""
    if form in ("X", "rows"):
        data = rows.tolist() if form == "X" else [dict(zip(NAMES, row, strict=True)) for row in rows.tolist()]
        return Request("/predict_proba", orjson.dumps({"model": "wdbc", form: data}))
    file = io.BytesIO()
    if form == "npy":
        np.save(file, rows)
    else:
        table = pa.table(dict(zip(NAMES, rows.T, strict=True)))
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
    return Request("/predict_proba?model=wdbc", file.getvalue(), "application/octet-stream")


def peers(rows):
    """One flat tensor, which is MLServer's quickest form."""
    tensor = {"name": "input", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}
    return Request("/v2/models/wdbc/infer", orjson.dumps({"inputs": [tensor], "outputs": [{"name": "predict_proba"}]}))


def probabilities(content):
    answer = orjson.loads(content)
    return np.reshape(answer["outputs"][0]["data"] if "outputs" in answer else answer["probabilities"], (-1, 2))


def large_csv(size):
    """About `size` bytes of labelled rows."""
    rows = sample(size // (8 * len(NAMES)))
    chance = 1 / (1 + np.exp((X[:, 0].mean() - rows[:, 0]) / X[:, 0].std()))
    labels = np.where(np.random.default_rng(1).random(len(rows)) < chance, "M", "B")
    file = io.BytesIO()
    arrow_csv.write_csv(pa.table({"diagnosis": labels} | dict(zip(NAMES, rows.round(5).T, strict=True))), file)
    return file.getvalue()
