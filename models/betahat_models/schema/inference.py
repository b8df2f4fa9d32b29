"""Learning a schema from training rows: each column's type, range and levels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import get_args

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Threads
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Limits, Notice, OptionError, counted, listed, quote, suggestion
from betahat_models.options import FitOptions
from betahat_models.schema.columns import (
    check_not_lost,
    check_present,
    column_and_cell,
    column_for,
    column_ranges,
    extents_of,
    has_strays,
    has_suffixes,
    is_mostly,
    level_names,
    merge_spellings,
    position_of,
    read_as,
    shared_unit,
    strays,
)
from betahat_models.schema.features import UNSEEN, Feature, FeatureType
from betahat_models.schema.identifiers import role_of
from betahat_models.schema.missing_codes import GapMarks, may_hold_codes, repeats_codes
from betahat_models.schema.roles import Offset, OffsetRole
from betahat_models.schema.schema import Schema
from betahat_models.schema.words import looks_like_prose
from betahat_models.tables import Cell, Column, Reading, Table, as_labels, cell_text, fold
from betahat_models.tables.cells import NEAR_A_THOUSAND, NO_STYLE, Style, column_notice, is_gap
from betahat_models.tables.marks import GapMark, as_mark, with_labels, without_marks, without_unit

_NARROWEST = 1e-100
"""The square of a smaller spread would underflow."""


def infer_schema(
    table: Table, options: FitOptions, used: Mask, marks: GapMarks, row_numbers: Integers | None, threads: Threads
) -> tuple[Schema, list[Notice]]:
    """Settle the features from the `used` rows, all but their levels, which `with_levels` adds.

    Where the table is a sample of a larger one, `row_numbers` has the number of each row in that.
    """
    inference = _Inference(table, options, used, marks, row_numbers)
    features = inference.features(threads)
    if not features and not options.intercept:
        raise DataError("no_features", "with no features and intercept=false there is nothing to fit")
    if not features and options.features != []:
        detail = "no column is left to predict from; give features=[] in JSON for a model of the intercept alone"
        raise DataError("no_features", "; ".join([detail, *(notice.message for notice in inference.notices)]))
    width = 0 if table.named else len(table.names)
    roles = (role for role in get_args(OffsetRole) if role in options.role_columns)
    offsets = tuple(_offset(table, role, options, marks, features) for role in roles)
    return Schema(tuple(features), options.missing, options.unseen, width, offsets), inference.notices


def _offset(table: Table, role: OffsetRole, options: FitOptions, marks: GapMarks, features: list[Feature]) -> Offset:
    """Settle the column of an offset. A code such as -999 in it is a gap, as it is in a target."""
    position = position_of(table, options.role_columns[role], role)
    column = table.column(position)
    if options.target is not None and table.find(options.target) == position:
        raise conflict(f"the target cannot be its own {role}, since that is needed when predicting")
    if any(feature.name == column.name and feature.type != "number" for feature in features):
        raise conflict(f"{quote(column.name)} is the {role}, so it can be a feature only as a number")
    codes = marks.of_target(table, column, options)
    return Offset(role, column.name, codes, style=column.style_of(without_marks(column, codes).numbers()))


class _Inference:
    """Settles the columns of one table, each by its position, and collects the warnings."""

    def __init__(
        self, table: Table, options: FitOptions, used: Mask, marks: GapMarks, row_numbers: Integers | None
    ) -> None:
        self.table = table
        self.used = None if used.all() else used
        self.marks = marks
        self.row_numbers = row_numbers
        self.as_text = positions_of(table, options, "categorical")
        self.as_numbers = positions_of(table, options, "numeric")
        self.asked_for = self.as_text | self.as_numbers | positions_of(table, options, "features")
        if both := self.as_text & self.as_numbers:
            raise conflict(f"{quote(table.names[min(both)])} is in both categorical and numeric")
        self.positions = feature_positions(table, options)
        self.as_words = positions_of(table, options, "free_text")
        if both := self.as_words & (self.as_text | self.as_numbers):
            raise conflict(f"{quote(table.names[min(both)])} is in free_text, so it cannot be categorical or numeric")
        if unused := self.as_words.difference(self.positions):
            raise conflict(f"free_text needs {quote(table.names[min(unused)])} as a feature, and it is not one")
        self.as_text |= self.as_words
        self.notices = list[Notice]()

    def features(self, threads: Threads) -> list[Feature]:
        """Settle every column, and leave out identifiers. In a matrix, most are settled by their ranges alone."""
        matrix = self.table.matrix
        if matrix is None or not self.positions:
            return list(filter(None, map(self._from_cells, self.positions)))
        extents = extents_of(column_ranges(matrix, self.used, threads))
        is_spiked = repeats_codes(matrix, min(extents)[0], max(extent[1] for extent in extents)).tolist()

        def feature(position: int) -> Feature | None:
            name = self.table.names[position]
            low, high, gaps = extents[position]
            has_own_gaps = self.marks.of_column(name) or self.marks.labels(name)
            if has_own_gaps or position in self.as_text or could_be_dates(low, high):
                return self._from_cells(position)
            if may_hold_codes(low, high) or is_spiked[position] or self._may_be_id(position, low, high):
                return self._from_numbers(position, "number", matrix[:, position], extents[position])
            return number_feature(name, "number", low, high, gaps)

        return list(filter(None, map(feature, self.positions)))

    def _from_cells(self, position: int) -> Feature | None:
        name = self.table.names[position]
        source = self.table.column(position)
        check_present(self.table, source, f", or leave the column out with exclude={name}")
        if with_labels(source, self.marks.labels(name)) is not source:
            return self._from_text(position)
        check_not_lost(source, map(str.upper, self.marks.labels(name)), "level")
        unit = "" if position in self.as_text else shared_unit(source, position in self.as_numbers)
        column = without_marks(without_unit(source, unit), self.marks.of_column(name), position in self.as_text)
        kind: FeatureType = "text" if position in self.as_text else "number"
        if position not in self.as_text and position not in self.as_numbers:
            kind = guess_type(self.table, column, self.notices)
        if kind == "text":
            return self._from_text(position)
        reading = read_as(kind, self.table, column, f"; correct it, or use categorical={name} if the column is text")
        [extent] = extents_of(column_ranges(reading.values[:, None], self.used))
        style = source.style_of(reading)
        if unit:
            style = style._replace(unit=unit)
            remark = f"was read as numbers in {unit}; categorical={name} reads levels"
            self.notices.append(_guess("type_guessed", name, remark))
        return self._from_numbers(position, kind, reading.values, extent, style)

    def _from_numbers(
        self, position: int, kind: FeatureType, values: Floats, extent: tuple[float, ...], style: Style = NO_STYLE
    ) -> Feature | None:
        name = self.table.names[position]
        low, high, gaps = extent
        if kind == "number" and self.marks.search(name, values, self.used, low, high):
            return self._from_cells(position)  # Without its 99999999, it may be of dates.
        if kind == "number" and self._may_be_id(position, low, high):
            rows = slice(None) if self.used is None else self.used
            row_numbers = None if self.row_numbers is None else self.row_numbers[rows]
            role = role_of(name, values[rows], row_numbers, is_alone=len(self.positions) == 1)
            if role == "identifier":
                remark = f"looks like an id or a row number, and was left out; numeric={name} or features keeps it"
                self.notices.append(_guess("identifier", name, remark))
                return None
            if role == "levels":
                remark = f"looks like an id of a few groups, and was read as their levels; numeric={name} reads numbers"
                self.notices.append(_guess("type_guessed", name, remark))
                return self._from_text(position)
        return number_feature(name, kind, low, high, gaps, self.marks.of_column(name), style)

    def _may_be_id(self, position: int, low: float, high: float) -> bool:
        return self.table.named and low % 1 == high % 1 == 0 and high - low > 1 and position not in self.asked_for

    def _from_text(self, position: int) -> Feature | None:
        """Settle a text. Its only levels so far are the named ones that would otherwise be gaps."""
        name = self.table.names[position]
        marks = self.marks.of_column(name)
        self.table.column(position).forget_readings()
        if position in self.as_words:
            return Feature(name, "free_text", missing_values=marks)
        feature = Feature(name, "text", levels=tuple(self.marks.labels(name)), missing_values=marks)
        distinct = feature.text_of(self.table.column(position)).distinct
        distinct = distinct if self.used is None else distinct.among(self.used)
        filled = distinct.counts.sum()
        is_unique = filled >= max(4, len(distinct.codes) / 2) and np.count_nonzero(distinct.counts) >= 0.95 * filled
        if is_unique and position not in self.asked_for:
            remark = "has a different text in nearly every row, like an identifier, and was left out"
            way_out = f"categorical={name} keeps it"
            if looks_like_prose(distinct.cells):
                way_out = f"free_text={name} uses its words, and {way_out} whole"
            self.notices.append(_guess("identifier", name, f"{remark}; {way_out}"))
            return None
        return feature


def _guess(code: str, name: str, remark: str) -> Notice:
    return Notice(code, f"column {quote(name)} {remark}", name)


def positions_of(table: Table, options: FitOptions, option: str) -> set[int]:
    """Find the columns that an option lists."""
    return {position_of(table, name, option) for name in getattr(options, option) or ()}


def feature_positions(table: Table, options: FitOptions) -> list[int]:
    """Find the columns that may be features, in their order."""
    roles = {position_of(table, name, role): role for role, name in reversed(options.role_columns.items())}
    excluded = positions_of(table, options, "exclude")
    if options.features is None:
        return [index for index in range(len(table.names)) if index not in roles and index not in excluded]
    positions = list(dict.fromkeys(position_of(table, name, "features") for name in options.features))
    for position in positions:
        if roles.get(position) in ("target", "event"):
            raise conflict(
                f"{quote(table.names[position])} is the {roles[position]}, so it cannot be among the features"
            )
    if not table.named and len(positions) == len(table.names):
        positions.sort()  # Unnamed rows as wide as the model are matched to its features by position.
    return [position for position in positions if position not in excluded]


def number_feature(
    name: str,
    kind: FeatureType,
    low: float,
    high: float,
    gaps: float,
    marks: tuple[GapMark, ...] = (),
    style: Style = NO_STYLE,
) -> Feature:
    if -_NARROWEST < low <= high < _NARROWEST and (low or high):
        raise DataError("invalid_value", f"column {quote(name)} holds only values below {_NARROWEST:g}; rescale it")
    if style.decimal == ",":  # A sample may not have shown how far the numbers go.
        style = style._replace(is_large=max(-low, high) >= NEAR_A_THOUSAND)
    return Feature(name, kind, bool(gaps), low, high, (), marks, 0.0, style)


def could_be_dates(low: float, high: float) -> bool:
    """Whether numbers are all of the size of 20240131."""
    return bool(low >= 19000101 and high <= 20991231)


def guess_type(table: Table, column: Column, notices: list[Notice]) -> FeatureType:
    """Guess a column's type. A few wrong cells do not make it text, and reading it then names them."""
    name = column.name

    def warn(remark: str) -> None:
        notices.append(_guess("type_guessed", name, remark))

    if column.holds_only_words():
        return "text"
    if column.notation.date_pattern and not len((dates := column.dates()).unread) and np.isfinite(dates.values).any():
        return "date"  # A pattern such as %d%m%Y is the only sign that 31012024 is no quantity.
    numbers = column.numbers()
    if has_suffixes(column, numbers):
        suffixes = listed(sorted(numbers.flags - {""}))
        warn(f"has {suffixes} after its numbers, and was read as text; numeric={name} takes a suffix for a flag")
        return "text"
    compact = could_be_dates(np.fmin.reduce(numbers.values), np.fmax.reduce(numbers.values))
    if not len(numbers.unread) and not (compact and not len(column.dates().unread)):
        if not column.looks_like_codes():
            return "number"
        warn(f"has leading zeros, and was read as text; numeric={name} reads numbers")
        return "text"
    if column.looks_like_truths():
        return "boolean"
    dates = column.dates()
    if not len(dates.unread):
        warn("was read as dates, in days since 1970; numeric or categorical changes that")
        return "date"
    candidates: Sequence[tuple[FeatureType, Reading]] = (("number", numbers), ("date", dates))
    for kind, reading in candidates:
        if is_mostly(column, reading):
            if has_strays(column, reading):
                return kind
            example = quote(column.cell(max(strays(column, reading)[:1], default=reading.unread[0])))
            way_out = f"categorical={name} confirms that"
            if kind == "number":
                way_out += f", and numeric={name} with bad_cells=gap reads the text as gaps"
            warn(f"mixes {kind}s with text such as {example}, and was read as text; {way_out}")
            break
    return "text"


