"""Finding missing-value codes in a table that is read in parts, by the same rule as in memory."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.options import FitOptions
from betahat_models.rows.source import Span
from betahat_models.schema.columns import position_of
from betahat_models.schema.inference import feature_positions
from betahat_models.schema.missing_codes import NamedMarks, Tails, may_hold_codes, names_classes
from betahat_models.schema.outcome import find_truth
from betahat_models.tables import Table
from betahat_models.tables.in_memory import NumberColumn
from betahat_models.tables.marks import without_marks

T = TypeVar("T")


class CodeSearch:
    """It reads only the columns whose range ends in a number that could be a code."""

    def __init__(self, spans: Dataset[Span], header: Table, options: FitOptions) -> None:
        find_truth(header, None, options.target)
        self._spans, self._options = spans, options
        self._marks = NamedMarks.of(header, options)
        self._target = header.names[position_of(header, str(options.target), "target")]
        self._searched: set[str] = set()

    def at_first_sight(self, first: Table) -> dict[str, tuple[float, ...]]:
        """Find the codes of the target, and of the features whose first part shows a sign of one."""
        options = self._options
        as_text = {position_of(first, name, "categorical") for name in options.categorical or ()}
        columns = (first.column(place) for place in feature_positions(first, options) if place not in as_text)
        ranges = {
            own.name: _ends(without_marks(own, self._marks.of_column(own.name)).numbers().values)
            for own in columns
            if isinstance(own, NumberColumn)
        }
        if self._marks.searches(self._target) and not names_classes(first, options):
            [ranges[self._target]] = self._reduce([self._target], _ends, lambda a, b: _ends(np.array([*a, *b])))
        return self.within(ranges)

    def within(self, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, ...]]:
        """Find the codes of the columns with these ranges, unless they have been searched already."""
        names = [name for name, ends in ranges.items() if may_hold_codes(*ends) and self._marks.searches(name)]
        names = [name for name in names if name not in self._searched]
        self._searched.update(names)
        tails = zip(names, self._reduce(names, Tails.of, Tails.joined) if names else (), strict=True)
        return {name: codes for name, own in tails if (codes := own.codes(name == self._target))}

    def _reduce(self, names: Sequence[str], measure: Callable[[Floats], T], join: Callable[[T, T], T]) -> list[T]:
        marks = list(map(self._marks.of_column, names))

        def in_part(span: Span) -> list[T]:
            with span.reading(names) as table:
                columns = map(without_marks, map(table.column, range(len(names))), marks)
                return [measure(column.numbers().values) for column in columns]

        return self._spans.reduce(in_part, lambda left, right: list(map(join, left, right)))


def _ends(values: Floats) -> tuple[float, float]:
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
