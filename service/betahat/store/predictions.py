"""Writing records: predictions, of which an id's first stands, and the outcomes that are put beside them."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.store.database import Database
from betahat.store.records import (
    AT_ONCE,
    NUMBERS,
    OF_VERSION,
    PAGE_ROWS,
    PAGES_A_QUERY,
    REWRITE,
    TIMES,
    IdPlace,
    Owner,
    add_places,
    milliseconds,
    packed,
    pages_numbered,
    places_of,
    rows_in,
    unpacked_weights,
)
from betahat.store.shadows import Shadow, count_offered, this_minute
from betahat.store.tables import pages, retention, shadows
from betahat_models.core.arrays import Floats, Integers, Mask

_HOUR = 3_600_000
_MOST_PAGE_SCORES = 16_000
_GROWING = ("first_at", "last_at", "prediction_count", "cells", "times", "outcomes", "scores")
_NEWEST = sa.select(pages).where(OF_VERSION).order_by(pages.c.page.desc()).limit(1)
_UNFILLED = sa.select(pages.c.first_at, pages.c.page).where(OF_VERSION, pages.c.prediction_count < PAGE_ROWS)
_LABEL = REWRITE.values(changes=pages.c.changes + 1)
_SCORES = sa.select(pages.c.page, pages.c.prediction_count, pages.c.scores).where(OF_VERSION)
_STORED = sa.select(pages.c.page, pages.c.prediction_count, pages.c.outcomes, pages.c.weights).where(OF_VERSION)
_IS_ANOTHER = (shadows.c.name == sa.bindparam("model")) & (shadows.c.version != sa.bindparam("number"))
_RETENTION_AND_SHADOW = sa.select(
    sa.select(retention.c.days).where(retention.c.kind == "records").scalar_subquery(),
    *(sa.select(column).where(_IS_ANOTHER).scalar_subquery() for column in (shadows.c.version, shadows.c.set_at)),
)
"""One query, so that a model with no shadow pays nothing for it."""


@dataclass(frozen=True)
class Batch:
    """Predictions of one request."""

    owner: Owner
    at: int | Integers
    """The time of the request, or each row's own, oldest first."""
    keys: list[bytes]
    scores: Floats
    cells: Integers
    """(n, variables), each below `cell_count`. Only a page's totals are stored."""
    cell_count: int
    continues: bool = False
    """Whether it is a later part of a large request."""
    shadow_of: int | None = None
    """The version that answered, where that was another."""


class Added(NamedTuple):
    """What became of a batch."""

    reused: list[int]
    """The rows whose id already has another prediction."""
    shadow: Shadow | None
    offered: list[int]
    """The rows that the shadow is now to record."""


def add_predictions(database: Database, batches: Sequence[Batch]) -> list[Added]:
    """Store one version's batches in one commit."""
    owner = batches[0].owner
    with database.writing() as connection:
        if not owner.hold(connection):  # It is as if they had been recorded, and then deleted with the version.
            return [Added([], None, []) for _ in batches]
        entries = list(places_of(connection, owner.model, [key for batch in batches for key in batch.keys]))
        known = _stored_scores(connection, owner, [entry for entry in entries if entry.version == owner.number])
        days, number, set_at = connection.execute(_RETENTION_AND_SHADOW, owner.bound).one()
        shadow = None if number is None else Shadow(Owner(owner.model, number), set_at, this_minute())
        shadowed = {entry.id for entry in entries if entry.version == number}
        writer = _Writer(connection, owner, days or math.inf, batches)
        results = []
        for batch in batches:
            new, reused = _sort_out(batch, known)
            writer.add(batch, new)
            offered = [] if shadow is None or batch.shadow_of else _to_offer(batch, reused, shadowed)
            results.append(Added(reused, shadow, offered))
        writer.flush()
        if shadow is not None and (count := sum(len(result.offered) for result in results)):
            count_offered(connection, shadow, count)
    return results


