"""A model's shadow: which version it is, and what has become of the rows that it was offered."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from betahat.errors import NotFoundError
from betahat.store.database import Database
from betahat.store.records import Owner, milliseconds
from betahat.store.tables import shadows
from betahat.store.versions import expect
from betahat_models.core.errors import quote

_OF_MODEL = shadows.c.name == sa.bindparam("model")
_MINUTE = sa.bindparam("at", type_=sa.BigInteger)
_LATER = _MINUTE - shadows.c.minute
_MORE_PENDING = sa.bindparam("change", type_=sa.BigInteger)
_COUNT = (
    shadows.update()
    .where(_OF_MODEL, shadows.c.set_at == sa.bindparam("since"))
    .values(
        **{name: shadows.c[name] + sa.bindparam(f"more_{name}") for name in ("offered", "recorded", "failed")},
        last_failure=sa.func.coalesce(sa.bindparam("failure", type_=sa.Text), shadows.c.last_failure),
        minute=sa.case((_LATER > 0, _MINUTE), else_=shadows.c.minute),
        pending=sa.case(
            (_LATER > 0, _MORE_PENDING), (_LATER == 0, shadows.c.pending + _MORE_PENDING), else_=shadows.c.pending
        ),
        pending_before=sa.case(
            (_LATER > 1, 0),
            (_LATER == 1, shadows.c.pending),
            (_LATER == -1, shadows.c.pending_before + _MORE_PENDING),
            else_=shadows.c.pending_before,
        ),
    )
)


class Shadow(NamedTuple):
    owner: Owner
    set_at: int
    """In milliseconds. It keeps the rows of one trial out of the next one's counts."""
    minute: int
    """In which the rows were offered."""


@dataclass
class Progress:
    """Rows that have left a backlog."""

    recorded: int = 0
    failed: int = 0
    dropped: int = 0
    last_failure: str | None = None

    def add(self, other: "Progress") -> None:
        self.recorded += other.recorded
        self.failed += other.failed
        self.dropped += other.dropped
        self.last_failure = other.last_failure or self.last_failure


def this_minute() -> int:
    return milliseconds() // 60_000


def pending_count(row: Any) -> int:
    """Count the rows that may still be recorded. Any that came before the last minute were lost with their process."""
    age = this_minute() - row.minute
    return int(row.pending * (age <= 1) + row.pending_before * (age <= 0))


def count_offered(connection: sa.Connection, shadow: Shadow, count: int) -> None:
    """Count rows in the transaction that records their answers, so that even those of a killed process are missed."""
    connection.execute(_COUNT, _counts(shadow, count, Progress()))


def _counts(shadow: Shadow, offered: int, progress: Progress) -> dict[str, Any]:
    return {
        "model": shadow.owner.model,
        "since": shadow.set_at,
        "at": shadow.minute,
        "more_offered": offered,
        "more_recorded": progress.recorded,
        "more_failed": progress.failed,
        "change": offered - progress.recorded - progress.failed - progress.dropped,
        "failure": progress.last_failure,
    }


def _expect(connection: sa.Connection, name: str, expected: int | None, wanted: int | None) -> None:
    """Refuse unless the shadow is what its caller expects, or is already what that wants it to be."""
    found = connection.scalar(sa.select(shadows.c.version).where(_OF_MODEL), {"model": name})
    if found != wanted:
        expect("shadow_changed", f"the shadow of {quote(name)} is", found, expected)


@dataclass(frozen=True)
class ShadowStore:
    database: Database

    def of_name(self, name: str) -> Any:
        """Return the model's row, or None."""
        return next(iter(self.database.rows(sa.select(shadows).where(_OF_MODEL), {"model": name})), None)

    def set(self, owner: Owner, expected: int | None) -> None:
        """Make a version the shadow. Where it is that already, its counts go on."""
        with self.database.publishing(urgent=True) as connection:
            if not owner.hold(connection):
                raise NotFoundError("model_not_found", f"the model {quote(owner.model)} has no version {owner.number}")
            _expect(connection, owner.model, expected, owner.number)
            connection.execute(shadows.delete().where(_OF_MODEL, shadows.c.version != owner.number), owner.bound)
            row = {"name": owner.model, "version": owner.number, "set_at": milliseconds()}
            counts = dict.fromkeys(("offered", "recorded", "failed", "minute", "pending", "pending_before"), 0)
            connection.execute(self.database.engine.insert(shadows).values(row | counts).on_conflict_do_nothing())

    def delete(self, name: str, expected: int | None) -> bool:
        """Remove the shadow, and tell whether there was one. Its records stay."""
        with self.database.publishing(urgent=True) as connection:
            _expect(connection, name, expected, None)
            return bool(connection.execute(shadows.delete().where(_OF_MODEL), {"model": name}).rowcount)

    def count(self, shadow: Shadow, progress: Progress) -> None:
        with self.database.writing() as connection:
            connection.execute(_COUNT, _counts(shadow, 0, progress))
