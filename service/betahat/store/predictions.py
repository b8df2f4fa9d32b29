"""Writing records: predictions, of which an id's first stands, and the outcomes that are put beside them."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.store.database import Database
from betahat.store.records import (
    AT_ONCE,
    NUMBERS,
    OF_VERSION,
    PAGE_ROWS,
    REWRITE,
    TIMES,
    IdPlace,
    Owner,
    add_places,
    packed,
    places_of,
    retention_days,
    unpacked_weights,
)
from betahat.store.tables import pages
from betahat_models.core.arrays import Floats, Integers, Mask

_HOUR = 3_600_000
_MOST_PAGE_SCORES = 16_000
_GROWING = ("last_at", "prediction_count", "cells", "times", "outcomes", "scores")
_NEWEST = sa.select(pages).where(OF_VERSION).order_by(pages.c.page.desc()).limit(1)
_PAGES_AT_ONCE = 500
_LABEL = REWRITE.values(changes=pages.c.changes + 1)
_SCORES = sa.select(pages.c.page, pages.c.prediction_count, pages.c.scores).where(OF_VERSION)
_STORED = sa.select(pages.c.page, pages.c.prediction_count, pages.c.outcomes, pages.c.weights).where(OF_VERSION)


def milliseconds() -> int:
    return time.time_ns() // 10**6


@dataclass(frozen=True)
class Batch:
    """Predictions of one request."""

    owner: Owner
    at: int
    keys: list[bytes]
    scores: Floats
    cells: Integers
    """(n, variables), each below `cell_count`. Only a page's totals are stored."""
    cell_count: int
    continues: bool = False
    """Whether it is a later part of a large request."""


def add_predictions(database: Database, batches: Sequence[Batch]) -> list[list[int]]:
    """Store one version's batches in one commit. Return each one's rows whose id already has another prediction."""
    owner = batches[0].owner
    with database.writing() as connection:
        if not owner.hold(connection):  # It is as if they had been recorded, and then deleted with the version.
            return [[] for _ in batches]
        known = _stored_scores(connection, owner, [key for batch in batches for key in batch.keys])
        newest = connection.execute(_NEWEST, owner.bound).mappings().first()
        longest = int(min(retention_days(connection, "records") * 24 / 100, 1) * _HOUR)
        writer = _Writer(owner, None if newest is None else dict(newest), longest)
        reused = []
        for batch in batches:
            new, again = [], []
            for row, key in enumerate(batch.keys):
                if key in known:
                    again.append(row)
                else:
                    known[key] = batch.scores[row]
                    new.append(row)
            writer.add(batch, new)
            earlier = np.reshape([known[batch.keys[row]] for row in again], (-1, batch.scores.shape[1]))
            same = np.isclose(earlier, batch.scores[again], rtol=1e-9, atol=1e-9).all(axis=1)
            reused.append(np.array(again)[~same].tolist())
        writer.flush(connection)
    return reused


def _stored_scores(connection: sa.Connection, owner: Owner, keys: list[bytes]) -> dict[bytes, Floats]:
    entries = [entry for entry in places_of(connection, owner.model, keys) if entry.version == owner.number]
    if not entries:
        return {}
    rows = connection.execute(_SCORES.where(pages.c.page.in_({entry.page for entry in entries})), owner.bound)
    scores = {page: np.frombuffer(content, NUMBERS).reshape(count, -1) for page, count, content in rows}
    return {entry.id: scores[entry.page][entry.place] for entry in entries}


