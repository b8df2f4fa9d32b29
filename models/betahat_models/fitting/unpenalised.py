"""Fits with no penalty: collinear terms are dropped, and a likelihood with no maximum gets a remedy."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import LimitError, Notice, listed, quote
from betahat_models.core.intervals import Inference
from betahat_models.families.family import Family
from betahat_models.families.losses import Referenced
from betahat_models.fitting.covariance import with_standard_errors
from betahat_models.fitting.encoded import EncodedRows, FoldMask
from betahat_models.fitting.firth import estimate_firth
from betahat_models.fitting.identifiability import identify, least_norm, maximise, separating_parts
from betahat_models.fitting.least_squares import estimate_location
from betahat_models.fitting.penalised import PenalisedPath
from betahat_models.fitting.scaled import ScaledProblem, scale_problem
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.scorer import Scorer
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.schema.outcome import class_index
from betahat_models.solvers.choice import MAX_SYSTEM, solve
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT, Solution
from betahat_models.terms.layers import Linear

_FALLBACK_PRIOR = 0.1
"""The fallback ridge is this over the observations: a normal prior with a deviation of about 3 for each coefficient."""


def estimate_unpenalised(encoded: EncodedRows, part: FoldMask, spec: Spec) -> Estimate:
    """Fit the rows of a part, on those of the terms that are independent there."""
    problem = scale_problem(encoded, part, spec, penalised=False)
    joint = spec.scores if spec.family.binary is None else 1
    if (size := min(problem.design.width, problem.row_count) * joint) > MAX_SYSTEM:
        detail = f"a fit with penalty=0 would have {size:,} coefficients, and the limit is {MAX_SYSTEM:,}"
        raise LimitError("limit_exceeded", f"{detail}; use a penalty, or fewer features")
    solver = spec.options.solver
    if solver == "auto" and problem.scaling.loss.quadratic and problem.design.width > problem.row_count:
        solver = "dual"
    identified = identify(problem)
    if spec.family.is_additive:
        estimate = estimate_location(identified, solver)
    else:
        estimate = _maximum_likelihood(identified.problem)
    if identified.triangle is None or solver not in ("dual", "gradient_descent") or estimate.firth or estimate.penalty:
        return estimate
    parameters = least_norm(problem, identified, estimate.solution.theta.reshape(-1, identified.problem.design.width))
    coefficients = problem.coefficients(parameters)
    if estimate.reference is not None:
        coefficients = np.insert(coefficients, estimate.reference, 0.0, axis=0)
    message = (
        "the terms are collinear, so many solutions fit equally well; this is the one of least norm, and it "
        "has no standard errors. A penalty, or solver=qr or newton, gives a unique one"
    )
    return replace(
        estimate,
        scorer=Scorer(problem.design, coefficients, tau=spec.tau),
        dropped=problem.dropped,
        inference=None,
        spread=None,
        notices=(Notice("collinear", message),),
    )


def _maximum_likelihood(problem: ScaledProblem) -> Estimate:
    """The minimum of the family's loss, with Wald tests; or a remedy, where there is no finite one."""
    spec = problem.spec
    family = spec.family
    if family.binary is not None:
        return _class_by_class(problem, family.binary)
    objective = problem.objective(problem.scaling.loss, Linear(spec.scores, problem.design.width))
    if family.likelihood is None:
        solution = solve(objective, spec.options.solver, objective.linear.start(), TIGHT, spec.options.seed)
        return problem.estimate(solution)
    is_likelihood = family.likelihood == family.loss
    loss = objective.row_loss if is_likelihood else family.likelihood
    reference = None
    if loss.shift_invariant:
        given = spec.options.reference_class
        reference = spec.scores - 1 if given is None else class_index(spec.outcome.classes, given, "reference_class")
        objective = problem.objective(
            Referenced(problem.scaling.loss, reference), Linear(spec.scores - 1, problem.design.width)
        )
        loss = Referenced(loss, reference)
    likelihood = replace(objective, row_loss=loss)
    if spec.options.firth:
        return estimate_firth(problem, likelihood)
    solution, direction = maximise(likelihood)
    if direction is not None:
        return _separated(problem, likelihood, direction)
    if spec.options.solver not in ("auto", "newton") or not is_likelihood:
        solution = solve(objective, spec.options.solver, objective.linear.start(), TIGHT, spec.options.seed)
    elif spec.final and len(solution.theta):
        polished = plain_newton(likelihood, solution.theta, TIGHT)
        has_moved = polished.theta is not solution.theta
        solution = replace(polished, history=solution.history + polished.history * has_moved)
    return with_standard_errors(problem.estimate(solution, reference), problem, objective)


def _separated(problem: ScaledProblem, likelihood: Objective, direction: Floats) -> Estimate:
    """Fit by Firth's method or with a small ridge, and name the columns along which the likelihood rises for ever."""
    spec = problem.spec
    if spec.family.takes_firth and spec.scores == 1:
        estimate = estimate_firth(problem, likelihood)
        remedy = "Firth's method was used instead"
    else:
        options = replace(spec.options, standardize=True, l1_ratio=0.0)
        ridged = scale_problem(problem.encoded, problem.part, replace(spec, options=options), penalised=True)
        estimate = PenalisedPath(ridged).estimate(_FALLBACK_PRIOR / problem.observations, TIGHT)
        remedy = f"a small ridge penalty of {estimate.penalty:.3g} was used instead"
    if not spec.final:
        return estimate
    design = problem.design
    parts = separating_parts(problem, likelihood.data, direction)
    names = list(dict.fromkeys(design.owners[part] for part in parts))
    cause = listed(names)
    advice = "Check these columns for a leak, merge their rare levels"
    if parts and all(design.names[design.intercept + part].endswith(MISSING_LEVEL) for part in parts):
        cause = f"the gaps in {cause}" + ", which are all of one class" * bool(spec.outcome.classes)
        advice = "Leave them out with missing=drop"
    message = (
        f"{spec.family.no_maximum(cause)}, so maximum likelihood has no finite answer; {remedy}. "
        f"{advice}, or use penalty=auto"
    )
    return estimate.with_notice(Notice("separation", message, names[0] if names else None))


def _class_by_class(problem: ScaledProblem, binary: Family) -> Estimate:
    """A model of each class against the rest, so that only those that are separated need a remedy."""
    spec = problem.spec
    parts = []
    for index in range(spec.scores):
        outcome = replace(spec.outcome, family=binary, positive=index)
        parts.append(_maximum_likelihood(replace(problem, spec=replace(spec, outcome=outcome))))
        if parts[-1].penalty:  # A ridge has other terms, so all the classes must share it.
            whole = problem.objective(problem.scaling.loss, Linear(spec.scores, problem.design.width))
            return _separated(problem, whole, np.concatenate([np.ones(problem.design.width)] * spec.scores))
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
    estimate = replace(problem.estimate(solution), firth=any(part.firth for part in parts), notices=notices)
    tables = [part.inference for part in parts if part.inference is not None]
    if len(tables) < len(parts):
        return estimate
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    columns = {name: np.vstack([table.columns[name] for table in tables]) for name in shared}
    return replace(estimate, inference=Inference(columns, tables[0].covariance, max(t.test for t in tables)))
