"""The one way from a table to features, for training and serving alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, columns_outside, take_rows
from betahat_models.core.errors import DataError, Fault, Notice, counted, first_rows, listed, quote
from betahat_models.core.lazy import lazy
from betahat_models.schema.columns import LARGEST, check_present, check_size, level_names, read_as
from betahat_models.schema.roles import Offset
from betahat_models.schema.words import Vocabulary, WordCounts, sketch
from betahat_models.tables import Cell, Column, Reading, Table, cell_text, column_of, fold
from betahat_models.tables.cells import NO_HABITS, NO_STYLE, Habits, Style, column_notice
from betahat_models.tables.marks import (
    GapMark,
    Marked,
    codes_of,
    gap_spellings,
    shown_mark,
    with_labels,
    without_marks,
    without_unit,
)

FeatureType: TypeAlias = Literal["number", "boolean", "date", "text", "free_text"]
TEXT_TYPES = ("text", "free_text")

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"
UNSEEN = -1
FILLED = "filled with the training median"
_MOST_LAYOUTS = 16
_FAR = ("value", "far outside", "check its units")
_LATE = ("date", "past", "the model has seen no time so late")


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
    """Of a text feature, or the words of free text. Where training had gaps, they are one more level, after these."""
    missing_values: tuple[GapMark, ...] = ()
    """The cells that mean a gap here, beside those that do in any column."""
    floor: float = 0.0
    """Of a number that kept clear of 0 in training: a value nearer to 0 than this, or past 0, is far too small."""
    style: Style = NO_STYLE
    is_stated: bool = False
    """Whether an imported equation says how it is read, so that no training rows stand behind it."""
    takes_gaps: bool = True
    """False where that equation gives nothing to put in a gap."""

    @property
    def has_range(self) -> bool:
        """Whether `low` and `high` are known. An equation leaves them open."""
        return self.low > -LARGEST or self.high < LARGEST

    @property
    def unlisted_code(self) -> int:
        """The code of a level that is not listed. An equation refuses one, unless it has `OTHER_LEVEL` for it."""
        return len(self.levels) - 1 if self.is_stated and self.levels[-1:] == (OTHER_LEVEL,) else UNSEEN

    @property
    def refuses_unlisted(self) -> bool:
        return self.is_stated and self.unlisted_code == UNSEEN

    @property
    def level_names(self) -> tuple[str, ...]:
        return self.levels + (MISSING_LEVEL,) * self.has_gaps

    @lazy
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """By exact spelling, and by the folded one where just one level has that."""
        counts = Counter(map(fold, self.levels))
        folded = {fold(level): code for code, level in enumerate(self.levels) if counts[fold(level)] == 1}
        return {level: code for code, level in enumerate(self.levels)}, folded

    @lazy
    def _named_gaps(self) -> frozenset[str]:
        return gap_spellings(self.levels if self.type == "text" else ())

    def text_of(self, column: Column) -> Column:
        """Give a text feature's column its own gaps: its marks, and none that is one of its levels."""
        return without_marks(with_labels(column, self._named_gaps), self.missing_values, as_text=True)

    @lazy
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.levels)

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
        elif self.is_stated:
            treatment = "scored as the equation says"
        elif self.type == "free_text":
            treatment = "taken as a text with no words"
        elif self.type != "text":
            treatment = FILLED
        else:
            treatment = "taken as a level of its own" if self.has_gaps else "scored as the average level"
        message = f"column {quote(self.name)}: {counted(count, 'gap')}, {treatment}; missing=error refuses gaps"
        return Notice("imputed", message, self.name, rows, (count, "gap"))

    def range_notice(self, values: Floats, rows: Integers, noun: str, where: str, advice: str) -> Notice:
        low, high, example = map(self.shown, (self.low, self.high, values[rows[0]]))
        remark = f"{counted(len(rows), noun)} {where} the training range of {low} to {high}, such as {example}"
        return column_notice("out_of_range", self.name, f"{remark}; {advice}", rows, noun)

    def describe(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.name, "type": self.type}
        if self.type == "text":
            entry["levels"] = list(self.levels)
        elif self.type == "free_text":
            entry["word_count"] = len(self.levels)
        elif self.type != "boolean" and self.has_range:
            entry["range"] = [self.low, self.high]
        if self.style.unit:
            entry["unit"] = self.style.unit
        if self.missing_values:
            entry["missing_values"] = list(map(shown_mark, self.missing_values))
        return entry


