"""The model report, and its warnings about a finished fit."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.documents import finished
from betahat_models.core.errors import Notice, counted, listed, quote
from betahat_models.fitting.assessment import Assessment, assess
from betahat_models.fitting.coefficients import coefficient_table, network_layers, with_served_intercepts
from betahat_models.fitting.likelihood import likelihood_figures
from betahat_models.fitting.report_inputs import ReportInputs
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.answers import faults, headline, identity, offset_columns
from betahat_models.model.state import ModelState


def build_report(inputs: ReportInputs) -> ModelState:
    """The whole model, with its metrics, its calibration and its report."""
    started = time.perf_counter()
    assessment = assess(inputs)
    report = _report(inputs, assessment, inputs.seconds + time.perf_counter() - started)
    return with_served_intercepts(replace(assessment.state, report=report))


def _report(inputs: ReportInputs, assessment: Assessment, seconds: float) -> dict[str, Any]:
    spec, estimate, scores, path = inputs.spec, inputs.estimate, inputs.scores, inputs.path
    outcome, options, state = spec.outcome, spec.options, assessment.state
    solution, inference = estimate.solution, estimate.inference
    report = {
        **identity(state),
        "row_count": inputs.row_count,
        "weight_kind": spec.weighting.kind,
        "features": [feature.describe() for feature in spec.schema.features],
        **offset_columns(state),
        "loss": outcome.family.loss_name,
        "penalty": estimate.penalty,
        "l1_ratio": options.l1_ratio if options.sparse else 0.0,
        "firth": estimate.firth,
        "reference_class": None if estimate.reference is None else outcome.classes[estimate.reference],
        "splines": [term.label for term in estimate.scorer.design.terms if term.is_curve],
        "coefficients": coefficient_table(spec, estimate),
        "network": network_layers(estimate),
        "fit": {
            "solver": solution.solver,
            "converged": solution.converged,
            "iterations": len(solution.history),
            "objective": solution.history[-1],
            "optimality": solution.optimality,
            "seconds": seconds,
            "covariance": None if inference is None else inference.covariance,
            "test": None if inference is None else inference.test,
            "coverage": options.coverage,
            **estimate.extras,
            **likelihood_figures(inputs.rows, spec, estimate, scores, inputs.residuals, inputs.totals.likelihood),
            "loss_by_iteration": solution.history,
        },
        "validation": {
            "source": state.held_out.source,
            "folds": inputs.judged.fold_count,
            "seed": options.seed,
            "out_of_time": inputs.out_of_time if inputs.judged.fold_count else None,
            "penalty_path": [{"penalty": penalty, "loss": path[penalty]} for penalty in sorted(path, reverse=True)],
        },
        "metrics": {"training": assessment.training, "validation": assessment.validation},
        "calibration": headline(state),
        "repair": assessment.repair,
    }
    warnings = _warnings(inputs, assessment.training, assessment.validation)
    return finished(
        report,
        [*inputs.notices, *warnings, *assessment.notices, *faults(state.calibration)],
    )


_EVENTS_A_TERM = 10
"""The usual rule for maximum likelihood. A penalised model gets by on a fifth of that."""


def _warnings(inputs: ReportInputs, training: dict[str, Any], validation: dict[str, Any] | None) -> Iterator[Notice]:
    spec, estimate = inputs.spec, inputs.estimate
    yield from estimate.notices
    solution = estimate.solution
    if not solution.converged:
        way_out = "try solver=auto" if spec.options.solver != "auto" else "try a larger penalty"
        message = (
            f"{solution.solver} stopped after {counted(len(solution.history), 'iteration')} with a scaled gradient "
            f"of {solution.optimality:.1e}, short of the optimum; {way_out}"
        )
        yield Notice("not_converged", message)
    if estimate.dropped:
        message = (
            f"{listed((term for _, term in estimate.dropped), 20)}: constant, or given exactly by earlier terms, "
            "and so dropped; exclude leaves such columns out"
        )
        yield Notice("collinear", message, estimate.dropped[0][0])
    yield from inputs.copies
    if estimate.inference is None and not any(n.code in ("no_standard_errors", "collinear") for n in estimate.notices):
        yield Notice("no_standard_errors", f"there are no standard errors or p-values: {_why_no_inference(spec)}")
    if spec.outcome.classes:
        yield from _few_events(_class_sizes(inputs), spec, estimate)
    if inputs.is_sampled:
        yield _sampled(inputs)
    if validation is not None:
        yield from _overfitting(training, validation)


def _sampled(inputs: ReportInputs) -> Notice:
    options = inputs.spec.options
    count = len(inputs.spec.outcome.classes)
    figures = "quartiles of residuals, the medians of columns with no gaps"
    if not count:
        figures += ", the width and the coverage of intervals"
    elif count > 2:
        repaired = options.calibrate != "none" or options.prevalence is not None
        figures += ", the repair, its metrics and its calibration" if repaired else ", the AUC, the average precision"
    message = (
        f"the coefficients use all the rows, but these come from a sample of {counted(len(inputs.scores), 'row')}: "
        f"{figures}, and plots"
    )
    return Notice("sampled", message)


def _why_no_inference(spec: Spec) -> str:
    if spec.options.hidden_units:
        return "the weights of a hidden layer are not unique"
    if spec.family.normalises_scores:
        return "normalised logits leave the size of the coefficients nearly free"
    way_out = "" if spec.options.strength == 0 else "; penalty=0 gives them"
    return f"a penalty biases the estimates towards 0, so the usual ones would mislead{way_out}"


def _class_sizes(inputs: ReportInputs) -> Floats:
    """How many observations there are of each class: under sampling weights, the effective number."""
    if inputs.spec.weighting.kind != "sampling":
        return inputs.class_totals
    weights, y = inputs.rows.weights, inputs.rows.y
    return np.asarray(np.round((weights @ y) ** 2 / np.maximum(weights**2 @ y, 1e-300)))


def _few_events(totals: Floats, spec: Spec, estimate: Estimate) -> Iterator[Notice]:
    terms = int(estimate.scorer.design.kept.sum())
    wanted = _EVENTS_A_TERM * terms if estimate.penalty == 0 else np.clip(_EVENTS_A_TERM / 5 * terms, 10, 100)
    if totals.min() < wanted:
        message = (
            f"the class {quote(spec.outcome.classes[int(totals.argmin())])} has only {totals.min():g} rows for "
            f"{counted(terms, 'term')}, so the estimates are unstable; use more rows or fewer features"
        )
        yield Notice("few_events", message + (", or penalty=auto" if estimate.penalty == 0 else ""))


def _overfitting(training: dict[str, Any], validation: dict[str, Any]) -> Iterator[Notice]:
    """Warn of a gap between training and held-out rows that is large both in itself and beside the loss."""
    if "log_loss" in training:
        name = "log_loss"
        gap = validation["log_loss"] - training["log_loss"]
        wide = gap > 0.1 and gap > 0.25 * training["log_loss"]
    else:
        name = "r_squared"
        gap = training["r_squared"] - validation["r_squared"]
        wide = gap > 0.1 and validation["rmse"] > 1.1 * training["rmse"]
    if wide:
        message = (
            f"{name} is {training[name]:.3g} on the training rows but {validation[name]:.3g} on held-out ones; "
            "trust the second, and consider more rows, fewer features or a larger penalty"
        )
        yield Notice("overfitting", message)
