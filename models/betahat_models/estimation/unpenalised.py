"""Fits with no penalty: collinear terms are dropped, and the coefficients get standard errors."""

from dataclasses import replace

import numpy as np

from betahat_models.errors import LimitError, Notice
from betahat_models.estimation.classification import estimate_classifier
from betahat_models.estimation.collinearity import identify, least_norm
from betahat_models.estimation.encoded import Encoded
from betahat_models.estimation.frame import learn_frame
from betahat_models.estimation.regression import estimate_regression
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.estimation.sums import Part
from betahat_models.scorer import Scorer
from betahat_models.solvers.choice import MAX_SYSTEM


def estimate_unpenalised(encoded: Encoded, part: Part, spec: Spec) -> Estimate:
    frame = learn_frame(encoded, part, spec, penalised=False)
    joint = spec.scores if spec.outcome.family == "softmax" else 1
    if (size := min(frame.design.width, frame.row_count) * joint) > MAX_SYSTEM:
        detail = f"a fit with penalty=0 would have {size:,} coefficients, and the limit is {MAX_SYSTEM:,}"
        raise LimitError("limit_exceeded", f"{detail}; use a penalty, or fewer features")
    solver = spec.options.solver
    if solver == "auto" and spec.outcome.loss in ("squared", "squared_log") and frame.design.width > frame.row_count:
        solver = "dual"
    identified = identify(frame)
    if spec.outcome.classes:
        estimate = estimate_classifier(identified.frame)
    else:
        estimate = estimate_regression(identified, solver)
    if identified.triangle is None or solver not in ("dual", "gradient_descent") or estimate.firth or estimate.penalty:
        return estimate
    parameters = least_norm(frame, identified, estimate.solution.theta.reshape(-1, identified.frame.design.width))
    coefficients = frame.coefficients(parameters)
    if estimate.reference is not None:
        coefficients = np.insert(coefficients, estimate.reference, 0.0, axis=0)
    message = (
        "the terms are collinear, so many solutions fit equally well; this is the one of least norm, and it "
        "has no standard errors. A penalty, or solver=qr or newton, gives a unique one"
    )
    return replace(
        estimate,
        scorer=Scorer(frame.design, coefficients, tau=spec.tau),
        dropped=frame.dropped,
        inference=None,
        spread=None,
        notices=(Notice("collinear", message),),
    )