class _Writer:
    """Fills the newest page, and then new ones."""

    def __init__(self, owner: Owner, newest: dict[str, Any] | None, longest: int) -> None:
        self._owner, self._longest = owner, longest
        self._stored, self._pages = newest, [] if newest is None else [dict(newest)]
        self._ids: list[IdPlace] = []

    def add(self, batch: Batch, rows: list[int]) -> None:
        size = min(PAGE_ROWS, max(_MOST_PAGE_SCORES // batch.scores.shape[1], 1))
        for start in range(0, len(rows), size):
            taken = rows[start : start + size]
            # A request that needs several pages shares none with an earlier one, so that drift can tell them apart.
            shares = len(rows) <= size and not batch.continues and self._has_room(batch.at, size - len(taken))
            page = self._pages[-1] if shares else self._new_page(batch)
            self._ids += [(batch.keys[row], page["page"], at) for at, row in enumerate(taken, page["prediction_count"])]
            counts = np.bincount(batch.cells[taken].ravel(), minlength=batch.cell_count)
            page["cells"] = packed(np.frombuffer(page["cells"], np.uint8) + counts, np.dtype(np.uint8))
            page["times"] += packed(np.full(len(taken), max(batch.at - page["first_at"], 0)), TIMES)
            page["outcomes"] += packed(np.full(len(taken), np.nan))
            page["scores"] += packed(batch.scores[taken])
            page["prediction_count"] += len(taken)
            page["last_at"] = max(page["last_at"], batch.at)

    def _has_room(self, at: int, most: int) -> bool:
        """Tell whether the last page can take more.

        A page lies within one hour, and within a hundredth of the retention, since it expires as a whole.
        """
        if not self._pages:
            return False
        page = self._pages[-1]
        is_current = at // _HOUR == page["first_at"] // _HOUR and abs(at - page["first_at"]) <= self._longest
        return bool(is_current and page["prediction_count"] <= most)

    def _new_page(self, batch: Batch) -> dict[str, Any]:
        # Numbered from the clock, so that an expired page's number is not given again.
        number = max(batch.at * 1000, self._pages[-1]["page"] + 1 if self._pages else 0)
        self._pages.append(
            {"name": self._owner.model, "version": self._owner.number, "page": number}
            | {"first_at": batch.at, "last_at": batch.at, "prediction_count": 0, "outcome_count": 0, "changes": 0}
            | {"cells": bytes(batch.cell_count), "times": b"", "outcomes": b"", "scores": b""}
        )
        return self._pages[-1]

    def flush(self, connection: sa.Connection) -> None:
        new = self._pages
        if self._stored is not None:
            last, *new = self._pages
            if last["prediction_count"] > self._stored["prediction_count"]:
                grown = {name: last[name] for name in _GROWING}
                connection.execute(REWRITE, self._owner.bound | {"which": last["page"]} | grown)
        if new:
            connection.execute(pages.insert(), new)
        if self._ids:
            add_places(connection, self._owner, self._ids)


_Waiting = tuple[Batch, Future[list[int]]]


class Recorder:
    """The one writer of a process. Requests that arrive during a commit share the next one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._arrived = threading.Condition()
        self._waiting: list[_Waiting] = []
        self._writing_since: float | None = None
        self._has_thread = False

    def add(self, batch: Batch, patience: float) -> list[int]:
        """Store a batch as `add_predictions` does. Wait `patience` seconds, or none if the writer is stuck."""
        entry: _Waiting = batch, Future()
        with self._arrived:
            if self._writing_since is not None and time.monotonic() - self._writing_since > patience:
                raise _too_slow(patience)
            self._waiting.append(entry)
            self._arrived.notify()
            if not self._has_thread:
                threading.Thread(target=self._write, name="recorder", daemon=True).start()
                self._has_thread = True
        try:
            return entry[1].result(patience)
        except TimeoutError:
            with self._arrived:
                self._waiting = [other for other in self._waiting if other is not entry]
            raise _too_slow(patience) from None

    def _write(self) -> None:
        while group := self._next_group():
            try:
                results = add_predictions(self._database, [batch for batch, _ in group])
                for (_, future), reused in zip(group, results, strict=True):
                    future.set_result(reused)
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)

    def _next_group(self) -> list[_Waiting]:
        """Take all that waits for the version that has waited longest, or nothing after an idle while."""
        with self._arrived:
            self._writing_since = None
            self._has_thread = self._arrived.wait_for(lambda: bool(self._waiting), 10)
            if not self._has_thread:
                return []
            owner: Owner = self._waiting[0][0].owner
            group = [entry for entry in self._waiting if entry[0].owner == owner]
            self._waiting = [entry for entry in self._waiting if entry[0].owner != owner]
            self._writing_since = time.monotonic()
            return group


def _too_slow(patience: float) -> StoreError:
    return StoreError("store_unavailable", f"the database has taken no predictions for {patience:g} seconds")


class OutcomeStatus(IntEnum):
    """What became of an outcome. Where versions differ, the highest is reported."""

    UNKNOWN = 0
    REPEATED = 1
    CONFLICTING = 2
    STORED = 3
    OVERWRITTEN = 4


@dataclass(frozen=True)
class VersionOutcomes:
    places: Integers
    """As `find_ids` gives them."""
    values: Floats
    weights: Floats
    are_times: bool = False
    """Whether the values are times to an event. A censored one is negative, and a later report may carry it on."""


def find_ids(database: Database, model: str, keys: list[bytes]) -> dict[int, Integers]:
    """Find ids. For each version that recorded any, return (m, 3): the row among them, its page and its place."""
    by_version: dict[int, list[Integers]] = defaultdict(list)
    for start in range(0, len(keys), AT_ONCE):
        rows: dict[bytes, list[int]] = defaultdict(list)
        for row, key in enumerate(keys[start : start + AT_ONCE], start):
            rows[key].append(row)
        with database.reading() as connection:
            places = list(places_of(connection, model, list(rows)))
        entries = np.array([(version, row, *place) for key, version, *place in places for row in rows[key]])
        for version in {entry[1] for entry in places}:
            by_version[version].append(entries[entries[:, 0] == version, 1:])
    return {version: np.concatenate(by_version[version]) for version in sorted(by_version)}


def put_outcomes(
    database: Database, model: str, sent: dict[int, VersionOutcomes], overwrite: bool
) -> dict[int, Integers]:
    """Store the outcomes of each version, all in one transaction, and give the `OutcomeStatus` of each."""
    with database.writing() as connection:
        return {number: _put(connection, Owner(model, number), sent[number], overwrite) for number in sorted(sent)}


def _put(connection: sa.Connection, owner: Owner, sent: VersionOutcomes, overwrite: bool) -> Integers:
    """Store one version's outcomes. Of several outcomes for one prediction, the first counts."""
    fates, order = np.full(len(sent.values), OutcomeStatus.UNKNOWN), np.lexsort((sent.places[:, 0], sent.places[:, 1]))
    numbers, starts = np.unique(sent.places[order, 1], return_index=True)
    by_page = dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))
    owner.hold(connection)
    for start in range(0, len(numbers), _PAGES_AT_ONCE):
        query = _STORED.where(pages.c.page.in_(numbers[start : start + _PAGES_AT_ONCE].tolist()))
        stored = connection.execute(query, owner.bound).all()
        if not stored:
            continue
        sizes = [page.prediction_count for page in stored]
        firsts = np.cumsum([0, *sizes])
        outcomes = np.frombuffer(b"".join(page.outcomes for page in stored), NUMBERS).copy()
        weights = np.concatenate([unpacked_weights(page.weights, page.prediction_count) for page in stored])
        rows = np.concatenate([by_page[page.page] for page in stored])
        page_of = np.repeat(np.arange(len(stored)), [len(by_page[page.page]) for page in stored])
        places = firsts[page_of] + sent.places[rows, 2]
        fates[rows] = _fill(outcomes, weights, places, sent, rows, overwrite)
        counts, weighted = (np.add.reduceat(~np.isnan(each), firsts[:-1]).tolist() for each in (outcomes, weights))
        changed = []
        for index in np.unique(page_of[fates[rows] >= OutcomeStatus.STORED]).tolist():
            span = slice(firsts[index], firsts[index + 1])
            values = {"outcomes": packed(outcomes[span]), "weights": packed(weights[span]) if weighted[index] else None}
            changed.append(owner.bound | values | {"which": stored[index].page, "outcome_count": counts[index]})
        if changed:
            connection.execute(_LABEL, changed)
    return fates


