"""A prediction's arithmetic as a tree, which terms, links and calibrators emit and every export renders.

An expression stands for k numbers, or k truths, in each row. One of width 1 is broadcast against a wider one, as in
NumPy. Nodes compare by identity, so one that is used twice is worked out once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers

Operand: TypeAlias = "Expression | float | Floats"
"""A number, or an array (k,), is the same in every row."""
Function: TypeAlias = Literal[
    "add", "subtract", "multiply", "divide", "minimum", "maximum", "exp", "log", "sqrt", "abs",
    "less", "equal", "is_nan", "or", "not", "where",
]  # fmt: skip


def _operator(function: Function, swapped: bool = False) -> Callable[["Expression", Operand], "Expression"]:
    return lambda self, other: apply(function, other, self) if swapped else apply(function, self, other)


class Expression:
    """The operators + − * / @ < > | ~ and `abs` build larger expressions."""

    __array_ufunc__ = None  # So that `array * expression` comes here, and is not taken cell by cell.

    __add__ = _operator("add")
    __radd__ = _operator("add", swapped=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swapped=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", swapped=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swapped=True)
    __lt__ = _operator("less")
    __gt__ = _operator("less", swapped=True)
    __or__ = _operator("or")

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __abs__(self) -> "Expression":
        return apply("abs", self)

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


exp = partial(apply, "exp")
log = partial(apply, "log")
minimum = partial(apply, "minimum")
maximum = partial(apply, "maximum")
equal = partial(apply, "equal")
where = partial(apply, "where")


def clip(x: Expression, low: Operand, high: Operand) -> Expression:
    return minimum(maximum(x, low), high)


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
