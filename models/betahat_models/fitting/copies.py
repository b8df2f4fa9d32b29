"""Rows that are copies of one another, as after oversampling or a careless join, and so cannot validate each other."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, collect, gather
from betahat_models.core.errors import Notice
from betahat_models.core.hashing import mixed, row_hashes, uniform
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
        return replace(block, groups=np.where(np.isin(keys, common), mixed(block.places), keys))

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
    return rows.take(drawn), rows.take(uniform(rows.places, 0) < share)


def _share_of_copies(sample: Rows, typical: Rows, row_count: int) -> float:
    """Give the share of copies in the `sample`, or 0 if they do not matter. The `typical` rows show chance."""
    _, first, members, counts = np.unique(_keys(sample), return_index=True, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts > 1)
    is_copied = np.zeros(len(counts), dtype=bool)
    is_copied[repeated] = _log_chance(sample.take(first[repeated]), typical) < np.log(_BY_CHANCE / row_count)
    copied = is_copied[members]
    labels = sample.y.argmax(axis=1)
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
