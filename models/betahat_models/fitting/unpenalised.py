"""Fits with no penalty: collinear terms are dropped, and the coefficients get standard errors."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.errors import LimitError, Notice, listed, quote
from betahat_models.core.intervals import Covariance, Inference
from betahat_models.families.family import Family, ScoredRows
from betahat_models.families.losses import Referenced
from betahat_models.fitting.covariance import Sandwich, UndefinedError, inverse_root, sandwich
from betahat_models.fitting.encoded import EncodedRows, Part
from betahat_models.fitting.identifiability import Identified, identify, least_norm, maximise, separating_parts
from betahat_models.fitting.penalised import PenalisedPath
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
from betahat_models.terms.blocks import Block
from betahat_models.terms.layers import Linear


def _location_scale(identified: Identified, solver: str) -> Estimate:
    """A fit whose errors are those of least squares, times a scale that the residuals give."""
    problem, squares = identified.problem, identified.squares
    spec = problem.spec
    width = problem.design.width
    is_squared = problem.scaling.loss.quadratic
    objective = squares if is_squared else problem.objective(problem.scaling.loss, squares.linear)
    if solver == "auto" and problem.whitener is not None and is_squared:
        solver = "qr"
    solution = solve(objective, solver, np.zeros(width), TIGHT, spec.options.seed).scaled(problem.scaling.loss_scale)
    coefficients = problem.coefficients(solution.theta[None])
    bread = inverse_root(squares.hessian(solution.theta), problem.total_weight)
    squared_error = 2 * problem.total_weight * solution.history[-1]
    direct = solution.solver in ("qr", "cholesky", "dual")
    if bread is not None and spec.final and direct and is_worth_refining(problem):
        coefficients[0], squared_error = refine(problem, coefficients[0], problem.unscaled(bread.T).T)

    extras = {"deviance": squared_error} if is_squared else {}
    estimate = Estimate(Scorer(problem.design, coefficients), solution, 0.0, problem.dropped, width, extras=extras)
    try:
        return _with_t_tests(estimate, identified, bread, squared_error)
    except UndefinedError as reason:
        return estimate.with_notice(reason.notice)


def _with_t_tests(estimate: Estimate, identified: Identified, bread: Floats | None, squared_error: float) -> Estimate:
    problem, squares, theta = identified.problem, identified.squares, estimate.solution.theta
    spec, covariance = problem.spec, problem.spec.covariance
    count, df = _residual_df(problem)
    if bread is None:
        raise UndefinedError("there are no more rows than coefficients")
    has_corner = problem.scaling.loss.has_corner
    deviation = None
    if has_corner:
        scale = _error_scale(problem, squares, theta)
    else:  # Of one case, or of a row of the mean weight.
        deviation = float(np.sqrt(squared_error / df * (count / problem.total_weight)))
        scale = deviation / problem.scaling.scale
    if covariance == "model":
        found = Sandwich(bread * scale * np.sqrt(problem.total_weight / problem.observations))
    else:
        found = sandwich(problem, squares, theta, bread, covariance, signs=has_corner)
        found = found._replace(root=found.root * scale) if has_corner else found
    if not np.isfinite(found.root).all():
        raise UndefinedError("the residuals are too large for a number")
    spread = Covariance(problem.unscaled(found.root.T).T * problem.scaling.scale, df, deviation, found.typical_df)
    errors = np.hypot.reduce(spread.root, axis=1, initial=0.0)[None]  # Their squares may be past a float's range.
    name = "kernel" if has_corner and covariance == "model" else covariance
    level = spec.options.coverage
    table = Inference.wald(estimate.scorer.coefficients, errors, df if found.df is None else found.df, name, level)
    return estimate.with_inference(table, spread).with_notice(*found.notices)


def _error_scale(problem: ScaledProblem, objective: Objective, theta: Floats) -> float:
    def block_rows(block: Block) -> Floats:
        columns = np.column_stack([block.y, objective.scores(block, theta), block.weights])
        return np.asarray(columns[block.weights > 0])

    y, scores, weights = np.hsplit(gather(objective.data, block_rows), 3)
    scale = problem.spec.family.error_scale(
        ScoredRows(y, scores, weights[:, 0], problem.spec.weighting), problem.observations
    )
    if scale is None:
        raise UndefinedError("most residuals are exactly 0")
    return scale


_FALLBACK_PRIOR = 0.1
"""The fallback ridge is this over the observations: a normal prior with a deviation of about 3 for each coefficient."""


def _maximum_likelihood(problem: ScaledProblem) -> Estimate:
    """The minimum of the family's loss, with Wald tests; or a remedy, where there is no finite one."""
    spec = problem.spec
    family = spec.family
    if family.binary is not None:
        return _class_by_class(problem, family.binary)
    objective = problem.objective(problem.scaling.loss, Linear(spec.scores, problem.design.width))
    if family.likelihood is None:
        solution = solve(objective, spec.options.solver, objective.linear.start(), TIGHT, spec.options.seed)
        return _estimate(problem, solution, None)
    is_likelihood = family.likelihood == family.loss
    loss = objective.row_loss if is_likelihood else family.likelihood
    reference = None
    if loss.shift_invariant:
        given = spec.options.reference_class
        reference = spec.scores - 1 if given is None else class_place(spec.outcome.classes, given, "reference_class")
        objective = problem.objective(
            Referenced(problem.scaling.loss, reference), Linear(spec.scores - 1, problem.design.width)
        )
        loss = Referenced(loss, reference)
    likelihood = replace(objective, row_loss=loss)
    if spec.options.firth:
        return _firth(problem, likelihood)
    maximum, direction = maximise(likelihood)
    if direction is not None:
        return _separated(problem, likelihood, direction)
    resumed = spec.options.solver in ("auto", "newton") and is_likelihood
    start = maximum.theta if resumed else np.zeros_like(maximum.theta)
    solution = maximum
    if resumed and spec.final:
        solution = plain_newton(likelihood, start, TIGHT) if len(start) else maximum
        moved = solution.theta is not start
        solution = replace(solution, history=maximum.history + solution.history * moved)
    elif not resumed:
        solution = solve(objective, spec.options.solver, start, TIGHT, spec.options.seed)
    return _with_wald(_estimate(problem, solution, reference), problem, objective)


