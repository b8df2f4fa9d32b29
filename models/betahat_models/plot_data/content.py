"""The totals that a model keeps for its plots, and the artifact's summaries.json, which has their fields' names."""

import json
import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.container import (
    any_failure_as_damage,
    choice,
    distinct_indices,
    listed_array,
    number,
    parsed,
    require,
)
from betahat_models.model.predictor import SOURCES, ModelState
from betahat_models.schema.schema import Schema

FEWEST_ROWS = 3
"""No total is kept of fewer rows than this."""
SLOTS = 64
"""Cells are numbered as if every axis had this many bins. A feature's last is for its gaps, or its rarer levels."""
MOST_PROFILED = 40
MOST_PAIRED = 4
MOST_LEVELS = 20
MOST_CLASSES = 6
"""Of a feature's tally, which is as many as there are colours."""
MOST_RANKED = 100
MOST_PATHS = 12
CORRELATION_UNIT = 1e-4
BANDS = (0.1, 0.25, 0.75, 0.9)


@dataclass(frozen=True)
class Axis:
    """Bins of equal width. The two at the ends take in whatever lies beyond them."""

    start: float
    step: float
    count: int

    @property
    def edges(self) -> Floats:
        return self.start + self.step * np.arange(self.count + 1)

    def middles(self, bins: Integers) -> Floats:
        return self.start + self.step * (bins + 0.5)


@dataclass(frozen=True)
class Ranking:
    """One class against the rest: the weight of its `events`, and of the `others`, between rising thresholds."""

    place: int
    """The index of the class."""
    thresholds: Floats
    """(m,), in log odds. A row on a threshold is below it."""
    events: Floats
    others: Floats
    """Both are (m + 1,)."""
    axis: Axis
    """Of the log odds, for a histogram."""

    def above(self) -> tuple[Floats, Floats]:
        """The events and the others (m + 2,) above each threshold, from all of them to none."""
        events, others = (np.append(np.cumsum(weights[::-1])[::-1], 0.0) for weights in (self.events, self.others))
        return events, others

    def opposite(self) -> "Ranking":
        """The ranking of the other of two classes."""
        axis = Axis(-float(self.axis.edges[-1]), self.axis.step, self.axis.count)
        return Ranking(1 - self.place, -self.thresholds[::-1], self.others[::-1], self.events[::-1], axis)


@dataclass(frozen=True)
class Scores:
    """The rankings of the probabilities that this very version serves."""

    row_count: int
    rankings: tuple[Ranking, ...]
    """Of the positive class; of three or more, of the commonest."""


@dataclass(frozen=True)
class Tally:
    """Cells of rows, with the mean of what was true and of what was predicted: (cells, shown classes or 1)."""

    cells: Integers
    weights: Floats
    observed: Floats
    predicted: Floats | None
    """None once the version serves other probabilities."""
    unit: float = 1.0
    """The means are multiples of this. Whole numbers are far quicker to write than decimals."""

    def part(self, index: int, size: int) -> "Tally":
        """The cells from index × size on, numbered afresh, and with a `unit` of 1."""
        inside = self.cells // size == index
        predicted = None if self.predicted is None else self.predicted[inside] * self.unit
        return Tally(self.cells[inside] % size, self.weights[inside], self.observed[inside] * self.unit, predicted)


@dataclass(frozen=True)
class Profiles:
    """The most influential features, on the rows that the fit was judged on. Indices are those of the schema."""

    source: str
    row_count: int
    total: float
    """The rows' weight, with that of the cells that were too thin to keep."""
    classes: Integers
    """Those that the tallies are of: none, the positive one, or the commonest."""
    numbers: Integers
    axes: tuple[Axis, ...]
    texts: Integers
    levels: tuple[Integers, ...]
    singles: Tally
    """`SLOTS` cells for each of the numbers, and then for each of the texts."""
    coarse_axes: tuple[Axis, ...]
    """Of the first few numbers."""
    pairs: Tally
    """`SLOTS`² cells for each pair of those."""
    means: Floats
    correlations: Floats | None
    """Between the numbers: the upper triangle, row by row, in units of `CORRELATION_UNIT`."""

    def pair(self, first: int, second: int) -> Tally | None:
        """The tally of two numbers, if it was kept. They are indices among `numbers`, the lower first."""
        pairs = list(combinations(range(len(self.coarse_axes)), 2))
        return self.pairs.part(pairs.index((first, second)), SLOTS**2) if (first, second) in pairs else None


