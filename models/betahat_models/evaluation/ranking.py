"""How well scores put rows in order: the AUC, KS, lift, the decision curve, Gini's index and Harrell's concordance."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, ratio

_THRESHOLDS = np.array([1, 2, 5, 10, 20, 30, 40, *range(50, 1000, 50)]) / 1000
_ON_THRESHOLD = 1e-12
"""In log odds: a probability that equals a threshold, and so is not above it, may have moved this far by rounding."""
_TENTHS = np.arange(11) / 10


class Ranked(NamedTuple):
    """Rows in the order of their scores. Sorting them is most of what any figure here costs."""

    scores: Floats
    """The distinct ones, rising."""
    hits: Floats
    """The weight of the events at each."""
    misses: Floats
    """The weight of the other rows at each."""
    events: Mask
    ranks: Integers
    """Of each row, among the `scores`."""

    @staticmethod
    def of(scores: Floats, events: Mask, weights: Floats) -> "Ranked":
        distinct, ranks = np.unique(scores, return_inverse=True)
        hits = np.bincount(ranks, weights * events)
        misses = np.bincount(ranks, weights * ~events)
        return Ranked(distinct, hits, misses, events, ranks)

    def measures(self, with_tables: bool) -> tuple[float, float, Floats, dict[str, Any]]:
        """Give the AUC, the average precision, each row's influence on the AUC, and any tables. Ties count one half."""
        hits, misses = self.hits[::-1], self.misses[::-1]
        found = np.cumsum(hits)
        false = np.cumsum(misses)
        flagged = found + false
        beaten = 1 - (false - misses / 2) / false[-1]
        beating = (found - hits / 2) / found[-1]
        area = float(hits @ beaten / found[-1])
        of_events = (beaten[::-1] - area) / found[-1]
        of_others = (beating[::-1] - area) / false[-1]
        influence = np.where(self.events, of_events[self.ranks], of_others[self.ranks])
        precision = float(hits @ (found / flagged) / found[-1])
        if not with_tables:
            return area, precision, influence, {}
        tables = {
            "gini": 2 * area - 1,
            "ks": np.abs(found / found[-1] - false / false[-1]).max(),
            "lift": _lift(found, flagged),
            "decision_curve": _decision_curve(self.scores, found, false),
        }
        return area, precision, influence, tables


def _lift(found: Floats, flagged: Floats) -> list[dict[str, Any]]:
    """Tabulate each tenth of the rows, from the highest scores. Rows that tie across an edge are shared out."""
    edges = _TENTHS[1:] * flagged[-1]
    captured = np.interp(edges, flagged, found) * np.minimum(edges / flagged[0], 1) / found[-1]
    lifts = 10 * np.diff(captured, prepend=0)
    base_rate = float(found[-1] / flagged[-1])
    return [
        {
            "tenth": tenth,
            "rate": lift * base_rate,
            "lift": lift,
            "cumulative_lift": 10 * share / tenth,
            "captured": share,
        }
        for tenth, (lift, share) in enumerate(zip(lifts.tolist(), captured.tolist(), strict=True), 1)
    ]


def net_benefit(hits: Floats | float, false: Floats | float, thresholds: Floats) -> Floats:
    """Weigh the shares of all rows that are flagged rightly and wrongly, at the odds of each threshold."""
    return np.asarray(hits - false * thresholds / (1 - thresholds))


def _decision_curve(log_odds: Floats, found: Floats, false: Floats) -> list[dict[str, float]]:
    above = len(log_odds) - np.searchsorted(log_odds, np.log(_THRESHOLDS / (1 - _THRESHOLDS)) + _ON_THRESHOLD)
    total = found[-1] + false[-1]
    of_model = net_benefit(found[above - 1] * (above > 0), false[above - 1] * (above > 0), _THRESHOLDS) / total
    of_all = net_benefit(found[-1], false[-1], _THRESHOLDS) / total
    return [
        {"threshold": threshold, "net_benefit": benefit, "treat_all": treat_all}
        for threshold, benefit, treat_all in np.column_stack([_THRESHOLDS, of_model, of_all]).tolist()
    ]


_MOST_CELLS = 2**14
_ALIKE = 2.0**-36
"""Logarithms of rates that are closer than this differ only by the rounding of an offset."""


