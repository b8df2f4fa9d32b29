"""Which rows each fold holds out: the plan of a fit's validation, and the two ways to deal out its rows.

Up to `MOST_SHUFFLED_ROWS` they are shuffled. More rows get their folds from a `Rule`, which looks at no other row and
depends on their order alone, so that it is the same in memory, on disk and on a cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, collect, uniform
from betahat_models.core.errors import DataError, Notice, counted
from betahat_models.core.quantiles import column_quantiles
from betahat_models.core.statistics import are_counts
from betahat_models.fitting.screening import with_copies_grouped
from betahat_models.fitting.spec import NEVER, Scheme, Spec
from betahat_models.rows.source import BlockStore
from betahat_models.rows.training import Rows, Training
from betahat_models.terms.steps import Steps

_MAX_UNITS, _MAX_UNIT_CELLS = 300_000, 20_000_000
"""Past these, a row is dealt out in larger units than 1, and at last whole: its share is small by then."""


@dataclass(frozen=True, kw_only=True)
class Folds(Scheme):
    of_row: Integers
    pieces: tuple[Integers, Floats] | None = None
    """Where rows were cut up, the row and the weight of each piece. `of_row` then counts pieces."""


def split_counts(
    labels: Integers | None,
    weights: Floats,
    count: int,
    holdout: float | None,
    seed: int,
    width: int = 1,
    classes: int = 2,
) -> Folds:
    """Split rows as `split` would their repeats, so that a row which counts many times is in many folds.

    In a table of counts, holding out all of a cell's events would leave only its non-events to train on.
    """
    most = min(_MAX_UNITS, _MAX_UNIT_CELLS // width) // len(weights)
    if most < 2 or weights.max() < 2 or not are_counts(weights):
        return split(labels, len(weights), count, holdout, seed, classes=classes)
    units = np.minimum(weights, most).astype(int)
    rows = np.repeat(np.arange(len(weights)), units)
    turns = np.arange(len(rows)) - np.repeat(np.cumsum(units) - units, units)
    shares = weights[rows] // units[rows] + (turns < weights[rows] % units[rows])
    folds = split(None if labels is None else labels[rows], len(rows), count, holdout, seed, classes=classes)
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
    classes: int = 2,
) -> Folds:
    """Make `count` folds, or one of the size `holdout`, stratified by `labels`.

    There are fewer folds where a class is rare, and none that would leave fewer `classes` to train on.
    """
    strata = np.zeros(row_count, dtype=int) if labels is None else labels
    sizes = np.bincount(strata)
    edges = None
    if times is not None:
        edges = _time_edges(np.sort(times)[_time_ranks(row_count, count, holdout)], np.unique(times)[:2])
        of_row = _by_time(times, edges)
    else:
        count = _fold_count(count, sizes)
        random = np.random.default_rng(seed)
        if groups is None:
            of_row = _deal(strata, holdout, count, random)
        else:
            of_row = _by_group(strata, groups, _fold_shares(count, holdout), random)
        if holdout is not None:
            of_row[of_row != 0] = NEVER
        if groups is None:  # The only row of a class is needed for training.
            of_row[sizes[strata] == 1] = NEVER
    content = _content_of(of_row, strata, count, len(sizes))
    scheme, kept = _usable_folds(content, holdout, edges, 0 if labels is None else classes)
    return Folds(scheme.source, scheme.numbers, scheme.ordered, scheme.cutoffs, of_row=kept[of_row - NEVER])


def _fold_count(wanted: int, sizes: Integers) -> int:
    """Limit the folds to as many as the rarest class has rows."""
    return min(wanted, int(sizes[sizes > 1].min(initial=wanted)))


def _fold_shares(count: int, holdout: float | None) -> Floats:
    return np.full(count, 1 / count) if holdout is None else np.array([holdout, 1 - holdout])


def _content_of(of_row: Integers, strata: Integers, count: int, classes: int) -> Integers:
    """Count the rows (1 + count, classes) of each class that are never held out, and then in each fold."""
    cells = (of_row - NEVER).astype(int) * classes + strata
    return np.bincount(cells, minlength=(1 + count) * classes).reshape(-1, classes)


def _usable_folds(
    content: Integers, holdout: float | None, edges: Floats | None, classes: int
) -> tuple[Scheme, Integers]:
    """Keep the folds that leave enough to train on, and give by a row's fold + 1 the fold that it keeps.

    `edges` are where the folds start, if they are spans of time.
    """
    scheme = Scheme("cross_validation" if holdout is None else "holdout", (), edges is not None)
    kept = np.arange(NEVER, NEVER + len(content), dtype=np.int16)
    for fold in kept[1:].tolist():
        training = content[scheme.trains(fold, kept)].sum(axis=0)
        if not content[fold - NEVER].any() or training.sum() < 2 or np.count_nonzero(training) < classes:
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
    return _pack(content, np.bincount(members), first, shares, random)[members]


def _pack(content: Floats, sizes: Integers, first: Integers, shares: Floats, random: np.random.Generator) -> Integers:
    """Give each group, the largest first, to the fold that has least of its classes so far.

    A group has its share `content` of each class, its size, and the number of its first row.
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


