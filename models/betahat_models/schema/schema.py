"""The features of a model, and the one way from a table to them, for training and serving alike."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.errors import DataError, Fault, Notice, counted, listed, quote
from betahat_models.core.lazy import lazy
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.feature_reader import FeatureReader, Layout
from betahat_models.schema.features import TEXT_TYPES, Feature, Features, as_feature
from betahat_models.schema.roles import Offset
from betahat_models.tables import Table, cell_text
from betahat_models.tables.cells import Habits
from betahat_models.tables.marks import (
    codes_of,
)

_MOST_LAYOUTS = 16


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
            columns.setdefault(offset.name, as_feature(offset))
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
        reader = FeatureReader(self, table, self._layout_of(table), training, [])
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

    def _layout_of(self, table: Table) -> Layout:
        """Find the features in a table. Callers send the same columns again and again, so a few layouts are kept."""
        is_as_trained = table.names == self._names or (not table.named and len(table.names) == len(self.inputs))
        key = None if is_as_trained else (table.names, table.named)
        if (layout := self._layouts.get(key)) is not None:
            return layout
        indices = range(len(self.inputs)) if is_as_trained else self.positions(table)
        positions = dict(zip(self._names, indices, strict=True))
        plain = [positions[feature.name] for feature in self.features if feature.type == "number"]
        run = range(plain[0], plain[0] + len(plain)) if plain else range(0)
        layout = Layout(positions, run if plain == list(run) else plain)
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        if is_as_trained or sum(map(len, table.names)) <= 100 * len(self.features) + 1000:
            self._layouts[key] = layout
        return layout

    @lazy
    def _layouts(self) -> dict[tuple[tuple[str, ...], bool] | None, Layout]:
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
