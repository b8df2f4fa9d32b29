"""Features that should not be there: row numbers, and copies of the target."""

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.errors import Notice, quote
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows

_SAMPLE = 2_000
_GLANCE = 64
_FEWEST_ROWS = 8
"""With fewer rows, a perfect match is easily chance."""


def leakage_warnings(spec: Spec, rows: Rows) -> list[Notice]:
    """Warn of row numbers and of leaks. Evenly spaced rows do, since both show in any part of the data."""
    rows = rows.take(slice(None, None, -(-len(rows.y) // _SAMPLE)))
    labels = rows.y.argmax(axis=1) if spec.outcome.classes else None
    soft = labels is not None and rows.y.max(axis=1).min() < 1
    alone = len(spec.schema.features) == 1
    notices = []
    indices = _worth_a_look(rows, labels is not None, spec.schema.gaps)
    columns = rows.features.numbers.T[indices]
    distinct = 1 + np.count_nonzero(np.diff(np.sort(columns)) > 0, axis=1) if len(indices) else ()
    for index, values, count in zip(indices, columns, distinct, strict=True):
        feature = spec.schema.numbers[index]
        if count >= 0.95 * len(values) and feature.type == "number" and _counts_rows(values, rows.places):
            message = (
                f"column {quote(feature.name)} rises by the same step in every row, as a row number does, and was "
                f"used as a quantity; exclude={feature.name} leaves it out"
            )
            notices.append(Notice("identifier", message, feature.name))
        if labels is None:
            leaks = count > 1 and _is_rescaled(values, rows.y[:, 0], alone)
        elif count <= 2 * rows.y.shape[1]:
            leaks = count > 1 and _determines(np.unique(values, return_inverse=True)[1], labels)
        else:
            leaks = rows.y.shape[1] == 2 and _splits(values, labels)
        if labels is not None and feature.has_gaps:  # A value that is only recorded for one class.
            leaks = leaks or _determines(np.isnan(values).astype(int), labels)
        notices += [_leak(feature.name)] * bool(leaks and not soft)
    for feature, codes in zip(spec.schema.texts, rows.features.codes.T, strict=True):
        if (
            labels is not None
            and not soft
            and len(feature.levels) <= len(labels) / 4
            and _determines(codes + 1, labels)
        ):
            notices.append(_leak(feature.name))
    return notices


def _worth_a_look(rows: Rows, classifier: bool, gaps: Mask) -> Integers:
    """Find the numbers that a few rows do not clear, by fractions, many values and one range for all targets."""
    spaced = slice(None, None, max(len(rows.y) // _GLANCE, 1))
    numbers = rows.features.numbers[spaced]
    y = rows.y[spaced].argmax(axis=1) if classifier else rows.y[spaced, 0]
    order = np.argsort(y)
    numbers, y, quarter, half = numbers[order], y[order], len(y) // 4, len(y) // 2
    if y[0] == y[-1]:
        return np.arange(len(gaps))
    bounds = (y[quarter], y[-1 - quarter]) if y[quarter] < y[-1 - quarter] else (y[0], y[-1])
    low, high = numbers[y <= bounds[0]], numbers[y >= bounds[1]]
    apart = (low.max(axis=0) <= high.min(axis=0)) | (high.max(axis=0) <= low.min(axis=0))
    whole = (numbers == np.rint(numbers)).all(axis=0)
    if not classifier:
        return np.flatnonzero(gaps | apart | whole)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(numbers.T)), axis=1)
    # A column that gives the class away seldom has one value in two rows of different classes.
    unlike = np.flatnonzero(y[:half] != y[-half:])
    blind = (numbers[unlike] == numbers[unlike - half]).sum(axis=0) > 0.5 * len(unlike) + 4
    telling = ~blind & (apart | (distinct <= 2 * rows.y.shape[1]))
    return np.flatnonzero(gaps | telling | (whole & (distinct > half)))


def _leak(name: str) -> Notice:
    message = (
        f"column {quote(name)} alone gives the target almost exactly; if it is not known at the time of "
        f"prediction, leave it out with exclude={name}"
    )
    return Notice("target_leak", message, name)


def _counts_rows(values: Floats, indices: Integers) -> bool:
    if len(values) < 50 or np.any(values != np.round(values)):
        return False
    steps = np.diff(values) / np.diff(indices)
    return bool(values[0] - steps[0] * indices[0] in (0, 1) and np.all(steps == steps[0]))


def _is_rescaled(values: Floats, y: Floats, alone: bool) -> bool:
    """Whether a column is the target on another scale.

    Beside other features, a rounded or transformed copy counts too. A lone one is meant to fit closely.
    """
    known = ~np.isnan(values)
    if known.sum() < _FEWEST_ROWS:
        return False
    a, b = (part - part.mean() for part in (values[known], y[known]))
    if abs(a @ b) > (1 - (1e-7 if alone else 2e-4)) * np.linalg.norm(a) * np.linalg.norm(b):
        return True
    steps = np.sign(np.diff(b[np.argsort(a)]))
    return bool(not alone and len(np.unique(a)) >= 30 and abs(steps.sum()) == np.count_nonzero(steps) >= 29)


def _determines(codes: Integers, labels: Integers) -> bool:
    """Whether knowing the level removes 95% of the errors of always guessing the commonest class."""
    classes = labels.max() + 1
    counts = np.bincount(codes * classes + labels, minlength=(codes.max() + 1) * classes).reshape(-1, classes)
    errors, blind = len(labels) - counts.max(axis=1).sum(), len(labels) - counts.sum(axis=0).max()
    return bool(len(labels) >= _FEWEST_ROWS and blind >= 2 and errors <= 0.05 * blind)


def _splits(values: Floats, labels: Integers) -> bool:
    sides = [values[(labels == label) & ~np.isnan(values)] for label in (0, 1)]
    if min(map(len, sides)) < 2 * _FEWEST_ROWS:
        return False
    return bool(sides[0].max() < sides[1].min() or sides[1].max() < sides[0].min())
