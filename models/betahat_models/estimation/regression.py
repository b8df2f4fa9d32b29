"""Unpenalised least squares and median regression."""

import numpy as np

from betahat_models.errors import Notice
from betahat_models.estimation.collinearity import Identified
from betahat_models.estimation.covariance import inverse_root, median_error_scale, sandwich_root
from betahat_models.estimation.intervals import Inference, Spread
from betahat_models.estimation.penalised import loss_scale, on_stated_scale
from betahat_models.estimation.refinement import is_worth_refining, refine
from betahat_models.estimation.spec import Estimate
from betahat_models.scorer import Scorer
from betahat_models.solvers.choice import solve
from betahat_models.solvers.solution import TIGHT


def estimate_regression(identified: Identified, solver: str) -> Estimate:
    frame, squares = identified.frame, identified.squares
    spec, width = frame.spec, frame.design.width
    median = spec.outcome.loss == "absolute"
    objective = frame.objective(spec.family, squares.linear) if median else squares
    if solver == "auto" and frame.whitener is not None and not median:
        solver = "qr"
    solution = solve(objective, solver, np.zeros(width), TIGHT, spec.options.seed)
    coefficients = frame.coefficients(solution.theta[None])
    solution = on_stated_scale(solution, loss_scale(frame, frame.y_scale))
    bread = inverse_root(squares.hessian(solution.theta), frame.total_weight)
    squared_error = 2 * frame.total_weight * solution.history[-1]
    direct = solution.solver in ("qr", "cholesky", "dual")
    if bread is not None and spec.final and direct and is_worth_refining(frame):
        coefficients[0], squared_error = refine(frame, coefficients[0], frame.unscaled(bread.T).T)

    df, covariance = frame.total_weight - width, "kernel" if median else spec.options.covariance
    deviation, root = None, None
    if df <= 0 or bread is None:
        reason = "there are no more rows than coefficients"
    elif median:
        root, reason = bread * median_error_scale(objective, solution.theta), "most residuals are exactly 0"
    else:
        deviation, reason = (
            float(np.sqrt(squared_error / df)),
            "one row settles a coefficient; use covariance=hc0",
        )
        root = bread * deviation / frame.y_scale
        if covariance != "model":
            root = sandwich_root(objective, solution.theta, bread, leverage=covariance == "hc3")

    extras = {} if median else {"deviance": squared_error}
    estimate = Estimate(Scorer(frame.design, coefficients), solution, 0.0, frame.dropped, width, extras=extras)
    if root is None or not np.isfinite(root).all():
        return estimate.with_notice(Notice("no_standard_errors", f"there are no standard errors: {reason}"))
    spread = Spread(frame.unscaled(root.T).T * frame.y_scale, df, deviation)
    errors = np.hypot.reduce(spread.root, axis=1, initial=0.0)[None]  # Their squares may be past a float's range.
    return estimate.with_inference(Inference.wald(coefficients, errors, df, covariance, spec.options.coverage), spread)
