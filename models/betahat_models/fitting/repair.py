"""Fitting a calibrator to held-out predictions, and judging it on rows that it has not seen."""

from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import Calibrator, cross_fitted
from betahat_models.calibration.ece import Bins, Events
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, Notice
from betahat_models.fitting.folds import Folds, split, split_counts
from betahat_models.options.scoring import Kind
from betahat_models.schema.outcome import Outcome

_FEWEST_ROWS = 10


def check_enough(sample: Sample) -> None:
    if sample.draws.sum() < _FEWEST_ROWS or np.count_nonzero(sample.base_rates) < 2:
        detail = f"a calibrator needs at least {_FEWEST_ROWS} labelled rows that the model has not seen, of two classes"
        raise DataError("too_few_rows", detail)


def inner_folds(sample: Sample, count: int, seed: int, groups: Integers | None) -> Folds:
    """Make the folds in which to judge a calibrator. Each row is in one, even where a class is too rare for that."""
    check_enough(sample)
    for labels in (sample.y.argmax(axis=1), None):
        if groups is None:
            folds = split_counts(labels, sample.draws, count, None, seed, len(sample.classes))
        else:
            folds = split(labels, len(sample.y), count, None, seed, groups)
        if len(folds.numbers) > 1:
            return folds
    raise DataError("too_few_rows", "there are too few groups to judge a calibrator out of sample")


def judge(
    raw: Sample,
    before: Sample,
    calibrator: Calibrator,
    folds: Integers,
    outcome: Outcome,
    source: str,
    notices: list[Notice],
) -> tuple[Floats | None, Sample, dict[str, Any] | None]:
    """Give a calibrator's logits out of sample, the rows under them, and its description, if it changes anything.

    `raw` is what it takes, and `before` what was served without it.
    """
    if not calibrator.changes:
        return None, raw, None
    logits = cross_fitted(raw, calibrator, folds)
    after = raw.with_logits(logits)
    if calibrator.prevalence is not None:
        before = before.reweighted(calibrator.prevalence)
        after = after.reweighted(calibrator.prevalence)
    return logits, after, calibrator.describe(outcome) | compare(before, after, source, notices)


def compare(before: Sample, after: Sample, source: str, notices: list[Notice]) -> dict[str, Any]:
    """Score the rows before and after a repair, and warn if they are no better."""
    old, new = _scores(before, source), _scores(after, source)
    if not new["log_loss"] < old["log_loss"] * (1 - 1e-3):
        message = (
            f"the repair did not help: held-out log loss went from {old['log_loss']:.4g} to {new['log_loss']:.4g}, "
            f"and the ECE from {old['ece']:.3f} to {new['ece']:.3f}; the probabilities are as good without it"
        )
        notices.append(Notice("repair_did_not_help", message))
    return {"before": old, "after": new}


def _scores(sample: Sample, source: str) -> dict[str, Any]:
    kind: Kind = "top_label" if sample.positive is None else "positive_class"
    bins = Bins.of(sample, Events.of(sample, kind, sample.positive), 10, "width")
    return {
        "ece": bins.ece,
        "ece_interval": bins.ece_interval(sample.effective_rows),
        "kind": kind,
        "source": source,
        "row_count": sample.row_count,
        "log_loss": sample.log_loss(),
        "brier": sample.brier(),
    }
