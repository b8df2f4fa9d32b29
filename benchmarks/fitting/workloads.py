"""What is fitted, by whom, and how much faster we must be."""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.fitting import data, peers

PENALTIES = np.geomspace(1e-8, 1, 20).tolist()


@dataclass(frozen=True)
class Workload:
    title: str
    data: object
    """Makes the table of a round."""
    options: dict
    target: float | None
    peers: tuple
    """The likeliest winner first. Solvers that take minutes here are left out."""
    oracle: peers.Peer
    """At its tightest tolerance, it gives the optimum."""
    floor: str = "Gram"
    """The least that any exact method must do: one Gram matrix, or one pass."""
    served_target: float | None = None
    """For /fit of an .npz file, against the peer in its own process."""
    fixed: dict = field(default_factory=lambda: {"standardize": False, "folds": 0})


def _logistic(title, source, target, rows=300_000, strength=100, **rest):
    options = {"family": "logistic", "penalty": 1 / (rows * strength)}
    return Workload(title, source, options, target, (peers.NEWTON, peers.GLUM), peers.NEWTON, **rest)


def _tuned(title, source, family, target, peer, oracle, **rest):
    options = {"family": family, "penalty_grid": PENALTIES}
    return Workload(title, source, options, target, (peer,), oracle, fixed={"standardize": False}, **rest)


_LARGE = 300_000, 100
WORKLOADS = {
    "wdbc": _logistic("WDBC, 569 × 30", data.wdbc, None, rows=569, strength=1),
    "logistic": _logistic("logistic, 300,000 × 100", data.varied(data.logistic, *_LARGE), 3, served_target=1),
    "mnist": Workload(
        "MNIST softmax, 4,300 × 784",
        data.varied(data.mnist, 4_300),
        {"family": "softmax", "penalty": 1 / 4300},
        4,
        (peers.NEWTON_CG, peers.LBFGS),
        peers.NEWTON_CG,
        "pass",
        served_target=2,
    ),
    "least-squares": Workload(
        "least squares with errors, 900,000 × 110",
        data.varied(data.linear, 900_000, 110),
        {"family": "linear", "penalty": 0},
        4,
        (peers.GLUM, peers.OLS),
        peers.RIDGE,
        served_target=1,
    ),
    "wide": Workload(
        "wide ridge, 2,000 × 20,000",
        data.varied(data.wide, 2_000, 20_000),
        {"family": "linear", "penalty": 100 / 2000},
        None,
        (peers.RIDGE_CG, peers.RIDGE),
        peers.RIDGE,
    ),
    "tuned-logistic": _tuned(
        "tuned logistic, 50,000 × 100",
        data.varied(data.logistic, 50_000, 100),
        "logistic",
        8,
        peers.LOGISTIC_CV,
        peers.NEWTON,
        served_target=4,
    ),
    "tuned-ridge": _tuned(
        "tuned ridge, 50,000 × 100", data.varied(data.linear, 50_000, 100), "linear", None, peers.RIDGE_CV, peers.RIDGE
    ),
    "rare-indicators": _logistic("logistic, rare indicators", data.varied(data.rare_indicators, *_LARGE), 1),
    "rare-positives": _logistic("logistic, 0.2% positives", data.varied(data.logistic, *_LARGE, base=-8.2), 1),
    "heavy-tails": _logistic("logistic, heavy tails", data.varied(data.logistic, *_LARGE, tails=2), 1),
    "levels": Workload(
        "5,000 levels, 500,000 × 11",
        data.varied(data.many_levels, 500_000, 10, 5_000),
        {"family": "logistic", "penalty": 1 / 500_000},
        1,
        (peers.NEWTON_CG, peers.GLUM),
        peers.NEWTON_CG,
        "pass",
    ),
    "lasso": Workload(
        "lasso, 300,000 × 100",
        data.varied(data.linear, *_LARGE),
        {"family": "linear", "penalty": 0.01, "l1_ratio": 1},
        None,
        (peers.GLUM,),
        peers.LASSO,
    ),
    "logistic-lasso": Workload(
        "logistic lasso, 300,000 × 100",
        data.varied(data.logistic, *_LARGE),
        {"family": "logistic", "penalty": 0.002, "l1_ratio": 1},
        None,
        (peers.GLUM,),
        peers.GLUM,
    ),
}