def _stored_scores(connection: sa.Connection, owner: Owner, entries: list[Any]) -> dict[bytes, Floats]:
    if not entries:
        return {}
    rows = connection.execute(_SCORES.where(pages.c.page.in_({entry.page for entry in entries})), owner.bound)
    scores = {page: np.frombuffer(content, NUMBERS).reshape(count, -1) for page, count, content in rows}
    return {entry.id: scores[entry.page][entry.place] for entry in entries}


def _sort_out(batch: Batch, known: dict[bytes, Floats]) -> tuple[list[int], list[int]]:
    """Give the rows whose id is new, which become `known`, and those whose id has another prediction."""
    new, again = [], []
    for row, key in enumerate(batch.keys):
        if key in known:
            again.append(row)
        else:
            known[key] = batch.scores[row]
            new.append(row)
    if not again:
        return new, []
    earlier = np.array([known[batch.keys[row]] for row in again])
    same = np.isclose(earlier, batch.scores[again], rtol=1e-9, atol=1e-9).all(axis=1)
    return new, np.array(again)[~same].tolist()


def _to_offer(batch: Batch, reused: list[int], shadowed: set[bytes]) -> list[int]:
    """Give the rows that stand on record and that the shadow lacks, so that a retry makes up for what it missed."""
    passed_over, offered = set(reused), []
    for row, key in enumerate(batch.keys):
        if key not in shadowed and row not in passed_over:
            shadowed.add(key)
            offered.append(row)
    return offered


