"""From a row source to the blocks of a fit.

The parts are counted, and then encoded once, into the very blocks that their rows would have in memory. Solvers
steer by samples and by sums in float32, which depend on where blocks begin. With the same blocks they take the same
steps, so the answer depends neither on the place of a fit nor on how its table was cut into parts.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import FEW_CELLS, Dataset, MemoryDataset, Threads, block_rows, gather
from betahat_models.core.errors import Limits, Notice, Progress
from betahat_models.core.statistics import Moments
from betahat_models.options import FitOptions
from betahat_models.rows.reader import (
    Dropped,
    Reader,
    SettledTypes,
    check_row_count,
    settle_types,
)
from betahat_models.rows.source import RowSource, Span, merged, renumbered
from betahat_models.rows.training import Rows, Training
from betahat_models.rows.vocabulary import learn_words
from betahat_models.schema.columns import column_ranges, extents_of, join_ranges
from betahat_models.schema.inference import (
    LevelCounts,
    feature_positions,
    number_feature,
    with_levels,
)
from betahat_models.schema.missing_codes import SPREAD_ROWS, GapMarks, inner_codes, spread_rows
from betahat_models.schema.roles import Offset, WeightSums, weighting_of
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.tables.marks import GapMark, without_marks

_MOST_TASK_BYTES = 256 * 2**20
"""A task reads one part that the next reads too, and is what a lost worker must do again."""


def read_training(
    source: RowSource, y: Any, options: FitOptions, limits: Limits, threads: Threads, progress: Progress
) -> Training:
    """Read the rows that a fit can use. A table in memory is read once, and its blocks are views of it."""
    source.check("fit", options, y)
    marks = GapMarks(source.header, options, None if source.is_whole else partial(_numbers, source))
    while True:
        training = _read(source, settle_types(source, y, options, marks, limits, threads), limits, threads, progress)
        # Where a sample gave no sign of a code, the rows were encoded with it, and must be again.
        if source.is_whole or not _finds_more_codes(training, marks):
            return training


def _read(source: RowSource, settled: SettledTypes, limits: Limits, threads: Threads, progress: Progress) -> Training:
    """Count the rows and their levels, encode them, and settle what their weights and offsets show."""
    reader = settled.reader
    header, options = source.header, reader.roles.options
    tally = _count(source, reader, limits)
    row_count = sum(tally.counts)
    of_rows = tally.dropped.notices(any_left=row_count > 0) + tally.notices
    check_row_count(row_count)
    schema, of_levels = with_levels(reader.schema, tally.levels, header, options)
    learnt = [learn_words(source, reader, feature, limits) for feature in schema.free_texts]
    schema = schema.with_features(words.feature for words in learnt)
    of_levels += [notice for words in learnt for notice in words.notices]
    reader = replace(reader, schema=schema)
    guesses = settled.of_features + of_levels
    if of_levels:
        order = [header.names[position] for position in feature_positions(header, options)]
        guesses.sort(key=lambda notice: order.index(notice.column or ""))

    rows = None
    stored_bytes = 0
    if source.store is None:
        rows, of_gaps = reader.rows(header, 0)
        if rows.features.numbers.size + rows.features.codes.size <= FEW_CELLS:  # By columns, few are fitted 5% sooner.
            rows = replace(rows, features=replace(rows.features, numbers=np.asfortranarray(rows.features.numbers)))
        blocks: Dataset[Rows] = rows.in_blocks(threads)
    else:
        tasks, stored_bytes = _tasks(source, reader, tally, sum(words.entries for words in learnt), source.store.lanes)
        blocks, results = source.store.keep(tasks, stored_bytes, lambda share: progress(share, "reading"))
        schema, of_gaps = _with_ranges(schema, results, row_count)

    runs = blocks if rows is None else MemoryDataset([rows])
    weight_sums = None
    if options.guesses_weight_kind:
        weight_sums = runs.reduce(lambda run: WeightSums.of(run.weights, run.features.arrays, run.y))
    parts = source.map(lambda table, span: (table, reader.usable(table, span.start).used))
    weighting, of_weights = weighting_of(options, weight_sums, parts)
    if options.trials is not None:
        weighting = weighting.with_trials()
    if schema.offsets:
        added = runs.reduce(lambda run: [Moments.of(column, run.weights) for column in run.features.offsets.T])
        schema = replace(schema, offsets=tuple(map(Offset.measured, schema.offsets, added)))
    notices = settled.of_target + of_rows + of_weights + guesses + of_gaps
    return Training(schema, reader.outcome, blocks, row_count, notices, reader.time_kind, weighting, rows, stored_bytes)


def _finds_more_codes(training: Training, marks: GapMarks) -> bool:
    """Search the stored rows for codes, by their ranges and by a few rows of each block."""
    features = training.schema.numbers
    share = SPREAD_ROWS / training.row_count
    glance = np.empty((0, len(features)))
    if any(inner_codes(feature.low, feature.high) for feature in features):
        glance = gather(training.blocks, lambda rows: spread_rows(rows.features.numbers, int(share * len(rows.y)) + 1))
    numbers = (pair for pair in zip(features, glance.T, strict=True) if pair[0].type == "number")
    return sum(marks.search(feature.name, values, None, feature.low, feature.high) for feature, values in numbers) > 0


def _numbers(source: RowSource, name: str, marks: Sequence[GapMark]) -> Dataset[Floats]:
    return source.map(lambda table, _: without_marks(table.column(0), marks).numbers().values, [name])


class _Tally(NamedTuple):
    counts: list[int]
    """Of the rows that are used in each part."""
    y_width: int
    levels: list[LevelCounts]
    dropped: Dropped
    notices: list[Notice]


def _count(source: RowSource, reader: Reader, limits: Limits) -> _Tally:
    """Look once at every row's true value, weight and text."""
    texts = [text for text in reader.schema.texts if text.type == "text"]

    def count(table: Table, span: Span) -> _Tally:
        rows = reader.usable(table, span.start)
        levels = [LevelCounts.of(table, text, rows.used, limits) for text in texts]
        notices = renumbered(rows.notices, span.row_of)
        return _Tally([int(np.count_nonzero(rows.used))], rows.y.shape[1], levels, rows.dropped, notices)

    def combine(left: _Tally, right: _Tally) -> _Tally:
        for levels, more in zip(left.levels, right.levels, strict=True):
            levels.add(more, limits)
        notices = merged(left.notices + right.notices)
        return left._replace(counts=left.counts + right.counts, dropped=left.dropped + right.dropped, notices=notices)

    names = reader.roles.names(source.header, (text.name for text in texts))
    return source.map(count, names).reduce(lambda tally: tally, combine)


