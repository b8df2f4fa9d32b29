"""What is kept of a prediction and of its outcome: an id, and a few numbers from which all else is worked out again."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Notice, OptionError, listed
from betahat_models.evaluation.metrics import prediction_errors
from betahat_models.families.losses import log_softmax
from betahat_models.model.baseline import EDGES, GAP, Baseline
from betahat_models.model.predictor import ModelState
from betahat_models.options import OutcomeOptions
from betahat_models.schema.columns import column_for
from betahat_models.schema.external_predictions import label_column
from betahat_models.schema.features import TEXT_TYPES, UNSEEN, Feature, Features
from betahat_models.schema.outcome import Outcome, Truth, find_truth, match_class
from betahat_models.schema.roles import read_weights
from betahat_models.schema.schema import Schema
from betahat_models.tables import Cell, Column, Table, cell_text, column_of

_CALENDAR_DAYS = 20 * 365
"""A date that is up to this much later than training's has only moved with the calendar."""
MOST_TRIALS = 2**26
"""A row's events and its trials are kept in one number, which holds both exactly if the trials are fewer than this."""


def live_weights(state: ModelState, weights: Floats) -> Floats:
    """How many live rows each of a version's own stands for. A mean is one row, however great its exposure."""
    return np.ones_like(weights) if state.held_out.weighting.kind == "precision" else weights


def horizon_of(state: ModelState) -> float | None:
    """Give the time by which a survival model's probabilities are of an event."""
    family = state.outcome.family
    return family.horizon if family.is_censored else None


def has_t_intervals(state: ModelState) -> bool:
    if state.outcome.classes or state.spread is None or state.evidence is None:
        return False
    return bool(state.calibration["method"] == "t")


def score_width(state: ModelState) -> int:
    count = len(state.outcome.classes)
    return count if count > 2 else 1 + has_t_intervals(state) + state.has_exposure


def kept_scores(state: ModelState, scores: Floats, features: Features | None, with_errors: bool = True) -> Floats:
    """Scores (n, `score_width`) from before the calibrator and a call's options, so that neither can change them.

    Two classes have the log odds of the second, and more their logits. A regression has its score; then, for t
    intervals `with_errors`, the standard error of a new value; and then, under the log link, its offset.
    """
    if state.outcome.classes:
        return from_logits(scores if features is None else state.outcome.logits(scores))
    assert state.scorer is not None and features is not None
    columns = [scores]
    if state.spread is not None and has_t_intervals(state) and with_errors:
        columns.append(prediction_errors(state.scorer, state.spread, features))
    if state.has_exposure:
        columns.append(features.offsets.sum(axis=1))
    return np.column_stack(columns) if columns[1:] else scores


def from_logits(logits: Floats) -> Floats:
    return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits


def to_logits(kept: Floats) -> Floats:
    """Turn kept scores back into logits. Neither of two is above 0, so infinite log odds stay 0% or 100%."""
    return np.minimum(kept * [-1.0, 1.0], 0.0) if kept.shape[1] == 1 else kept


def kept_outcomes(
    state: ModelState, table: Table, truth: Truth, paired: Any = None, notices: list[Notice] | None = None
) -> Floats:
    """Give one number for each row's outcome, or NaN where there is none. `paired` is a call's `event` or `trials`.

    It is a true value, the index of a class, or a time, which is negative if it was censored. Of two classes, each
    trial after the first adds `MOST_TRIALS` to the count of the second class.
    """
    y = state.outcome.read(table, truth, paired, notices)
    if state.outcome.family.is_censored:
        return state.outcome.fitted_scale(y)[:, 0]
    if y.shape[1] <= 2:
        trials = state.outcome.row_weights(table, paired)
        if len(many := np.flatnonzero(trials >= MOST_TRIALS)):
            raise table.error("invalid_value", "trials", many, f"an outcome has fewer than {MOST_TRIALS:,} trials")
        grouped = np.round(y[:, -1] * trials) + (trials - 1) * MOST_TRIALS
        return np.asarray(np.select([trials > 1, trials == 1], [grouped, y[:, -1]], np.nan))
    if len(soft := np.flatnonzero(y.max(axis=1) < 1)):
        raise table.error("invalid_value", "y", soft, lambda _: "an outcome is one class, not a share of several")
    return np.asarray(y @ np.arange(y.shape[1]))