@dataclass
class LevelCounts:
    """How many of the used rows of a text column hold each cell."""

    name: str
    counts: Counter[str]
    has_gaps: bool
    order: Sequence[Cell]

    @staticmethod
    def of(table: Table, feature: Feature, used: Mask, limits: Limits) -> "LevelCounts":
        column = feature.text_of(column_for(table, feature.name, "features"))
        distinct = column.distinct.among(used)
        counts = Counter[str]()
        unused = {}
        # As text, since to a dictionary true is 1.
        for text, count in zip(map(cell_text, distinct.cells), distinct.counts.tolist(), strict=True):
            if count:
                counts[text] += count
            elif str not in unused:
                unused[type(as_labels([text])[0])] = text
        # One word keeps `1.0` from being read as the number 1, even in a row that is not used.
        counts.update(dict.fromkeys(unused.values(), 0))
        _check_levels(feature.name, counts, limits)
        return LevelCounts(feature.name, counts, bool((distinct.codes < 0).any()), column.order)

    def add(self, other: "LevelCounts", limits: Limits) -> None:
        self.counts.update(other.counts)
        self.has_gaps |= other.has_gaps
        _check_levels(self.name, self.counts, limits)


def _check_levels(name: str, counts: Counter[str], limits: Limits) -> None:
    what = "column " + quote(name).replace("{}", "{ }") + " has {} levels"
    way_out = "merge rare levels, or exclude the column, or name it in free_text if it is prose"
    limits.check("max_levels", sum(map(bool, counts.values())), what, way_out)


