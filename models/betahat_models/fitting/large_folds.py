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

MOST_SHUFFLED_ROWS = 300_000
"""Up to this many, folds come of a shuffle of all the rows."""
_MOST_PACKED_GROUPS = 50_000
"""More than these even out by chance."""
_GOLDEN = (5**0.5 - 1) / 2


class Keys(NamedTuple):
    """What decides the folds of one run of rows."""

    run: int
    strata: Integers
    weights: Floats
    groups: Integers | None
    times: Floats | None


class _Groups(NamedTuple):
    keys: Integers
    first: Integers
    content: Integers


@dataclass(frozen=True)
class Rule:
    count: int
    holdout: float | None
    seed: int
    before: Integers
    """(runs + 1, classes): the rows of each class before each run, and last in all."""
    packed: tuple[Integers, Integers] | None = None
    """The sorted keys of the groups, and the fold of each."""
    edges: Floats | None = None
    """The times at which the folds start."""
    kept: Integers | None = None

    def folds_of(self, keys: Keys) -> Integers:
        if keys.times is not None:
            assert self.edges is not None
            folds = by_time(keys.times, self.edges)
        else:
            folds = self._in_turn(keys) if keys.groups is None else self._by_group(keys.groups)
            if self.holdout is not None:
                folds[folds != 0] = NEVER
        return folds if self.kept is None else self.kept[folds - NEVER]

    def _in_turn(self, keys: Keys) -> Integers:
        """Each class is dealt round like cards, and each round starts at a random fold."""
        sizes = np.bincount(keys.strata, minlength=self.before.shape[1])
        order, ranks = np.argsort(keys.strata, kind="stable"), np.empty(len(keys.strata), dtype=int)
        ranks[order] = np.arange(len(order)) + np.repeat(self.before[keys.run] - (np.cumsum(sizes) - sizes), sizes)
        if self.holdout is None:
            folds = (ranks + (uniform(ranks // self.count, self.seed) * self.count).astype(int)) % self.count
        else:  # Multiples of the golden ratio are spread evenly, and fall in step with no cycle in the rows.
            folds = ((ranks * _GOLDEN + uniform(ranks[:1] * 0, self.seed)) % 1 >= self.holdout).astype(int)
        return np.where((self.before[-1] == 1)[keys.strata], NEVER, folds)

    def _by_group(self, groups: Integers) -> Integers:
        if self.packed is not None:
            return self.packed[1][np.searchsorted(self.packed[0], groups)]
        return np.searchsorted(np.cumsum(fold_shares(self.count, self.holdout))[:-1], uniform(groups, self.seed))


def large_split(
    runs: Dataset[Keys], classes: int, count: int, holdout: float | None, seed: int, grouped: bool, ordered: bool
) -> tuple[Scheme, Rule]:
    counts = collect(runs, lambda keys: np.bincount(keys.strata, minlength=classes))
    before = np.cumsum([np.zeros(classes, dtype=int), *counts], axis=0)
    sizes = before[-1]
    rule = Rule(count if ordered else fold_count(count, sizes), holdout, seed, before)
    if ordered:
        rule = replace(rule, edges=_edges(runs, (time_ranks(int(sizes.sum()), count, holdout) + 0.5) / sizes.sum()))
    elif grouped and (groups := runs.reduce(lambda keys: _groups_of(keys, before), _joined)) is not None:
        shares, random = fold_shares(rule.count, holdout), np.random.default_rng(seed)
        folds = pack(groups.content / np.maximum(sizes, 1), groups.content.sum(axis=1), groups.first, shares, random)
        rule = replace(rule, packed=(groups.keys, folds))
    content = runs.reduce(lambda keys: content_of(rule.folds_of(keys), keys.strata, count, classes))
    scheme, kept = usable_folds(content, holdout, rule.edges, bool(np.count_nonzero(sizes) > 1))
    return scheme, replace(rule, kept=kept)


def _edges(runs: Dataset[Keys], levels: Floats) -> Floats:
    times = runs.map(lambda keys: np.asarray(keys.times))
    earliest = times.reduce(lambda own: np.unique(own)[:2].copy(), lambda a, b: np.union1d(a, b)[:2])
    column = times.map(lambda own: (own[:, None], np.ones(len(own))))
    return time_edges(column_quantiles(column, np.arange(1), levels.tolist(), complete=True)[0], earliest)


def _groups_of(keys: Keys, before: Integers) -> _Groups | None:
    assert keys.groups is not None
    own, first, places = np.unique(keys.groups, return_index=True, return_inverse=True)
    classes = before.shape[1]
    if len(own) > _MOST_PACKED_GROUPS:
        return None
    content = np.bincount(places * classes + keys.strata, minlength=len(own) * classes).reshape(-1, classes)
    return _Groups(own, first + before[keys.run].sum(), content)


def _joined(left: _Groups | None, right: _Groups | None) -> _Groups | None:
    if left is None or right is None:
        return None
    keys, first, content = map(np.concatenate, zip(left, right, strict=True))
    own, earliest, places = np.unique(keys, return_index=True, return_inverse=True)
    if len(own) > _MOST_PACKED_GROUPS:
        return None
    totals = np.zeros((len(own), content.shape[1]), dtype=int)
    np.add.at(totals, places, content)
    return _Groups(own, first[earliest], totals)
