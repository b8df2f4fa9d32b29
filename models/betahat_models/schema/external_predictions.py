"""Another model's probabilities or logits, from lists or from the columns of a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Limits, Notice, OptionError, listed
from betahat_models.families.logistic import Logistic
from betahat_models.families.losses import log_softmax
from betahat_models.families.softmax import Softmax
from betahat_models.schema.columns import LARGEST, check_length, column_for, finite_numbers
from betahat_models.schema.outcome import Outcome, Truth, flat_probabilities, match_class, number_matrix, simplex_rows
from betahat_models.schema.target import is_guessed, label_classes, named_classes, positive_index
from betahat_models.tables import Cell, Column, Table, column_of, fold
from betahat_models.tables.marks import gap_spellings, with_labels

OutputKind = Literal["probabilities", "logits"]

_NAMES: dict[OutputKind, re.Pattern[str]] = {
    "probabilities": re.compile(r"(?!p[\W_]val)(y_)?(p|prob|proba|probs|probability|probabilities)([\W_].*|\d+)?"),
    "logits": re.compile(r"(logit|logits)([\W_].*|\d+)?"),
}
_LONE_NAME = re.compile(r"(?:p|prob|proba|probability|logit)[\W_](.+?)\)?", re.IGNORECASE)
_LABEL_NAMES = ("y", "label", "labels", "target", "outcome", "y_true")
_PAIRS: tuple[tuple[Cell, Cell], ...] = ((False, True), (0, 1), ("no", "yes"))


@dataclass(frozen=True)
class ExternalPredictions:
    kind: OutputKind
    values: Floats
    """(n, K), or (n, 1) for the positive class alone."""
    table: Table
    """The same rows, with whatever other columns came with them."""
    names: tuple[str, ...] = ()
    """Of the columns, where they came from a file."""
    heeds_name: bool = True
    """Whether a lone column such as `p_cat` is taken to be of the class that it names."""

    def probabilities(self, outcome: Outcome, given: Sequence[Cell] | None = None) -> tuple[Floats, Floats]:
        """Checked probabilities (n, K) and their logarithms, in the order of the outcome's classes.

        The columns are of the classes that their names say, or else of those `given`, or else in that order already.
        """
        count = len(outcome.classes)
        width = self.values.shape[1]
        if not len(self.values):
            return np.empty((0, count)), np.empty((0, count))
        if width != count and (width, count) != (1, 2):
            detail = f"each row has {width} {self.kind}, and the classes are {listed(outcome.classes)}"
            raise DataError("shape_mismatch", detail)
        values = self.values
        name = self.names[0] if len(self.names) == 1 else self.kind
        order = self.class_order(outcome.classes) or _order_of(outcome.classes, given or ())
        if width > 1 and order != sorted(order):
            values = values[:, np.argsort(order)]
        named = self.named_class(outcome.classes)
        index = (outcome.positive or 0) if named is None else named
        if self.kind == "logits":
            if len(wrong := np.flatnonzero(~(np.abs(values) <= LARGEST).all(axis=1))):
                raise self.table.error("invalid_value", name, wrong, "a logit is missing, or too large")
            logs = log_softmax(np.insert(values, 1 - index, 0.0, axis=1) if width == 1 else values)
            return np.exp(logs), logs
        if width == 1:
            probabilities = flat_probabilities(self.table, values[:, 0], index, name)
        else:
            probabilities = simplex_rows(self.table, values, name)
        with np.errstate(divide="ignore"):
            return probabilities, np.log(probabilities)

    @property
    def column_labels(self) -> list[str]:
        """The columns' names, less what they all start and end with: `P(cat)` and `P(dog)` give `cat` and `dog`."""
        starts = [self.names[0][: mark.end()] for mark in re.finditer(r"[\W_]|(?<=[a-z])(?=\d)", self.names[0])]
        shared = max((start for start in starts if all(name.startswith(start) for name in self.names)), default="")
        names = [name.removeprefix(shared) for name in self.names]
        ends = [names[0][mark.start() :] for mark in re.finditer(r"[\W_]", names[0])]
        shared = next((end for end in ends if all(name.endswith(end) for name in names)), "")
        return [name.removesuffix(shared) for name in names]

    def class_order(self, classes: Sequence[Cell]) -> list[int]:
        """The class of each column, where their names say so."""
        for labels in (self.names, self.column_labels) if len(self.names) > 1 else ():
            if order := _order_of(classes, labels):
                return order
        return []

    def named_class(self, classes: Sequence[Cell]) -> int | None:
        """The class of a lone column, where its name says so."""
        match = _LONE_NAME.fullmatch(self.names[0]) if len(self.names) == 1 and self.heeds_name else None
        return None if match is None else match_class(classes, match[1])


def _order_of(classes: Sequence[Cell], labels: Sequence[Cell]) -> list[int]:
    """The index of each label among the classes, or nothing unless they name each class once."""
    if len(labels) != len(classes):
        return []
    if list(labels) == list(classes):
        return list(range(len(classes)))
    indices = [match_class(classes, label) for label in labels]
    return [index or 0 for index in indices] if set(indices) == set(range(len(classes))) else []