def _estimate(problem: ScaledProblem, solution: Solution, reference: int | None) -> Estimate:
    scores = problem.spec.scores - (reference is not None)
    coefficients = problem.coefficients(solution.theta.reshape(scores, problem.design.width))
    if reference is not None:
        coefficients = np.insert(coefficients, reference, 0.0, axis=0)
    scorer = Scorer(problem.design, coefficients, tau=problem.spec.tau)
    solution = solution.scaled(problem.scaling.loss_scale)
    return Estimate(scorer, solution, 0.0, problem.dropped, len(solution.theta), reference=reference)


def _with_wald(estimate: Estimate, problem: ScaledProblem, objective: Objective) -> Estimate:
    """Add standard errors from the information, or from a sandwich where the model's own would not hold."""
    spec = problem.spec
    if not spec.final:
        return estimate
    theta = estimate.solution.theta
    kind, fault = _covariance_kind(problem, estimate)
    is_cautious = fault is not None and kind != "model"
    if fault is not None:
        remedy = "robust ones (hc0)" if is_cautious else "wrong; covariance=auto gives robust ones"
        estimate = estimate.with_notice(Notice("overdispersed", f"{fault}, so the standard errors are {remedy}"))
    objective = replace(objective, row_loss=objective.row_loss.expected())
    weight_of_one = problem.total_weight / (problem.observations * problem.scaling.loss_scale)
    try:
        if (bread := inverse_root(objective.hessian(theta), problem.total_weight)) is None:
            raise UndefinedError("the information is singular")
        dispersion, df = _dispersion(problem, estimate.scorer) if spec.family.has_scale else (1.0, None)
        errors = Sandwich(bread * np.sqrt(weight_of_one * dispersion))
        if kind != "model":
            # Separated rows have next to no residuals, from which a sandwich would claim that it is all but certain.
            least = weight_of_one if estimate.firth and spec.options.covariance == "auto" else 0.0
            errors = sandwich(problem, objective, theta, bread, kind, least=least, cautious=is_cautious)
    except UndefinedError as reason:
        return estimate.with_notice(reason.notice)
    roots = [problem.unscaled(part.T).T for part in np.split(errors.root, objective.linear.scores)]
    std_errors = np.linalg.norm(roots, axis=2)
    term_df = errors.df
    if estimate.reference is not None:
        std_errors = np.insert(std_errors, estimate.reference, np.nan, axis=0)
        term_df = None if term_df is None else np.insert(term_df, estimate.reference, np.nan, axis=0)
    covariance = Covariance(roots[0], df, robust_df=errors.typical_df) if spec.scores == 1 else None
    coefficients = estimate.scorer.coefficients
    table = Inference.wald(coefficients, std_errors, df if term_df is None else term_df, kind, spec.options.coverage)
    return estimate.with_inference(table, covariance).with_notice(*errors.notices)


def _covariance_kind(problem: ScaledProblem, estimate: Estimate) -> tuple[str, str | None]:
    """The kind of standard errors, and any fault that the family finds with the model's own."""
    spec = problem.spec
    if spec.covariance != "model":
        return spec.covariance, None
    if spec.family.likelihood != spec.family.loss:
        return "hc0", None  # The curvature of a loss that is no likelihood is no variance.
    fault = spec.family.dispersion_fault(_scored_rows(problem, estimate.scorer), len(estimate.solution.theta))
    return "hc0" if fault is not None and spec.options.covariance == "auto" else "model", fault


