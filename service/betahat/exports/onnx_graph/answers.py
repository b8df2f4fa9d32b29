"""From scores to what is served: a regression's value, or calibrated probabilities."""

import numpy as np

from betahat.exports.onnx_graph.graph import Graph, Value
from betahat_models.arrays import Floats
from betahat_models.calibration.calibrator import LEAST_PROBABILITY, NO_FLOOR, Calibrator
from betahat_models.features.outcome import Outcome, sum_tolerance


def predictions(graph: Graph, outcome: Outcome, scores: Value) -> Value:
    return graph("Sub", graph("Exp", scores), 1.0) if outcome.loss == "squared_log" else scores


def logits(graph: Graph, outcome: Outcome, scores: Value) -> Value:
    """As `Outcome.logits`."""
    if outcome.family == "logistic":
        return graph("Mul", scores, np.eye(2)[None, outcome.positive or 0])
    if outcome.family != "one_vs_rest":
        return scores
    rest = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", scores))), 1.0))
    return graph("Sub", graph("Min", scores, 0.0), rest)


def given_logits(graph: Graph, shares: Value, order: list[int]) -> Value:
    """A calibrator's input: another model's probabilities, of which class k has the column `order[k]`."""
    graph.refuse(graph("Not", graph("And", graph("GreaterOrEqual", shares, 0.0), graph("LessOrEqual", shares, 1.0))))
    excess = graph("Abs", graph("Sub", graph.across("ReduceSum", shares), 1.0))
    graph.refuse(graph("Greater", excess, sum_tolerance(len(order))))
    return graph("Log", graph("Gather", shares, np.array(order), axis=1))


def probabilities(graph: Graph, calibrator: Calibrator, logits: Value) -> Value:
    """As the softmax of `Calibrator.apply`."""
    if not calibrator.changes:
        return _softmax(graph, logits)
    shifted = graph("Sub", logits, graph.across("ReduceMax", logits))
    logs = graph("Sub", shifted, graph("Log", graph.across("ReduceSum", graph("Exp", shifted))))
    if (floor := float(calibrator.floor)) > NO_FLOOR:
        logs = graph("Max", logs, floor)
    else:
        logs = graph("Where", graph("Equal", logs, -np.inf), floor, logs)
    if curves := calibrator.curves:
        shares, first = graph("Exp", logs), len(calibrator.base_rates) - len(curves)
        columns = [_isotonic(graph, graph.column(shares, place), curve) for place, curve in enumerate(curves, first)]
        rest = [graph("Sub", 1.0, columns[0])] if len(curves) == 1 else []
        logs = graph("Log", graph("Concat", *rest, *columns, axis=1))
    else:
        # A slope for each class: onnxruntime drops a product with a lone number that is 1 in single precision.
        logs = graph("Mul", logs, np.full(len(calibrator.base_rates), float(calibrator.slope)))
        logs = logs if calibrator.offsets is None else graph("Add", logs, calibrator.offsets)
    if calibrator.prevalence is not None:
        logs = graph("Add", logs, np.log(calibrator.prevalence / calibrator.base_rates))
    return _normalised(graph, graph("Add", _softmax(graph, logs), LEAST_PROBABILITY))


def _isotonic(graph: Graph, shares: Value, curve: Floats) -> Value:
    knots, values = curve if curve.shape[1] > 1 else (np.array([0.0, 1.0]), curve[1].repeat(2))
    return graph.piecewise(shares, knots, np.column_stack([values[:-1], np.diff(values)])[:, :, None])


def _softmax(graph: Graph, logits: Value) -> Value:
    return _normalised(graph, graph("Exp", graph("Sub", logits, graph.across("ReduceMax", logits))))


def _normalised(graph: Graph, weights: Value) -> Value:
    return graph("Div", weights, graph.across("ReduceSum", weights))
