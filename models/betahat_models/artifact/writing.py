"""From a model to the members of its file. Names and meanings here are format version 2."""

from typing import Any

from betahat_models.arrays import Floats
from betahat_models.artifact.container import SUMMARIES, pack
from betahat_models.scorer import Scorer
from betahat_models.state import ModelState


def dump(state: ModelState) -> bytes:
    outcome, held, calibrator, spread = state.outcome, state.held_out, state.calibrator, state.spread
    arrays: dict[str, Floats | None] = {
        "base_rates": state.base_rates,
        "held_out/weights": held.weights,
        "held_out/y": held.y,
        "held_out/scores": held.scores,
        "held_out/repaired": held.repaired,
    }
    model: dict[str, Any] = {
        "outcome": vars(outcome),
        "fingerprints": [
            vars(own) | {"total": f"{own.total:x}", "marks": own.marks.hex()} for own in state.fingerprints
        ],
        "threshold": state.threshold,
        "held_out": {"source": held.source, "row_count": held.row_count, **vars(held.weighting)},
        "scorer": None if state.scorer is None else _scorer(state.scorer, arrays),
        "calibrator": None,
        "spread": None,
    }
    if calibrator is not None:
        model["calibrator"] = {
            "method": calibrator.method,
            "slope": calibrator.slope,
            "floor": calibrator.floor,
            "on_log_odds": calibrator.on_log_odds,
        }
        arrays |= {f"calibrator/{name}": getattr(calibrator, name) for name in ("base_rates", "offsets", "prevalence")}
        arrays |= {f"calibrator/curves/{place}": curve for place, curve in enumerate(calibrator.curves)}
    if spread is not None:
        model["spread"] = {"df": spread.df, "residual_sd": spread.residual_sd, "robust_df": spread.robust_df}
        arrays["spread/root"] = spread.root
    documents: dict[str, Any] = {"model": model, "report": state.report, "calibration": state.calibration}
    if (baseline := state.baseline) is not None:
        # A document, which a reader that does not know it passes over, where it would refuse an array.
        documents["baseline"] = {
            "row_count": baseline.row_count,
            "levels": [codes.tolist() for codes in baseline.levels],
            **{name: getattr(baseline, name).tolist() for name in ("numbers", "edges", "texts", "shares", "residuals")},
        }
    if state.summaries is not None:
        documents[SUMMARIES] = state.summaries
    return pack(documents, {name: array for name, array in arrays.items() if array is not None})


def _scorer(scorer: Scorer, arrays: dict[str, Floats | None]) -> dict[str, Any]:
    design, schema = scorer.design, scorer.design.schema
    arrays |= {"coefficients": scorer.coefficients, "output": scorer.output}
    arrays |= {"design/parts": design.parts, "design/fill": design.fill, "design/means": design.means}
    arrays |= {f"design/knots/{place}": knots for place, knots in design.knots.items()}
    arrays |= {f"design/shares/{place}": shares for place, shares in enumerate(design.shares)}
    kept = ("name", "type", "has_gaps", "low", "high", "levels", "missing_values", "floor")
    return {
        "features": [{name: getattr(feature, name) for name in kept} for feature in schema.features],
        "missing": schema.missing,
        "unseen": schema.unseen,
        "unnamed_width": schema.unnamed_width,
        "decimal_comma": schema.decimal_comma,
        "date_order": schema.date_order,
        "intercept": design.intercept,
        "activation": scorer.activation,
        "tau": scorer.tau,
    }