@dataclass(frozen=True)
class Features:
    """The checked features of some rows.

    `numbers` (n, p) has NaN in gaps. `codes` (n, t) has each text feature's level, or `UNSEEN`. The level of free
    text is one word drawn from it, which serves to watch for drift and has no part in the score.
    """

    numbers: Floats
    codes: Integers
    offsets: Floats
    """What each of the schema's offsets adds to the score: (n, m)."""
    words: tuple[WordCounts, ...] = ()
    """Of each of the schema's free texts. Rows that were made up have none, and get their average effect."""

    @property
    def arrays(self) -> tuple[Floats, ...]:
        """All that tells one row from another."""
        offsets = (self.offsets,) if self.offsets.shape[1] else ()
        return self.numbers, self.codes, *offsets, *map(sketch, self.words)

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
        words = tuple(counts[rows] for counts in self.words) if self.words else ()
        return Features(
            take_rows(self.numbers, rows), take_rows(self.codes, rows), take_rows(self.offsets, rows), words
        )


class _Layout(NamedTuple):
    positions: dict[str, int]
    """Where a table has each of a schema's inputs."""
    plain: Sequence[int]
    """Where it has the features of the type `number`: a range if they are side by side, and so need no copy."""


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    missing: Literal["impute", "error", "drop"] = "impute"
    unseen: Literal["warn", "error"] = "warn"
    unnamed_width: int = 0
    """How many columns training had, if they had no names. Rows as wide match even if some were left out."""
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
        return tuple(feature for feature in self.features if feature.type not in TEXT_TYPES)

    @lazy
    def texts(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.type in TEXT_TYPES)

    @lazy
    def free_texts(self) -> tuple[Feature, ...]:
        """Those of `texts` that are used by their words."""
        return tuple(feature for feature in self.texts if feature.type == "free_text")

    @lazy
    def indexed(self) -> tuple[Feature, ...]:
        """The numbers and then the texts. Terms and plots know a feature by its index here."""
        return self.numbers + self.texts

    @lazy
    def habits(self) -> Habits:
        """The decimal marks and the orders of dates that training had, in any of its columns."""
        styles = {feature.style for feature in self.inputs}
        marks = frozenset(style.decimal for style in styles if style.decimal)
        return Habits(marks, date_orders=frozenset(style.date_format for style in styles if style.date_format))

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
    def unremarkable(self) -> tuple[Floats, Floats]:
        """The bounds of `usual`, but a date goes no later than it did in training."""
        return self.usual[0], np.where(self.days_per_unit > 0, self.ranges[1], self.usual[1])

    @lazy
    def missing_codes(self) -> Floats:
        """The numbers that mean a gap in each of `numbers`, filled out with NaN: (most codes, p). No day is one."""
        marked = ((index, feature) for index, feature in enumerate(self.numbers) if feature.missing_values)
        codes = {index: codes_of(feature.missing_values) for index, feature in marked if feature.type != "date"}
        table = np.full((max(map(len, codes.values()), default=0), len(self.numbers)), np.nan)
        for index, column in codes.items():
            table[: len(column), index] = column
        return table

    def with_features(self, changed: Iterable[Feature]) -> "Schema":
        """Put these features in for those with their names."""
        if not (by_name := {feature.name: feature for feature in changed}):
            return self
        return replace(self, features=tuple(by_name.get(feature.name, feature) for feature in self.features))

    def with_floors(self, medians: Floats, row_count: int) -> "Schema":
        """Give a floor to each number that keeps clear of 0: a tenth of its value nearest to that."""
        low, high = self.ranges
        nearest = np.where(low > 0, low, np.minimum(high, 0))
        # Of n values that reach down to 0, the least is about 2/n of their median.
        is_clear = np.abs(nearest) > np.abs(medians) * min(15 / row_count, 0.3)
        is_count = (np.abs(nearest) <= 10) & (low % 1 == 0) & (high % 1 == 0)  # 0 is only the next count down.
        floors = np.where(is_clear & ~is_count, nearest / 10, 0.0)
        return self.with_features(
            Feature(old.name, old.type, old.has_gaps, old.low, old.high, (), old.missing_values, floor, old.style)
            for old, floor in zip(self.numbers, floors.tolist(), strict=True)
            if floor and old.type == "number"
        )

    def conform(
        self, table: Table, training: Mask | None = None, measured: bool = False
    ) -> tuple[Features, list[Notice]]:
        """Read the features of every row. `training` marks the rows of a fit, and no others are warned of.

        `measured` promises that the features' ranges and gaps are those of all the rows of this table.
        """
        codes = np.empty((table.row_count, len(self.texts)), dtype=np.int32)
        offsets = np.empty((table.row_count, len(self.offsets)))
        if table.row_count == 0:
            if self.unnamed_width and table.named and table.line:
                self.positions(table)  # A lone row of text may have been taken for a header.
            no_words = tuple(feature.vocabulary.read([])[0] for feature in self.free_texts)
            return Features(np.empty((0, len(self.numbers))), codes, offsets, no_words), []
        if not (table.named or self.unnamed_width) and any(notice.code == "header_guessed" for notice in table.notices):
            self._check_first_row(table)
        reader = _FeatureReader(self, table, self._layout_of(table), training, [])
        numbers = reader.numbers(measured)
        words = []
        for index, feature in enumerate(self.texts):
            if feature.type == "text":
                codes[:, index] = reader.codes(feature)
            else:
                counts, codes[:, index] = reader.words(feature)
                words.append(counts)
        for index, offset in enumerate(self.offsets):
            offsets[:, index] = reader.offset(offset)
        return Features(numbers, codes, offsets, tuple(words)), reader.notices

    def _check_first_row(self, table: Table) -> None:
        """Refuse to score a header that was taken for data, as `country,2020` may be above a few rows."""
        cells = (table.column(index).cell(0) for index in range(len(table.names)))
        if sum(cell_text(cell or "") in self._names for cell in cells) >= len(self._names) > 0:
            remark = "it was read as data, but names the model's columns; set the option header to true or false"
            raise table.error("shape_mismatch", None, [0], remark)

    def _layout_of(self, table: Table) -> _Layout:
        """Find the features in a table. Callers send the same columns again and again, so a few layouts are kept."""
        is_as_trained = table.names == self._names or (not table.named and len(table.names) == len(self.inputs))
        key = None if is_as_trained else (table.names, table.named)
        if (layout := self._layouts.get(key)) is not None:
            return layout
        indices = range(len(self.inputs)) if is_as_trained else self.positions(table)
        positions = dict(zip(self._names, indices, strict=True))
        plain = [positions[feature.name] for feature in self.features if feature.type == "number"]
        run = range(plain[0], plain[0] + len(plain)) if plain else range(0)
        layout = _Layout(positions, run if plain == list(run) else plain)
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        if is_as_trained or sum(map(len, table.names)) <= 100 * len(self.features) + 1000:
            self._layouts[key] = layout
        return layout

    @lazy
    def _layouts(self) -> dict[tuple[tuple[str, ...], bool] | None, _Layout]:
        return {}

    def positions(self, table: Table) -> list[int]:
        """Find each of `inputs` in a table, by its name."""
        if not table.named and len(table.names) != self.unnamed_width:
            widths = f"each row has {counted(len(table.names), 'value')}, and the model takes {len(self.inputs)}"
            raise DataError("shape_mismatch", f"{widths}: {listed(self._names)}")
        matches = {name: position for name in self._names if (position := table.find(name)) is not None}
        claims = Counter(matches.values())
        # A column that several features could mean is only the one's that has its exact name.
        matches = {name: index for name, index in matches.items() if claims[index] == 1 or table.names[index] == name}
        if lacking := [name for name in self._names if name not in matches]:
            roles = {offset.name: offset.role for offset in self.offsets if offset.name in lacking}
            row = None if table.line else 0
            faults = [Fault(row, name, f"the {roles.get(name, 'feature')} is absent") for name in lacking]
            needs = [f"{quote(name)} is the model's {role}, which every row needs" for name, role in roles.items()]
            needs += [
                f"the model has no value to fill {quote(each.name)} with"
                for each in self.features
                if each.name in lacking and not each.takes_gaps
            ][:1]
            advice = "; ".join(needs) or "send null, or an empty cell, to have a value imputed"
            if self.unnamed_width and table.line:
                advice = "training had no header, so set header=false if the first row is data"
            raise DataError("missing_feature", f"the rows lack {listed(lacking)}; {advice}", faults)
        return list(matches.values())