class _Writer:
    """Fills the last page of each hour, and then new ones.

    A page lies within one hour, and within a hundredth of the retention, since it expires as a whole.
    """

    def __init__(self, connection: sa.Connection, owner: Owner, days: float, batches: Sequence[Batch]) -> None:
        self._connection = connection
        self._owner = owner
        self._longest = max(int(min(days * 24 / 100, 1) * _HOUR), 1)
        stored = [*self._unfilled(batches), *connection.execute(_NEWEST, owner.bound)]
        self._last = {page.first_at // _HOUR: page._asdict() for page in stored}
        self._stored = {page.page for page in stored}
        # Numbered from the clock, so that an expired page's number is not given again.
        self._number = max(milliseconds() * 1000, max(self._stored, default=0))
        self._changed: dict[int, dict[str, Any]] = {}
        self._ids: list[IdPlace] = []

    def _unfilled(self, batches: Sequence[Batch]) -> list[Any]:
        """Read the last page that has room, in each hour of the rows that have times of their own."""
        hours = {hour for each in batches if not isinstance(each.at, int) for hour in (each.at // _HOUR).tolist()}
        if not hours:
            return []
        query = _UNFILLED.where(pages.c.first_at.between(min(hours) * _HOUR, (max(hours) + 1) * _HOUR))
        found = self._connection.execute(query, self._owner.bound).all()
        last = {at // _HOUR: page for at, page in sorted(found, key=lambda row: row.page) if at // _HOUR in hours}
        return list(pages_numbered(self._connection, self._owner, sa.select(pages), list(last.values())))

    def add(self, batch: Batch, rows: list[int]) -> None:
        if isinstance(batch.at, int):
            self._add_run(batch, rows, np.full(len(rows), batch.at), may_share=not batch.continues)
            return
        times = batch.at[rows]
        starts = times - times % _HOUR % self._longest
        cuts = [0, *(np.flatnonzero(np.diff(starts)) + 1).tolist(), len(rows)]
        for start, end in pairwise(cuts):
            self._add_run(batch, rows[start:end], times[start:end], may_share=True)

    def _add_run(self, batch: Batch, rows: list[int], times: Integers, may_share: bool) -> None:
        """Add rows whose times are in order, and close enough for one page."""
        size = min(PAGE_ROWS, max(_MOST_PAGE_SCORES // batch.scores.shape[1], 1))
        for start in range(0, len(rows), size):
            taken, at = rows[start : start + size], times[start : start + size]
            first, last = int(at[0]), int(at[-1])
            page = self._last.get(first // _HOUR)
            # A request that needs several pages shares none with an earlier one, so that drift can tell them apart.
            if page is None or not (may_share and self._has_room(page, first, last, size - len(rows))):
                page = self._new_page(first, batch.cell_count)
            if first < page["first_at"]:
                page["times"] = packed(np.frombuffer(page["times"], TIMES) + (page["first_at"] - first), TIMES)
                page["first_at"] = first
            places = enumerate(taken, page["prediction_count"])
            self._ids += [(batch.keys[row], page["page"], place, batch.shadow_of) for place, row in places]
            counts = np.bincount(batch.cells[taken].ravel(), minlength=batch.cell_count)
            page["cells"] = packed(np.frombuffer(page["cells"], np.uint8) + counts, np.dtype(np.uint8))
            page["times"] += packed(at - page["first_at"], TIMES)
            page["outcomes"] += packed(np.full(len(taken), np.nan))
            page["scores"] += packed(batch.scores[taken])
            page["prediction_count"] += len(taken)
            page["last_at"] = max(page["last_at"], last)
            self._changed[page["page"]] = page

    def _has_room(self, page: dict[str, Any], first: int, last: int, most: int) -> bool:
        length = max(last, page["last_at"]) - min(first, page["first_at"])
        return bool(length <= self._longest and page["prediction_count"] <= most)

    def _new_page(self, at: int, cell_count: int) -> dict[str, Any]:
        self._number += 1
        page = self._last[at // _HOUR] = (
            {"name": self._owner.model, "version": self._owner.number, "page": self._number}
            | {"first_at": at, "last_at": at, "prediction_count": 0, "outcome_count": 0, "changes": 0}
            | {"cells": bytes(cell_count), "times": b"", "outcomes": b"", "scores": b""}
        )
        return page

    def flush(self) -> None:
        grown = [
            self._owner.bound | {"which": number} | {name: page[name] for name in _GROWING}
            for number, page in self._changed.items()
            if number in self._stored
        ]
        if grown:
            self._connection.execute(REWRITE, grown)
        if new := [page for number, page in self._changed.items() if number not in self._stored]:
            self._connection.execute(pages.insert(), new)
        if self._ids:
            add_places(self._connection, self._owner, self._ids)


_Waiting = tuple[Batch, Future[Added]]


class Recorder:
    """The one writer of a process. Requests that arrive during a commit share the next one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._arrived = threading.Condition()
        self._waiting: list[_Waiting] = []
        self._writing_since: float | None = None
        self._has_thread = False

    def add(self, batch: Batch, patience: float) -> Added:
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
                for (_, future), added in zip(group, results, strict=True):
                    future.set_result(added)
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
    """Find ids. For each version that recorded any, return (m, 4): the row among them, then as `places_of` has it."""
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


def outcomes_at(database: Database, owner: Owner, places: Integers) -> tuple[Floats, Floats]:
    """Read the outcomes and the weights of some records, with NaN where there are none."""
    with database.reading() as connection:
        stored = list(pages_numbered(connection, owner, _STORED.where(pages.c.outcome_count > 0), places[:, 1]))
    values = np.full((2, len(places)), np.nan)
    if stored:
        known = np.isin(places[:, 1], [page.page for page in stored])
        values[:, known] = np.array(_unpacked_outcomes(stored))[:, rows_in(stored, places[known, 1:3])]
    return values[0], values[1]


def _unpacked_outcomes(stored: Sequence[Any]) -> tuple[Floats, Floats]:
    outcomes = np.frombuffer(b"".join(page.outcomes for page in stored), NUMBERS).copy()
    return outcomes, np.concatenate([unpacked_weights(page.weights, page.prediction_count) for page in stored])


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
    for start in range(0, len(numbers), PAGES_A_QUERY):
        query = _STORED.where(pages.c.page.in_(numbers[start : start + PAGES_A_QUERY].tolist()))
        stored = connection.execute(query, owner.bound).all()
        if not stored:
            continue
        sizes = [page.prediction_count for page in stored]
        firsts = np.cumsum([0, *sizes])
        outcomes, weights = _unpacked_outcomes(stored)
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
