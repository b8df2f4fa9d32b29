"""What the caller of long work sets: the sizes past which it is refused, and who hears of its progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from betahat_models.core.errors import LimitError


@dataclass(frozen=True)
class Limits:
    max_levels: int = 100_000
    max_classes: int = 1_000
    max_bins: int = 1_000
    max_subgroups: int = 200
    max_fit_memory_bytes: int = 8 * 2**30

    def check(self, name: str, size: float, what: str, way_out: str = "") -> None:
        """Refuse a number that is past a limit. `what` says what was counted, with {} for the number."""
        limit: int = getattr(self, name)
        if size > limit:
            detail = f"{what.replace('{}', f'{size:,.0f}', 1)}, and the limit {name} is {limit:,}"
            raise LimitError("limit_exceeded", f"{detail}; {way_out}" if way_out else detail)

    def check_memory(self, numbers: float) -> None:
        """Refuse work that would hold too many float64 `numbers` at once."""
        way_out = "use fewer rows, columns, classes or hidden units"
        self.check("max_fit_memory_bytes", 8 * numbers, "this would need about {} bytes of memory", way_out)


Progress: TypeAlias = Callable[[float, str], None]
"""Takes the share of the work that is done, which never falls, and the name of the stage. It may raise to cancel."""


def unwatched(_share: float, _stage: str) -> None:
    pass


def within(progress: Progress, start: float, end: float) -> Progress:
    """Scale progress to a part of the work, which counts from 0 to 1 itself."""
    return lambda share, stage: progress(start + share * (end - start), stage)
