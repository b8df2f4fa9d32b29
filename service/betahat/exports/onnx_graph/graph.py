"""Building a graph, one operator at a time."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from betahat_models.core.arrays import Floats

Value: TypeAlias = str
"""The name of a tensor in the graph."""
Operand: TypeAlias = Value | float | np.ndarray[Any, Any]


class Graph:
    def __init__(self, taken: Collection[str]) -> None:
        """No tensor is given one of the names that are `taken`."""
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (name for count in itertools.count() if (name := f"_{count}") not in taken)
        self._refused: list[Value] = []

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """A Python float becomes a double, and an int an int64."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name := next(self._names)], **attributes))
        return name

    def constant(self, value: Any) -> Value:
        self.constants.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name

    def fold(self, operator: str, values: Sequence[Value]) -> Value:
        return functools.reduce(lambda left, right: self(operator, left, right), values)

    def doubles(self, truths: Value) -> Value:
        return self("Cast", truths, to=TensorProto.DOUBLE)

    def column(self, matrix: Value, place: int) -> Value:
        """(n, 1) from (n, k)."""
        return self("Gather", matrix, np.array([place]), axis=1)

    def across(self, operator: str, matrix: Value) -> Value:
        """Each row reduced: (n, 1) from (n, k)."""
        return self(operator, matrix, np.array([1]), keepdims=1)

    def flat(self, column: Value) -> Value:
        """(n,) from (n, 1)."""
        return self("Squeeze", column, np.array([1]))

    def rows_of(self, table: Operand, places: Value) -> Value:
        """(n, k) from a table (m, k) and places (n, 1) in it."""
        return self("Gather", table, self.flat(places), axis=0)

    def refuse(self, wrong: Value) -> None:
        """Mark the rows in which any of these truths (n, k) holds."""
        self._refused.append(self("Greater", self.across("ReduceSum", self.doubles(wrong)), 0.0))

    def unless_refused(self, values: Value) -> Value:
        return self("Where", self.fold("Or", self._refused), np.nan, values)

    def locate(self, x: Value, knots: Floats) -> tuple[Value, Value]:
        """Clip x (n, 1) to two or more knots, and find the place of the knot that starts its piece."""
        x = self("Min", self("Max", x, float(knots[0])), float(knots[-1]))
        last, starts = len(knots) - 2, self.constant(knots[:-1, None])
        piece = self("Cast", self("Less", x, x), to=TensorProto.INT64)
        for power in reversed(range(last.bit_length())):  # A binary search, from 0 for every row.
            further = self("Min", self("Add", piece, 2**power), last)
            piece = self("Where", self("GreaterOrEqual", x, self.rows_of(starts, further)), further, piece)
        return x, piece

    def piecewise(self, x: Value, knots: Floats, polynomials: Floats) -> Value:
        """A function (n, k) of x (n, 1) that is flat outside its knots.

        Between two knots it has the coefficients (pieces, degree + 1, k), from the constant up, in a variable that
        runs from 0 to 1. So their size does not depend on the units of x.
        """
        x, piece = self.locate(x, knots)
        start, width = self.rows_of(knots[:-1, None], piece), self.rows_of(np.diff(knots)[:, None], piece)
        along = self("Div", self("Sub", x, start), width)
        total = self.rows_of(polynomials[:, -1], piece)
        for degree in reversed(range(polynomials.shape[1] - 1)):
            total = self("Add", self("Mul", total, along), self.rows_of(polynomials[:, degree], piece))
        return total
