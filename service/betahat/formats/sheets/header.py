"""Finding the header among the first rows: below any title, and above any row of units."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

from betahat.formats.errors import unreadable
from betahat.formats.sheets.grid import Kind, kind_of
from betahat_models.core.errors import Notice, quote
from betahat_models.tables import Cell, Table, cell_text
from betahat_models.tables.numbers import FLAG

_HEAD_ROWS = 60
_HEAD_CELLS = 200_000
_PAST_THE_END = 2**62
_JUDGED_COLUMNS = 40
"""The kinds of this many columns from each side of a row are enough to tell what it is."""
_PERIOD = re.compile(rf"(1[789]|20)\d\d(-\d\d){{0,2}}(\.0|{FLAG})?")
"""A year, a month or a day."""
_LIKE_A_PERIOD = re.compile(rf"\d{{4}}|{_PERIOD.pattern}")
_MOST_YEARS_APART = 10
"""As censuses are. Numbers that are further apart may only happen to look like years."""
_USUAL_NAME = re.compile(
    r"(\w+ )?(text|message|msg|sms|body|content|comment|review|sentence|description|subject|title|tweet|note|name"
    r"|question|answer|label|class|category|target|sentiment|id)s?|[^\W_]+_\w+|[vx]\d+|y",
    re.IGNORECASE,
)
"""What the columns of a file of text are mostly called."""
_PROSE_WORDS = 5
"""A text of so many words is a sentence, and seldom a name."""
_FRACTION = re.compile(r"[.,]\d\d?$")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-–—:]+|[%‰$€£¥#]|°.?|\D{1,6}/\D{1,6}|[a-zµ]{1,3}\^?[23²³]"
    r"|[kcmnµμu]?(m|g|l|s|w|wh|v|a|j|n|pa|hz|mol|cal|bar)|h|hrs?|hours?|min|sec|days?|months?|y(ea)?rs?"
    r"|t|ha|ft|in|mi|lbs?|oz|psi|ppm|rpm|bpm|mph|mmhg|hpa|db|usd|eur|gbp|chf|pcs|units?|count",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: Sequence[Cell]
    next_line: int
    after_empty: bool


@dataclass(frozen=True)
class Header:
    names: Sequence[str] | None
    """As written, so some may be empty. None where the table has no header."""
    data_line: int
    notices: tuple[Notice, ...] = ()


def head_of(rows: Iterable[tuple[int, Sequence[Cell]]]) -> list[Row]:
    """The first rows that are not empty."""
    head: list[Row] = []
    size, after_empty = 0, False
    for line, cells in rows:
        if head and not after_empty:
            head[-1] = head[-1]._replace(next_line=line)
        if len(head) == _HEAD_ROWS or (size > _HEAD_CELLS and len(head) > 5):
            break
        is_empty = cells.count("") == len(cells)
        if not is_empty:
            head.append(Row(line, cells, _PAST_THE_END, after_empty))
            size += len(cells)
        after_empty = is_empty
    return head


def find_header(head: list[Row], option: int | bool | None) -> Header:
    """Find the header. `option` is False for none, None to search, and otherwise says that it is the first row."""
    if not head:
        raise unreadable("the data is empty")
    if option is False:
        return Header(None, head[0].line)
    top = head[0]
    head = head if option else _below_misfits(head)
    profile = _Profile(head)
    index, is_header = (0, True) if option else profile.locate()
    row, notices = head[index], []
    if row is not top:
        message = (
            f"the table was taken to start on line {row.line}, and what is above it "
            f"({_opening(top)}) was skipped; the option header names another line"
        )
        notices.append(Notice("rows_skipped", message))
    if option is None and not is_header:
        guess = "was read as data, so the columns are x0, x1, ...; if it is the header, set header=true"
        notices.append(_guess_notice(row, guess))
    elif option is None and (doubt := profile.doubt_of_header(index)):
        notices.append(_guess_notice(row, f"was read as the header, though {doubt}; if it is data, set header=false"))
    if not is_header:
        return Header(None, row.line, tuple(notices))

    names = [" ".join(cell_text(cell).split()) for cell in row.cells]
    if len(names) > 1:
        names[0] = names[0].removeprefix("# ") if names[0][:5].lower() != "# of " else names[0]
    if index + 2 < len(head) and profile.is_units(index + 1):
        row = head[index + 1]
        notices.append(Notice("rows_skipped", f"line {row.line} ({_opening(row)}) was skipped as a row of units"))
    return Header(names, row.next_line, tuple(notices))


def words_read_as_data(table: Table) -> list[str]:
    """The cells of a file's first row, if it is all text and was guessed to be no header."""
    if table.named or not table.row_count or all(notice.code != "header_guessed" for notice in table.notices):
        return []
    words = []
    for index in range(len(table.names)):
        cell = table.column(index).cell(0)
        if cell is not None and kind_of(cell) is Kind.VALUE:
            return []
        words.append(" ".join(cell_text(cell or "").split()))
    return words


