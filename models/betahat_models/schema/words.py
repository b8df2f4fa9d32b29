"""Free text as counts of its words, in any script, and the choice of the words that a model keeps.

A word is a run of letters and digits with their combining marks, or one sign such as `!`, `£` or an emoji. In a script
that has no spaces, each character stands for a word. Two neighbours count as one more word, kept with a space between.
"""

import functools
import re
import unicodedata
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, groupby, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import uniform
from betahat_models.tables import Cell, fold

WordCounts: TypeAlias = Any
"""A CSR matrix (rows, words)."""

UNKNOWN = -1
FEWEST_HOLDERS = 3
"""A word that fewer rows hold is never stored: it may be a name or an account, and tells little of new rows."""
_LONGEST_WORD = 40
"""A longer run of letters is a key, or a whole message."""
_GLANCED_CELLS = 100
_SKETCHES = 3

_THAI_AND_LAO = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece"
_MYANMAR_AND_KHMER = "\u1000-\u103f\u1780-\u17dd"
_HAN_AND_KANA = "\u3005-\u3007\u3041-\u312f\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = _THAI_AND_LAO + _MYANMAR_AND_KHMER + _HAN_AND_KANA
_VOWELS_BEFORE = "\u0e40-\u0e44\u0ec0-\u0ec4"
_VOWELS_AFTER = "\u0e30\u0e32\u0eb0\u0eb2"
"""These vowels of Thai and Lao are letters to Unicode, but belong to a consonant as a mark does."""
_INVISIBLE = "[\u00ad\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
"""Soft hyphens, joiners, marks of direction and variation selectors change only how a word is drawn."""
_SEPARATORS = "\\s\x00-\x1f\x7f-\x9f\u200b\ud800-\udfff"
_ASCII_WORD = re.compile(r"\w+|[!-~]")
_LAST_MARK = 0x1EFFF


def _marks() -> str:
    """List the combining marks as ranges of a character class. `re` has no name for them, and its \\w has none."""
    runs = groupby(map(chr, range(_LAST_MARK)), lambda character: unicodedata.category(character)[0] == "M")
    return "".join(f"{run[0]}-{run[-1]}" for run in (list(run) for are_marks, run in runs if are_marks))


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Compile the patterns of what is invisible and of a word, when the first text that is not ASCII needs them."""
    marks = _marks()
    letter = f"[^\\W{_UNSPACED}]"
    spaced = f"{letter}+(?:[{marks}]+{letter}*)*+"
    unspaced = f"[{_VOWELS_BEFORE}]?[{_UNSPACED}][{marks}{_VOWELS_AFTER}]*"
    return re.compile(_INVISIBLE), re.compile(f"{spaced}|{unspaced}|[^{_SEPARATORS}]")


def words_of(text: str) -> list[str]:
    """Split a text into single words, whatever their case or their Unicode form."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    invisible, word = _patterns()
    return word.findall(fold(invisible.sub("", text)))


def as_written(words: Iterable[str]) -> list[str]:
    """Spell words as a reader expects them: a pair has no space in a script that has none."""
    space = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
    return [space.sub("", word) for word in words]