def with_levels(
    schema: Schema, counts: Sequence[LevelCounts], header: Table, options: FitOptions
) -> tuple[Schema, list[Notice]]:
    """Give each text feature its levels: its reference, then those that its source orders, then the rest, sorted."""
    exact = {header.names[position] for position in positions_of(header, options, "categorical")}
    notices = list[Notice]()
    features = []
    for feature, cells in zip((text for text in schema.texts if text.type == "text"), counts, strict=True):
        name = feature.name
        spellings = zip(level_names(list(cells.counts)), cells.counts.values(), strict=True)
        totals, merged = merge_spellings(filter(itemgetter(1), spellings), str if name in exact else fold)
        if merged:
            remark = f"spellings that differ only in case or form were merged, such as {merged}"
            notices.append(column_notice("levels_merged", name, f"{remark}; categorical={name} keeps them apart"))
        if rare := sorted(level for level, total in totals.items() if total == 1):
            remark = f"{counted(len(rare), 'level')} seen only once ({listed(rare, 3)})"
            if 4 * len(rare) > len(totals) and looks_like_prose(rare):
                remark += f"; if this is prose, free_text={name} uses its words and stores no whole text"
            else:
                remark += "; look for typing mistakes, or merge rare levels"
            notices.append(column_notice("rare_level", name, remark))
        levels = tuple(level for _, level in sorted(zip(as_labels(list(totals)), totals, strict=True)))
        unordered = Feature(name, "text", cells.has_gaps, levels=levels, missing_values=feature.missing_values)
        features.append(_in_order(unordered, cells.order))
    schema = schema.with_features(features)
    return schema.with_features(_with_references(schema, header, options)), notices


