"""The coefficient table: for each class the intercept, and then the features in order."""

from typing import Any

import numpy as np

from betahat_models.estimation.spec import Estimate, Spec

_TESTS = ("std_error", "statistic", "p_value")


def coefficient_table(spec: Spec, estimate: Estimate) -> list[dict[str, Any]]:
    """A dropped term is listed with the estimate 0, which is how it scores."""
    scorer, outcome = estimate.scorer, spec.outcome
    if scorer.output is not None:
        return []
    design = scorer.design
    order = {feature.name: place for place, feature in enumerate(spec.schema.features)}
    owners = [-1] * design.intercept + [order[name] for name in design.owners]
    terms: list[tuple[int, str, int | None]] = list(zip(owners, design.names, range(design.width), strict=True))
    terms += [(order[owner], name, None) for owner, name in estimate.dropped]
    terms.sort(key=lambda term: term[0])
    labels = [outcome.classes[outcome.positive or 0]] if outcome.family == "logistic" else outcome.classes or [None]
    odds = outcome.loss == "cross_entropy" and (outcome.family != "softmax" or estimate.reference is not None)
    table = []
    for score, label in enumerate(labels):
        columns = {"estimate": scorer.coefficients[score].tolist()}
        if estimate.inference is not None and score != estimate.reference:
            columns |= {name: values[score].tolist() for name, values in estimate.inference.columns.items()}
        for _, name, place in terms:
            known = {"estimate": 0.0} if place is None else {key: values[place] for key, values in columns.items()}
            entry = {
                "term": name,
                "class": label,
                **_entry(known, odds and place is not None),
            }
            table.append(entry | {"dropped": True} if place is None else entry)
    return table


def _entry(known: dict[str, float], odds: bool) -> dict[str, Any]:
    interval = [known.pop("lower"), known.pop("upper")] if "lower" in known else None
    entry: dict[str, Any] = {"estimate": 0.0, **dict.fromkeys(_TESTS), **known, "interval": interval}
    return entry | odds_ratios(entry) if odds else entry


def odds_ratios(entry: dict[str, Any]) -> dict[str, Any]:
    values = (entry["estimate"], *(entry["interval"] or ()))
    ratio, *limits = (float(np.exp(value)) if value < 709 else None for value in values)
    return {"odds_ratio": ratio, "odds_ratio_interval": limits or None}


def network_layers(estimate: Estimate) -> dict[str, Any] | None:
    scorer = estimate.scorer
    if scorer.output is None:
        return None
    return {
        "hidden_units": len(scorer.coefficients),
        "activation": scorer.activation,
        "terms": scorer.design.names,
        "hidden_weights": scorer.coefficients,
        "output_weights": scorer.output,
    }
