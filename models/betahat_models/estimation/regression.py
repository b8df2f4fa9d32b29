"""Unpenalised least squares and median regression."""

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.errors import Notice
from betahat_models.estimation.collinearity import Identified
from betahat_models.estimation.covariance import Sandwich, UndefinedError, inverse_root, median_error_scale, sandwich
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

    extras = {} if median else {"deviance": squared_error}
    estimate = Estimate(Scorer(frame.design, coefficients), solution, 0.0, frame.dropped, width, extras=extras)
    try:
        return _with_t_tests(estimate, identified, bread, squared_error)
    except UndefinedError as reason:
        return estimate.with_notice(Notice("no_standard_errors", f"there are no standard errors: {reason}"))


def _with_t_tests(estimate: Estimate, identified: Identified, bread: Floats | None, squared_error: float) -> Estimate:
    frame, squares, theta = identified.frame, identified.squares, estimate.solution.theta
    spec, covariance = frame.spec, frame.spec.covariance
    count = frame.total_weight if spec.weighting.counts_cases else frame.row_count
    df = count - frame.design.width
    if df <= 0 or bread is None:
        raise UndefinedError("there are no more rows than coefficients")
    median, deviation = spec.outcome.loss == "absolute", None
    if median:
        scale = median_error_scale(squares, theta, frame.observations)
    else:  # Of one case, or of a row of the mean weight.
        deviation = float(np.sqrt(squared_error / df * (count / frame.total_weight)))
        scale = deviation / frame.y_scale
    if covariance == "model":
        found = Sandwich(bread * scale * np.sqrt(frame.total_weight / frame.observations))
    else:
        found = sandwich(frame, squares, theta, bread, covariance, signs=median)
        found = found._replace(root=found.root * scale) if median else found
    if not np.isfinite(found.root).all():
        raise UndefinedError("the residuals are too large for a number")
    spread = Spread(frame.unscaled(found.root.T).T * frame.y_scale, df, deviation, found.typical_df)
    errors = np.hypot.reduce(spread.root, axis=1, initial=0.0)[None]  # Their squares may be past a float's range.
    name, level = "kernel" if median and covariance == "model" else covariance, spec.options.coverage
    table = Inference.wald(estimate.scorer.coefficients, errors, df if found.df is None else found.df, name, level)
    return estimate.with_inference(table, spread).with_notice(*found.notices)
