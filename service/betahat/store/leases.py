"""Jobs as their workers see them: claimed for a time, renewed, and ended or handed back.

Each claim has the next attempt number, and every write asks for that number. So a worker that has lost its job,
to a cancellation or to another worker, can change nothing.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from betahat.store.database import Database, now
from betahat.store.jobs import UNFINISHED, State
from betahat.store.tables import jobs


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
    database: Database
    seconds: float

    def any_due(self, kinds: Collection[str]) -> bool:
        with self.database.reading(brief=True) as connection:
            return connection.execute(self._any_due, {"kinds": list(kinds)}).first() is not None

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
        succeeded = (
            (jobs.c.id == claim.id) & (jobs.c.attempts == claim.attempt) & (jobs.c.state == State.SUCCEEDED.value)
        )
        with self.database.writing() as connection:
            renewed = connection.execute(_while_held(claim).values(self._renewal(progress, stage))).rowcount
            return bool(renewed or connection.execute(sa.select(jobs.c.id).where(succeeded)).first())

    def is_held(self, job: str, attempt: int) -> bool:
        held = (jobs.c.id == job) & (jobs.c.attempts == attempt) & (jobs.c.state == State.RUNNING.value)
        query = sa.select(jobs.c.id).where(held)
        with self.database.reading() as connection:
            return connection.execute(query).first() is not None

    def hand_back(self, claim: Claim, lost: bool, wait_seconds: float = 0) -> None:
        queued = {"state": State.QUEUED.value, "losses": claim.losses + lost, "progress": 0, "stage": None}
        with self.database.writing() as connection:
            connection.execute(
                _while_held(claim).values(lease_until=self.database.engine.clock + wait_seconds, **queued)
            )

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
        due = UNFINISHED & (jobs.c.lease_until <= self.database.engine.clock) & known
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


def _while_held(claim: Claim) -> sa.Update:
    held = (jobs.c.attempts == claim.attempt) & (jobs.c.state == State.RUNNING.value)
    return jobs.update().where((jobs.c.id == claim.id) & held)
