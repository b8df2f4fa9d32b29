"""A model as an ONNX file: its inputs, its output, its metadata, and where it differs from the service.

A graph cannot fail for one row. So where the service would refuse a row, or the graph cannot tell what the service
would make of it, the row is marked, and its output is NaN.
"""

import functools
import itertools
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import EncodeError  # type: ignore[import-untyped]
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from betahat import __version__
from betahat.exports.differences import differences
from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import Notice, OptionError, listed, quote
from betahat_models.model.predictor import CALIBRATOR_INPUT, ModelState, served_expression
from betahat_models.schema.columns import level_names
from betahat_models.schema.features import Feature
from betahat_models.tables import as_labels, fold
from betahat_models.tables.cells import GAPS
from betahat_models.tables.marks import gap_spellings

_OPERATOR_SETS = {"": 20, "ai.onnx.ml": 2}
"""20 is the first set with regular expressions. onnxruntime has run it since 1.17."""
_IR_VERSION = 9
_LARGEST_FILE = 2**31 - 1
_ABOUT = {
    "number": "A number. NaN is a gap.",
    "boolean": "1 for true and 0 for false. NaN is a gap.",
    "date": "Days since 1970-01-01 in UTC, with the time of day as a fraction. NaN is a gap.",
    "text": "A level. Empty text is a gap.",
}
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
_SPACE = r"[\pZ\t-\r\x1c-\x1f\x85]*"
"""What `str.strip` removes."""
_DIGITS = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)"
_SHORT_NUMBER = re.compile(r"(?=.{1,15}$)(-?)(\d+)(?:\.(\d+))?", re.ASCII)
_LAST_WITH_A_FORM = 0x2FFFF


def onnx_file(state: ModelState, model: str, version: int) -> tuple[bytes, list[Notice]]:
    classes = state.outcome.classes
    output = "probabilities" if classes else "predictions"
    names = _input_names(state.inputs, output)
    graph = Graph({CALIBRATOR_INPUT: CALIBRATOR_INPUT} if state.scorer is None else names)
    graph.add_output(output, served_expression(state), is_flat=not classes)
    inputs = [_input(names[feature.name], feature) for feature in state.inputs]
    if state.scorer is None:
        about = "Another model's probabilities, in the order of `input_classes`."
        inputs = [helper.make_tensor_value_info(CALIBRATOR_INPUT, TensorProto.DOUBLE, ["rows", len(classes)], about)]
    shape: list[str | int] = ["rows", len(classes)] if classes else ["rows"]
    outputs = [helper.make_tensor_value_info(output, TensorProto.DOUBLE, shape)]
    notices = [*_renamed(names), *_differences(state)]
    try:
        file = helper.make_model(
            helper.make_graph(graph.nodes, f"{model}:{version}", inputs, outputs, graph.constants),
            opset_imports=[helper.make_opsetid(*operators) for operators in _OPERATOR_SETS.items()],
            ir_version=_IR_VERSION,
            producer_name="betahat",
            producer_version=__version__,
            model_version=version,
        )
        helper.set_model_props(file, {"model": model, "version": str(version)} | _metadata(state, names, notices))
        if len(content := file.SerializeToString()) <= _LARGEST_FILE:
            return content, notices
    except EncodeError:
        pass
    raise OptionError("not_exportable", "this model needs more than the 2 GiB that ONNX holds; use format=joblib")


def _input_names(features: Sequence[Feature], output: str) -> dict[str, str]:
    """Name each feature's input as the feature is named, unless ONNX cannot have that."""
    names = {feature.name: feature.name for feature in features}
    for name in names:
        if name in ("", output) or "\0" in name:
            tries = (name.replace("\0", "") + "_input" * count for count in itertools.count(1))
            names[name] = next(each for each in tries if each not in names.values())
    return names


def _input(name: str, feature: Feature) -> ValueInfoProto:
    kind = TensorProto.STRING if feature.type == "text" else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, kind, ["rows", 1], _ABOUT[feature.type])


def _metadata(state: ModelState, names: dict[str, str], notices: list[Notice]) -> dict[str, str]:
    report = state.report
    documents: dict[str, Any] = {name: report[name] for name in ("classes", "positive_class", "threshold")}
    documents["calibration"] = report["calibration"]
    documents["features"] = [{"name": each.name, "type": each.type, "input": names[each.name]} for each in state.inputs]
    settings = ("offset", "exposure", "link", "horizon")
    documents |= {name: report[name] for name in settings if report.get(name) is not None}
    if state.scorer is None:
        documents["input_classes"] = state.input_classes or report["classes"]
    documents["warnings"] = list(map(Notice.as_dict, notices))
    return {"family": report["family"]} | {name: json.dumps(document) for name, document in documents.items()}