def _time_ranks(row_count: int, count: int, holdout: float | None) -> Integers:
    """Find where each fold starts, in the order of time, so that the spans have equal rows."""
    starts = np.arange(1, count + 1) / (count + 1) if holdout is None else np.array([1 - holdout])
    return np.asarray(np.minimum(np.round(starts * row_count).astype(int), row_count - 1))


def _time_edges(starts: Floats, earliest: Floats) -> Floats:
    """Cut time so that no cut parts rows of one time. `earliest` has the first two distinct times, or the one."""
    return np.unique(np.maximum(starts, earliest[1])) if len(earliest) > 1 else earliest[:0]


def _by_time(times: Floats, edges: Floats) -> Integers:
    return np.searchsorted(edges, times, side="right") - 1


_MOST_PACKED_GROUPS = 50_000
"""More than these even out by chance."""
_GOLDEN = (5**0.5 - 1) / 2


class _Groups(NamedTuple):
    keys: Integers
    first: Integers
    content: Integers


@dataclass(frozen=True)
class Rule:
    """What gives a row its fold, with no look at the others."""

    count: int
    holdout: float | None
    seed: int
    firsts: Integers
    """The number of each block's first row."""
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
            folds = _by_time(block.times, self.edges)
        else:
            folds = self._in_turn(block) if block.groups is None else self._by_group(block.groups)
            if self.holdout is not None:
                folds[folds != 0] = NEVER
        return replace(block, folds=folds if self.kept is None else self.kept[folds - NEVER])

    def _in_turn(self, block: Rows) -> Integers:
        """Deal each class round like cards. Each round starts at a random fold."""
        labels = block.labels
        before = self.before[np.searchsorted(self.firsts, block.row_numbers[0])]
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
        return np.searchsorted(np.cumsum(_fold_shares(self.count, self.holdout))[:-1], uniform(groups, self.seed))


def large_split(
    rows: Dataset[Rows], count: int, holdout: float | None, seed: int, classes: int = 2
) -> tuple[Scheme, Rule]:
    """Make `count` folds, or one of the size `holdout`: by time or by group, where the rows have those."""
    seen = collect(
        rows, lambda block: (block.row_numbers[0], block.class_sizes(), block.times is None, block.groups is None)
    )
    firsts, counts, untimed, ungrouped = zip(*seen, strict=True)
    before = np.cumsum([0 * counts[0], *counts], axis=0)
    sizes = before[-1]
    rule = Rule(_fold_count(count, sizes) if untimed[0] else count, holdout, seed, np.array(firsts), before)
    if not untimed[0]:
        rule = replace(rule, edges=_edges(rows, (_time_ranks(int(sizes.sum()), count, holdout) + 0.5) / sizes.sum()))
    elif not ungrouped[0] and (groups := rows.reduce(_groups_of, _joined)) is not None:
        shares = _fold_shares(rule.count, holdout)
        random = np.random.default_rng(seed)
        folds = _pack(groups.content / np.maximum(sizes, 1), groups.content.sum(axis=1), groups.first, shares, random)
        rule = replace(rule, packed=(groups.keys, folds))
    content = rows.reduce(lambda block: _content_of(rule.folded(block).folds, block.labels, count, len(sizes)))
    scheme, kept = _usable_folds(content, holdout, rule.edges, classes * bool(np.count_nonzero(sizes) > 1))
    return scheme, replace(rule, kept=kept)


def _edges(rows: Dataset[Rows], levels: Floats) -> Floats:
    times = rows.map(lambda block: np.asarray(block.times))
    earliest = times.reduce(lambda block: np.unique(block)[:2].copy(), lambda a, b: np.union1d(a, b)[:2])
    column = times.map(lambda block: (block[:, None], np.ones(len(block))))
    return _time_edges(column_quantiles(column, np.arange(1), levels.tolist(), complete=True)[0], earliest)


def _groups_of(block: Rows) -> _Groups | None:
    assert block.groups is not None
    keys, first, members = np.unique(block.groups, return_index=True, return_inverse=True)
    classes = block.y.shape[1]
    content = np.bincount(members * classes + block.labels, minlength=len(keys) * classes).reshape(-1, classes)
    return _Groups(keys, block.row_numbers[first], content)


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


MOST_SHUFFLED_ROWS = 300_000
"""Up to this many, folds come of a shuffle of all the rows."""
_FOLDS = 5
_COSTLY_WORDS, _SHORT_TEXT, _FEWEST_COSTLY_TEXTS = 1_500_000, 30, 10_000
"""Each fold keeps its own TF-IDF, which is costly past so many words × scores. A shorter text costs as much as one of
the second number of words, and fewer rows than the third would leave too small a holdout."""
_COSTLY_PARAMETERS = 2_000
_COSTLY_PRODUCTS = 1e8
"""With more parameters than the first, and more rows × parameters than this, five folds take too long."""


