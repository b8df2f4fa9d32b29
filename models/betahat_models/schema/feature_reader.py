"""Reading and checking the cells of a table's features, with a warning for each that is unusual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, columns_outside
from betahat_models.core.errors import Notice, counted, first_rows, listed
from betahat_models.schema.columns import LARGEST, check_present, check_size, read_as
from betahat_models.schema.features import OTHER_LEVEL, UNSEEN, Feature, as_feature
from betahat_models.schema.roles import Offset
from betahat_models.schema.words import WordCounts
from betahat_models.tables import Column, Reading, Table, cell_text, column_of
from betahat_models.tables.cells import NO_HABITS, Habits, Style, column_notice
from betahat_models.tables.marks import (
    Marked,
    without_marks,
    without_unit,
)

if TYPE_CHECKING:
    from betahat_models.schema.schema import Schema

_FAR = ("value", "far outside", "check its units")
_LATE = ("date", "past", "the model has seen no time so late")


class Layout(NamedTuple):
    positions: dict[str, int]
    """Where a table has each of a schema's inputs."""
    plain: Sequence[int]
    """Where it has the features of the type `number`: a range if they are side by side, and so need no copy."""


@dataclass
class FeatureReader:
    """Reads one table as a schema says, and collects the warnings."""

    schema: "Schema"
    table: Table
    layout: Layout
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
            self.notices.append(as_feature(offset).range_notice(values, far, *_FAR))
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
