"""Fits with no penalty: collinear terms are dropped, and the coefficients get standard errors."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import LimitError, Notice, listed, quote
from betahat_models.core.intervals import Covariance, Inference
from betahat_models.families.losses import Logistic, Referenced, Softmax
from betahat_models.fitting.covariance import Sandwich, UndefinedError, inverse_root, median_error_scale, sandwich
from betahat_models.fitting.encoded import EncodedRows, Part
from betahat_models.fitting.identifiability import Identified, identify, least_norm, maximise, separating_parts
from betahat_models.fitting.penalised import PenalisedPath, loss_scale, on_stated_scale
from betahat_models.fitting.profile import can_profile, profile
from betahat_models.fitting.refinement import is_worth_refining, refine
from betahat_models.fitting.scaled import ScaledProblem, scale_problem
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.scorer import Scorer
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.schema.outcome import class_place
from betahat_models.solvers.choice import MAX_SYSTEM, solve
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.firth import Firth
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT, Solution
from betahat_models.terms.layers import Linear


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
    spread = Covariance(frame.unscaled(found.root.T).T * frame.y_scale, df, deviation, found.typical_df)
    errors = np.hypot.reduce(spread.root, axis=1, initial=0.0)[None]  # Their squares may be past a float's range.
    name, level = "kernel" if median and covariance == "model" else covariance, spec.options.coverage
    table = Inference.wald(estimate.scorer.coefficients, errors, df if found.df is None else found.df, name, level)
    return estimate.with_inference(table, spread).with_notice(*found.notices)


_FALLBACK_PRIOR = 0.1
"""The fallback ridge is this over the observations: a normal prior with a deviation of about 3 for each coefficient."""


def estimate_classifier(frame: ScaledProblem) -> Estimate:
    spec, width = frame.spec, frame.design.width
    if spec.outcome.family == "one_vs_rest":
        return _one_versus_rest(frame)
    if spec.outcome.loss == "logit_norm":
        objective = frame.objective(spec.family, Linear(spec.scores, width))
        solution = solve(objective, spec.options.solver, objective.linear.start(), TIGHT, spec.options.seed)
        return _estimate(frame, solution, None)
    reference = None
    likelihood = frame.objective(Logistic(), Linear(1, width))
    objective = replace(likelihood, family=spec.family)
    if spec.outcome.family == "softmax":
        given = spec.options.reference_class
        reference = spec.scores - 1 if given is None else class_place(spec.outcome.classes, given, "reference_class")
        likelihood = frame.objective(Referenced(Softmax(), reference), Linear(spec.scores - 1, width))
        objective = replace(likelihood, family=Referenced(spec.family, reference))
    if spec.options.firth:
        return _firth(frame, likelihood)
    maximum, direction = maximise(likelihood)
    if direction is not None:
        return _separated(frame, likelihood, direction)
    resumed = spec.options.solver in ("auto", "newton") and spec.outcome.loss == "cross_entropy"
    start = maximum.theta if resumed else np.zeros_like(maximum.theta)
    solution = maximum
    if resumed and spec.final:
        solution = plain_newton(likelihood, start, TIGHT) if len(start) else maximum
        moved = solution.theta is not start
        solution = replace(solution, history=maximum.history + solution.history * moved)
    elif not resumed:
        solution = solve(objective, spec.options.solver, start, TIGHT, spec.options.seed)
    return _with_wald(_estimate(frame, solution, reference), frame, objective)


def _estimate(frame: ScaledProblem, solution: Solution, reference: int | None) -> Estimate:
    scores = frame.spec.scores - (reference is not None)
    coefficients = frame.coefficients(solution.theta.reshape(scores, frame.design.width))
    if reference is not None:
        coefficients = np.insert(coefficients, reference, 0.0, axis=0)
    scorer = Scorer(frame.design, coefficients, tau=frame.spec.tau)
    return Estimate(scorer, solution, 0.0, frame.dropped, len(solution.theta), reference=reference)


def _with_wald(estimate: Estimate, frame: ScaledProblem, objective: Objective) -> Estimate:
    spec, theta, covariance = frame.spec, estimate.solution.theta, frame.spec.covariance
    if not spec.final:
        return estimate
    if covariance == "model" and spec.outcome.loss == "focal":
        covariance = "hc0"  # The focal loss is no likelihood, so its curvature alone is no variance.
    weight_of_one = frame.total_weight / frame.observations
    try:
        if (bread := inverse_root(objective.hessian(theta), frame.total_weight)) is None:
            raise UndefinedError("the information is singular")
        found = Sandwich(bread * np.sqrt(weight_of_one))
        if covariance != "model":
            # Separated rows have next to no residuals, from which a sandwich would claim that it is all but certain.
            least = weight_of_one if estimate.firth and spec.options.covariance == "auto" else 0.0
            found = sandwich(frame, objective, theta, bread, covariance, least=least)
    except UndefinedError as reason:
        return estimate.with_notice(Notice("no_standard_errors", f"there are no standard errors: {reason}"))
    roots = [frame.unscaled(part.T).T for part in np.split(found.root, objective.linear.scores)]
    errors, df = np.linalg.norm(roots, axis=2), found.df
    if estimate.reference is not None:
        errors = np.insert(errors, estimate.reference, np.nan, axis=0)
        df = None if df is None else np.insert(df, estimate.reference, np.nan, axis=0)
    spread = Covariance(roots[0], robust_df=found.typical_df) if spec.scores == 1 else None
    table = Inference.wald(estimate.scorer.coefficients, errors, df, covariance, spec.options.coverage)
    return estimate.with_inference(table, spread).with_notice(*found.notices)


def _firth(frame: ScaledProblem, likelihood: Objective) -> Estimate:
    firth, total, width = Firth(likelihood, frame.observations), frame.observations, frame.design.width
    solution = plain_newton(firth, np.zeros(width), TIGHT)
    # The determinant in the penalty depends on the units of the terms, by a constant.
    contrasts = frame.unscaled(np.eye(width)).T
    constant = (np.linalg.slogdet(contrasts)[1] - width / 2 * np.log(total)) / total
    stated = replace(solution, history=tuple(value + constant for value in solution.history))
    extras = {"penalized_log_likelihood": -total * stated.history[-1]}
    estimate = _with_wald(replace(_estimate(frame, stated, None), firth=True, extras=extras), frame, likelihood)
    if estimate.inference is None or estimate.inference.covariance != "model":
        return estimate
    root, augmented = (
        inverse_root(information(solution.theta), total)
        for information in (likelihood.hessian, firth.augmented_information)
    )
    assert root is not None and augmented is not None
    columns = {
        **estimate.inference.columns,
        "augmented_std_error": np.linalg.norm(contrasts @ augmented, axis=1)[None],
    }
    if not can_profile(frame.row_count, total, width, len(frame.spec.outcome.classes) - 1):
        return replace(estimate, inference=replace(estimate.inference, columns=columns))
    columns |= profile(firth, solution.theta, contrasts, root, frame.spec.options.coverage)
    return replace(estimate, inference=Inference(columns, "model", "likelihood_ratio"))


def _separated(frame: ScaledProblem, likelihood: Objective, direction: Floats) -> Estimate:
    spec = frame.spec
    if spec.outcome.family == "logistic" and spec.outcome.loss == "cross_entropy":
        estimate, remedy = _firth(frame, likelihood), "Firth's method was used instead"
    else:
        options = replace(spec.options, standardize=True, l1_ratio=0.0)
        ridged = scale_problem(frame.encoded, frame.part, replace(spec, options=options), penalised=True)
        estimate = PenalisedPath(ridged).estimate(_FALLBACK_PRIOR / frame.observations, TIGHT)
        remedy = f"a small ridge penalty of {estimate.penalty:.3g} was used instead"
    if not spec.final:
        return estimate
    design, parts = frame.design, separating_parts(frame, likelihood.data, direction)
    names = list(dict.fromkeys(design.owners[part] for part in parts))
    cause, advice = listed(names), "Check these columns for a leak, merge their rare levels"
    if parts and all(design.names[design.intercept + part].endswith(MISSING_LEVEL) for part in parts):
        cause, advice = f"the gaps in {cause}, which are all of one class", "Leave them out with missing=drop"
    message = (
        f"the classes are separated by {cause}, so maximum likelihood has no finite answer; {remedy}. "
        f"{advice}, or use penalty=auto"
    )
    return estimate.with_notice(Notice("separation", message, names[0] if names else None))


def _one_versus_rest(frame: ScaledProblem) -> Estimate:
    """A logistic model for each class, so that only those that are separated need a remedy."""
    spec, parts = frame.spec, []
    for place in range(spec.scores):
        binary = replace(spec, outcome=replace(spec.outcome, family="logistic", positive=place))
        parts.append(estimate_classifier(replace(frame, spec=binary)))
        if parts[-1].penalty:  # A ridge has other terms, so all the classes must share it.
            whole = frame.objective(Logistic(), Linear(spec.scores, frame.design.width))
            return _separated(frame, whole, np.concatenate([np.ones(frame.design.width)] * spec.scores))
    solutions = [part.solution for part in parts]
    longest = max(len(solution.history) for solution in solutions)
    history = sum(np.pad(each.history, (0, longest - len(each.history)), mode="edge") for each in solutions)
    solution = Solution(
        solutions[0].solver,
        np.concatenate([each.theta for each in solutions]),
        tuple(np.asarray(history).tolist()),
        max(each.optimality for each in solutions),
        all(each.converged for each in solutions),
    )
    notices = tuple(
        notice
        if notice.code == "few_groups"
        else replace(notice, message=f"class {quote(label)} against the rest: {notice.message}")
        for label, part in zip(spec.outcome.classes, parts, strict=True)
        for notice in part.notices
    )
    estimate = replace(_estimate(frame, solution, None), firth=any(part.firth for part in parts), notices=notices)
    tables = [part.inference for part in parts if part.inference is not None]
    if len(tables) < len(parts):
        return estimate
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    columns = {name: np.vstack([table.columns[name] for table in tables]) for name in shared}
    return estimate.with_inference(Inference(columns, tables[0].covariance, max(t.test for t in tables)), None)


def estimate_unpenalised(encoded: EncodedRows, part: Part, spec: Spec) -> Estimate:
    frame = scale_problem(encoded, part, spec, penalised=False)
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
