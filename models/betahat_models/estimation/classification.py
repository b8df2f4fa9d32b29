"""Unpenalised classifiers, and what stands in for them where the classes are separated."""

from dataclasses import replace

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.errors import Notice, listed, quote
from betahat_models.estimation.covariance import Sandwich, UndefinedError, inverse_root, sandwich
from betahat_models.estimation.frame import Frame, learn_frame
from betahat_models.estimation.intervals import Inference, Spread
from betahat_models.estimation.penalised import PenalisedPath
from betahat_models.estimation.profile import can_profile, profile
from betahat_models.estimation.separation import maximise, separating_parts
from betahat_models.estimation.spec import Estimate
from betahat_models.features.outcome import class_place
from betahat_models.features.schema import MISSING_LEVEL
from betahat_models.objective.families import Logistic, Referenced, Softmax
from betahat_models.objective.firth import Firth
from betahat_models.objective.objective import Objective
from betahat_models.objective.predictors import Linear
from betahat_models.scorer import Scorer
from betahat_models.solvers.choice import solve
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.solution import TIGHT, Solution

_FALLBACK_PRIOR = 0.1
"""The fallback ridge is this over the observations: a normal prior with a deviation of about 3 for each coefficient."""


def estimate_classifier(frame: Frame) -> Estimate:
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


def _estimate(frame: Frame, solution: Solution, reference: int | None) -> Estimate:
    scores = frame.spec.scores - (reference is not None)
    coefficients = frame.coefficients(solution.theta.reshape(scores, frame.design.width))
    if reference is not None:
        coefficients = np.insert(coefficients, reference, 0.0, axis=0)
    scorer = Scorer(frame.design, coefficients, tau=frame.spec.tau)
    return Estimate(scorer, solution, 0.0, frame.dropped, len(solution.theta), reference=reference)


def _with_wald(estimate: Estimate, frame: Frame, objective: Objective) -> Estimate:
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
    spread = Spread(roots[0], robust_df=found.typical_df) if spec.scores == 1 else None
    table = Inference.wald(estimate.scorer.coefficients, errors, df, covariance, spec.options.coverage)
    return estimate.with_inference(table, spread).with_notice(*found.notices)


def _firth(frame: Frame, likelihood: Objective) -> Estimate:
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


def _separated(frame: Frame, likelihood: Objective, direction: Floats) -> Estimate:
    spec = frame.spec
    if spec.outcome.family == "logistic" and spec.outcome.loss == "cross_entropy":
        estimate, remedy = _firth(frame, likelihood), "Firth's method was used instead"
    else:
        options = replace(spec.options, standardize=True, l1_ratio=0.0)
        ridged = learn_frame(frame.encoded, frame.part, replace(spec, options=options), penalised=True)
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


def _one_versus_rest(frame: Frame) -> Estimate:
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
