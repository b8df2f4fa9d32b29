"""Metrics and calibration on the parts of a table. They are exact where all the rows can be drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat_models.calibration.pooling import COARSE, FINE, Grid, Pool
from betahat_models.calibration.report import calibration_report, kind_of
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, add
from betahat_models.core.errors import DataError, Notice, counted
from betahat_models.core.hashing import boosts, uniform
from betahat_models.core.limits import Limits
from betahat_models.core.weights import Weighting
from betahat_models.evaluation import measuring
from betahat_models.evaluation.coverage import Predicted, coverage_report
from betahat_models.evaluation.labelled import Labelled, by_known_outputs, by_model, by_outputs
from betahat_models.evaluation.metrics import error_metrics, error_sums
from betahat_models.model.fingerprint import Fingerprint, training_row_warnings
from betahat_models.model.state import ModelState
from betahat_models.options import CalibrationOptions, EvaluateOptions
from betahat_models.options.scoring import BinningOptions, LabelledOptions
from betahat_models.rows.block_store import BlockStore
from betahat_models.rows.source import RowSource, Span, merged, renumbered, spans_of
from betahat_models.rows.type_sample import type_sample_of
from betahat_models.schema.columns import column_for, group_keys
from betahat_models.schema.external_predictions import label_column, read_outputs
from betahat_models.schema.outcome import Outcome, find_truth
from betahat_models.schema.weights import weighting_of
from betahat_models.tables import Cell, Table, as_labels

MOST_DRAWN_ROWS = 300_000
_MOST_DRAWN_CELLS = 2_000_000


class Scored(NamedTuple):
    """Labelled rows. A classifier's have probabilities and logarithms; a regression's, coverage levels and values."""

    chance: Floats
    """The random number by which a row is drawn."""
    group: Integers
    weights: Floats
    draws: Floats
    y: Floats
    values: Floats
    logs: Floats

    def take(self, rows: Mask) -> "Scored":
        return Scored(*(array[rows] for array in self))

    def sample(self, outcome: Outcome) -> Sample:
        return Sample(outcome.classes, outcome.positive, self.values, self.logs, self.y, self.weights, self.draws)

    def predicted(self) -> Predicted:
        return Predicted(self.values[:, 0], self.logs[:, 0], self.y[:, 0], self.weights, self.draws)


class _Groups(NamedTuple):
    cells: dict[int, Cell | None]
    kinds: set[type]
    """Of the labels that a text file's cells spell. One word keeps them all text, even in a row that is not used."""


@dataclass(frozen=True)
class Stream:
    outcome: Outcome
    scored: Dataset[tuple[Scored, list[Notice]]]
    share: float
    """Of the rows, for a sample of them."""
    groups: list[tuple[Cell | None, float]]
    """Each group, with the share of its rows that is drawn."""
    sizes: Integers
    """Of the classes."""

    def draw(self, by_class: bool = False) -> tuple[Scored, int, list[Notice]]:
        """With the number of rows that it is drawn from."""
        shares = np.maximum([share for _, share in self.groups] or [0], self.share)
        boosted = boosts(self.sizes, self.share) if by_class else np.ones(len(self.sizes))

        def of_part(part: tuple[Scored, list[Notice]]) -> tuple[list[Scored], int, list[Notice]]:
            rows, boost = part[0], boosted[part[0].y.argmax(axis=1)]
            drawn = rows._replace(weights=rows.weights / boost).take(rows.chance < shares[rows.group] * boost)
            return [drawn], len(rows.y), part[1]

        runs, count, notices = self.scored.reduce(of_part, lambda a, b: (a[0] + b[0], a[1] + b[1], merged(a[2] + b[2])))
        if not count:
            raise DataError("too_few_rows", "no row has a true value and a weight")
        return Scored(*map(np.concatenate, zip(*runs, strict=True))), count, notices

    def pooled(self, grids: Sequence[Grid]) -> list[Pool]:
        """The first is of all the rows together, and a second keeps the groups apart."""
        outcome = self.outcome

        def of_part(part: tuple[Scored, list[Notice]]) -> list[Pool]:
            sample = part[0].sample(outcome)
            return [grid.pooled(sample, part[0].group * place) for place, grid in enumerate(grids)]

        return self.scored.reduce(of_part)


