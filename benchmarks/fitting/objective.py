"""The stated objective, worked out here and not by any of those who are judged by it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import logsumexp


@dataclass(frozen=True)
class Answer:
    penalty: float
    intercepts: np.ndarray
    slopes: np.ndarray
    """(scores, terms)."""
    std_errors: np.ndarray | None = None

    @staticmethod
    def of_peer(penalty, model, std_errors=None):
        return Answer(penalty, np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_), std_errors)

    @staticmethod
    def of_report(report):
        if not report["fit"]["converged"]:
            raise AssertionError("our fit did not converge")
        entries = report["coefficients"]
        table = np.reshape([entry["estimate"] for entry in entries], (len({entry["class"] for entry in entries}), -1))
        errors = np.array([entry["std_error"] for entry in entries]) if report["penalty"] == 0 else None
        return Answer(report["penalty"], table[:, 0], table[:, 1:], errors)


def as_matrix(X):
    """A frame's last column is text, and gets an indicator for each level."""
    if not isinstance(X, pd.DataFrame):
        return X
    codes = X.iloc[:, -1].cat.codes.to_numpy()
    indicators = sp.csr_array((np.ones(len(X)), codes, np.arange(len(X) + 1)))
    return sp.hstack([sp.csr_array(X.iloc[:, :-1].to_numpy()), indicators], format="csr")


def value(X, y, family, l1_ratio, answer):
    z = as_matrix(X) @ answer.slopes.T + answer.intercepts
    if family == "linear":
        losses = (y - z[:, 0]) ** 2 / 2
    elif family == "logistic":
        losses = np.logaddexp(0, z[:, 0]) - y * z[:, 0]
    else:
        losses = logsumexp(z, axis=1) - z[np.arange(len(y)), y]
    size = (1 - l1_ratio) / 2 * (answer.slopes**2).sum() + l1_ratio * np.abs(answer.slopes).sum()
    return losses.mean() + answer.penalty * size
