"""What a model predicts, and how true values are matched to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Notice, OptionError, listed, quote, suggestion
from betahat_models.families.family import Family
from betahat_models.schema.columns import (
    bad_cells_notice,
    check_length,
    column_for,
    finite_numbers,
)
from betahat_models.schema.roles import read_trials
from betahat_models.tables import Cell, Column, Table, as_labels, cell_text, fold
from betahat_models.tables.cells import NO_STYLE, OFFER_GAP, Style, is_withheld
from betahat_models.tables.marks import GapMark, Marked, gap_spellings, with_labels, without_marks
from betahat_models.tables.numbers import parse_numeral

Truth = Column | Floats
"""True values as they were sent: a column, or one-hot or soft rows (n, K)."""

_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
EVENTS = (False, True)
INSTANT = 1e-300
"""Stands for a time of 0, so that it can still tell an event from none."""


@dataclass(frozen=True)
class Outcome:
    name: str | None
    family: Family
    classes: tuple[Cell, ...] = ()
    positive: int | None = None
    """The index in `classes` of the positive class, where there are two."""
    soft: bool = False
    """Whether a flat target holds probabilities of the class 1, rather than labels."""
    missing_values: tuple[GapMark, ...] = ()
    """The cells that mean a gap in the target, beside those that do in any column."""
    positive_guessed: bool = False
    paired: str | None = None
    """The column that goes with the target: of events for a time, or of trials for a count of events."""
    style: Style = NO_STYLE

    def cells_of(self, column: Column) -> Column:
        """Give a column of true values its own gaps: its marks, and none that is a class."""
        if isinstance(column, Marked):  # A fit has done it already, and has blanked the rows that it does not use.
            return column
        column = column.in_style(self.style)
        return without_marks(with_labels(column, gap_spellings(self.classes)), self.missing_values)

    def check_positive(self, use: str, named: Cell | None = None) -> None:
        """Refuse a `use` that is stated for the positive class, if that was only guessed and is not now `named`."""
        if not self.positive_guessed or self.positive is None:
            return
        if named is None:
            detail = (
                f"{use} would be applied to {quote(self.classes[self.positive])}, which is only a guess at the "
                f"positive class; name one of {listed(self.classes)} with positive_class"
            )
            raise OptionError("missing_option", detail)
        self.confirm_positive(named)

    def confirm_positive(self, named: Cell | None) -> None:
        """Refuse a call that takes another class for the positive one than this model does."""
        if named is None:
            return
        if self.positive is None:
            raise conflict("positive_class is for two classes, and this model does not have two")
        if class_index(self.classes, named, "positive_class") != self.positive:
            raise conflict(
                f"this model's positive class is {quote(self.classes[self.positive])}; fit it again with "
                f"positive_class={cell_text(named)}"
            )

    @property
    def score_count(self) -> int:
        return self.family.score_count(len(self.classes))

    def logits(self, scores: Floats) -> Floats:
        """The (n, K) numbers whose softmax is the probabilities."""
        return self.family.logits(scores, self.positive)

    def fitted_scale(self, y: Floats) -> Floats:
        """True values as the family's loss takes them."""
        return self.family.targets(y, self.positive)

    def row_weights(self, table: Table, paired: Any = None) -> Floats:
        """Count the cases of each row: its trials, or else 1."""
        paired = self._paired_in(table, paired)
        return np.ones(table.row_count) if paired is None or self.family.is_censored else read_trials(table, paired)

    def _paired_in(self, table: Table, given: Any) -> Any:
        """Find what goes with the true values: as it is `given`, or else in the column that it had in training."""
        if given is not None and not (self.family.is_censored or self.family.takes_trials):
            raise conflict(f"event is for survival and trials for two classes, and this model is {self.family.name}")
        if given is None and self.paired is not None and table.find(self.paired) is not None:
            return self.paired
        if given is None and self.family.is_censored:
            raise OptionError("missing_option", "give event, to say whether each time ended in an event")
        return given

    def read(self, table: Table, truth: Truth, paired: Any = None, notices: list[Notice] | None = None) -> Floats:
        """Read true values as numbers (n, 1), as each class's share (n, K), or as times (n, 2). None is NaN.

        `paired` is a call's `event` or `trials`. Warnings about the cells are added to `notices`.
        """
        notices = [] if notices is None else notices
        if (paired := self._paired_in(table, paired)) is not None:
            if not isinstance(truth, Column):
                raise conflict("with event or trials, y has one number for each row")
            read = _read_times if self.family.is_censored else _read_shares
            y = read(table, self.cells_of(truth), paired, notices)
            return y if self.positive else y[:, ::-1]
        if not isinstance(truth, Column):
            if truth.shape[1] != len(self.classes):
                detail = f"each row of y has {truth.shape[1]} values, and the model has {len(self.classes)} classes"
                raise DataError("shape_mismatch", detail)
            return truth
        truth = self.cells_of(truth)
        if self.soft:
            return flat_probabilities(table, finite_numbers(table, truth, "", notices), 1, truth.name, gaps=True)
        family = self.family
        if family.kind == "classes":
            lacking = f"is not one case's outcome, and there is no column {quote(self.paired)} of trials"
            return _one_hot(truth, self.classes, "" if self.paired is None else lacking, notices)
        values = finite_numbers(table, truth, f", and a {family.name} model predicts numbers", notices)
        if len(rows := np.flatnonzero(family.is_impossible(values))):
            raise table.error("invalid_value", truth.name, rows, lambda row: f"{values[row]:g} {family.out_of_bounds}")
        return values[:, None]


