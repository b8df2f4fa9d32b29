"""What the steps of a fitted pipeline make of the caller's columns.

Each step that is known keeps every column a function of one source: a line in a number, or a value for each level.
Only the exact classes are known, since a subclass may do anything.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import compose, feature_selection, impute, pipeline, preprocessing

from betahat_models.schema.features import MISSING_LEVEL, OTHER_LEVEL
from betahat_models.tables import cell_text


@dataclass(eq=False)
class Source:
    """One of the caller's columns, with what the steps have shown of it."""

    name: str
    levels: list[Any] | None = None
    gap: Any = math.nan
    """The cell that the steps take for a gap."""
    takes_other: bool = False
    """Whether a level that is not listed has an answer."""
    holds_objects: bool = False
    """Whether its levels were Python objects, as truths with gaps are. An encoder then takes no other array."""


@dataclass(frozen=True)
class Column:
    """`slope` times the source, plus `constant`, plus what `steps` has for the source's level or for a gap."""

    source: Source
    slope: float = 1.0
    constant: float = 0.0
    steps: Mapping[str, float] = field(default_factory=dict)
    fill: Any = None
    """What is put in a gap, in the source's own units."""
    takes_gaps: bool = False

    @property
    def is_raw(self) -> bool:
        return (self.slope, self.constant) == (1, 0) and not self.steps

    def scaled(self, factor: float, shift: float = 0.0) -> "Column":
        steps = {level: step * factor for level, step in self.steps.items()}
        return replace(self, slope=self.slope * factor, constant=self.constant * factor + shift, steps=steps)


def unknown(step: Any, reason: str = "") -> ValueError:
    """Refuse a step by its name."""
    reason = reason or "it is not among the steps that an equation can hold exactly"
    return ValueError(f"{type(step).__name__} cannot be imported: {reason}")


def level_name(level: Any) -> str:
    """Spell a level as an equation does, in which blank text is a gap."""
    return MISSING_LEVEL if _is_gap(level) else cell_text(level).strip() or MISSING_LEVEL


def transformed(step: Any, columns: list[Column]) -> list[Column]:
    """Give the columns that a fitted step makes of these."""
    if step is None or step == "passthrough":
        return columns
    if step == "drop":
        return []
    if type(step) not in _STEPS:
        raise unknown(step)
    return _STEPS[type(step)](step, columns)


def _is_gap(cell: Any) -> bool:
    return cell is None or _is_pandas_gap(cell) or cell != cell


def _is_pandas_gap(cell: Any) -> bool:
    return type(cell).__name__ == "NAType"


def _in_turn(steps: Any, columns: list[Column]) -> list[Column]:
    for _, step in steps.steps:
        columns = transformed(step, columns)
    return columns


def _weighted(owner: Any, name: str, step: Any, columns: list[Column]) -> list[Column]:
    weight = (owner.transformer_weights or {}).get(name, 1.0)
    return [column.scaled(weight) for column in transformed(step, columns)] if columns else []


def _side_by_side(union: Any, columns: list[Column]) -> list[Column]:
    return [column for name, step in union.transformer_list for column in _weighted(union, name, step, columns)]


def _by_column(transformer: Any, columns: list[Column]) -> list[Column]:
    names = {name: index for index, name in enumerate(getattr(transformer, "feature_names_in_", ()))}
    made = []
    for name, step, chosen in transformer.transformers_:
        if isinstance(chosen, slice):
            stop = names[chosen.stop] + 1 if chosen.stop in names else chosen.stop  # A slice of names has its end.
            inputs = columns[names.get(chosen.start, chosen.start) : stop : chosen.step]
        elif (keys := np.atleast_1d(chosen)).dtype == bool:
            inputs = [columns[index] for index in np.flatnonzero(keys)]
        else:
            inputs = [columns[names.get(key, key)] for key in keys.tolist()]
        made += _weighted(transformer, name, step, inputs)
    return made


def _unchanged(transformer: Any, columns: list[Column]) -> list[Column]:
    if transformer.func is not None:
        raise unknown(transformer, "it runs a function of its own")
    return columns


def _selected(selector: Any, columns: list[Column]) -> list[Column]:
    return [columns[index] for index in selector.get_support(indices=True)]


def _standardized(columns: list[Column], centres: Any, scales: Any) -> list[Column]:
    centres = np.broadcast_to(0.0 if centres is None else centres, len(columns)).tolist()
    scales = np.broadcast_to(1.0 if scales is None else scales, len(columns)).tolist()
    triples = zip(columns, centres, scales, strict=True)
    return [column.scaled(1 / scale, -centre / scale) for column, centre, scale in triples]


def _to_range(scaler: Any, columns: list[Column]) -> list[Column]:
    if getattr(scaler, "clip", False):
        raise unknown(scaler, "clip=True bends a line")
    if not hasattr(scaler, "min_"):
        return _standardized(columns, None, scaler.scale_)
    return list(map(Column.scaled, columns, scaler.scale_.tolist(), scaler.min_.tolist()))