def kept_default(state: ModelState, outcome: Cell) -> float:
    """The option `default_outcome` as the model keeps an outcome."""
    if (horizon := horizon_of(state)) is not None:
        if match_class(state.outcome.classes, outcome) != 0:
            detail = "default_outcome can only be false, for no event by the horizon, since an event needs its time"
            raise OptionError("invalid_option", detail)
        return -horizon
    try:
        value = kept_outcomes(state, Table.of(np.empty((1, 0))), column_of("default_outcome", [outcome]))[0]
    except DataError as error:
        raise OptionError("invalid_option", f"default_outcome: {error.faults[0].message}") from error
    if np.isnan(value):
        raise OptionError("invalid_option", "default_outcome must be a true value, not a gap")
    return float(value)


def outcome_mismatch(first: Outcome, second: Outcome) -> str | None:
    """Say why one outcome cannot serve two models, if it cannot."""
    if first.family.is_censored == second.family.is_censored and _class_order(first, second) is not None:
        return None
    return f"one predicts {_predicted(first)}, and the other {_predicted(second)}"


def _predicted(outcome: Outcome) -> str:
    if outcome.family.is_censored:
        return "a time to an event"
    return f"the classes {listed(outcome.classes)}" if outcome.classes else "a number"


def _class_order(source: Outcome, target: Outcome) -> list[int] | None:
    """Find each of the source's classes among the target's, if they have the same."""
    order = [match_class(target.classes, label) if target.classes else None for label in source.classes]
    found = [index for index in order if index is not None]
    return found if len(set(found)) == len(source.classes) == len(target.classes) else None


def recoded(outcomes: Floats, source: Outcome, target: Outcome) -> Floats:
    """Give one model's kept outcomes as another keeps them, or NaN for those that it cannot have."""
    order = _class_order(source, target)
    assert order is not None
    if not order:
        return np.where(target.family.is_impossible(outcomes), np.nan, outcomes)
    if target.family.is_censored:
        return outcomes
    if len(order) > 2:
        return np.asarray(np.array([*order, np.nan])[np.nan_to_num(outcomes, nan=-1).astype(int)])
    further, events = np.divmod(outcomes, MOST_TRIALS)
    kept = outcomes if order == [0, 1] else further * MOST_TRIALS + (further + 1 - events)
    return np.where((further > 0) & (not target.family.takes_trials), np.nan, kept)


def to_true_values(state: ModelState, outcomes: Floats) -> tuple[Floats, Floats]:
    """Turn a classifier's kept outcomes back into what `Outcome.read` gave, and each row's trials."""
    trials = np.ones(len(outcomes))
    if state.outcome.family.is_censored:
        return np.maximum(outcomes[:, None] * [-1.0, 1.0], 0.0), trials
    if outcomes.max(initial=0) >= MOST_TRIALS:
        further, outcomes = np.divmod(outcomes, MOST_TRIALS)
        trials += further
        outcomes /= trials
    return to_shares(outcomes, len(state.outcome.classes)), trials


def to_shares(outcomes: Floats, count: int) -> Floats:
    if count == 2:
        return np.column_stack([1 - outcomes, outcomes])
    return np.asarray(outcomes[:, None] == np.arange(count), dtype=np.float64)


def watched_score(state: ModelState, kept: Floats) -> tuple[Floats, Integers]:
    """The one number (n, 1) whose drift is watched, and the predicted class (n, 1) of three or more, else (n, 0).

    With an exposure the number is the rate's score, since a quote for a year and one for a month are the same risk.
    """
    if state.has_exposure and not state.outcome.classes:
        kept = kept[:, :1] - kept[:, -1:]
    if len(state.outcome.classes) > 2:
        return np.exp(log_softmax(kept).max(axis=1, keepdims=True)), kept.argmax(axis=1)[:, None]
    towards_positive = -1.0 if state.outcome.positive == 0 else 1.0
    return towards_positive * kept[:, :1].clip(-1e200, 1e200), np.empty((len(kept), 0), dtype=int)