@dataclass
class _FeatureReader:
    """Reads one table as a schema says, and collects the warnings."""

    schema: Schema
    table: Table
    layout: _Layout
    training: Mask | None
    notices: list[Notice]
    shown: Habits | None = None
    """What some columns showed of a convention that training did not have."""

    def numbers(self, measured: bool) -> Floats:
        """Read and check all but the text features. Plain numbers are not copied, unless one stands for a gap."""
        schema = self.schema
        numbers = self.table.floats(self.layout.plain) if self.layout.plain and not self._doubts_points() else None
        if numbers is None or len(self.layout.plain) < len(schema.numbers):
            numbers = self._by_column(numbers)
        if len(schema.missing_codes):
            numbers = self._without_codes(numbers)
        if measured:
            unusual = np.flatnonzero(schema.gaps | (np.abs(schema.ranges).max(axis=0) > LARGEST)).tolist()
        else:
            unusual = columns_outside(numbers, *schema.unremarkable)  # A gap fails every comparison.
        for index in unusual:
            self._check_numbers(index, numbers[:, index])
        return numbers

    def _doubts_points(self) -> bool:
        """Whether a file's own matrix may have taken 1.234 for what it seems, where training would not."""
        if "," not in self.schema.habits.marks or self.table.line is None or self.training is not None:
            return False
        return self.table.column(self.layout.plain[0]).habits.marks != {","}

    def codes(self, feature: Feature) -> Integers:
        """Read a text feature as its levels."""
        column = self._text_column(feature)
        gap = len(feature.levels) if feature.has_gaps else UNSEEN
        codes = np.array([*map(feature.code_of_cell, column.distinct.cells), gap])[column.distinct.codes]
        if self.training is None and len(rows := ((codes == UNSEEN) & (column.distinct.codes >= 0)).nonzero()[0]):
            if feature.refuses_unlisted:
                remark = f"is not one of the equation's levels, {listed(feature.levels)}"
                raise column.error("unseen_level", rows, remark, feature.name)
            if self.schema.unseen == "error":
                raise column.error("unseen_level", rows, "was not seen in training", feature.name)
            levels = listed(dict.fromkeys(map(column.cell, first_rows(rows))), 3)
            remark = f"{counted(len(rows), 'row')} with a level not seen in training ({levels})"
            scored_as = OTHER_LEVEL if feature.is_stated else "the average level"
            remark += f", scored as {scored_as}; unseen=error refuses them"
            codes[rows] = feature.unlisted_code
            self.notices.append(column_notice("unseen_level", feature.name, remark, rows, "row"))
        return codes

    def words(self, feature: Feature) -> tuple[WordCounts, Integers]:
        """Read free text as the counts of its words, and as the level of one of them."""
        distinct = self._text_column(feature).distinct
        counts, drawn = feature.vocabulary.read([*map(cell_text, distinct.cells), ""])  # A gap's code is −1.
        drawn[-1] = len(feature.levels) if feature.has_gaps else UNSEEN
        is_strange = (np.diff(counts.indptr) == 0)[distinct.codes] & (distinct.codes >= 0)
        if self.training is None and len(rows := np.flatnonzero(is_strange)):
            remark = f"{counted(len(rows), 'row')} with no word that the model knows, scored as an empty text"
            self.notices.append(column_notice("unseen_words", feature.name, remark, rows, "row"))
        return counts[distinct.codes], drawn[distinct.codes]

    def _text_column(self, feature: Feature) -> Column:
        column = self._column(feature.name)
        check_present(self.table, column)
        column = self._checked(feature, feature.text_of(column))
        self._check_gaps(feature, column.distinct.codes < 0)
        return column

    def offset(self, offset: Offset) -> Floats:
        """Read what an offset adds to the score."""
        values = offset.read(self.table, self._as_in_training(offset.name, offset.style), self.training, self.notices)
        if self.training is None and len(far := np.flatnonzero(offset.is_far(values))):
            self.notices.append(_as_feature(offset).range_notice(values, far, *_FAR))
        return offset.on_score_scale(values)

    def _column(self, name: str) -> Column:
        return self.table.column(self.layout.positions[name])

    def _as_in_training(self, name: str, style: Style) -> Column:
        """Let training settle what a column's own cells, and its file, do not."""
        column = self._column(name)
        trained = self.schema.habits
        habits = None
        # Where training had two conventions, one column's says nothing about another's.
        if len(trained.marks) > 1 or len(trained.date_orders) > 1:
            marks = trained.marks if len(trained.marks) > 1 else column.habits.marks
            orders = trained.date_orders if len(trained.date_orders) > 1 else column.habits.date_orders
            habits = Habits(marks, column.habits.semicolons, orders) if self.training is None else None
        return column.in_style(style, habits or self.shown)

    def _read(self, feature: Feature) -> Reading:
        column = without_unit(self._as_in_training(feature.name, feature.style), feature.style.unit)
        column = without_marks(column, feature.missing_values)
        # An equation does not say whether its smoke is written 1 or true.
        is_untyped = feature.is_stated and feature.type == "number" and len(column.numbers().unread)
        kind = "boolean" if is_untyped and not len(column.truths().unread) else feature.type
        reading = read_as(kind, self.table, self._checked(feature, column))
        self.notices += reading.notices
        return reading

    def _by_column(self, plain: Floats | None) -> Floats:
        """Read the numbers column by column, but for those that are already in `plain`."""
        known = iter(() if plain is None else plain.T)
        columns = []
        others = set[Style]()
        for feature in self.schema.numbers:
            if plain is not None and feature.type == "number":
                columns.append(next(known))
                continue
            reading = self._read(feature)
            columns.append(reading.values)
            if reading.style[:2] != feature.style[:2] and reading.style[:2] != (None, None):
                others.add(reading.style)
        if others and self._departs(others):
            self.notices.clear()
            return self._by_column(plain)
        # Column by column in memory: that takes no turning, and products with few columns are faster so.
        return np.array(columns, dtype=np.float64).reshape(len(columns), self.table.row_count).T

    def _departs(self, styles: set[Style]) -> bool:
        """Note whether records, which have no file to tell it, plainly follow another convention than training."""
        trained = self.schema.habits
        marks = frozenset(style.decimal for style in styles if style.decimal and trained.marks) - trained.marks
        orders = frozenset(style.date_format for style in styles if style.date_format and trained.date_orders)
        orders &= {"dmy", "mdy"} - trained.date_orders
        is_file = self._column(self.schema.numbers[0].name).habits != NO_HABITS
        if is_file or self.shown is not None or self.training is not None:
            return False
        self.shown = Habits(marks, date_orders=orders) if marks or orders else None
        return self.shown is not None

    def _without_codes(self, numbers: Floats) -> Floats:
        """Do for a whole matrix what `without_marks` does for a column. It copies only if there is a code."""
        is_code = numbers == self.schema.missing_codes[0]
        for codes in self.schema.missing_codes[1:]:
            is_code |= numbers == codes
        if not is_code.any():
            return numbers
        for index in np.flatnonzero(is_code.any(axis=0)).tolist():
            column = column_of(self.schema.numbers[index].name, numbers[:, index])
            column.line = self.table.line
            self._check_marks(self.schema.numbers[index], Marked(column, is_code[:, index]))
        return np.where(is_code, np.nan, numbers)

    def _checked(self, feature: Feature, column: Column) -> Column:
        if isinstance(column, Marked):
            self._check_marks(feature, column)
        return column

    def _check_marks(self, feature: Feature, column: Marked) -> None:
        rows = column.rows if self.training is None else column.rows[self.training[column.rows]]
        if self.schema.missing == "error" and len(rows):
            remark = "stands for no value (see missing_values), and missing=error"
            raise column.source.error("missing_value", rows, remark, feature.name)
        self.notices.append(replace(column.notice, column=feature.name))

    def _check_numbers(self, index: int, values: Floats) -> None:
        feature = self.schema.numbers[index]
        check_size(self.table, feature.name, values)
        self._check_gaps(feature, np.isnan(values))
        if self.training is not None:
            return
        least, most = (bounds[index] for bounds in self.schema.unremarkable)
        is_late = (values > most) & (self.schema.days_per_unit[index] > 0)
        if len(far := np.flatnonzero((values < least) | ((values > most) & ~is_late))):
            self.notices.append(feature.range_notice(values, far, *_FAR))
        if len(late := np.flatnonzero(is_late)):
            self.notices.append(feature.range_notice(values, late, *_LATE))

    def _check_gaps(self, feature: Feature, gaps: Mask) -> None:
        if len(rows := (gaps if self.training is None else gaps & self.training).nonzero()[0]):
            if self.schema.missing == "error":
                raise self.table.error("missing_value", feature.name, rows, "no value, and missing=error")
            if not feature.takes_gaps:
                raise self.table.error("missing_value", feature.name, rows, "no value, and the equation gives no fill")
            is_empty = self.training is not None and len(rows) == self.training.sum()
            self.notices.append(feature.gap_notice(len(rows), first_rows(rows), is_empty))


def _as_feature(offset: Offset) -> Feature:
    return Feature(offset.name, "number", False, offset.low, offset.high, (), offset.missing_values, style=offset.style)
