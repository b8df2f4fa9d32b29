"""Users' names made short enough to show. They are shortened as a set, so that each keeps what tells it apart."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import count, groupby, islice, takewhile
from typing import TypeAlias

Fits: TypeAlias = Callable[[str], bool]
Pieces: TypeAlias = tuple[str, ...]

_SPACE = re.compile(r"\r\n|\s")
"""Any kind, such as the line break in a spreadsheet's heading."""
_JOINERS = "\u200c\u200d"
"""Unprintable, but part of the spelling of Persian and of Indian scripts."""
_WORD = re.compile(r"[\W_]{0,4}(?:[A-Z]?[^\W_A-Z]{1,15}|[A-Z]{1,15})|.")
"""A word with the signs before it. A capital starts one, and a script without spaces is cut into lengths."""
_LITTLE_WORD = re.compile(r" [a-zà-ÿ]{1,3}")
_LETTER = re.compile(".")
_MOST_READ = 2_000
"""Of a name's letters. Names that differ only further on are numbered."""
_MOST_COMPARED = 2_000
_MOST_TRIED = 250
_WIDE = 5 / 3
"""The width of a Chinese character, in Latin letters."""


def printable(text: str) -> str:
    """Replace the control characters that XML forbids, or that turn the text around them."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or letter in _JOINERS else "?" for letter in _SPACE.sub(" ", text))


def label(text: object, longest: int = 40) -> str:
    """Cut the middle out of a text that stands alone. For one name among others, use `labels`."""
    whole = str(text)
    if len(whole) <= longest:
        return printable(whole)
    tail = (longest - 1) * 2 // 5
    return printable(f"{whole[: longest - 1 - tail]}…{whole[len(whole) - tail :]}")


def labels(names: Iterable[str], longest: int, among: Iterable[str] = ()) -> dict[str, str]:
    """Give each name a label of its own, as `fitting_labels` does, which is no wider than so many Latin letters."""
    return _labels(tuple(names), longest, tuple(islice(among, _MOST_COMPARED)))


@lru_cache(8)
def _labels(names: tuple[str, ...], longest: int, among: tuple[str, ...]) -> dict[str, str]:
    return fitting_labels(names, lambda text: _length(text) <= longest, among)


def _length(text: str) -> float:
    if text.isascii():
        return len(text)
    return sum(_WIDE if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def fitting_labels(names: Iterable[str], fits: Fits, among: Iterable[str] = ()) -> dict[str, str]:
    """Give each name a label that `fits`, and that no other name has.

    A long name keeps the words at which it parts from the others, and then as much around them and at its ends as
    there is room for. Where words are too long for that it keeps letters, and as a last resort it is numbered.
    `among` are names that get no label here, but that a reader could take these for.
    """
    whole = {name: _plain(name) for name in names}
    texts = set(whole.values())
    unsettled = {text for text in texts if not fits(text)}
    others = list(islice(among, _MOST_COMPARED))
    short: dict[str, str] = {}
    for piece in (_WORD, _LETTER):
        if unsettled:
            short |= _shortened(texts.union(map(_plain, others)), unsettled, piece, fits)
            uses = Counter(short.get(text, text) for text in texts)
            unsettled = {text for text in unsettled if uses[short[text]] > 1 or short[text] == "…"}
    return _numbered({name: short.get(text, text) for name, text in whole.items()}, fits)


def _plain(name: str) -> str:
    return " ".join(printable(name[:_MOST_READ]).split())


def _shortened(texts: Iterable[str], wanted: Iterable[str], piece: re.Pattern[str], fits: Fits) -> dict[str, str]:
    """Shorten the `wanted` among these texts, by leaving out whole pieces."""
    pieces = {text: tuple(piece.findall(text)) for text in texts}
    forks = _forks(pieces.values())
    # A word that tells two features apart is also kept where it comes again, as in the name of their interaction.
    telling = {each[at - 1 : at + 1] for each, places in forks.items() for at in places if at and piece is _WORD}
    short = {}
    for text in wanted:
        own = pieces[text]
        echoes = [at for at in range(1, len(own)) if own[at - 1 : at + 1] in telling]
        places = forks[own][::-1]
        # Names may part at a word that says little, as "de l'accueil" does from "du tarif".
        sequels = [later for at in places for later in _sequel(own, at)]
        short[text] = _around(own, list(dict.fromkeys([*places, *echoes, *sequels])), fits)
    return short


def _sequel(pieces: Pieces, at: int) -> range:
    """Find the pieces after any little words that start `at` an index, up to the first word that says more."""
    little = len(list(takewhile(_LITTLE_WORD.fullmatch, pieces[at : at + 3])))
    return range(at + 1, min(at + little + 1, len(pieces)))


def _forks(names: Iterable[Pieces]) -> dict[Pieces, list[int]]:
    """Find each place at which a name parts from another that was the same until there."""
    forks: dict[Pieces, list[int]] = {name: [] for name in names}
    groups = [(0, sorted(forks))]
    while groups:
        at, group = groups.pop()
        branches = [list(alike) for _, alike in groupby(group, lambda name: name[at : at + 1])]  # noqa: B023
        for name in group if len(branches) > 1 else ():
            forks[name] += [at] * (at < len(name))
        groups += [(at + 1, branch) for branch in branches if len(branch) > 1]
    return forks


def _around(pieces: Pieces, anchors: Sequence[int], fits: Fits) -> str:
    """Keep the anchors and then their surroundings, as far as they fit. If the first does not, keep nothing."""
    last = len(pieces) - 1

    def remoteness(at: int) -> float:
        # What follows an anchor tells more than what leads up to it, and a name's start more than its end.
        near = [at - anchor if at > anchor else 2 * (anchor - at) for anchor in anchors[:8]]
        return min([at + 0.5, 1.5 * (last - at) + 0.75, *near])

    kept: set[int] = set()
    for at in [*anchors, *sorted(range(len(pieces)), key=remoteness)][:_MOST_TRIED]:
        is_joined = at in (0, last) or at in anchors or at - 1 in kept or at + 1 in kept
        if is_joined and fits(_joined(pieces, kept | {at})):
            kept.add(at)
        elif not kept:
            break
    return _joined(pieces, kept)


def _joined(pieces: Pieces, kept: set[int]) -> str:
    text = "".join(pieces[at] if not at or at - 1 in kept else "…" + pieces[at].lstrip(" _?") for at in sorted(kept))
    return text + "…" * (len(pieces) - 1 not in kept)


def _numbered(short: dict[str, str], fits: Fits) -> dict[str, str]:
    """Number the labels that several names still share, such as those that differ only in their spaces."""
    uses = Counter(short.values())
    taken = set(uses)
    numbers = count(1)
    for name in [name for name, text in short.items() if uses[text] > 1]:
        stem = short[name]
        while short[name] in taken:
            mark = f" #{next(numbers)}"
            while stem and not fits(stem + mark):
                stem = stem[:-1]
            short[name] = (stem + mark).strip()
        taken.add(short[name])
    return short
