"""Telling a column of whole numbers that names its rows from one that measures them."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.tables import fold

Role: TypeAlias = Literal["quantity", "identifier", "levels"]

_PEOPLE = "customer|client|patient|subject|subj|participant|respondent|applicant|borrower|policyholder"
_THINGS = (
    f"{_PEOPLE}|cust|pat|user|member|person|student|employee|emp|passenger|household|hh|account|acct|acc|loan|policy|"
    "claim|order|invoice|transaction|trans|txn|tx|ticket|application|app|contract|case|record|rec|row|obs|observation|"
    "sample|serial|reference|ref|item|product|card|phone|booking|session|encounter|visit|admission|event|entry|"
    "store|shop|school|firm|company|hospital|study|device|message|doc|document|file|unique|kunden?"
)
_ID = re.compile(
    rf"(.* )?(id|ids|uid|uuid|guid|identifier|pk|mrn|ssn|seqn|row ?names?)( \d+)?|id .*|id\d+|{_PEOPLE}|"
    rf"(.* )?({_THINGS}|[cegnoprstu])id|id({_THINGS}|num|no|nr|number|code)"
)
"""Names that no quantity has, such as `id`, `PassengerId`, `id_client`, `userid` and `subject`."""
_NUMBERING = "no|nr|nbr|num|number|nummer|numero|code|key|ref|reference|index|idx|seq|#"
_NUMBERED = re.compile(rf"(.* )?({_THINGS}) ?({_NUMBERING})|(.* )?(key|idx)|.* id .*")
"""Names such as `account_no` and `SK_ID_CURR`, which may also be a count, as `claim_number` often is."""
_COUNTER = re.compile(rf"({_THINGS}|{_NUMBERING}|level 0|unnamed( \d+)?|s ?no|sl no|sr no|line)")
"""Names such as `index` and `case`, which are an id only if the numbers look like one too."""
_TIMES = (
    "t|time|timestamp|ts|epoch|date|year|yr|quarter|qtr|month|week|wk|day|hour|minute|min|second|sec|period|trend|"
    "step|wave|season|age"
)
_TIME_ID = re.compile(rf"({_TIMES}) id|id ({_TIMES})")
_ORDERED = re.compile(rf"(.* )?(.|{_TIMES}|rank|ranking|position|place|trial|round|iteration|cycle|frame)s?( .*)?")
"""Times, ranks and the letters of algebra: quantities that can be 1, 2, 3 and so on."""
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|#")
_DIGITS = re.compile(r"[1-9]\d*")

_MOST_LEVELS = 20
_NO_CHANCE = 100
"""A measurement would repeat about n²/(2·span) of its n values. Where that is this many, none is no accident."""
FEWEST_UNNAMED = 2 * _NO_CHANCE
"""It takes this many rows to tell an id by its numbers alone."""


def _words(name: str) -> str:
    """`CustomerID`, `customer_id` and `Customer ID` are all `customer id`."""
    return fold(" ".join(_WORD.findall(name)))


def has_id_name(name: str) -> bool:
    """Whether a name could be an id's. The columns of a wide table often differ only in their digits."""
    return len(name) <= 100 and _has_id_words(_DIGITS.sub("1", name))


@lru_cache(maxsize=1024)
def _has_id_words(name: str) -> bool:
    words = _words(name)
    return any(pattern.fullmatch(words) for pattern in (_ID, _NUMBERED, _COUNTER))


def are_all_different(values: Floats) -> bool:
    """Whether these are whole numbers of which none repeats. The first few rows clear most columns."""
    if len(set(first := values[:32].tolist())) < len(first):
        return False
    parts = (values[:200], values[:5_000], values)
    return all(np.all(part == np.rint(part)) and len(np.unique(part)) == len(part) for part in parts)


def role_of(name: str, column: Floats, places: Integers | None, is_alone: bool) -> Role:
    """Judge a column of numbers by its name and its values. An id of a few groups is their levels.

    Where the column is a sample, `places` has the number of each row. A column that `is_alone` has no other feature
    beside it, so it is what the user meant to fit on unless its name says otherwise.
    """
    if not has_id_name(name):
        is_id = not is_alone and _counts(column, places) and not _ORDERED.fullmatch(_words(name))
        return "identifier" if is_id else "quantity"
    words = _words(name)
    values = column[~np.isnan(column)]
    if len(values) < 3 or np.any(values != np.rint(values)) or _TIME_ID.fullmatch(words):
        return "quantity"
    count = len(np.unique(values))
    is_unique, is_many = count >= 0.95 * len(values), count > _MOST_LEVELS
    if _ID.fullmatch(words):
        return "identifier" if is_unique or is_many else "levels" if count > 2 else "quantity"
    if _NUMBERED.fullmatch(words):
        is_id = (is_unique and count >= 10 and values.min() >= 0) or (is_many and values.min() >= 1000)
    else:
        is_id = not is_alone and count == len(values) and _is_packed(values, places, _NO_CHANCE / 10)
    return "identifier" if is_id else "quantity"


def _counts(values: Floats, places: Integers | None) -> bool:
    """Whether all-different whole numbers are too close together for a measurement, and are no times, ranks or grid."""
    if len(values) < FEWEST_UNNAMED or not are_all_different(values):
        return False
    low, high = values.min(), values.max()
    if low < 0 or 1000 < low < high < 2200 or 1.1e9 < low < high < 2.2e9:
        return False
    is_grid = np.gcd.reduce((values - low).clip(0, 2**53).astype(np.int64)) > 1
    may_be_ranks = low <= 1 and np.any(np.diff(values) < 0)
    return not is_grid and not may_be_ranks and _is_packed(values, places, _NO_CHANCE)


def _is_packed(values: Floats, places: Integers | None, repeats: float) -> bool:
    """Whether the numbers run on as the rows do, or so many would have repeated had they been measured."""
    span, rows = np.ptp(values) + 1, len(values) if places is None else np.ptp(places) + 1
    runs_on = span == rows if places is None else len(places) == len(values) and np.ptp(values - places) == 0
    return bool(runs_on or len(values) ** 2 / (2 * span) >= repeats)
