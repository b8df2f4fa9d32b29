"""Choosing the classes whose rankings a figure shows."""

import numpy as np

from betahat.plots.subject import Subject
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import OptionError, quote
from betahat_models.plot_data.content import MOST_RANKED, Ranking
from betahat_models.schema.outcome import class_place
from betahat_models.tables import Cell


def chosen(subject: Subject, wanted: Cell | None) -> list[Ranking]:
    """That of the class that is wanted, or else all. A class with no rows, or with every row, has no curve."""
    rankings, outcome = list(subject.scores.rankings), subject.state.outcome
    if wanted is not None:
        place = class_place(outcome.classes, wanted, "positive_class")
        if outcome.positive is not None and place != outcome.positive:
            rankings = [rankings[0].opposite()]
        if not (rankings := [each for each in rankings if each.place == place]):
            detail = f"curves are kept for the {MOST_RANKED} commonest classes, and {quote(wanted)} is not among them"
            raise OptionError("plot_not_applicable", detail)
    if not (rankings := [each for each in rankings if each.events.any() and each.others.any()]):
        detail = "it takes held-out rows both of the class and of the rest; fit again with more rows, or with folds"
        raise OptionError("plot_not_applicable", detail)
    return rankings


def base_rate(ranking: Ranking) -> float:
    return float(ranking.events.sum() / (ranking.events.sum() + ranking.others.sum()))


def rates(ranking: Ranking) -> tuple[Floats, Floats]:
    """The false and the true positive rates, from 0 to 1."""
    events, others = ranking.above()
    return others[::-1] / others[0], events[::-1] / events[0]


def area(ranking: Ranking) -> float:
    false, true = rates(ranking)
    return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)
