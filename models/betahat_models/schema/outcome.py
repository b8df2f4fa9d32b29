"""What a model predicts: how its family and classes are settled from a target, and true values are matched to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.errors import DataError, Limits, Notice, OptionError, listed, quote, suggestion
from betahat_models.families.family import Family
from betahat_models.families.registry import matching
from betahat_models.options import FitOptions, conflict
from betahat_models.schema.columns import (
    check_length,
    column_for,
    finite_numbers,
    has_strays,
    merge_spellings,
    read_as,
    target_is_categorical,
)
from betahat_models.schema.missing_codes import GapMarks
from betahat_models.schema.roles import read_trials
from betahat_models.tables import Cell, Column, Table, as_labels, cell_text, column_of, fold
from betahat_models.tables.cells import is_placeholder
from betahat_models.tables.column import GapMark, Marked, without_marks

Truth = Column | Floats
"""True values as they were sent: a column, or one-hot or soft rows (n, K)."""

_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_EVENTS = (False, True)
_INSTANT = 1e-300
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

    def read(self, table: Table, truth: Truth, paired: Any = None) -> Floats:
        """Read true values as numbers (n, 1), as each class's share (n, K), or as times (n, 2). None is NaN.

        `paired` is a call's `event` or `trials`.
        """
        if (paired := self._paired_in(table, paired)) is not None:
            if not isinstance(truth, Column):
                raise conflict("with event or trials, y has one number for each row")
            read = _read_times if self.family.is_censored else _read_shares
            y = read(table, without_marks(truth, self.missing_values), paired)
            return y if self.positive else y[:, ::-1]
        if not isinstance(truth, Column):
            if truth.shape[1] != len(self.classes):
                detail = f"each row of y has {truth.shape[1]} values, and the model has {len(self.classes)} classes"
                raise DataError("shape_mismatch", detail)
            return truth
        truth = without_marks(truth, self.missing_values)
        if self.soft:
            return flat_probabilities(table, finite_numbers(table, truth), 1, truth.name, gaps=True)
        family = self.family
        if family.kind == "classes":
            lacking = f"is not one case's outcome, and there is no column {quote(self.paired)} of trials"
            return _one_hot(truth, self.classes, "" if self.paired is None else lacking)
        values = finite_numbers(table, truth, f", and a {family.name} model predicts numbers")
        if len(rows := np.flatnonzero(family.is_impossible(values))):
            raise table.error("invalid_value", truth.name, rows, lambda row: f"{values[row]:g} {family.out_of_bounds}")
        return values[:, None]


def _read_times(table: Table, column: Column, event: Any) -> Floats:
    """Put each time in the first column if it was censored, and in the second if it ended in an event."""
    times = finite_numbers(table, column, ", and the target of a survival model is a time, such as a number of days")
    if len(rows := np.flatnonzero(times < 0)):
        raise table.error("invalid_value", column.name, rows, lambda row: f"{times[row]:g} is negative, and no time is")
    said = (
        "says neither that there was an event (1, true or yes) nor that there was none (0, false or no); recode the "
        "column, minding that where it has 1 and 2, as in R, 1 is censored"
    )
    return np.asarray(_one_hot(column_for(table, event, "event"), _EVENTS, said) * np.maximum(times, _INSTANT)[:, None])


def _read_shares(table: Table, column: Column, given: Any) -> Floats:
    """Find the shares of non-events and of events in each row's trials."""
    events = finite_numbers(table, column, ", and with trials the target is a count of events")
    trials = read_trials(table, given)
    if len(rows := np.flatnonzero((events < 0) | (events > trials) | (np.abs(events - np.round(events)) > 0))):
        message = "{:g} is not a whole number of events from 0 to the row's {:g} trials".format
        raise table.error("invalid_value", column.name, rows, lambda row: message(events[row], trials[row]))
    return np.asarray(np.column_stack([trials - events, events]) / np.where(trials > 0, trials, np.nan)[:, None])


