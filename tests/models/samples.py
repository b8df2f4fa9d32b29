"""Seeded data, and short ways into a report."""

import numpy as np
import pandas as pd
from scipy.special import softmax


def features(rows=200, columns=4, seed=0):
    """Correlated columns of very different scales, far from zero; and the same at unit scale."""
    random = np.random.default_rng(seed)
    unit = random.standard_normal((rows, columns)) + 0.5 * random.standard_normal((rows, 1))
    return (unit + 3) * np.logspace(-2, 3, columns), unit, random


def regression(rows=200, columns=4, seed=0):
    X, unit, random = features(rows, columns, seed)
    return X, 20 + unit @ np.linspace(2, -1, columns) + random.standard_normal(rows)


def classification(rows=200, columns=4, classes=2, seed=0):
    X, unit, random = features(rows, columns, seed)
    p = softmax(unit @ random.standard_normal((columns, classes)) / np.sqrt(columns), axis=1)
    return X, (random.random((rows, 1)) > p.cumsum(axis=1)).sum(axis=1)


def customers(rows=300, seed=0):
    """A table with every type of feature, gaps, and a target of each kind."""
    random = np.random.default_rng(seed)
    age, member = random.normal(40, 12, rows).round(1), random.random(rows) < 0.4
    home = random.choice(["own", "rent", "share"], rows, p=[0.5, 0.3, 0.2])
    score = (age - 40) / 12 + member - 1.2 * (home == "rent")
    table = pd.DataFrame({"age": age, "home": home, "member": member, "income": random.lognormal(10, 0.5, rows)})
    table.loc[random.random(rows) < 0.1, "income"] = np.nan
    return table, (score + random.logistic(size=rows) > 0).astype(int), 50 + 5 * score + random.normal(size=rows)


def column(report, name="estimate"):
    """A field of the coefficient table: (terms,) for one score, and (classes, terms) for several."""
    values = np.array([entry[name] for entry in report["coefficients"]], dtype=float)
    several = report["family"] in ("softmax", "one_vs_rest")
    return values.reshape(len(report["classes"]), -1) if several else values


def by_term(report, name="estimate"):
    return {entry["term"]: entry[name] for entry in report["coefficients"]}


def warning(answer, code):
    """The messages of that code, joined. It is empty where there is none."""
    return " ".join(entry["message"] for entry in answer["warnings"] if entry["code"] == code)


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def joined(peer, X=None):
    """A scikit-learn model's intercept and coefficients; in the units of X, if it saw X standardised."""
    slopes, intercept = np.atleast_2d(peer.coef_), np.atleast_1d(peer.intercept_)
    if X is not None:
        slopes = slopes / X.std(axis=0)
        intercept = intercept - slopes @ X.mean(axis=0)
    return np.column_stack([intercept, slopes]).squeeze()