def _below_misfits(head: list[Row]) -> list[Row]:
    """Leave out first rows that have more or fewer fields than the table, if the next one plainly names its columns."""
    widths = [len(row.cells) for row in head]
    start = widths.index(mode(widths))
    return head[start:] if start and _Profile(head[start:]).is_names(0) else head


def _opening(row: Row) -> str:
    return quote(", ".join(cell_text(cell) for cell in row.cells[:10] if cell != ""))


def _guess_notice(row: Row, guess: str) -> Notice:
    return Notice("header_guessed", f"line {row.line} ({_opening(row)}) {guess}")


class _Likeness(NamedTuple):
    """How a row of text compares with the columns below it."""

    recurring: int = 0
    """Its cells that are also below."""
    strangers: int = 0
    """Its cells above a few levels, of which they are none."""
    above_prose: tuple[str, ...] = ()
    has_usual_name: bool = False

    @property
    def is_data(self) -> bool:
        if self.has_usual_name and self.above_prose:
            return False
        # A rare label does not recur soon, so a sentence above sentences outweighs it. A question may be a form's.
        is_prose = any(len(text.split()) >= _PROSE_WORDS and text[-1] not in "?:" for text in self.above_prose)
        return self.recurring > self.strangers or (is_prose and self.recurring + 1 >= self.strangers)

    @property
    def may_be_data(self) -> bool:
        return not self.has_usual_name and bool(self.recurring or (self.above_prose and self.strangers < 2))


