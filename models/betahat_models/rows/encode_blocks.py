"""From a row source to the blocks of a fit.

Many parts are counted, and then encoded once, into the very blocks that their rows would have in memory. Solvers
steer by samples and by sums in float32, which depend on where blocks begin. With the same blocks they take the same
steps, so the answer depends neither on the place of a fit nor on how its table was cut into parts.
"""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import FEW_CELLS, Dataset, MemoryDataset, block_rows, gather
from betahat_models.core.errors import Notice
from betahat_models.core.limits import Limits, Progress
from betahat_models.core.threads import Threads
from betahat_models.options import FitOptions
from betahat_models.rows.block_store import BlockStore
from betahat_models.rows.reader import (
    Dropped,
    Reader,
    SettledTypes,
    check_row_count,
    settle_types,
    with_any_values,
)
from betahat_models.rows.source import RowSource, Span, merged, renumbered
from betahat_models.rows.training import Rows, Training
from betahat_models.schema.columns import column_for, column_ranges, position_of
from betahat_models.schema.features import Schema
from betahat_models.schema.inference import (
    check_levels,
    in_order,
    level_counts,
    number_feature,
    text_feature,
    with_references,
)
from betahat_models.schema.missing_codes import SPREAD_ROWS, GapMarks, inner_codes, spread_rows
from betahat_models.schema.offsets import measured
from betahat_models.schema.weights import WeightSums, weighting_of
from betahat_models.tables import Table, as_labels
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
        settled = settle_types(source, y, options, marks, limits, threads)
        if source.store is None:
            training, of_features = _in_memory(source.header, settled, threads)
            break
        training, of_features = _in_store(source, source.store, settled, limits, progress)
        # Where the sample gave no sign of a code, the rows were encoded with it, and must be again.
        if not _finds_more_codes(training, marks):
            break
    runs = training.blocks if training.rows is None else MemoryDataset([training.rows])
    sums = None
    if options.guesses_weight_kind:
        sums = runs.reduce(lambda rows: WeightSums.of(rows.weights, rows.features.arrays, rows.y))
    used_rows = source.map(partial(_used_rows, settled.reader, settled.usable.used if source.is_whole else None))
    weighting, of_weights = weighting_of(options, sums, used_rows)
    schema = training.schema
    if schema.offsets:
        offsets = runs.map(lambda rows: (rows.features.offsets, rows.weights))
        schema = replace(schema, offsets=measured(schema.offsets, offsets))
    return replace(training, schema=schema, weighting=weighting, notices=training.notices + of_weights + of_features)


def _finds_more_codes(training: Training, marks: GapMarks) -> bool:
    """Search the stored rows for codes, by their ranges and by a few rows of each block."""
    features = training.schema.numbers
    share = SPREAD_ROWS / training.row_count
    glance = np.empty((0, len(features)))
    if any(inner_codes(feature.low, feature.high) for feature in features):
        glance = gather(training.blocks, lambda rows: spread_rows(rows.features.numbers, int(share * len(rows.y)) + 1))
    numbers = [
        (feature, values) for feature, values in zip(features, glance.T, strict=True) if feature.type == "number"
    ]
    return sum(marks.search(feature.name, values, None, feature.low, feature.high) for feature, values in numbers) > 0


def _numbers(source: RowSource, name: str, marks: Sequence[GapMark]) -> Dataset[Floats]:
    return source.map(lambda table, _: without_marks(table.column(0), marks).numbers().values, [name])


def _used_rows(reader: Reader, known: Mask | None, table: Table, span: Span) -> tuple[Table, Mask]:
    return table, reader.usable(table, span.start).used if known is None else known


def _in_memory(table: Table, settled: SettledTypes, threads: Threads) -> tuple[Training, list[Notice]]:
    """Give the one part's rows, and apart from their warnings those about the features."""
    reader, usable = settled.reader, settled.usable
    reader = replace(reader, schema=with_references(reader.schema, table, reader.filter.options))
    rows, of_gaps = reader.rows(table, usable, 0)
    if rows.features.numbers.size + rows.features.codes.size <= FEW_CELLS:
        rows = replace(rows, features=replace(rows.features, numbers=np.asfortranarray(rows.features.numbers)))
    notices = settled.of_target + usable.dropped.notices(any_left=True) + usable.notices
    training = Training(reader.schema, reader.outcome, rows.in_blocks(threads), len(rows.y), notices, reader.time_kind)
    return replace(training, rows=rows, sums=settled.sums), settled.of_features + of_gaps


def _in_store(
    source: RowSource, store: BlockStore, settled: SettledTypes, limits: Limits, progress: Progress
) -> tuple[Training, list[Notice]]:
    """Count and encode many parts, and correct what their sample told."""
    reader = replace(settled.reader, schema=with_any_values(settled.reader.schema))
    tally = _count(source, reader, limits)
    row_count = sum(tally.counts)
    notices = [notice for notice in settled.of_target if notice.code != "read_as_missing"]
    notices += tally.dropped.notices(any_left=row_count > 0) + tally.notices
    check_row_count(row_count)
    guesses = [notice for notice in settled.of_features if notice.code not in ("levels_merged", "rare_level")]
    options = reader.filter.options
    features = {feature.name: feature for feature in reader.schema.features}
    exact = {source.header.names[position_of(source.header, name, "categorical")] for name in options.categorical or ()}
    for feature, levels, gaps in zip(reader.schema.texts, tally.levels, tally.gaps, strict=True):
        counted = text_feature(feature.name, levels, gaps, feature.name in exact, limits, guesses)
        counted = in_order(counted, settled.orders[feature.name])
        features[feature.name] = replace(counted, missing_values=feature.missing_values)
    guesses.sort(key=lambda notice: source.header.names.index(notice.column))
    schema = with_references(replace(reader.schema, features=tuple(features.values())), source.header, options)

    tasks, size = _tasks(source, replace(reader, schema=schema), tally.counts, store.lanes)
    blocks, results = store.keep(tasks, size, lambda share: progress(share, "reading"))
    schema, of_gaps = _with_ranges(schema, results, row_count)
    training = Training(schema, reader.outcome, blocks, row_count, notices, reader.time_kind, stored_bytes=size)
    return training, guesses + of_gaps


