"""Fits with no penalty: collinear terms are dropped, and a likelihood with no maximum gets a remedy."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import LimitError, Notice, listed, quote
from betahat_models.core.statistics import Inference
from betahat_models.families.family import Family
from betahat_models.families.losses import Referenced
from betahat_models.fitting.covariance import inverse_root, with_standard_errors
from betahat_models.fitting.directions import constraints_of
from betahat_models.fitting.encoded import EncodedRows, FoldMask
from betahat_models.fitting.identifiability import identify, least_norm, maximise, separating_parts
from betahat_models.fitting.penalised import PenalisedPath
from betahat_models.fitting.scaled import ScaledProblem, scale_problem
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.scorer import Scorer
from betahat_models.rows.training import Rows
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.schema.outcome import class_index
from betahat_models.solvers.choice import MAX_SYSTEM, solve
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.firth import Firth, profile
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT, Solution
from betahat_models.terms.blocks import Linear

_FALLBACK_PRIOR = 0.1
"""The fallback ridge is this over the observations: a normal prior with a deviation of about 3 for each coefficient."""


def estimate_unpenalised(encoded: EncodedRows, part: FoldMask, spec: Spec) -> Estimate:
    """Fit the rows of a part, with standard errors unless the target chose a term or a constraint holds one back."""
    problem = scale_problem(encoded, part, replace(spec, directions={}), penalised=False)
    estimate = _unconstrained(problem)
    if spec.directions:
        constraints = constraints_of(estimate.scorer.design, spec.directions)
        if (constraints @ estimate.scorer.coefficients[0] < 0).any():
            reason = (
                "increasing or decreasing holds an effect back, and the usual ones are for coefficients that are free"
            )
            return _without_standard_errors(_constrained(problem, spec, estimate), spec, reason)
    if chosen := [term.label for term in problem.design.terms if term.is_chosen]:
        reason = f"the terms of {listed(chosen)} were chosen to fit these rows, so the usual ones would be too sure"
        return _without_standard_errors(estimate, spec, reason)
    return estimate


def _without_standard_errors(estimate: Estimate, spec: Spec, reason: str) -> Estimate:
    """Withhold them, and the count of free parameters on which AIC rests. A fold keeps its own, for its intervals."""
    if not spec.final:
        return estimate
    notice = Notice("no_standard_errors", f"there are no standard errors or p-values: {reason}")
    others = tuple(each for each in estimate.notices if each.code in ("separation", "collinear"))
    return replace(estimate, inference=None, spread=None, parameters=None, notices=(*others, notice))


def _constrained(problem: ScaledProblem, spec: Spec, free: Estimate) -> Estimate:
    """Fit within the constraints, which the `free` estimate breaks."""
    if free.firth or free.penalty:
        estimate = _ridged(replace(problem, spec=spec))
        message = (
            f"without its constraints, maximum likelihood has no finite answer here; a small ridge penalty of "
            f"{estimate.penalty:.3g} was used instead. Check the columns for a leak, or use penalty=auto"
        )
        return estimate.with_notice(Notice("separation", message))
    bound = replace(identify(problem), spec=spec)
    objective = bound.objective()
    return replace(bound.estimate(_solve(objective, "newton", spec), objective), spread=free.spread)


def _ridged(problem: ScaledProblem) -> Estimate:
    """Fit with the small ridge that stands in where the likelihood has no maximum."""
    options = replace(problem.spec.options, standardize=True, l1_ratio=0.0)
    path = PenalisedPath(problem.encoded, problem.part, replace(problem.spec, options=options))
    return path.estimate(_FALLBACK_PRIOR / problem.observations, TIGHT)


def _unconstrained(problem: ScaledProblem) -> Estimate:
    """Fit those of the terms that are independent in its rows."""
    spec = problem.spec
    joint = spec.scores if spec.family.score_per_class and spec.family.binary is None else 1
    if (size := min(problem.design.width, problem.row_count) * joint) > MAX_SYSTEM:
        detail = f"a fit with penalty=0 would have {size:,} coefficients, and the limit is {MAX_SYSTEM:,}"
        raise LimitError("limit_exceeded", f"{detail}; use a penalty, or fewer features")
    solver = spec.options.solver
    if solver == "auto" and problem.scaling.loss.quadratic and problem.design.width > problem.row_count:
        solver = "dual"
    identified = identify(problem)
    estimate = _location(identified, solver) if spec.family.is_additive else _maximum_likelihood(identified)
    is_collinear = identified.design.width < problem.design.width
    if not is_collinear or solver not in ("dual", "gradient_descent") or estimate.firth or estimate.penalty:
        return estimate
    spread_out = replace(estimate.solution, theta=least_norm(problem, identified, estimate.solution.theta))
    layer = Linear(spec.scores - (estimate.reference is not None), problem.design.width)
    scorer = problem.estimate(spread_out, problem.objective(layer), estimate.reference).scorer
    message = (
        "the terms are collinear, so many solutions fit equally well; this is the one of least norm, and it "
        "has no standard errors. A penalty, or solver=qr or newton, gives a unique one"
    )
    notices = (Notice("collinear", message),)
    return replace(estimate, scorer=scorer, dropped=problem.dropped, inference=None, spread=None, notices=notices)


def _solve(objective: Objective, solver: str, spec: Spec) -> Solution:
    return solve(objective, solver, objective.linear.start(), TIGHT, spec.options.seed)


def _maximum_likelihood(problem: ScaledProblem) -> Estimate:
    """Find the minimum of the family's loss, with Wald tests; or a remedy, where there is no finite one."""
    spec = problem.spec
    family = spec.family
    if family.binary is not None:
        return _class_by_class(problem, family.binary)
    objective = problem.objective()
    if family.likelihood is None:
        return problem.estimate(_solve(objective, spec.options.solver, spec), objective)
    is_likelihood = family.likelihood == family.loss
    loss = objective.row_loss if is_likelihood else family.likelihood
    reference = None
    if loss.shift_invariant:
        given = spec.options.reference_class
        reference = spec.scores - 1 if given is None else class_index(spec.outcome.classes, given, "reference_class")
        others = Linear(spec.scores - 1, problem.design.width)
        objective = problem.objective(others, Referenced(objective.row_loss, reference))
        loss = Referenced(loss, reference)
    likelihood = replace(objective, row_loss=loss)
    if spec.options.firth:
        return _firth(problem, likelihood)
    solution, direction = maximise(likelihood)
    if direction is not None:
        return _separated(problem, likelihood, direction)
    if spec.options.solver not in ("auto", "newton") or not is_likelihood:
        solution = _solve(objective, spec.options.solver, spec)
    elif spec.final and len(solution.theta):
        polished = plain_newton(likelihood, solution.theta, TIGHT)
        has_moved = polished.theta is not solution.theta
        solution = replace(polished, history=solution.history + polished.history * has_moved)
    return with_standard_errors(problem.estimate(solution, objective, reference), problem, objective)


