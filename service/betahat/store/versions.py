"""Model versions. An artifact is written in the transaction that numbers it, so none is ever half saved."""

import hashlib
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from betahat.errors import NotFoundError
from betahat.store.database import Database, now
from betahat.store.tables import names, versions
from betahat_models.errors import ArtifactError, quote, suggestion

_DESCRIBED = [
    versions.c.name.label("model"),
    *(versions.c[name] for name in ("version", "created_at", "family", "row_count")),
]


@dataclass(frozen=True)
class Version:
    model: str
    version: int
    created_at: str
    family: str
    row_count: int


@dataclass(frozen=True)
class VersionStore:
    database: Database

    def add(self, name: str, artifact: bytes, family: str, row_count: int) -> Version:
        checksum = hashlib.sha256(artifact).hexdigest()
        with self.database.writing() as connection:
            counted = names.update().where(names.c.name == name).values(last_version=names.c.last_version + 1)
            if not connection.execute(counted).rowcount:
                connection.execute(names.insert().values(name=name, last_version=1))
            number = connection.execute(sa.select(names.c.last_version).where(names.c.name == name)).scalar_one()
            added = Version(name, number, now(), family, row_count)
            described = {
                "version": number,
                "created_at": added.created_at,
                "family": family,
                "row_count": row_count,
            }
            connection.execute(versions.insert().values(name=name, sha256=checksum, artifact=artifact, **described))
        return added

    def find(self, name: str, version: int | None) -> Version:
        """That version, or the newest."""
        query = _newest_first(name).limit(1)
        with self.database.reading() as connection:
            row = connection.execute(query if version is None else query.where(versions.c.version == version)).first()
            if row is None:
                raise _not_found(connection, name, version)
        return Version(*row)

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
        """A page of a model's versions, newest first, and how many there are."""
        with self.database.reading() as connection:
            total = connection.execute(sa.select(sa.func.count()).where(_is(name, None))).scalar_one()
            if not total:
                raise _not_found(connection, name, None)
            return [Version(*row) for row in connection.execute(_newest_first(name).limit(limit).offset(offset))], total

    def newest(self, limit: int, offset: int) -> tuple[list[Version], int]:
        """A page of each model's newest version, by name, and how many models there are."""
        last = (
            sa.select(versions.c.name, sa.func.max(versions.c.version).label("version"))
            .group_by(versions.c.name)
            .subquery()
        )
        query = sa.select(*_DESCRIBED).join(
            last, (versions.c.name == last.c.name) & (versions.c.version == last.c.version)
        )
        with self.database.reading() as connection:
            total = connection.execute(sa.select(sa.func.count()).select_from(last)).scalar_one()
            rows = connection.execute(query.order_by(versions.c.name).limit(limit).offset(offset))
            return [Version(*row) for row in rows], total

    def delete(self, name: str, version: int | None) -> None:
        """That version, or all of them."""
        with self.database.writing() as connection:
            if not connection.execute(versions.delete().where(_is(name, version))).rowcount:
                raise _not_found(connection, name, version)

    def check(self) -> None:
        with self.database.reading() as connection:
            connection.execute(sa.select(versions.c.version).limit(1)).all()


def _is(name: str, version: int | None) -> sa.ColumnElement[bool]:
    named = versions.c.name == name
    return named if version is None else named & (versions.c.version == version)


def _newest_first(name: str) -> Any:
    return sa.select(*_DESCRIBED).where(_is(name, None)).order_by(versions.c.version.desc())


def _not_found(connection: sa.Connection, name: str, version: int | None) -> NotFoundError:
    if (newest := connection.execute(_newest_first(name).limit(1)).first()) is not None:
        detail = f"the model {quote(name)} has no version {version}; its newest is {newest.version}"
    else:
        known = list(connection.execute(sa.select(versions.c.name).distinct().limit(1000)).scalars())
        detail = f"there is no model {quote(name)}{suggestion(name, known) or '; POST /fit makes one'}"
    return NotFoundError("model_not_found", detail)