@dataclass(frozen=True)
class Residuals:
    """The family's Pearson residuals of the held-out rows."""

    row_count: int
    mean: float
    deviation: float
    groups: Floats
    """Of rows with like scores: the mean score, the mean residual, its standard error, and the `BANDS`."""
    axis: Axis
    shares: Floats
    quantiles: Floats
    """(m, 2): a standard normal quantile, and the residuals' own at the same level."""


@dataclass(frozen=True)
class Paths:
    """The first fold's largest coefficients at each penalty. A number's is for one standard deviation."""

    penalties: Floats
    terms: tuple[str, ...]
    scores: Integers
    """Which of the model's scores each belongs to."""
    coefficients: Floats
    """(terms, penalties)."""


@dataclass(frozen=True)
class Summaries:
    scores: Scores | None = None
    deviations: Floats | None = None
    """The standard deviation of each number feature."""
    profiles: Profiles | None = None
    residuals: Residuals | None = None
    paths: Paths | None = None


_BIN_WIDTHS = (1, 2, 3, 5, 10)
"""Whole multiples of a power of ten, so that data with few decimals puts as many possible values in each bin."""
_ON_EDGE = 1e-9
"""A value within this share of a bin from an edge is on it, but for rounding."""


def rounded(values: Floats) -> Floats:
    """Round to four significant digits."""
    decimals = 3 - np.floor(np.log10(np.maximum(np.abs(values), 1e-150)))
    # Only whole powers of ten are exact, and they keep the text of the result short.
    up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
    return np.asarray(np.rint(values * up / down) * down / up)


def bin_count(rows: float) -> int:
    return int(min(max(math.sqrt(rows), 3), 40))