def with_gaps_marked(schema: Schema, features: Features, table: Table | None = None) -> Features:
    """Mark every gap in a text as `GAP`. Where training had none, only the table tells one from a new level."""
    codes = features.codes.copy()
    by_position = table is not None and not table.named and len(table.names) == len(schema.inputs)
    texts = (
        [(index, each) for index, each in enumerate(schema.inputs) if each.type in TEXT_TYPES] if schema.texts else []
    )
    for column, (index, feature) in zip(codes.T, texts, strict=True):
        if feature.has_gaps:
            column[column == len(feature.levels)] = GAP
        elif table is not None and (column == UNSEEN).any():
            position = index if by_position else table.find(feature.name)
            assert position is not None
            column[feature.text_of(table.column(position)).distinct.codes < 0] = GAP
    return replace(features, codes=codes)


def _without_marks(schema: Schema, codes: Integers) -> Integers:
    """The codes that `with_gaps_marked` was given."""
    gaps = np.array([len(text.levels) if text.has_gaps else UNSEEN for text in schema.texts], dtype=codes.dtype)
    return np.where(codes == GAP, gaps, codes)


def cells_of(state: ModelState, baseline: Baseline, kept: Floats, features: Features | None) -> Integers:
    """The cell (n, variables) of each row, whose gaps have been marked."""
    far = np.zeros((len(kept), len(baseline.edges)), dtype=bool)
    if state.scorer is None or features is None:
        score, predicted = watched_score(state, kept)
        return baseline.cells(score, far, predicted)
    schema = state.scorer.design.schema
    values = features.numbers.take(baseline.numbers, axis=1)
    low, high = (bound[baseline.numbers] for bound in schema.usual)
    far[:, 1:] = (values < low) | (values > high)
    undated = features.numbers
    for variable in date_variables(schema, baseline):
        column = baseline.numbers[variable - 1]
        dates = values[:, variable - 1]
        feature = schema.numbers[column]
        later = (dates > feature.high) & (dates <= feature.high + _CALENDAR_DAYS / schema.days_per_unit[column])
        if later.any():
            # The score is watched as it would be on a date of training, or the calendar alone would move it.
            far[later, variable] = False
            undated = undated.copy()
            undated[later, column] = _training_dates(baseline, variable, feature, int(later.sum()))
    if undated is not features.numbers:
        scores = state.scorer.scores(replace(features, numbers=undated, codes=_without_marks(schema, features.codes)))
        kept = kept_scores(state, scores, features, with_errors=False)
    score, predicted = watched_score(state, kept)
    return baseline.cells(np.hstack([score, values]), far, np.hstack([features.codes[:, baseline.texts], predicted]))


def date_variables(schema: Schema, baseline: Baseline) -> list[int]:
    """Which of the baseline's variables are dates, years or Unix times."""
    return [int(index) + 1 for index in np.flatnonzero(schema.days_per_unit[baseline.numbers])]


def _training_dates(baseline: Baseline, variable: int, feature: Feature, count: int) -> Floats:
    """Draw dates at random, in the shares of training's bins."""
    reached = np.cumsum([0, *baseline.shares[baseline.starts[variable] :][: EDGES + 1]])
    edges = np.clip([feature.low, *baseline.edges[variable], feature.high], feature.low, feature.high)
    drawn = np.interp(np.random.default_rng().uniform(0, reached[-1], count), reached, edges)
    return np.asarray(np.rint(drawn) if feature.low % 1 == feature.high % 1 == 0 else drawn)  # No year is 2022.5.


_LONGEST = 64
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def keys_of(ids: Sequence[Cell | None]) -> list[bytes]:
    """The form in which ids are equal: 7, "7", 7.0 and "7.0" are one, but "007" is another.

    It is empty for what cannot be an id: a gap, or a number so large that it has lost its last digits.
    """
    return [b"%d" % cell if type(cell) is int and abs(cell) < 2**64 else _key(cell) for cell in ids]


def _key(cell: Cell | None) -> bytes:
    if cell is None or (isinstance(cell, float) and not abs(cell) < 2**53):
        return b""
    text = cell_text(cell).strip()
    if text.endswith("0") and (whole := _WHOLE.fullmatch(text)):
        text = whole[1]
    key = text.encode(errors="surrogatepass")
    # No UTF-8 holds the byte FF, so a digest is never taken for an id.
    return key if len(key) <= _LONGEST else b"\xff" + hashlib.sha256(key).digest()


