"""Which rows each fold holds out."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.weights import are_counts

NEVER = -1
"""The fold of a row that is never held out."""
_MAX_UNITS, _MAX_UNIT_CELLS = 300_000, 20_000_000
"""Past these, a row is dealt out in larger units than 1, and at last whole: its share is small by then."""


@dataclass(frozen=True)
class Scheme:
    """Which folds there are, and what each is trained on."""

    source: Literal["cross_validation", "holdout"] = "cross_validation"
    numbers: tuple[int, ...] = ()
    ordered: bool = False
    """Whether a fold is trained on the earlier folds only."""
    cutoffs: tuple[float, ...] = ()
    """If so, the time at which each starts."""

    def trains(self, fold: int, of_row: Integers) -> Mask:
        return np.asarray(of_row < fold if self.ordered else of_row != fold)


@dataclass(frozen=True, kw_only=True)
class Folds(Scheme):
    of_row: Integers
    pieces: tuple[Integers, Floats] | None = None
    """Where rows were cut up, the row and the weight of each piece. `of_row` then counts pieces."""


def split_counts(
    labels: Integers | None, weights: Floats, count: int, holdout: float | None, seed: int, width: int = 1
) -> Folds:
    """Split rows as `split` would their repeats, so that a row which counts many times is in many folds.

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
    keys, members = np.unique(rows * (count + 1) + folds.of_row + 1, return_inverse=True)
    pieces = keys // (count + 1), np.bincount(members, shares)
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
    """Make `count` folds, or one of the size `holdout`, stratified by `labels`.

    There are fewer folds where a class is rare, and none that would leave too little to train on.
    """
    strata = np.zeros(row_count, dtype=int) if labels is None else labels
    sizes = np.bincount(strata)
    edges = None
    if times is not None:
        edges = time_edges(np.sort(times)[time_ranks(row_count, count, holdout)], np.unique(times)[:2])
        of_row = by_time(times, edges)
    else:
        count = fold_count(count, sizes)
        random = np.random.default_rng(seed)
        if groups is None:
            of_row = _deal(strata, holdout, count, random)
        else:
            of_row = _by_group(strata, groups, fold_shares(count, holdout), random)
        if holdout is not None:
            of_row[of_row != 0] = NEVER
        if groups is None:  # The only row of a class is needed for training.
            of_row[sizes[strata] == 1] = NEVER
    content = content_of(of_row, strata, count, len(sizes))
    scheme, kept = usable_folds(content, holdout, edges, labels is not None)
    return Folds(scheme.source, scheme.numbers, scheme.ordered, scheme.cutoffs, of_row=kept[of_row - NEVER])


def fold_count(wanted: int, sizes: Integers) -> int:
    """Limit the folds to as many as the rarest class has rows."""
    return min(wanted, int(sizes[sizes > 1].min(initial=wanted)))


def fold_shares(count: int, holdout: float | None) -> Floats:
    return np.full(count, 1 / count) if holdout is None else np.array([holdout, 1 - holdout])


def content_of(of_row: Integers, strata: Integers, count: int, classes: int) -> Integers:
    """The rows (1 + count, classes) of each class that are never held out, and then in each fold."""
    cells = (of_row - NEVER).astype(int) * classes + strata
    return np.bincount(cells, minlength=(1 + count) * classes).reshape(-1, classes)


def usable_folds(
    content: Integers, holdout: float | None, edges: Floats | None, stratified: bool
) -> tuple[Scheme, Integers]:
    """Keep the folds that leave enough to train on, and give by a row's fold + 1 the fold that it keeps.

    `edges` are where the folds start, if they are spans of time.
    """
    scheme = Scheme("cross_validation" if holdout is None else "holdout", (), edges is not None)
    kept = np.arange(NEVER, NEVER + len(content), dtype=np.int16)
    for fold in kept[1:].tolist():
        training = content[scheme.trains(fold, kept)].sum(axis=0)
        if not content[fold - NEVER].any() or training.sum() < 2 or (stratified and np.count_nonzero(training) < 2):
            kept[fold - NEVER] = NEVER
    numbers = kept[kept != NEVER]
    cutoffs = () if edges is None else tuple(edges[numbers].tolist())
    return replace(scheme, numbers=tuple(numbers.tolist()), cutoffs=cutoffs), kept


def _deal(strata: Integers, holdout: float | None, count: int, random: np.random.Generator) -> Integers:
    """Deal shuffled rows round like cards, class after class. The names of the classes play no part."""
    shuffled = random.permutation(len(strata))
    dealt = strata[shuffled]
    first = np.full(strata.max() + 1, len(strata))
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


def _by_group(strata: Integers, groups: Integers, shares: Floats, random: np.random.Generator) -> Integers:
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    content = np.zeros((len(first), strata.max() + 1))
    np.add.at(content, (members, strata), 1 / np.bincount(strata)[strata])
    return pack(content, np.bincount(members), first, shares, random)[members]


def pack(content: Floats, sizes: Integers, first: Integers, shares: Floats, random: np.random.Generator) -> Integers:
    """Give each group, the largest first, to the fold that has least of its classes so far.

    A group has its share `content` of each class, its size, and the place of its first row.
    """
    shuffled = np.argsort(first)[random.permutation(len(first))]
    loads = np.zeros((len(shares), content.shape[1]))
    of_group = np.empty(len(first), dtype=int)
    for turn, group in enumerate(shuffled[np.argsort(-sizes[shuffled], kind="stable")]):
        # The first round gives every fold a group, the largest share first.
        best = np.argmin((loads + content[group] / 2) @ content[group] / shares)
        of_group[group] = np.argsort(-shares, kind="stable")[turn] if turn < len(shares) else best
        loads[of_group[group]] += content[group]
    return of_group


def time_ranks(row_count: int, count: int, holdout: float | None) -> Integers:
    """Where each fold starts, in the order of time, so that the spans have equal rows."""
    starts = np.arange(1, count + 1) / (count + 1) if holdout is None else np.array([1 - holdout])
    return np.asarray(np.minimum(np.round(starts * row_count).astype(int), row_count - 1))


def time_edges(starts: Floats, earliest: Floats) -> Floats:
    """Cut time so that no cut parts rows of one time. `earliest` has the first two distinct times, or the one."""
    return np.unique(np.maximum(starts, earliest[1])) if len(earliest) > 1 else earliest[:0]


def by_time(times: Floats, edges: Floats) -> Integers:
    return np.searchsorted(edges, times, side="right") - 1
