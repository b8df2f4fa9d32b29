"""Adding recorded predictions, with one writer for each process. An id's first prediction stands."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.store.database import Database
from betahat.store.record_pages import (
    OF_VERSION,
    PAGE_ROWS,
    REWRITE,
    TIMES,
    IdPlace,
    Owner,
    add_places,
    packed,
    places_of,
)
from betahat.store.retention import retention_days
from betahat.store.tables import pages
from betahat_models.core.arrays import Floats, Integers

_HOUR = 3_600_000
_MOST_PAGE_SCORES = 16_000
_NEWEST = sa.select(pages).where(OF_VERSION).order_by(pages.c.page.desc()).limit(1)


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


@dataclass(frozen=True)
class PredictionStore:
    database: Database

    def add(self, batches: Sequence[Batch]) -> list[list[int]]:
        """Store one version's batches in one commit.

        Return, for each, the rows whose id already has a different prediction.
        """
        owner = batches[0].owner
        with self.database.writing() as connection:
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
    found = [entry for entry in places_of(connection, owner.model, keys) if entry[1] == owner.number]
    scores = owner.read(connection, list({entry[2] for entry in found}), "scores") if found else {}
    return {key: scores[page][place] for key, _, page, place in found}


class _Writer:
    """Fills the newest page, and then new ones."""

    def __init__(self, owner: Owner, newest: dict[str, Any] | None, longest: int) -> None:
        self._owner, self._longest = owner, longest
        self._stored, self._pages = newest, [] if newest is None else [dict(newest)]
        self._ids: list[IdPlace] = []

    def add(self, batch: Batch, rows: list[int]) -> None:
        size = min(PAGE_ROWS, max(_MOST_PAGE_SCORES // batch.scores.shape[1], 1))
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            # A request that needs several pages shares none with an earlier one, so that drift can tell them apart.
            shares = len(rows) <= size and not batch.continues and self._has_room(batch.at, size - len(some))
            page = self._pages[-1] if shares else self._new_page(batch)
            self._ids += [(batch.keys[row], page["page"], at) for at, row in enumerate(some, page["prediction_count"])]
            counts = np.bincount(batch.cells[some].ravel(), minlength=batch.cell_count)
            page["cells"] = packed(np.frombuffer(page["cells"], np.uint8) + counts, np.dtype(np.uint8))
            page["times"] += packed(np.full(len(some), max(batch.at - page["first_at"], 0)), TIMES)
            page["outcomes"] += packed(np.full(len(some), np.nan))
            page["scores"] += packed(batch.scores[some])
            page["prediction_count"] += len(some)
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
                grown = {
                    name: last[name] for name in ("last_at", "prediction_count", "cells", "times", "outcomes", "scores")
                }
                connection.execute(REWRITE, self._owner.bound | {"which": last["page"]} | grown)
        if new:
            connection.execute(pages.insert(), new)
        if self._ids:
            add_places(connection, self._owner, self._ids)


_Waiting = tuple[Batch, Future[list[int]]]


class Recorder:
    """The one writer of a process. Requests that arrive during a commit share the next one."""

    def __init__(self, store: PredictionStore) -> None:
        self.store = store
        self._arrived = threading.Condition()
        self._waiting: list[_Waiting] = []
        self._writing_since: float | None = None
        self._has_thread = False

    def add(self, batch: Batch, patience: float) -> list[int]:
        """Store a batch as `PredictionStore.add` does. Wait `patience` seconds, or none if the writer is stuck."""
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
                for (_, future), reused in zip(group, self.store.add([batch for batch, _ in group]), strict=True):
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
