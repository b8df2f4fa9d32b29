"""Model versions, and the aliases that name them, each with the history of its moves.

An artifact is written in the transaction that numbers it, so none is ever half saved.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from betahat.errors import ConflictError, DiskFullError, NotFoundError
from betahat.store.database import Database, count_rows, now
from betahat.store.records import delete_records
from betahat.store.tables import alias_moves, aliases, changes, names, pages, shadows, versions
from betahat_models.core.errors import ArtifactError, listed, quote, suggestion

LATEST = "latest"
PRODUCTION = "production"

_DESCRIBED = [
    versions.c.name.label("model"),
    *(versions.c[name] for name in ("version", "created_at", "family", "row_count", "sha256")),
]

# Building a statement takes longer than running it, so those of every fit and first prediction are built once.
_NAME, _THIS_CHANGE = sa.bindparam("model", type_=sa.String), sa.select(changes.c.last).scalar_subquery()
_NEWEST_FIRST = sa.select(*_DESCRIBED).where(versions.c.name == _NAME).order_by(versions.c.version.desc())
_NEWEST, _NUMBERED = _NEWEST_FIRST.limit(1), _NEWEST_FIRST.where(versions.c.version == sa.bindparam("number"))
_ALIASED = sa.select(aliases.c.version).where(aliases.c.name == _NAME, aliases.c.alias == sa.bindparam("wanted"))
_LAST_NUMBER = sa.select(names.c.last_version).where(names.c.name == _NAME)
_NEW_NAME = names.insert().values(name=_NAME, changed=_THIS_CHANGE)
_CHANGED_NAME = names.update().where(names.c.name == _NAME).values(changed=_THIS_CHANGE)
_NEW_VERSION = versions.insert().values(name=_NAME)


@dataclass(frozen=True)
class Version:
    model: str
    version: int
    created_at: str
    family: str
    row_count: int
    sha256: str
    """Of its artifact."""


@dataclass(frozen=True)
class VersionStore:
    database: Database

    def find(self, name: str, version: int | None, alias: str | None = LATEST) -> Version:
        """Find that version, or else the alias's. With no alias, it is `production` if that is set, or the newest."""
        with self.database.reading() as connection:
            return _find_version(connection, name, version, alias)

    def resolve(self, name: str, version: int | None, alias: str | None) -> tuple[Version, int]:
        """Find a version as `find` does, with the last change that the answer takes in. It does not wait long."""
        with self.database.reading(brief=True) as connection:
            return _find_version(connection, name, version, alias), self.database.last_change(connection)

    def changed_since(self, change: int) -> tuple[dict[str, int], int]:
        """Return the names whose versions or aliases have changed, each with its last change, and the last of all."""
        query = sa.select(names.c.name, names.c.changed).where(names.c.changed > change)
        with self.database.reading(brief=True) as connection:
            return {row.name: row.changed for row in connection.execute(query)}, self.database.last_change(connection)

    def artifact_size(self, version: Version) -> int:
        query = sa.select(sa.func.length(versions.c.artifact)).where(_is(version.model, version.version))
        with self.database.reading() as connection:
            return connection.scalar(query) or 0

    def artifact(self, version: Version) -> bytes:
        stored = sa.cast(versions.c.artifact, sa.LargeBinary)
        query = sa.select(stored, versions.c.sha256).where(_is(version.model, version.version))
        with self.database.reading() as connection:
            row = connection.execute(query).first()
            if row is None:
                raise _not_found(connection, version.model, version.version)
        if hashlib.sha256(row[0]).hexdigest() != row[1]:
            raise ArtifactError("artifact_damaged", "it does not match its checksum")
        return bytes(row[0])

    def of_name(self, name: str, limit: int, offset: int) -> tuple[list[Version], int]:
        """Return a page of a model's versions, newest first, and how many there are."""
        with self.database.reading() as connection:
            total = count_rows(connection, versions, _is(name, None))
            if not total:
                raise _not_found(connection, name, None)
            rows = connection.execute(_NEWEST_FIRST.limit(limit).offset(offset), {"model": name})
            return [Version(*row) for row in rows], total

    def newest(self, limit: int, offset: int) -> tuple[list[Version], int]:
        """Return a page of each model's newest version, by name, and how many models there are."""
        last = sa.select(versions.c.name, sa.func.max(versions.c.version)).group_by(versions.c.name)
        query = sa.select(*_DESCRIBED).where(sa.tuple_(versions.c.name, versions.c.version).in_(last.correlate(None)))
        query = query.order_by(versions.c.name.collate(self.database.engine.bytewise)).limit(limit).offset(offset)
        with self.database.reading() as connection:
            return [Version(*row) for row in connection.execute(query)], count_rows(connection, last.subquery())

    def delete(self, name: str, version: int | None) -> None:
        """Delete that version with its records, or else all versions and the history of their aliases."""
        try:
            self._delete(name, version)
        except DiskFullError:  # Its records are too many for one transaction's journal, so they go first.
            with self.database.reading() as connection:
                _check_unused(connection, name, version)
            of_name = pages.c.name == name
            delete_records(self.database, of_name if version is None else of_name & (pages.c.version == version))
            self._delete(name, version)

    def _delete(self, name: str, version: int | None) -> None:
        with self.database.publishing(urgent=True) as connection:
            _check_unused(connection, name, version)
            if not connection.execute(versions.delete().where(_is(name, version))).rowcount:
                raise _not_found(connection, name, version)
            if version is None:
                connection.execute(alias_moves.delete().where(alias_moves.c.name == name))
            connection.execute(_CHANGED_NAME, {"model": name})


