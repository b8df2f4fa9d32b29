"""The choices of a menu. A closed menu hides the end of a long one, so those that start alike are shortened."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from betahat.plots.names import labels

_NARROW, _WIDE = 14, 26
"""How many letters show in the narrowest menu, and in one that has a phone's whole width."""
_LONGEST = 200


class Choice(NamedTuple):
    value: str
    label: str
    title: str | None
    """The whole name, where the label is not."""
    is_long: bool
    """Whether it takes a wide menu to tell it from another."""


def menu(options: Iterable[Any]) -> list[Choice]:
    """Label options, each of which is a name, or a value and its name."""
    pairs = [(each, each) if isinstance(each, str) else (str(each[0]), str(each[1])) for each in options]
    whole = labels((name for _, name in pairs), _LONGEST)
    starts = Counter(text[:_NARROW] for text in whole.values())
    alike = labels((name for name, text in whole.items() if starts[text[:_NARROW]] > 1), _WIDE)
    shown = whole | alike
    return [Choice(value, shown[name], None if shown[name] == name else name, name in alike) for value, name in pairs]
