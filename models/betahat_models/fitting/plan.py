"""How a fit is to be validated, given its options and the size of its data."""

from dataclasses import dataclass, replace

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, collect
from betahat_models.core.errors import DataError, Notice, counted
from betahat_models.fitting.copies import with_copies_grouped
from betahat_models.fitting.folds import Folds, Scheme, split, split_counts
from betahat_models.fitting.large_folds import MOST_SHUFFLED_ROWS, Keys, Rule, large_split
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows

_FOLDS = 5
_COSTLY_PARAMETERS = 2_000
_COSTLY_PRODUCTS = 1e8
"""With more parameters than the first, and more rows × parameters than this, five folds take too long."""


@dataclass(frozen=True)
class Plan:
    folds: Scheme
    """It has none where no row can, or need, be held out."""
    reported: bool
    """False where there are no folds, or they serve only to choose the penalty."""
    costly: bool
    rule: Rule | None = None
    """Gives a row its fold, where the rows are many or are copies of each other."""

    @property
    def pieces(self) -> tuple[Integers, Floats] | None:
        return self.folds.pieces if isinstance(self.folds, Folds) else None

    def folded(self, rows: Rows, keys: Keys, start: int) -> Rows:
        """A run of the rows, the first of which is number `start`: each with its fold, or else their pieces."""
        if not isinstance(self.folds, Folds):
            return rows if self.rule is None else replace(rows, folds=self.rule.folds_of(keys))
        if self.pieces is None:
            return replace(rows, folds=self.folds.of_row[start : start + len(rows.y)])
        own = slice(*np.searchsorted(self.pieces[0], [start, start + len(rows.y)]))
        return replace(
            rows.take(self.pieces[0][own] - start), weights=self.pieces[1][own], folds=self.folds.of_row[own]
        )


def keys_of(y: Floats, weights: Floats, groups: Integers | None, times: Floats | None = None, run: int = 0) -> Keys:
    strata = y.argmax(axis=1) if y.shape[1] > 1 else np.zeros(len(y))
    return Keys(run, strata.astype(np.min_scalar_type(-y.shape[1])), weights, groups, times)


def wants_folds(spec: Spec) -> bool:
    options = spec.options
    return options.folds != 0 or options.holdout is not None or options.strength is None or options.chooses_terms


def plan_for_copies(
    spec: Spec, rows: Dataset[Rows], row_count: int, notices: list[Notice]
) -> tuple[Plan, Dataset[Rows]] | None:
    """A plan that keeps each row with its copies, and the rows with their folds. None where no such plan is needed."""
    options = spec.options
    if (
        not wants_folds(spec)
        or spec.weighting.kind == "counts"
        or options.groups is not None
        or options.time is not None
    ):
        return None
    if (grouped := with_copies_grouped(rows, row_count, len(spec.schema.features), notices)) is None:
        return None
    plan = plan_validation(spec, grouped.map(_own_keys), row_count, notices, copies=True)
    return plan, grouped.map(lambda block: plan.folded(block, _own_keys(block), 0)).cached()


def _own_keys(rows: Rows) -> Keys:
    return keys_of(rows.y, rows.weights, rows.groups)


def plan_validation(
    spec: Spec, runs: Dataset[Keys], row_count: int, notices: list[Notice], copies: bool = False
) -> Plan:
    options = spec.options
    count, holdout = options.folds or _FOLDS, options.holdout
    wanted, grouped, ordered = (
        options.folds != 0 or holdout is not None,
        options.groups is not None or copies,
        options.time is not None,
    )
    parameters = len(spec.schema.features) * (options.hidden_units or spec.scores)
    costly = parameters > _COSTLY_PARAMETERS and parameters * row_count > _COSTLY_PRODUCTS
    if not wants_folds(spec):
        if grouped or ordered:
            runs.reduce(lambda keys: 0)  # Their columns must be sound all the same.
        return Plan(Scheme(), False, costly)
    if costly and not options.folds and holdout is None:
        holdout = 1 / _FOLDS
        message = "this fit is large, so one holdout of 20% stands in for five folds; folds=5 asks for them all"
        notices.append(Notice("validation_reduced", message))
    if row_count > MOST_SHUFFLED_ROWS or copies:
        classes = len(spec.outcome.classes) or 1
        folds, rule = large_split(runs, classes, count, holdout, options.seed, grouped, ordered)
        plan, lone = Plan(folds, wanted and bool(folds.numbers), costly, rule=rule), int((rule.before[-1] == 1).sum())
    else:
        keys = _joined(collect(runs, lambda keys: keys))
        folds, lone = _shuffled(spec, keys, count, holdout)
        plan = Plan(folds, wanted and bool(folds.numbers), costly)
    made = len(folds.numbers)
    if not made and (options.calibrate != "none" or grouped or ordered or options.holdout):
        detail = (
            "no rows can be held out as asked and leave enough to train on: there are too few rows, groups or times"
        )
        raise DataError("too_few_rows", detail)
    if wanted and holdout is None and 0 < made < count:
        message = f"only {counted(made, 'fold')} of {count} could be made: a class is rare, or rows or groups are few"
        notices.append(Notice("validation_reduced", message))
    if made and lone:
        message = f"the only row of a class cannot be validated, and there are {lone} such; merge rare classes"
        notices.append(Notice("validation_reduced", message))
    return plan


def _joined(runs: list[Keys]) -> Keys:
    if len(runs) == 1:
        return runs[0]
    _, strata, weights, groups, times = zip(*runs, strict=True)
    optional = (None if own[0] is None else np.concatenate(own) for own in (groups, times))
    return Keys(0, np.concatenate(strata), np.concatenate(weights), *optional)


def _shuffled(spec: Spec, keys: Keys, count: int, holdout: float | None) -> tuple[Folds, int]:
    """With the number of classes that have just one row."""
    # Soft targets may all lean the same way, and still have both classes in every row.
    labels, seed = None if keys.strata.min() == keys.strata.max() else keys.strata.astype(int), spec.options.seed
    draws = spec.weighting.draws(keys.weights)
    if keys.groups is None and keys.times is None:
        folds = split_counts(labels, draws, count, holdout, seed, len(spec.schema.features) + spec.scores)
    else:
        folds = split(labels, len(keys.weights), count, holdout, seed, keys.groups, keys.times)
    return folds, 0 if labels is None else int((np.bincount(labels, draws) == 1).sum())
