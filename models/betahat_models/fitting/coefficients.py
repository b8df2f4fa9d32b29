"""The coefficient table of the served model: for each class the intercept, and then the features in order."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.core.documents import plain
from betahat_models.core.intervals import two_sided
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.state import ModelState

_TESTS = ("std_error", "statistic", "p_value")


def coefficient_table(spec: Spec, estimate: Estimate) -> list[dict[str, Any]]:
    """List the coefficients. A dropped term is listed with the estimate 0, which is how it scores."""
    scorer, outcome = estimate.scorer, spec.outcome
    if scorer.output is not None:
        return []
    design = scorer.design
    order = {name: rank for rank, name in enumerate(design.groups)}
    owners = [-1] * design.intercept + [order[name] for name in design.owners]
    terms: list[tuple[int, str, int | None]] = list(zip(owners, design.names, range(design.width), strict=True))
    terms += [(order[owner], name, None) for owner, name in estimate.dropped]
    terms.sort(key=lambda term: term[0])
    family = outcome.family
    labels = (
        outcome.classes
        if family.score_per_class
        else [None if outcome.positive is None else outcome.classes[outcome.positive]]
    )
    # Where all the classes can move together, a coefficient is no ratio until one of them is the reference.
    ratio_name = None if family.loss.shift_invariant and estimate.reference is None else family.ratio_name
    table = []
    for score, label in enumerate(labels):
        columns = {"estimate": scorer.stated[score].tolist()}
        if estimate.inference is not None and score != estimate.reference:
            columns |= {name: values[score].tolist() for name, values in estimate.inference.columns.items()}
        for _, name, index in terms:
            known = {"estimate": 0.0} if index is None else {key: values[index] for key, values in columns.items()}
            entry = {
                "term": name,
                "class": label,
                **_entry(known, None if index is None else ratio_name),
            }
            table.append(entry | {"dropped": True} if index is None else entry)
    return table


def _entry(known: dict[str, float], ratio_name: str | None) -> dict[str, Any]:
    interval = [known.pop("lower"), known.pop("upper")] if "lower" in known else None
    entry: dict[str, Any] = {"estimate": 0.0, **dict.fromkeys(_TESTS), **known, "interval": interval}
    return entry if ratio_name is None else _with_ratio(entry, ratio_name)


def _with_ratio(entry: dict[str, Any], name: str) -> dict[str, Any]:
    values = (entry["estimate"], *(entry["interval"] or ()))
    ratio, *limits = (float(np.exp(value)) if value < 709 else None for value in values)
    return entry | {name: ratio, f"{name}_interval": limits or None}


def network_layers(estimate: Estimate) -> dict[str, Any] | None:
    scorer = estimate.scorer
    if scorer.output is None:
        return None
    return {
        "hidden_units": len(scorer.coefficients),
        "activation": scorer.activation,
        "terms": scorer.design.names,
        "hidden_weights": scorer.stated,
        "output_weights": scorer.output,
    }


def with_served_intercepts(state: ModelState) -> ModelState:
    """State any correction for prevalence in the report's `repair` and, if it can be, add it to the intercepts.

    It can be where it is the only repair, of scores that are the logits. It replaces any that the table has now.
    """
    calibrator, scorer, outcome = state.calibrator, state.scorer, state.outcome
    report, served = state.report, None
    moves = np.zeros(1) if state.intercept_shift is None else -state.intercept_shift
    if calibrator is not None and calibrator.prevalence is not None:
        shift = np.log(calibrator.prevalence / calibrator.base_rates)
        if not outcome.family.score_per_class:
            shift = shift[[outcome.positive or 0]] - shift[1 - (outcome.positive or 0)]
        else:
            reference = report["reference_class"]
            shift -= shift.mean() if reference is None else shift[outcome.classes.index(reference)]
        is_linear = scorer is not None and scorer.design.intercept and scorer.output is None and scorer.tau is None
        in_intercept = calibrator.method == "none" and is_linear and outcome.family.linear_logits
        stated = {
            "prevalence_shift": float(shift[0]) if len(shift) == 1 else shift.tolist(),
            "shift_in_intercept": bool(in_intercept),
        }
        report = report | {"repair": report["repair"] | stated}
        if in_intercept:
            moves, served = moves + shift, shift
    table = list(report["coefficients"])
    if moves.any():
        for index, move in zip(range(0, len(table), len(table) // len(moves)), moves.tolist(), strict=True):
            table[index] = plain(_moved(table[index], move, outcome.family.ratio_name))
    return replace(state, report=report | {"coefficients": table}, intercept_shift=served)


def _moved(entry: dict[str, Any], move: float, ratio_name: str | None) -> dict[str, Any]:
    """An intercept's entry. Its standard error stays, and its test is Wald's."""
    entry = entry | {"estimate": entry["estimate"] + move}
    if entry["interval"] is not None:
        entry["interval"] = [end + move for end in entry["interval"]]
    if entry["statistic"] is not None and entry["std_error"]:
        entry["statistic"] = entry["estimate"] / entry["std_error"]
        entry["p_value"] = float(two_sided(entry["statistic"], entry.get("df")))
    return _with_ratio(entry, ratio_name) if ratio_name is not None and ratio_name in entry else entry
