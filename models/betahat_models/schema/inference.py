"""Learning a schema from training rows: each column's type, range and levels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.errors import DataError, Notice, OptionError, counted, listed, quote, suggestion
from betahat_models.core.limits import Limits
from betahat_models.options import FitOptions
from betahat_models.options.base import conflict
from betahat_models.schema.columns import (
    ColumnRanges,
    check_present,
    column_and_cell,
    column_for,
    column_ranges,
    has_strays,
    level_names,
    position_of,
    read_as,
)
from betahat_models.schema.features import UNSEEN, Feature, FeatureType, Schema
from betahat_models.schema.identifiers import role_of
from betahat_models.schema.missing_codes import GapMarks, may_hold_codes, repeats_codes
from betahat_models.schema.offsets import Offset, OffsetRole
from betahat_models.tables import Cell, Column, Reading, Table, as_labels, cell_text, fold
from betahat_models.tables.cells import is_gap
from betahat_models.tables.marks import GapMark, as_mark, without_marks

_NARROWEST = 1e-100
"""The square of a smaller spread would underflow."""


def infer_schema(
    table: Table,
    options: FitOptions,
    used: Mask,
    marks: GapMarks,
    limits: Limits,
    row_numbers: Integers | None,
    ranges: ColumnRanges | None = None,
) -> tuple[Schema, list[Notice]]:
    """Settle the features from the `used` rows. `ranges` has the ranges of those rows of the table's matrix.

    Where the table is a sample of a larger one, `row_numbers` has the number of each row in that.
    """
    as_text, as_numbers, asked_for = (
        {position_of(table, name, option) for name in getattr(options, option) or ()}
        for option in ("categorical", "numeric", "features")
    )
    if both := as_text & as_numbers:
        raise conflict(f"{quote(table.names[min(both)])} is in both categorical and numeric")
    if ranges is None and table.matrix is not None:
        ranges = column_ranges(table.matrix, None if used.all() else used)
    positions = feature_positions(table, options)
    notices = list[Notice]()
    spiked = set[int]()
    if table.matrix is not None and ranges is not None and ranges.ranges:
        ends = min(ranges.ranges)[0], max(extent[1] for extent in ranges.ranges)
        spiked.update(np.flatnonzero(repeats_codes(table.matrix, *ends)).tolist())
    inference = _Inference(
        table,
        None if used.all() else used,
        row_numbers,
        as_text,
        as_numbers,
        as_text | as_numbers | asked_for,
        spiked,
        len(positions) == 1,
        marks,
        limits,
        notices,
    )
    settled = (inference.feature(at, None if ranges is None else ranges.ranges[at]) for at in positions)
    features = [feature for feature in settled if feature is not None]
    if not features and not options.intercept:
        raise DataError("no_features", "with no features and intercept=false there is nothing to fit")
    if not features and options.features != []:
        detail = "no column is left to predict from; give features=[] in JSON for a model of the intercept alone"
        raise DataError("no_features", "; ".join([detail, *(notice.message for notice in notices)]))
    width = 0 if table.named else len(table.names)
    notation = _notation(table.column(0)) if table.names else (False, None)
    roles = (role for role in get_args(OffsetRole) if role in options.role_columns)
    offsets = tuple(_offset(table, role, options, marks, features) for role in roles)
    schema = Schema(tuple(features), options.missing, options.unseen, width, *notation, offsets)
    return schema, notices


def _offset(table: Table, role: OffsetRole, options: FitOptions, marks: GapMarks, features: list[Feature]) -> Offset:
    """Settle the column of an offset. A code such as -999 in it is a gap, as it is in a target."""
    position = position_of(table, options.role_columns[role], role)
    column = table.column(position)
    if options.target is not None and table.find(options.target) == position:
        raise conflict(f"the target cannot be its own {role}, since that is needed when predicting")
    if any(feature.name == column.name and feature.type != "number" for feature in features):
        raise conflict(f"{quote(column.name)} is the {role}, so it can be a feature only as a number")
    return Offset(role, column.name, marks.of_target(table, column, options))


@dataclass(frozen=True)
class _Inference:
    """What settling one column needs to know. The sets are of positions."""

    table: Table
    used: Mask | None
    row_numbers: Integers | None
    as_text: set[int]
    as_numbers: set[int]
    asked_for: set[int]
    spiked: set[int]
    is_alone: bool
    marks: GapMarks
    limits: Limits
    notices: list[Notice]

    def feature(self, position: int, extent: tuple[float, ...] | None) -> Feature | None:
        """The column as a feature, or None for an identifier. `extent` is its range, if it is in a matrix."""
        name = self.table.names[position]
        marks = self.marks.of_column(name)
        if extent is None or marks or position in self.as_text or could_be_dates(*extent[:2]):
            return self._from_cells(position, marks)
        low, high, gaps = extent
        if not may_hold_codes(low, high) and position not in self.spiked and not self._may_be_id(position, low, high):
            return number_feature(name, "number", low, high, gaps)
        assert self.table.matrix is not None
        return self._from_numbers(position, "number", self.table.matrix[:, position], extent, marks)

    def _from_cells(self, position: int, marks: tuple[GapMark, ...]) -> Feature | None:
        column = without_marks(self.table.column(position), marks, position in self.as_text)
        name = column.name
        check_present(self.table, column, f", or leave the column out with exclude={name}")
        kind: FeatureType = "text" if position in self.as_text else "number"
        if position not in self.as_text and position not in self.as_numbers:
            kind = guess_type(self.table, column, self.notices)
        if kind == "text":
            return self._from_text(position, marks)
        way_out = f"; correct it, or use categorical={name} if the column is text"
        values = read_as(kind, self.table, column, way_out).values
        return self._from_numbers(position, kind, values, column_ranges(values[:, None], self.used).ranges[0], marks)

    def _from_numbers(
        self, position: int, kind: FeatureType, values: Floats, extent: tuple[float, ...], marks: tuple[GapMark, ...]
    ) -> Feature | None:
        name = self.table.names[position]
        (low, high, gaps) = extent
        if kind == "number" and self.marks.search(name, values, self.used, low, high):
            return self._from_cells(position, self.marks.of_column(name))  # Without its 99999999, it may be of dates.
        if kind == "number" and self._may_be_id(position, low, high):
            rows = slice(None) if self.used is None else self.used
            role = role_of(
                name, values[rows], None if self.row_numbers is None else self.row_numbers[rows], self.is_alone
            )
            if role == "identifier":
                message = f"column {quote(name)} looks like an id or a row number, and was left out"
                self.notices.append(Notice("identifier", f"{message}; numeric={name} or features keeps it", name))
                return None
            if role == "levels":
                message = f"column {quote(name)} looks like an id of a few groups, and was read as their levels"
                self.notices.append(Notice("type_guessed", f"{message}; numeric={name} reads numbers", name))
                return self._from_text(position, marks)
        return number_feature(name, kind, low, high, gaps, marks)

    def _may_be_id(self, position: int, low: float, high: float) -> bool:
        return self.table.named and low % 1 == high % 1 == 0 and high - low > 1 and position not in self.asked_for

    def _from_text(self, position: int, marks: tuple[GapMark, ...]) -> Feature | None:
        self.table.column(position).forget_readings()
        column = without_marks(self.table.column(position), marks, as_text=True)
        name = column.name
        used = np.ones(self.table.row_count, dtype=bool) if self.used is None else self.used
        if _is_identifier(column, used) and position not in self.asked_for:
            message = (
                f"column {quote(name)} has a different text in nearly every row, like an identifier, and was "
                f"left out; categorical={name} keeps it"
            )
            self.notices.append(Notice("identifier", message, name))
            return None
        counts, gaps = level_counts(column, used)
        feature = text_feature(name, counts, gaps, position in self.as_text, self.limits, self.notices)
        return replace(in_order(feature, column.order), missing_values=marks)


def _notation(column: Column) -> tuple[bool, str | None]:
    """Whether a file has decimal commas, and the order of its dates. Every column knows those of the whole."""
    given, habits = column.notation, column.habits
    comma = given.decimal == "," if given.decimal else habits.marks == {","}
    return comma, given.date_order or (min(habits.date_orders) if len(habits.date_orders) == 1 else None)


def feature_positions(table: Table, options: FitOptions) -> list[int]:
    roles = {position_of(table, name, role): role for role, name in reversed(options.role_columns.items())}
    excluded = {position_of(table, name, "exclude") for name in options.exclude or ()}
    if options.features is None:
        return [index for index in range(len(table.names)) if index not in roles and index not in excluded]
    positions = list(dict.fromkeys(position_of(table, name, "features") for name in options.features))
    for position in positions:
        if roles.get(position) == "target":
            raise conflict(f"{quote(table.names[position])} is the target, so it cannot be among the features")
    if not table.named and len(positions) == len(table.names):
        positions.sort()  # Unnamed rows as wide as the model are matched to its features by position.
    return [position for position in positions if position not in excluded]


def number_feature(
    name: str, kind: FeatureType, low: float, high: float, gaps: float, marks: tuple[GapMark, ...] = ()
) -> Feature:
    if -_NARROWEST < low <= high < _NARROWEST and (low or high):
        raise DataError("invalid_value", f"column {quote(name)} holds only values below {_NARROWEST:g}; rescale it")
    return Feature(name, kind, bool(gaps), low, high, (), marks)


def could_be_dates(low: float, high: float) -> bool:
    """Whether numbers are all of the size of 20240131."""
    return bool(low >= 19000101 and high <= 20991231)


def guess_type(table: Table, column: Column, notices: list[Notice]) -> FeatureType:
    """Guess a column's type. A few wrong cells do not make it text, and reading it then names them."""
    name = column.name
    if column.notation.date_pattern and not len((dates := column.dates()).unread) and np.isfinite(dates.values).any():
        return "date"  # A pattern such as %d%m%Y is the only sign that 31012024 is no quantity.
    numbers = column.numbers()
    compact = could_be_dates(np.fmin.reduce(numbers.values), np.fmax.reduce(numbers.values))
    if not len(numbers.unread) and not (compact and not len(column.dates().unread)):
        if not column.looks_like_codes():
            return "number"
        message = f"column {quote(name)} has leading zeros, and was read as text; numeric={name} reads numbers"
        notices.append(Notice("type_guessed", message, name))
        return "text"
    if column.looks_like_truths():
        return "boolean"
    dates = column.dates()
    if not len(dates.unread):
        message = f"column {quote(name)} was read as dates, in days since 1970; numeric or categorical changes that"
        notices.append(Notice("type_guessed", message, name))
        return "date"
    candidates: Sequence[tuple[FeatureType, Reading]] = (("number", numbers), ("date", dates))
    for kind, reading in candidates:
        read = int(np.isfinite(reading.values).sum())
        if read >= len(reading.unread):
            if has_strays(column, reading):
                return kind
            message = (
                f"column {quote(name)} mixes {kind}s with text such as {quote(column.cell(reading.unread[0]))}, "
                f"and was read as text; categorical={name} confirms that"
            )
            notices.append(Notice("type_guessed", message, name))
            break
    return "text"


