"""Results that are kept for a day, each for its owner alone: a document, and perhaps a file."""

import secrets
from dataclasses import dataclass

import sqlalchemy as sa

from betahat.store.database import Database
from betahat.store.jobs import PART_BYTES
from betahat.store.tables import results

_KEPT_SECONDS = 86_400
_MOST_RESULTS = 1_000
_MOST_BYTES = 2**29
"""Past either, an owner's oldest results make room for a new one."""
_DOCUMENT = 0
"""The part that is written last and deleted first, so a file is whole wherever this is."""


@dataclass(frozen=True)
class ResultStore:
    database: Database

    def put(self, owner: str, document: bytes, file: bytes = b"") -> str:
        """Store a result, and return its id. Each part has a transaction, so that no other writer waits long."""
        self._make_room(owner, len(document) + len(file))
        result = secrets.token_hex(16)
        pieces = (file[start : start + PART_BYTES] for start in range(0, len(file), PART_BYTES))
        insert = results.insert().values(id=result, owner=owner, written=self.database.engine.clock)
        for part, content in enumerate(pieces, _DOCUMENT + 1):
            self.database.write(insert.values(part=part, content=content))
        self.database.write(insert.values(part=_DOCUMENT, content=document))
        return result

    def document(self, owner: str, result: str) -> bytes | None:
        rows = self.database.rows(self._parts(owner, result).where(results.c.part == _DOCUMENT))
        return bytes(rows[0].content) if rows else None

    def file(self, owner: str, result: str) -> bytes | None:
        rows = self.database.rows(self._parts(owner, result))
        is_whole = len(rows) > 1 and [row.part for row in rows] == list(range(len(rows)))
        return b"".join(row.content for row in rows[1:]) if is_whole else None

    def expire(self) -> None:
        for (result,) in self.database.rows(sa.select(results.c.id).where(~self._is_fresh).distinct()):
            self._delete(result)

    @property
    def _is_fresh(self) -> sa.ColumnElement[bool]:
        return results.c.written > self.database.engine.clock - _KEPT_SECONDS

    def _parts(self, owner: str, result: str) -> sa.Select[int, bytes]:
        chosen = (results.c.id == result) & (results.c.owner == owner) & self._is_fresh
        return sa.select(results.c.part, results.c.content).where(chosen).order_by(results.c.part)

    def _make_room(self, owner: str, size: int) -> None:
        sizes = sa.select(results.c.id, sa.func.sum(sa.func.length(results.c.content))).where(results.c.owner == owner)
        newest_first = sizes.group_by(results.c.id).order_by(sa.func.max(results.c.written).desc())
        for count, (result, taken) in enumerate(self.database.rows(newest_first), 1):
            size += taken
            if count >= _MOST_RESULTS or size > _MOST_BYTES:
                self._delete(result)

    def _delete(self, result: str) -> None:
        parts = sa.select(results.c.part).where(results.c.id == result).order_by(results.c.part)
        for (part,) in self.database.rows(parts):
            self.database.write(results.delete().where(results.c.id == result, results.c.part == part), urgent=True)
