"""Sizes past which work is refused before it starts."""

from dataclasses import dataclass

from betahat_models.errors import LimitError


@dataclass(frozen=True)
class Limits:
    max_levels: int = 100_000
    max_classes: int = 1_000
    max_bins: int = 1_000
    max_subgroups: int = 200
    max_fit_memory_bytes: int = 8 * 2**30

    def check(self, name: str, size: float, what: str, way_out: str = "") -> None:
        """`what` says what was counted, with {} for the number."""
        limit: int = getattr(self, name)
        if size > limit:
            detail = f"{what.replace('{}', f'{size:,.0f}', 1)}, and the limit {name} is {limit:,}"
            raise LimitError("limit_exceeded", f"{detail}; {way_out}" if way_out else detail)

    def check_memory(self, numbers: float) -> None:
        """`numbers` is how many float64 values the work would hold at once."""
        way_out = "use fewer rows, columns, classes or hidden units"
        self.check("max_fit_memory_bytes", 8 * numbers, "this would need about {} bytes of memory", way_out)
