"""The one way from a table to features, for training and serving alike."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, columns_outside, take_rows
from betahat_models.core.errors import DataError, Fault, Notice, counted, first_rows, listed, quote
from betahat_models.core.lazy import lazy
from betahat_models.schema.columns import LARGEST, check_present, level_names, read_as
from betahat_models.schema.offsets import Offset
from betahat_models.tables import Cell, Column, Table, cell_text, fold
from betahat_models.tables.marks import GapMark, Marked, codes_of, marks_notice, shown_mark, without_marks

FeatureType: TypeAlias = Literal["number", "boolean", "date", "text"]

MISSING_LEVEL = "(missing)"
UNSEEN = -1
_MOST_LAYOUTS = 16


@dataclass(unsafe_hash=True)
class Feature:
    """One column that a model takes, with what training showed of it.

    It is never changed. A frozen one would take three times as long to make, which tells on wide data.
    """

    name: str
    type: FeatureType
    has_gaps: bool = False
    low: float = 0.0
    high: float = 0.0
    levels: tuple[str, ...] = ()
    """Of a text feature. Where training had gaps, they are one more level, after these."""
    missing_values: tuple[GapMark, ...] = ()
    """The cells that mean a gap here, beside those that do in any column."""
    floor: float = 0.0
    """Of a number that kept clear of 0 in training: a value nearer to 0 than this, or past 0, is far too small."""

    @property
    def level_names(self) -> tuple[str, ...]:
        return self.levels + (MISSING_LEVEL,) * self.has_gaps

    @lazy
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """By exact spelling, and by the folded one where just one level has that."""
        counts = Counter(map(fold, self.levels))
        folded = {fold(level): code for code, level in enumerate(self.levels) if counts[fold(level)] == 1}
        return {level: code for code, level in enumerate(self.levels)}, folded

    def code_of(self, text: str) -> int:
        exact, folded = self._codes
        return exact[text.strip()] if text.strip() in exact else folded.get(fold(text), UNSEEN)

    def code_of_cell(self, cell: Cell) -> int:
        """The level that a cell spells, or else the one that is the same number."""
        code = self.code_of(cell_text(cell))
        return self.code_of(level_names([cell])[0]) if code == UNSEEN else code

    def shown(self, value: float) -> str:
        return str(np.datetime64(int(value), "D")) if self.type == "date" and abs(value) < 1e9 else f"{value:g}"

    def gap_notice(self, count: int, rows: tuple[int, ...], is_empty: bool) -> Notice:
        if is_empty:
            treatment = "and nothing else, so it has no effect"
        elif self.type != "text":
            treatment = "filled with the training median"
        else:
            treatment = "taken as a level of its own" if self.has_gaps else "scored as the average level"
        message = f"column {quote(self.name)}: {counted(count, 'gap')}, {treatment}; missing=error refuses gaps"
        return Notice("imputed", message, self.name, rows, (count, "gap"))

    def range_notice(self, values: Floats, rows: Integers, noun: str, where: str, advice: str) -> Notice:
        low, high, example = map(self.shown, (self.low, self.high, values[rows[0]]))
        message = (
            f"column {quote(self.name)}: {counted(len(rows), noun)} {where} the training range "
            f"of {low} to {high}, such as {example}; {advice}"
        )
        return Notice("out_of_range", message, self.name, first_rows(rows), (len(rows), noun))

    def describe(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.name, "type": self.type}
        if self.type == "text":
            entry["levels"] = list(self.levels)
        elif self.type != "boolean":
            entry["range"] = [self.low, self.high]
        if self.missing_values:
            entry["missing_values"] = list(map(shown_mark, self.missing_values))
        return entry


@dataclass(frozen=True)
class Features:
    """The checked features of some rows.

    `numbers` (n, p) has NaN in gaps. `codes` (n, t) has each text feature's level, or `UNSEEN`.
    """

    numbers: Floats
    codes: Integers
    offsets: Floats
    """What each of the schema's offsets adds to the score: (n, m)."""

    @property
    def arrays(self) -> tuple[Floats, ...]:
        """All that tells one row from another."""
        return (self.numbers, self.codes, self.offsets) if self.offsets.shape[1] else (self.numbers, self.codes)

    @property
    def offset(self) -> Floats | None:
        """All that is added to each row's score (n, 1), if anything is."""
        return self.offsets.sum(axis=1, keepdims=True) if self.offsets.shape[1] else None

    def with_offset(self, scores: Floats) -> Floats:
        """Add the offset, in place, to what the terms give."""
        if self.offsets.shape[1]:
            scores += self.offset
        return scores

    def take(self, rows: Integers | Mask | slice) -> "Features":
        return Features(take_rows(self.numbers, rows), take_rows(self.codes, rows), take_rows(self.offsets, rows))


