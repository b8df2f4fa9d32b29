"""The model report."""

from typing import Any

from betahat_models.arrays import Floats
from betahat_models.documents import finished
from betahat_models.errors import Notice
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.training import Training
from betahat_models.reporting.assessment import Assessment
from betahat_models.reporting.coefficients import coefficient_table, network_layers
from betahat_models.reporting.headline import headline, identity, miscalibration
from betahat_models.reporting.likelihood import likelihood_figures
from betahat_models.reporting.remarks import remarks
from betahat_models.validation.tuning import Tuned

__all__ = ["fit_report", "headline", "identity", "miscalibration"]


def fit_report(
    training: Training,
    spec: Spec,
    estimate: Estimate,
    scores: Floats,
    assessment: Assessment,
    tuned: Tuned | None,
    notices: list[Notice],
    seconds: float,
) -> dict[str, Any]:
    outcome, options, state = spec.outcome, spec.options, assessment.state
    solution, inference, path = estimate.solution, estimate.inference, tuned.path if tuned else {}
    report = {
        **identity(state),
        "row_count": len(scores),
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
            **likelihood_figures(training.rows, spec, estimate, scores),
            "loss_by_iteration": solution.history,
        },
        "validation": {
            "source": state.held_out.source,
            "folds": assessment.folds,
            "seed": options.seed,
            "penalty_path": [{"penalty": penalty, "loss": path[penalty]} for penalty in sorted(path, reverse=True)],
        },
        "metrics": {"training": assessment.training, "validation": assessment.validation},
        "calibration": headline(state),
        "repair": assessment.repair,
    }
    found = remarks(training.rows, spec, estimate, assessment.training, assessment.validation)
    return finished(report, [*notices, *found, *assessment.notices, *miscalibration(state)])