def _is_identifier(column: Column, used: Mask) -> bool:
    codes = column.distinct.codes[used]
    codes = codes[codes >= 0]
    return bool(len(codes) >= max(4, used.sum() / 2) and np.count_nonzero(np.bincount(codes)) >= 0.95 * len(codes))


def level_counts(column: Column, used: Mask) -> tuple[dict[str, int], int]:
    """How many of the `used` rows hold each cell, and how many a gap."""
    cells = column.distinct.cells
    gaps, *counts = np.bincount(column.distinct.codes[used] + 1, minlength=len(cells) + 1).tolist()
    # As text, since to a dictionary true is 1.
    totals: dict[str, int] = defaultdict(int)
    for cell, count in zip(map(cell_text, cells), counts, strict=True):
        totals[cell] += count
    return totals, gaps


def check_levels(name: str, counts: Mapping[str, int], limits: Limits) -> None:
    what = "column " + quote(name).replace("{}", "{ }") + " has {} levels"
    limits.check("max_levels", sum(map(bool, counts.values())), what, "merge rare levels, or exclude the column")


def text_feature(
    name: str, counts: Mapping[str, int], gaps: int, exact: bool, limits: Limits, notices: list[Notice]
) -> Feature:
    check_levels(name, counts, limits)
    spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for text, count in zip(level_names(list(counts)), counts.values(), strict=True):
        if count:
            spellings[text if exact else fold(text)][text] += count
    totals = {min(ways, key=lambda text: (-ways[text], text)): sum(ways.values()) for ways in spellings.values()}
    if merged := [sorted(ways) for ways in spellings.values() if len(ways) > 1]:
        message = (
            f"column {quote(name)}: spellings that differ only in case or form were merged, such as "
            f"{listed(merged[0])}; categorical={name} keeps them apart"
        )
        notices.append(Notice("levels_merged", message, name))
    if rare := sorted(level for level, total in totals.items() if total == 1):
        message = (
            f"column {quote(name)}: {counted(len(rare), 'level')} seen only once ({listed(rare, 3)}); "
            "look for typing mistakes, or merge rare levels"
        )
        notices.append(Notice("rare_level", message, name))
    ordered = sorted(zip(as_labels(list(totals)), totals, strict=True))
    return Feature(name, "text", gaps > 0, levels=tuple(level for _, level in ordered))


