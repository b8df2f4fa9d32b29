"""A model's shadow: which version it is, and what has become of the rows that it was offered."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from betahat.errors import NotFoundError
from betahat.store.database import Database
from betahat.store.records import Owner, milliseconds
from betahat.store.tables import shadows
from betahat_models.core.errors import quote

_OF_MODEL = shadows.c.name == sa.bindparam("model")
_OFFER = shadows.update().where(_OF_MODEL, shadows.c.set_at == sa.bindparam("since"))
_OFFER = _OFFER.values(offered=shadows.c.offered + sa.bindparam("count"))


class Shadow(NamedTuple):
    owner: Owner
    set_at: int
    """In milliseconds. It keeps the rows of one trial out of the next one's counts."""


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


def count_offered(connection: sa.Connection, shadow: Shadow, count: int) -> None:
    """Count rows in the transaction that records their answers, so that even those of a killed process are missed."""
    connection.execute(_OFFER, {"model": shadow.owner.model, "since": shadow.set_at, "count": count})


@dataclass(frozen=True)
class ShadowStore:
    database: Database

    def of_name(self, name: str) -> Any:
        """Return the model's row, or None."""
        return next(iter(self.database.rows(sa.select(shadows).where(_OF_MODEL), {"model": name})), None)

    def set(self, owner: Owner) -> None:
        """Make a version the shadow. Where it is that already, its counts go on."""
        with self.database.publishing(urgent=True) as connection:
            if not owner.hold(connection):
                raise NotFoundError("model_not_found", f"the model {quote(owner.model)} has no version {owner.number}")
            connection.execute(shadows.delete().where(_OF_MODEL, shadows.c.version != owner.number), owner.bound)
            row = {"name": owner.model, "version": owner.number, "set_at": milliseconds()}
            counts = dict.fromkeys(("offered", "recorded", "failed", "dropped"), 0)
            connection.execute(self.database.engine.insert(shadows).values(row | counts).on_conflict_do_nothing())

    def delete(self, name: str) -> bool:
        """Remove the shadow, and tell whether there was one. Its records stay."""
        return bool(self.database.write(shadows.delete().where(shadows.c.name == name), urgent=True))

    def count(self, shadow: Shadow, progress: Progress) -> None:
        sums = {name: shadows.c[name] + getattr(progress, name) for name in ("recorded", "failed", "dropped")}
        failure = sa.func.coalesce(progress.last_failure, shadows.c.last_failure)
        update = shadows.update().where(shadows.c.name == shadow.owner.model, shadows.c.set_at == shadow.set_at)
        self.database.write(update.values(**sums, last_failure=failure))