def spans(ordered: Floats) -> list[tuple[float, float]]:
    """The range worth drawing of each sorted row, whose gaps are last. A few far values do not stretch it."""
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    few = np.minimum(FEWEST_ROWS - 1, last // 10)
    ranks = np.column_stack([0 * last, few, last // 100, last - last // 100, last - few, last])
    least, low, first, ninety_ninth, high, most = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1)).T
    margin = np.where(ninety_ninth > first, (ninety_ninth - first) / 4, np.inf)
    low, high = np.maximum(low, first - margin), np.minimum(high, ninety_ninth + margin)
    return list(zip(np.where(high > low, low, least).tolist(), np.where(high > low, high, most).tolist(), strict=True))


def axis_over(low: float, high: float, bins: int, whole: bool = False) -> Axis:
    """An axis of about that many bins, or fewer. Edges fall between `whole` numbers."""
    width = max((high - low) / bins, 1e-9 * abs(high), 1.0 if whole else 1e-100) if high > low else 1 + abs(high) / 100
    power = 10.0 ** math.floor(math.log10(width))
    step = _BIN_WIDTHS[bisect_left(_BIN_WIDTHS, width / power - _ON_EDGE)] * power
    start = math.floor(low / step + _ON_EDGE) * step - 0.5 * whole
    return Axis(start, step, min(math.floor((high - start) / step + _ON_EDGE) + 1, SLOTS - 1))


def bins_of(values: Floats, axes: list[Axis]) -> Integers:
    """The bin of each value, given a row of values for each axis. A gap is in the last of the `SLOTS`."""
    start, step, count = np.array([(axis.start, axis.step, axis.count) for axis in axes]).reshape(-1, 3).T[:, :, None]
    bins = values - (start - _ON_EDGE * step)
    bins /= step
    # `maximum` and `minimum` pass a gap on, and `fmin` then takes the number.
    np.minimum(np.maximum(bins, 0, out=bins), count - 1, out=bins)
    return np.asarray(np.fmin(bins, SLOTS - 1, out=bins).astype(np.intp))


_HUGE = 1e151
_MOST_POINTS = 1_000


def write_summaries(summaries: Summaries) -> bytes:
    return json.dumps(summaries, default=_plain, allow_nan=False, check_circular=False, separators=(",", ":")).encode()


def _plain(value: Any) -> Any:
    """Turn a part of the summaries into what JSON can hold.

    An array is one flat list, row after row. That, and whole numbers as such, take half the time to write.
    """
    if not isinstance(value, np.ndarray):
        return vars(value)
    flat = value.ravel()
    if flat.dtype.kind == "f" and len(flat) and flat[-1].is_integer():
        whole = flat.clip(-(2**53), 2**53).astype(np.int64)
        flat = whole if (whole == flat).all() else flat
    return flat.tolist()


def read_summaries(state: ModelState) -> Summaries:
    """Parse and check a model's summaries, as only plots and uploads need. If it has none, every part is None."""
    if state.summaries is None:
        return Summaries()
    with any_failure_as_damage("its summaries cannot be read"):
        entry = parsed(state.summaries)
        scorer = state.scorer
        count = len(state.outcome.classes)
        scores = _scores(entry["scores"], state) if count else None
        if scorer is None or entry["deviations"] is None:
            return Summaries(scores)
        schema = scorer.design.schema
        return Summaries(
            scores,
            _array(entry, "deviations", len(schema.numbers), low=0, high=1e101),
            _profiles(entry["profiles"], schema, state),
            None if count or entry["residuals"] is None else _residuals(entry["residuals"]),
            None if entry["paths"] is None else _paths(entry["paths"], len(scorer.coefficients)),
        )


def _about(name: str) -> str:
    return f"{name} of the summaries"


def _array(entry: dict[str, Any], name: str, *shape: int, low: float = -_HUGE, high: float = _HUGE) -> Floats:
    return listed_array(entry[name], _about(name), (math.prod(shape),), low, high).reshape(shape)


def _number(entry: dict[str, Any], name: str, low: float = -_HUGE, high: float = _HUGE) -> float:
    return float(number(entry[name], _about(name), low, high))


def _whole(entry: dict[str, Any], name: str, low: int, high: int) -> int:
    require(type(entry[name]) is int, _about(name))
    return int(number(entry[name], _about(name), low, high))


def _length(entry: dict[str, Any], name: str, least: int, most: int) -> int:
    require(type(entry[name]) is list and least <= len(entry[name]) <= most, _about(name))
    return len(entry[name])


def _table(entry: dict[str, Any], name: str, width: int) -> Floats:
    return _array(entry, name, _length(entry, name, width, _MOST_POINTS) // width, width)


def _axis(entry: dict[str, Any]) -> Axis:
    start = _number(entry, "start", -1e102, 1e102)
    return Axis(
        start, _number(entry, "step", max(1e-101, 1e-11 * abs(start)), 1e102), _whole(entry, "count", 1, SLOTS - 1)
    )


def _axes(entry: dict[str, Any], name: str, count: int) -> tuple[Axis, ...]:
    _length(entry, name, count, count)
    return tuple(map(_axis, entry[name]))


def _scores(entry: dict[str, Any], state: ModelState) -> Scores:
    count = len(state.outcome.classes)
    positive = state.outcome.positive
    _length(entry, "rankings", 1, MOST_RANKED)
    classes = distinct_indices([each["place"] for each in entry["rankings"]], _about("a class"), count, count).tolist()
    require(positive is None or classes == [positive], _about("the positive class"))
    return Scores(_whole(entry, "row_count", 1, 2**62), tuple(map(_ranking, entry["rankings"])))


def _ranking(entry: dict[str, Any]) -> Ranking:
    count = _length(entry, "thresholds", 0, _MOST_POINTS)
    thresholds = _array(entry, "thresholds", count, low=-1e7, high=1e7)
    events, others = (_array(entry, name, count + 1, low=0, high=1e50) for name in ("events", "others"))
    axis = _axis(entry["axis"])
    require(np.all(np.diff(thresholds) > 0) and np.abs(axis.edges).max() < 100, _about("a threshold"))
    require(events.sum() + others.sum() > 0, _about("the weight"))
    return Ranking(entry["place"], thresholds, events, others, axis)


def _tally(entry: dict[str, Any], size: int, classes: int) -> Tally:
    cells = distinct_indices(entry["cells"], _about("a cell"), size, size)
    unit = _number(entry, "unit", 1e-101, 1e101)
    bounds = {"low": 0.0, "high": (1 + 1e-9) / unit} if classes else {"low": -1e102 / unit, "high": 1e102 / unit}
    observed = _array(entry, "observed", len(cells), classes or 1, **bounds)
    predicted = None if entry["predicted"] is None else _array(entry, "predicted", *observed.shape, **bounds)
    return Tally(cells, _array(entry, "weights", len(cells), low=1e-150, high=1e50), observed, predicted, unit)


def _within(bins: Integers, counts: Any) -> None:
    require(np.all((bins < counts) | (bins == SLOTS - 1)), _about("a cell"))


def _profiles(entry: dict[str, Any], schema: Schema, state: ModelState) -> Profiles:
    count = len(state.outcome.classes)
    positive = state.outcome.positive
    classes = distinct_indices(entry["classes"], _about("a class"), count, MOST_CLASSES)
    shown = len(classes) == min(count, MOST_CLASSES) if positive is None else classes.tolist() == [positive]
    require(shown, _about("a class"))
    numbers, texts = (
        distinct_indices(entry[name], _about(name), len(features), MOST_PROFILED, rising=False)
        for name, features in (("numbers", schema.numbers), ("texts", schema.texts))
    )
    levels = tuple(
        distinct_indices(codes, _about("a level"), len(schema.texts[text].level_names), MOST_LEVELS, rising=False)
        for codes, text in zip(entry["levels"], texts, strict=True)
    )
    axes = _axes(entry, "axes", len(numbers))
    singles = _tally(entry["singles"], SLOTS * (len(numbers) + len(texts)), len(classes))
    _within(
        singles.cells % SLOTS, np.array([*(axis.count for axis in axes), *map(len, levels)])[singles.cells // SLOTS]
    )
    coarse = _axes(entry, "coarse_axes", min(len(numbers), MOST_PAIRED))
    pairs = _tally(entry["pairs"], SLOTS**2 * len(coarse) * (len(coarse) - 1) // 2, len(classes))
    triangle = len(numbers) * (len(numbers) - 1) // 2
    one = 1 / CORRELATION_UNIT
    return Profiles(
        choice(entry["source"], _about("the source"), SOURCES),
        _whole(entry, "row_count", 1, 2**62),
        _number(entry, "total", 1e-150, 1e50),
        classes,
        numbers,
        axes,
        texts,
        levels,
        singles,
        coarse,
        pairs,
        _array(entry, "means", len(numbers), low=-1e101, high=1e101),
        None if entry["correlations"] is None else _array(entry, "correlations", triangle, low=-one, high=one),
    )


def _residuals(entry: dict[str, Any]) -> Residuals:
    axis = _axis(entry["axis"])
    groups = _table(entry, "groups", 3 + len(BANDS))
    require(groups[:, 2].min() >= 0, _about("a standard error"))
    return Residuals(
        _whole(entry, "row_count", 1, 2**62),
        _number(entry, "mean"),
        _number(entry, "deviation", 0),
        groups,
        axis,
        _array(entry, "shares", axis.count, low=0, high=1),
        _table(entry, "quantiles", 2),
    )


def _paths(entry: dict[str, Any], score_count: int) -> Paths:
    count = _length(entry, "penalties", 2, _MOST_POINTS)
    terms = _length(entry, "terms", 1, MOST_PATHS)
    require(all(type(term) is str for term in entry["terms"]), _about("a term"))
    return Paths(
        _array(entry, "penalties", count, low=5e-324, high=1e300),
        tuple(entry["terms"]),
        _array(entry, "scores", terms, low=0, high=score_count - 1).astype(int),
        _array(entry, "coefficients", terms, count),
    )