def _fill(
    outcomes: Floats, weights: Floats, places: Integers, sent: VersionOutcomes, rows: Integers, overwrite: bool
) -> Integers:
    """Write into `outcomes` and `weights`. A stored outcome may gain a weight, and keeps it when sent without one."""
    values = sent.values[rows]
    sent_weights = sent.weights[rows]
    # Of several reports on one follow-up, an event counts first, and then the longest time.
    order = np.argsort(np.where(values > 0, -np.inf, values), kind="stable") if sent.are_times else np.arange(len(rows))
    first = order[np.unique(places[order], return_index=True)[1]]
    old, old_weights, has_weight = outcomes[places], weights[places], ~np.isnan(sent_weights)
    is_news = np.isnan(old) | (sent.are_times & _carries_on(values, old))
    differs = (~is_news & (old != values)) | (has_weight & ~np.isnan(old_weights) & (old_weights != sent_weights))
    adds = ~differs & (is_news | (has_weight & np.isnan(old_weights)))
    new, replaced = first[adds[first]], first[differs[first] & overwrite]
    for taken in (new, replaced):
        outcomes[places[taken]] = values[taken]
        weights[places[taken]] = np.where(has_weight, sent_weights, old_weights)[taken]
    agrees = (outcomes[places] == values) | (sent.are_times & _carries_on(outcomes[places], values))
    agrees &= ~has_weight | (weights[places] == sent_weights)
    fates = np.where(agrees, OutcomeStatus.REPEATED, OutcomeStatus.CONFLICTING)
    fates[new], fates[replaced] = OutcomeStatus.STORED, OutcomeStatus.OVERWRITTEN
    return fates


def _carries_on(later: Floats, earlier: Floats) -> Mask:
    """Tell which reports extend a censored follow-up, or end it in an event."""
    return np.asarray((earlier < 0) & ((later < earlier) | (later >= -earlier)))
