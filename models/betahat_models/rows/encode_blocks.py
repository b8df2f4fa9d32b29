"""Encoding the rows once, into the very blocks that they would have in memory.

Solvers steer by samples and by sums in float32, which depend on where blocks begin. With the same blocks they take
the same steps, so the answer depends neither on the place of a fit nor on how its table was cut into parts.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset, block_rows
from betahat_models.core.errors import Notice
from betahat_models.core.limits import Progress, unwatched
from betahat_models.fitting.plan import Plan
from betahat_models.fitting.spec import Spec
from betahat_models.rows.block_store import BlockStore
from betahat_models.rows.reader import Reader
from betahat_models.rows.source import Span, merged, renumbered
from betahat_models.rows.training import Rows
from betahat_models.schema.features import Schema
from betahat_models.schema.inference import number_feature
from betahat_models.schema.ranges import column_ranges

_MOST_TASK_BYTES = 256 * 2**20
"""A task reads one part that the next reads too, and is what a lost worker must do again."""


class EncodedBlocks(NamedTuple):
    blocks: Dataset[Rows]
    schema: Schema
    """With the ranges and the gaps of its numbers."""
    notices: list[Notice]
    size: int


class _Run(NamedTuple):
    """The rows that a task takes from a part."""

    span: Span
    start: int
    """How many of the used rows come before the part."""
    own: slice


@dataclass(frozen=True)
class _Task:
    reader: Reader
    spec: Spec
    plan: Plan | None
    runs: list[_Run]
    size: int

    def __call__(self, emit: Callable[[Rows], None]) -> tuple[Floats, list[Notice]]:
        notices, ends = list[Notice](), np.full((len(self.spec.schema.numbers), 3), np.nan)
        for block in _in_blocks((self._rows(run, notices) for run in self.runs), self.size):
            emit(block)
            ranges = np.reshape(column_ranges(block.features.numbers, None, empty=np.nan).ranges, ends.shape)
            ends = np.fmax(ends, ranges * (-1, 1, 1))
        return ends, merged(notices)

    def _rows(self, run: _Run, notices: list[Notice]) -> Rows:
        span, schema = run.span, self.spec.schema
        with span.reading(self.reader.names([feature.name for feature in schema.features])) as table:
            used, y, weights, _ = usable = self.reader.usable(table)
            keys = self.reader.keys(table, usable, span.run)
            features, remarks = schema.conform(table, used)
            places, folds = span.start + np.flatnonzero(used), np.zeros(len(y), dtype=np.int16)
            rows = Rows(features if used.all() else features.take(used), y, weights, folds, None, places, keys.groups)
            if self.plan is not None:
                rows = self.plan.folded(rows, keys, run.start)
        if run.own.start == 0:  # Another task may read the same part.
            notices += renumbered(remarks, span.row_of)
        return rows.take(run.own)


def _in_blocks(runs: Iterator[Rows], size: int) -> Iterator[Rows]:
    """Each is a copy, so that its part can be let go."""
    waiting: list[Rows] = []
    room = size
    for rows in runs:
        while len(rows.y) >= room:
            yield Rows.joined([*waiting, rows.take(slice(room))])
            rows, waiting, room = rows.take(slice(room, None)), [], size
        if len(rows.y):
            waiting, room = [Rows.joined([*waiting, rows])], room - len(rows.y)
        del rows
    yield from waiting


@dataclass(frozen=True)
class BlockEncoder:
    place: BlockStore
    spans: Sequence[Span]
    counts: Sequence[int]
    """Of the rows that each part gives."""
    reader: Reader
    spec: Spec

    def stage(self, plan: Plan | None, progress: Progress = unwatched) -> EncodedBlocks:
        """With a plan, the rows have their folds, or are its pieces."""
        tasks, size = self._tasks(plan)
        blocks, noticed = self.place.keep(tasks, size, lambda share: progress(share, "reading"))
        schema = self.spec.schema
        ends = np.nan_to_num(np.fmax.reduce([own for own, _ in noticed])) * (-1, 1, 1) + 0.0
        final = {feature.name: feature for feature in schema.features} | {
            own.name: number_feature(own.name, own.type, low, high, gaps, own.missing_values)
            for own, (low, high, gaps) in zip(schema.numbers, ends.tolist(), strict=True)
        }
        # Whether a column has nothing but gaps is known only now.
        notices = [
            final[notice.column].gap_notice(notice.tally[0], notice.rows, notice.tally[0] == sum(self.counts))
            if notice.code == "imputed" and notice.column is not None and notice.tally is not None
            else notice
            for notice in merged(notice for _, own in noticed for notice in own)
        ]
        return EncodedBlocks(blocks, replace(schema, features=tuple(final.values())), notices, size)

    def _tasks(self, plan: Plan | None) -> tuple[list[_Task], int]:
        """As many for each lane, of whole blocks; and the bytes of all their rows."""
        schema, starts = self.spec.schema, list(accumulate(self.counts, initial=0))
        edges = starts if plan is None or plan.pieces is None else np.searchsorted(plan.pieces[0], starts).tolist()
        outcomes, total, lanes = len(self.spec.outcome.classes) or 1, edges[-1], self.place.lanes
        rows, keys = block_rows(total, len(schema.features) + outcomes), 1 + (self.spec.options.groups is not None)
        size, blocks = (
            total * (8 * (len(schema.numbers) + len(schema.offsets) + outcomes + 1 + keys) + 4 * len(schema.texts) + 2),
            -(-total // rows),
        )
        count, tasks = min(-(-size // (_MOST_TASK_BYTES * lanes)) * lanes, blocks), []
        for low, high in pairwise(min(blocks * task // count * rows, total) for task in range(count + 1)):
            runs = [
                _Run(self.spans[at], starts[at], slice(max(low - edges[at], 0), high - edges[at]))
                for at in range(bisect.bisect_right(edges, low) - 1, bisect.bisect_left(edges, high))
                if self.counts[at]
            ]
            tasks.append(_Task(self.reader, self.spec, plan, runs, rows))
        return tasks, size
