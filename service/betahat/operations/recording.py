"""Recording predictions, and taking their outcomes for whichever versions recorded their ids."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.errors import NotFoundError, StoreError
from betahat.formats import without_apostrophe
from betahat.operations.batches import batches_of
from betahat.operations.data import Data
from betahat.operations.registry import Loaded, NotLoadedError, parse_reference
from betahat.operations.service import Service
from betahat.operations.shadow_scoring import Answered, share_outcomes
from betahat.store.predictions import OutcomeStatus, VersionOutcomes, find_ids, put_outcomes
from betahat.store.records import AT_ONCE, Retention, milliseconds
from betahat.store.shadows import Shadow
from betahat.workers.child import PARENT
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.errors import DataError, Notice, counted, first_rows, listed, quote
from betahat_models.model import answers
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.records import (
    Arrivals,
    keys_of,
    made_ids,
    read_arrivals,
    repeatable_ids,
    why_no_id,
)
from betahat_models.monitoring.times import prediction_times
from betahat_models.options import OutcomeOptions, PredictOptions
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.tables import Table

_PATIENCE = 30.0
_PATIENCE_UNASKED = 3.0
"""Seconds to wait for a commit, where the call asked for recording, and where only the server's setting does."""
_MOST_UNKNOWN_IDS = 1_000
_COUNTED = (OutcomeStatus.STORED, OutcomeStatus.REPEATED, OutcomeStatus.CONFLICTING, OutcomeStatus.OVERWRITTEN)


def predict_and_record(
    service: Service,
    model: Loaded,
    table: Table,
    outputs: ExternalPredictions | None,
    options: PredictOptions,
    probabilities: bool,
    retry_key: str | None,
    scored: answers.Scored | None = None,
) -> dict[str, Any]:
    """Predict, and record the predictions.

    A call that asked for recording fails if that does. One that did not is still answered, with a warning.
    """
    if not service.may_wait:
        raise NotLoadedError
    scored = scored or answers.score(model.state, table, outputs, missing=options.missing, unseen=options.unseen)
    answer = answers.answer(model.state, table, outputs, options, probabilities, scored)
    if options.id_column is not None:
        ids = answer["ids"]
    else:
        ids = repeatable_ids(retry_key, scored.scores) if retry_key else made_ids(table.row_count)
    keys, notices = keys_of(ids), scored.notices
    if lacking := [row for row, key in enumerate(keys) if not key]:
        if options.record:
            raise table.error("invalid_value", options.id_column, lacking, lambda row: why_no_id(ids[row]))
        message = f"{counted(len(lacking), 'row')} not recorded: {why_no_id(ids[lacking[0]])}"
        notices.append(Notice("not_recorded", message, options.id_column, first_rows(lacking), (len(lacking), "row")))
    patience = _PATIENCE if options.record else _PATIENCE_UNASKED
    try:
        call = Answered(model, table, outputs, options, times_of(service, table, options, notices))
        with PARENT.uninterrupted():
            reused = _write_predictions(service, call, scored, keys, patience)
    except StoreError as error:
        if options.record:
            raise
        notices.append(Notice("not_recorded", f"these predictions may not have been recorded: {error.detail}"))
    else:
        answer["ids"] = ids
        if options.id_column is None and "id" in table.names:
            message = 'new ids were made, and outcomes must use those; id_column=id records the column "id" instead'
            notices.append(Notice("ids_made", message, "id"))
        if reused:
            message = (
                f"{counted(len(reused), 'id')} already had a different prediction from this version "
                f"({listed([ids[row] for row in reused[:20]], 3)}), and the first stands; give each occasion its own id"
            )
            notices.append(Notice("id_reused", message, options.id_column, first_rows(reused), (len(reused), "id")))
        if model.state.is_changed_by(options):
            message = "recorded without this call's changes to the probabilities; the monitor takes the same options"
            notices.append(Notice("recorded_unchanged", message))
    del answer["warnings"]  # So that they come last.
    answer["warnings"] = [notice.as_dict() for notice in notices]
    return answer


def times_of(service: Service, table: Table, options: PredictOptions, notices: list[Notice]) -> int | Integers:
    """Give the time of a call, or with `time_column` that of each row. Any warnings are added to `notices`."""
    if options.time_column is None:
        return milliseconds()
    days = Retention(service.database).days("records")
    times, remarks = prediction_times(table, options.time_column, milliseconds(), days)
    notices += remarks
    return times


def _write_predictions(
    service: Service, call: Answered, scored: answers.Scored, keys: list[bytes], patience: float
) -> list[int]:
    """Record a call, and offer any shadow what was committed. Return the rows whose id has another prediction."""
    reused = []
    offered: dict[Shadow, list[bytes]] = defaultdict(lambda: [b""] * len(keys))
    try:
        for rows, batch in batches_of(call.model, call.table, scored, keys, call.times, AT_ONCE):
            added = service.recorder.add(batch, patience)
            reused += rows[added.reused].tolist()
            if added.shadow is not None:
                for row in rows[added.offered].tolist():
                    offered[added.shadow][row] = keys[row]
    finally:
        for shadow, chosen in offered.items():  # A job would outrun any backlog, and no caller is waiting for it.
            service.shadow_scorer.offer(shadow, call, chosen, wait=service.job is not None)
    return sorted(reused)


