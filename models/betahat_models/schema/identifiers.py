"""Telling a column of whole numbers that names its rows from one that measures them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.tables import Cell, Table, cell_text, fold

Role: TypeAlias = Literal["quantity", "identifier", "levels"]

_PEOPLE = "customer|client|patient|subject|subj|participant|respondent|applicant|borrower|policyholder"
_THINGS = (
    f"{_PEOPLE}|cust|pat|user|member|person|student|employee|emp|passenger|household|hh|account|acct|acc|loan|policy|"
    "claim|order|invoice|transaction|trans|txn|tx|ticket|application|app|contract|case|record|rec|row|obs|observation|"
    "sample|serial|ser|reference|ref|item|product|card|phone|booking|session|encounter|visit|admission|event|entry|"
    "store|shop|school|firm|company|hospital|study|device|message|doc|document|file|unique|agreement|kunden?"
)
_ID = re.compile(
    rf"(.* )?(id|uid|uuid|guid|identifier|pk|mrn|ssn|seqn|row ?names?)|.* id \d+|{_PEOPLE}|"
    rf"(.* )?({_THINGS})id|id ?({_THINGS}|num|no|nr|number|code)"
)
"""Names that no quantity has, such as `id`, `PassengerId`, `id_client`, `userid` and `subject`."""
_DOUBTFUL_ID = re.compile(r"(.* )?(id .*|ids|[cegnoprst]id)")
"""Names such as `SK_ID_CURR` and `pid`, but also `id_checks` and `num_ids`."""
_NUMBER = "no|nr|nbr|num|number|nummer|numero|serial|code|ref|reference|#"
_NUMBERING = f"{_NUMBER}|key|index|idx|seq"
_NUMBERED = re.compile(rf"(.* )?({_THINGS}) ?({_NUMBERING})|(.* )?(key|idx)")
"""Names such as `account_no`, which may also be a count, as `claim_number` often is."""
_ANY_NUMBER = re.compile(rf".* ({_NUMBER})")
"""Names such as `NHS number`, but also `atomic_number`."""
_COUNTER = re.compile(rf"({_THINGS}|{_NUMBERING}|level 0|unnamed( \d+)?|s ?no|sl no|sr no|line)")
"""Names such as `index` and `case`, which are an id only if the numbers look like one too."""
_TIMES = (
    "t|time|timestamp|ts|epoch|date|year|yr|quarter|qtr|month|week|wk|day|hour|minute|min|second|sec|period|trend|"
    "step|wave|season|age"
)
_MEASURED = re.compile(
    rf"(.* )?({_TIMES}|score|count|amount|total|rate|length)s?|({_TIMES}) (id|{_NUMBER})|"
    rf"(({_TIMES})s|age of|total|cum|cumulative) .*|.* (since|until|per) .*"
)
"""Names that say what they measure, whatever else is in them: `id_match_score`, `months_since_id`, `yearID`."""
_ORDERED = re.compile(rf"(.* )?(.|{_TIMES}|rank|ranking|position|place|trial|round|iteration|cycle|frame)s?( .*)?")
"""Times, ranks and the letters of algebra: quantities that can be 1, 2, 3 and so on."""
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|#")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_DIGITS = re.compile(r"[1-9]\d*")

_MOST_LEVELS = 20
_CALENDARS = [(1001, 2200), (1.9e11, 2.1e11), (1.9e13, 2.1e13), *((1.1e9 * 1e3**k, 2.2e9 * 1e3**k) for k in range(4))]
"""The ranges of years, of times written as 202401311200, and of Unix times. Many a counter starts at 1001."""
_NO_CHANCE = 100
"""A measurement would repeat about n²/(2·span) of its n values. Where that is this many, none is no accident."""
FEWEST_UNNAMED = 2 * _NO_CHANCE
"""It takes this many rows to tell an id by its numbers alone."""


def _words(name: str) -> str:
    """Split a name into words: `CustomerID`, `customer_id` and `Customer ID` are all `customer id`."""
    return fold(" ".join(_WORD.findall(name)))


def has_id_name(name: str) -> bool:
    """Whether a name could be an id's. The columns of a wide table often differ only in their digits."""
    return len(name) <= 100 and _has_id_words(_DIGITS.sub("1", name))


@lru_cache(maxsize=1024)
def _has_id_words(name: str) -> bool:
    words = _words(name)
    patterns = (_ID, _DOUBTFUL_ID, _NUMBERED, _COUNTER, _ANY_NUMBER)
    return any(pattern.fullmatch(words) for pattern in patterns) and not _MEASURED.fullmatch(words)


