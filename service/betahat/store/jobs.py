"""Jobs. Each holds a request and, once it has ended, the answer. What the request does is no concern of the store."""

import math
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property
from itertools import starmap
from typing import Any

import sqlalchemy as sa

from betahat.errors import BusyError, ConflictError, NotFoundError, StoreError
from betahat.store.database import Database, count_rows, now
from betahat.store.tables import job_bodies, jobs
from betahat_models.core.errors import OptionError, quote

PART_BYTES = 4 * 2**20
_ABANDONED_SECONDS = 600
_EXPIRY_BATCH = 200


@dataclass(frozen=True)
class JobBodies:
    """The bodies of jobs, in parts: none is ever whole in memory, and no transaction keeps other writers waiting."""

    database: Database

    def put(self, connection: sa.Connection, job: str, part: int, content: bytes) -> None:
        row = {"job": job, "part": part, "content": content}
        connection.execute(job_bodies.insert().values(written=self.database.engine.clock), row)

    def write(self, job: str, parts: Iterable[bytes]) -> None:
        for part, content in enumerate(parts):
            with self.database.writing() as connection:
                self.put(connection, job, part, content)

    def read(self, job: str, part: int) -> bytes:
        if not (rows := self.database.rows(sa.select(job_bodies.c.content).where(_part_is(job, part)))):
            raise StoreError("store_unavailable", "the job's data is no longer in the database")
        return bytes(rows[0].content)

    def remove(self, job: str) -> None:
        """Delete a job's body, unless the job still needs it."""
        needed = sa.exists().where((jobs.c.id == job) & jobs.c.finished_at.is_(None))
        for (part,) in self.database.rows(sa.select(job_bodies.c.part).where(job_bodies.c.job == job, ~needed)):
            self.database.write(job_bodies.delete().where(_part_is(job, part), ~needed), urgent=True)

    def remove_leftovers(self) -> None:
        """Delete the bodies whose process was killed: after their job had ended, or before it was accepted."""
        stale = sa.func.max(job_bodies.c.written) < self.database.engine.clock - _ABANDONED_SECONDS
        query = (
            sa.select(job_bodies.c.job)
            .outerjoin(jobs, jobs.c.id == job_bodies.c.job)
            .group_by(job_bodies.c.job)
            .having((sa.func.count(jobs.c.finished_at) > 0) | ((sa.func.count(jobs.c.id) == 0) & stale))
        )
        for (job,) in self.database.rows(query):
            self.remove(job)


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


_UNFINISHED = jobs.c.state.in_([State.QUEUED.value, State.RUNNING.value])


@dataclass(frozen=True)
class Job:
    id: str
    kind: str
    request: str
    state: str
    progress: float
    stage: str | None
    attempts: int
    created_at: str
    started_at: str | None
    finished_at: str | None
    location: str | None
    status: int | None
    answer: bytes | None
    """The result or the error, as JSON."""


@dataclass(frozen=True)
class Submission:
    kind: str
    request: str
    size: int
    read: Callable[[int], bytes]
    """Gives the body's next so many bytes."""
    key: str | None = None
    fingerprint: str | None = None
    """Tells whether a request that repeats the key is the same one."""


_COLUMNS = [jobs.c[field.name] for field in fields(Job)]


