"""The member summaries.json. A model holds it as bytes, which are parsed and checked only to be drawn or uploaded."""

import json
import math
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.model.container import (
    SOURCES,
    any_failure_as_damage,
    choice,
    distinct_indices,
    listed_array,
    number,
    parsed,
    require,
)
from betahat_models.model.state import ModelState
from betahat_models.plot_data import content
from betahat_models.plot_data.content import SLOTS, Axis, Paths, Profiles, Ranking, Residuals, Scores, Summaries, Tally
from betahat_models.schema.features import Schema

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
    """Parse and check a model's summaries. Every part is None for a model that has none."""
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
    _length(entry, "rankings", 1, content.MOST_RANKED)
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
    classes = distinct_indices(entry["classes"], _about("a class"), count, content.MOST_CLASSES)
    shown = len(classes) == min(count, content.MOST_CLASSES) if positive is None else classes.tolist() == [positive]
    require(shown, _about("a class"))
    numbers, texts = (
        distinct_indices(entry[name], _about(name), len(features), content.MOST_PROFILED, rising=False)
        for name, features in (("numbers", schema.numbers), ("texts", schema.texts))
    )
    levels = tuple(
        distinct_indices(
            codes, _about("a level"), len(schema.texts[text].level_names), content.MOST_LEVELS, rising=False
        )
        for codes, text in zip(entry["levels"], texts, strict=True)
    )
    axes = _axes(entry, "axes", len(numbers))
    singles = _tally(entry["singles"], SLOTS * (len(numbers) + len(texts)), len(classes))
    _within(
        singles.cells % SLOTS, np.array([*(axis.count for axis in axes), *map(len, levels)])[singles.cells // SLOTS]
    )
    coarse = _axes(entry, "coarse_axes", min(len(numbers), content.MOST_PAIRED))
    pairs = _tally(entry["pairs"], SLOTS**2 * len(coarse) * (len(coarse) - 1) // 2, len(classes))
    triangle = len(numbers) * (len(numbers) - 1) // 2
    one = 1 / content.CORRELATION_UNIT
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
    groups = _table(entry, "groups", 3 + len(content.BANDS))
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
    terms = _length(entry, "terms", 1, content.MOST_PATHS)
    require(all(type(term) is str for term in entry["terms"]), _about("a term"))
    return Paths(
        _array(entry, "penalties", count, low=5e-324, high=1e300),
        tuple(entry["terms"]),
        _array(entry, "scores", terms, low=0, high=score_count - 1).astype(int),
        _array(entry, "coefficients", terms, count),
    )
