"""A model that was fitted elsewhere: its report with no evidence, and what local rows then add to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.core.declared import conflict
from betahat_models.core.documents import finished
from betahat_models.core.errors import Limits, Notice, listed
from betahat_models.fitting.report import coefficient_table, network_layers, outcome_fields, shape_fields
from betahat_models.model.answers import identity, offset_columns
from betahat_models.model.coefficient_tables import short_form_of
from betahat_models.model.equation import is_whole, read_equation
from betahat_models.model.predictor import NOT_VALIDATED, ModelState, Predictor
from betahat_models.model.scorecard import guess_notices
from betahat_models.model.short_form import read_short_form
from betahat_models.tables import Table


def import_equation(equation: Mapping[str, Any] | Table, options: Mapping[str, Any], limits: Limits) -> ModelState:
    """Make a model of a whole equation, of a short form, or of a table. `options` are more of the short form."""
    if isinstance(equation, Table):
        return _unvalidated(read_short_form(short_form_of(equation, options), limits), equation.notices)
    if is_whole(equation):
        if options:
            raise conflict(f"a whole equation leaves nothing to options; leave out {listed(options)}")
        return _unvalidated(read_equation(equation))
    document = {**equation, **options}
    for name in ("coefficients", "points"):
        if isinstance(rows := document.get(name), list) and rows and all(isinstance(row, Mapping) for row in rows):
            del document[name]
            flat = [{key: cell for key, cell in row.items() if not isinstance(cell, list)} for row in rows]
            document = short_form_of(Table.of(flat), document)
    return _unvalidated(read_short_form(document, limits))


def _unvalidated(predictor: Predictor, notices: Sequence[Notice] = ()) -> ModelState:
    outcome = predictor.outcome
    scorer = predictor.scorer
    report: dict[str, Any] = {
        **identity(predictor),
        "imported": True,
        "row_count": 0,
        "weight_kind": None,
        "features": [],
        **offset_columns(predictor),
        **dict.fromkeys(("loss", "penalty", "l1_ratio", "firth", "reference_class")),
        "splines": [],
        "coefficients": [],
        **dict.fromkeys(("network", "fit", "validation")),
        "metrics": {"training": None, "validation": None},
        "calibration": None,
        "repair": _repair(predictor),
    }
    if scorer is not None:
        report |= outcome_fields(outcome) | shape_fields(scorer.design)
        report["features"] = [feature.describe() for feature in scorer.design.schema.features]
        report["splines"] = [term.label for term in scorer.design.terms if term.is_curve]
    if scorer is not None and scorer.output is not None:
        report["network"] = network_layers(scorer)
    elif scorer is not None:
        blank = np.flatnonzero(~scorer.coefficients.any(axis=1)).tolist()
        reference = blank[0] if blank and outcome.family.loss.shift_invariant else None
        report["reference_class"] = None if reference is None else outcome.classes[reference]
        served = scorer.coefficients.copy()
        served[:, 0] += 0 if predictor.intercept_shift is None else predictor.intercept_shift
        report["coefficients"] = coefficient_table(outcome, replace(scorer, coefficients=served), reference)
        report |= {"cutpoints": -scorer.stated[:, 0]} if outcome.family.is_ordered else {}
    report = finished(report, [Notice("not_validated", NOT_VALIDATED), *guess_notices(outcome, None), *notices])
    return ModelState(**vars(predictor), report=report, evidence=None)


def _repair(predictor: Predictor) -> dict[str, Any] | None:
    """Describe the calibrator that came with an equation. Nothing is known of how much it helps."""
    calibrator = predictor.calibrator
    if calibrator is None or not (calibrator.changes or predictor.scorer is None):
        return None
    repair = calibrator.describe(predictor.outcome) | {"before": None, "after": None}
    if predictor.scorer is None:
        repair["input_classes"] = predictor.input_classes or list(predictor.outcome.classes)
    if (shift := predictor.intercept_shift) is not None:
        repair |= {"prevalence_shift": shift[0] if len(shift) == 1 else shift, "shift_in_intercept": True}
    return repair