def _one_hot(column: Column, classes: Sequence[Cell], otherwise: str = "") -> Floats:
    cells, codes = column.distinct.cells, column.distinct.codes
    # Far more labels than classes cannot all be right, so the first of them will show the fault.
    indices = [match_class(classes, cell) for cell in cells[: 10 * len(classes) + 1000]]
    unknown = [code for code, index in enumerate(indices) if index is None] or range(len(indices), len(cells))
    if unknown:
        rows = column.distinct.rows(unknown)
        raise column.error("unknown_label", rows, otherwise or f"is not one of the classes {listed(classes)}")
    choices = np.eye(len(classes) + 1, len(classes))
    choices[-1] = np.nan
    return np.asarray(choices[np.array([*indices, -1], dtype=int)].take(codes, axis=0))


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


_MOST_GUESSED_CLASSES = 20
_OBVIOUS_PAIRS = ("0 1", "-1 1", "false true", "f t", "no yes", "n y", "negative positive", "neg pos")
"""The second of each is the positive class."""


def infer_outcome(
    table: Table, truth: Truth, options: FitOptions, weights: Floats, gap_marks: GapMarks, limits: Limits
) -> tuple[Outcome, Truth, list[Notice]]:
    """Settle the outcome, and give the true values in the form that it reads."""
    notices: list[Notice] = []
    candidates = _candidates(table, options)
    kinds = {family.kind for family in candidates}
    soft = False
    marks = gap_marks.of_target(table, truth, options) if isinstance(truth, Column) else ()
    if options.paired is not None or candidates[0].is_censored:
        if isinstance(truth, Column) and isinstance(truth := without_marks(truth, marks), Marked):
            notices.append(truth.notice)
        outcome = _paired_outcome(_settled(candidates, _EVENTS, options), options, marks)
        return _with_horizon(outcome, table, truth, options, weights, notices), truth, notices
    if not isinstance(truth, Column):
        if "classes" not in kinds:
            raise conflict(f"a {candidates[0].name} model predicts one number, and each row of y has several")
        classes, order = named_classes(options.classes, truth.shape[1])
        if candidates[0].is_ordered:
            classes = tuple(classes[index] for index in np.argsort(order))
        else:
            truth = truth[:, order]
    else:
        truth = without_marks(truth, marks)
        notices += [truth.notice] if isinstance(truth, Marked) else []
        truth = _without_placeholders(truth) if "classes" in kinds else truth
        if "classes" not in kinds or ("quantity" in kinds and _guess_regression(table, truth, weights, notices)):
            if options.family == "auto" and options.loss is None and options.link is None:
                notices += _suggestion(truth, weights)
            return Outcome(options.target, _settled(candidates, (), options), missing_values=marks), truth, notices
        soft = any(family.class_refusal((0, 1)) is None and not family.score_per_class for family in candidates)
        soft = soft and _is_soft(truth)
        classes = (0, 1) if soft else label_classes(truth, weights > 0, limits, notices)
        if candidates[0].is_ordered:
            classes = _in_order(classes, options.classes, truth.order)
    limits.check("max_classes", len(classes), "the target has {} classes")
    limits.check_memory(10 * table.row_count * len(classes))
    if len(classes) < 2:
        values = f"only the value {listed(classes)}" if classes else "no values"
        raise DataError("too_few_classes", f"the target has {values}, so there is nothing to tell apart")
    family = _settled(candidates, classes, options)
    positive = positive_index(classes, options.positive_class, options.reference_class, notices)
    if options.cutoff is not None and positive is None:
        raise conflict(f"a threshold decides between two classes, and there are {len(classes)}")
    outcome = Outcome(options.target, family, classes, positive, soft, marks, is_guessed(notices))
    if isinstance(options.prevalence, float) or options.false_positive_cost is not None:
        outcome.check_positive("prevalence" if isinstance(options.prevalence, float) else "the costs")
    return outcome, truth, notices


def _candidates(table: Table, options: FitOptions) -> list[Family]:
    """The families that the options allow, in the order in which `auto` prefers them."""
    if not (families := matching(options.family, options.loss, options.link)):
        given = [f"{name}={value}" for name in ("loss", "link") if (value := getattr(options, name)) is not None]
        raise conflict(f"{' with '.join(given)} does not go with family={options.family}")
    if options.family == "auto" and options.loss is None and len(families) > 1 and families[0].has_log_link:
        raise conflict(f"link=log needs a family: one of {listed([family.name for family in families])}")
    if options.event is not None:
        if not (censored := [family for family in families if family.is_censored]):
            raise conflict(f"event is for family=survival, and this model is {families[0].name}")
        return censored
    classifiers = [family for family in families if family.kind == "classes"]
    return classifiers if target_is_categorical(table, options) and classifiers else families


