"""From the parts of a table to a model: settle the types, count, encode once, and then fit as for any rows."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, collect
from betahat_models.core.errors import Notice
from betahat_models.core.hashing import boosts, uniform
from betahat_models.core.limits import Limits, Progress, unwatched, within
from betahat_models.fitting.fit import checked_spec, finished, fit_blocks
from betahat_models.fitting.folds import NEVER
from betahat_models.fitting.large_folds import Keys
from betahat_models.fitting.plan import plan_for_copies, plan_validation
from betahat_models.fitting.spec import Spec
from betahat_models.model.state import ModelState
from betahat_models.options import FitOptions
from betahat_models.rows.block_store import BlockStore
from betahat_models.rows.encode_blocks import BlockEncoder
from betahat_models.rows.level_counts import count_levels
from betahat_models.rows.missing_codes import CodeSearch
from betahat_models.rows.reader import Reader, reader_for
from betahat_models.rows.source import RowSource, Span, spans_of
from betahat_models.rows.training import Rows, Training
from betahat_models.schema.features import Schema
from betahat_models.schema.missing_codes import with_codes
from betahat_models.schema.weights import Cases, weighting_of
from betahat_models.solvers.solution import REPEATABLE
from betahat_models.tables import Table

MOST_DRAWN_ROWS = 200_000
_MOST_DRAWN_CELLS = 4_000_000
_FEWEST_DRAWN_ROWS = 2_000


def fit_parts(
    parts: RowSource,
    options: FitOptions,
    place: BlockStore,
    limits: Limits | None = None,
    progress: Progress = unwatched,
    baseline: bool = False,
) -> ModelState:
    started, limits = time.perf_counter(), limits or Limits()
    spans, header, notices = spans_of(parts, options), Table.of({name: [] for name in parts.names}), list[Notice]()
    progress(0.01, "reading")
    first = spans[0].part.read()
    search = CodeSearch(place.over(spans), header, options)
    settled = with_codes(options, search.at_first_sight(first))
    reader, of_target, guesses = reader_for(place.over(spans), first, parts.row_count, settled, limits)
    del first
    assert reader.outcome is not None
    census = count_levels(place.over(spans), reader, header, limits)
    weights = place.over(spans).map(partial(_weights, reader))
    cases = place.over(spans).map(partial(_cases, reader, census.schema))
    weighting = weighting_of(options, weights, cases, of_weights := list[Notice]())
    spec, row_count = Spec(census.schema, reader.outcome, options, weighting), sum(census.counts)
    most = _MOST_DRAWN_CELLS // (len(spec.schema.features) + 3 * spec.scores)
    most = min(max(most, _FEWEST_DRAWN_ROWS), MOST_DRAWN_ROWS)
    limits.check_memory(spec.numbers_held(min(row_count, most)))
    plan = plan_validation(spec, place.over(spans).map(partial(_keys, reader)), row_count, notices)

    stager = BlockEncoder(place, spans, census.counts, reader, spec)
    in_one = plan.folds.numbers and plan.pieces is None
    blocks, schema, gaps, size = stager.stage(plan if in_one else None, within(progress, 0.03, 0.14))
    if rare := search.within({own.name: (own.low, own.high) for own in schema.numbers if own.type == "number"}):
        # The first part gave no sign of these codes, so the rows were encoded with them.
        return fit_parts(parts, with_codes(settled, rare), place, limits, progress, baseline)
    folded = blocks if plan.pieces is None else stager.stage(plan).blocks
    spec = checked_spec(header, schema, spec.outcome, weighting, blocks, options)
    if (planned := plan_for_copies(spec, blocks, row_count, of_copies := list[Notice]())) is not None:
        (plan, folded), notices = planned, of_copies
        blocks = folded
    guesses = sorted(guesses + census.of_levels, key=lambda notice: parts.names.index(notice.column))

    share = most / row_count if plan.pieces is None else 1.0  # Only few rows are ever cut into pieces.
    rows = held_out = _drawn(blocks, share, census.classes, options.seed)
    if plan.reported and len(rows.y) < row_count and (rows.folds == NEVER).any():
        held = folded.map(lambda block: block.take(block.folds != NEVER))
        sizes = held.reduce(lambda block: np.bincount(block.y.argmax(axis=1), minlength=block.y.shape[1]))
        held_out = _drawn(held, most / sizes.sum(), sizes, options.seed)
    remarks = [*of_target, *census.notices, *of_weights, *guesses, *gaps]
    training = Training(schema, spec.outcome, rows, row_count, remarks, weighting, reader.time_kind, held_out=held_out)
    fitted = fit_blocks(training, blocks, folded, spec, plan, notices, started, progress, REPEATABLE)
    state = finished(fitted, progress, baseline)
    fit = state.report["fit"] | {"streaming": {"place": place.name, "passes": place.passes, "bytes": size}}
    return replace(state, report=state.report | {"fit": fit})


def _keys(reader: Reader, span: Span) -> Keys:
    with span.reading(reader.names()) as table:
        return reader.keys(table, reader.usable(table), span.run)


def _weights(reader: Reader, span: Span) -> Floats:
    with span.reading(reader.names()) as table:
        return reader.usable(table).weights


def _cases(reader: Reader, schema: Schema, span: Span) -> Cases:
    with span.reading() as table:
        used, y, *_ = reader.usable(table)
        features = schema.conform(table, used)[0].take(used)
        return Cases(table, used, features.arrays, y)


def _drawn(rows: Dataset[Rows], share: float, sizes: Integers, seed: int) -> Rows:
    """`sizes` are of the classes."""
    by_class = boosts(sizes, share)

    def block_sample(block: Rows) -> Rows:
        boost = by_class[block.y.argmax(axis=1)]
        return replace(block, weights=block.weights / boost).take(
            uniform(np.asarray(block.places), seed) < share * boost
        )

    return Rows.joined(collect(rows, block_sample))