@dataclass(frozen=True)
class JobStore:
    """Jobs as their callers see them: accepted, looked up, cancelled and at last forgotten."""

    database: Database

    @property
    def bodies(self) -> JobBodies:
        return JobBodies(self.database)

    def accept(self, submission: Submission, most_waiting: int) -> Job:
        """Store a new job durably and return it, or return the one that this key has already made."""
        job, parts = secrets.token_hex(12), max(1, math.ceil(submission.size / PART_BYTES))
        if parts == 1:
            return self._insert(job, submission, parts, most_waiting)
        with self.database.reading() as connection:
            if (earlier := _admit(connection, submission, most_waiting)) is not None:
                return earlier
        try:
            self.bodies.write(job, (submission.read(PART_BYTES) for _ in range(parts - 1)))
            return self._insert(job, submission, parts, most_waiting)
        finally:
            with suppress(StoreError):
                self.bodies.remove(job)  # It stays if the job was accepted.

    def _insert(self, job: str, submission: Submission, parts: int, most_waiting: int) -> Job:
        row = {
            "id": job,
            "kind": submission.kind,
            "request": submission.request,
            "body_parts": parts,
            "idempotency_key": submission.key,
            "fingerprint": submission.fingerprint,
            "state": State.QUEUED.value,
            "created_at": now(),
        } | dict.fromkeys(("progress", "attempts", "losses", "lease_until"), 0)
        with self.database.writing() as connection:
            self.database.engine.lock(connection, "accepting jobs")
            if (earlier := _admit(connection, submission, most_waiting)) is not None:
                return earlier
            self.bodies.put(connection, job, parts - 1, submission.read(PART_BYTES))
            if count_rows(connection, job_bodies, job_bodies.c.job == job) != parts:
                raise StoreError("store_unavailable", "part of the upload was lost from the database; send it again")
            connection.execute(jobs.insert().values(accepted=self.database.engine.clock), row)
            return _get(connection, job)

    def get(self, job: str) -> Job:
        with self.database.reading() as connection:
            return _get(connection, job)

    def page(self, state: str | None, limit: int, offset: int, request_start: str = "") -> tuple[list[Job], int]:
        """Return a page of jobs, newest first, and how many there are. Results can be large, so they are left out."""
        chosen = sa.true() if state is None else jobs.c.state == state
        if request_start:
            chosen &= sa.func.substr(jobs.c.request, 1, len(request_start)) == request_start
        error = sa.case((jobs.c.state == State.FAILED.value, jobs.c.answer))
        query = sa.select(*_COLUMNS[:-1], error).where(chosen).order_by(jobs.c.accepted.desc(), jobs.c.id)
        with self.database.reading() as connection:
            total = count_rows(connection, jobs, chosen)
            return list(starmap(Job, connection.execute(query.limit(limit).offset(offset)))), total

    def counts(self) -> dict[str, int]:
        query = sa.select(jobs.c.state, sa.func.count()).group_by(jobs.c.state)
        return {state.value: 0 for state in State} | dict(self.database.rows(query, brief=True))

    def succeeded(self, kinds: Collection[str]) -> Sequence[str]:
        """List the requests of the jobs of these kinds that have succeeded and are still kept."""
        query = sa.select(jobs.c.request).where(jobs.c.state == State.SUCCEEDED.value, jobs.c.kind.in_(kinds))
        return [row.request for row in self.database.rows(query, brief=True)]

    def cancel(self, job: str) -> Job:
        """Cancel a job. From here on its worker can store nothing, and stops when it next renews its lease."""
        ended: dict[str, Any] = {"state": State.CANCELLED.value, "finished_at": now(), "stage": None}
        with self.database.writing(urgent=True) as connection:
            connection.execute(jobs.update().where((jobs.c.id == job) & _UNFINISHED).values(ended))
            stored = _get(connection, job)
        if stored.state != State.CANCELLED:
            raise ConflictError("job_finished", f"the job has {stored.state} already, so it cannot be cancelled")
        with suppress(StoreError):
            self.bodies.remove(job)
        return stored

    def expire(self, days: float) -> int:
        """Forget the jobs that ended longer ago than this, and with them their keys. Return how many."""
        self.bodies.remove_leftovers()
        if math.isinf(days):
            return 0
        old = sa.select(jobs.c.id).where(jobs.c.finished_at < now(less_seconds=86_400 * days)).limit(_EXPIRY_BATCH)
        count = 0
        while batch := [row.id for row in self.database.rows(old)]:
            count += self.database.write(jobs.delete().where(jobs.c.id.in_(batch)), urgent=True)
        return count


def no_job(job: str) -> NotFoundError:
    return NotFoundError("job_not_found", f"there is no job {quote(job)}; those that have ended expire after a time")


def _get(connection: sa.Connection, job: str) -> Job:
    if (row := connection.execute(sa.select(*_COLUMNS).where(jobs.c.id == job)).first()) is None:
        raise no_job(job)
    return Job(*row)


def _admit(connection: sa.Connection, submission: Submission, most_waiting: int) -> Job | None:
    """Return the job that has this key, if any. Otherwise check that there is room for another."""
    keyed = sa.select(jobs.c.id, jobs.c.fingerprint).where(jobs.c.idempotency_key == submission.key)
    if submission.key is not None and (earlier := connection.execute(keyed).first()) is not None:
        if earlier.fingerprint != submission.fingerprint:
            detail = f"this Idempotency-Key came with another path, query or body before, as job {earlier.id}"
            raise OptionError("idempotency_key_reused", f"{detail}; each request needs a key of its own")
        return _get(connection, earlier.id)
    if count_rows(connection, jobs, jobs.c.state == State.QUEUED.value) >= most_waiting:
        detail = f"too many jobs are waiting for the limit max_waiting_jobs, of {most_waiting:,}; try again soon"
        raise BusyError("busy", detail)
    return None


