"""One workload: find the fastest peer at equal accuracy, and then take turns with it."""

import functools
import io
import math
import sys
import tracemalloc
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import betahat_models
from benchmarks.fitting.objective import Answer, value
from benchmarks.measuring import duration, in_pieces, megabytes, middle_of, table_row, take_turns, timed

EQUAL = 1e-8
"""How far above the optimum an objective may be, relatively."""
_TURNS = 3
_HOPELESS = 2
"""A peer is given up once a tolerance that is still too loose takes this many times as long as the best peer."""


class Judge:
    def __init__(self, workload, X, y):
        self._workload, self._X, self._y = workload, X, y
        self._optimum = functools.cache(self._solve)

    def _solve(self, penalty):
        return self._workload.oracle.fit(self._X, self._y, self._workload.options | {"penalty": penalty}, 1e-10)

    def excess(self, answer):
        options = self._workload.options
        own, least = (
            value(self._X, self._y, options["family"], options.get("l1_ratio", 0), each)
            for each in (answer, self._optimum(answer.penalty))
        )
        return own / least - 1


class Entry(NamedTuple):
    seconds: float
    name: str
    run: Callable
    answer: Answer


def fastest_peer(workload, X, y, judge):
    best = None
    for peer in workload.peers:
        patience = _HOPELESS * best.seconds if best else math.inf
        entry = loosest_entry(peer, functools.partial(peer.fit, X, y, workload.options), judge, patience)
        if entry and entry.seconds < 1:
            entry = entry._replace(seconds=min(timed(entry.run)[0] for _ in range(3)))
        if entry and (not best or entry.seconds < best.seconds):
            best = entry
    if best is None:
        raise AssertionError(f"no peer reached the optimum of {workload.title}")
    return best


def loosest_entry(peer, fit, judge, patience):
    """The peer at the loosest tolerance that still reaches the optimum, or None.

    A tolerance only says where a peer stops along one path, so all that are tighter pass too, and bisection finds it.
    The loosest is tried first, since it is the quickest way to see that a peer is hopeless.
    """
    entry, place, failed, passed = None, 0, -1, len(peer.tolerances)
    while passed - failed > 1:
        tolerance = peer.tolerances[place]
        name = peer.name if len(peer.tolerances) == 1 else f"{peer.name}, tol {tolerance:g}"
        seconds, answer = timed(run := functools.partial(fit, tolerance))
        excess = judge.excess(answer)
        print(f"  {name}: {duration(seconds)}, {excess:.0e} above the optimum", file=sys.stderr)
        if excess <= EQUAL:
            entry, passed = Entry(seconds, name, run, answer), place
        elif seconds > patience:
            return None
        else:
            failed = place
        place = (failed + passed) // 2
    return entry


def peak_bytes(run):
    """The most that Python and NumPy held at once, beyond what they held before."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def floor_of(workload, X):
    numbers = X.iloc[:, :-1].to_numpy() if isinstance(X, pd.DataFrame) else X
    if workload.floor == "pass":
        return lambda: numbers @ np.ones(numbers.shape[1])
    narrow = numbers if len(numbers) > numbers.shape[1] else numbers.T
    return lambda: narrow.T @ narrow


def as_file(X, y):
    """The rows and their targets as an .npz file, or as Arrow if some are text; and the options that go with that."""
    file = io.BytesIO()
    if isinstance(X, pd.DataFrame):
        X.assign(y=y).to_feather(file, compression="uncompressed")
        return file.getvalue(), {"target": "y"}
    np.savez(file, X=X, y=y)
    return file.getvalue(), {}


class Round(NamedTuple):
    """The seconds of each side on one table."""

    ours: float
    served: float
    peer: float
    floor: float
    peer_name: str
    memory: str


def one_round(workload, seed, client):
    X, y = workload.data(seed)
    judge = Judge(workload, X, y)
    body, options = as_file(X, y)
    options |= workload.options | workload.fixed
    first_row = {"rows": X[:1].to_dict("records")} if isinstance(X, pd.DataFrame) else {"X": X[:1].tolist()}

    def ours():
        """Until the model is usable: it has given its report, and has predicted a row."""
        model = betahat_models.fit(X, y, **workload.options, **workload.fixed)
        model.predict(X[:1])
        return model.report()

    def served():
        report = client.post("/fit", params=options, content=in_pieces(body)).raise_for_status().json()
        client.post("/predict", json=first_row).raise_for_status()
        return report

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The peers', at tolerances that the judge then refuses.
        _, name, peer, theirs = fastest_peer(workload, X, y, judge)
        for answer in (Answer.of_report(ours()), Answer.of_report(served())):
            if not (excess := judge.excess(answer)) <= EQUAL:
                raise AssertionError(f"{workload.title}: our objective is {excess:.1e} above the optimum")
            if theirs.std_errors is not None:
                # glum's are larger than statsmodels' and ours, by about terms / (2 · rows).
                np.testing.assert_allclose(answer.std_errors, theirs.std_errors, rtol=1e-4)
        seconds = take_turns([ours, served, peer, floor_of(workload, X)], _TURNS)
        own, other = (peak_bytes(run) for run in (ours, peer))
    size = X.memory_usage().sum() if isinstance(X, pd.DataFrame) else X.nbytes
    return Round(*seconds, name, f"{megabytes(own)}; peer {megabytes(other)}; data {megabytes(size)}")


def race(workload, rounds, client):
    """Give a row for the library and one for /fit, each from the round in which its ratio was the middle one."""
    results = [one_round(workload, seed, client) for seed in range(rounds)]
    for side, title, target in (
        ("ours", workload.title, workload.target),
        ("served", "the same by /fit", workload.served_target),
    ):
        ratios = [each.peer / getattr(each, side) for each in results]
        middle = middle_of(results, ratios)
        own = getattr(middle, side)
        peer = f"{duration(middle.peer)}, {middle.peer_name}"
        rest = (middle.memory, f"{own / middle.floor:.1f} × {workload.floor}") if side == "ours" else ("", "")
        yield table_row(title, duration(own), peer, ratios, target, *rest)
