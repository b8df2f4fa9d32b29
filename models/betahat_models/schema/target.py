"""Settling the family, the classes and any horizon from the training target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Limits, Notice, OptionError, listed, quote
from betahat_models.families.family import Family
from betahat_models.families.registry import matching
from betahat_models.options import FitOptions
from betahat_models.schema.columns import (
    check_not_lost,
    has_strays,
    has_suffixes,
    is_mostly,
    merge_spellings,
    read_as,
    strays,
    target_is_categorical,
)
from betahat_models.schema.missing_codes import GapMarks, named_labels
from betahat_models.schema.outcome import EVENTS, INSTANT, Outcome, Truth, class_index, match_class
from betahat_models.tables import Cell, Column, Table, as_labels, cell_text, column_of, fold
from betahat_models.tables.cells import NO_STYLE, Style, is_withheld
from betahat_models.tables.marks import GapMark, Marked, gap_spellings, with_labels, without_marks

_MOST_GUESSED_CLASSES = 20
_OBVIOUS_PAIRS = (
    "0 1", "-1 1", "false true", "f t", "no yes", "n y", "negative positive", "neg pos",
    "nein ja", "nee ja", "nej ja", "nei ja", "n j", "non oui", "no sí", "no sì", "no si", "não sim", "nao sim",
    "nie tak", "ne ano", "nie áno", "ne da", "nu da", "ei kyllä", "nem igen", "hayır evet", "hayir evet", "tidak ya",
    "нет да", "не да", "ні так", "όχι ναι", "לא כן", "لا نعم", "否 是", "いいえ はい", "아니요 예", "아니오 예",
    "falsch wahr", "faux vrai", "falso verdadero", "falso verdadeiro", "falso vero", "onwaar waar",
    "negativ positiv", "négatif positif", "negativo positivo",
)  # fmt: skip
"""The second of each is the positive class."""


def infer_outcome(
    table: Table, truth: Truth, options: FitOptions, weights: Floats, gap_marks: GapMarks, limits: Limits
) -> tuple[Outcome, Truth, list[Notice]]:
    """Settle the outcome, and give the true values in the form that it reads."""
    notices: list[Notice] = []
    candidates = _candidates(table, options)
    kinds = {family.kind for family in candidates}
    soft = False
    named = named_labels(options)
    truth = with_labels(truth, gap_spellings(named)) if isinstance(truth, Column) else truth
    marks = gap_marks.of_target(table, truth, options) if isinstance(truth, Column) else ()
    if options.paired is not None or candidates[0].is_censored:
        if isinstance(truth, Column) and isinstance(truth := without_marks(truth, marks), Marked):
            notices.append(truth.notice)
        outcome = _paired_outcome(_settled(candidates, EVENTS, options), options, marks)
        outcome = replace(outcome, style=_style_of(truth))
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
        source = truth
        has_odd_class = "classes" in kinds and _has_odd_class(truth, named)
        if "classes" in kinds and not has_odd_class:
            takes_any = any(family.score_per_class for family in candidates)
            truth = _without_placeholders(table, truth, takes_any, notices)
        may_be_quantity = "quantity" in kinds and not has_odd_class
        if "classes" not in kinds or (may_be_quantity and _guess_regression(table, truth, weights, notices)):
            if options.family == "auto" and options.loss is None and options.link is None:
                notices += _suggestion(truth, weights)
            family = _settled(candidates, (), options)
            return Outcome(options.target, family, missing_values=marks, style=_style_of(source)), truth, notices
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
    outcome = Outcome(options.target, family, EVENTS, 1, missing_values=marks, paired=paired)
    if options.positive_class is not None and match_class(EVENTS, options.positive_class) != 1:
        raise conflict("with event or trials the positive class is the event, true; leave out positive_class")
    if options.classes is not None and [match_class(EVENTS, label) for label in options.classes] != [0, 1]:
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
        if not len(later := events[events > INSTANT]):
            raise DataError("invalid_value", "every event is at the time 0, so there is no hazard to estimate")
        horizon = float(np.quantile(later, 0.5, method="higher"))
        message = f"probabilities are of an event by {horizon:g}, the median time of one; horizon names another time"
        notices.append(Notice("horizon_guessed", message))
    elif not events.min() <= horizon <= np.nanmax(y):
        span = f"the first event is at {events.min() - INSTANT:g} and the longest time is {np.nanmax(y):g}"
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


def _style_of(truth: Truth) -> Style:
    return truth.style_of(truth.numbers()) if isinstance(truth, Column) else NO_STYLE


def _has_odd_class(column: Column, named: Sequence[Cell]) -> bool:
    """Whether some row has a class that an option names, and that would be a gap or a bad cell among numbers."""
    words = [label for label in named if isinstance(label, str) and isinstance(as_labels([label])[0], str)]
    if not words or not column.distinct.cells:
        return False
    held = {fold(cell_text(cell)) for cell in column.distinct.cells}
    check_not_lost(column, (word for word in words if fold(word) not in held), "class")
    return not held.isdisjoint(map(fold, words))


def _without_placeholders(table: Table, column: Column, takes_any: bool, notices: list[Notice]) -> Column:
    """Read a few numeric labels as a feature is read: `?` is a gap, `1 p` is 1, and a bad cell may be a gap.

    Where the family `takes_any` labels, a bad cell may instead be one of them.
    """
    reading = column.numbers()
    gaps = np.isnan(reading.values)
    if (
        not (gaps.any() or "" in reading.flags)
        or len(np.unique(reading.values[:1000][~gaps[:1000]])) > _MOST_GUESSED_CLASSES
    ):
        return column
    if len(reading.unread):
        are_no_labels = column.notation.bad_cells == "gap" or not takes_any or not len(strays(column, reading))
        if not (are_no_labels and is_mostly(column, reading) and has_strays(column, reading)):
            return column
    elif "" not in reading.flags and not any(map(is_withheld, column.distinct.cells)):
        return column
    if column.looks_like_codes() or has_suffixes(column, reading) or len(np.unique(reading.values[~gaps])) < 2:
        return column
    notices += (notice for notice in read_as("number", table, column).notices if notice.code != "number_as_text")
    numbers = column_of(column.name, reading.values)
    numbers.line = column.line
    return numbers


def _guess_regression(table: Table, column: Column, weights: Floats, notices: list[Notice]) -> bool:
    """Guess whether a target holds quantities rather than labels, and warn where that is in doubt."""
    reading = column.numbers()
    known = ~np.isnan(reading.values) & (weights > 0)
    values = reading.values if known.all() else reading.values[known]
    has_many = len(np.unique(values[:1000])) > _MOST_GUESSED_CLASSES
    if (len(reading.unread) and not is_mostly(column, reading)) or has_suffixes(column, reading):
        return False
    if column.typed and not has_many and _holds_text(column):
        return False
    if not column.typed and not len(reading.unread) and column.looks_like_codes():
        return False
    if len(reading.unread):
        has_many = len(np.unique(values)) > _MOST_GUESSED_CLASSES
        if has_many or has_strays(column, reading):
            read_as("number", table, column, "; correct it, or use family=softmax if it is a class")
        return has_many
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
    for no, yes in map(str.split, _OBVIOUS_PAIRS):
        if {no, yes} == set(texts):
            return texts.index(yes)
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
