"""The model report."""

import time
from dataclasses import replace
from typing import Any

from betahat_models.documents import finished
from betahat_models.reporting.assessment import Assessment, assess
from betahat_models.reporting.coefficients import coefficient_table, network_layers
from betahat_models.reporting.evidence import Evidence
from betahat_models.reporting.headline import faults, headline, identity
from betahat_models.reporting.intercepts import with_served_intercepts
from betahat_models.reporting.likelihood import likelihood_figures
from betahat_models.reporting.remarks import remarks
from betahat_models.state import ModelState


def reported(evidence: Evidence) -> ModelState:
    """The whole model, with its metrics, its calibration and its report."""
    started, assessment = time.perf_counter(), assess(evidence)
    return replace(
        assessment.state, report=_report(evidence, assessment, evidence.seconds + time.perf_counter() - started)
    )


def _report(evidence: Evidence, assessment: Assessment, seconds: float) -> dict[str, Any]:
    spec, estimate, scores, path = evidence.spec, evidence.estimate, evidence.scores, evidence.path
    outcome, options, state = spec.outcome, spec.options, assessment.state
    solution, inference = estimate.solution, estimate.inference
    report = {
        **identity(state),
        "row_count": evidence.row_count,
        "weight_kind": spec.weighting.kind,
        "features": [feature.describe() for feature in spec.schema.features],
        "loss": outcome.loss,
        "penalty": estimate.penalty,
        "l1_ratio": options.l1_ratio if options.sparse else 0.0,
        "firth": estimate.firth,
        "reference_class": None if estimate.reference is None else outcome.classes[estimate.reference],
        "splines": [spec.schema.numbers[place].name for place in estimate.scorer.design.knots],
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
            **likelihood_figures(evidence.rows, spec, estimate, scores, evidence.likelihood),
            "loss_by_iteration": solution.history,
        },
        "validation": {
            "source": state.held_out.source,
            "folds": evidence.judged.fold_count,
            "seed": options.seed,
            "out_of_time": evidence.out_of_time if evidence.judged.fold_count else None,
            "penalty_path": [{"penalty": penalty, "loss": path[penalty]} for penalty in sorted(path, reverse=True)],
        },
        "metrics": {"training": assessment.training, "validation": assessment.validation},
        "calibration": headline(state),
        "repair": assessment.repair,
    }
    found = remarks(evidence, assessment.training, assessment.validation)
    return finished(
        with_served_intercepts(report, state),
        [*evidence.notices, *found, *assessment.notices, *faults(state.calibration)],
    )
