"""API keys. Only a hash is kept: a key has 256 random bits, so a fast one is enough."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from betahat.errors import NotFoundError
from betahat.store.database import Database, now
from betahat.store.tables import keys
from betahat_models.core.errors import quote


class Scope(StrEnum):
    PREDICT = "predict"
    FIT = "fit"
    ADMIN = "admin"


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    scopes: tuple[str, ...]
    created_at: str
    revoked_at: str | None


def fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def add_key(connection: sa.Connection, name: str, scopes: Iterable[Scope]) -> tuple[Key, str]:
    key = Key(secrets.token_hex(4), name, tuple(sorted({scope.value for scope in scopes})), now(), None)
    secret = f"bh_{key.id}_{secrets.token_hex(32)}"
    row = {"id": key.id, "name": name, "scopes": ",".join(key.scopes), "created_at": key.created_at}
    connection.execute(keys.insert().values(sha256=fingerprint(secret), **row))
    return key, secret


@dataclass(frozen=True)
class KeyStore:
    database: Database

    def create(self, name: str, scopes: Iterable[Scope]) -> tuple[Key, str]:
        """Make a key. Return its record, and the key itself, which cannot be had again."""
        with self.database.publishing(urgent=True) as connection:
            return add_key(connection, name, scopes)

    def by_fingerprint(self) -> dict[str, Key]:
        """Return every key by its hash, revoked ones too."""
        return {
            row.sha256: Key(row.id, row.name, tuple(row.scopes.split(",")), row.created_at, row.revoked_at)
            for row in self.database.rows(sa.select(keys).order_by(keys.c.created_at, keys.c.id), brief=True)
        }

    def revoke(self, id_or_name: str) -> int:
        """Revoke the keys in force that have this id or name, and return how many."""
        chosen = ((keys.c.id == id_or_name) | (keys.c.name == id_or_name)) & keys.c.revoked_at.is_(None)
        with self.database.publishing(urgent=True) as connection:
            count = connection.execute(keys.update().where(chosen).values(revoked_at=now())).rowcount
        if not count:
            shown = "that" if id_or_name.startswith("bh_") else quote(id_or_name)
            detail = f"no key in force has {shown} as its id or name; see `betahat keys list`"
            raise NotFoundError("key_not_found", detail)
        return count
