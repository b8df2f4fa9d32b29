"""A prediction's arithmetic as a tree, which terms, links and calibrators emit and every export renders.

An expression stands for k numbers, or k truths, in each row. One of width 1 is broadcast against a wider one, as in
NumPy. Nodes compare by identity, so one that is used twice is worked out once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers

Operand: TypeAlias = "Expression | float | Floats"
"""A number, or an array (k,), is the same in every row."""
Function: TypeAlias = Literal[
    "add", "subtract", "multiply", "divide", "minimum", "maximum", "exp", "log", "sqrt", "abs",
    "less", "equal", "is_nan", "or", "not", "where",
]  # fmt: skip


class Expression:
    """The operators + − * / @ < > | ~ and `abs` build larger expressions."""

    __array_ufunc__ = None  # So that `array * expression` comes here, and is not taken cell by cell.

    def __add__(self, other: Operand) -> "Expression":
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> "Expression":
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> "Expression":
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Expression":
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> "Expression":
        return apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> "Expression":
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> "Expression":
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> "Expression":
        return apply("divide", other, self)

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __abs__(self) -> "Expression":
        return apply("abs", self)

    def __lt__(self, other: "Expression | float") -> "Expression":
        return apply("less", self, other)

    def __gt__(self, other: "Expression | float") -> "Expression":
        return apply("less", other, self)

    def __or__(self, other: "Expression") -> "Expression":
        return apply("or", self, other)

    def __invert__(self) -> "Expression":
        return apply("not", self)

    def __matmul__(self, matrix: Floats) -> "Expression":
        return Product(self, matrix)

    def columns(self, indices: Sequence[int] | Integers) -> "Expression":
        return Columns(self, tuple(map(int, indices)))


@dataclass(frozen=True, eq=False)
class Input(Expression):
    """The numbers that a caller sends under this name, with NaN in a gap."""

    name: str
    width: int = 1


@dataclass(frozen=True, eq=False)
class Level(Expression):
    """The index of the level that a caller's text spells. A gap is `len(levels)`, and any other text one more."""

    name: str
    levels: tuple[str, ...]
    gap_marks: tuple[str, ...] = ()
    """The texts that mean a gap here, beside those that do in any column."""


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    values: Floats
    """(k,)"""


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """A function of each column by itself. `add` and `or` take any number of arguments."""

    function: Function
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Product(Expression):
    """A row of width m, times a matrix (m, k)."""

    row: Expression
    matrix: Floats


@dataclass(frozen=True, eq=False)
class Reduce(Expression):
    """One number from all the columns of a row."""

    function: Literal["sum", "max"]
    row: Expression


@dataclass(frozen=True, eq=False)
class Columns(Expression):
    row: Expression
    indices: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Join(Expression):
    """Several expressions side by side."""

    parts: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Bin(Expression):
    """How many of the rising `edges` a number has reached."""

    number: Expression
    edges: Floats


@dataclass(frozen=True, eq=False)
class Lookup(Expression):
    """The row of a table (m, k) at an index."""

    table: Floats
    index: Expression


@dataclass(frozen=True, eq=False)
class Checked(Expression):
    """A value, in the rows where no truth of `refused` holds. The other rows get no answer at all."""

    value: Expression
    refused: Expression


def constant(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else Constant(np.atleast_1d(np.asarray(operand, np.float64)))


def apply(function: Function, *arguments: Operand) -> Expression:
    return Apply(function, tuple(map(constant, arguments)))


def exp(x: Expression) -> Expression:
    return apply("exp", x)


def log(x: Expression) -> Expression:
    return apply("log", x)


def minimum(x: Operand, y: Operand) -> Expression:
    return apply("minimum", x, y)


def maximum(x: Operand, y: Operand) -> Expression:
    return apply("maximum", x, y)


def clip(x: Expression, low: Operand, high: Operand) -> Expression:
    return minimum(maximum(x, low), high)


def equal(x: Expression, y: Operand) -> Expression:
    return apply("equal", x, y)


def where(truth: Expression, then: Operand, otherwise: Operand) -> Expression:
    return apply("where", truth, then, otherwise)


def expit(z: Expression) -> Expression:
    return 1.0 / (exp(minimum(-z, 709.0)) + 1.0)  # exp(710) overflows.


def log_expit(z: Expression) -> Expression:
    return minimum(z, 0.0) - log(exp(-abs(z)) + 1.0)


def softmax(logits: Expression) -> Expression:
    weights = exp(logits - Reduce("max", logits))
    return weights / Reduce("sum", weights)


def log_sum_exp(logits: Expression) -> Expression:
    largest = Reduce("max", logits)
    return largest + log(Reduce("sum", exp(logits - largest)))


def log_softmax(logits: Expression) -> Expression:
    shifted = logits - Reduce("max", logits)
    return shifted - log(Reduce("sum", exp(shifted)))
