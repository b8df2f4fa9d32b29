"""A column that a model takes, and the checked values of such columns in some rows."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.errors import Notice, counted, quote
from betahat_models.core.lazy import lazy
from betahat_models.schema.columns import LARGEST, level_names
from betahat_models.schema.roles import Offset
from betahat_models.schema.words import Vocabulary, WordCounts, sketch
from betahat_models.tables import Cell, Column, cell_text, fold
from betahat_models.tables.cells import NO_STYLE, Style, column_notice
from betahat_models.tables.marks import (
    GapMark,
    gap_spellings,
    shown_mark,
    with_labels,
    without_marks,
)

FeatureType: TypeAlias = Literal["number", "boolean", "date", "text", "free_text"]
TEXT_TYPES = ("text", "free_text")

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"
UNSEEN = -1
FILLED = "filled with the training median"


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


def as_feature(offset: Offset) -> Feature:
    return Feature(offset.name, "number", False, offset.low, offset.high, (), offset.missing_values, style=offset.style)