def _residual_df(problem: ScaledProblem) -> tuple[float, float]:
    """How many cases or rows there are, and how many more that is than the coefficients."""
    count = problem.total_weight if problem.spec.weighting.counts_cases else problem.row_count
    if count <= problem.design.width:
        raise UndefinedError("there are no more rows than coefficients")
    return count, count - problem.design.width


def _dispersion(problem: ScaledProblem, scorer: Scorer) -> tuple[float, float]:
    """Pearson's estimate, for one case or a row of the mean weight, and its degrees of freedom."""
    family = problem.spec.family
    count, df = _residual_df(problem)
    pearson = _scored_rows(problem, scorer).reduce(
        lambda rows: rows.weights @ family.residuals(rows.y, rows.scores) ** 2
    )
    return pearson.item() / df * count / problem.total_weight, df


def _scored_rows(problem: ScaledProblem, scorer: Scorer) -> Dataset[ScoredRows]:
    weighting, positive = problem.spec.weighting, problem.spec.outcome.positive
    return problem.rows.map(
        lambda rows: ScoredRows(rows.y, scorer.scores(rows.features), rows.weights, weighting, positive)
    )


def _firth(problem: ScaledProblem, likelihood: Objective) -> Estimate:
    width = problem.design.width
    total = problem.observations * problem.scaling.loss_scale
    firth = Firth(likelihood, total)
    solution = plain_newton(firth, np.zeros(width), TIGHT)
    # The determinant in the penalty depends on the units of the terms, by a constant.
    contrasts = problem.unscaled(np.eye(width)).T
    constant = (np.linalg.slogdet(contrasts)[1] - width / 2 * np.log(total)) / total
    stated = replace(solution, history=tuple(value + constant for value in solution.history))
    log_prior = total * (likelihood.at(solution.theta).value - stated.history[-1])
    estimate = _with_wald(
        replace(_estimate(problem, stated, None), firth=True, log_prior=log_prior), problem, likelihood
    )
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
    if not can_profile(problem.row_count, problem.observations, width, max(len(problem.spec.outcome.classes) - 1, 1)):
        return replace(estimate, inference=replace(estimate.inference, columns=columns))
    columns |= profile(
        firth, solution.theta, estimate.scorer.coefficients[0], contrasts, root, problem.spec.options.coverage
    )
    return replace(estimate, inference=Inference(columns, "model", "likelihood_ratio"))


def _separated(problem: ScaledProblem, likelihood: Objective, direction: Floats) -> Estimate:
    spec = problem.spec
    if spec.family.takes_firth and spec.scores == 1:
        estimate, remedy = _firth(problem, likelihood), "Firth's method was used instead"
    else:
        options = replace(spec.options, standardize=True, l1_ratio=0.0)
        ridged = scale_problem(problem.encoded, problem.part, replace(spec, options=options), penalised=True)
        estimate = PenalisedPath(ridged).estimate(_FALLBACK_PRIOR / problem.observations, TIGHT)
        remedy = f"a small ridge penalty of {estimate.penalty:.3g} was used instead"
    if not spec.final:
        return estimate
    design, parts = problem.design, separating_parts(problem, likelihood.data, direction)
    names = list(dict.fromkeys(design.owners[part] for part in parts))
    cause, advice = listed(names), "Check these columns for a leak, merge their rare levels"
    if parts and all(design.names[design.intercept + part].endswith(MISSING_LEVEL) for part in parts):
        cause, advice = (
            f"the gaps in {cause}" + ", which are all of one class" * bool(spec.outcome.classes),
            "Leave them out with missing=drop",
        )
    message = (
        f"{spec.family.no_maximum(cause)}, so maximum likelihood has no finite answer; {remedy}. "
        f"{advice}, or use penalty=auto"
    )
    return estimate.with_notice(Notice("separation", message, names[0] if names else None))


def _class_by_class(problem: ScaledProblem, binary: Family) -> Estimate:
    """A model of each class against the rest, so that only those that are separated need a remedy."""
    spec, parts = problem.spec, []
    for place in range(spec.scores):
        outcome = replace(spec.outcome, family=binary, positive=place)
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
    estimate = replace(_estimate(problem, solution, None), firth=any(part.firth for part in parts), notices=notices)
    tables = [part.inference for part in parts if part.inference is not None]
    if len(tables) < len(parts):
        return estimate
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    columns = {name: np.vstack([table.columns[name] for table in tables]) for name in shared}
    return estimate.with_inference(Inference(columns, tables[0].covariance, max(t.test for t in tables)), None)


def estimate_unpenalised(encoded: EncodedRows, part: Part, spec: Spec) -> Estimate:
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
        estimate = _location_scale(identified, solver)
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