def _read_times(table: Table, column: Column, event: Any, notices: list[Notice]) -> Floats:
    """Put each time in the first column if it was censored, and in the second if it ended in an event."""
    times = finite_numbers(
        table, column, ", and the target of a survival model is a time, such as a number of days", notices
    )
    if len(rows := np.flatnonzero(times < 0)):
        raise table.error("invalid_value", column.name, rows, lambda row: f"{times[row]:g} is negative, and no time is")
    said = (
        "says neither that there was an event (1, true or yes) nor that there was none (0, false or no); recode the "
        "column, minding that where it has 1 and 2, as in R, 1 is censored"
    )
    return np.asarray(_one_hot(column_for(table, event, "event"), EVENTS, said) * np.maximum(times, INSTANT)[:, None])


def _read_shares(table: Table, column: Column, given: Any, notices: list[Notice]) -> Floats:
    """Find the shares of non-events and of events in each row's trials."""
    events = finite_numbers(table, column, ", and with trials the target is a count of events", notices)
    trials = read_trials(table, given)
    if len(rows := np.flatnonzero((events < 0) | (events > trials) | (np.abs(events - np.round(events)) > 0))):
        message = "{:g} is not a whole number of events from 0 to the row's {:g} trials".format
        raise table.error("invalid_value", column.name, rows, lambda row: message(events[row], trials[row]))
    return np.asarray(np.column_stack([trials - events, events]) / np.where(trials > 0, trials, np.nan)[:, None])


def _one_hot(
    column: Column, classes: Sequence[Cell], otherwise: str = "", notices: list[Notice] | None = None
) -> Floats:
    cells, codes = column.distinct.cells, column.distinct.codes
    # Far more labels than classes cannot all be right, so the first of them will show the fault.
    indices = [match_class(classes, cell) for cell in cells[: 10 * len(classes) + 1000]]
    offer = ""
    if None in indices and notices is not None and not isinstance(classes[0], str):
        indices, bad = _among_numbers(cells, classes, indices)
        if bad and column.notation.bad_cells == "gap":
            notices.append(bad_cells_notice(column, column.distinct.rows(bad)))
            indices = [-1 if code in bad else index for code, index in enumerate(indices)]
        offer = f"; {OFFER_GAP}" if None in indices and indices.index(None) in bad else ""
    unknown = [code for code, index in enumerate(indices) if index is None] or range(len(indices), len(cells))
    if unknown:
        rows = column.distinct.rows(unknown)
        raise column.error("unknown_label", rows, otherwise or f"is not one of the classes {listed(classes)}{offer}")
    choices = np.eye(len(classes) + 1, len(classes))
    choices[-1] = np.nan
    return np.asarray(choices[np.array([*indices, -1], dtype=int)].take(codes, axis=0))


def _among_numbers(
    cells: Sequence[Cell], classes: Sequence[Cell], indices: list[int | None]
) -> tuple[list[int | None], list[int]]:
    """Match more cells where the classes are no text: `?` is a gap, −1, and `1 p` is 1. Also list the bad cells."""
    matched = list(indices)
    bad = []
    for code, (cell, index) in enumerate(zip(cells, indices, strict=False)):
        if index is not None or not isinstance(cell, str):
            continue
        if is_withheld(cell):
            matched[code] = -1
        elif (numeral := parse_numeral(cell)) is None:
            bad.append(code)
        elif numeral.flag and numeral.point is not None:
            matched[code] = match_class(classes, numeral.point)
    return matched, bad