def _separated(problem: ScaledProblem, likelihood: Objective, direction: Floats) -> Estimate:
    """Fit by Firth's method or with a small ridge, and name the columns along which the likelihood rises for ever."""
    spec = problem.spec
    if spec.family.takes_firth and spec.scores == 1:
        estimate = _firth(problem, likelihood)
        remedy = "Firth's method was used instead"
    else:
        estimate = _ridged(problem)
        remedy = f"a small ridge penalty of {estimate.penalty:.3g} was used instead"
    if not spec.final:
        return estimate
    design = problem.design
    parts = separating_parts(problem, likelihood.data, likelihood.linear.matrix(direction))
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
    """Fit each class against the rest, so that only those that are separated need a remedy."""
    spec = problem.spec
    parts = []
    for index in range(spec.scores):
        outcome = replace(spec.outcome, family=binary, positive=index)
        parts.append(_maximum_likelihood(replace(problem, spec=replace(spec, outcome=outcome))))
        if parts[-1].penalty:  # A ridge has other terms, so all the classes must share it.
            return _separated(problem, problem.objective(), np.ones(spec.scores * problem.design.width))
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
    estimate = replace(
        problem.estimate(solution, problem.objective()), firth=any(part.firth for part in parts), notices=notices
    )
    tables = [part.inference for part in parts if part.inference is not None]
    if len(tables) < len(parts):
        return estimate
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    columns = {name: np.vstack([table.columns[name] for table in tables]) for name in shared}
    root = np.concatenate([table.root for table in tables])
    return replace(estimate, inference=Inference(columns, tables[0].covariance, max(t.test for t in tables), root))


_MAX_PROFILE_WORK = 1e8
"""Profiles take some twenty Hessians a term, of n·d³ operations each. This is about two seconds."""


def _firth(problem: ScaledProblem, likelihood: Objective) -> Estimate:
    """Maximise the penalised likelihood, and profile it where that takes a few seconds at most."""
    width = problem.design.width
    total = problem.observations * problem.scaling.loss_scale
    firth = Firth(likelihood, total)
    solution = plain_newton(firth, np.zeros(width), TIGHT)
    # The determinant in the penalty depends on the units of the terms, by a constant.
    contrasts = problem.unscaled(np.eye(width)).T
    constant = (np.linalg.slogdet(contrasts)[1] - width / 2 * np.log(total)) / total
    stated = replace(solution, history=tuple(value + constant for value in solution.history))
    log_prior = total * (likelihood.at(solution.theta).value - stated.history[-1])
    estimate = replace(problem.estimate(stated, likelihood), firth=True, log_prior=log_prior)
    estimate = with_standard_errors(estimate, problem, likelihood)
    if estimate.inference is None or estimate.inference.covariance != "model":
        return estimate
    root = inverse_root(likelihood.hessian(solution.theta), total)
    augmented = inverse_root(firth.augmented_information(solution.theta), total)
    assert root is not None and augmented is not None
    columns = estimate.inference.columns | {"augmented_std_error": np.linalg.norm(contrasts @ augmented, axis=1)[None]}
    if not _can_profile(problem):
        return replace(estimate, inference=replace(estimate.inference, columns=columns))
    level = problem.spec.options.coverage
    columns |= profile(firth, solution.theta, estimate.scorer.coefficients[0], contrasts, root, level)
    return replace(estimate, inference=replace(estimate.inference, columns=columns, test="likelihood_ratio"))


