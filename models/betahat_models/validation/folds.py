"""Which rows each fold holds out."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat_models.arrays import Floats, Integers, Mask
from betahat_models.tables.lazy import lazy
from betahat_models.weighted import are_counts

NEVER = -1
"""The fold of a row that is never held out."""
_MAX_UNITS, _MAX_UNIT_CELLS = 300_000, 20_000_000
"""Past these, a row is dealt out in larger units than 1, and at last whole: its share is small by then."""


@dataclass(frozen=True)
class Folds:
    source: Literal["cross_validation", "holdout"]
    of_row: Integers
    ordered: bool = False
    """Whether a fold is trained on the earlier folds only."""
    pieces: tuple[Integers, Floats] | None = None
    """Where rows were cut up, the row and the weight of each piece. Everything else here then counts pieces."""

    @lazy
    def numbers(self) -> list[int]:
        return (
            [] if self.of_row.max(initial=NEVER) == NEVER else np.flatnonzero(np.bincount(self.of_row + 1)[1:]).tolist()
        )

    @lazy
    def held_out(self) -> Integers:
        """The rows that are held out, fold after fold."""
        order = np.argsort(self.of_row, kind="stable")
        return np.asarray(order[np.count_nonzero(self.of_row == NEVER) :])

    def trains(self, fold: int, of_row: Integers) -> Mask:
        return np.asarray(of_row < fold if self.ordered else of_row != fold)


def split_counts(
    labels: Integers | None, weights: Floats, count: int, holdout: float | None, seed: int, width: int = 1
) -> Folds:
    """As `split` would treat the repeated rows, so that a row which counts many times is in many folds.

    In a table of counts, holding out all of a cell's events would leave only its non-events to train on.
    """
    most = min(_MAX_UNITS, _MAX_UNIT_CELLS // width) // len(weights)
    if most < 2 or weights.max() < 2 or not are_counts(weights):
        return split(labels, len(weights), count, holdout, seed)
    units = np.minimum(weights, most).astype(int)
    rows = np.repeat(np.arange(len(weights)), units)
    turns = np.arange(len(rows)) - np.repeat(np.cumsum(units) - units, units)
    shares = weights[rows] // units[rows] + (turns < weights[rows] % units[rows])
    folds = split(None if labels is None else labels[rows], len(rows), count, holdout, seed)
    keys, places = np.unique(rows * (count + 1) + folds.of_row + 1, return_inverse=True)
    pieces = keys // (count + 1), np.bincount(places, shares)
    return replace(folds, of_row=(keys % (count + 1) - 1).astype(np.int16), pieces=pieces)


def split(
    labels: Integers | None,
    row_count: int,
    count: int,
    holdout: float | None,
    seed: int,
    groups: Integers | None = None,
    times: Floats | None = None,
) -> Folds:
    """`count` folds, or one of the size `holdout`, stratified by `labels`.

    There are fewer folds where a class is rare, and none that would leave too little to train on.
    """
    strata = np.zeros(row_count, dtype=int) if labels is None else labels
    sizes = np.bincount(strata)
    if times is not None:
        of_row = _by_time(times, count, holdout)
    else:
        count = min(count, int(sizes[sizes > 1].min(initial=count)))
        shares = np.full(count, 1 / count) if holdout is None else np.array([holdout, 1 - holdout])
        random = np.random.default_rng(seed)
        of_row = _deal(strata, holdout, count, random) if groups is None else _pack(strata, groups, shares, random)
        if holdout is not None:
            of_row[of_row != 0] = NEVER
        if groups is None:  # The only row of a class is needed for training.
            of_row[sizes[strata] == 1] = NEVER
    folds = Folds("cross_validation" if holdout is None else "holdout", of_row, times is not None)
    groups = np.arange(NEVER, of_row.max() + 1)
    content = np.bincount((of_row - NEVER) * len(sizes) + strata, minlength=len(groups) * len(sizes)).reshape(
        len(groups), -1
    )
    for fold in folds.numbers:
        training = content[folds.trains(fold, groups)].sum(axis=0)
        if training.sum() < 2 or (labels is not None and np.count_nonzero(training) < 2):
            groups[fold - NEVER] = NEVER
    return replace(folds, of_row=groups.astype(np.int16)[of_row - NEVER])


def _deal(strata: Integers, holdout: float | None, count: int, random: np.random.Generator) -> Integers:
    """Deal shuffled rows round like cards, class after class. The names of the classes play no part."""
    shuffled = random.permutation(len(strata))
    dealt, first = strata[shuffled], np.full(strata.max() + 1, len(strata))
    np.minimum.at(first, dealt, np.arange(len(strata)))
    turns = np.argsort(np.argsort(first)).astype(np.min_scalar_type(len(first)))  # Small integers sort fastest.
    order = shuffled[np.argsort(turns[dealt], kind="stable")]
    of_row = np.empty(len(strata), dtype=int)
    if holdout is None:
        of_row[order] = np.arange(len(strata)) % count
    else:
        share = max(holdout, 1 / len(strata))
        of_row[order] = np.diff(np.floor(np.arange(len(strata) + 1) * share + 0.5)) == 0
    return of_row


def _pack(strata: Integers, groups: Integers, shares: Floats, random: np.random.Generator) -> Integers:
    """Give each group, the largest first, to the fold that has least of its classes so far."""
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    content = np.zeros((len(first), strata.max() + 1))
    np.add.at(content, (places, strata), 1 / np.bincount(strata)[strata])
    shuffled = np.argsort(first)[random.permutation(len(first))]
    loads, of_group = np.zeros((len(shares), content.shape[1])), np.empty(len(first), dtype=int)
    for turn, group in enumerate(shuffled[np.argsort(-np.bincount(places)[shuffled], kind="stable")]):
        # The first round gives every fold a group, the largest share first.
        best = np.argmin((loads + content[group] / 2) @ content[group] / shares)
        of_group[group] = np.argsort(-shares, kind="stable")[turn] if turn < len(shares) else best
        loads[of_group[group]] += content[group]
    return of_group[places]


def _by_time(times: Floats, count: int, holdout: float | None) -> Integers:
    """Cut the time line into spans of equal rows, and never between rows of the same time."""
    ordered = np.sort(times)
    starts = np.arange(1, count + 1) / (count + 1) if holdout is None else np.array([1 - holdout])
    edges = ordered[np.minimum(np.round(starts * len(times)).astype(int), len(times) - 1)]
    later = ordered[ordered > ordered[0]]
    edges = np.unique(np.maximum(edges, later[0])) if len(later) else later
    return np.searchsorted(edges, times, side="right") - 1
