"""Where the parts of a table are read, and where their rows stay while they are fitted."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

from betahat_models.dataset import Dataset
from betahat_models.features.training import Rows

T = TypeVar("T")

Maker: TypeAlias = Callable[[Callable[[Rows], None]], T]
"""It hands over some blocks in their order, and then says what it noticed in them. It may be run again."""


class Place(Protocol):
    name: str

    @property
    def lanes(self) -> int:
        """How many tasks can run at once."""

    @property
    def passes(self) -> int:
        """How many there have been over the blocks that it keeps."""

    def over(self, items: Sequence[T]) -> Dataset[T]:
        """Small values, such as the addresses of parts."""

    def keep(
        self, makers: Sequence[Maker[T]], size: int, done: Callable[[float], None]
    ) -> tuple[Dataset[Rows], list[T]]:
        """The blocks of all the makers, of `size` bytes. `done` is told what share of them has been made."""
