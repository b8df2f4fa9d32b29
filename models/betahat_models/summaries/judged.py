"""A bounded sample of the rows on which a fit was judged, each with its prediction."""

from dataclasses import dataclass

import numpy as np

from betahat_models.arrays import Floats, Integers, take_rows
from betahat_models.features.columns import LARGEST
from betahat_models.objective.families import log_softmax
from betahat_models.options.scoring import AdjustOptions
from betahat_models.state import ModelState


@dataclass(frozen=True)
class Drawn:
    """`observed` and `predicted` are each class's share (n, K), or a regression's value as it was fitted (n, 1)."""

    places: Integers
    observed: Floats
    predicted: Floats
    weights: Floats
    """What each stands for, after the sampling and any correction for prevalence."""
    draws: Floats
    """How many rows each is."""

    @property
    def row_count(self) -> int:
        """A row that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.places)))


def drawn(state: ModelState, y: Floats, places: Integers, scores: Floats, weights: Floats, most: int) -> Drawn:
    """About `most` of the rows of `y` at `places`. Half of that is shared between the classes, for the rare ones."""
    y, draws, outcome = take_rows(y, places), state.held_out.weighting.draws(weights), state.outcome
    weights = state.population_weights(y, weights)
    if len(places) > most:
        labels = np.rint(y @ np.arange(y.shape[1])).astype(int)  # Far quicker than `argmax`, and 0 for a regression.
        sizes = np.maximum(np.bincount(labels), 1)
        chances = np.minimum(most / 2 * (1 / len(places) + 1 / (len(sizes) * sizes)), 1)[labels]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(places)) < chances)
        places, y, scores, draws = (take_rows(array, rows) for array in (places, y, scores, draws))
        weights = weights[rows] / chances[rows]
    if not outcome.classes:
        return Drawn(places, outcome.fitted_scale(y), np.nan_to_num(scores).clip(-LARGEST, LARGEST), weights, draws)
    logits = state.served(outcome.logits(scores), AdjustOptions())
    return Drawn(places, y, np.nan_to_num(np.exp(log_softmax(logits))), weights, draws)
