"""Scoring recorded calls again with a model's shadow, after they are answered, and giving it their outcomes."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from betahat.errors import NotFoundError, StoreError
from betahat.operations.batches import batches_of
from betahat.operations.registry import Loaded, Reference, Registry
from betahat.store.database import Database
from betahat.store.predictions import Batch, VersionOutcomes, add_predictions, find_ids, outcomes_at, put_outcomes
from betahat.store.records import Owner
from betahat.store.shadows import Progress, Shadow, ShadowStore
from betahat.workers.child import ENDING_SECONDS, PARENT
from betahat_models.core.arrays import Integers
from betahat_models.core.declared import conflict
from betahat_models.core.errors import BetahatError, DataError, Limits, listed
from betahat_models.model import answers
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.records import outcome_mismatch, recoded
from betahat_models.options import PredictOptions
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.tables import Table

BACKLOG_CELLS = 5_000_000
"""A process takes no more calls for shadows while it holds this many cells for them."""
_CELLS_A_ROW, _CELLS_A_CALL = 20, 1_000
"""What an id and a call take in memory, beside the table."""
_GATHERING_SECONDS = 0.25
"""Calls are left to gather this long, so that their answers go out first and they share a commit."""
_ROWS_A_COMMIT = 1_000
"""On SQLite an answer that is recorded waits for the commit under way, so those of a shadow are kept short."""
_ROWS_A_ROUND = 20_000
_IDLE_SECONDS = 10
_log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class Answered:
    """A recorded call, as a shadow needs it."""

    model: Loaded
    table: Table
    outputs: ExternalPredictions | None
    options: PredictOptions
    times: int | Integers


@dataclass(frozen=True)
class _Offer:
    shadow: Shadow
    call: Answered
    keys: list[bytes]
    """Empty for a row that is not to be recorded."""

    @property
    def row_count(self) -> int:
        return sum(map(bool, self.keys))

    @property
    def cells(self) -> int:
        return _CELLS_A_CALL + len(self.keys) * (len(self.call.table.names) + _CELLS_A_ROW)


class ShadowScorer:
    """The backlog of one process, and the thread that works through it. The rows are only ever in memory."""

    def __init__(self, database: Database, registry: Registry, limits: Limits, capacity: int = BACKLOG_CELLS) -> None:
        self._database = database
        self._registry = registry
        self._limits = limits
        self._capacity = capacity
        self._changed = threading.Condition()
        self._waiting: deque[_Offer] = deque()
        self._cells = 0
        self._uncounted: dict[Shadow, Progress] = defaultdict(Progress)
        self._has_thread = False
        self._is_busy = False
        self._is_giving_up = False
        PARENT.at_end(self.finish)

    def offer(self, shadow: Shadow, call: Answered, keys: list[bytes], wait: bool) -> None:
        """Add a call to the backlog. If that is full, `wait` for room, or else count its rows as dropped."""
        offer = _Offer(shadow, call, keys)
        with self._changed:
            if self._changed.wait_for(lambda: self._cells < self._capacity, None if wait else 0):
                self._waiting.append(offer)
                self._cells += offer.cells
            else:
                self._uncounted[shadow].dropped += offer.row_count
            if not self._has_thread:
                threading.Thread(target=self._work, name="shadow", daemon=True).start()
                self._has_thread = True
            if not self._is_busy:
                self._changed.notify_all()

    def finish(self, seconds: float = ENDING_SECONDS / 2) -> None:
        """Wait for the backlog. What is left after `seconds` is dropped, and there is as long again to count it."""
        with self._changed:
            self._is_giving_up = not self._changed.wait_for(self._is_done, seconds)
            self._changed.wait_for(self._is_done, ENDING_SECONDS / 2)

    def _is_done(self) -> bool:
        return not (self._waiting or self._uncounted or self._is_busy)

    def _work(self) -> None:
        while self._has_work():
            for shadow, offers in self._next_offers().items():
                self._record(shadow, offers)
                offers.clear()  # An idle thread must not keep their rows in memory.
            self._count()

    def _has_work(self) -> bool:
        """Wait for work, or give up the thread after an idle while."""
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
            self._is_busy = self._has_thread = self._changed.wait_for(lambda: not self._is_done(), _IDLE_SECONDS)
            if self._is_busy:
                self._changed.wait_for(lambda: self._cells > self._capacity / 4, _GATHERING_SECONDS)
            return self._is_busy

    def _next_offers(self) -> dict[Shadow, list[_Offer]]:
        """Take the oldest calls, a round at a time, so that the counts keep up."""
        taken, rows = defaultdict(list), 0
        with self._changed:
            while self._waiting and rows < _ROWS_A_ROUND:
                offer = self._waiting.popleft()
                taken[offer.shadow].append(offer)
                rows += len(offer.keys)
        return taken

    def _record(self, shadow: Shadow, offers: list[_Offer]) -> None:
        """Score calls and record them. Nothing is raised, and every row is counted."""
        recorded = failed = 0
        failure = None
        commits: list[list[Batch]] = []
        room = 0
        try:
            for offer in takewhile(lambda _: not self._is_giving_up, offers):
                try:
                    batches, refusal = self._scored(offer)
                except StoreError:
                    raise
                except Exception as error:
                    batches, refusal = [], _cause(error)
                failed += offer.row_count - sum(len(batch.keys) for batch in batches)
                failure = refusal or failure
                for batch in batches:
                    if len(batch.keys) > room:
                        commits.append([])
                        room = _ROWS_A_COMMIT
                    commits[-1].append(batch)
                    room -= len(batch.keys)
            for batches in takewhile(lambda _: not self._is_giving_up, commits):
                add_predictions(self._database, batches)
                keys = [key for batch in batches for key in batch.keys]
                recorded += len(keys)
                share_outcomes(self._database, self._registry.get, shadow.owner.model, keys, overwrite=False)
        except Exception as error:
            _log.warning("A shadow's predictions were not recorded: %s", _cause(error))
        with self._changed:
            self._cells -= sum(offer.cells for offer in offers)
            dropped = sum(offer.row_count for offer in offers) - recorded - failed
            self._uncounted[shadow].add(Progress(recorded, failed, dropped, failure))

    def _scored(self, offer: _Offer) -> tuple[list[Batch], str | None]:
        """Score the rows that the shadow can read, and say why it could not read any others."""
        call = offer.call
        model = self._registry.get(Reference(offer.shadow.owner.model, offer.shadow.owner.number))
        if outcome_mismatch(call.model.state.outcome, model.state.outcome):
            raise conflict("the version that answered predicts something else")
        self._limits.check_memory(call.table.row_count * (len(model.state.inputs) + model.state.outcome.score_count))
        table = _as_named(call.table, call.model.state, model.state)
        rules = {"missing": call.options.missing, "unseen": call.options.unseen}
        rows, readable, refusal = np.arange(table.row_count), table, None
        while True:
            try:
                scored = answers.score(model.state, readable, call.outputs, **rules)
                break
            except DataError as error:
                if call.outputs is not None or not 0 < len(error.rows) < len(rows):
                    raise
                rows, refusal = np.delete(rows, error.rows), _cause(error)
                readable = table.take(rows)
        keys = [offer.keys[row] for row in rows.tolist()]
        times = call.times if isinstance(call.times, int) else call.times[rows]
        batches = batches_of(model, readable, scored, keys, times, _ROWS_A_COMMIT)
        return [replace(batch, shadow_of=call.model.version.version) for _, batch in batches], refusal

    def _count(self) -> None:
        """Store the counts. While the database is down, they are kept for the next round."""
        with self._changed:
            uncounted, self._uncounted = self._uncounted, defaultdict(Progress)
        for shadow, progress in uncounted.items():
            try:
                ShadowStore(self._database).count(shadow, progress)
            except StoreError:
                with self._changed:
                    self._uncounted[shadow].add(progress)


def _as_named(table: Table, answering: ModelState, shadow: ModelState) -> Table:
    """Name rows that came without names as the version that answered took them, since a shadow's order may differ."""
    if table.named or answering.scorer is None or shadow.scorer is None or len(table.names) != len(answering.inputs):
        return table
    if bool(answering.scorer.design.schema.unnamed_width) != bool(shadow.scorer.design.schema.unnamed_width):
        return table  # One of them has only positions.
    return replace(table, names=tuple(feature.name for feature in answering.inputs), named=True)


