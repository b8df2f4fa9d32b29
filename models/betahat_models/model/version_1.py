"""Reading artifacts of format version 1, by restating their content as the current version has it.

Nothing is trusted here either: the result goes through the same checks as any other.
"""

from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.weights import are_counts
from betahat_models.model.container import require

_GAP = 1
"""Version 1 lists a column as (feature, part). A number's parts are its value, its gaps and its B-splines."""


def upgrade(documents: dict[str, Any], arrays: dict[str, Floats]) -> None:
    """Fill in what version 1 did not say with the values under which it answers as it always has."""
    model = documents["model"]
    model["fingerprints"] = []
    model["outcome"] |= {"missing_values": [], "positive_guessed": False, "settings": {}}
    weights = arrays["held_out/weights"]
    kind = None if np.all(weights == 1) else "counts" if are_counts(weights) else "sampling"
    model["held_out"] |= {"kind": kind, "design_effect": 1}
    if "baseline" in documents:
        documents["baseline"]["information"] = 0
    if model["calibrator"] is not None:
        model["calibrator"]["on_log_odds"] = False
    if model["spread"] is not None:
        model["spread"]["robust_df"] = None
    if (scorer := model["scorer"]) is not None:
        scorer["features"] = [feature | {"missing_values": [], "floor": 0} for feature in scorer["features"]]
        scorer["offsets"] = []
        scorer["terms"] = _terms(scorer["features"], arrays)


def _terms(features: list[dict[str, Any]], arrays: dict[str, Floats]) -> list[dict[str, Any]]:
    """List the terms, and put their arrays in place of the knots and the (feature, part) pairs."""
    terms: list[dict[str, Any]] = []
    columns: list[tuple[int, int]] = []
    for index, feature in enumerate(sorted(features, key=lambda feature: feature["type"] == "text")):
        parts = [0, _GAP] if feature["has_gaps"] else [0]
        if feature["type"] == "text":
            parts = list(range(len(feature["levels"]) + bool(feature["has_gaps"])))
            terms.append({"kind": "levels", "inputs": [index]})
        elif (knots := arrays.pop(f"design/knots/{index}", None)) is not None:
            parts += range(_GAP + 1, _GAP + 3 + len(knots))
            arrays[f"design/terms/{len(terms)}/knots"] = knots
            terms.append({"kind": "spline", "inputs": [index]})
        elif terms and terms[-1]["kind"] == "numbers":
            terms[-1]["inputs"].append(index)
        else:
            terms.append({"kind": "numbers", "inputs": [index]})
        columns += [(index, part) for part in parts]
    pairs = [tuple(pair) for pair in arrays.pop("design/parts").tolist()]
    kept = set(pairs)
    require(pairs == [column for column in columns if column in kept], "a term")
    arrays["design/kept"] = np.array([column in kept for column in columns], dtype=np.int64)
    return terms