def add_outcomes(service: Service, reference: str | None, data: Data, options: OutcomeOptions) -> dict[str, Any]:
    """Store outcomes beside their predictions.

    Only `name:3` keeps to one version, since an alias may have moved since the predictions were made. A shadow's
    record is given the outcome of the one that answered, so it can neither refuse a request nor change its counts.
    """
    model = service.model(reference)
    name, pinned = model.version.model, parse_reference(reference).version
    arrivals = _as_recorded(service, name, read_arrivals(data.loaded().table, data.y, options, model.state.outcome))
    fates = np.full(len(arrivals.keys), OutcomeStatus.UNKNOWN)
    clashes, blank = np.zeros((2, len(fates)), dtype=bool)
    sent = {}
    found = find_ids(service.database, name, arrivals.keys)
    for number, recorded in found.items():
        places = recorded if pinned == number else recorded[~_follows(recorded, found)]
        if pinned not in (None, number) or not len(places):
            continue
        try:
            state = service.model(f"{name}:{number}").state
        except NotFoundError:  # It has just been deleted.
            continue
        values = _outcome_values(state, f"{name}:{number}", arrivals, places[:, 0])
        weights = arrivals.weights[places[:, 0]]
        counts = ~np.isnan(values) & (weights != 0)
        blank[places[~counts, 0]] = True
        sent[number] = VersionOutcomes(
            places[counts], values[counts], weights[counts], state.outcome.family.is_censored
        )
    PARENT.stop_clock()
    statuses = put_outcomes(service.database, name, sent, options.overwrite)
    for number, results in statuses.items():
        rows = sent[number].places[:, 0]
        fates[rows] = np.maximum(fates[rows], results)
        clashes[rows[results == OutcomeStatus.CONFLICTING]] = True
    if any(places[:, 3].any() for places in found.values()) or service.shadows.of_name(name) is not None:
        shared = share_outcomes(service.database, service.registry.get, name, arrivals.keys, overwrite=True)
        for number in shared.keys() - {pinned}:
            statuses[number] = np.concatenate([statuses.get(number, shared[number][:0]), shared[number]])
    unknown = np.flatnonzero((fates == OutcomeStatus.UNKNOWN) & ~blank)
    skipped = np.flatnonzero((fates == OutcomeStatus.UNKNOWN) & blank)
    owner = name if pinned is None else f"{name}:{pinned}"
    notices = _outcome_notices(arrivals, unknown, np.flatnonzero(clashes), skipped, owner)
    versions = [
        {"version": number, "matched": len(results), "stored": int((results >= OutcomeStatus.STORED).sum())}
        for number, results in sorted(statuses.items())
    ]
    return model.names | {
        "version": max(sent) if sent and model.version.version not in sent else model.version.version,
        "row_count": len(fates),
        **{status.name.lower(): int((fates == status).sum()) for status in _COUNTED},
        "skipped": len(skipped),
        "unknown": len(unknown),
        "unknown_ids": [arrivals.ids[row] for row in unknown[:_MOST_UNKNOWN_IDS]],
        "versions": versions,
        "warnings": [notice.as_dict() for notice in notices],
    }


def _follows(places: Integers, found: dict[int, Integers]) -> Mask:
    """Tell which records are a shadow's, of a call whose own record is still there."""
    follows = np.zeros(len(places), dtype=bool)
    for answering in found.keys() & set(places[:, 3].tolist()):
        follows |= (places[:, 3] == answering) & np.isin(places[:, 0], found[answering][:, 0])
    return follows


def _as_recorded(service: Service, name: str, arrivals: Arrivals) -> Arrivals:
    """Match ids that come back from an answer in CSV with its apostrophe, unless they were recorded with one."""
    marked = [row for row, cell in enumerate(arrivals.ids) if isinstance(cell, str) and cell[:1] == "'"]
    if not marked:
        return arrivals
    found = find_ids(service.database, name, [arrivals.keys[row] for row in marked])
    recorded = {marked[index] for places in found.values() for index in places[:, 0].tolist()}
    ids = list(arrivals.ids)
    for row in set(marked) - recorded:
        ids[row] = without_apostrophe(str(ids[row]))
    return replace(arrivals, keys=keys_of(ids))


def _outcome_values(state: ModelState, reference: str, arrivals: Arrivals, rows: Integers) -> Floats:
    """Read the outcomes as this version codes them."""
    try:
        return arrivals.values(state, rows)
    except DataError as error:
        detail = f"{error.detail} (for {reference}); nothing was stored"
        raise DataError(error.code, detail, error.faults) from error


def _outcome_notices(
    arrivals: Arrivals, unknown: Integers, clashes: Integers, skipped: Integers, owner: str
) -> list[Notice]:
    kinds = [
        Notice("unknown_id", f"with no recorded prediction from {quote(owner)}, or one that has expired"),
        Notice("outcome_conflict", "with another outcome or weight already, which stands; overwrite=true replaces it"),
        Notice("rows_dropped", "with no true value, or a weight of 0, left out"),
    ]
    notices = [*arrivals.table.notices, *dict.fromkeys(arrivals.notices)]
    for kind, rows in zip(kinds, (unknown, clashes, skipped), strict=True):
        if len(rows):
            examples = listed([arrivals.ids[row] for row in rows[:3]]) + ", ..." * (len(rows) > 3)
            message = f"{counted(len(rows), 'id')} ({examples}) {kind.message}"
            notices.append(Notice(kind.code, message, rows=first_rows(rows)))
    return notices