class _Layout(NamedTuple):
    """Where a table has the features of the type `number`, those of any type but `text`, the rest, and the offsets."""

    plain: Sequence[int]
    numbers: Sequence[int]
    texts: Sequence[int]
    offsets: Sequence[int]


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    missing: Literal["impute", "error", "drop"] = "impute"
    unseen: Literal["warn", "error"] = "warn"
    unnamed_width: int = 0
    """How many columns training had, if they had no names. Rows as wide match even if some were left out."""
    decimal_comma: bool = False
    date_order: str | None = None
    """How the training file wrote these. It settles later cells that could be read either way."""
    offsets: tuple[Offset, ...] = ()

    @lazy
    def inputs(self) -> tuple[Feature, ...]:
        """Every column that a row needs, in the order in which a row without names has them."""
        if not self.offsets:
            return self.features
        columns = {feature.name: feature for feature in self.features}
        for offset in self.offsets:
            columns.setdefault(offset.name, _as_feature(offset))
        names = sorted(columns, key=lambda name: (len(name), name)) if self.unnamed_width else columns  # x0, x1, ...
        return tuple(columns[name] for name in names)

    @lazy
    def numbers(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.type != "text")

    @lazy
    def texts(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.type == "text")

    @lazy
    def indexed(self) -> tuple[Feature, ...]:
        """The numbers and then the texts. Terms and plots know a feature by its index here."""
        return self.numbers + self.texts

    @lazy
    def complete(self) -> bool:
        """Whether training had no gap in any number."""
        return not any(feature.has_gaps for feature in self.numbers)

    @lazy
    def gaps(self) -> Mask:
        """Which of `numbers` had one."""
        return np.array([feature.has_gaps for feature in self.numbers], dtype=bool)

    @lazy
    def ranges(self) -> Floats:
        """The least and the greatest training value of each of `numbers`: (2, p)."""
        return np.array([[feature.low for feature in self.numbers], [feature.high for feature in self.numbers]])

    @lazy
    def _names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.inputs)

    @lazy
    def all_plain(self) -> bool:
        return all(feature.type == "number" for feature in self.features)

    @lazy
    def usual(self) -> tuple[Floats, Floats]:
        """The bounds of values that are not far outside the training range: by its width, or by passing a floor."""
        low, high = self.ranges
        width = np.where(high > low, high - low, np.abs(high) + 1)
        floors = np.array([feature.floor for feature in self.numbers])
        least, most = np.where(floors > 0, floors, -LARGEST), np.where(floors < 0, floors, LARGEST)
        return np.maximum(low - width, least), np.minimum(high + width, most)

    @lazy
    def days_per_unit(self) -> Floats:
        """How long 1 is in each of `numbers` that follows the calendar: dates, recent years and Unix times. Else 0."""
        low, high = self.ranges
        days = np.array([feature.type == "date" for feature in self.numbers], dtype=float)
        are_years = (low >= 1900) & (high >= 2000) & (high <= 2100) & (low % 1 == 0) & (high % 1 == 0)
        days[are_years & (days == 0)] = 365
        for per_second in (1, 1000):
            days[(low > 1.1e9 * per_second) & (high < 2.2e9 * per_second)] = 1 / (86_400 * per_second)
        return days

    @lazy
    def _unremarkable(self) -> tuple[Floats, Floats]:
        """The bounds of `usual`, but a date goes no later than it did in training."""
        return self.usual[0], np.where(self.days_per_unit > 0, self.ranges[1], self.usual[1])

    @lazy
    def missing_codes(self) -> Floats:
        """The numbers that mean a gap in each of `numbers`, filled out with NaN: (most codes, p). No day is one."""
        marks = [(at, feature.missing_values) for at, feature in enumerate(self.numbers) if feature.type != "date"]
        codes = {index: codes_of(cells) for index, cells in marks if cells}
        table = np.full((max(map(len, codes.values()), default=0), len(self.numbers)), np.nan)
        for index, column in codes.items():
            table[: len(column), index] = column
        return table

    def with_floors(self, medians: Floats, row_count: int) -> "Schema":
        """Give a floor to each number that keeps clear of 0: a tenth of its value nearest to that."""
        low, high = self.ranges
        nearest = np.where(low > 0, low, np.minimum(high, 0))
        # Of n values that reach down to 0, the least is about 2/n of their median.
        is_clear = np.abs(nearest) > np.abs(medians) * min(15 / row_count, 0.3)
        is_count = (np.abs(nearest) <= 10) & (low % 1 == 0) & (high % 1 == 0)  # 0 is only the next count down.
        if not (floors := np.where(is_clear & ~is_count, nearest / 10, 0.0)).any():
            return self
        remaining = iter(floors.tolist())
        features = (
            Feature(
                feature.name,
                feature.type,
                feature.has_gaps,
                feature.low,
                feature.high,
                (),
                feature.missing_values,
                floor,
            )
            if feature.type != "text" and (floor := next(remaining)) and feature.type == "number"
            else feature
            for feature in self.features
        )
        return replace(self, features=tuple(features))

    def conform(
        self, table: Table, training: Mask | None = None, surveyed: bool = False
    ) -> tuple[Features, list[Notice]]:
        """Features for every row. `training` marks the rows of a fit, and no others are remarked on.

        `surveyed` promises that the features' ranges and gaps were measured on all the rows of this table.
        """
        notices: list[Notice] = []
        if table.row_count == 0:
            codes = np.empty((0, len(self.texts)), np.int32)
            return Features(np.empty((0, len(self.numbers))), codes, np.empty((0, len(self.offsets)))), notices
        layout = self._layout_of(table)
        numbers = table.floats(layout.plain) if layout.plain else None
        if numbers is None or len(layout.plain) < len(layout.numbers):
            numbers = self._read_numbers(table, layout, numbers, training, notices)
        if len(self.missing_codes):
            numbers = self._without_codes(table, numbers, training, notices)
        for index in self._unusual(numbers, surveyed):
            notices += self._remark_on_numbers(table, index, numbers[:, index], training)
        codes = np.empty((table.row_count, len(layout.texts)), dtype=np.int32)
        for index, feature in enumerate(self.texts):
            column = table.column(layout.texts[index])
            check_present(table, column)
            column = self._without_marks(table, feature, column, training, notices)
            codes[:, index] = self._codes(feature, column)
            notices += self._remark_on_gaps(table, feature, column.distinct.codes < 0, training)
            if training is None:
                notices += self._remark_on_unseen(table, feature, column, codes[:, index])
        offsets = np.empty((table.row_count, len(self.offsets)))
        for index, offset in enumerate(self.offsets):
            values = offset.read(table, self._as_in_training(table.column(layout.offsets[index])), training)
            offsets[:, index] = offset.on_score_scale(values)
            if training is None and len(far := np.flatnonzero(offset.is_far(values))):
                notices.append(_as_feature(offset).range_notice(values, far, "value", "far outside", "check its units"))
        return Features(numbers, codes, offsets), notices

    def _read_numbers(
        self, table: Table, layout: _Layout, plain: Floats | None, training: Mask | None, notices: list[Notice]
    ) -> Floats:
        """Read the numbers column by column, but for those that are already in `plain`."""
        known = iter(() if plain is None else plain.T)
        columns = []
        for feature, position in zip(self.numbers, layout.numbers, strict=True):
            if plain is not None and feature.type == "number":
                columns.append(next(known))
            else:
                column = self._as_in_training(table.column(position))
                reading = read_as(feature.type, table, self._without_marks(table, feature, column, training, notices))
                columns.append(reading.values)
                notices += reading.notices
        # Column by column in memory: that takes no turning, and products with few columns are faster so.
        return np.array(columns, dtype=np.float64).reshape(len(columns), table.row_count).T

    def _without_marks(
        self, table: Table, feature: Feature, column: Column, training: Mask | None, notices: list[Notice]
    ) -> Column:
        column = without_marks(column, feature.missing_values, as_text=feature.type == "text")
        if isinstance(column, Marked):
            self._check_marks(table, feature, column.rows, column.source.cell, training)
            notices.append(replace(column.notice, column=feature.name))
        return column

    def _without_codes(self, table: Table, numbers: Floats, training: Mask | None, notices: list[Notice]) -> Floats:
        """Do for a whole matrix what `_without_marks` does for a column. It copies only if there is a code."""
        is_code = numbers == self.missing_codes[0]
        for codes in self.missing_codes[1:]:
            is_code |= numbers == codes
        if not is_code.any():
            return numbers
        for index in np.flatnonzero(is_code.any(axis=0)).tolist():
            feature = self.numbers[index]
            values = numbers[:, index]
            rows = np.flatnonzero(is_code[:, index])
            self._check_marks(table, feature, rows, values.item, training)
            notices.append(marks_notice(feature.name, np.unique(values[rows]).tolist(), rows))
        return np.where(is_code, np.nan, numbers)

    def _check_marks(
        self, table: Table, feature: Feature, rows: Integers, cell: Callable[[int], Any], training: Mask | None
    ) -> None:
        if self.missing == "error" and len(rows := rows if training is None else rows[training[rows]]):
            message = "stands for no value (see missing_values), and missing=error"
            raise table.error("missing_value", feature.name, rows, lambda row: f"{quote(cell(row))} {message}")

    def _unusual(self, numbers: Floats, surveyed: bool) -> list[int]:
        """The number features that have a gap or a far value. A gap fails every comparison."""
        if surveyed:
            return list(np.flatnonzero(self.gaps | (np.abs(self.ranges).max(axis=0) > LARGEST)).tolist())
        return columns_outside(numbers, *self._unremarkable)

    def _layout_of(self, table: Table) -> _Layout:
        """Find the features in a table. Callers send the same columns again and again, so a few layouts are kept."""
        if table.names == self._names or (not table.named and len(table.names) == len(self.inputs)):
            return self._training_layout
        if (layout := self._layouts.get(key := (table.names, table.named))) is None:
            layout = self._split(self.positions(table))
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            if sum(map(len, table.names)) <= 100 * len(self.features) + 1000:
                self._layouts[key] = layout
        return layout

    @lazy
    def _training_layout(self) -> _Layout:
        return self._split(range(len(self.inputs)))

    @lazy
    def _layouts(self) -> dict[tuple[tuple[str, ...], bool], _Layout]:
        return {}

    def _split(self, positions: Sequence[int]) -> _Layout:
        """Sort the positions of `inputs` by what each is read as."""
        offsets: Sequence[int] = ()
        if self.offsets:
            by_name = dict(zip(self._names, positions, strict=True))
            offsets = [by_name[offset.name] for offset in self.offsets]
            positions = [by_name[feature.name] for feature in self.features]
        if self.all_plain:
            return _Layout(_as_run(positions), positions, (), offsets)
        kinds = [(feature.type, position) for feature, position in zip(self.features, positions, strict=True)]
        return _Layout(
            _as_run([position for kind, position in kinds if kind == "number"]),
            [position for kind, position in kinds if kind != "text"],
            [position for kind, position in kinds if kind == "text"],
            offsets,
        )

    def _as_in_training(self, column: Column) -> Column:
        if self.decimal_comma and not column.habits.marks:
            column.habits = replace(column.habits, marks=frozenset({","}))
        if self.date_order is not None and not column.habits.date_orders:
            column.habits = replace(column.habits, date_orders=frozenset({self.date_order}))
        return column

    def positions(self, table: Table) -> Sequence[int]:
        """Find each of `inputs` in a table, by its name."""
        width, wanted = len(table.names), len(self.inputs)
        if not table.named and width != self.unnamed_width:
            detail = f"each row has {counted(width, 'value')}, and the model takes {wanted}: {listed(self._names)}"
            raise DataError("shape_mismatch", detail)
        matches = [table.find(name) for name in self._names]
        claims = Counter(matches)
        # A column that several features could mean is only the one's that has its exact name.
        matches = [
            None if claims[at] > 1 and at is not None and table.names[at] != name else at
            for name, at in zip(self._names, matches, strict=True)
        ]
        if lacking := [name for name, position in zip(self._names, matches, strict=True) if position is None]:
            roles = {offset.name: offset.role for offset in self.offsets if offset.name in lacking}
            row = None if table.line else 0
            faults = [Fault(row, name, f"the {roles.get(name, 'feature')} is absent") for name in lacking]
            needs = [f"{quote(name)} is the model's {role}, which every row needs" for name, role in roles.items()]
            advice = "; ".join(needs) or "send null, or an empty cell, to have a value imputed"
            raise DataError("missing_feature", f"the rows lack {listed(lacking)}; {advice}", faults)
        return [position for position in matches if position is not None]

    def _remark_on_numbers(self, table: Table, index: int, values: Floats, training: Mask | None) -> list[Notice]:
        feature = self.numbers[index]
        if len(huge := np.flatnonzero(np.abs(values) > LARGEST)):
            raise table.error("invalid_value", feature.name, huge, lambda row: f"{values[row]} is too large")
        notices = self._remark_on_gaps(table, feature, np.isnan(values), training)
        if training is not None:
            return notices
        least, most = (bounds[index] for bounds in self._unremarkable)
        is_late = (values > most) & (self.days_per_unit[index] > 0)
        if len(far := np.flatnonzero((values < least) | ((values > most) & ~is_late))):
            notices.append(feature.range_notice(values, far, "value", "far outside", "check its units"))
        if len(late := np.flatnonzero(is_late)):
            notices.append(feature.range_notice(values, late, "date", "past", "the model has seen no time so late"))
        return notices

    def _remark_on_gaps(self, table: Table, feature: Feature, gaps: Mask, training: Mask | None) -> list[Notice]:
        rows = (gaps if training is None else gaps & training).nonzero()[0]
        if not len(rows):
            return []
        if self.missing == "error":
            raise table.error("missing_value", feature.name, rows, lambda _: "no value, and missing=error")
        return [feature.gap_notice(len(rows), first_rows(rows), training is not None and len(rows) == training.sum())]

    def _remark_on_unseen(self, table: Table, feature: Feature, column: Column, codes: Integers) -> list[Notice]:
        rows = ((codes == UNSEEN) & (column.distinct.codes >= 0)).nonzero()[0]
        if not len(rows):
            return []
        if self.unseen == "error":
            raise table.error(
                "unseen_level",
                feature.name,
                rows,
                lambda row: f"{quote(column.cell(row))} was not seen in training",
            )
        levels = dict.fromkeys(column.cell(row) for row in first_rows(rows))
        message = (
            f"column {quote(feature.name)}: {counted(len(rows), 'row')} with a level not seen in training "
            f"({listed(levels, 3)}), scored as the average level; unseen=error refuses them"
        )
        return [Notice("unseen_level", message, feature.name, first_rows(rows), (len(rows), "row"))]

    @staticmethod
    def _codes(feature: Feature, column: Column) -> Integers:
        codes = map(feature.code_of_cell, column.distinct.cells)
        gap = len(feature.levels) if feature.has_gaps else UNSEEN
        return np.array([*codes, gap])[column.distinct.codes]


def _as_feature(offset: Offset) -> Feature:
    return Feature(offset.name, "number", False, offset.low, offset.high, (), offset.missing_values)


def _as_run(positions: Sequence[int]) -> Sequence[int]:
    """A range where the columns are side by side, so that a matrix can give them without a copy."""
    run = range(positions[0], positions[0] + len(positions)) if positions else range(0)
    return run if positions == run or positions == list(run) else positions
