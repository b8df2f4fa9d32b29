"""Comparing versions on the outcomes of the predictions that all of them recorded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat_models.core.dataset import MemoryDataset
from betahat_models.core.errors import DataError, Notice
from betahat_models.evaluation.comparison import comparison
from betahat_models.evaluation.paired import Lineup, Overview, Paired
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.completeness import judge, ways_out
from betahat_models.monitoring.hazard_rule import evenly_followed
from betahat_models.monitoring.history import History, shown_time
from betahat_models.monitoring.records import to_logits, to_true_values
from betahat_models.monitoring.report import window_spans
from betahat_models.options import CompareOptions
from betahat_models.tables import Cell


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
    return comparison(lineup, MemoryDataset([rows]), source, options, source.count, _doubt(lineup, asked, histories))


def _doubt(lineup: Lineup, states: Sequence[ModelState], histories: Sequence[History]) -> str | None:
    """Say why the outcomes that are in may not stand for the rest, if any model's monitor would.

    If events arrive sooner, a model that overrates them looks sound, and only the one that is right shows the fault.
    """
    for state, history in zip(states, histories, strict=True):
        judgement = judge(state, lineup.adjust, history)
        if judgement.doubted is not None or judgement.until is not None:
            return (
                f"{len(history.labelled):,} of {len(history):,} predictions have one, and some kinds of outcome may "
                f"have arrived sooner than others, which would favour the wrong model; {ways_out(state, judgement)}"
            )
    return None
