"""One Wald test of all the terms of each feature and interaction, under the covariance of the coefficient table."""

from collections import defaultdict
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.statistics import Inference
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.terms.design import Design


def columns_by_owner(design: Design) -> dict[str, list[int]]:
    """List the columns of each feature and interaction that has any, in the order of the coefficient table."""
    columns = defaultdict[str, list[int]](list)
    for index, owner in enumerate(design.owners, design.intercept):
        columns[owner].append(index)
    return {name: columns[name] for name in design.groups if name in columns}


def feature_tests(spec: Spec, estimate: Estimate) -> list[dict[str, Any]] | None:
    """Test that all the coefficients of each feature are 0, in every class at once unless those are fitted apart."""
    if (inference := estimate.inference) is None:
        return None
    sets: list[tuple[dict[str, Any], list[int]]] = [({}, [0])]
    if spec.family.binary is not None:
        sets = [({"class": label}, [score]) for score, label in enumerate(spec.outcome.classes)]
    elif spec.family.score_per_class:
        sets = [({}, [score for score in range(spec.scores) if score != estimate.reference])]
    coefficients = estimate.scorer.coefficients
    return [
        {"feature": name, **of_class, **_wald_test(coefficients, inference, np.ix_(scores, columns))}
        for name, columns in columns_by_owner(estimate.scorer.design).items()
        for of_class, scores in sets
    ]


def _wald_test(coefficients: Floats, inference: Inference, cells: Any) -> dict[str, Any]:
    errors = inference.columns["std_error"][cells].reshape(-1, 1)
    count = len(errors)
    untested = {"statistic": None, "df": count, "p_value": None}
    if not errors.all():
        return untested
    whitened = coefficients[cells].ravel() / errors[:, 0]
    if count > 1:
        whitened, _, rank, _ = np.linalg.lstsq(inference.root[cells].reshape(count, -1) / errors, whitened)
        if rank < count:
            return untested
    statistic = float(whitened @ whitened)
    if (df := degrees_of_freedom(inference, cells)) is None:
        return {"statistic": statistic, "df": count, "p_value": float(scipy.special.chdtrc(count, statistic))}
    # A covariance from few groups is rough in every direction, for which Hotelling's rule allows.
    left = df - (count - 1) * (inference.covariance == "cluster")
    if left <= 0:
        return untested | {"statistic": statistic}
    f = statistic / count * left / df
    p = float(scipy.special.fdtrc(count, left, f))
    return {"statistic": statistic, "df": count, "p_value": p, "f_statistic": f, "df_denominator": left}


def degrees_of_freedom(inference: Inference, cells: Any) -> float | None:
    """Give those of the t tests of some coefficients: where each has its own, their harmonic mean."""
    if "df" not in inference.columns:
        return inference.df
    own = inference.columns["df"][cells]
    return float(1 / np.nanmean(1 / own)) if own.size else None
