"""The aliases that name a model's versions, each with the history of its moves.

A move is checked against what its caller expects in the transaction that makes it. One whose result already holds is
no move, so it can be repeated.
"""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from betahat.errors import ConflictError, NotFoundError
from betahat.store.database import Database, now
from betahat.store.tables import alias_moves, aliases
from betahat.store.versions import CHANGED_NAME, check_live, expect, find_version, no_alias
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
            rows = sorted(connection.execute(query))
        return [{"alias": alias, "version": version, "moved_at": at} for alias, version, at in rows]

    def history(self, name: str, alias: str, limit: int, offset: int) -> tuple[Move, list[Move], int, int | None]:
        """Return the last move, a page of them all from the newest, their count, and where a rollback would lead."""
        with self.database.reading() as connection:
            last = _known(connection, name, alias)
            page = [_as_move(row) for row in connection.execute(_moves(name, alias).limit(limit).offset(offset))]
            try:
                earlier = _way_back(connection, last).version
            except ConflictError:
                earlier = None
            return _as_move(last), page, last.step, earlier

    def set(self, name: str, alias: str, version: int, expected: int | None) -> Move:
        with self.database.publishing(urgent=True) as connection:
            find_version(connection, name, version)
            last = _last(connection, name, alias)
            if last is not None and last.version == version:
                return _as_move(last)
            _expect(name, alias, last, expected)
            return _move(connection, name, alias, last, "set", version, _standing(last))

    def delete(self, name: str, alias: str, expected: int | None, expected_live: int | None) -> None:
        """Delete an alias. That it has gone already is an error only for a caller who expects nothing of it."""
        with self.database.publishing(urgent=True) as connection:
            last = _known(connection, name, alias)
            if last.version is not None:
                _expect(name, alias, last, expected)
                _move(connection, name, alias, last, "delete", None, last.step)
                check_live(connection, name, expected_live)
            elif expected is None:
                raise no_alias(connection, name, alias)

    def roll_back(self, name: str, alias: str, version: int | None, expected: int | None) -> Move:
        """Undo the last move that is not yet undone. With no `version` to end at, a repeat goes further back."""
        with self.database.publishing(urgent=True) as connection:
            last = _known(connection, name, alias)
            if version is not None and last.version == version:
                return _as_move(last)
            _expect(name, alias, last, expected)
            back = _way_back(connection, last)
            expect("alias_moved", f"a rollback of {quote(f'{name}@{alias}')} leads to", back.version, version)
            return _move(connection, name, alias, last, "rollback", back.version, back.back_step)


def _moves(name: str, alias: str) -> Any:
    chosen = (alias_moves.c.name == name) & (alias_moves.c.alias == alias)
    return sa.select(alias_moves).where(chosen).order_by(alias_moves.c.step.desc())


def _last(connection: sa.Connection, name: str, alias: str) -> Any:
    return connection.execute(_moves(name, alias).limit(1)).first()


def _known(connection: sa.Connection, name: str, alias: str) -> Any:
    """Return the last move of an alias that is set, or once was."""
    if (last := _last(connection, name, alias)) is None:
        raise no_alias(connection, name, alias)
    return last


def _way_back(connection: sa.Connection, last: Any) -> Any:
    """Find the move that a rollback returns to. An alias that was deleted and set again has its version twice."""
    shown, back = quote(f"{last.name}@{last.alias}"), last
    while back.version == last.version:
        if back.back_step is None:
            raise ConflictError("nothing_to_roll_back", f"{shown} has no earlier version to return to")
        back = connection.execute(_moves(last.name, last.alias).where(alias_moves.c.step == back.back_step)).one()
    try:
        find_version(connection, last.name, back.version)
    except NotFoundError:
        detail = f"{shown} was version {back.version} before, which has been deleted; point it at another version"
        raise ConflictError("nothing_to_roll_back", detail) from None
    return back


def _as_move(row: Any) -> Move:
    return Move(row.action, row.version, row.previous_version, row.moved_at)


def _standing(last: Any) -> int | None:
    """Return the last step at which the alias pointed somewhere."""
    return None if last is None else last.back_step if last.version is None else last.step


def _expect(name: str, alias: str, last: Any, expected: int | None) -> None:
    expect("alias_moved", f"{quote(f'{name}@{alias}')} points at", None if last is None else last.version, expected)


def _move(
    connection: sa.Connection, name: str, alias: str, last: Any, action: str, version: int | None, back_step: int | None
) -> Move:
    move = Move(action, version, None if last is None else last.version, now())
    step = 1 if last is None else last.step + 1
    row = {"name": name, "alias": alias, "step": step, "back_step": back_step, **vars(move)}
    connection.execute(alias_moves.insert(), row)
    connection.execute(aliases.delete().where((aliases.c.name == name) & (aliases.c.alias == alias)))
    if version is not None:
        connection.execute(aliases.insert().values(name=name, alias=alias, version=version, moved_at=move.moved_at))
    connection.execute(CHANGED_NAME, {"model": name})
    return move
