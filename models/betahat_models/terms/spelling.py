"""Reading the name of a term, as our coefficient table spells it, or as R and statsmodels do."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from betahat_models.core.errors import DataError, listed, quote, suggestion
from betahat_models.core.lazy import lazy
from betahat_models.schema.features import MISSING_LEVEL, OTHER_LEVEL

INTERCEPT = "(intercept)"
_INTERCEPTS = (INTERCEPT, "intercept", "const", "_cons")
_LONGEST_NAME = 2_000
_FOREIGN_LEVELS = (
    "{}{}",
    "`{}`{}",
    "factor({}){}",
    "as.factor({}){}",
    "{}[T.{}]",
    "C({})[T.{}]",
    "{}[{}]",
    "C({})[{}]",
)
_LOG = re.compile(r"(?:np\.)?log\((.+)\)", re.DOTALL)
_TRUE = re.compile(r"(.+)(?:=true|TRUE|\[T\.True\])", re.DOTALL)
_BIN = re.compile(r"(.+)=([\[(])([^,=]+),([^,=]+)([\])])", re.DOTALL)
_FORMULA = re.compile(r"[=:^*|`<>²³]| \+ |/ ?\d|^[\w.]*\(.*\)|\[T\.", re.DOTALL)
"""A column's name with any of this could be a term that we do not know, so it has to be declared."""


def bad_equation(detail: str) -> DataError:
    return DataError("invalid_equation", detail)


class Part(NamedTuple):
    """What a term takes from one feature."""

    feature: str
    form: Literal["value", "truth", "logarithm", "gap", "level", "bin"]
    which: Any = None
    """A level's name, or that of the gaps; or the least value of a bin, and the least that is past it."""
    is_date: bool = False


class Spelling:
    """Reads terms by what the rest of an equation says of its features."""

    def __init__(self, declared: Collection[str], levels: Mapping[str, Sequence[str]], is_closed: bool) -> None:
        """`is_closed` says that there are no features but the `declared` ones."""
        self._declared = declared
        self._levels = levels
        self._is_closed = is_closed
        self._own = self._spelt(["{}={}"], (OTHER_LEVEL,))

    def parts(self, term: str) -> tuple[Part, ...]:
        """Give none for the intercept, one for a feature's own term, and two for an interaction."""
        if term not in self._declared and term.lower() in _INTERCEPTS:
            return ()
        if len(term) > _LONGEST_NAME and term not in self._own:
            raise bad_equation(f"the term {quote(term)} has more than {_LONGEST_NAME:,} letters")
        if part := self._part(term):
            return (part,)
        sides = [(term[:at], term[at + 1 :]) for at, sign in enumerate(term) if sign == ":"]
        pairs = [
            (first, second) for left, right in sides if (first := self._part(left)) and (second := self._part(right))
        ]
        if len(pairs) > 1:
            raise bad_equation(f"the term {quote(term)} can be read in more than one way; rename a column")
        if not pairs:
            unread = [side for side in sides[0] if not self._part(side)] if len(sides) == 1 else [term]
            raise bad_equation(f"the term {quote(term)} {self._fault(unread[0])}")
        first, second = pairs[0]
        if first.feature == second.feature:
            raise bad_equation(f"the term {quote(term)} has one feature twice; send such a product as a column")
        return first, second

    def _spelt(self, forms: Sequence[str], more: tuple[str, ...] = ()) -> dict[str, set[Part]]:
        spelt: dict[str, set[Part]] = {}
        for name, levels in self._levels.items():
            for level in (*levels, *more):
                for form in forms:
                    spelt.setdefault(form.format(name, level), set()).add(Part(name, "level", level))
        return spelt

    @lazy
    def _foreign(self) -> dict[str, set[Part]]:
        return self._spelt(_FOREIGN_LEVELS)

    def _part(self, text: str) -> Part | None:
        if text in self._declared and text not in self._levels:
            return Part(text, "value")
        if meanings := self._own.get(text) or self._foreign.get(text):
            if len(meanings) > 1:
                features = listed(sorted(part.feature for part in meanings))
                raise bad_equation(f"the term {quote(text)} could be a level of any of {features}; write it with =")
            return next(iter(meanings))
        if text.endswith(f"={MISSING_LEVEL}"):
            name = text.rpartition("=")[0]
            return Part(name, "gap", MISSING_LEVEL) if name in self._levels or self._of_number(name, "gap") else None
        if match := _BIN.fullmatch(text):
            part = self._of_number(match[1], "bin")
            return part and _with_ends(part, text, *match.groups()[1:])
        if match := _LOG.fullmatch(text):
            return self._of_number(match[1], "logarithm")
        if match := _TRUE.fullmatch(text):
            return self._of_number(match[1], "truth")
        return self._of_number(text, "value")

    def _of_number(self, name: str, form: Any) -> Part | None:
        is_quoted = name not in self._declared and re.fullmatch("`[^`]+`", name)
        name = name[1:-1] if is_quoted else name
        is_new = not self._is_closed and name.strip() and (is_quoted or not _FORMULA.search(name))
        return Part(name, form) if name not in self._levels and (name in self._declared or is_new) else None

    def _fault(self, text: str) -> str:
        """Say why some text is no part of a term."""
        if text in self._levels:
            return f"needs one of the levels of {quote(text)}, as in {quote(f'{text}={self._levels[text][0]}')}"
        for name, levels in self._levels.items():
            if text.startswith(f"{name}=") and text.count(":") < 2:
                level = quote(text[len(name) + 1 :])
                return f"has the level {level}, which is not listed: the levels of {quote(name)} are {listed(levels)}"
        name, sign, level = text.partition("=")
        if sign and ":" not in text and (name in self._declared or not self._is_closed):
            return f"has the level {quote(level)}, which is not listed: give all those of {quote(name)} in levels"
        if self._is_closed and not _FORMULA.search(text):
            return f"is unknown, since {quote(text)} is not in features{suggestion(text, self._declared)}"
        return (
            "is unknown: a term is age, log(age), age=[20, 30), age=(missing), race=black, race=(other), or two of "
            "them as in age:smoke; if it is a column's own name, list the columns in features"
        )


def _with_ends(part: Part, text: str, opening: str, lower: str, upper: str, closing: str) -> Part:
    """Read a bin's ends. One that holds its upper end is the bin that stops at the next number."""
    try:
        low, high = map(number_or_day, (lower, upper))
    except ValueError:
        raise bad_equation(f"the ends of the bin {quote(text)} must be numbers, or dates such as 2026-03-01") from None
    low = math.nextafter(low, math.inf) if opening == "(" and math.isfinite(low) else low
    high = math.nextafter(high, math.inf) if closing == "]" else high
    if not low < high:
        raise bad_equation(f"the bin {quote(text)} holds no value")
    return part._replace(which=(low, high), is_date=_is_day(lower) or _is_day(upper))


def _is_day(text: str) -> bool:
    return re.match(r"\s*\d{4}-\d\d-\d\d", text) is not None


def number_or_day(text: str) -> float:
    """Read a number, or an ISO date as its days since 1970."""
    return days_of(text) if _is_day(text) else float(text)


def days_of(date: str) -> float:
    return float((np.datetime64(date.strip(), "s") - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
