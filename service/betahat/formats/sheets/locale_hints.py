"""What the first rows of a file show about the way it writes numbers and dates."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from betahat.formats.sheets.header import Row
from betahat_models.tables.cells import is_gap, is_placeholder
from betahat_models.tables.dates import parse_moment
from betahat_models.tables.notation import Habits, Mark
from betahat_models.tables.numbers import parse_numeral

_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}")


def find_locale_hints(rows: Sequence[Row], semicolons: bool) -> Habits:
    marks: set[Mark] = set()
    orders: set[str] = set()
    for column in zip_longest(*(row.cells for row in rows), fillvalue=""):
        texts = [cell for cell in column if isinstance(cell, str)]
        joined = "".join(texts)
        if ("," in joined and "," not in marks) or ("." in joined and "." not in marks):
            marks |= _marks(texts)
        if texts and _DAY_AND_MONTH.match(texts[0] or texts[-1]):
            moments = filter(None, map(parse_moment, texts))
            orders |= {"mdy" if moment.dmy is None else "dmy" for moment in moments if None in moment[:2]}
    return Habits(frozenset(marks), semicolons, frozenset(orders))


def _marks(texts: list[str]) -> set[Mark]:
    """The marks that a column's cells can only have. A column of other text, such as `1,2,3`, has none."""
    marks: set[Mark] = set()
    strays = 0
    for text in texts:
        if numeral := parse_numeral(text):
            if numeral.mark:
                marks.add(numeral.mark)
        elif not is_gap(text) and not is_placeholder(text):
            strays += 1
    return marks if strays <= (len(texts) > 2) else set()  # One stray may label the totals.
