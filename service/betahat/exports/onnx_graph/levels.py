"""From a text feature's cells to its levels."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import TensorProto

from betahat.exports.onnx_graph.graph import Graph, Value
from betahat.exports.onnx_graph.spellings import GAP, any_of, level_patterns
from betahat_models.core.errors import OptionError, quote
from betahat_models.schema.features import Feature, Schema
from betahat_models.tables import cell_text

_LONGEST_LEVEL = 5_000
_PATTERN_LETTERS = 20_000
"""RE2, which onnxruntime matches with, refuses a pattern that compiles to more than 8 MiB."""


def level_codes(graph: Graph, cells: Value, feature: Feature, schema: Schema) -> Value:
    """(n, 1) places among the feature's levels, which two more follow: a gap, and a level that was not seen."""
    levels = feature.levels
    if max(map(len, levels), default=0) > _LONGEST_LEVEL:
        detail = f"ONNX cannot match a level of {quote(feature.name)}, which has more than {_LONGEST_LEVEL:,} letters"
        raise OptionError("not_exportable", f"{detail}; use format=joblib")
    gap, unseen = len(levels), len(levels) + 1
    known = {level: code for code, level in enumerate(levels)} | {"": gap}
    lookup = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": -1}
    exact = graph("LabelEncoder", cells, domain="ai.onnx.ml", **lookup)
    is_exact = graph("GreaterOrEqual", exact, 0)
    others = graph("Where", is_exact, np.array("", dtype=object), cells)  # Patterns pass over an empty cell quickly.
    patterns, doubtful = level_patterns(levels)
    loose = _matched(graph, others, patterns, unseen) if patterns else unseen
    is_gap = graph("RegexFullMatch", others, pattern=GAP)
    if marks := level_patterns(list(map(cell_text, feature.missing_values)))[0]:
        is_gap = graph("Or", is_gap, graph("RegexFullMatch", others, pattern=any_of(marks)))
    codes = graph("Where", is_exact, exact, graph("Where", is_gap, gap, loose))
    if schema.missing == "error":
        graph.refuse(graph("Equal", codes, gap))
    if schema.unseen == "error":
        graph.refuse(graph("Equal", codes, unseen))
    elif doubtful is not None:
        graph.refuse(graph("And", graph("Equal", codes, unseen), graph("RegexFullMatch", others, pattern=doubtful)))
    return codes


def _matched(graph: Graph, cells: Value, patterns: Sequence[str], otherwise: int) -> Value:
    """The place of the pattern that each cell matches. Set in a square, m patterns take 2√m matches, not m."""
    side = math.isqrt(len(patterns) - 1) + 1
    lines = [(start + 1, patterns[start : start + side]) for start in range(0, len(patterns), side)]
    lines += [(column, patterns[column::side]) for column in range(1, side)]
    steps = []
    for step, line in lines:
        found = graph.fold("Or", [graph("RegexFullMatch", cells, pattern=any_of(some)) for some in _in_parts(line)])
        steps.append(graph("Mul", graph("Cast", found, to=TensorProto.INT64), step))
    place = graph("Sub", graph.fold("Add", steps), 1)
    return graph("Where", graph("Less", place, 0), otherwise, place)


def _in_parts(patterns: Sequence[str]) -> Iterator[Sequence[str]]:
    count = max(1, _PATTERN_LETTERS // max(map(len, patterns)))
    return (patterns[start : start + count] for start in range(0, len(patterns), count))
