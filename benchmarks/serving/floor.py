"""The least that FastAPI and NumPy can do to answer: no checks, no store, no metrics."""

import gc
import io

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response

app = FastAPI()
coefficients = np.load("coefficients.npy")


def read(body):
    if body.startswith(b"\x93NUMPY"):
        return np.load(io.BytesIO(body))
    if body.startswith(b"{"):
        document = orjson.loads(body)
        return np.array(document.get("X") or [list(row.values()) for row in document["rows"]])
    import pyarrow as pa

    return np.asarray(pa.ipc.open_stream(body).read_next_batch().to_tensor())


async def predict_proba(request: Request):
    positive = 0.5 + 0.5 * np.tanh((read(await request.body()) @ coefficients[1:] + coefficients[0]) / 2)
    answer = {"probabilities": np.column_stack([1 - positive, positive])}
    return Response(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


app.add_route("/predict_proba", predict_proba, ["POST"])
gc.freeze()
gc.set_threshold(50_000)