def match_class(classes: Sequence[Cell], label: Cell) -> int | None:
    """Find a label's class by its text: exactly, or else as numbers, in any case, or as true, yes and 1."""
    texts = [cell_text(name) for name in classes]
    if cell_text(label) in texts:
        return texts.index(cell_text(label))
    loose = cell_text(label) if isinstance(classes[0], str) else cell_text(as_labels([label])[0])
    keys = [_TRUTHS.get(fold(text), fold(text)) for text in texts]
    key = _TRUTHS.get(fold(loose), fold(loose))
    return keys.index(key) if keys.count(key) == 1 else None


def class_index(classes: Sequence[Cell], label: Cell, option: str) -> int:
    index = match_class(classes, label)
    if index is None:
        raise OptionError("invalid_option", f"{option} is {quote(label)}, but the classes are {listed(classes)}")
    return index


def find_truth(table: Table, y: Any, target: str | None, trained_on: str | None = None) -> Truth:
    """The true values of a request: `y`, the column `target`, or the column that the model was trained on."""
    if y is None:
        if target is None and trained_on is not None and table.find(trained_on) is not None:
            target = trained_on
        if target is None:
            hint = suggestion(trained_on, table.names) if trained_on else f": one of {listed(table.names)}"
            raise OptionError("missing_option", f"give y, or target to name the column of true values{hint}")
        return column_for(table, target, "target")
    if target is not None and table.find(target) is not None:
        raise conflict(f"both y and the column {quote(target)} give the true values; send one")
    if isinstance(y, str | bytes | dict) or not hasattr(y, "__len__") or getattr(y, "ndim", 1) == 0:
        raise DataError("shape_mismatch", "y must be a list, with a value for each row")
    check_length(table, len(y), "y")
    if getattr(y, "ndim", 1) == 1 and not (isinstance(y, list | tuple) and y and isinstance(y[0], list | tuple)):
        return column_for(table, y, "y")
    rows = Table.of(y)
    if len(rows.names) == 1:
        return column_for(table, rows.column(0).verbatim(), "y")
    return simplex_rows(table, number_matrix(rows), "y")


def number_matrix(table: Table) -> Floats:
    if table.matrix is not None:
        return table.matrix
    if not table.names:
        raise DataError("shape_mismatch", "the rows are empty")
    columns = [table.column(index) for index in range(len(table.names))]
    truths = [column.truths() for column in columns]
    if not any(len(reading.unread) for reading in truths):
        return np.column_stack([reading.values for reading in truths])
    return np.column_stack([finite_numbers(table, column) for column in columns])


def sum_tolerance(class_count: int) -> float:
    """How far from 1 a row's sum may be: probabilities rounded to two decimals pass."""
    return min(0.005 * class_count, 0.05) + 1e-9


def simplex_rows(table: Table, rows: Floats, name: str, gaps: bool = False) -> Floats:
    """Rows of probabilities, checked, and scaled to sum to exactly 1."""
    inside = ((rows >= 0) & (rows <= 1)) | (np.isnan(rows) & gaps)
    if len(wrong := np.flatnonzero(~inside.all(axis=1))):
        raise table.error("invalid_probability", name, wrong, lambda r: _not_probability(rows[r][~inside[r]][0]))
    sums = rows.sum(axis=1)
    if len(wrong := np.flatnonzero(np.abs(sums - 1) > sum_tolerance(rows.shape[1]))):
        raise table.error("invalid_probability", name, wrong, lambda row: f"the row sums to {sums[row]:g}, not 1")
    return np.asarray(np.where(np.abs(sums - 1)[:, None] < 1e-12, rows, rows / sums[:, None]))


def flat_probabilities(table: Table, values: Floats, index: int, name: str, gaps: bool = False) -> Floats:
    """Rows (n, 2) from the probabilities of the class at `index`."""
    if len(wrong := np.flatnonzero((values < 0) | (values > 1))):
        raise table.error("invalid_probability", name, wrong, lambda row: _not_probability(values[row]))
    # Rounded, so that the complement of 0.7 falls in the same bin as 0.3.
    other = np.where(values < 0.99, np.round(1 - values, 15), 1 - values)
    return simplex_rows(table, np.insert(other[:, None], index, values, axis=1), name, gaps)


def _not_probability(value: float) -> str:
    return "a probability is missing" if np.isnan(value) else f"{value} is not a probability from 0 to 1"
