"""Model versions: adding, finding and deleting them.

An artifact is written in the transaction that numbers it, so none is ever half saved.
"""

import hashlib
from dataclasses import dataclass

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
CHANGED_NAME = names.update().where(names.c.name == _NAME).values(changed=_THIS_CHANGE)
_NEW_VERSION = versions.insert().values(name=_NAME)
_EVERY_VERSION = sa.true()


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
            return find_version(connection, name, version, alias)

    def resolve(self, name: str, version: int | None, alias: str | None) -> tuple[Version, int]:
        """Find a version as `find` does, with the last change that the answer takes in. It does not wait long."""
        with self.database.reading(brief=True) as connection:
            return find_version(connection, name, version, alias), self.database.last_change(connection)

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

    def delete(
        self, name: str, version: int | None, expected_latest: int | None = None, expected_live: int | None = None
    ) -> None:
        """Delete that version with its records, or else all versions and the history of their aliases."""

        def check(connection: sa.Connection) -> None:
            find_version(connection, name, version)
            _check_unused(connection, name, version)
            newest = find_version(connection, name, None).version
            expect("versions_changed", f"the newest of {quote(name)} is", newest, expected_latest)
            check_live(connection, name, expected_live, ~_is(name, version))

        def attempt() -> None:
            with self.database.publishing(urgent=True) as connection:
                check(connection)
                connection.execute(versions.delete().where(_is(name, version)))
                if version is None:
                    connection.execute(alias_moves.delete().where(alias_moves.c.name == name))
                connection.execute(CHANGED_NAME, {"model": name})

        try:
            attempt()
        except DiskFullError:  # Its records are too many for one transaction's journal, so they go first.
            with self.database.reading() as connection:
                check(connection)
            of_name = pages.c.name == name
            delete_records(self.database, of_name if version is None else of_name & (pages.c.version == version))
            attempt()


def expect(code: str, subject: str, found: int | None, expected: int | None) -> None:
    """Refuse a change whose caller expected another version than is found. To expect 0 is to expect none."""
    if expected not in (None, found or 0):
        actual, wanted = (f"version {number}" if number else "no version" for number in (found, expected))
        raise ConflictError(code, f"{subject} {actual} now, but {wanted} was expected")


def check_live(
    connection: sa.Connection, name: str, expected: int | None, kept: sa.ColumnElement[bool] = _EVERY_VERSION
) -> None:
    """Refuse a change unless the bare name stands for the expected version, of those that are `kept`."""
    newest = sa.select(sa.func.max(versions.c.version)).where(_is(name, None), kept)
    live = connection.scalar(_ALIASED, {"model": name, "wanted": PRODUCTION}) or connection.scalar(newest)
    expect("versions_changed", f"callers of {quote(name)} would get", live, expected)


def _check_unused(connection: sa.Connection, name: str, version: int | None) -> None:
    what = quote(name if version is None else f"{name}:{version}")
    pointing = sa.select(aliases.c.alias).where(aliases.c.name == name).order_by(aliases.c.alias)
    if held := connection.scalars(pointing if version is None else pointing.where(aliases.c.version == version)).all():
        detail = f"{what} is in use under the alias {listed(held)}; move or delete the alias first"
        raise ConflictError("version_in_use", detail)
    shadow = connection.scalar(sa.select(shadows.c.version).where(shadows.c.name == name))
    if shadow is not None and version in (None, shadow):
        raise ConflictError("version_in_use", f"{what} is in use as a shadow; end the shadow first")


def add_version(connection: sa.Connection, name: str, artifact: bytes, family: str, row_count: int) -> Version:
    """Number and store the next version of a name. The connection must be publishing."""
    number = 1 + (connection.scalar(_LAST_NUMBER, {"model": name}) or 0)
    connection.execute(_NEW_NAME if number == 1 else CHANGED_NAME, {"model": name, "last_version": number})
    added = Version(name, number, now(), family, row_count, hashlib.sha256(artifact).hexdigest())
    connection.execute(_NEW_VERSION, {**vars(added), "artifact": artifact})
    return added


def find_version(connection: sa.Connection, name: str, version: int | None, alias: str | None = LATEST) -> Version:
    if version is None and alias != LATEST:
        version = connection.scalar(_ALIASED, {"model": name, "wanted": alias or PRODUCTION})
        if version is None and alias is not None:
            raise no_alias(connection, name, alias)
    row = connection.execute(_NEWEST if version is None else _NUMBERED, {"model": name, "number": version}).first()
    if row is None:
        raise _not_found(connection, name, version)
    return Version(*row)


def no_alias(connection: sa.Connection, name: str, alias: str) -> NotFoundError:
    find_version(connection, name, None)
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
