"""Held-out rows that no model of the other rows could predict.

Any slope gives such a row a huge loss, so if it counted in choosing the penalty, the null model would win.
"""

import numpy as np

from betahat_models.arrays import Mask
from betahat_models.errors import Notice, counted, first_rows, listed, quote
from betahat_models.features.training import Rows, Training
from betahat_models.validation.folds import NEVER, Folds

_RANGES_BEYOND = 3
_MOST_REMARKS = 5
_LARGEST_SHARE = 0.05
"""More such rows than this are a trend, or a cluster, and part of what the model must predict."""


def hopeless_rows(training: Training, rows: Rows, folds: Folds, notices: list[Notice]) -> Mask:
    """`rows` are those of `folds`."""
    return _far_beyond(training, rows, folds, notices) | _of_absent_classes(training, rows, folds, notices)


def _of_absent_classes(training: Training, rows: Rows, folds: Folds, notices: list[Notice]) -> Mask:
    classes, found = training.outcome.classes, np.zeros(len(rows.y), dtype=bool)
    for fold in folds.numbers if classes else ():
        absent = folds.trains(fold, rows.folds) @ rows.y == 0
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


def _far_beyond(training: Training, rows: Rows, folds: Folds, notices: list[Notice]) -> Mask:
    numbers, found = rows.features.numbers, np.zeros(len(rows.y), dtype=bool)
    present = np.unique(rows.folds)
    parts = (numbers[rows.folds == fold] for fold in present)
    lows, highs = np.array([(np.fmin.reduce(part), np.fmax.reduce(part)) for part in parts]).transpose(1, 0, 2)
    places, remarks = np.flatnonzero(training.used), []
    for index in np.flatnonzero(present != NEVER) if len(present) > 1 else ():
        low, high = np.fmin.reduce(np.delete(lows, index, 0)), np.fmax.reduce(np.delete(highs, index, 0))
        margin = np.where(high > low, _RANGES_BEYOND * (high - low), np.inf)
        low, high = low - margin, high + margin
        for column in np.flatnonzero((lows[index] < low) | (highs[index] > high)).tolist():
            far = np.flatnonzero((numbers[:, column] < low[column]) | (numbers[:, column] > high[column]))
            if len(far) > max(_LARGEST_SHARE * len(found), len(found) >= 10):
                continue
            found[far], name = True, training.schema.numbers[column].name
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
