"""Keeping a report's coefficient table the served model, where a prevalence has moved its scores."""

from typing import Any

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.estimation.intervals import two_sided
from betahat_models.reporting.coefficients import odds_ratios
from betahat_models.state import ModelState


def with_served_intercepts(report: dict[str, Any], state: ModelState, earlier: Floats | None = None) -> dict[str, Any]:
    """The report, with any correction for prevalence stated in `repair` and, if it can be, added to the intercepts.

    It can be where it is the only repair, of scores that are the logits. `earlier` is a shift that the table has now.
    """
    calibrator, scorer, outcome = state.calibrator, state.scorer, state.outcome
    moves = np.zeros(1) if earlier is None else -earlier
    if calibrator is not None and calibrator.prevalence is not None:
        shift = np.log(calibrator.prevalence / calibrator.base_rates)
        if outcome.family == "logistic":
            shift = shift[[outcome.positive or 0]] - shift[1 - (outcome.positive or 0)]
        else:
            reference = report["reference_class"]
            shift -= shift.mean() if reference is None else shift[outcome.classes.index(reference)]
        is_linear = scorer is not None and scorer.design.intercept and scorer.output is None and scorer.tau is None
        in_intercept = calibrator.method == "none" and is_linear and outcome.family != "one_vs_rest"
        stated = {"prevalence_shift": shift[0] if len(shift) == 1 else shift, "shift_in_intercept": in_intercept}
        report = report | {"repair": report["repair"] | stated}
        moves = moves + shift if in_intercept else moves
    if not moves.any():
        return report
    table = list(report["coefficients"])
    for index, move in zip(range(0, len(table), len(table) // len(moves)), moves.tolist(), strict=True):
        table[index] = _moved(table[index], move)
    return report | {"coefficients": table}


def _moved(entry: dict[str, Any], move: float) -> dict[str, Any]:
    """An intercept's entry. Its standard error stays, and its test is Wald's."""
    entry = entry | {"estimate": entry["estimate"] + move}
    if entry["interval"] is not None:
        entry["interval"] = [end + move for end in entry["interval"]]
    if entry["statistic"] is not None and entry["std_error"]:
        entry["statistic"] = entry["estimate"] / entry["std_error"]
        entry["p_value"] = float(two_sided(entry["statistic"], entry.get("df")))
    return entry | odds_ratios(entry) if "odds_ratio" in entry else entry
