"""Checks on training rows: copies of one another, held-out rows that no model could predict, and leaks.

Copies, as after oversampling or a careless join, cannot validate each other. Any slope gives an unpredictable row a
huge loss, so if it counted in choosing the penalty, the null model would win.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.dataset import Dataset, collect, gather, mixed, row_hashes, uniform
from betahat_models.core.errors import MAX_LISTED, Notice, counted, listed, quote
from betahat_models.fitting.spec import NEVER, Scheme, Spec
from betahat_models.rows.training import Rows

_GLANCED_COLUMNS = (1, 6)
"""One measurement tells all the rows of many tables apart, and a few columns those of most."""
_MOST_ROWS, _MOST_CELLS = 30_000, 3_000_000
_BY_CHANCE = 1e-3
"""A row is a copy where fewer separate cases than this would be expected to have all its features."""
_MATTERS = 0.05
"""The share of some class's rows that copies must make up."""
_COMMON = 0.05
"""A blank row, such as all zeros, that makes up more of the rows than this is a kind of case and no copy."""
_SAME_TARGET = 0.1
"""Among copies, the target has at most this share of its variance."""


def with_copies_grouped(rows: Dataset[Rows], row_count: int, width: int, notices: list[Notice]) -> Dataset[Rows] | None:
    """Make each row and its copies one group. Give None where there are too few copies to matter."""
    share = min(_MOST_ROWS, _MOST_CELLS // (width + 1) + 100) / row_count
    for columns in _GLANCED_COLUMNS:
        glanced = np.sort(gather(rows, partial(_glance, columns, share)))
        if len(glanced) and np.all(glanced[:-1] != glanced[1:]):
            return None
    sample, strided = (Rows.joined(runs) for runs in zip(*collect(rows, partial(_samples, share)), strict=True))
    keys, first, counts = np.unique(_keys(strided), return_index=True, return_counts=True)
    frequent = np.flatnonzero(counts > max(_COMMON * len(strided.y), 5))
    common = keys[[index for index in frequent if len(np.unique(strided.features.numbers[first[index]])) <= 2]]
    sample = sample.take(~np.isin(_keys(sample), common))
    if not len(sample.y) or not (copied := _share_of_copies(sample, strided, row_count)):
        return None
    message = (
        f"about {copied:.0%} of the rows repeat another in every feature, which separate cases would not, so copies "
        "share a fold. Standard errors count each copy: remove them, or give an id in groups. If they are separate "
        "cases, use weight_kind=counts"
    )
    notices.append(Notice("repeated_rows", message))

    def grouped(block: Rows) -> Rows:
        keys = _keys(block)
        return replace(block, groups=np.where(np.isin(keys, common), mixed(block.row_numbers), keys))

    return rows.map(grouped).cached()


def _keys(rows: Rows) -> Integers:
    return row_hashes(*rows.features.arrays)


def _glance(columns: int, share: float, rows: Rows) -> Integers:
    """Hash some number columns of each row, with all the others, and keep a share of the hashes."""
    numbers, *others = rows.features.arrays
    keys = row_hashes(numbers[:, :: -(-numbers.shape[1] // columns) or 1], *(other for other in others if other.size))
    return keys[keys < np.uint64(min(share * 2.0**64, 2.0**64 - 2048))]


def _samples(share: float, rows: Rows) -> tuple[Rows, Rows]:
    """Draw a sample that has all of a row's copies or none, and one of rows drawn singly."""
    most = int(4 * share * len(rows.y)) + 100  # Or one common row could fill the memory.
    drawn = np.flatnonzero(uniform(_keys(rows), 0) < share)[:most]
    return rows.take(drawn), rows.take(uniform(rows.row_numbers, 0) < share)


def _share_of_copies(sample: Rows, typical: Rows, row_count: int) -> float:
    """Give the share of copies in the `sample`, or 0 if they do not matter. The `typical` rows show chance."""
    _, first, members, counts = np.unique(_keys(sample), return_index=True, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts > 1)
    is_copied = np.zeros(len(counts), dtype=bool)
    is_copied[repeated] = _log_chance(sample.take(first[repeated]), typical) < np.log(_BY_CHANCE / row_count)
    copied = is_copied[members]
    labels = sample.labels
    extra = copied & (first[members] != np.arange(len(members)))
    if not (np.bincount(labels, extra) > _MATTERS * np.bincount(labels)).any():
        return 0.0
    apart = np.square(sample.y[extra] - sample.y[first[members[extra]]]).sum(axis=1).mean() / 2
    return float(extra.mean()) if apart <= _SAME_TARGET * typical.y.var(axis=0).sum() else 0.0


def _log_chance(rows: Rows, typical: Rows) -> Floats:
    """Give the log chance that a separate case has all of each row's features, if those are independent."""
    total = np.zeros(len(rows.y))
    for matrix, typical_matrix in zip(rows.features.arrays, typical.features.arrays, strict=True):
        for values, column in zip(matrix.T, typical_matrix.T, strict=True):
            ordered = np.sort(column)
            count = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
            total += np.log(np.maximum(count, 1) / len(ordered))
    return total


_Finder: TypeAlias = Callable[[Rows], Mask]

_RANGES_BEYOND = 3
_RANGED_ROWS = 1_000
_MOST_WARNINGS = 5
_LARGEST_SHARE = 0.05
"""More such rows than this are a trend, or a cluster, and part of what the model must predict."""


class _Fence(NamedTuple):
    column: int
    low: float
    high: float

    def beyond(self, rows: Rows) -> Mask:
        values = rows.features.numbers[:, self.column]
        return np.asarray((values < self.low) | (values > self.high))


def ignore_unpredictable_rows(
    rows: Dataset[Rows], spec: Spec, folds: Scheme, row_count: int, notices: list[Notice]
) -> Dataset[Rows]:
    """Mark the held-out rows that are not to count in choosing between models."""
    groups = folds.numbers[-1] + 1 - NEVER
    step = max(row_count // _RANGED_ROWS, 1)

    def glance(block: Rows) -> tuple[Floats, Floats]:
        content = np.array([np.bincount(block.folds - NEVER, by, groups) for by in (None, *block.y.T)])
        return content, _ranges(block.features.numbers[::step], block.folds[::step], groups)

    content, glanced = rows.reduce(glance, lambda a, b: (a[0] + b[0], np.fmin(a[1], b[1])))
    candidates = (
        _far_beyond(rows, spec, content[0], glanced, notices),
        _of_absent_classes(spec, content[1:], folds, notices) if spec.outcome.classes else None,
    )
    if not (finders := [finder for finder in candidates if finder is not None]):
        return rows
    marked = rows.map(lambda block: replace(block, ignored=np.any([find(block) for find in finders], axis=0))).cached()
    counting = marked.reduce(lambda block: np.count_nonzero(~np.asarray(block.ignored) & (block.folds != NEVER)))
    return marked if counting else rows


def _of_absent_classes(spec: Spec, content: Floats, folds: Scheme, notices: list[Notice]) -> _Finder | None:
    """Find rows of a class that their fold does not train on. `content` is (classes, groups)."""
    absent = np.zeros(content.T.shape, dtype=bool)
    groups = np.arange(NEVER, NEVER + content.shape[1])
    for fold in folds.numbers:
        absent[fold - NEVER] = (content @ folds.trains(fold, groups) == 0) & (content[:, fold - NEVER] > 0)
    if not absent.any():
        return None
    names = listed(spec.outcome.classes[index] for index in np.flatnonzero(absent.any(axis=0)))
    message = (
        f"some folds train on no row of {names}; such held-out rows "
        "do not count in choosing the penalty, but do in the validation metrics"
    )
    notices.append(Notice("validation_reduced", message))
    return lambda block: np.asarray((absent[block.folds - NEVER] & (block.y > 0)).any(axis=1))


def _ranges(numbers: Floats, folds: Integers, groups: int) -> Floats:
    """Find the least value of each column in each group, and minus the greatest: (2, groups, columns)."""
    ends = np.full((2, groups, numbers.shape[1]), np.nan)
    for group in np.flatnonzero(np.bincount(folds - NEVER)).tolist():
        values = take_rows(numbers, folds == group + NEVER)
        ends[:, group] = np.fmin.reduce(values), -np.fmax.reduce(values)
    return ends


def _fences(rows: Dataset[Rows], spec: Spec, sizes: Floats, glanced: Floats) -> list[_Fence]:
    """Find the bounds that some fold's values cross, far beyond all the others.

    No value is far beyond the others where a few rows of two folds each span a good part of the whole range.
    """
    wide = -glanced.sum(axis=0) * (1 + _RANGES_BEYOND) >= np.diff(spec.schema.ranges, axis=0)
    doubtful = np.flatnonzero(np.count_nonzero(wide, axis=0) < 2)
    groups = len(sizes)
    if not len(doubtful) or np.count_nonzero(sizes) < 2:
        return []
    ranges = rows.map(lambda block: _ranges(take_rows(block.features.numbers.T, doubtful).T, block.folds, groups))
    ends = ranges.reduce(lambda values: values, lambda a, b: np.fmin(a, b))
    fences = []
    for group in np.flatnonzero(sizes[1:]) + 1:
        low, high = np.fmin.reduce(np.delete(ends, group, 1), axis=1) * [[1], [-1]]
        margin = np.where(high > low, _RANGES_BEYOND * (high - low), np.inf)
        low, high = low - margin, high + margin
        crossed = np.flatnonzero((ends[0, group] < low) | (-ends[1, group] > high))
        fences += [_Fence(doubtful[index], low[index], high[index]) for index in crossed]
    return fences


def _far_beyond(
    rows: Dataset[Rows], spec: Spec, sizes: Floats, glanced: Floats, notices: list[Notice]
) -> _Finder | None:
    if not (fences := _fences(rows, spec, sizes, glanced)):
        return None

    def crossings(block: Rows) -> list[tuple[int, list[tuple[int, float]]]]:
        """Count the rows beyond each fence, and give the number and the value of the first few."""
        row_numbers, numbers = block.row_numbers, block.features.numbers
        beyond = ((fence.column, np.flatnonzero(fence.beyond(block))) for fence in fences)
        return [
            (len(far), [(int(row_numbers[row]), numbers[row, at]) for row in far[:MAX_LISTED]]) for at, far in beyond
        ]

    crossed = rows.reduce(
        crossings, lambda a, b: [(m + n, (x + y)[:MAX_LISTED]) for (m, x), (n, y) in zip(a, b, strict=True)]
    )
    total = sizes.sum()
    kept = []
    warnings = []
    for fence, (count, first) in zip(fences, crossed, strict=True):
        if count <= max(_LARGEST_SHARE * total, total >= 10):
            name = spec.schema.numbers[fence.column].name
            message = (
                f"column {quote(name)}: {counted(count, 'value')} far beyond all the others, such as "
                f"{first[0][1]:g}. Such rows do not count in choosing the penalty, but do in the fit "
                "and its metrics; if one stands for a gap, name it in missing_values"
            )
            kept.append(fence)
            warnings.append(Notice("out_of_range", message, name, tuple(index for index, _ in first)))

    def find(block: Rows) -> Mask:
        return np.asarray(np.any([fence.beyond(block) for fence in kept], axis=0))

    # In wide data, many rows are extreme in some column, and then none of them dominates.
    if not kept or rows.reduce(lambda block: np.count_nonzero(find(block))) > 2 * _LARGEST_SHARE * total:
        return None
    notices += warnings[:_MOST_WARNINGS]
    return find


_SAMPLE = 2_000
_GLANCED_ROWS = 64
_FEWEST_ROWS = 8
"""With fewer rows, a perfect match is easily chance."""


def leakage_warnings(spec: Spec, rows: Rows) -> list[Notice]:
    """Warn of row numbers and of leaks. Evenly spaced rows do, since both show in any part of the data."""
    rows = rows.take(slice(None, None, -(-len(rows.y) // _SAMPLE)))
    labels = rows.y.argmax(axis=1) if spec.outcome.classes else None
    soft = labels is not None and bool(np.count_nonzero(rows.y) > len(labels))
    alone = len(spec.schema.features) == 1
    notices = []
    indices = _worth_a_look(rows, labels is not None, spec.schema.gaps)
    columns = rows.features.numbers.T[indices]
    distinct = 1 + np.count_nonzero(np.diff(np.sort(columns)) > 0, axis=1) if len(indices) else ()
    for index, values, count in zip(indices, columns, distinct, strict=True):
        feature = spec.schema.numbers[index]
        if count >= 0.95 * len(values) and feature.type == "number" and _counts_rows(values, rows.row_numbers):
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
    if labels is None or soft:
        return notices
    for feature, codes in zip(spec.schema.texts, rows.features.codes.T, strict=True):
        if feature.type == "text" and len(feature.levels) <= len(labels) / 4 and _determines(codes + 1, labels):
            notices.append(_leak(feature.name))
    return notices


def _worth_a_look(rows: Rows, classifier: bool, gaps: Mask) -> Integers:
    """Find the numbers that a few rows do not clear, by fractions, many values and one range for all targets."""
    spaced = slice(None, None, max(len(rows.y) // _GLANCED_ROWS, 1))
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