def in_order(feature: Feature, first: Sequence[Cell]) -> Feature:
    """A text feature with those of its levels that these cells name put first, in their order."""
    codes = [code for code in map(feature.code_of_cell, first) if code != UNSEEN]
    return replace(feature, levels=tuple(dict.fromkeys([*(feature.levels[code] for code in codes), *feature.levels])))


def with_references(schema: Schema, table: Table, options: FitOptions) -> Schema:
    """Put the levels that `reference_levels` names first. One whose rows were all left out changes nothing."""
    if not options.reference_levels:
        return schema
    features = {feature.name: feature for feature in schema.features}
    settled = set[str]()
    for item in options.reference_levels:
        name, level = column_and_cell(table, item, "reference_levels")
        if name is None or name in settled:
            detail = f"reference_levels takes one level for a column, as in race=white, and not {quote(item)}"
            raise OptionError("invalid_option", detail)
        settled.add(name)
        if (feature := features.get(name)) is None or is_gap(level):
            continue
        if feature.type != "text":
            raise conflict(f"reference_levels is for levels, and {quote(name)} has none; add categorical={name}")
        cells = column_for(table, name, "reference_levels").distinct.cells
        if feature.code_of_cell(level) == UNSEEN and as_mark(level) not in map(as_mark, cells):
            detail = f"reference_levels names {quote(level)}, which no row has in {quote(name)}"
            raise OptionError("invalid_option", detail + suggestion(level, feature.levels))
        features[name] = in_order(feature, [level])
    return replace(schema, features=tuple(features.values()))
