"""An expression as ONNX operators on doubles.

A graph cannot fail for one row. So where the service would refuse a row, or the graph cannot tell what the service
would make of it, the row is marked, and its output is NaN.
"""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from betahat.exports.onnx_spellings import GAP, any_of, level_patterns
from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import OptionError, quote

Tensor: TypeAlias = str
"""The name of a tensor in the graph."""

_OPERATORS: dict[ex.Function, str] = {
    "add": "Sum", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "minimum": "Min", "maximum": "Max",
    "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "abs": "Abs", "less": "Less", "equal": "Equal", "is_nan": "IsNaN",
    "not": "Not", "where": "Where",
}  # fmt: skip
_LONGEST_LEVEL = 5_000
_PATTERN_LETTERS = 20_000
"""RE2, which onnxruntime matches with, refuses a pattern that compiles to more than 8 MiB."""


class Graph:
    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        """`inputs` has the tensor of each name that an expression takes from the caller."""
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._inputs = inputs
        taken: Collection[str] = set(inputs.values())
        self._names = (name for count in itertools.count() if (name := f"_{count}") not in taken)
        self._rendered: dict[ex.Expression, Tensor] = {}
        self._refused: list[Tensor] = []

    def add_output(self, name: str, expression: ex.Expression, is_flat: bool) -> None:
        """Render an expression as the output (n, k), or (n,) if it `is_flat`."""
        values = self._tensor(expression)
        answers = self._node("Where", self._folded("Or", self._refused), np.nan, values)
        self.nodes.append(helper.make_node("Identity", [self._flat(answers) if is_flat else answers], [name]))

    def _tensor(self, expression: ex.Expression) -> Tensor:
        if expression not in self._rendered:
            self._rendered[expression] = self._render(expression)
        return self._rendered[expression]

    def _render(self, expression: ex.Expression) -> Tensor:
        match expression:
            case ex.Input(name):
                return self._inputs[name]
            case ex.Level():
                return self._doubles(self._level(expression))
            case ex.Constant(values):
                return self._constant(values[None])
            case ex.Apply("or", arguments):
                return self._folded("Or", list(map(self._tensor, arguments)))
            case ex.Apply("subtract", (minuend, ex.Constant(values))):
                # onnxruntime drops an Add or a Sub of a lone number that is 0 in single precision, and keeps a Sum.
                return self._node("Sum", self._tensor(minuend), -values[None])
            case ex.Apply(function, arguments):
                return self._node(_OPERATORS[function], *map(self._tensor, arguments))
            case ex.Product(row, matrix):
                return self._node("MatMul", self._tensor(row), matrix)
            case ex.Reduce(function, row):
                return self._across(f"Reduce{function.title()}", self._tensor(row))
            case ex.Columns(row, indices):
                return self._node("Gather", self._tensor(row), np.array(indices), axis=1)
            case ex.Join(parts):
                return self._node("Concat", *map(self._tensor, parts), axis=1)
            case ex.Bin(number, edges):
                return self._doubles(self._bin(self._tensor(number), edges))
            case ex.Lookup(table, index):
                return self._rows(table, self._integers(self._tensor(index)))
            case ex.Checked(value, refused):
                self._refuse(self._tensor(refused))
                return self._tensor(value)
        raise TypeError(f"{type(expression).__name__} is no kind of node")

    def _node(self, operator: str, *operands: Tensor | float | Floats, **attributes: Any) -> Tensor:
        """Add an operator. A Python float becomes a double, and an int an int64."""
        inputs = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        name = next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _constant(self, value: Any) -> Tensor:
        name = next(self._names)
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _folded(self, operator: str, tensors: Sequence[Tensor]) -> Tensor:
        return functools.reduce(lambda left, right: self._node(operator, left, right), tensors)

    def _doubles(self, tensor: Tensor) -> Tensor:
        return self._node("Cast", tensor, to=TensorProto.DOUBLE)

    def _integers(self, tensor: Tensor) -> Tensor:
        return self._node("Cast", tensor, to=TensorProto.INT64)

    def _across(self, operator: str, matrix: Tensor) -> Tensor:
        return self._node(operator, matrix, np.array([1]), keepdims=1)

    def _flat(self, column: Tensor) -> Tensor:
        return self._node("Squeeze", column, np.array([1]))

    def _rows(self, table: Tensor | Floats, indices: Tensor) -> Tensor:
        return self._node("Gather", table, self._flat(indices), axis=0)

    def _refuse(self, truths: Tensor) -> None:
        """Mark the rows in which any of these holds."""
        self._refused.append(self._node("Greater", self._across("ReduceSum", self._doubles(truths)), 0.0))

    def _bin(self, number: Tensor, edges: Floats) -> Tensor:
        """A binary search, from 0 in every row."""
        starts = self._constant(np.append(-np.inf, edges)[:, None])
        count = self._integers(self._node("Less", number, number))
        for power in reversed(range(len(edges).bit_length())):
            further = self._node("Min", self._node("Add", count, 2**power), len(edges))
            count = self._node(
                "Where", self._node("GreaterOrEqual", number, self._rows(starts, further)), further, count
            )
        return count

    def _level(self, level: ex.Level) -> Tensor:
        """Look each cell up as it is, and match those that are not found against the other spellings."""
        if max(map(len, level.levels), default=0) > _LONGEST_LEVEL:
            detail = f"ONNX cannot match a level of {quote(level.name)}, which has more than {_LONGEST_LEVEL:,} letters"
            raise OptionError("not_exportable", f"{detail}; use format=joblib")
        node = self._node
        cells = self._inputs[level.name]
        gap = len(level.levels)
        unseen = gap + 1
        known = {text: code for code, text in enumerate(level.levels)} | {"": gap}
        lookup = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": -1}
        exact = node("LabelEncoder", cells, domain="ai.onnx.ml", **lookup)
        is_exact = node("GreaterOrEqual", exact, 0)
        others = node("Where", is_exact, np.array("", dtype=object), cells)  # Patterns pass over an empty cell quickly.
        patterns, doubtful = level_patterns(level.levels)
        loose = self._matched(others, patterns, unseen) if patterns else unseen
        is_gap = node("RegexFullMatch", others, pattern=GAP)
        if marks := level_patterns(level.gap_marks)[0]:
            is_gap = node("Or", is_gap, node("RegexFullMatch", others, pattern=any_of(marks)))
        codes = node("Where", is_exact, exact, node("Where", is_gap, gap, loose))
        if doubtful is not None:
            self._refuse(node("And", node("Equal", codes, unseen), node("RegexFullMatch", others, pattern=doubtful)))
        return codes

    def _matched(self, cells: Tensor, patterns: Sequence[str], otherwise: int) -> Tensor:
        """The index of the pattern that each cell matches. Set in a square, m patterns take 2√m matches, not m."""
        side = math.isqrt(len(patterns) - 1) + 1
        lines = [(start + 1, patterns[start : start + side]) for start in range(0, len(patterns), side)]
        lines += [(column, patterns[column::side]) for column in range(1, side)]
        steps = [self._node("Mul", self._integers(self._matches(cells, line)), step) for step, line in lines]
        index = self._node("Sub", self._folded("Add", steps), 1)
        return self._node("Where", self._node("Less", index, 0), otherwise, index)

    def _matches(self, cells: Tensor, patterns: Sequence[str]) -> Tensor:
        count = max(1, _PATTERN_LETTERS // max(map(len, patterns)))
        groups = [any_of(patterns[start : start + count]) for start in range(0, len(patterns), count)]
        return self._folded("Or", [self._node("RegexFullMatch", cells, pattern=group) for group in groups])