def stream_of(
    outcome: Outcome,
    spans: Dataset[Span],
    row_count: int,
    label: Callable[[Table], Labelled],
    measure: Callable[[Labelled], tuple[Floats, Floats]],
    weighting: Weighting,
    by: Any,
    seed: int,
    limits: Limits,
) -> Stream:
    most = min(MOST_DRAWN_ROWS, _MOST_DRAWN_CELLS // max(len(outcome.classes), 1))
    found = {} if by is None else _groups(spans, by, label, limits)
    keys = np.array(sorted(found), dtype=np.uint64)

    def scored(span: Span) -> tuple[Scored, list[Notice]]:
        with span.reading() as table:
            rows = label(table)
            own = group_keys(table, by, "by", False)[rows.used] if found else np.zeros(len(rows.y), np.uint64)
        groups = np.searchsorted(keys, own)
        chance = uniform(span.start + np.flatnonzero(rows.used), seed)
        return Scored(chance, groups, rows.weights, weighting.draws(rows.weights), rows.y, *measure(rows)), renumbered(
            rows.notices, span.row_of
        )

    def counted_in(part: tuple[Scored, list[Notice]]) -> tuple[Integers, Integers]:
        groups, y = part[0].group, part[0].y
        return np.bincount(groups, minlength=len(keys) or 1), np.bincount(y.argmax(axis=1), minlength=y.shape[1])

    # Samples are sized by the rows that have a true value, which may be few.
    counts, sizes = np.ones(len(keys) or 1, dtype=int), np.ones(len(outcome.classes) or 1, dtype=int)
    if row_count > most:
        counts, sizes = spans.map(scored).reduce(counted_in)
    groups = [(found[key], most / len(keys) / max(count, 1)) for key, count in zip(keys.tolist(), counts, strict=False)]
    return Stream(outcome, spans.map(scored), most / max(counts.sum(), 1), groups, sizes)


def _groups(
    spans: Dataset[Span], by: str, label: Callable[[Table], Labelled], limits: Limits
) -> dict[int, Cell | None]:
    """Those that have a row with a true value and a weight, by their keys."""

    def of_part(span: Span) -> _Groups:
        with span.reading() as table:
            used, column = label(table).used, column_for(table, by, "by")
            own = group_keys(table, by, "by", False)
        keys, first = np.unique(own, return_index=True)
        counts = np.isin(keys, own[used])
        measuring.check_groups(int(counts.sum()), limits)
        cells = [*column.distinct.cells, None]
        found = zip(keys[counts].tolist(), column.distinct.codes[first[counts]], strict=True)
        kinds = set() if column.typed else set(map(_kind, as_labels(column.distinct.cells)))
        return _Groups({key: cells[code] for key, code in found}, kinds)

    def combine(left: _Groups, right: _Groups) -> _Groups:
        measuring.check_groups(len(both := right.cells | left.cells), limits)
        return _Groups(both, left.kinds | right.kinds)

    found, kinds = spans.reduce(of_part, combine)
    if kinds not in ({float}, {bool}):
        return found
    cells = {key: cell for key, cell in found.items() if cell is not None}
    return found | dict(zip(cells, as_labels(list(cells.values())), strict=True))


def _kind(label: Cell) -> type:
    return float if type(label) is int else type(label)


Columns = str | Sequence[str] | None
"""The names of those that hold another model's outputs."""


def evaluate_parts(
    state: ModelState, parts: RowSource, outputs: tuple[Columns, Columns], options: EvaluateOptions, place: BlockStore
) -> dict[str, Any]:
    """`outputs` names the columns of probabilities, or of logits, that a calibrator takes."""
    measuring.check_for_evaluation(state, options)
    threshold, spans, outcome = state.cutoff(options), place.over(spans_of(parts, options)), state.outcome
    label = partial(_by_model, state, outputs, options)
    weighting, of_whole = _settled(spans, label, options, state.fingerprints)
    if not outcome.classes:

        def of_part(span: Span) -> tuple[Any, list[Notice]]:
            with span.reading() as table:
                rows = label(table)
            return error_sums(outcome, rows.y, rows.scores, rows.weights), renumbered(rows.notices, span.row_of)

        sums, notices = spans.reduce(of_part, lambda a, b: (add(a[0], b[0]), merged(a[1] + b[1])))
        if not sums[0].count:
            raise DataError("too_few_rows", "no row has a true value and a weight")
        return measuring.regression_evaluation(error_metrics(outcome, sums), weighting, notices + of_whole)
    stream = stream_of(
        outcome, spans, parts.row_count, label, partial(_served, state, options), weighting, None, 0, Limits()
    )
    drawn, count, notices = stream.draw(by_class=True)
    sample = drawn.sample(outcome)
    if len(drawn.y) < count:
        (pool,) = stream.pooled([Grid.over(sample, [threshold or 0.5], BinningOptions().bins)])
        notices += [_sampled("the AUC and the average precision are", sample, count)] * (len(outcome.classes) > 2)
        sample = pool.standing_for(sample)[0]
    return measuring.classifier_evaluation(state, sample, options, weighting, notices + of_whole)


def calibration_of_parts(
    state: ModelState | None,
    parts: RowSource,
    outputs: tuple[Columns, Columns],
    options: CalibrationOptions,
    place: BlockStore,
    limits: Limits,
) -> dict[str, Any]:
    """With no `state`, of the other model's outputs that the parts hold."""
    spans, notices = place.over(listed := spans_of(parts, options)), list[Notice]()
    if state is None:
        measuring.check_for_outputs(options)
        known = _classes_of(spans, listed[0].part.read(), parts.row_count, outputs, options, limits)
        outcome, notices = known.outcome, known.notices
        label = partial(_by_outputs, outcome, known.input_classes, outputs, options)
        measure = partial(_tempered, options)
    else:
        measuring.check_for_model(state, _outputs_in(listed[0].part.read(), outputs), options)
        outcome = state.outcome
        label, measure = partial(_by_model, state, outputs, options), partial(_served, state, options)
    measuring.check_bins(options, len(outcome.classes), 1, limits)
    weighting, of_whole = _settled(spans, label, options, () if state is None else state.fingerprints)
    origin = Origin("request", "none", weighting.kind)
    if state is not None:
        origin = measuring.origin_of(state, options, "request", weighting, of_whole)
    stream = stream_of(outcome, spans, parts.row_count, label, measure, weighting, options.by, options.seed, limits)
    drawn, count, remarks = stream.draw()
    overall, pools = drawn.take(drawn.chance < stream.share), list[Pool]()
    if not len(overall.y):
        overall = drawn
    if outcome.classes and len(overall.y) < count:
        sample = overall.sample(outcome)
        kind, positive = kind_of(sample, options)
        event, sizes = positive if kind == "positive_class" else None, (FINE, COARSE)[: 1 + bool(stream.groups)]
        if len(outcome.classes) == 2 or kind != "classwise":
            pools = stream.pooled([Grid.over(sample, [], options.bins, event, cells) for cells in sizes])

    def report(group: int | None, notices: list[Notice]) -> dict[str, Any]:
        rows = overall if group is None else drawn.take(drawn.group == group)
        is_all = len(rows.y) == count if group is None else max(stream.groups[group][1], stream.share) >= 1
        if not is_all and not pools:
            notices = [*notices, _sampled("this report is", rows, count if group is None else None)]
        elif not is_all and len(outcome.classes) > 2 and group is None:
            notices = [*notices, _sampled("brier_decomposition is", rows, count)]
        if not outcome.classes:
            return coverage_report(outcome.family, rows.predicted(), origin, options.coverage, notices)
        sample = rows.sample(outcome)
        if not is_all and pools:
            sample = pools[group is not None].standing_for(sample, group)[0]
        return calibration_report(sample, options, origin, notices)

    groups = {group: stream.groups[group][0] for group in np.unique(drawn.group).tolist()} if stream.groups else None
    return measuring.with_subgroups(
        report, groups, len(outcome.classes), merged(notices + remarks) + of_whole, options, limits
    )


def _settled(
    spans: Dataset[Span],
    label: Callable[[Table], Labelled],
    options: LabelledOptions,
    fingerprints: tuple[Fingerprint, ...],
) -> tuple[Weighting, list[Notice]]:
    """As `Labelled.settled`."""

    def labelled(span: Span) -> tuple[Labelled, Table]:
        with span.reading() as table:
            return label(table), table

    parts, notices = spans.map(labelled), list[Notice]()
    if fingerprints:
        notices += training_row_warnings(fingerprints, parts.reduce(lambda part: part[0].tallies(fingerprints)))
    weights, cases = parts.map(lambda part: part[0].weights), parts.map(lambda part: part[0].cases(part[1]))
    return weighting_of(options, weights, cases, notices), notices


def _outputs_in(table: Table, outputs: tuple[Columns, Columns]) -> Any:
    return None if outputs == (None, None) else read_outputs(table, *outputs)


def _by_model(state: ModelState, outputs: tuple[Columns, Columns], options: Any, table: Table) -> Labelled:
    return by_model(state, table, _outputs_in(table, outputs), None, options, is_whole=False)


def _by_outputs(
    outcome: Outcome,
    order: list[Cell] | None,
    outputs: tuple[Columns, Columns],
    options: CalibrationOptions,
    table: Table,
) -> Labelled:
    truth = find_truth(table, None, options.target, label_column(table))
    found = read_outputs(table, *outputs)
    return by_known_outputs(found, truth, outcome, order, options, list(table.notices), False)


def _classes_of(
    spans: Dataset[Span],
    first: Table,
    row_count: int,
    outputs: tuple[Columns, Columns],
    options: CalibrationOptions,
    limits: Limits,
) -> Labelled:
    """Of a specimen, which has every label. Its warnings are only those about the classes."""
    target = getattr(find_truth(first, None, options.target, label_column(first)), "name", "")
    names = list(dict.fromkeys([target, *read_outputs(first, *outputs).names]))
    most = limits.max_classes + 1
    found = type_sample_of(spans, first, row_count, names, target, most, lambda table: np.ones(table.row_count, bool))
    with found.placing_faults():
        known = by_outputs(read_outputs(found.table, *outputs), None, replace(options, weights=None), limits)
    return replace(known, notices=[notice for notice in known.notices if not notice.rows])


def _served(state: ModelState, options: Any, rows: Labelled) -> tuple[Floats, Floats]:
    if not state.outcome.classes:
        predicted = measuring.predicted_values(state, rows)
        return predicted.levels[:, None], predicted.values[:, None]
    sample = rows.sample(state.served(rows.scores, options))
    return sample.probabilities, sample.log_probabilities


def _tempered(options: CalibrationOptions, rows: Labelled) -> tuple[Floats, Floats]:
    sample = measuring.tempered(rows, options)
    return sample.probabilities, sample.log_probabilities


def _sampled(what: str, rows: Scored | Sample, count: int | None) -> Notice:
    among = "" if count is None else f" of the {count:,}"
    return Notice("sampled", f"{what} measured on a sample of {counted(len(rows.y), 'row')}{among}")
