"""A table that is read a part at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from betahat_models.tables import Table


class Part(Protocol):
    """The address of some rows. It is small, can be pickled, and can be read by any process that sees the storage."""

    @property
    def row_count(self) -> int: ...

    def read(self, names: Sequence[str] | None = None) -> Table:
        """All the columns, or only these, in this order."""


@dataclass(frozen=True)
class Parts:
    """A column is of numbers in every part, or of text in every part."""

    names: tuple[str, ...]
    parts: tuple[Part, ...]

    @property
    def row_count(self) -> int:
        return sum(part.row_count for part in self.parts)
