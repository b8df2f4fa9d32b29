"""From features to scores, as `Scorer.scores` does it."""

from collections.abc import Mapping

import numpy as np

from betahat.exports.onnx_graph.graph import Graph, Value
from betahat.exports.onnx_graph.levels import level_codes
from betahat_models.core.arrays import Floats
from betahat_models.model.scorer import LARGEST_SCORE, Scorer
from betahat_models.schema.columns import LARGEST
from betahat_models.terms.design import FIRST_SPLINE, GAP, VALUE, spline_basis

_THIRDS = np.linspace(0, 1, 4)


def scores(graph: Graph, scorer: Scorer, inputs: Mapping[str, Value]) -> Value:
    """(n, k), from an input (n, 1) for each feature's name."""
    design = scorer.design
    effects = _number_effects(graph, scorer, inputs) if design.schema.numbers else []
    for place, feature in enumerate(design.schema.texts):
        codes = level_codes(graph, inputs[feature.name], feature, design.schema)
        effects.append(graph.rows_of(_level_effects(scorer, place), codes))
    total = graph.fold("Add", effects)
    if design.intercept:
        total = graph("Add", total, scorer.coefficients[None, :, 0])
    if scorer.output is not None:
        if scorer.activation == "relu":
            total = graph("Max", total, 0.0)
        elif scorer.activation == "sigmoid":
            total = graph("Div", 1.0, graph("Add", graph("Exp", graph("Min", graph("Neg", total), 709.0)), 1.0))
        total = graph("Add", graph("MatMul", total, scorer.output[:, 1:].T), scorer.output[None, :, 0])
    if scorer.tau is not None:
        norm = graph("Sqrt", graph("Add", graph.across("ReduceSum", graph("Mul", total, total)), 1.0))
        total = graph("Div", total, graph("Mul", norm, float(scorer.tau)))
    graph.refuse(graph("Not", graph("Less", graph("Abs", total), LARGEST_SCORE)))
    return total


def _coefficients(scorer: Scorer, axis: int, value: int, count: int) -> Floats:
    """(count, k): those of one feature (axis 0) by part, or of one part (axis 1) by feature. A dropped term has 0."""
    parts = scorer.design.parts
    chosen = np.flatnonzero((parts[:, axis] == value) & (parts[:, 1 - axis] < count))
    table = np.zeros((count, len(scorer.coefficients)))
    table[parts[chosen, 1 - axis]] = scorer.coefficients[:, chosen + scorer.design.intercept].T
    return table


def _number_effects(graph: Graph, scorer: Scorer, inputs: Mapping[str, Value]) -> list[Value]:
    design, features = scorer.design, scorer.design.schema.numbers
    numbers = graph("Concat", *(inputs[feature.name] for feature in features), axis=1)
    gaps = graph("IsNaN", numbers)
    for codes in design.schema.missing_codes:
        gaps = graph("Or", gaps, graph("Equal", numbers, codes[None]))
    values = graph("Where", gaps, design.fill[None], numbers)
    graph.refuse(graph("Greater", graph("Abs", values), LARGEST))
    if design.schema.missing == "error":
        graph.refuse(gaps)
    if booleans := [place for place, feature in enumerate(features) if feature.type == "boolean"]:
        truths = graph("Gather", graph("Where", gaps, 0.0, numbers), np.array(booleans), axis=1)
        graph.refuse(graph("Greater", graph("Abs", graph("Mul", truths, graph("Sub", truths, 1.0))), 0.0))
    if design.knots:
        ends = np.tile([-np.inf, np.inf], (len(features), 1))
        ends[list(design.knots)] = [knots[[0, -1]] for knots in design.knots.values()]
        values = graph("Min", graph("Max", values, ends[None, :, 0]), ends[None, :, 1])
    effects = [graph("MatMul", values, _coefficients(scorer, 1, VALUE, len(features)))]
    if (of_gaps := _coefficients(scorer, 1, GAP, len(features))).any():
        effects.append(graph("MatMul", graph.doubles(gaps), of_gaps))
    for place, knots in design.knots.items():
        weights = _coefficients(scorer, 0, place, FIRST_SPLINE + len(knots) + 2)[FIRST_SPLINE:]
        effects.append(graph.piecewise(graph.column(values, place), knots, _cubics(knots) @ weights))
    return effects


def _cubics(knots: Floats) -> Floats:
    """(pieces, 4, splines): each B-spline between each two knots, as the cubic through four of its points."""
    powers, pieces = np.vander(_THIRDS, increasing=True), zip(knots, np.diff(knots), strict=False)
    return np.array([np.linalg.solve(powers, spline_basis(_THIRDS, (knots - low) / width)) for low, width in pieces])


def _level_effects(scorer: Scorer, text: int) -> Floats:
    """(levels + 2, k), in the order of `level_codes`."""
    design, feature = scorer.design, scorer.design.schema.texts[text]
    place, shares = len(design.schema.numbers) + text, design.shares[text]
    effects = _coefficients(scorer, 0, place, len(feature.levels) + 2)
    own = np.flatnonzero(design.parts[:, 0] == place) + design.intercept
    seen = np.pad(shares > 0, (0, len(effects) - len(shares)))
    effects[~seen] += scorer.coefficients[:, own] @ design.means[own]
    return effects