def _cause(error: Exception) -> str:
    """Say what failed. An error about cells may quote them, and no cell is to be stored, so it gives only columns."""
    if not isinstance(error, BetahatError):
        _log.error("A shadow failed unexpectedly", exc_info=error)
        return "internal_error"
    if not error.faults:
        return f"{error.code}: {error.detail}"
    columns = dict.fromkeys(fault.column for fault in error.faults if fault.column is not None)
    return f"{error.code}: {listed(columns)}" if columns else error.code


def share_outcomes(
    database: Database, model_of: Callable[[Reference], Loaded], name: str, keys: list[bytes], overwrite: bool
) -> dict[int, Integers]:
    """Copy outcomes from the records that answered to those of their shadows. Return each shadow's `OutcomeStatus`es.

    It is called after either an outcome or a shadow's record is committed, so the later of the two finds the other.
    """
    found = find_ids(database, name, keys)
    statuses: dict[int, list[Integers]] = defaultdict(list)
    for number, places in found.items():
        for answering in sorted(found.keys() & set(places[:, 3].tolist())):
            own = places[places[:, 3] == answering]
            _, mine, theirs = np.intersect1d(own[:, 0], found[answering][:, 0], return_indices=True)
            values, weights = outcomes_at(database, Owner(name, answering), found[answering][theirs])
            if np.isnan(values).all():
                continue
            with suppress(NotFoundError):  # One of them has just been deleted.
                source, target = (model_of(Reference(name, each)).state.outcome for each in (answering, number))
                values = recoded(values, source, target)
                known = ~np.isnan(values)
                sent = VersionOutcomes(own[mine][known], values[known], weights[known], target.family.is_censored)
                statuses[number].append(put_outcomes(database, name, {number: sent}, overwrite)[number])
    return {number: np.concatenate(parts) for number, parts in statuses.items()}
