"""Folds for very many rows: a rule that gives a row its fold with no look at the others.

It depends on the order of the rows alone, so it is the same in memory, on disk and on a cluster.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, collect
from betahat_models.core.hashing import uniform
from betahat_models.core.quantiles import column_quantiles
from betahat_models.fitting.folds import (
    NEVER,
    Scheme,
    by_time,
    content_of,
    fold_count,
    fold_shares,
    pack,
    time_edges,
    time_ranks,
    usable_folds,
)
from betahat_models.rows.training import Rows

_MOST_PACKED_GROUPS = 50_000
"""More than these even out by chance."""
_GOLDEN = (5**0.5 - 1) / 2


class _Groups(NamedTuple):
    keys: Integers
    first: Integers
    content: Integers


@dataclass(frozen=True)
class Rule:
    count: int
    holdout: float | None
    seed: int
    firsts: Integers
    """The place of each block's first row."""
    before: Integers
    """(blocks + 1, classes): the rows of each class before each block, and last in all."""
    packed: tuple[Integers, Integers] | None = None
    """The sorted keys of the groups, and the fold of each."""
    edges: Floats | None = None
    """The times at which the folds start."""
    kept: Integers | None = None

    def folded(self, block: Rows) -> Rows:
        """Give each row of a block its fold."""
        if block.times is not None:
            assert self.edges is not None
            folds = by_time(block.times, self.edges)
        else:
            folds = self._in_turn(block) if block.groups is None else self._by_group(block.groups)
            if self.holdout is not None:
                folds[folds != 0] = NEVER
        return replace(block, folds=folds if self.kept is None else self.kept[folds - NEVER])

    def _in_turn(self, block: Rows) -> Integers:
        """Deal each class round like cards. Each round starts at a random fold."""
        labels = block.labels
        before = self.before[np.searchsorted(self.firsts, block.places[0])]
        sizes = np.bincount(labels, minlength=len(before))
        ranks = np.empty(len(labels), dtype=int)
        ranks[np.argsort(labels, kind="stable")] = np.arange(len(labels)) + np.repeat(
            before - (np.cumsum(sizes) - sizes), sizes
        )
        if self.holdout is None:
            folds = (ranks + (uniform(ranks // self.count, self.seed) * self.count).astype(int)) % self.count
        else:  # Multiples of the golden ratio are spread evenly, and fall in step with no cycle in the rows.
            folds = ((ranks * _GOLDEN + uniform(ranks[:1] * 0, self.seed)) % 1 >= self.holdout).astype(int)
        return np.where((self.before[-1] == 1)[labels], NEVER, folds)

    def _by_group(self, groups: Integers) -> Integers:
        if self.packed is not None:
            return self.packed[1][np.searchsorted(self.packed[0], groups)]
        return np.searchsorted(np.cumsum(fold_shares(self.count, self.holdout))[:-1], uniform(groups, self.seed))


def large_split(rows: Dataset[Rows], count: int, holdout: float | None, seed: int) -> tuple[Scheme, Rule]:
    """Make `count` folds, or one of the size `holdout`: by time or by group, where the rows have those."""
    seen = collect(
        rows, lambda block: (block.places[0], block.class_sizes(), block.times is None, block.groups is None)
    )
    firsts, counts, untimed, ungrouped = zip(*seen, strict=True)
    before = np.cumsum([0 * counts[0], *counts], axis=0)
    sizes = before[-1]
    rule = Rule(fold_count(count, sizes) if untimed[0] else count, holdout, seed, np.array(firsts), before)
    if not untimed[0]:
        rule = replace(rule, edges=_edges(rows, (time_ranks(int(sizes.sum()), count, holdout) + 0.5) / sizes.sum()))
    elif not ungrouped[0] and (groups := rows.reduce(_groups_of, _joined)) is not None:
        shares = fold_shares(rule.count, holdout)
        random = np.random.default_rng(seed)
        folds = pack(groups.content / np.maximum(sizes, 1), groups.content.sum(axis=1), groups.first, shares, random)
        rule = replace(rule, packed=(groups.keys, folds))
    content = rows.reduce(lambda block: content_of(rule.folded(block).folds, block.labels, count, len(sizes)))
    scheme, kept = usable_folds(content, holdout, rule.edges, bool(np.count_nonzero(sizes) > 1))
    return scheme, replace(rule, kept=kept)


def _edges(rows: Dataset[Rows], levels: Floats) -> Floats:
    times = rows.map(lambda block: np.asarray(block.times))
    earliest = times.reduce(lambda block: np.unique(block)[:2].copy(), lambda a, b: np.union1d(a, b)[:2])
    column = times.map(lambda block: (block[:, None], np.ones(len(block))))
    return time_edges(column_quantiles(column, np.arange(1), levels.tolist(), complete=True)[0], earliest)


def _groups_of(block: Rows) -> _Groups | None:
    assert block.groups is not None
    keys, first, members = np.unique(block.groups, return_index=True, return_inverse=True)
    classes = block.y.shape[1]
    content = np.bincount(members * classes + block.labels, minlength=len(keys) * classes).reshape(-1, classes)
    return _Groups(keys, block.places[first], content)


def _joined(left: _Groups | None, right: _Groups | None) -> _Groups | None:
    if left is None or right is None:
        return None
    keys, first, content = map(np.concatenate, zip(left, right, strict=True))
    distinct, earliest, members = np.unique(keys, return_index=True, return_inverse=True)
    if len(distinct) > _MOST_PACKED_GROUPS:
        return None
    totals = np.zeros((len(distinct), content.shape[1]), dtype=int)
    np.add.at(totals, members, content)
    return _Groups(distinct, first[earliest], totals)
