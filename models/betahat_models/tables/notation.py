"""How numbers and dates are written: what the user said, and what the rest of the file shows."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from betahat_models.core.errors import OptionError, quote

Mark: TypeAlias = Literal[".", ","]

DATE_ORDERS = ("dmy", "mdy", "ymd")
_DIRECTIVES = {"d": "d", "m": "m", "b": "m", "B": "m", "y": "y", "Y": "y"}


@dataclass(frozen=True)
class Notation:
    """The options that say how numbers and dates are written, where the cells cannot settle it."""

    decimal: Mark | None = None
    date_format: str | None = None
    """An order such as `dmy`, a picture such as `DD/MM/YYYY`, or a pattern for `strptime`."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise OptionError("invalid_option", f'decimal must be "." or ",", not {quote(self.decimal)}')
        if self.date_format is not None and not self._has_usable_date_format():
            raise OptionError(
                "invalid_option",
                "date_format must be dmy, mdy, ymd or a pattern with a year such as %d/%m/%Y, "
                f"not {quote(self.date_format)}",
            )

    @property
    def date_pattern(self) -> str | None:
        return self.date_format if self.date_format and "%" in self.date_format else None

    @property
    def date_order(self) -> str | None:
        """The one of `DATE_ORDERS` that `date_format` implies."""
        if self.date_format is None:
            return None
        if self.date_pattern:
            order = "".join(_DIRECTIVES.get(letter, "") for letter in re.findall("%(.)", self.date_pattern))
        else:
            order = "".join(dict.fromkeys(re.sub("[-/. ]|[ t]h.*", "", self.date_format.lower())))
        return order if order in DATE_ORDERS else None

    def _has_usable_date_format(self) -> bool:
        if not isinstance(self.date_format, str) or len(self.date_format) > 100:
            return False
        if self.date_pattern is None:
            return self.date_order is not None
        if not re.search("%[yYG]", self.date_pattern):
            return False
        try:
            example = datetime(2001, 2, 3, tzinfo=UTC).strftime(self.date_pattern)
            datetime.strptime(example, self.date_pattern)
        except (ValueError, re.error):
            return False
        return True


@dataclass(frozen=True)
class Habits:
    """What a whole file shows about its notation, for a column whose own cells could be read two ways."""

    marks: frozenset[Mark] = frozenset()
    """The decimal marks of its numbers that can be read only one way."""
    semicolons: bool = False
    """Whether semicolons part its fields, as they do where the decimal mark is a comma."""
    date_orders: frozenset[str] = frozenset()
    """The orders of its dates that can be read only one way."""

    @property
    def suggest_commas(self) -> bool:
        return "," in self.marks or (self.semicolons and not self.marks)


NO_NOTATION = Notation()
NO_HABITS = Habits()
