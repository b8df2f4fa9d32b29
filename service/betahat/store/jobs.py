"""Jobs as their callers see them: accepted, looked up, cancelled and at last forgotten.

A job holds a request and, once it has ended, the answer. What the request does is no concern of the store.
"""

import math
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import starmap
from typing import Any

import sqlalchemy as sa

from betahat.errors import BusyError, ConflictError, NotFoundError, StoreError
from betahat.store.database import Database, now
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

    def count(self, connection: sa.Connection, job: str) -> int:
        return connection.execute(sa.select(sa.func.count()).where(job_bodies.c.job == job)).scalar_one()

    def read(self, job: str, part: int) -> bytes:
        with self.database.reading() as connection:
            content = connection.scalar(sa.select(job_bodies.c.content).where(_is(job, part)))
        if content is None:
            raise StoreError("store_unavailable", "the job's data is no longer in the database")
        return bytes(content)

    def remove(self, job: str) -> None:
        """Delete a job's body, unless the job still needs it."""
        needed = sa.exists().where((jobs.c.id == job) & jobs.c.finished_at.is_(None))
        with self.database.reading() as connection:
            parts = connection.scalars(sa.select(job_bodies.c.part).where((job_bodies.c.job == job) & ~needed)).all()
        for part in parts:
            with self.database.writing(urgent=True) as connection:
                connection.execute(job_bodies.delete().where(_is(job, part) & ~needed))

    def remove_leftovers(self) -> None:
        """Delete the bodies whose process was killed: after their job had ended, or before it was accepted."""
        stale = sa.func.max(job_bodies.c.written) < self.database.engine.clock - _ABANDONED_SECONDS
        query = (
            sa.select(job_bodies.c.job)
            .outerjoin(jobs, jobs.c.id == job_bodies.c.job)
            .group_by(job_bodies.c.job)
            .having((sa.func.count(jobs.c.finished_at) > 0) | ((sa.func.count(jobs.c.id) == 0) & stale))
        )
        with self.database.reading() as connection:
            leftovers = connection.scalars(query).all()
        for job in leftovers:
            self.remove(job)


def _is(job: str, part: int) -> sa.ColumnElement[bool]:
    return (job_bodies.c.job == job) & (job_bodies.c.part == part)


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = jobs.c.state.in_([State.QUEUED.value, State.RUNNING.value])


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
            self.database.lock(connection, "accepting jobs")
            if (earlier := _admit(connection, submission, most_waiting)) is not None:
                return earlier
            self.bodies.put(connection, job, parts - 1, submission.read(PART_BYTES))
            if self.bodies.count(connection, job) != parts:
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
            total = connection.execute(sa.select(sa.func.count()).select_from(jobs).where(chosen)).scalar_one()
            return list(starmap(Job, connection.execute(query.limit(limit).offset(offset)))), total

    def counts(self) -> dict[str, int]:
        with self.database.reading(brief=True) as connection:
            found = connection.execute(sa.select(jobs.c.state, sa.func.count()).group_by(jobs.c.state)).all()
        return {state.value: 0 for state in State} | {row[0]: row[1] for row in found}

    def succeeded(self, kinds: Collection[str]) -> Sequence[str]:
        """List the requests of the jobs of these kinds that have succeeded and are still kept."""
        query = sa.select(jobs.c.request).where(jobs.c.state == State.SUCCEEDED.value, jobs.c.kind.in_(kinds))
        with self.database.reading(brief=True) as connection:
            return connection.scalars(query).all()

    def cancel(self, job: str) -> Job:
        """Cancel a job. From here on its worker can store nothing, and stops when it next renews its lease."""
        ended: dict[str, Any] = {"state": State.CANCELLED.value, "finished_at": now(), "stage": None}
        with self.database.writing(urgent=True) as connection:
            connection.execute(jobs.update().where((jobs.c.id == job) & UNFINISHED).values(ended))
            found = _get(connection, job)
        if found.state != State.CANCELLED:
            raise ConflictError("job_finished", f"the job has {found.state} already, so it cannot be cancelled")
        with suppress(StoreError):
            self.bodies.remove(job)
        return found

    def expire(self, days: float) -> int:
        """Forget the jobs that ended longer ago than this, and with them their keys. Return how many."""
        self.bodies.remove_leftovers()
        if math.isinf(days):
            return 0
        old = sa.select(jobs.c.id).where(jobs.c.finished_at < now(less_seconds=86_400 * days)).limit(_EXPIRY_BATCH)
        count = 0
        while True:
            with self.database.reading() as connection:
                if not (batch := connection.scalars(old).all()):
                    return count
            with self.database.writing(urgent=True) as connection:
                count += connection.execute(jobs.delete().where(jobs.c.id.in_(batch))).rowcount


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
    if (
        connection.execute(sa.select(sa.func.count()).where(jobs.c.state == State.QUEUED.value)).scalar_one()
        >= most_waiting
    ):
        detail = f"too many jobs are waiting for the limit max_waiting_jobs, of {most_waiting:,}; try again soon"
        raise BusyError("busy", detail)
    return None