def _settled(candidates: list[Family], classes: Sequence[Cell], options: FitOptions) -> Family:
    """The first candidate that can have these classes, with its settings from the options."""
    reasons = [family.class_refusal(classes) for family in candidates]
    if None not in reasons:
        raise conflict(str(reasons[0]))
    family = candidates[reasons.index(None)].with_settings(vars(options))
    if (reason := family.refusal(vars(options))) is not None:
        raise conflict(reason)
    return family


def _paired_outcome(family: Family, options: FitOptions, marks: tuple[GapMark, ...]) -> Outcome:
    """Make the outcome of a time with its event, or of events with their trials."""
    paired = options.paired if isinstance(options.paired, str) else None
    outcome = Outcome(options.target, family, _EVENTS, 1, missing_values=marks, paired=paired)
    if options.positive_class is not None and match_class(_EVENTS, options.positive_class) != 1:
        raise conflict("with event or trials the positive class is the event, true; leave out positive_class")
    if options.classes is not None and [match_class(_EVENTS, label) for label in options.classes] != [0, 1]:
        raise conflict("with event or trials the classes are false and true; leave out classes")
    return outcome


def _with_horizon(
    outcome: Outcome, table: Table, truth: Truth, options: FitOptions, weights: Floats, notices: list[Notice]
) -> Outcome:
    """Check a survival model's horizon against the times, or choose one."""
    if not outcome.family.is_censored:
        return outcome
    y = outcome.read(table, truth, options.paired)[weights > 0]
    if not len(events := y[y[:, 1] > 0, 1]):
        raise DataError("too_few_classes", "no time ended in an event, so there is no hazard to estimate")
    if (horizon := options.horizon) is None:
        if not len(later := events[events > _INSTANT]):
            raise DataError("invalid_value", "every event is at the time 0, so there is no hazard to estimate")
        horizon = float(np.quantile(later, 0.5, method="higher"))
        message = f"probabilities are of an event by {horizon:g}, the median time of one; horizon names another time"
        notices.append(Notice("horizon_guessed", message))
    elif not events.min() <= horizon <= np.nanmax(y):
        span = f"the first event is at {events.min() - _INSTANT:g} and the longest time is {np.nanmax(y):g}"
        raise OptionError("invalid_option", f"horizon is {horizon:g}, but {span}; give one between, in the same unit")
    return replace(outcome, family=outcome.family.with_settings({"horizon": horizon}))


def _in_order(classes: tuple[Cell, ...], given: Sequence[Cell] | None, own: Sequence[Cell]) -> tuple[Cell, ...]:
    """Order grades as `classes` gives them, as their categorical does, or else by size."""
    if given is not None:
        indices = [match_class(classes, label) for label in given]
        if None in indices:
            detail = f"no row has the class {quote(given[indices.index(None)])}; the target has {listed(classes)}"
            raise OptionError("invalid_option", detail)
    elif classes and isinstance(classes[0], str):
        # A categorical in alphabetical order has most likely been given no order at all.
        is_chosen = list(map(cell_text, own)) != sorted(map(cell_text, own))
        indices = [index for label in own if is_chosen and (index := match_class(classes, label)) is not None]
    else:
        return classes
    if len(indices) != len(classes) or len(set(indices)) != len(classes):
        detail = f"family=ordinal needs classes to list each of {listed(classes, 20)} once, from the lowest"
        raise OptionError("missing_option" if given is None else "invalid_option", detail)
    return tuple(classes[index or 0] for index in indices)


_SKEWED = 1.5
"""A normal sample of 30 has a skewness as large less than once in 500 times; an exponential has 2."""
_SHAPE_ROWS = 5_000


