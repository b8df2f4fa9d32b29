"""Fitting through a live server: from a CSV file to a served model, a small default fit, and fits side by side."""

import io
import statistics
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.fitting import data
from benchmarks.fitting.objective import Answer, value
from benchmarks.fitting.peers import penalty_search
from benchmarks.fitting.race import EQUAL, as_file
from benchmarks.fitting.workloads import PENALTIES
from benchmarks.measuring import PeakMemory, duration, in_pieces, megabytes, table_row, take_turns, timed
from tests.server import ROOT

_TEXTS, _WITH_GAPS = ["region", "plan"], ["x0", "x1"]


def customers_csv(size):
    """About `size` bytes: 28 numbers, two of them with gaps, two text columns and a label."""
    rows, random = size // 271, np.random.default_rng(1)
    X, y = data.logistic(rows, 28)
    frame = pd.DataFrame(X).add_prefix("x")
    frame[_WITH_GAPS] = frame[_WITH_GAPS].mask(random.random((rows, 2)) < 0.03)
    frame["region"] = random.choice([f"region {letter}" for letter in "ABCDEFGH"], rows)
    frame["plan"] = np.where(random.random(rows) < 0.3 + 0.2 * y, "monthly", random.choice(["yearly", "trial"], rows))
    return frame.assign(churned=y).to_csv(index=False, float_format="%.6g").encode()


def _pipeline(body, tolerance):
    frame = pd.read_csv(io.BytesIO(body), engine="pyarrow")
    y = frame.pop("churned").to_numpy()
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    terms = make_column_transformer(
        (numbers, [name for name in frame if name not in _TEXTS]),
        (MissingIndicator(), _WITH_GAPS),
        (OneHotEncoder(sparse_output=False), _TEXTS),
    )
    model = make_pipeline(terms, penalty_search(PENALTIES, len(y), tolerance)).fit(frame, y)
    model.predict_proba(frame[:1])
    return model, frame, y


def end_to_end(server, rounds):
    body, client = customers_csv(100_000_000), server.client
    head = b"\n".join(body.split(b"\n", 1001)[:1001])

    def ours():
        query = {"model": "churn", "target": "churned", "penalty_grid": PENALTIES}
        report = client.post("/fit", params=query, content=in_pieces(body)).raise_for_status().json()
        return report, client.post("/predict_proba?model=churn", content=head).raise_for_status().json()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with PeakMemory(server.process.pid) as memory:
            report, served = ours()
        for tolerance in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
            model, frame, y = _pipeline(body, tolerance)
            X, penalty = model[0].transform(frame), 1 / (len(y) * float(model[1].C_))
            own, least = (
                value(X, y, "logistic", 0, Answer.of_peer(penalty, each)) for each in (model[1], _exact(X, y, penalty))
            )
            if own <= least * (1 + EQUAL):
                break
        else:
            raise AssertionError("the pipeline did not reach the optimum")
        np.testing.assert_allclose(
            served["probabilities"], _exact(X, y, report["penalty"]).predict_proba(X[:1000]), atol=1e-6
        )
        runs = [ours, lambda: _pipeline(body, tolerance), lambda: pd.read_csv(io.BytesIO(body), engine="pyarrow")]
        own, other, floor = take_turns(runs, rounds)
    return table_row(
        f"{megabytes(len(body))} CSV to a tuned, served model",
        duration(own),
        f"{duration(other)}, pandas and scikit-learn, tol {tolerance:g}",
        other / own,
        4,
        f"{megabytes(memory.peak)}, all processes",
        f"{own / floor:.1f} × reading it",
    )


def _exact(X, y, penalty):
    return LogisticRegression(C=1 / (len(y) * penalty), solver="newton-cholesky", tol=1e-10).fit(X, y)


def default_fit(server, rounds):
    body = (ROOT / "examples" / "wdbc.csv").read_bytes()

    def fit():
        server.client.post("/fit?model=tumour&target=diagnosis", content=body).raise_for_status()

    fit()
    seconds = statistics.median(timed(fit)[0] for _ in range(10 * rounds))
    return table_row("default /fit of WDBC", duration(seconds), "the limit of 100 ms", 0.1 / seconds, 1, "", "")


def side_by_side(server, rounds):
    """Two fits that oversubscribed the cores would take longer together than one after the other."""
    body, _ = as_file(*data.logistic(100_000, 100))

    def fit(_=None):
        server.client.post("/fit?model=pair", content=in_pieces(body)).raise_for_status()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, range(2)))
        together, alone = take_turns([lambda: list(pool.map(fit, range(2))), fit], rounds)
    peer = f"{duration(2 * alone)}, one after the other"
    return table_row(
        "two default fits at once, 100,000 × 100", duration(together), peer, 2 * alone / together, 1, "", ""
    )
