"""Exact quantiles of rows that stream, in bounded memory.

Each pass weighs what lies below a bracket and draws a sample from inside it, which gives a bracket about
fifty times narrower. Once the sample is all that is inside, it holds the answer. A billion rows take four passes.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.core.weights import ROUNDING

Values: TypeAlias = Dataset[tuple[Floats, Floats]]
"""Columns (n, c) with NaN in gaps, and weights (n,)."""

_MOST_DRAWN = 40_000
_MOST_DRAWN_IN_ALL = 1_000_000
_FEWEST_DRAWN = 2_000
_DEVIATIONS = 4


class _Bracket(NamedTuple):
    column: int
    low: float = -np.inf
    high: float = np.inf


class _Seen(NamedTuple):
    reached: Floats
    """The weight under the low end, up to it, under the high end, and up to that."""
    inside: int
    """How many values are strictly so."""
    drawn: Floats
    """(3, m): some of those, their weights, and the random numbers by which they were drawn."""


def streamed_quantiles(values: Values, levels: Sequence[float]) -> Floats:
    """(columns, levels), as `weighted.quantiles` gives them. A column with no values has NaN."""
    totals = values.reduce(lambda block: block[1] @ ~np.isnan(block[0]))
    shares = np.add.outer(levels, [-ROUNDING, ROUNDING]).clip(ROUNDING, 1 - ROUNDING).ravel()
    present = np.flatnonzero(totals).tolist()
    found = np.full((len(totals), len(levels)), np.nan)
    ends = select(values, [(column, share * totals[column]) for column in present for share in shares])
    found[present] = np.reshape(ends, (len(present), len(levels), 2)).sum(axis=2) / 2
    return found


def select(values: Values, wanted: Sequence[tuple[int, float]]) -> list[float]:
    """For each column and weight, the least value up to which the column has that much weight."""
    found: dict[int, float] = {}
    # Each answer lies strictly inside its first bracket, and probably inside its second.
    searches = {place: (_Bracket(column), _Bracket(column)) for place, (column, _) in enumerate(wanted)}
    while searches:
        seen = _look(values, list({tried for _, tried in searches.values()}))
        for place, (known, tried) in list(searches.items()):
            step = _narrowed(known, tried, seen[tried], wanted[place][1])
            if isinstance(step, tuple):
                searches[place] = step
            else:
                found[place] = step
                del searches[place]
    return [found[place] for place in range(len(wanted))]


def _narrowed(known: _Bracket, tried: _Bracket, seen: _Seen, weight: float) -> float | tuple[_Bracket, _Bracket]:
    side = int(np.searchsorted(seen.reached, weight))
    if side in (1, 3):
        return tried.low if side == 1 else tried.high
    if side != 2:
        missed = known._replace(high=tried.low) if side == 0 else known._replace(low=tried.high)
        if missed.low < missed.high:
            return missed, missed
        return missed.low  # Only the rounding of the sums can point past an end that is known.
    values, weights, _ = seen.drawn[:, np.argsort(seen.drawn[0])]
    reached, share = np.cumsum(weights), (weight - seen.reached[1]) / (seen.reached[2] - seen.reached[1])

    def at(level: float) -> float:
        return float(values[min(int(np.searchsorted(reached, level * reached[-1])), len(values) - 1)])

    if len(values) == seen.inside:
        return at(share)
    reach = min(_DEVIATIONS / 2 * np.linalg.norm(weights) / reached[-1], 0.25)
    return tried, tried._replace(low=at(share - reach), high=at(share + reach))


def _look(values: Values, brackets: list[_Bracket]) -> dict[_Bracket, _Seen]:
    most = max(min(_MOST_DRAWN, _MOST_DRAWN_IN_ALL // len(brackets)), _FEWEST_DRAWN)

    def block_look(block: tuple[Floats, Floats]) -> list[_Seen]:
        # The answer is exact whatever is drawn, so the draws need no seed.
        (columns, weights), random, found = block, np.random.default_rng(), []
        for column, low, high in brackets:
            own = columns[:, column]
            reached = np.array([weights @ side for side in (own < low, own <= low, own < high, own <= high)])
            rows = np.flatnonzero((own > low) & (own < high) & (weights > 0))
            drawn = np.array([own[rows], weights[rows], random.random(len(rows))])
            found.append(_Seen(reached, len(rows), drawn))
        return found

    def combine(left: list[_Seen], right: list[_Seen]) -> list[_Seen]:
        return [
            _Seen(a.reached + b.reached, a.inside + b.inside, _fewest(np.hstack([a.drawn, b.drawn]), most))
            for a, b in zip(left, right, strict=True)
        ]

    seen = values.reduce(block_look, combine)
    return {
        bracket: own._replace(reached=np.maximum.accumulate(own.reached))
        for bracket, own in zip(brackets, seen, strict=True)
    }


def _fewest(drawn: Floats, most: int) -> Floats:
    """Those with the least random numbers, which are a uniform sample of all that were ever drawn."""
    return drawn if drawn.shape[1] <= most else drawn.take(np.argpartition(drawn[2], most)[:most], axis=1)
