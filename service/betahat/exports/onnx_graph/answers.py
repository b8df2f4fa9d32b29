"""From scores to what is served: a regression's value, or calibrated probabilities."""

import numpy as np

from betahat.exports.onnx_graph.graph import Graph, Value
from betahat_models.calibration.calibrator import LEAST_PROBABILITY, NO_FLOOR, Calibrator
from betahat_models.calibration.isotonic import CERTAIN, LIKELIEST
from betahat_models.core.arrays import Floats
from betahat_models.families.losses import softplus
from betahat_models.schema.outcome import Outcome, sum_tolerance


def predictions(graph: Graph, outcome: Outcome, scores: Value) -> Value:
    return graph("Sub", graph("Exp", scores), 1.0) if outcome.family.loss_name == "squared_log" else scores


def logits(graph: Graph, outcome: Outcome, scores: Value) -> Value:
    """As `Outcome.logits`."""
    if outcome.family.name == "logistic":
        return graph("Mul", scores, np.eye(2)[None, outcome.positive or 0])
    return _log_sigmoid(graph, scores) if outcome.family.name == "one_vs_rest" else scores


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
    logs = graph("Sub", shifted, _log_total(graph, shifted))
    if calibrator.curves:
        columns = _isotonic_rates(graph, calibrator, logs)
        rest = [graph("Sub", 1.0, columns[0])] if len(columns) == 1 else []
        logs = graph("Log", graph("Concat", *rest, *columns, axis=1))
    else:
        # A slope for each class: onnxruntime drops a product with a lone number that is 1 in single precision.
        slopes = np.full(len(calibrator.base_rates), float(calibrator.slope))
        logs = graph("Mul", _floored(graph, calibrator, logs), slopes)
        logs = logs if calibrator.offsets is None else graph("Add", logs, calibrator.offsets)
    if calibrator.prevalence is not None:
        logs = graph("Add", logs, np.log(calibrator.prevalence / calibrator.base_rates))
    return _normalised(graph, graph("Add", _softmax(graph, logs), LEAST_PROBABILITY))


def _floored(graph: Graph, calibrator: Calibrator, logs: Value) -> Value:
    floor = float(calibrator.floor)
    return graph("Max", logs, floor) if floor > NO_FLOOR else graph("Where", graph("Equal", logs, -np.inf), floor, logs)


def _isotonic_rates(graph: Graph, calibrator: Calibrator, logs: Value) -> list[Value]:
    """A column (n, 1) for each curve."""
    # A curve of one knot is flat, as is one with that rate at 0 and at 1.
    curves = [curve if curve.shape[1] > 1 else np.array([[0, 1], curve[1].repeat(2)]) for curve in calibrator.curves]
    if calibrator.on_log_odds:
        inputs, read = _class_log_odds(graph, logs), _rates_at
    else:
        inputs, read = graph("Exp", _floored(graph, calibrator, logs)), _rates_at_probabilities
    first = len(calibrator.base_rates) - len(curves)
    return [read(graph, curve, graph.column(inputs, place)) for place, curve in enumerate(curves, first)]


def _class_log_odds(graph: Graph, logs: Value) -> Value:
    """As `isotonic.class_log_odds`, for every class."""
    logs = graph("Max", logs, -CERTAIN)
    is_top = graph("Greater", logs, LIKELIEST)
    others = graph("Where", is_top, -CERTAIN, logs)
    largest = graph.across("ReduceMax", others)
    total = graph("Add", largest, _log_total(graph, graph("Sub", others, largest)))
    rest = graph("Log", graph("Sub", 1.0, graph("Exp", graph("Min", logs, LIKELIEST))))
    return graph("Sub", logs, graph("Where", is_top, total, rest))


def _rates_at(graph: Graph, curve: Floats, log_odds: Value, /) -> Value:
    """As `isotonic.rates_at`."""
    knots, rates = curve
    z, piece = graph.locate(log_odds, knots)
    tables = knots[:-1], softplus(-knots[1:]), -np.expm1(-np.diff(knots)), rates[:-1], rates[1:]
    low, lift, whole, start, end = (graph.rows_of(table[:, None], piece) for table in tables)
    part = graph("Div", graph("Sub", 1.0, graph("Exp", graph("Sub", low, z))), whole)
    along = graph("Mul", graph("Exp", graph("Add", lift, _log_sigmoid(graph, z))), part)
    return graph("Min", graph("Add", start, graph("Mul", along, graph("Sub", end, start))), end)


def _rates_at_probabilities(graph: Graph, curve: Floats, shares: Value, /) -> Value:
    knots, rates = curve
    return graph.piecewise(shares, knots, np.column_stack([rates[:-1], np.diff(rates)])[:, :, None])


def _log_sigmoid(graph: Graph, z: Value) -> Value:
    rest = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", z))), 1.0))
    return graph("Sub", graph("Min", z, 0.0), rest)


def _log_total(graph: Graph, logs: Value) -> Value:
    """The logarithm of each row's sum, from logarithms whose greatest is 0."""
    return graph("Log", graph.across("ReduceSum", graph("Exp", logs)))


def _softmax(graph: Graph, logits: Value) -> Value:
    return _normalised(graph, graph("Exp", graph("Sub", logits, graph.across("ReduceMax", logits))))


def _normalised(graph: Graph, weights: Value) -> Value:
    return graph("Div", weights, graph.across("ReduceSum", weights))