def _can_profile(problem: ScaledProblem) -> bool:
    """Whether it is quick enough. Fewer observations than terms leave a likelihood too flat to follow."""
    width = problem.design.width
    models = max(len(problem.spec.outcome.classes) - 1, 1)
    work = models * width * (problem.row_count * width * (width**2 + 100) + 1e6)
    return problem.observations >= width and work <= _MAX_PROFILE_WORK


Double = tuple[Floats, Floats]
"""A number held as a rounded value and the error of that rounding."""

_REFINEMENTS = 2
_MAX_REFINED_CELLS = 500_000


def _location(problem: ScaledProblem, solver: str) -> Estimate:
    """Fit an additive family, whose errors are those of least squares times a scale that the residuals give."""
    if problem.scaling.loss.quadratic:
        solver = "qr" if solver == "auto" and problem.whitener is not None else solver
        solution = _solve(problem.squares, solver, problem.spec)
        estimate = _with_deviance(problem.estimate(solution, problem.squares), problem)
    else:
        estimate = problem.estimate(_solve(problem.objective(), solver, problem.spec), problem.squares)
    return with_standard_errors(estimate, problem, problem.squares)


def _with_deviance(estimate: Estimate, problem: ScaledProblem) -> Estimate:
    """Add the residual sum of squares, after refining a direct solver's answer where that is worth its cost."""
    solution = estimate.solution
    # It costs some fifty passes, and a large, well-conditioned problem has nothing to gain.
    has_gain = problem.whitener is not None or problem.row_count * problem.design.width <= _MAX_REFINED_CELLS
    refines = has_gain and problem.spec.final and solution.solver in ("qr", "cholesky", "dual")
    bread = inverse_root(problem.squares.hessian(solution.theta), problem.total_weight) if refines else None
    if bread is None:
        deviance = 2 * problem.total_weight * solution.history[-1]
        return problem.with_scores(replace(estimate, deviance=deviance), problem.squares)
    coefficients, deviance = _refine(problem, estimate.scorer.coefficients[0], problem.unscaled(bread.T).T)
    return replace(estimate, scorer=Scorer(problem.design, coefficients[None]), deviance=deviance)


def _refine(problem: ScaledProblem, coefficients: Floats, root: Floats) -> tuple[Floats, float]:
    """Find better coefficients (d,), and their residual sum of squares, in twice the usual precision.

    It works on the raw terms, so that it also undoes the rounding of centring and scaling.
    `root` times its transpose is (XᵀWX)⁻¹.
    """

    def block_sums(rows: Rows) -> Double:
        x = problem.design.matrix(rows.features)
        y = problem.spec.outcome.fitted_scale(rows.y)
        parts = np.hstack([y, -rows.features.offsets, x])
        factors = np.append(np.ones(parts.shape[1] - len(coefficients)), -coefficients)
        high, low = _sum(*(part.T for part in _product(parts, factors)))
        residual, low = _two_sum(high, low)
        weighted, error = _product(residual, rows.weights)
        columns = np.column_stack([x, residual])
        high, errors = _product(columns, weighted[:, None])
        return _sum(high, errors + columns * (error + low * rows.weights)[:, None])

    def combine(left: Double, right: Double) -> Double:
        high, low = _two_sum(left[0], right[0])
        return high, low + left[1] + right[1]

    for _ in range(_REFINEMENTS):
        sums = np.add(*problem.rows.reduce(block_sums, combine))
        projection = sums[:-1] @ root
        coefficients = coefficients + root @ projection
    return coefficients, max(float(sums[-1] - projection @ projection), 0.0)


def _two_sum(a: Floats, b: Floats) -> Double:
    """Knuth's sum without error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: Floats) -> Double:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    stretched = (2.0**27 + 1) * a
    high = stretched - (stretched - a)
    return high, a - high


def _product(a: Floats, b: Floats) -> Double:
    """Dekker's product without error."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _sum(high: Floats, low: Floats) -> Double:
    """Sum along the first axis, in pairs."""
    errors = low.sum(axis=0)
    while len(high) > 1:
        half = len(high) // 2
        paired, error = _two_sum(high[:half], high[half : 2 * half])
        high = np.concatenate([paired, high[2 * half :]])
        errors = errors + error.sum(axis=0)
    return high[0], errors