def _renamed(names: dict[str, str]) -> Iterator[Notice]:
    for name, renamed in names.items():
        if renamed != name:
            reason = f"no input of this ONNX file can be named {quote(name)}"
            yield Notice("input_renamed", f"{reason}, so that feature's input is {quote(renamed)}", name)


def _differences(state: ModelState) -> Iterator[Notice]:
    if state.scorer is not None:
        schema = state.scorer.design.schema
        if dates := [feature.name for feature in schema.numbers if feature.type == "date"]:
            yield Notice("export_differs", f"ONNX cannot read dates, so send {listed(dates)} as days since 1970-01-01")
        if texts := [feature.name for feature in schema.texts]:
            message = (
                f"in {listed(texts)}, levels match in any case and with spaces around them, but ONNX cannot normalise "
                "Unicode or read an exponent: an unknown cell that only this could turn into a level gives NaN"
            )
            yield Notice("export_differs", message)
    yield from differences(state, "ONNX gives NaN")


class Graph:
    """Renders an expression as ONNX operators on doubles."""

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        """`inputs` has the tensor of each name that an expression takes from the caller."""
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._inputs = inputs
        taken = set(inputs.values())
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
        """Find each row's bin, by a binary search from 0."""
        starts = self._constant(np.append(-np.inf, edges)[:, None])
        count = self._integers(self._node("Less", number, number))
        for power in reversed(range(len(edges).bit_length())):
            further = self._node("Min", self._node("Add", count, 2**power), len(edges))
            reaches = self._node("GreaterOrEqual", number, self._rows(starts, further))
            count = self._node("Where", reaches, further, count)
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
        spellings = "|".join(map(re.escape, sorted(GAPS - gap_spellings(level.levels))))
        is_gap = node("RegexFullMatch", others, pattern=any_of([f"(?i:{spellings})"]))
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


def any_of(patterns: Iterable[str]) -> str:
    """A whole cell that is one of these, with any spaces around it."""
    return f"{_SPACE}(?:{'|'.join(patterns)}){_SPACE}"


def level_patterns(levels: Sequence[str]) -> tuple[list[str], str | None]:
    """Make a pattern for each level's spellings, and one for other cells that the service might take for a level.

    ONNX has no Unicode normalisation, and its change of case depends on the machine's locales. Its patterns do not.
    A cell matches one level's pattern at most.
    """
    folded = list(map(fold, levels))
    rivals = Counter(folded)
    namesakes = Counter(level_names([level])[0] for level in folded)
    patterns = []
    doubtful = set[str]()
    for level, plain in zip(levels, folded, strict=True):
        forms = dict.fromkeys([level, plain, unicodedata.normalize("NFD", plain)])
        pattern = f"(?i:{'|'.join(map(_letters, forms))})" if rivals[plain] == 1 else re.escape(level)
        label = as_labels([plain])[0]
        if isinstance(label, bool):
            doubtful.add(f"(?i:{plain})")
        elif not isinstance(label, str):
            doubtful.add(rf"{_DIGITS}[eE][+-]?\d+|[+-]?[\d.]{{16,}}")
            is_canonical = level_names([level])[0] == level and namesakes[level] == 1
            if is_canonical and (parts := _SHORT_NUMBER.fullmatch(level)):
                pattern = _number_pattern(*parts.groups())
            else:
                doubtful.add(_DIGITS)
        patterns.append(pattern)
    letters = unicodedata.normalize("NFD", "\n".join(folded))
    present = set(letters)
    odd = [letter for letter, form in _other_forms().items() if present.issuperset(form) and form in letters]
    if odd:
        doubtful.add(f"(?s:.*[{''.join(odd)}].*)")
    return patterns, any_of(sorted(doubtful)) if doubtful else None


def _letters(form: str) -> str:
    """A change of case makes two letters of the sharp s, which a pattern's own folding does not."""
    return re.escape(form).replace("ss", "(?:ss|ß)")


def _number_pattern(minus: str, whole: str, fraction: str | None) -> str:
    """`1` is also `+1` and `1.00`, and `0.5` also `.50`."""
    if fraction is not None:
        return rf"{minus or '[+]?'}{'0?' if whole == '0' else whole}\.{fraction}0*"
    return r"[+-]?(?:0(?:\.0*)?|\.0+)" if whole == "0" else rf"{minus or '[+]?'}{whole}(?:\.0*)?"


@functools.cache
def _other_forms() -> dict[str, str]:
    """The characters that folding does more to than change their case, such as `ß` and accents, and their forms."""
    return {
        letter: unicodedata.normalize("NFD", fold(letter) or " ")
        for letter in map(chr, range(0x80, _LAST_WITH_A_FORM))
        if not unicodedata.is_normalized("NFKC", letter)
        or len(letter.casefold()) > 1
        or unicodedata.category(letter)[0] == "M"
        or "\u1100" <= letter <= "\u11ff"  # Hangul's letters, which join into syllables.
    }
