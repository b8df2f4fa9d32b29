"""Held-out rows that no model of the other rows could predict.

Any slope gives such a row a huge loss, so if it counted in choosing the penalty, the null model would win.
"""

import numpy as np

from betahat_models.arrays import Floats, Integers, Mask, take_rows
from betahat_models.errors import Notice, counted, first_rows, listed, quote
from betahat_models.features.training import Rows, Training
from betahat_models.validation.folds import NEVER, Folds

_RANGES_BEYOND = 3
_GLANCE = 1_000
_MOST_REMARKS = 5
_LARGEST_SHARE = 0.05
"""More such rows than this are a trend, or a cluster, and part of what the model must predict."""


def hopeless_rows(training: Training, rows: Rows, folds: Folds, notices: list[Notice]) -> Mask:
    """`rows` are those of `folds`."""
    return _far_beyond(training, rows, folds, notices) | _of_absent_classes(training, rows, folds, notices)


def _of_absent_classes(training: Training, rows: Rows, folds: Folds, notices: list[Notice]) -> Mask:
    classes, found = training.outcome.classes, np.zeros(len(rows.y), dtype=bool)
    content = np.array([np.bincount(rows.folds - NEVER, shares) for shares in rows.y.T]) if classes else np.empty(0)
    for fold in folds.numbers if classes else ():
        absent = content @ folds.trains(fold, np.arange(NEVER, NEVER + content.shape[1])) == 0
        if absent.any():
            found |= (rows.folds == fold) & (rows.y @ absent > 0)
    if found.any():
        names = listed(classes[place] for place in np.unique(rows.y[found].argmax(axis=1)))
        message = (
            f"some folds train on no row of {names}; such held-out rows "
            "do not count in choosing the penalty, but do in the validation metrics"
        )
        notices.append(Notice("validation_reduced", message))
    return found


def _ranges(numbers: Floats, folds: Integers, present: Integers) -> tuple[Floats, Floats]:
    """The least and the greatest value of each column in each of these folds."""
    parts = (take_rows(numbers, folds == fold) for fold in present)
    ends = np.array([[end.reduce(part, initial=np.nan) for end in (np.fmin, np.fmax)] for part in parts])
    return ends[:, 0], ends[:, 1]


def _doubtful_columns(training: Training, rows: Rows, present: Integers) -> Integers:
    """No value is far beyond the others where a few rows of two folds each span a good part of the whole range."""
    some = rows.take(slice(None, None, max(len(rows.y) // _GLANCE, 1)))
    lows, highs = _ranges(some.features.numbers, some.folds, present)
    whole = np.diff(training.schema.ranges, axis=0)
    return np.flatnonzero(np.count_nonzero((highs - lows) * (1 + _RANGES_BEYOND) >= whole, axis=0) < 2)


def _far_beyond(training: Training, rows: Rows, folds: Folds, notices: list[Notice]) -> Mask:
    found, present = np.zeros(len(rows.y), dtype=bool), np.flatnonzero(np.bincount(rows.folds - NEVER)) + NEVER
    if not len(doubtful := _doubtful_columns(training, rows, present)):
        return found
    numbers = take_rows(rows.features.numbers.T, doubtful).T
    lows, highs = _ranges(numbers, rows.folds, present)
    places, remarks = np.flatnonzero(training.used), []
    for index in np.flatnonzero(present != NEVER) if len(present) > 1 else ():
        low, high = np.fmin.reduce(np.delete(lows, index, 0)), np.fmax.reduce(np.delete(highs, index, 0))
        margin = np.where(high > low, _RANGES_BEYOND * (high - low), np.inf)
        low, high = low - margin, high + margin
        for column in np.flatnonzero((lows[index] < low) | (highs[index] > high)).tolist():
            far = np.flatnonzero((numbers[:, column] < low[column]) | (numbers[:, column] > high[column]))
            if len(far) > max(_LARGEST_SHARE * len(found), len(found) >= 10):
                continue
            found[far], name = True, training.schema.numbers[doubtful[column]].name
            message = (
                f"column {quote(name)}: {counted(len(far), 'value')} far beyond all the others, such as "
                f"{numbers[far[0], column]:g}. Such rows do not count in choosing the penalty, but do in the fit "
                "and its metrics; if one stands for a missing value, send null"
            )
            origins = far if folds.pieces is None else folds.pieces[0][far]
            remarks.append(Notice("out_of_range", message, name, first_rows(places[origins])))
    # In wide data, many rows are extreme in some column, and then none of them dominates.
    if found.mean() > 2 * _LARGEST_SHARE:
        return np.zeros_like(found)
    notices += remarks[:_MOST_REMARKS]
    return found
