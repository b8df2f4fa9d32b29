"""The words of each column of free text, learnt from its rows, or from a sample of them where there is much text."""

import operator
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import uniform
from betahat_models.core.errors import DataError, Limits, Notice, quote
from betahat_models.rows.reader import Reader
from betahat_models.rows.source import RowSource, Span
from betahat_models.schema.columns import column_for
from betahat_models.schema.features import Feature
from betahat_models.schema.words import FEWEST_HOLDERS, commonest, count_holders
from betahat_models.tables import Table, cell_text

_MOST_WORDS = 50_000
_MOST_DENSE_WORDS = 1_000
"""For a fit that writes out its Hessian, whose cost grows as the cube of this."""
_MOST_UNPENALISED_WORDS = 100
"""Rarer words would separate the classes, or fit single rows."""
_MOST_CHARACTERS = 20_000_000
"""Counting the words of this much text takes about 300 MB."""


class LearntWords(NamedTuple):
    feature: Feature
    entries: int
    """About how many counts are not 0, in all the rows."""
    notices: list[Notice]


def learn_words(source: RowSource, reader: Reader, feature: Feature, limits: Limits) -> LearntWords:
    """Give a feature of free text its words. A sample goes by the rows' numbers, so any parts give the same."""
    names = reader.roles.names(source.header, [feature.name])

    def texts(share: float, table: Table, span: Span) -> tuple[Counter[str], bool]:
        """Count the drawn rows that hold each text, and tell whether any is a gap."""
        column = feature.text_of(column_for(table, feature.name, "free_text"))
        is_drawn = uniform(span.start + np.arange(table.row_count), 0) < share
        distinct = column.distinct.among(reader.usable(table, span.start).used & is_drawn)
        counts = Counter[str]()
        for code in np.flatnonzero(distinct.counts).tolist():
            counts[cell_text(distinct.cells[code])] += int(distinct.counts[code])
        return counts, bool((distinct.codes < 0).any())

    def size(part: tuple[Counter[str], bool]) -> Floats:
        return np.array([sum(len(text) * rows for text, rows in part[0].items()), part[1]])

    characters, gaps = source.map(partial(texts, 1.0), names).reduce(size)
    share = min(_MOST_CHARACTERS / max(characters, 1), 1.0)
    holders = count_holders(source.map(partial(texts, share), names).reduce(lambda part: part[0], operator.iadd))
    if not holders:
        detail = (
            f"column {quote(feature.name)} has no word that {FEWEST_HOLDERS} rows hold, and rarer ones are not kept"
        )
        raise DataError("too_few_rows", f"{detail}; use more rows, or exclude={feature.name}")
    most, reason = _most_words(reader)
    words = commonest(holders, min(most, limits.max_levels))
    notices = []
    if reason and len(words) < len(holders):
        message = (
            f"column {quote(feature.name)}: only the {len(words):,} commonest of {len(holders):,} words are used, "
            f"since {reason}"
        )
        notices.append(Notice("words_limited", message, feature.name))
    entries = int(sum(map(holders.__getitem__, words)) / share)
    learnt = Feature(feature.name, feature.type, bool(gaps), levels=words, missing_values=feature.missing_values)
    return LearntWords(learnt, entries, notices)


def _most_words(reader: Reader) -> tuple[int, str | None]:
    """Say how many words this kind of fit can use, and why, if that is fewer than usual."""
    family = reader.outcome.family
    if reader.roles.options.strength == 0:
        return _MOST_UNPENALISED_WORDS, "more need a penalty; use penalty=auto"
    if family.loss.shares_slopes or family.loss.couples_rows:
        return _MOST_DENSE_WORDS, f"family={family.name} would be too slow with more"
    return _MOST_WORDS, None
