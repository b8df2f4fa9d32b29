"""Parts that know where they start, so that what is said of their rows has the true numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate

from betahat_models.errors import DataError
from betahat_models.options.base import Options
from betahat_models.streaming.obstacles import check_streams
from betahat_models.streaming.parts import Part, Parts
from betahat_models.streaming.remarks import renumbering
from betahat_models.tables import Table


@dataclass(frozen=True)
class Span:
    part: Part
    run: int
    """Its place among the parts that have rows."""
    start: int

    def row_of(self, row: int) -> int:
        return self.start + row

    @contextmanager
    def reading(self, names: Sequence[str] | None = None) -> Iterator[Table]:
        with renumbering(self.row_of):
            table = self.part.read(names)
            # Some of a table's columns are found by name, even if the whole is matched by position.
            yield table if table.named or names is None else replace(table, named=True)


def spans_of(parts: Parts, options: Options | None = None) -> list[Span]:
    """With `options`, the rows are to be measured or fitted, and there must be some."""
    if options is not None:
        check_streams(options)
        if not parts.row_count:
            raise DataError("too_few_rows", "the data set has no rows")
    filled = [part for part in parts.parts if part.row_count]
    starts = accumulate((part.row_count for part in filled), initial=0)
    return [Span(part, run, start) for run, (part, start) in enumerate(zip(filled, starts, strict=False))]
