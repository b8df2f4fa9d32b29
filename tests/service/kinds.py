"""A request for each kind of model, and the calls that can be made on one."""

import numpy as np


def _rows(count=90):
    random = np.random.default_rng(0)
    a, b, noise = random.standard_normal((3, count))
    city = random.choice(["Oslo", "Lima", "Pune"], count)
    score = a - 0.5 * b + (city == "Oslo") + noise
    return [
        {
            "a": a[row].round(3).item(),
            "b": None if row % 17 == 3 else b[row].round(3).item(),
            "city": str(city[row]),
            "member": row % 3 == 0,
            "day": f"2024-{row % 12 + 1:02}-{row % 27 + 1:02}",
            "amount": np.exp(score[row] / 2).round(3).item(),
            "bought": "yes" if score[row] > 0.3 else "no",
            "tier": "low" if score[row] < -0.4 else "mid" if score[row] < 0.9 else "top",
        }
        for row in range(count)
    ]


ROWS = _rows()
FEATURES = ["a", "b", "city", "member", "day"]
_SHARES = [1 / (1 + np.exp(-2 * row["a"]).item()) for row in ROWS]
_BINARY = {"probabilities": _SHARES, "y": [row["bought"] for row in ROWS]}
_THREE = {"logits": [[-row["a"], 0, row["a"]] for row in ROWS], "y": [row["tier"] for row in ROWS]}


def _fit(target, **options):
    return "/fit", {"rows": ROWS, "features": FEATURES, "target": target, "penalty": 0.01, "folds": 3} | options


def _with_outcomes(rows):
    random = np.random.default_rng(1)
    for row in rows:
        days, followed = random.exponential(100 / row["amount"]), random.uniform(20, 300)
        yield row | {
            "visits": int(random.negative_binomial(2, 1 / (1 + row["amount"]))),
            "claim": round(random.gamma(2, row["amount"]) * random.poisson(1), 3),
            "offers": 8,
            "taken": int(random.binomial(8, row["amount"] / (1 + row["amount"]))),
            "days": round(min(days, followed), 1),
            "left": days < followed,
        }


OUTCOME_ROWS = list(_with_outcomes(ROWS))
FAMILY_KINDS = {
    "negative_binomial": _fit("visits", rows=OUTCOME_ROWS, family="negative_binomial", penalty=0),
    "gamma": _fit("amount", family="gamma", penalty="auto"),
    "tweedie": _fit("claim", rows=OUTCOME_ROWS, family="tweedie", tweedie_power=1.3),
    "probit": _fit("bought", link="probit", penalty=0, bootstrap=5),
    "trials": _fit("taken", rows=OUTCOME_ROWS, trials="offers", link="cloglog", calibrate="platt"),
    "ordinal": _fit("tier", family="ordinal", classes=["low", "mid", "top"], penalty=0, bootstrap=5),
    "survival": _fit("days", rows=OUTCOME_ROWS, family="survival", event="left", horizon=60, penalty=0),
}
KINDS = {
    "least_squares": _fit("amount", penalty=0),
    "sandwich": _fit("amount", penalty=0, covariance="hc3", folds=0),
    "ridge": _fit("amount", penalty="auto"),
    "lasso": _fit("amount", l1_ratio=1, folds=None, holdout=0.3),
    "median": _fit("amount", loss="absolute", penalty=0),
    "squared_log": _fit("amount", loss="squared_log", penalty=0),
    "splines": _fit("amount", splines=["a"]),
    "linear_network": _fit("amount", hidden_units=2, activation="sigmoid"),
    "logistic": _fit("bought", penalty=0),
    "firth": _fit("bought", firth=True, penalty=0),
    "interactions": _fit("bought", interactions=["a:city", "b:day"], splines=["a"], penalty=0.1),
    "focal": _fit("bought", loss="focal", calibrate="platt"),
    "isotonic": _fit("bought", calibrate="isotonic", prevalence=0.1),
    "softmax": _fit("tier", penalty=0),
    "logit_norm": _fit("tier", loss="logit_norm", calibrate="temperature"),
    "one_vs_rest": _fit("tier", family="one_vs_rest", calibrate="intercept"),
    "network": _fit("tier", hidden_units=2, activation="sigmoid"),
    "calibrator": ("/calibrators", _BINARY),
    "calibrator_of_three": ("/calibrators", _THREE | {"calibrate": "isotonic"}),
    **{name: FAMILY_KINDS[name] for name in ("negative_binomial", "trials", "ordinal", "survival")},
}

PREDICT_OPTIONS = [
    {},
    {"explain": True},
    {"coverage": 0.8},
    {"coverage": 0.9999},
    {"confidence": 0.9},
    {"logits": True},
    {"threshold": 0.2},
    {"false_positive_cost": 1, "false_negative_cost": 4},
    {"temperature": 2, "coverage": 0.8},
    {"calibrated": False},
    {"prevalence": 0.05},
    {"id_column": "day"},
]


def labelled_data(kind):
    """Rows, or another model's outputs, with their true values."""
    return {name: value for name, value in KINDS[kind][1].items() if name in ("rows", "probabilities", "logits", "y")}