@dataclass(frozen=True)
class Plan:
    """How a fit is to be validated, given its options and the size of its data."""

    folds: Scheme
    """It has none where no row can, or need, be held out."""
    rows: Dataset[Rows]
    """Each with its fold."""
    reported: bool
    """False where there are no folds, or they serve only to choose the penalty."""
    costly: bool
    has_pieces: bool = False
    """Whether a row that counts many times was cut up, and has a piece in several folds."""


def plan_validation(spec: Spec, training: Training, store: BlockStore | None, notices: list[Notice]) -> Plan:
    """Give the rows their folds. A row and its copies share one, unless groups, times or counts say otherwise."""
    options, rows, row_count = spec.options, training.blocks, training.row_count
    count = options.folds or _FOLDS
    holdout = options.holdout
    is_wanted = options.folds != 0 or holdout is not None
    parameters = len(spec.schema.features) * (options.hidden_units or spec.scores)
    costly = parameters > _COSTLY_PARAMETERS and parameters * row_count > _COSTLY_PRODUCTS
    # Each fold learns its own steps, and so can borrow neither rows nor a Hessian from another.
    costly |= sum(request.width for request in spec.requests if request.kind is Steps) * row_count > _COSTLY_PRODUCTS
    if spec.schema.free_texts and row_count >= _FEWEST_COSTLY_TEXTS:
        words = max(sum(request.entries for request in spec.requests), _SHORT_TEXT)
        costly |= row_count * words * spec.scores > _COSTLY_WORDS
    if not is_wanted and options.strength is not None and not options.chooses_terms:
        return Plan(Scheme(), rows, False, costly)
    is_keyed = options.groups is not None or options.time is not None
    grouped = None
    if not is_keyed and spec.options.weight_kind != "counts":
        grouped = with_copies_grouped(rows, row_count, len(spec.schema.features), notices)
    if costly and not options.folds and holdout is None:
        holdout = 1 / _FOLDS
        message = "this fit is large, so one holdout of 20% stands in for five folds; folds=5 asks for them all"
        notices.append(Notice("validation_reduced", message))
    folds: Scheme
    folded: Callable[[Rows], Rows]
    if grouped is not None or row_count > MOST_SHUFFLED_ROWS:
        rows = grouped or rows
        folds, rule = large_split(rows, count, holdout, options.seed, spec.fewest_classes)
        lone = int((rule.before[-1] == 1).sum())
        folded = rule.folded
    else:
        folds, lone, folded = _shuffled(spec, rows, count, holdout)
    made = len(folds.numbers)
    if not made and (options.calibrate != "none" or is_keyed or grouped or options.holdout):
        detail = "no rows can be held out as asked and leave enough to train on"
        raise DataError("too_few_rows", f"{detail}: there are too few rows, groups or times")
    if is_wanted and holdout is None and 0 < made < count:
        message = f"only {counted(made, 'fold')} of {count} could be made: a class is rare, or rows or groups are few"
        notices.append(Notice("validation_reduced", message))
    if made and lone:
        message = f"the only row of a class cannot be validated, and there are {lone} such; merge rare classes"
        notices.append(Notice("validation_reduced", message))
    if not made:
        return Plan(folds, rows, False, costly)
    has_pieces = isinstance(folds, Folds) and folds.pieces is not None
    if store is None or has_pieces or grouped:
        rows = rows.map(folded).cached()
    else:
        rows = store.with_folds(rows, lambda block: folded(block).folds)
    return Plan(folds, rows, is_wanted, costly, has_pieces)


def _shuffled(
    spec: Spec, rows: Dataset[Rows], count: int, holdout: float | None
) -> tuple[Folds, int, Callable[[Rows], Rows]]:
    """Make folds from a shuffle. With them come the number of classes of one row, and a way to fold a block."""
    keys = collect(rows, lambda block: (block.row_numbers, block.labels, block.weights, block.groups, block.times))
    row_numbers, strata, weights, groups, times = (
        None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*keys, strict=True)
    )
    assert row_numbers is not None and strata is not None and weights is not None
    # Soft targets may all lean the same way, and still have both classes in every row.
    labels: Integers | None = None if strata.min() == strata.max() or spec.weighting.of_trials else strata.astype(int)
    draws = spec.weighting.repeats(weights)
    seed = spec.options.seed
    if groups is None and times is None:
        folds = split_counts(
            labels, draws, count, holdout, seed, len(spec.schema.features) + spec.scores, spec.fewest_classes
        )
    else:
        folds = split(labels, len(weights), count, holdout, seed, groups, times, spec.fewest_classes)
    starts = np.cumsum([0, *(len(block[0]) for block in keys[:-1])])
    start_of = dict(zip(row_numbers[starts].tolist(), starts.tolist(), strict=True))

    def folded(block: Rows) -> Rows:
        start = start_of[int(block.row_numbers[0])]
        if folds.pieces is None:
            return replace(block, folds=folds.of_row[start : start + len(block.y)])
        owners, shares = folds.pieces
        pieces = slice(*np.searchsorted(owners, [start, start + len(block.y)]))
        return replace(block.take(owners[pieces] - start), weights=shares[pieces], folds=folds.of_row[pieces])

    return folds, 0 if labels is None else int((np.bincount(labels, draws) == 1).sum()), folded
