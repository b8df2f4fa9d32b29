"""Callers send the same few options again and again, so what checking them gave is kept."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

LONGEST_TEXT = 512
MOST_KEPT = 256
_SCALARS = frozenset({bool, int, float, type(None)})


def remembering(check: Callable[[K, dict[str, Any]], T]) -> Callable[[K, dict[str, Any]], T]:
    """Only short, plain options are kept, and only if they passed. `1`, `1.0` and `true` are told apart."""

    @functools.lru_cache(MOST_KEPT, typed=True)
    def kept(kind: K, /, **options: Any) -> T:
        return check(kind, options)

    def recall(kind: K, options: dict[str, Any]) -> T:
        for value in options.values():
            if len(value) > LONGEST_TEXT if type(value) is str else type(value) not in _SCALARS:
                return check(kind, options)
        return kept(kind, **options)

    return recall