class _Profile:
    """The kinds of cell in the first rows, and the columns that hold values further down."""

    def __init__(self, head: list[Row]) -> None:
        self._head = head
        width = max(len(row.cells) for row in head)
        judged = [index for index in range(width) if min(index, width - 1 - index) < _JUDGED_COLUMNS]
        self._cells = [[row.cells[index] if index < len(row.cells) else "" for index in judged] for row in head]
        self._known: dict[int, list[Kind]] = {}
        self._filled = [len(cells) - cells.count("") for cells in self._cells]
        self._span = max(self._filled)
        self.periods = self._find_periods()
        """The row that names columns by years or the like, which then count as words."""
        if self.periods is not None:
            self._known[self.periods] = [Kind.GAP if cell == "" else Kind.WORD for cell in self._cells[self.periods]]
        wide = [index for index in range(len(head)) if self._is_wide(index)] or [0]
        lower = zip(*map(self._kinds, wide[len(wide) // 2 :][-8:]), strict=True)
        self._valued = [
            column for column, kinds in enumerate(lower) if kinds.count(Kind.VALUE) >= max(kinds.count(Kind.WORD), 1)
        ]

    def locate(self) -> tuple[int, bool]:
        """The row on which the table starts, and whether that row is a header."""
        start = self._after_details()
        rows = range(start, len(self._head))
        data = next((index for index in rows if self._is_wide(index) and self.is_data(index)), None)
        if data is None:  # All is text, so the header is the first row that is about as full as any.
            first = next((index for index in rows if self._reach(index) > 0.6 * self._span), start)
            return first, not self._likeness(first).is_data

        best = None
        for index in range(start, data):
            if self._could_name(index) and (best is None or self._outranks(index, best)):
                best = index
        if best is not None:
            return best, not self._likeness(best).is_data
        first = next(index for index in rows if self.is_data(index))
        return first, self._has_numbers_for_names(first)

    def doubt_of_header(self, index: int) -> str | None:
        """Say why the row that is taken for the header may be data, if it may."""
        if self.is_data(index) or index == self.periods:
            return "it holds numbers"
        return "it is like the rows below" if self._likeness(index).may_be_data else None

    def is_data(self, index: int) -> bool:
        values, words = self._in_valued(index, Kind.VALUE), self._in_valued(index, Kind.WORD)
        return values > words and not self._is_remark(index)

    def is_names(self, index: int) -> bool:
        """Whether a row has no values, and words above all that the rows below have."""
        names = self._in_valued(index, Kind.WORD)
        return 0 < names == len(self._valued) and Kind.VALUE not in self._kinds(index) and not self.is_units(index)

    def is_units(self, index: int) -> bool:
        texts = [cell_text(cell) for cell in self._cells[index] if cell != ""]
        if not self._valued or self.is_data(index) or not all(map(_UNIT.fullmatch, texts)):
            return False
        under_values = [self._cells[index][column] for column in self._valued]
        if self._in_valued(index, Kind.WORD):
            return len(under_values) - under_values.count("") > 1 or texts[0][0] in "(["
        # Dashes alone could be a row of missing values, unless they rule a line or stand under numbers only.
        is_rule = all(len(text) > 2 for text in texts)
        return is_rule or (len(texts) > 1 and len(texts) < self._span and Kind.WORD not in self._kinds(index))

    def _kinds(self, index: int) -> list[Kind]:
        if index not in self._known:
            self._known[index] = list(map(kind_of, self._cells[index]))
        return self._known[index]

    def _in_valued(self, index: int, kind: Kind) -> int:
        kinds = self._kinds(index)
        return sum(kinds[column] is kind for column in self._valued)

    def _is_wide(self, index: int) -> bool:
        return 2 * self._filled[index] > self._span

    def _reach(self, index: int) -> int:
        """The cells filled, counting the empty corner that pandas leaves above its index."""
        return self._filled[index] + (self._cells[index][0] == "" and self._cells[-1][0] != "")

    def _is_remark(self, index: int) -> bool:
        """Whether a row reads like `Exported:, 2024-01-31` or `# a comment`."""
        first = cell_text(self._cells[index][0])
        return self._filled[index] <= 2 and (first.endswith(":") or first.startswith("# "))

    def _could_name(self, index: int) -> bool:
        if self.is_data(index):
            return False
        return 2 * self._reach(index) > self._span or self._kinds(index).count(Kind.WORD) > 1

    def _outranks(self, later: int, earlier: int) -> bool:
        """Whether a later row is the header, and an earlier one is a title or names groups of columns."""
        if self._in_valued(later, Kind.VALUE) > self._in_valued(earlier, Kind.VALUE) or self.is_units(later):
            return False
        if self._in_valued(later, Kind.WORD) < max(self._in_valued(earlier, Kind.WORD), 1):
            return False
        if self._reach(later) != self._reach(earlier):
            return self._reach(later) > self._reach(earlier)
        above = self._head[earlier].cells
        repeats = len({cell for cell in above if cell != ""}) < len(above) - above.count("")
        is_fuller = self._filled[later] > self._filled[earlier] and self._cells[later][0] != "" and self._span > 2
        return repeats or is_fuller or self._head[later].after_empty or self._is_remark(earlier)

    def _after_details(self) -> int:
        """The row after a block of labels and values, such as `Exported, 2024-01-31`, and an empty row."""
        for index, row in enumerate(self._head[:-1]):
            is_names = self._kinds(index).count(Kind.WORD) == self._filled[index] >= self._span - 1
            if index and row.after_empty and is_names and self._in_valued(index, Kind.WORD):
                return index if self._filled[index] > 1 and self.is_data(index + 1) else 0
            if self._filled[index] > 2 or (index and Kind.VALUE in self._kinds(index)[:1]):
                break
        return 0

    def _has_numbers_for_names(self, index: int) -> bool:
        """Whether a row of values is a header all the same: `0,1,2` from pandas, or `400,410,protein`."""
        if index + 1 == len(self._head):
            return False
        if self._in_valued(index, Kind.WORD):
            return True
        cells = [cell_text(cell) for cell in self._head[index].cells]
        counted = [int(cell) for cell in cells if cell.isdecimal() and len(cell) <= 6]
        if not counted or counted != list(range(counted[0], counted[0] + len(counted))):
            return False
        if len(counted) < len(cells):
            has_index = cells[0] == "" and counted[0] == 0 and len(counted) == len(cells) - 1
            return has_index and cell_text(self._cells[index + 1][0]) == "0"
        below = (cell_text(cell) for cell in self._cells[index + 1])
        return counted[0] == 0 and len(counted) > 2 and not any(cell.lstrip("-").isdecimal() for cell in below)

    def _find_periods(self) -> int | None:
        """Find a row like `country,2020,2010`: periods above other cells, and below no names of their own.

        They must be several and in order, unless all the numbers below them have fractions.
        """
        for index, cells in enumerate(self._cells[:-1]):
            if not self._is_wide(index) or Kind.VALUE not in self._kinds(index):
                continue
            columns = [column for column, kind in enumerate(self._kinds(index)) if kind is Kind.VALUE]
            periods = [cell_text(cells[column]) for column in columns]
            if len(set(filter(_PERIOD.fullmatch, periods))) < len(periods):
                return None
            if any(len({row[column] for column in columns} - {""}) == len(columns) for row in self._cells[:index]):
                return None
            below = [cell_text(row[column]) for row in self._cells[index + 1 :] for column in columns]
            if len(periods) < 2 + (len(periods) == len(cells)) or sorted(periods) not in (periods, periods[::-1]):
                values = [cell for cell in below if kind_of(cell) is Kind.VALUE]
                if len(values) < 5 or not all(map(_FRACTION.search, values)) or any(map(_FRACTION.search, periods)):
                    return None
            are_near = all(abs(int(a[:4]) - int(b[:4])) <= _MOST_YEARS_APART for a, b in pairwise(periods))
            alike = _PERIOD if are_near else _LIKE_A_PERIOD
            return index if 2 * sum(map(bool, map(alike.fullmatch, below))) <= len(below) - below.count("") else None
        return None

    def _likeness(self, index: int) -> _Likeness:
        """Compare a row with the columns of text below it. A word above numbers is a name, whatever those show."""
        cells = self._cells[index]
        if self._in_valued(index, Kind.WORD):
            return _Likeness()
        below = [row for row in self._cells[index + 1 :] if row != cells]  # Joined files repeat their header.
        recurring, strangers, above_prose, has_usual_name = 0, 0, [], False
        for cell, column in zip(cells, zip(*below, strict=True), strict=False):
            is_ticked = set(column) == {cell, ""}  # A form writes a box's name where it was ticked.
            if cell == "":
                continue
            if cell in column and not is_ticked:
                recurring += 1
                continue
            has_usual_name |= is_ticked or bool(_USUAL_NAME.fullmatch(cell_text(cell)))
            if 2 * len(set(column)) <= len(column):
                strangers += 1
            elif 4 * sum(len(cell_text(text).split()) >= _PROSE_WORDS for text in column) >= len(column):
                above_prose.append(cell_text(cell))
        return _Likeness(recurring, strangers, tuple(above_prose), has_usual_name)
