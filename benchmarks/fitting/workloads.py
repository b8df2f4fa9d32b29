"""What is fitted, by whom, and how much faster we must be."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.fitting import data, peers

PENALTIES = np.geomspace(1e-8, 1, 20).tolist()


@dataclass(frozen=True)
class Workload:
    title: str
    data: object
    options: dict
    target: float | None
    peers: tuple
    """The likeliest winner first. Solvers that take minutes here are left out."""
    oracle: peers.Peer
    """At its tightest tolerance, it gives the optimum."""
    floor: str = "Gram"
    """The least that any exact method must do: one Gram matrix, or one pass."""
    fixed: dict = field(default_factory=lambda: {"standardize": False, "folds": 0})


def _logistic(title, source, target, rows=300_000, strength=100):
    options = {"family": "logistic", "penalty": 1 / (rows * strength)}
    return Workload(title, source, options, target, (peers.NEWTON, peers.GLUM), peers.NEWTON)


def _tuned(title, source, family, target, peer, oracle):
    options = {"family": family, "penalty_grid": PENALTIES}
    return Workload(title, source, options, target, (peer,), oracle, fixed={"standardize": False})


_LARGE = 300_000, 100
WORKLOADS = {
    "wdbc": _logistic("WDBC, 569 × 30", data.wdbc, 1.5, rows=569, strength=1),
    "logistic": _logistic("logistic, 300,000 × 100", partial(data.logistic, *_LARGE), 4),
    "mnist": Workload(
        "MNIST softmax, 5,000 × 784",
        data.mnist,
        {"family": "softmax", "penalty": 1 / 5000},
        5,
        (peers.NEWTON_CG, peers.LBFGS),
        peers.NEWTON_CG,
        "pass",
    ),
    "least-squares": Workload(
        "least squares with errors, 1,000,000 × 100",
        partial(data.linear, 1_000_000, 100),
        {"family": "linear", "penalty": 0},
        5,
        (peers.GLUM, peers.OLS),
        peers.RIDGE,
    ),
    "wide": Workload(
        "wide ridge, 2,000 × 20,000",
        partial(data.wide, 2_000, 20_000),
        {"family": "linear", "penalty": 100 / 2000},
        1.5,
        (peers.RIDGE_CG, peers.RIDGE),
        peers.RIDGE,
    ),
    "tuned-logistic": _tuned(
        "tuned logistic, 50,000 × 100",
        partial(data.logistic, 50_000, 100),
        "logistic",
        5,
        peers.LOGISTIC_CV,
        peers.NEWTON,
    ),
    "tuned-ridge": _tuned(
        "tuned ridge, 50,000 × 100", partial(data.linear, 50_000, 100), "linear", 8, peers.RIDGE_CV, peers.RIDGE
    ),
    "rare-indicators": _logistic("logistic, rare indicators", partial(data.rare_indicators, *_LARGE), 1),
    "rare-positives": _logistic("logistic, 0.2% positives", partial(data.logistic, *_LARGE, base=-8.2), 1),
    "heavy-tails": _logistic("logistic, heavy tails", partial(data.logistic, *_LARGE, tails=2), 1),
    "levels": Workload(
        "5,000 levels, 500,000 × 11",
        partial(data.many_levels, 500_000, 10, 5_000),
        {"family": "logistic", "penalty": 1 / 500_000},
        1,
        (peers.NEWTON_CG, peers.GLUM),
        peers.NEWTON_CG,
        "pass",
    ),
    "lasso": Workload(
        "lasso, 300,000 × 100",
        partial(data.linear, *_LARGE),
        {"family": "linear", "penalty": 0.01, "l1_ratio": 1},
        None,
        (peers.GLUM,),
        peers.LASSO,
    ),
    "logistic-lasso": Workload(
        "logistic lasso, 300,000 × 100",
        partial(data.logistic, *_LARGE),
        {"family": "logistic", "penalty": 0.002, "l1_ratio": 1},
        None,
        (peers.GLUM,),
        peers.GLUM,
    ),
}