def _in_order(feature: Feature, first: Sequence[Cell]) -> Feature:
    """Put first those of a text feature's levels that these cells name, in their order."""
    codes = [code for code in map(feature.code_of_cell, first) if code != UNSEEN]
    return replace(feature, levels=tuple(dict.fromkeys([*(feature.levels[code] for code in codes), *feature.levels])))


def _with_references(schema: Schema, table: Table, options: FitOptions) -> Iterator[Feature]:
    """Put the levels that `reference_levels` names first. One whose rows were all left out changes nothing."""
    settled = set[str]()
    for item in options.reference_levels or ():
        name, level = column_and_cell(table, item, "reference_levels")
        if name is None or name in settled:
            detail = f"reference_levels takes one level for a column, as in race=white, and not {quote(item)}"
            raise OptionError("invalid_option", detail)
        settled.add(name)
        feature = next((feature for feature in schema.features if feature.name == name), None)
        if feature is None or (is_gap(level) and feature.code_of(level) == UNSEEN):
            continue
        if feature.type == "free_text":
            raise conflict(f"reference_levels is for levels, and {quote(name)} is free text")
        if feature.type != "text":
            raise conflict(f"reference_levels is for levels, and {quote(name)} has none; add categorical={name}")
        cells = column_for(table, name, "reference_levels").distinct.cells
        if feature.code_of_cell(level) == UNSEEN and as_mark(level) not in map(as_mark, cells):
            detail = f"reference_levels names {quote(level)}, which no row has in {quote(name)}"
            raise OptionError("invalid_option", detail + suggestion(level, feature.levels))
        yield _in_order(feature, [level])
