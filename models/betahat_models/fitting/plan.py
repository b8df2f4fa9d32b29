"""How a fit is to be validated, given its options and the size of its data, and its rows with their folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.dataset import Dataset, collect
from betahat_models.core.errors import DataError, Notice, counted
from betahat_models.fitting.copies import with_copies_grouped
from betahat_models.fitting.folds import Folds, Scheme, split, split_counts
from betahat_models.fitting.large_folds import large_split
from betahat_models.fitting.spec import Spec
from betahat_models.rows.block_store import BlockStore
from betahat_models.rows.training import Rows, Training

MOST_SHUFFLED_ROWS = 300_000
"""Up to this many, folds come of a shuffle of all the rows."""
_FOLDS = 5
_COSTLY_PARAMETERS = 2_000
_COSTLY_PRODUCTS = 1e8
"""With more parameters than the first, and more rows × parameters than this, five folds take too long."""


@dataclass(frozen=True)
class Plan:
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
        folds, rule = large_split(rows, count, holdout, options.seed)
        lone = int((rule.before[-1] == 1).sum())
        folded = rule.folded
    else:
        folds, lone, folded = _shuffled(spec, rows, count, holdout)
    made = len(folds.numbers)
    if not made and (options.calibrate != "none" or is_keyed or grouped or options.holdout):
        detail = (
            "no rows can be held out as asked and leave enough to train on: there are too few rows, groups or times"
        )
        raise DataError("too_few_rows", detail)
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
    keys = collect(rows, lambda block: (block.places, block.labels, block.weights, block.groups, block.times))
    places, strata, weights, groups, times = (
        None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*keys, strict=True)
    )
    assert places is not None and strata is not None and weights is not None
    # Soft targets may all lean the same way, and still have both classes in every row.
    labels: Integers | None = None if strata.min() == strata.max() else strata.astype(int)
    draws = spec.weighting.draws(weights)
    seed = spec.options.seed
    if groups is None and times is None:
        folds = split_counts(labels, draws, count, holdout, seed, len(spec.schema.features) + spec.scores)
    else:
        folds = split(labels, len(weights), count, holdout, seed, groups, times)
    starts = np.cumsum([0, *(len(block[0]) for block in keys[:-1])])
    start_of = dict(zip(places[starts].tolist(), starts.tolist(), strict=True))

    def folded(block: Rows) -> Rows:
        start = start_of[int(block.places[0])]
        if folds.pieces is None:
            return replace(block, folds=folds.of_row[start : start + len(block.y)])
        owners, shares = folds.pieces
        pieces = slice(*np.searchsorted(owners, [start, start + len(block.y)]))
        return replace(block.take(owners[pieces] - start), weights=shares[pieces], folds=folds.of_row[pieces])

    return folds, 0 if labels is None else int((np.bincount(labels, draws) == 1).sum()), folded
