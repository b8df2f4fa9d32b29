"""The spellings that the service takes for a level, as regular expressions.

ONNX has no Unicode normalisation, and its change of case depends on the machine's locales. Its patterns do not.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from betahat_models.schema.columns import level_names
from betahat_models.tables import as_labels, fold
from betahat_models.tables.cells import GAPS

_SPACE = r"[\pZ\t-\r\x1c-\x1f\x85]*"
"""What `str.strip` removes."""
_DIGITS = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)"
_SHORT_NUMBER = re.compile(r"(?=.{1,15}$)(-?)(\d+)(?:\.(\d+))?", re.ASCII)
_LAST_WITH_A_FORM = 0x2FFFF


def any_of(patterns: Iterable[str]) -> str:
    """A whole cell that is one of these, with any spaces around it."""
    return f"{_SPACE}(?:{'|'.join(patterns)}){_SPACE}"


GAP = any_of([f"(?i:{'|'.join(map(re.escape, sorted(GAPS)))})"])


def level_patterns(levels: Sequence[str]) -> tuple[list[str], str | None]:
    """A pattern for each level, of which a cell matches one at most.

    Also one for the cells that match none of them, and that the service might still take for a level.
    """
    folded = list(map(fold, levels))
    canonical = [level_names([level])[0] for level in levels]
    rivals = Counter(folded)
    namesakes = Counter(level_names([level])[0] for level in folded)
    patterns = []
    doubtful = set[str]()
    for level, plain, name in zip(levels, folded, canonical, strict=True):
        forms = dict.fromkeys([level, plain, unicodedata.normalize("NFD", plain)])
        pattern = f"(?i:{'|'.join(map(_letters, forms))})" if rivals[plain] == 1 else re.escape(level)
        label = as_labels([plain])[0]
        if isinstance(label, bool):
            doubtful.add(f"(?i:{plain})")
        elif not isinstance(label, str):
            doubtful.add(rf"{_DIGITS}[eE][+-]?\d+|[+-]?[\d.]{{16,}}")
            if name == level and namesakes[name] == 1 and (parts := _SHORT_NUMBER.fullmatch(level)):
                pattern = _number_pattern(*parts.groups())
            else:
                doubtful.add(_DIGITS)
        patterns.append(pattern)
    letters = unicodedata.normalize("NFD", "\n".join(folded))
    present = set(letters)
    odd = [letter for letter, form in _other_forms().items() if present.issuperset(form) and form in letters]
    if odd:
        doubtful.add(f"(?s:.*[{''.join(odd)}].*)")
    return patterns, any_of(sorted(doubtful)) if doubtful else None


def _letters(form: str) -> str:
    """A change of case makes two letters of the sharp s, which a pattern's own folding does not."""
    return re.escape(form).replace("ss", "(?:ss|ß)")


def _number_pattern(minus: str, whole: str, fraction: str | None) -> str:
    """`1` is also `+1` and `1.00`, and `0.5` also `.50`."""
    if fraction is not None:
        return rf"{minus or '[+]?'}{'0?' if whole == '0' else whole}\.{fraction}0*"
    return r"[+-]?(?:0(?:\.0*)?|\.0+)" if whole == "0" else rf"{minus or '[+]?'}{whole}(?:\.0*)?"


@functools.cache
def _other_forms() -> dict[str, str]:
    """The characters that folding does more to than change their case, such as `ß` and accents, and their forms."""
    return {
        letter: unicodedata.normalize("NFD", fold(letter) or " ")
        for letter in map(chr, range(0x80, _LAST_WITH_A_FORM))
        if not unicodedata.is_normalized("NFKC", letter)
        or len(letter.casefold()) > 1
        or unicodedata.category(letter)[0] == "M"
        or "\u1100" <= letter <= "\u11ff"  # Hangul's letters, which join into syllables.
    }