@dataclass(frozen=True)
class Claim:
    id: str
    kind: str
    request: str
    body_parts: int
    attempt: int
    losses: int
    """How many earlier attempts died. One that was handed back at a shutdown is not among them."""


@dataclass(frozen=True)
class Ending:
    status: int
    answer: bytes
    location: str | None = None


@dataclass(frozen=True)
class Leases:
    """Jobs as their workers see them: claimed for a time, renewed, and ended or handed back.

    Each claim has the next attempt number, and every write asks for that number. So a worker that has lost its job,
    to a cancellation or to another worker, can change nothing.
    """

    database: Database
    seconds: float

    def any_due(self, kinds: Collection[str]) -> bool:
        return bool(self.database.rows(self._any_due, {"kinds": list(kinds)}, brief=True))

    def claim(self, kinds: Collection[str]) -> Claim | None:
        """Claim the oldest job that waits, or whose worker has let its lease run out."""
        with self.database.writing() as connection:
            row = connection.execute(self._due.with_for_update(skip_locked=True), {"kinds": list(kinds)}).first()
            if row is None:
                return None
            losses = row.losses + (row.state == State.RUNNING)
            claim = Claim(row.id, row.kind, row.request, row.body_parts, row.attempts + 1, losses)
            taken = {"state": State.RUNNING.value, "attempts": claim.attempt, "losses": losses, "started_at": now()}
            connection.execute(jobs.update().where(jobs.c.id == row.id).values(taken | self._renewal(0, "starting")))
        return claim

    def renew(self, claim: Claim, progress: float, stage: str) -> bool:
        """Renew the lease, and tell whether to go on. Work that has just succeeded does, so that it can return."""
        succeeded = _attempt_is(claim.id, claim.attempt, State.SUCCEEDED)
        with self.database.writing() as connection:
            renewed = connection.execute(_while_held(claim).values(self._renewal(progress, stage))).rowcount
            return bool(renewed or connection.execute(sa.select(jobs.c.id).where(succeeded)).first())

    def is_held(self, job: str, attempt: int) -> bool:
        return bool(self.database.rows(sa.select(jobs.c.id).where(_attempt_is(job, attempt))))

    def hand_back(self, claim: Claim, lost: bool, wait_seconds: float = 0) -> None:
        queued = {"state": State.QUEUED.value, "losses": claim.losses + lost, "progress": 0, "stage": None}
        self.database.write(_while_held(claim).values(lease_until=self.database.engine.clock + wait_seconds, **queued))

    def end(self, claim: Claim, ending: Ending) -> None:
        with self.database.writing() as connection:
            end_job(connection, claim, ending)

    @cached_property
    def _any_due(self) -> Any:
        """The query for any due job. It is built once, since every process asks it twice a second."""
        return self._due.with_only_columns(jobs.c.id)

    @cached_property
    def _due(self) -> Any:
        """The query for the oldest due job. A worker leaves alone the kinds that only a later release knows."""
        known = jobs.c.kind.in_(sa.bindparam("kinds", expanding=True))
        due = _UNFINISHED & (jobs.c.lease_until <= self.database.engine.clock) & known
        columns = (jobs.c[name] for name in ("id", "kind", "request", "body_parts", "attempts", "losses", "state"))
        return sa.select(*columns).where(due).order_by(jobs.c.accepted).limit(1)

    def _renewal(self, progress: float, stage: str) -> dict[str, Any]:
        return {"lease_until": self.database.engine.clock + self.seconds, "progress": progress, "stage": stage}


def end_job(connection: sa.Connection, claim: Claim, ending: Ending) -> bool:
    """End a job. Return False if it is no longer this claim's: the caller must then not commit what the job made."""
    ended: dict[str, Any] = {"state": State.FAILED.value, "finished_at": now(), "stage": None, **vars(ending)}
    if ending.status < 400:
        ended |= {"state": State.SUCCEEDED.value, "progress": 1}
    elif ending.status >= 500:
        ended |= {"idempotency_key": None}  # The request was not at fault and made nothing, so it may be tried again.
    return bool(connection.execute(_while_held(claim).values(ended)).rowcount)


def _part_is(job: str, part: int) -> sa.ColumnElement[bool]:
    return (job_bodies.c.job == job) & (job_bodies.c.part == part)


def _attempt_is(job: str, attempt: int, state: State = State.RUNNING) -> sa.ColumnElement[bool]:
    return (jobs.c.id == job) & (jobs.c.attempts == attempt) & (jobs.c.state == state.value)


def _while_held(claim: Claim) -> sa.Update:
    return jobs.update().where(_attempt_is(claim.id, claim.attempt))