class _Tally(NamedTuple):
    counts: list[int]
    """Of the rows that are used in each part."""
    levels: list[Counter[str]]
    gaps: list[int]
    """Both are of each text feature."""
    dropped: Dropped
    notices: list[Notice]


def _count(source: RowSource, reader: Reader, limits: Limits) -> _Tally:
    """Look once at every row's label, weight and text."""
    texts = reader.schema.texts

    def count(table: Table, span: Span) -> _Tally:
        usable = reader.usable(table, span.start)
        columns = (without_marks(column_for(table, text.name, "features"), text.missing_values, True) for text in texts)
        counted = [level_counts(column, usable.used) for column in columns]
        levels, gaps = [_present(counts) for counts, _ in counted], [gaps for _, gaps in counted]
        return _Tally([int(usable.used.sum())], levels, gaps, usable.dropped, renumbered(usable.notices, span.row_of))

    def combine(left: _Tally, right: _Tally) -> _Tally:
        for text, levels, more in zip(texts, left.levels, right.levels, strict=True):
            levels.update(more)
            check_levels(text.name, levels, limits)
        gaps = [a + b for a, b in zip(left.gaps, right.gaps, strict=True)]
        notices = merged(left.notices + right.notices)
        return _Tally(left.counts + right.counts, left.levels, gaps, left.dropped + right.dropped, notices)

    names = reader.filter.names(source.header, [text.name for text in texts])
    return source.map(count, names).reduce(lambda tally: tally, combine)


def _present(counts: dict[str, int]) -> Counter[str]:
    """Keep the cells of used rows, and one other word, since that too keeps `1.0` from being read as the number 1."""
    word = next((cell for cell, count in counts.items() if not count and as_labels([cell]) == [cell]), None)
    return Counter({cell: count for cell, count in counts.items() if count or cell == word})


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
        ends = np.full((len(self.reader.schema.numbers), 3), np.nan)
        for block in _in_blocks((self._rows(*run, notices) for run in self.runs), self.block_rows):
            emit(block)
            ranges = np.reshape(column_ranges(block.features.numbers, None, empty=np.nan).ranges, ends.shape)
            ends = np.fmax(ends, ranges * (-1, 1, 1))
        return ends, merged(notices)

    def _rows(self, span: Span, taken: slice, notices: list[Notice]) -> Rows:
        with span.reading(self.names) as table:
            rows, warnings = self.reader.rows(table, self.reader.usable(table, span.start), span.start)
        if taken.start == 0:  # Another task may read the same part.
            notices += renumbered(warnings, span.row_of)
        return rows.take(taken)


def _tasks(source: RowSource, reader: Reader, counts: list[int], lanes: int) -> tuple[list[_Task], int]:
    """Share the blocks among tasks, as many for each lane; and count the bytes of all their rows."""
    schema, options = reader.schema, reader.filter.options
    starts = list(accumulate(counts, initial=0))
    outcomes = len(reader.outcome.classes) or 1
    total = starts[-1]
    size = block_rows(starts[-1], len(schema.features) + outcomes)
    doubles = (
        len(schema.numbers)
        + len(schema.offsets)
        + outcomes
        + 2
        + (options.groups is not None or options.time is not None)
    )
    stored = total * (8 * doubles + 4 * len(schema.texts) + 2)
    blocks = -(-total // size)
    count = min(-(-stored // (_MOST_TASK_BYTES * lanes)) * lanes, blocks)
    names = reader.filter.names(source.header, [feature.name for feature in schema.features])
    tasks = []
    for low, high in pairwise(min(blocks * task // count * size, total) for task in range(count + 1)):
        parts = range(bisect.bisect_right(starts, low) - 1, bisect.bisect_left(starts, high))
        runs = [(source.spans[at], slice(max(low - starts[at], 0), high - starts[at])) for at in parts if counts[at]]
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
    ends = np.nan_to_num(np.fmax.reduce([ends for ends, _ in results])) * (-1, 1, 1) + 0.0
    features = {feature.name: feature for feature in schema.features} | {
        feature.name: number_feature(feature.name, feature.type, low, high, gaps, feature.missing_values)
        for feature, (low, high, gaps) in zip(schema.numbers, ends.tolist(), strict=True)
    }
    # Whether a column has nothing but gaps is known only now.
    notices = [
        features[notice.column].gap_notice(notice.tally[0], notice.rows, notice.tally[0] == row_count)
        if notice.code == "imputed" and notice.column is not None and notice.tally is not None
        else notice
        for notice in merged(notice for _, warnings in results for notice in warnings)
    ]
    return replace(schema, features=tuple(features.values())), notices
