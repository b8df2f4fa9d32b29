"""Comparing versions on the outcomes of the predictions that all of them recorded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import MemoryDataset
from betahat_models.core.errors import DataError, Notice
from betahat_models.core.statistics import Weighting
from betahat_models.evaluation.comparison import comparison
from betahat_models.evaluation.paired import Lineup, Overview, Paired
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.completeness import judge, ways_out
from betahat_models.monitoring.hazard_rule import evenly_followed
from betahat_models.monitoring.history import History, shown_time
from betahat_models.monitoring.records import to_logits, to_true_values
from betahat_models.monitoring.report import window_spans
from betahat_models.monitoring.rules import Judgement
from betahat_models.options import CompareOptions
from betahat_models.tables import Cell

_PLAUSIBLE = 1.0
"""Standard errors. The verdict must still be clear at each end, so a wider range would count its doubt twice."""


def compare_outcomes(
    models: Sequence[tuple[str, ModelState]],
    histories: Sequence[History],
    options: CompareOptions,
    notices: Sequence[Notice] = (),
) -> dict[str, Any]:
    """Compare named models on their records, which are row for row of the same ids."""
    lineup = Lineup.of(models, options)
    asked: Any = lineup.models
    histories = [
        history.as_asked(state, event) for history, (_, state), event in zip(histories, models, asked, strict=True)
    ]
    labelled = [evenly_followed(state, history).labelled for state, history in zip(asked, histories, strict=True)]
    first = labelled[0]
    if not len(first):
        names = " and ".join(lineup.names)
        detail = (
            f"no prediction that {names} all recorded has an outcome; make one the shadow of the other, predict with "
            "record=true, and then POST /outcomes"
        )
        raise DataError("too_few_rows", detail)
    if lineup.outcome.classes:
        y, trials = to_true_values(asked[0], first.outcomes)
        scores = [to_logits(history.scores) for history in labelled]
    else:
        y, trials = first.outcomes[:, None], np.ones(len(first))
        scores = [history.scores[:, :1] for history in labelled]
    weighting = first.weighting_of(asked[0])
    weights = first.weights * trials
    starts = np.zeros(len(first), int) if options.window is None else window_spans(first.times, options.window)[0]
    rows = Paired(
        np.arange(len(first)), starts, None, y[:, lineup.columns[0]], weights, weighting.draws(weights),
        lineup.predictions(scores),
    )  # fmt: skip
    windows: dict[int, tuple[Cell | None, int]] = {}
    if options.window is not None and options.windows:
        keys, counts = (each[-options.windows :].tolist() for each in np.unique(starts, return_counts=True))
        windows = {key: (shown_time(key), count) for key, count in zip(keys, counts, strict=True)}
    unknown: list[bool | None] = [None] * len(models)
    source = Overview(len(first), weighting, windows, np.ones(1, int), not np.any(y % 1), unknown, [*notices])
    doubt = _doubt(lineup, asked, histories)
    report = comparison(lineup, MemoryDataset([rows]), source, options, source.count, doubt)
    if report["better"] is None or len(lineup.outcome.classes) != 2 or lineup.outcome.family.is_censored:
        return report
    # Arrival that is too slightly uneven for a monitor to see can still decide between two close models.
    weighted = replace(source, weighting=Weighting("sampling"), subgroups={})
    for weights in _plausible_weights(lineup, histories):
        otherwise = comparison(lineup, MemoryDataset([rows._replace(weights=weights)]), weighted, options, source.count)
        if otherwise["better"] != report["better"]:
            doubt = _in_words(asked[0], histories[0], judge(asked[0], lineup.adjust, histories[0]))
            return comparison(lineup, MemoryDataset([rows]), source, options, source.count, doubt)
    return report


def _plausible_weights(lineup: Lineup, histories: Sequence[History]) -> list[Floats]:
    """Weigh the labelled rows of two classes for a low, and for a high, share of events among the unlabelled ones.

    If arrival depends on the class alone, the unlabelled rows' mean probability lies between those of the labelled
    classes in that proportion, whether or not any model is calibrated. A sender's own weights are taken on trust.
    """
    history = histories[0]
    labelled = history.labelled
    is_missing = (
        np.isnan(history.outcomes) & (labelled.times[0] <= history.times) & (history.times <= labelled.times[-1])
    )
    if not is_missing.any() or labelled.is_weighted or not labelled.can_pool or not np.ptp(labelled.outcomes):
        return []
    risks = np.exp(lineup.predictions([to_logits(each.scores) for each in histories])[:, :, 1]).mean(axis=1)
    sets = [risks[history.outcomes == 0], risks[history.outcomes == 1], risks[is_missing]]
    low, high, missing = (each.mean() for each in sets)
    shares = np.array([0.0, 1.0])
    if high != low:
        share = np.clip((missing - low) / (high - low), 0, 1)
        variance = np.array([1 - share, share, 1]) ** 2 @ [risks.var() / len(each) for each in sets]
        shares = np.clip(share + np.array([-1, 1]) * _PLAUSIBLE * np.sqrt(variance) / abs(high - low), 0, 1)
    others, events, unknown = map(len, sets)
    return [
        np.where(labelled.outcomes == 1, 1 + share * unknown / events, 1 + (1 - share) * unknown / others)
        for share in shares
    ]


def _doubt(lineup: Lineup, states: Sequence[ModelState], histories: Sequence[History]) -> str | None:
    """Say why the outcomes that are in may not stand for the rest, if any model's monitor would.

    If events arrive sooner, a model that overrates them looks sound, and only the one that is right shows the fault.
    """
    for state, history in zip(states, histories, strict=True):
        judgement = judge(state, lineup.adjust, history)
        if judgement.doubted is not None or judgement.until is not None:
            return _in_words(state, history, judgement)
    return None


def _in_words(state: ModelState, history: History, judgement: Judgement) -> str:
    return (
        f"{len(history.labelled):,} of {len(history):,} predictions have one, and some kinds of outcome may have "
        f"arrived sooner than others, which would favour the wrong model; {ways_out(state, judgement)}"
    )
