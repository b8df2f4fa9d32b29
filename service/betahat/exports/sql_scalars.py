"""A model's expression as SQL, with one scalar for each of its columns.

A gap is NULL, and nothing is NaN or infinite. One row's error would end the whole query, so no function is given an
argument that it fails on, even in a row that is refused.
"""

import functools
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from betahat.exports.sql_dialects import INFINITY, Dialect, filled
from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import OptionError
from betahat_models.schema.columns import level_names
from betahat_models.schema.features import Feature
from betahat_models.tables import as_labels, fold
from betahat_models.tables.cells import CROSSES, GAPS, PLACEHOLDERS, TRUTH_LETTERS, TRUTHS

MOST_PIECES = 500_000
"""The operators and operands of one query, which then has some megabytes."""
_FAN = 16
"""The most operands of one sum, and the most branches of one search. More are nested."""
_LEAST_EXPONENT = -745.0
_MOST_EXPONENT = 709.78
"""Between these two, exp is neither 0 nor infinite."""
_ABSORBING = 1e-130
"""Adding this and taking it off leaves 0 or at least 1e-146, and no product of two such numbers underflows."""
_NEGLIGIBLE = 1e-150
"""A coefficient below this adds less than 1e-50 for any input that is served."""
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TEMPLATES: dict[ex.Function, str] = {
    "subtract": "($0 - $1)", "abs": "ABS($0)",
    "sqrt": "SQRT($0)", "less": "($0 < $1)", "equal": "($0 = $1)", "is_nan": "($0 IS NULL)", "not": "(NOT $0)",
    "where": "CASE WHEN $0 THEN $1 ELSE $2 END",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Scalar:
    """One value in each row: pieces of SQL, with the scalars that it uses between them."""

    pieces: tuple["str | Scalar", ...]

    @property
    def arguments(self) -> list["Scalar"]:
        return [piece for piece in self.pieces if isinstance(piece, Scalar)]


Value: TypeAlias = Scalar | float | bool
"""A constant is kept as it is, so that zeros and ones can drop out."""
Column: TypeAlias = tuple[str, Feature]
"""How the query refers to a column, and what it holds."""


def too_large(reason: str) -> OptionError:
    return OptionError("not_exportable", f"this model is too large for one query: {reason}; use format=onnx")


class Scalars:
    """Renders an expression. `made` has each scalar once, after those that it uses."""

    def __init__(self, dialect: Dialect, inputs: Mapping[str, Sequence[Column]]) -> None:
        """`inputs` has the columns of each name that an expression takes from the caller."""
        self.made: dict[tuple[str | Scalar, ...], Scalar] = {}
        self._dialect = dialect
        self._inputs = inputs
        self._rendered: dict[ex.Expression, list[Value]] = {}
        self._refused: list[Value] = []
        self._piece_count = 0

    def outputs(self, expression: ex.Expression) -> list[Scalar]:
        """Render the whole expression, with NULL in the rows that are refused."""
        values = self._values(expression)
        refused = self._apply("or", *self._refused)
        return [self._unless(refused, value) for value in values]

    def _values(self, expression: ex.Expression) -> list[Value]:
        if expression not in self._rendered:
            self._rendered[expression] = self._render(expression)
        return self._rendered[expression]

    def _render(self, expression: ex.Expression) -> list[Value]:
        match expression:
            case ex.Input(name):
                return [self._number(*column) for column in self._inputs[name]]
            case ex.Level():
                return [self._level(expression)]
            case ex.Constant(values):
                return list(values.tolist())
            case ex.Apply(function, arguments):
                rows = list(map(self._values, arguments))
                width = max(map(len, rows)) if all(rows) else 0
                return [self._apply(function, *(row[index % len(row)] for row in rows)) for index in range(width)]
            case ex.Product(row, matrix):
                return [self._dot(self._values(row), weights) for weights in matrix.T]
            case ex.Reduce("sum", row):
                return [self._apply("add", *self._values(row))]
            case ex.Reduce("max", row):
                return [_nested(lambda group: self._apply("maximum", *group), self._values(row), 2)]
            case ex.Columns(row, indices):
                return [self._values(row)[index] for index in indices]
            case ex.Join(parts):
                return [value for part in parts for value in self._values(part)]
            case ex.Bin(number, edges):
                return [self._search(self._values(number)[0], edges, np.arange(len(edges) + 1.0))]
            case ex.Lookup(table, index):
                return [self._search(self._values(index)[0], np.arange(1.0, len(table)), column) for column in table.T]
            case ex.Checked(value, refused):
                checked, truths = self._values(value), self._values(refused)
                self._refused += truths
                return list(map(self._unless, truths, checked)) if len(truths) == len(checked) else checked
        raise TypeError(f"{type(expression).__name__} is no kind of node")

    def _scalar(self, *pieces: str | Value) -> Scalar:
        self._piece_count += len(pieces)
        if self._piece_count > MOST_PIECES:
            raise too_large(f"it has more than {MOST_PIECES:,} operators and operands")
        written = tuple(piece if isinstance(piece, str | Scalar) else self._literal(piece) for piece in pieces)
        return self.made.setdefault(written, Scalar(written))

    def _literal(self, value: float | bool) -> str:
        return str(value).upper() if isinstance(value, bool) else self._dialect.double(value)

    def _fill(self, template: str, *arguments: str | Value) -> Scalar:
        """Fill in a template that is in the query's dialect."""
        pieces = enumerate(re.split(r"\$(\d)", template))
        return self._scalar(*(arguments[int(piece)] if index % 2 else piece for index, piece in pieces))

    def _sql(self, template: str, *arguments: Value) -> Scalar:
        return self._fill(self._dialect.template(template), *arguments)

    def _unless(self, refused: Value, value: Value) -> Scalar:
        """A truth that is NULL comes from a NULL among the inputs, and refuses too."""
        return self._sql("CASE WHEN NOT $0 THEN $1 END", refused, value)

    def _apply(self, function: ex.Function, *arguments: Value) -> Value:
        match function, arguments:
            case "add", [*terms]:
                return self._chain(" + ", [term for term in terms if term != 0], 0.0)
            case "or", [*truths]:
                return self._chain(" OR ", [truth for truth in dict.fromkeys(truths) if truth is not False], False)
            case "multiply", [float(factor), other] | [other, float(factor)]:
                return self._scaled(other, factor)
            case "multiply", [left, right]:
                return self._fill("($0 * $1)", self._not_tiny(left), self._not_tiny(right))
            case "divide", [left, right]:
                return self._fill("($0 / NULLIF($1, 0))", self._not_tiny(left), right)
            case "exp", [power]:
                within = self._apply("minimum", self._apply("maximum", power, _LEAST_EXPONENT), _MOST_EXPONENT)
                return self._sql("EXP($0)", self._sql("NULLIF($0, $1)", within, _MOST_EXPONENT))
            case "log", [number]:
                return self._sql("CASE WHEN $0 > 0 THEN LN($0) WHEN $0 = 0 THEN $1 END", number, -INFINITY)
            case "equal", [_, float(number)] if np.isnan(number):
                return False
            case "minimum" | "maximum", [only]:
                return only
            case "minimum" | "maximum", [left, right]:
                name = self._dialect.least if function == "minimum" else self._dialect.greatest
                return self._fill(f"{name}($0, $1)", left, right)
        return self._sql(_TEMPLATES[function], *arguments)

    def _chain(self, operator: str, operands: list[Value], empty: Value) -> Value:
        def joined(group: Sequence[Value]) -> Value:
            rest = (piece for operand in group[1:] for piece in (operator, operand))
            return self._scalar("(", group[0], *rest, ")") if len(group) > 1 else group[0]

        return _nested(joined, operands, _FAN) if operands else empty

    def _dot(self, row: Sequence[Value], weights: Floats) -> Value:
        return self._apply("add", *(self._scaled(row[i], float(weights[i])) for i in np.flatnonzero(weights).tolist()))

    def _scaled(self, value: Value, factor: float) -> Value:
        if abs(factor) < _NEGLIGIBLE:
            return 0.0
        if isinstance(value, float):
            return value * factor
        return value if factor == 1 else self._fill("($0 * $1)", factor, self._not_tiny(value))

    def _not_tiny(self, value: Value) -> Value:
        return self._fill("($0 + $1 - $1)", value, _ABSORBING) if self._dialect.fails_on_underflow else value

    def _search(self, number: Value, edges: Floats, values: Floats) -> Value:
        """Pick the value of a number's bin, in a tree of `_FAN` branches. There is one more value than edges."""
        if (values == values[0]).all():
            return float(values[0])
        size = -(-len(values) // _FAN)
        pieces: list[str | Value] = ["CASE"]
        for start in range(0, len(values), size):
            stop = start + size
            value = self._search(number, edges[start : stop - 1], values[start:stop])
            if stop < len(values):
                pieces += [" WHEN ", number, " < ", float(edges[stop - 1]), " THEN ", value]
            else:
                pieces += [" ELSE ", value, " END"]
        return self._scalar(*pieces)

    def _number(self, column: str, feature: Feature) -> Scalar:
        """Read a column as a double. A cell of another kind is `INFINITY`, which the expression refuses."""
        dialect = self._dialect
        word = f"LOWER({filled(dialect.text, column)})"
        marks = {mark.strip().lower() for mark in feature.missing_values if isinstance(mark, str)}
        gaps = GAPS | PLACEHOLDERS | CROSSES | marks
        otherwise = f"CASE WHEN {word} NOT IN ({self._strings(gaps)}) THEN {dialect.double(INFINITY)} END"
        if feature.type == "boolean":
            truths = (TRUTHS | TRUTH_LETTERS).items()
            words = [self._strings({text for text, truth in truths if truth == value}) for value in (0, 1)]
            cases = [f"WHEN {word} IN ({words[value]}) THEN {dialect.double(float(value))}" for value in (0, 1)]
            is_plain = filled(dialect.is_plain_number, word)
            cases += [f"WHEN {is_plain} THEN {filled(dialect.template('CAST($0 AS DOUBLE)'), word)}"]
            return self._scalar(f"CASE {' '.join(cases)} ELSE {otherwise} END")
        if feature.type == "date":
            number = filled(dialect.days, column)
        else:
            number = filled(dialect.not_nan, filled(dialect.template("CAST($0 AS DOUBLE)"), column))
            if dialect.is_numeral:
                number = f"CASE WHEN {filled(dialect.is_numeral, column)} THEN {number} END"
        if dialect.is_numeral:
            number = f"COALESCE({number}, {otherwise})"
        if marks:
            number = f"CASE WHEN {word} NOT IN ({self._strings(marks)}) THEN {number} END"
        return self._scalar(number)

    def _strings(self, texts: set[str] | frozenset[str]) -> str:
        return _listed(self._dialect, frozenset(filter(self._can_hold, texts)))

    def _can_hold(self, text: str) -> bool:
        return self._dialect.holds_nul or "\0" not in text

    def _level(self, level: ex.Level) -> Scalar:
        """Match a cell as it is spelt, then in lower case, then as a number."""
        dialect = self._dialect
        [(column, _)] = self._inputs[level.name]
        cell = self._scalar(f"COALESCE({filled(dialect.text, column)}, '')")
        exact, lowered, numbers = _spellings(level, dialect.has_booleans)
        matches: list[Value] = []
        for key, texts in ((cell, exact), (self._sql("LOWER($0)", cell), lowered)):
            matches += self._match(key, {dialect.string(text): texts[text] for text in filter(self._can_hold, texts)})
        number = self._fill(
            f"CASE WHEN {dialect.is_plain_number} THEN {dialect.template('CAST($0 AS DOUBLE)')} END", cell
        )
        matches += self._match(number, {dialect.double(value): code for value, code in numbers.items()})
        return self._scalar(
            "COALESCE(", *(piece for match in matches for piece in (match, ", ")), f"{len(level.levels) + 1})"
        )

    def _match(self, key: Scalar, codes: Mapping[str, int]) -> list[Scalar]:
        """The code of the literal that a key equals, or NULL. With no literals there is nothing to match."""
        literals = defaultdict(list)
        for literal, code in codes.items():
            literals[code].append(literal)
        cases = [(" WHEN ", key, f" IN ({', '.join(literals[code])}) THEN {code}") for code in literals]
        pieces = [piece for case in cases for piece in case]
        return [self._scalar("CASE", *pieces, " END")] if codes else []


@functools.lru_cache(64)
def _listed(dialect: Dialect, texts: frozenset[str]) -> str:
    """Quoting is slow, and nearly every column has the same words for a gap."""
    return ", ".join(map(dialect.string, sorted(texts)))


def _nested(join: Callable[[Sequence[Value]], Value], values: Sequence[Value], fan: int) -> Value:
    """Join values in a balanced tree, since a parser limits the depth of an expression."""
    while len(values) > 1:
        values = [join(values[start : start + fan]) for start in range(0, len(values), fan)]
    return values[0]


def _spellings(level: ex.Level, has_booleans: bool) -> tuple[dict[str, int], dict[str, int], dict[float, int]]:
    """Give the codes of cells as they are, in lower case, and as numbers.

    Some databases put only ASCII letters in lower case, so a level is also listed as they would leave it.
    """
    gap = len(level.levels)
    rivals = Counter(map(fold, level.levels))
    exact = {}
    lowered = dict.fromkeys(sorted(GAPS), gap)
    numbers = {}
    if not has_booleans and set(rivals) <= {"true", "false"}:
        lowered |= {str(int(fold(text) == "true")): code for code, text in enumerate(level.levels)}
    for code, text in [*((gap, mark) for mark in level.gap_marks), *enumerate(level.levels)]:
        folded = fold(text)
        if code != gap and (rivals[folded] > 1 or not text.isascii()):
            exact[text] = code
        if rivals[folded] <= 1:
            forms = (
                folded,
                text.lower(),
                *(form.translate(_ASCII_LOWER) for form in (text, text.upper(), text.title())),
            )
            lowered |= {form: code for form in forms if fold(form) == folded}
        [label] = as_labels([text])
        if not isinstance(label, str | bool) and abs(label) < 2**53 and level_names([text]) == [text]:
            numbers[float(label)] = code
    return exact, lowered, numbers