def why_no_id(cell: Cell | None) -> str:
    if isinstance(cell, float):
        return f"{cell:g} has too many digits for a number to hold exactly; send such an id as text"
    return "every row needs an id"


def made_ids(count: int) -> list[str]:
    """Make an id for each of some predictions.

    They start with a letter, so that no spreadsheet takes one for a number, and rise with time.
    """
    start = f"p{time.time_ns() // 10**6:011x}{secrets.token_hex(7)}"
    return [f"{start}-{row}" for row in range(count)]


def repeatable_ids(key: str, scores: Floats) -> list[str]:
    """Make ids from an idempotency key and the rows' scores.

    The same for a retry, even on a machine that rounds otherwise, but not for other rows sent under the same key.
    """
    digest = hashlib.sha256(key.encode(errors="surrogatepass") + (np.arcsinh(scores).round(6) + 0.0).tobytes())
    return [f"k{digest.hexdigest()[:25]}-{row}" for row in range(len(scores))]


@dataclass(frozen=True)
class Arrivals:
    table: Table
    ids: list[Cell | None]
    keys: list[bytes]
    truth: Truth
    weights: Floats
    """NaN where none were sent."""
    paired: Any = None
    """The call's `event` or `trials`."""
    notices: list[Notice] = field(default_factory=list)
    """What reading the true values has warned of, for each version in turn."""

    def values(self, state: ModelState, rows: Integers) -> Floats:
        """The outcomes of some rows, as this model keeps them. Other rows may be of a version with other classes."""
        truth = self.truth
        if isinstance(truth, Column) and state.outcome.classes and len(rows) < len(self.ids):
            truth = state.outcome.cells_of(truth)
            cells: list[Cell | None] = [None] * len(self.ids)
            for row, code in zip(rows.tolist(), truth.distinct.codes[rows].tolist(), strict=True):
                cells[row] = None if code < 0 else truth.distinct.cells[code]
            truth = column_of(truth.name, cells, truth.notation)
        return kept_outcomes(state, self.table, truth, self.paired, self.notices)[rows]


def read_arrivals(table: Table | None, y: Any, options: OutcomeOptions, outcome: Outcome) -> Arrivals:
    """Read the ids, the true values and the weights of POST /outcomes, from a table or from lists."""
    if table is None:
        if options.ids is None or y is None:
            raise OptionError("missing_option", "send ids and y, or a file with a column of ids and one of true values")
        table = Table.of(np.empty((len(options.ids), 0)))
    if not table.row_count and not options.ids and (y is None or (isinstance(y, Sized) and not len(y))):
        return Arrivals(table, [], [], column_of("y", []), np.empty(0))
    if (options.trials if outcome.family.is_censored else options.event) is not None:
        raise conflict(
            f"event is for a survival model and trials for two classes, and this one is {outcome.family.name}"
        )
    trained_on = outcome.name
    paired = outcome.paired if options.paired is None else options.paired
    if trained_on is None or table.find(trained_on) is None:
        trained_on = label_column(table) or trained_on
    given: Any = options.id_column if options.ids is None else options.ids
    column = column_for(
        table,
        _id_column(table, options.target or trained_on, options.weights, paired) if given is None else given,
        "id_column" if options.ids is None else "ids",
    )
    truth = find_truth(table, y, options.target, trained_on)
    ids = column.verbatim()
    keys = keys_of(ids)
    if lacking := [row for row, key in enumerate(keys) if not key]:
        raise table.error("invalid_value", column.name, lacking, lambda row: why_no_id(ids[row]))
    weights = np.full(len(ids), np.nan) if options.weights is None else read_weights(table, options.weights)
    if len(weights) and not weights.any():
        raise DataError("too_few_rows", "every weight is 0")
    return Arrivals(table, ids, keys, truth, weights, options.paired)


def _id_column(table: Table, *taken: Any) -> str:
    """`id`, or else the one column that has no other role."""
    positions = [table.find(name) for name in taken if isinstance(name, str)]
    others = [name for index, name in enumerate(table.names) if index not in positions]
    for name in ("id", "ids", *(others if len(others) == 1 else ())):
        if table.find(name) is not None:
            return name
    raise OptionError("missing_option", f"give id_column to name the column of ids: one of {listed(table.names)}")
