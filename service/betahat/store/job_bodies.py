"""The bodies of jobs, in parts: none is ever whole in memory, and no transaction keeps other writers waiting."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.store.database import Database
from betahat.store.tables import job_bodies, jobs

PART_BYTES = 4 * 2**20
_ABANDONED_SECONDS = 600


@dataclass(frozen=True)
class JobBodies:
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
        """Unless the job still needs it."""
        needed = sa.exists().where((jobs.c.id == job) & jobs.c.finished_at.is_(None))
        with self.database.reading() as connection:
            parts = connection.scalars(sa.select(job_bodies.c.part).where((job_bodies.c.job == job) & ~needed)).all()
        for part in parts:
            with self.database.writing(urgent=True) as connection:
                connection.execute(job_bodies.delete().where(_is(job, part) & ~needed))

    def remove_leftovers(self) -> None:
        """Those whose process was killed: after their job had ended, or before it was accepted."""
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