@dataclass(frozen=True)
class _Task:
    """Encodes some whole blocks, and gives the ranges of their numbers and its warnings."""

    reader: Reader
    names: list[str]
    runs: list[tuple[Span, slice]]
    """Each part that it reads, and which of its usable rows it takes."""
    block_rows: int

    def __call__(self, emit: Callable[[Rows], None]) -> tuple[Floats, list[Notice]]:
        notices = list[Notice]()
        ranges = []
        for block in _in_blocks((self._rows(*run, notices) for run in self.runs), self.block_rows):
            emit(block)
            ranges.append(column_ranges(block.features.numbers, None))
        return reduce(join_ranges, ranges), merged(notices)

    def _rows(self, span: Span, taken: slice, notices: list[Notice]) -> Rows:
        with span.reading(self.names) as table:
            rows, warnings = self.reader.rows(table, span.start)
        if taken.start == 0:  # Another task may read the same part.
            notices += renumbered(warnings, span.row_of)
        return rows.take(taken)


def _tasks(source: RowSource, reader: Reader, tally: _Tally, word_entries: int, lanes: int) -> tuple[list[_Task], int]:
    """Share the blocks among tasks, as many for each lane; and count the bytes of all their rows."""
    schema, options = reader.schema, reader.roles.options
    starts = list(accumulate(tally.counts, initial=0))
    total = starts[-1]
    size = block_rows(total, len(schema.features) + tally.y_width)
    has_key = options.groups is not None or options.time is not None
    doubles = len(schema.numbers) + len(schema.offsets) + tally.y_width + 2 + has_key  # A weight and a row number.
    stored = total * (8 * doubles + 4 * len(schema.texts + schema.free_texts) + 2) + 8 * word_entries
    blocks = -(-total // size)
    count = min(-(-stored // (_MOST_TASK_BYTES * lanes)) * lanes, blocks)
    names = reader.roles.names(source.header, (feature.name for feature in schema.features))
    tasks = []
    for low, high in pairwise(min(blocks * task // count * size, total) for task in range(count + 1)):
        parts = range(bisect.bisect_right(starts, low) - 1, bisect.bisect_left(starts, high))
        spans = ((source.spans[part], starts[part]) for part in parts if tally.counts[part])
        runs = [(span, slice(max(low - start, 0), high - start)) for span, start in spans]
        tasks.append(_Task(reader, names, runs, size))
    return tasks, stored


def _in_blocks(runs: Iterator[Rows], size: int) -> Iterator[Rows]:
    """Cut runs of rows into blocks. Each is a copy, so that its part can be let go."""
    waiting: list[Rows] = []
    room = size
    for rows in runs:
        while len(rows.y) >= room:
            yield Rows.joined([*waiting, rows.take(slice(room))])
            rows = rows.take(slice(room, None))
            waiting = []
            room = size
        if len(rows.y):
            waiting = [Rows.joined([*waiting, rows])]
            room -= len(rows.y)
        del rows
    yield from waiting


def _with_ranges(
    schema: Schema, results: list[tuple[Floats, list[Notice]]], row_count: int
) -> tuple[Schema, list[Notice]]:
    """Give the numbers the ranges and the gaps that the tasks met, and join their warnings."""
    extents = extents_of(reduce(join_ranges, (ranges for ranges, _ in results)))
    schema = schema.with_features(
        number_feature(feature.name, feature.type, low, high, gaps, feature.missing_values, feature.style)
        for feature, (low, high, gaps) in zip(schema.numbers, extents, strict=True)
    )
    features = {feature.name: feature for feature in schema.features}
    # Whether a column has nothing but gaps is known only now.
    notices = [
        features[notice.column].gap_notice(notice.tally[0], notice.rows, notice.tally[0] == row_count)
        if notice.code == "imputed" and notice.column is not None and notice.tally is not None
        else notice
        for notice in merged(notice for _, warnings in results for notice in warnings)
    ]
    return schema, notices