def looks_like_prose(cells: Sequence[Cell]) -> bool:
    """Whether many of a column's distinct cells have several words."""
    glanced = cells[:: len(cells) // _GLANCED_CELLS + 1]
    several = re.compile(f"\\S\\s+\\S+\\s+\\S|[{_UNSPACED}]{{5}}")
    return 3 * sum(several.search(str(cell)[:200]) is not None for cell in glanced) > len(glanced)


class _Coded(NamedTuple):
    """The single words of some texts, end to end."""

    codes: Integers
    texts: Integers
    """The index of the text that each is in."""

    @staticmethod
    def of(texts: Iterable[str], codes_of: Callable[[list[str]], Iterable[int]]) -> "_Coded":
        codes = array("i")
        lengths = []
        for words in map(words_of, texts):
            codes.extend(codes_of(words))
            lengths.append(len(words))
        return _Coded(np.asarray(codes), np.arange(len(lengths), dtype=np.int32).repeat(lengths))

    def pairs(self, size: int) -> "_Coded":
        """Code each two known neighbours as first × size + second."""
        is_known = self.codes != UNKNOWN
        firsts = np.flatnonzero(is_known[:-1] & is_known[1:] & (self.texts[:-1] == self.texts[1:]))
        return _Coded(self.codes[firsts] * np.int64(size) + self.codes[firsts + 1], self.texts[firsts])

    def counts(self, shape: tuple[int, int]) -> WordCounts:
        known = self.codes != UNKNOWN
        ones = np.ones(np.count_nonzero(known), dtype=np.int32)
        return scipy.sparse.csr_array((ones, (self.texts[known], self.codes[known])), shape)


def count_holders(row_counts: Mapping[str, int]) -> dict[str, int]:
    """Count the rows that hold each word which may be stored, from the number of rows that hold each text."""
    rows = np.fromiter(row_counts.values(), np.int64)
    codes = defaultdict[str, int](count().__next__)
    singles = _Coded.of(row_counts, lambda words: map(codes.__getitem__, words))
    words = list(codes)

    def holders(coded: _Coded, size: int) -> Integers:
        return np.asarray(rows @ coded.counts((len(rows), size)).sign())

    of_singles = holders(singles, len(words))
    is_kept = (of_singles >= FEWEST_HOLDERS) & (np.fromiter(map(len, words), int) <= _LONGEST_WORD)
    found = {words[code]: int(of_singles[code]) for code in np.flatnonzero(is_kept).tolist()}
    pairs = singles._replace(codes=np.where(is_kept[singles.codes], singles.codes, UNKNOWN)).pairs(len(words))
    keys, indices = np.unique(pairs.codes, return_inverse=True)
    of_pairs = holders(pairs._replace(codes=indices), len(keys))
    for index in np.flatnonzero(of_pairs >= FEWEST_HOLDERS).tolist():
        first, second = divmod(int(keys[index]), len(words))
        found[f"{words[first]} {words[second]}"] = int(of_pairs[index])
    return found


def commonest(holders: Mapping[str, int], most: int) -> tuple[str, ...]:
    """Choose the words that most rows hold, and sort them, so that their order tells nothing of any text."""
    return tuple(sorted(sorted(holders, key=lambda word: (-holders[word], " " in word, word))[:most]))


class Vocabulary:
    """Counts the words that a model keeps."""

    def __init__(self, words: Sequence[str]) -> None:
        self._size = len(words)
        self._codes = {word: code for code, word in enumerate(words) if " " not in word}
        pairs = [(self._size**2, UNKNOWN)]  # It is past every key, so that each search finds a place.
        for code, word in enumerate(words):
            first, _, second = word.partition(" ")
            if first in self._codes and second in self._codes:
                pairs.append((self._codes[first] * self._size + self._codes[second], code))
        self._pair_keys, self._pair_codes = np.array(sorted(pairs)).T.copy()

    def read(self, texts: Sequence[str]) -> tuple[WordCounts, Integers]:
        """Count the words of each text, and draw one of its single words, which may be `UNKNOWN`.

        The draw depends on the text alone. One word a row makes a sample in which drift shows as it does in levels.
        """
        singles = _Coded.of(texts, lambda words: map(self._codes.get, words, repeat(UNKNOWN)))
        pairs = singles.pairs(self._size)
        places = self._pair_keys.searchsorted(pairs.codes)
        of_pairs = np.where(self._pair_keys[places] == pairs.codes, self._pair_codes[places], UNKNOWN)
        both = _Coded(np.concatenate([singles.codes, of_pairs], dtype=np.int32), np.append(singles.texts, pairs.texts))
        lengths = np.bincount(singles.texts, minlength=len(texts))
        chances = np.array([zlib.crc32(text.encode(errors="replace")) for text in texts]) / 2**32
        drawn = np.where(lengths > 0, lengths.cumsum() - lengths + (chances * lengths).astype(int), -1)
        return both.counts((len(texts), self._size)), np.append(singles.codes, UNKNOWN)[drawn]


def entry_rows(matrix: Any) -> Integers:
    """Give the row of each entry of a CSR matrix."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def sketch(counts: WordCounts) -> Floats:
    """Sum up each row in a few numbers, which are all equal only for rows with the same words.

    Each is of a part of the vocabulary, so that a long text, unlike `ok`, is seen to be unlikely to recur by chance.
    """
    slots = entry_rows(counts) * _SKETCHES + counts.indices % _SKETCHES
    sums = np.bincount(slots, counts.data * uniform(counts.indices, 0), counts.shape[0] * _SKETCHES)
    return np.asarray(sums, dtype=np.float64).reshape(-1, _SKETCHES)
