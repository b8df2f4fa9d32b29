"""Checks of the values in a document that anyone may have written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.artifact.container import damaged
from betahat_models.errors import ArtifactError, LimitError

SOURCES = ("cross_validation", "holdout", "request", "outcomes", "training")


@contextmanager
def any_failure_as_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (ArtifactError, LimitError):
        raise
    except Exception as error:  # Zip, JSON and .npy parsers fail in a dozen ways, and each means the same.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise damaged(f"{what}: {cause}") from error


def require(holds: Any, what: str) -> None:
    if not holds:
        raise damaged(f"{what} is not valid")


def number(value: Any, what: str, low: float, high: float) -> Any:
    require(type(value) in (int, float) and low <= value <= high, what)
    return value


def choice(value: Any, what: str, choices: tuple[Any, ...]) -> Any:
    require(any(type(value) is type(each) and value == each for each in choices), what)
    return value


def places(values: Any, what: str, size: int, most: int, rising: bool = True) -> Integers:
    """At most `most` distinct whole numbers, each below `size`."""
    require(type(values) is list and len(values) <= most, what)
    require(all(type(value) is int and 0 <= value < size for value in values), what)
    require((values if rising else sorted(values)) == sorted(set(values)), f"the order of {what}")
    return np.array(values, dtype=np.int64)


def listed_array(values: Any, what: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
    """From a list, or a list of rows."""
    rows = values if len(shape) > 1 else [values]
    require(type(values) is list and len(values) == shape[0], what)
    require(all(type(row) is list and len(row) == shape[-1] for row in rows), what)
    # NumPy would make room for the longest text in every cell.
    require({type(value) for row in rows for value in row} <= {int, float}, what)
    array = np.array(values, dtype=np.float64).reshape(shape)
    require(np.all((array >= low) & (array <= high)), what)
    return array