def _suggestion(column: Column, weights: Floats) -> list[Notice]:
    """Name a family for a target that is never negative and has a long tail, which a line predicts below 0."""
    step = max(len(weights) // _SHAPE_ROWS, 1)
    values = column.numbers().values[::step]
    values = values[np.isfinite(values) & (weights[::step] > 0)]
    if len(values) < 30 or not 0 <= values.min() < values.max():
        return []
    values_at_unit = values / values.max()
    centred = values_at_unit - values_at_unit.mean()
    if np.mean(centred**3) < _SKEWED * centred.std() ** 3 or centred.std() < values_at_unit.mean() / 2:
        return []
    better = "family=gamma" if values.min() else "family=tweedie"
    if np.all(values == np.round(values)) and values.min() <= 1:
        better = "family=negative_binomial or poisson for counts"
    message = (
        f"the target is never negative and has a long tail, so a linear model may predict below 0; {better} may suit "
        "it better, and family=linear confirms the guess"
    )
    return [Notice("family_guessed", message, column.name)]


def _without_placeholders(column: Column) -> Column:
    """Read `?` or `None` among numeric labels as a gap, as it is in a feature."""
    reading = column.numbers()
    gaps = np.isnan(reading.values)
    if len(reading.unread) or not gaps.any():
        return column
    cells = column.distinct.cells
    if len(cells) > _MOST_GUESSED_CLASSES or not any(map(is_placeholder, cells)):
        return column
    if column.looks_like_codes() or len(np.unique(reading.values[~gaps])) < 2:
        return column
    numbers = column_of(column.name, reading.values)
    numbers.line = column.line
    return numbers


def _guess_regression(table: Table, column: Column, weights: Floats, notices: list[Notice]) -> bool:
    """Guess whether a target holds quantities rather than labels, and warn where that is in doubt."""
    reading = column.numbers()
    known = ~np.isnan(reading.values) & (weights > 0)
    values = reading.values if known.all() else reading.values[known]
    has_many = len(np.unique(values[:1000])) > _MOST_GUESSED_CLASSES
    if len(reading.unread) > len(values) or (column.typed and not has_many and _holds_text(column)):
        return False
    if not column.typed and not len(reading.unread) and column.looks_like_codes():
        return False
    if len(reading.unread):
        if len(np.unique(values)) > _MOST_GUESSED_CLASSES or has_strays(column, reading):
            read_as("number", table, column, "; correct it, or use family=softmax if it is a class")
        return False
    if not len(values) or ((values == values.min()) | (values == values.max())).all():
        return False
    if has_many:
        return True
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > _MOST_GUESSED_CLASSES or np.any(distinct != np.round(distinct)):
        return True
    counts = np.bincount(codes, np.maximum(weights[known], 1))
    taken = f"the target has {len(distinct)} distinct whole numbers, which were taken as"
    if counts.min() >= 2:
        message = (
            f"{taken} classes; family=poisson takes them as counts, family=ordinal as grades and family=linear as "
            "quantities, and family=softmax confirms the guess"
        )
        notices.append(Notice("family_guessed", message, column.name))
    elif np.count_nonzero(counts > 1) <= 2 and counts.sum() >= 5 * len(distinct):
        lone = distinct[counts.argmin()]
        message = f"{taken} quantities since {lone:g} occurs only once; correct it, or confirm with family=linear"
        notices.append(Notice("family_guessed", message, column.name))
    return bool(counts.min() < 2)


def _holds_text(column: Column) -> bool:
    """Whether typed labels are text, as "1" is. Many distinct ones are quantities that were sent quoted."""
    cells = column.distinct.cells
    return len(cells) <= _MOST_GUESSED_CLASSES and all(isinstance(cell, str | bool) for cell in cells)


def _is_soft(column: Column) -> bool:
    cells = column.distinct.cells if column.typed else as_labels(column.distinct.cells)
    numbers = [cell for cell in cells if isinstance(cell, int | float) and 0 <= cell <= 1]
    return len(numbers) == len(cells) > 2


def label_classes(column: Column, used: Mask, limits: Limits, notices: list[Notice]) -> tuple[Cell, ...]:
    """The sorted classes among the labels of the `used` rows."""
    cells = column.distinct.cells if column.typed else as_labels(column.distinct.cells)
    counts = column.distinct.among(used).counts
    way_out = "if it is a quantity, use family=linear"
    limits.check("max_classes", int(np.count_nonzero(counts)), "the target has {} classes", way_out)
    kinds = np.array([isinstance(cell, str) + 2 * isinstance(cell, bool) for cell in cells], dtype=int)
    if (odd := (kinds != np.bincount(kinds, counts, minlength=1).argmax()) & (counts > 0)).any():
        rows = column.distinct.rows(odd)
        raise column.error("invalid_value", rows[used[rows]], "is not of the same type as the other labels")
    labels = ((_tidy(cell), count) for cell, count in zip(cells, counts, strict=True) if count)
    totals, merged = merge_spellings(labels, lambda label: fold(cell_text(label)))
    if merged:
        message = f"labels that differ only in case or form were merged, such as {merged}"
        notices.append(Notice("levels_merged", message, column.name))
    return tuple(sorted(totals))


def _tidy(label: Cell) -> Cell:
    if (isinstance(label, float) and not abs(label) < 2**53) or (isinstance(label, int) and abs(label) >= 2**63):
        raise DataError("invalid_value", f"the label {quote(label)} is too large a number; send it as text")
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label.strip() if isinstance(label, str) else label


def named_classes(given: Sequence[Cell] | None, count: int) -> tuple[tuple[Cell, ...], list[int]]:
    """The sorted classes of `count` columns, and the order that sorts the columns likewise."""
    if given is None:
        return tuple(range(count)), list(range(count))
    names = [name.item() if isinstance(name, np.generic) else name for name in given]
    if not all(isinstance(name, Cell) for name in names):
        raise OptionError("invalid_option", "classes must be a list of labels")
    names = [_tidy(name) for name in names]
    if len(names) != count or len({fold(cell_text(name)) for name in names}) != count:
        raise OptionError("invalid_option", f"classes must name each of the {count} columns once: {listed(names)}")
    if len({(isinstance(name, str), isinstance(name, bool)) for name in names}) > 1:
        raise OptionError("invalid_option", f"classes must all be of one type: {listed(names)}")
    order = sorted(range(count), key=names.__getitem__)
    return tuple(names[index] for index in order), order


def positive_index(
    classes: Sequence[Cell], positive: Cell | None, reference: Cell | None, notices: list[Notice]
) -> int | None:
    """Which of two classes is the positive one."""
    given = None if positive is None else class_index(classes, positive, "positive_class")
    other = None if reference is None else class_index(classes, reference, "reference_class")
    if len(classes) != 2:
        return None
    if given is not None and given == other:
        raise conflict("positive_class and reference_class are the same class")
    if given is not None or other is not None:
        return given if given is not None else 1 - (other or 0)
    texts = [fold(cell_text(label)) for label in classes]
    if sorted(texts) in map(str.split, _OBVIOUS_PAIRS):
        return texts.index(max(texts))
    message = f"{quote(classes[1])} was taken as the positive class; positive_class confirms or changes that"
    notices.append(Notice("positive_class_guessed", message))
    return 1


def is_guessed(notices: list[Notice]) -> bool:
    """Whether `positive_index` has had to guess."""
    return any(notice.code == "positive_class_guessed" for notice in notices)


def check_shares(outcome: Outcome, y: Floats, used: Mask) -> None:
    """Refuse a class that no used row has any share of, and soft targets where the loss needs hard ones."""
    if not outcome.classes or outcome.family.is_censored:
        return
    y = y if used.all() else y[used]
    if empty := [label for label, total in zip(outcome.classes, np.ones(len(y)) @ y, strict=True) if total == 0]:
        if outcome.paired is not None:
            raise DataError("too_few_classes", f"{'no' if empty[0] else 'every'} trial is an event")
        raise DataError("too_few_classes", f"no row of y has the class {listed(empty)}; leave its column out")
    if outcome.family.needs_hard_labels and not np.all((y == 0) | (y == 1)):
        named = "family=ordinal" if outcome.family.is_ordered else f"loss={outcome.family.loss_name}"
        raise conflict(f"{named} needs one true class for each row, and these targets are soft")