def _imputed(imputer: Any, columns: list[Column]) -> list[Column]:
    if not _is_gap(imputer.missing_values) and not all(column.is_raw and not column.takes_gaps for column in columns):
        raise unknown(imputer, f"it looks for {imputer.missing_values!r} in columns that another step has changed")
    made = []
    for column, value in zip(columns, imputer.statistics_.tolist(), strict=True):
        if column.slope and not column.takes_gaps:
            column.source.gap = math.nan if _is_pandas_gap(imputer.missing_values) else imputer.missing_values
            fill = value if column.is_raw else (value - column.constant) / column.slope
            column = replace(column, fill=fill, takes_gaps=True)
        if not _is_gap(value):  # It drops a column that had no value.
            made.append(column)
    for index in imputer.indicator_.features_ if imputer.add_indicator else ():
        made.append(Column(columns[index].source, 0.0, 0.0, {MISSING_LEVEL: 1.0}, takes_gaps=True))
    return made


def _levels(encoder: Any, column: Column, categories: Any) -> list[str]:
    """Note that a source is a text, and name the categories."""
    source = column.source
    if not column.is_raw:
        raise unknown(encoder, f"it takes {source.name!r} after another step has changed its values")
    if source.levels is not None:
        raise unknown(encoder, f"{source.name!r} is encoded twice")
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in categories]
    names = list(map(level_name, cells))
    gaps = [cell for cell, name in zip(cells, names, strict=True) if name == MISSING_LEVEL]
    for name, count in Counter(names).items():
        if name == OTHER_LEVEL or (count > 1 and name != MISSING_LEVEL):
            detail = "stands for any new one" if name == OTHER_LEVEL else "has several spellings, which it reads as one"
            raise unknown(encoder, f"to an equation, the level {name!r} of {source.name!r} {detail}")
    if len(gaps) + (column.takes_gaps and column.fill not in gaps) > 1:
        detail = f"{source.name!r} has gaps of two kinds, such as None and NaN, and an equation has one"
        raise unknown(encoder, detail)
    source.levels = [cell for cell, name in zip(cells, names, strict=True) if name != MISSING_LEVEL]
    source.gap = gaps[0] if gaps and not column.takes_gaps else source.gap
    source.holds_objects = categories.dtype == object
    return names


def _one_hot(encoder: Any, columns: list[Column]) -> list[Column]:
    made = []
    for index, (column, categories) in enumerate(zip(columns, encoder.categories_, strict=True)):
        names = _levels(encoder, column, categories)
        infrequent = getattr(encoder, "infrequent_categories_", [None] * len(columns))[index]
        rare = set() if infrequent is None else set(map(level_name, infrequent.tolist()))
        if rare and encoder.handle_unknown in ("infrequent_if_exist", "warn"):
            rare.add(OTHER_LEVEL)
        groups = [{name} for name in names if name not in rare] + ([rare] if rare else [])
        if encoder.drop_idx_ is not None and (dropped := encoder.drop_idx_[index]) is not None:
            groups = [group for group in groups if names[dropped] not in group]
        column.source.takes_other = encoder.handle_unknown != "error"
        in_a_gap = level_name(column.fill)
        takes_gaps = in_a_gap in names or column.source.takes_other
        for group in groups:
            gap = {MISSING_LEVEL} if (in_a_gap if in_a_gap in names else OTHER_LEVEL) in group else set()
            made.append(Column(column.source, 0.0, 0.0, dict.fromkeys(group | gap, 1.0), takes_gaps=takes_gaps))
    return made


_SELECTORS: Sequence[Any] = (
    feature_selection.VarianceThreshold, feature_selection.SelectKBest, feature_selection.SelectPercentile,
    feature_selection.SelectFromModel, feature_selection.RFE, feature_selection.RFECV,
    feature_selection.SequentialFeatureSelector,
)  # fmt: skip
_STEPS: dict[type, Callable[[Any, list[Column]], list[Column]]] = {
    pipeline.Pipeline: _in_turn,
    pipeline.FeatureUnion: _side_by_side,
    compose.ColumnTransformer: _by_column,
    preprocessing.FunctionTransformer: _unchanged,
    impute.SimpleImputer: _imputed,
    preprocessing.OneHotEncoder: _one_hot,
    preprocessing.StandardScaler: lambda scaler, columns: _standardized(
        columns, scaler.mean_ if scaler.with_mean else None, scaler.scale_
    ),
    preprocessing.RobustScaler: lambda scaler, columns: _standardized(columns, scaler.center_, scaler.scale_),
    preprocessing.MinMaxScaler: _to_range,
    preprocessing.MaxAbsScaler: _to_range,
    **dict.fromkeys(_SELECTORS, _selected),
}
