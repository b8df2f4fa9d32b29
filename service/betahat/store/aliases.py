"""Aliases: names for versions, each with the history of its moves."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from betahat.errors import ConflictError, NotFoundError
from betahat.store.database import Database, now
from betahat.store.tables import alias_moves, aliases
from betahat.store.versions import find_version, mark_changed, no_alias
from betahat_models.core.errors import quote


@dataclass(frozen=True)
class Move:
    action: str
    version: int | None
    previous_version: int | None
    moved_at: str


@dataclass(frozen=True)
class AliasStore:
    database: Database

    def of_name(self, name: str) -> list[dict[str, Any]]:
        query = sa.select(aliases.c.alias, aliases.c.version, aliases.c.moved_at).where(aliases.c.name == name)
        with self.database.reading() as connection:
            find_version(connection, name, None)
            return [
                {"alias": alias, "version": version, "moved_at": at}
                for alias, version, at in sorted(connection.execute(query))
            ]

    def history(self, name: str, alias: str, limit: int, offset: int) -> tuple[Move, list[Move], int]:
        """Return the last move, a page of them all from the newest, and how many there are."""
        with self.database.reading() as connection:
            if (last := _last(connection, name, alias)) is None:
                raise no_alias(connection, name, alias)
            page = connection.execute(_moves(name, alias).limit(limit).offset(offset))
            return _as_move(last), [_as_move(row) for row in page], last.step

    def set(self, name: str, alias: str, version: int, expected: int | None) -> Move:
        """Point an alias at a version. Where it points there already that is no move, so the call can be repeated."""
        with self.database.publishing(urgent=True) as connection:
            find_version(connection, name, version)
            last = _last(connection, name, alias)
            if last is not None and last.version == version:
                return _as_move(last)
            _expect(name, alias, last, expected)
            return _move(connection, name, alias, last, "set", version, _standing(last))

    def delete(self, name: str, alias: str) -> None:
        with self.database.publishing(urgent=True) as connection:
            last = _last(connection, name, alias)
            if last is None or last.version is None:
                raise no_alias(connection, name, alias)
            _move(connection, name, alias, last, "delete", None, last.step)

    def roll_back(self, name: str, alias: str, expected: int | None) -> Move:
        """Undo the last move that is not yet undone, so a second rollback goes further back."""
        with self.database.publishing(urgent=True) as connection:
            if (last := _last(connection, name, alias)) is None:
                raise no_alias(connection, name, alias)
            _expect(name, alias, last, expected)
            shown = quote(f"{name}@{alias}")
            if last.back_step is None:
                raise ConflictError("nothing_to_roll_back", f"{shown} has no earlier version to return to")
            back = connection.execute(_moves(name, alias).where(alias_moves.c.step == last.back_step)).one()
            try:
                find_version(connection, name, back.version)
            except NotFoundError:
                detail = f"{shown} was version {back.version} before, which has been deleted; set it with PUT"
                raise ConflictError("nothing_to_roll_back", detail) from None
            return _move(connection, name, alias, last, "rollback", back.version, back.back_step)


def _moves(name: str, alias: str) -> Any:
    chosen = (alias_moves.c.name == name) & (alias_moves.c.alias == alias)
    return sa.select(alias_moves).where(chosen).order_by(alias_moves.c.step.desc())


def _last(connection: sa.Connection, name: str, alias: str) -> Any:
    return connection.execute(_moves(name, alias).limit(1)).first()


def _as_move(row: Any) -> Move:
    return Move(row.action, row.version, row.previous_version, row.moved_at)


def _standing(last: Any) -> int | None:
    """Return the last step at which the alias pointed somewhere."""
    return None if last is None else last.back_step if last.version is None else last.step


def _expect(name: str, alias: str, last: Any, expected: int | None) -> None:
    current = None if last is None else last.version
    if expected is not None and current != expected:
        found = "is not set" if current is None else f"points at version {current}"
        raise ConflictError("alias_moved", f"{quote(f'{name}@{alias}')} {found}, and expected_version is {expected}")


def _move(
    connection: sa.Connection, name: str, alias: str, last: Any, action: str, version: int | None, back_step: int | None
) -> Move:
    move = Move(action, version, None if last is None else last.version, now())
    step = 1 if last is None else last.step + 1
    connection.execute(
        alias_moves.insert().values(name=name, alias=alias, step=step, back_step=back_step, **vars(move))
    )
    connection.execute(aliases.delete().where((aliases.c.name == name) & (aliases.c.alias == alias)))
    if version is not None:
        connection.execute(aliases.insert().values(name=name, alias=alias, version=version, moved_at=move.moved_at))
    mark_changed(connection, name)
    return move