def _check_unused(connection: sa.Connection, name: str, version: int | None) -> None:
    what = quote(name if version is None else f"{name}:{version}")
    pointing = sa.select(aliases.c.alias).where(aliases.c.name == name).order_by(aliases.c.alias)
    if held := connection.scalars(pointing if version is None else pointing.where(aliases.c.version == version)).all():
        detail = f"{what} is in use under the alias {listed(held)}; move or delete the alias first"
        raise ConflictError("version_in_use", detail)
    shadow = connection.scalar(sa.select(shadows.c.version).where(shadows.c.name == name))
    if shadow is not None and version in (None, shadow):
        raise ConflictError("version_in_use", f"{what} is in use as a shadow; DELETE /models/{name}/shadow first")


def add_version(connection: sa.Connection, name: str, artifact: bytes, family: str, row_count: int) -> Version:
    """Number and store the next version of a name. The connection must be publishing."""
    number = 1 + (connection.scalar(_LAST_NUMBER, {"model": name}) or 0)
    connection.execute(_NEW_NAME if number == 1 else _CHANGED_NAME, {"model": name, "last_version": number})
    added = Version(name, number, now(), family, row_count, hashlib.sha256(artifact).hexdigest())
    connection.execute(_NEW_VERSION, {**vars(added), "artifact": artifact})
    return added


def _find_version(connection: sa.Connection, name: str, version: int | None, alias: str | None = LATEST) -> Version:
    if version is None and alias != LATEST:
        version = connection.scalar(_ALIASED, {"model": name, "wanted": alias or PRODUCTION})
        if version is None and alias is not None:
            raise _no_alias(connection, name, alias)
    row = connection.execute(_NEWEST if version is None else _NUMBERED, {"model": name, "number": version}).first()
    if row is None:
        raise _not_found(connection, name, version)
    return Version(*row)


def _no_alias(connection: sa.Connection, name: str, alias: str) -> NotFoundError:
    _find_version(connection, name, None)
    known = connection.scalars(sa.select(aliases.c.alias).where(aliases.c.name == name).limit(1000))
    detail = f"the model {quote(name)} has no alias {quote(alias)}{suggestion(alias, known)}"
    return NotFoundError("model_not_found", detail)


def _is(name: str, version: int | None) -> sa.ColumnElement[bool]:
    named = versions.c.name == name
    return named if version is None else named & (versions.c.version == version)


def _not_found(connection: sa.Connection, name: str, version: int | None) -> NotFoundError:
    if (newest := connection.execute(_NEWEST, {"model": name}).first()) is not None:
        detail = f"the model {quote(name)} has no version {version}; its newest is {newest.version}"
    else:
        known = list(connection.execute(sa.select(versions.c.name).distinct().limit(1000)).scalars())
        detail = f"there is no model {quote(name)}{suggestion(name, known) or '; POST /fit makes one'}"
    return NotFoundError("model_not_found", detail)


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
            _find_version(connection, name, None)
            rows = sorted(connection.execute(query))
        return [{"alias": alias, "version": version, "moved_at": at} for alias, version, at in rows]

    def history(self, name: str, alias: str, limit: int, offset: int) -> tuple[Move, list[Move], int]:
        """Return the last move, a page of them all from the newest, and how many there are."""
        with self.database.reading() as connection:
            if (last := _last(connection, name, alias)) is None:
                raise _no_alias(connection, name, alias)
            page = connection.execute(_moves(name, alias).limit(limit).offset(offset))
            return _as_move(last), [_as_move(row) for row in page], last.step

    def set(self, name: str, alias: str, version: int, expected: int | None) -> Move:
        """Point an alias at a version. Where it points there already that is no move, so the call can be repeated."""
        with self.database.publishing(urgent=True) as connection:
            _find_version(connection, name, version)
            last = _last(connection, name, alias)
            if last is not None and last.version == version:
                return _as_move(last)
            _expect(name, alias, last, expected)
            return _move(connection, name, alias, last, "set", version, _standing(last))

    def delete(self, name: str, alias: str) -> None:
        with self.database.publishing(urgent=True) as connection:
            last = _last(connection, name, alias)
            if last is None or last.version is None:
                raise _no_alias(connection, name, alias)
            _move(connection, name, alias, last, "delete", None, last.step)

    def roll_back(self, name: str, alias: str, expected: int | None) -> Move:
        """Undo the last move that is not yet undone, so a second rollback goes further back."""
        with self.database.publishing(urgent=True) as connection:
            if (last := _last(connection, name, alias)) is None:
                raise _no_alias(connection, name, alias)
            _expect(name, alias, last, expected)
            shown = quote(f"{name}@{alias}")
            if last.back_step is None:
                raise ConflictError("nothing_to_roll_back", f"{shown} has no earlier version to return to")
            back = connection.execute(_moves(name, alias).where(alias_moves.c.step == last.back_step)).one()
            try:
                _find_version(connection, name, back.version)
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
        state = "is not set" if current is None else f"points at version {current}"
        raise ConflictError("alias_moved", f"{quote(f'{name}@{alias}')} {state}, and expected_version is {expected}")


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
    connection.execute(_CHANGED_NAME, {"model": name})
    return move
