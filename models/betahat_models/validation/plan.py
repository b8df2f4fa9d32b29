"""How a fit is to be validated, given its options and the size of its data."""

from dataclasses import dataclass, replace

import numpy as np

from betahat_models.arrays import Integers
from betahat_models.errors import DataError, Notice, counted
from betahat_models.estimation.spec import Spec
from betahat_models.features.columns import read_groups, read_times
from betahat_models.features.training import Rows, Training
from betahat_models.tables import Table
from betahat_models.validation.folds import NEVER, Folds, split, split_counts
from betahat_models.weighted import draws_of

_FOLDS = 5
_COSTLY_PARAMETERS = 2_000
_COSTLY_PRODUCTS = 1e8
"""With more parameters than the first, and more rows × parameters than this, five folds take too long."""


@dataclass(frozen=True)
class Plan:
    folds: Folds
    """It has none where no row can, or need, be held out."""
    reported: bool
    """False where there are no folds, or they serve only to choose the penalty."""
    costly: bool
    groups: Integers | None

    def folded(self, rows: Rows) -> Rows:
        """The rows, or their pieces, each with its fold."""
        if self.folds.pieces is not None:
            rows = replace(rows.take(self.folds.pieces[0]), weights=self.folds.pieces[1])
        return replace(rows, folds=self.folds.of_row)


def plan_validation(table: Table, training: Training, spec: Spec, notices: list[Notice]) -> Plan:
    options, rows = spec.options, training.rows
    count, holdout = options.folds or _FOLDS, options.holdout
    groups = None if options.groups is None else read_groups(table, options.groups, "groups")[1][training.used]
    times = None if options.time is None else read_times(table, options.time)[training.used]
    wanted = options.folds != 0 or holdout is not None
    parameters = len(spec.schema.features) * (options.hidden_units or spec.scores)
    costly = parameters > _COSTLY_PARAMETERS and parameters * len(rows.y) > _COSTLY_PRODUCTS
    if not wanted and options.strength is not None and options.splines != "auto":
        return Plan(Folds("cross_validation", np.full(len(rows.y), NEVER, dtype=np.int16)), False, costly, groups)
    if costly and not options.folds and holdout is None:
        holdout = 1 / _FOLDS
        message = "this fit is large, so one holdout of 20% stands in for five folds; folds=5 asks for them all"
        notices.append(Notice("validation_reduced", message))
    labels = rows.y.argmax(axis=1) if spec.outcome.classes else None
    # Soft targets may all lean the same way, and still have both classes in every row.
    labels = None if labels is None or labels.min() == labels.max() else labels
    if groups is None and times is None:
        folds = split_counts(
            labels, rows.weights, count, holdout, options.seed, len(spec.schema.features) + spec.scores
        )
    else:
        folds = split(labels, len(rows.y), count, holdout, options.seed, groups, times)
    made = len(folds.numbers)
    if not made and (options.calibrate != "none" or groups is not None or times is not None or options.holdout):
        detail = (
            "no rows can be held out as asked and leave enough to train on: there are too few rows, groups or times"
        )
        raise DataError("too_few_rows", detail)
    if wanted and holdout is None and 0 < made < count:
        message = f"only {counted(made, 'fold')} of {count} could be made: a class is rare, or rows or groups are few"
        notices.append(Notice("validation_reduced", message))
    if labels is not None and made and (lone := int((np.bincount(labels, draws_of(rows.weights)) == 1).sum())):
        message = f"the only row of a class cannot be validated, and there are {lone} such; merge rare classes"
        notices.append(Notice("validation_reduced", message))
    return Plan(folds, wanted and made > 0, costly, groups)