def has_output_columns(table: Table) -> bool:
    return any(pattern.fullmatch(fold(name)) for name in table.names for pattern in _NAMES.values())


def read_outputs(table: Table | None, probabilities: Any, logits: Any) -> ExternalPredictions:
    """Read another model's probabilities or logits.

    Each of the two is absent, a list of numbers or of rows, or the names of columns of the table.
    """
    if probabilities is not None and logits is not None:
        raise conflict("send probabilities or logits, not both")
    kind: OutputKind = "probabilities" if logits is None else "logits"
    given = logits if probabilities is None else probabilities
    if given is None:
        kind, given = _guess_columns(table)
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, list | np.ndarray) or getattr(given, "ndim", 1) == 0:
        raise DataError("shape_mismatch", f"{kind} must be a list, with a number or a list for each row")
    if table is not None and len(given) and all(isinstance(name, str) for name in given):
        columns = [column_for(table, name, kind) for name in given]
        values = np.column_stack([finite_numbers(table, column) for column in columns])
        return ExternalPredictions(kind, values, table, tuple(column.name for column in columns))
    bare = Table.of(np.empty((len(given), 0)))
    if len(given) and isinstance(given[0], list | np.ndarray):
        values = number_matrix(Table.of(given))
    else:
        values = finite_numbers(bare, column_of(kind, given))[:, None]
    if table is not None:
        check_length(table, len(values), kind)
    return ExternalPredictions(kind, values, table or bare)


def _guess_columns(table: Table | None) -> tuple[OutputKind, list[str]]:
    for kind, pattern in _NAMES.items():
        if table is not None and (names := [name for name in table.names if pattern.fullmatch(fold(name))]):
            return kind, names
    detail = "send probabilities or logits; with a file, name their columns, as in probabilities=score"
    raise OptionError("missing_option", detail)


def label_column(table: Table) -> str | None:
    """The column that holds the true values, where its name leaves no doubt."""
    names = [name for name in table.names if fold(name) in _LABEL_NAMES]
    return names[0] if len(names) == 1 else None


def infer_classes(
    outputs: ExternalPredictions,
    truth: Truth,
    given: list[Cell] | None,
    positive: Cell | None,
    limits: Limits,
    notices: list[Notice],
) -> tuple[Outcome, list[Cell], Truth]:
    """The outcome that these outputs predict, the class of each of their columns, and the truth in its order."""
    count = max(outputs.values.shape[1], 2)
    limits.check("max_classes", count, "there are {} classes")
    if given is None and isinstance(truth, Column):
        truth = with_labels(truth, gap_spellings([positive or ""]))
        given = _classes_of_labels(outputs, truth, count, limits, notices)
        if len(outputs.names) > 1 and not outputs.class_order(given):
            message = f"the columns {listed(outputs.names)} were taken to be of {listed(given)}; classes settles that"
            notices.append(Notice("classes_guessed", message))
    classes, order = named_classes(given, count)
    as_given = [classes[index] for index in np.argsort(order)]
    if positive is None and (named := outputs.named_class(classes)) is not None:
        positive = classes[named]
    index = positive_index(as_given, positive, None, notices) if count == 2 else None
    columns = [classes[index] for index in outputs.class_order(classes)] or as_given
    if not isinstance(truth, Column) and truth.shape[1] == count:
        truth = truth[:, order]
    name = truth.name if isinstance(truth, Column) else None
    if index is None:
        return Outcome(name, Softmax(), classes), columns, truth
    outcome = Outcome(name, Logistic(), classes, order.index(index))
    return replace(outcome, positive_guessed=is_guessed(notices)), columns, truth


def _classes_of_labels(
    outputs: ExternalPredictions, labels: Column, count: int, limits: Limits, notices: list[Notice]
) -> list[Cell]:
    """The labels themselves, where each class has a row. Otherwise, the usual classes that fit them."""
    seen = list(label_classes(labels, np.ones(len(outputs.values), dtype=bool), limits, notices))
    if len(seen) == count:
        return seen
    usual: list[Sequence[Cell]] = [outputs.column_labels] if len(outputs.names) > 1 else []
    usual += [pair for pair in _PAIRS if count == 2 and seen and type(pair[0]) is type(seen[0])]
    for classes in [*usual, range(count)]:
        matched = sum(match_class(classes, label) is not None for label in seen)
        if matched == min(len(seen), count):  # Any further label is then named as unknown, with its row.
            if isinstance(classes, range) and count > 2 and all(match_class([0], label) is None for label in seen):
                message = f"not every class has a row, so they were taken to be 0 to {count - 1}; classes names them"
                notices.append(Notice("classes_guessed", message))
            return list(classes)
    if len(seen) > count:
        remark = f"is one of {len(seen)} labels, but there are {outputs.kind} for {count} classes"
        raise labels.error("unknown_label", labels.distinct.rows(labels.distinct.counts.argmin()), remark)
    detail = f"the labels are {listed(seen)}, and there are {count} classes; give classes to name them all, in order"
    raise OptionError("missing_option", detail)