@dataclass(frozen=True)
class Lorenz:
    """The exposure and the true total at each predicted rate. Those of two sets of rows add up to that of both."""

    cells: Floats
    """The distinct logarithms of the rates, rising, in whole multiples of `step`."""
    step: float
    exposures: Floats
    totals: Floats

    @staticmethod
    def of(scores: Floats, offset: Floats | None, y: Floats, weights: Floats) -> "Lorenz":
        """Tally rows (n, 1) under the log link, where an offset is the logarithm of an exposure."""
        exposures = weights if offset is None else weights * np.exp(offset[:, 0])
        return Lorenz(rate_ranks(scores, offset), _ALIKE, exposures, weights * y[:, 0])._settled()

    def __add__(self, other: "Lorenz") -> "Lorenz":
        step = max(self.step, other.step)
        runs = [(each.cells // (step / each.step), each.exposures, each.totals) for each in (self, other)]
        cells, exposures, totals = map(np.concatenate, zip(*runs, strict=True))
        return Lorenz(cells, step, exposures, totals)._settled()

    def _settled(self) -> "Lorenz":
        """Sum within cells. Many rows get wider ones, which need no sort and bound the memory."""
        cells, factor = self.cells, 1.0
        if len(cells) <= 2 * _MOST_CELLS:
            distinct, members = np.unique(cells, return_inverse=True)
        else:
            factor = 2.0 ** math.ceil(math.log2(max(np.ptp(cells) / _MOST_CELLS, 1)))
            cells = np.floor(cells / factor)
            members = (cells - cells.min()).astype(np.intp)
            distinct = np.arange(cells.min(), cells.max() + 1)
        exposures, totals = (np.bincount(members, each) for each in (self.exposures, self.totals))
        return Lorenz(distinct, self.step * factor, exposures, totals)

    def tenths(self, ranks: Floats) -> Integers:
        """Number the tenth of the exposure that each of its own rows lies in, by their `rate_ranks`.

        A cell is never split, and a tenth that is left with no rows gets no number.
        """
        middles = (np.cumsum(self.exposures) - self.exposures / 2) / self.exposures.sum()
        of_cells = np.minimum(10 * middles, 9).astype(np.intp)
        firsts = np.append(self.cells, np.inf)[np.searchsorted(of_cells, np.arange(1, 10))]
        tenths = np.searchsorted(firsts * (self.step / _ALIKE), ranks, side="right")
        return np.asarray(np.cumsum(np.bincount(tenths) > 0)[tenths] - 1)

    @property
    def gini(self) -> float:
        """Twice the area between the diagonal and the curve of the total's share against the exposure's."""
        area = self.exposures @ (np.cumsum(self.totals) - self.totals / 2)
        return float(1 - 2 * ratio(area, self.exposures.sum() * self.totals.sum()))


def rate_ranks(scores: Floats, offset: Floats | None) -> Floats:
    """Give whole numbers in the order of the predicted rates, which are equal where those are."""
    log_rates = (scores if offset is None else scores - offset)[:, 0]
    return np.asarray(np.round(log_rates.clip(-1e3, 1e3) / _ALIKE))


def concordance(risks: Floats, times: Floats, events: Mask, weights: Floats) -> float:
    """Find Harrell's C: the share of comparable pairs in which the row whose event came first has the higher risk.

    As in R's `concordance`, equal risks count one half, two events at one time are no pair, a row that is censored at
    an event's time outlasts it, and a pair has the product of its weights. With no pair it is NaN.
    """
    keys, ranks = _orders(risks, times, events)
    failing = weights * events
    pairs = weights @ _below(failing, keys)
    return float(weights @ _outranked_by(failing, keys, ranks) / pairs) if pairs else math.nan


def concordance_influences(risks: Floats, times: Floats, events: Mask, weights: Floats) -> tuple[float, Floats]:
    """Give `concordance`, and how far each row moves it: the infinitesimal jackknife, as in R."""
    keys, ranks = _orders(risks, times, events)
    failing = weights * events
    backwards = keys.max() - keys
    # A row is the later one of some pairs and, if it has an event, the earlier one of others.
    pairs = _below(failing, keys) + events * _below(weights, backwards)
    concordant = _outranked_by(failing, keys, ranks) + events * _outranked_by(weights, backwards, ranks.max() - ranks)
    if not (total := weights @ pairs):
        return math.nan, np.full(len(weights), np.nan)
    share = float(weights @ concordant / total)
    return share, 2 * weights * (concordant - share * pairs) / total


def _orders(risks: Floats, times: Floats, events: Mask) -> tuple[Integers, Integers]:
    """Give keys, by which a row outlasts just those events that have a lower one, and the ranks of the risks."""
    keys = np.searchsorted(np.unique(times[events]), times, side="right") - events
    return keys, np.unique(risks, return_inverse=True)[1]


def _below(values: Floats, keys: Integers) -> Floats:
    """For each row, sum the values of those with a lower key."""
    return np.asarray(np.append(0.0, np.cumsum(np.bincount(keys, values)))[keys])


def _outranked_by(values: Floats, keys: Integers, ranks: Integers) -> Floats:
    """For each row, sum the values of those with a lower key and a higher rank. An equal rank counts one half."""
    top = int(keys.max())
    cells = (ranks.max() - ranks) * (top + 1) + keys
    rows = np.argsort(cells)
    keys, values = keys[rows], values[rows]
    sums = (_sums_before(values, cells[rows]) - _sums_before(values, ranks[rows])) / 2
    # Two keys first differ in one bit. Each stable split keeps the rows that share the higher bits together, by rank.
    for bit in reversed(range(top.bit_length())):
        is_later = (keys >> bit) & 1 == 1
        sums += is_later * _sums_before(values * ~is_later, keys >> (bit + 1))
        order = np.argsort(is_later, kind="stable")
        keys, values, rows, sums = keys[order], values[order], rows[order], sums[order]
    return np.bincount(rows, sums)


def _sums_before(values: Floats, runs: Integers) -> Floats:
    """Sum the values, none negative, that come before each one in its run of equal `runs`."""
    before = np.append(0.0, np.cumsum(values[:-1]))
    is_first = np.append(True, runs[1:] != runs[:-1])
    return np.asarray(before - np.maximum.accumulate(before * is_first))
