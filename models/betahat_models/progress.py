"""Telling a caller how far a fit has come."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[float, str], None]
"""Takes the share of the work that is done, which never falls, and the name of the stage. It may raise to cancel."""


def unwatched(_share: float, _stage: str) -> None:
    pass


def within(progress: Progress, start: float, end: float) -> Progress:
    """For a part of the work, which counts from 0 to 1 itself."""
    return lambda share, stage: progress(start + share * (end - start), stage)