def find_id_column(table: Table, others: Iterable[str]) -> str | None:
    """Find the column that names the rows, apart from `others`.

    One with a different value in each row comes first, and only such a one will do under a doubtful name. No list
    of names has every language's, so the last resort is a first column whose many values all differ.
    """
    taken = set(map(table.find, others))
    named = [(index, name) for index, name in enumerate(table.names) if index not in taken and has_id_name(name)]
    named.sort(key=lambda entry: (_words(entry[1]) != "id", not _ID.fullmatch(_words(entry[1]))))
    sure = (name for _, name in named if _ID.fullmatch(_words(name)))
    keys = (name for index, name in named if table.row_count and _is_key(table.column(index).verbatim()))
    found = next(keys, None) or next(sure, None)
    if found is None and table.names and 0 not in taken and table.row_count > _MOST_LEVELS:
        return table.names[0] if _is_key(table.column(0).verbatim()) else None
    return found


def _is_key(cells: list[Cell | None]) -> bool:
    """Whether no cell is empty, repeated or a fraction."""
    texts = {"" if cell is None else cell_text(cell).strip() for cell in cells}
    return len(texts) == len(cells) and "" not in texts and not any(map(_FRACTION.fullmatch, texts))


def are_all_different(values: Floats) -> bool:
    """Whether these are whole numbers of which none repeats. The first few rows clear most columns."""
    if len(set(first := values[:32].tolist())) < len(first):
        return False
    parts = (values[:200], values[:5_000], values)
    return all(np.all(part == np.rint(part)) and len(np.unique(part)) == len(part) for part in parts)


def role_of(name: str, column: Floats, row_numbers: Integers | None, is_alone: bool) -> Role:
    """Judge a column of numbers by its name and its values. An id of a few groups is their levels.

    Where the column is a sample, `row_numbers` has the number of each row. A column that `is_alone` has no other
    feature beside it, so it is what the user meant to fit on unless its name says otherwise.
    """
    if has_id_name(name) and (role := _role_by_name(_words(name), column, row_numbers, is_alone)) != "quantity":
        return role
    if is_alone or not _is_serial(column, row_numbers):
        return "quantity"
    is_row_name = name == "X" and column[0] < column[-1] and _is_packed(column, row_numbers, np.inf)  # As R reads them.
    is_quantity = any(pattern.fullmatch(_words(name)) for pattern in (_ORDERED, _MEASURED))
    return "quantity" if is_quantity and not is_row_name else "identifier"


def _role_by_name(words: str, column: Floats, row_numbers: Integers | None, is_alone: bool) -> Role:
    """Judge a column whose name could be an id's. The more doubtful the name, the more its values must show."""
    values = column[~np.isnan(column)]
    if len(values) < 3 or np.any(values != np.rint(values)):
        return "quantity"
    count = len(np.unique(values))
    is_unique = count >= 0.95 * len(values)
    is_many = count > _MOST_LEVELS
    if _ID.fullmatch(words):
        return "identifier" if is_unique or is_many else "levels" if count > 2 else "quantity"
    is_long = is_many and values.min() >= 1000
    is_sorted = is_many and values.min() >= 0 and np.all(values[1:] >= values[:-1])
    is_key = is_long or (is_unique and count >= 10 and values.min() >= 0)
    if _NUMBERED.fullmatch(words):
        is_id = is_key
    elif _DOUBTFUL_ID.fullmatch(words):
        is_id = is_key or is_sorted
    elif is_alone or count < len(values):
        is_id = False
    elif _COUNTER.fullmatch(words):
        is_id = _is_packed(values, row_numbers, _NO_CHANCE / 10)
    else:
        is_id = is_sorted and (is_long or count >= FEWEST_UNNAMED) and not _ORDERED.fullmatch(words)
    return "identifier" if is_id else "quantity"


def _is_serial(values: Floats, row_numbers: Integers | None) -> bool:
    """Whether all-different whole numbers were handed out in turn, and are no measurements, times, ranks or grid."""
    if len(values) < FEWEST_UNNAMED or not are_all_different(values):
        return False
    low = values.min()
    high = values.max()
    if low < 0 or any(first < low < high < last for first, last in _CALENDARS):
        return False
    is_rising = np.all(values[1:] > values[:-1])
    is_grid = np.gcd.reduce((values - low).clip(0, 2**53).astype(np.int64)) > 1
    if is_grid or (low <= 1 and not is_rising):
        return False
    # Long serial numbers rise at an even pace. Amounts by which a file is sorted crowd somewhere.
    is_even = np.abs(values - np.linspace(low, high, len(values))).max() < (high - low) / 10
    return bool(is_rising and is_even and high >= 1e6) or _is_packed(values, row_numbers, _NO_CHANCE)


def _is_packed(values: Floats, row_numbers: Integers | None, repeats: float) -> bool:
    """Whether the numbers run on as the rows do, or so many would have repeated had they been measured."""
    span = np.ptp(values) + 1
    if row_numbers is None:
        runs_on = span == len(values)
    else:
        runs_on = len(row_numbers) == len(values) and np.ptp(values - row_numbers) == 0
    return bool(runs_on or len(values) ** 2 / (2 * span) >= repeats)
