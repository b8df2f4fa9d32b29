"""The index from an id to its place in a page.

PostgreSQL is sent whole arrays, since its driver is several times slower with a parameter for each value.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from betahat.store.record_pages import AT_ONCE, Owner
from betahat.store.record_tables import ids

Place = tuple[bytes, int, int]
"""An id, its page and its place there."""

_OF_MODEL = sa.select(ids.c.id, ids.c.version, ids.c.page, ids.c.place).where(ids.c.name == sa.bindparam("model"))
_FIND_IN_LIST = _OF_MODEL.where(ids.c.id.in_(sa.bindparam("keys", expanding=True)))
_FIND_IN_ARRAY = _OF_MODEL.where(sa.text("id = ANY(CAST(:keys AS bytea[]))"))
_ADD_ARRAYS = sa.text(
    "INSERT INTO recorded_ids (name, version, id, page, place) SELECT :model, :number, * "
    "FROM unnest(CAST(:keys AS bytea[]), CAST(:pages AS bigint[]), CAST(:places AS smallint[]))"
)


def places_of(connection: sa.Connection, model: str, keys: Sequence[bytes]) -> Iterator[Any]:
    """The id, version, page and place of every record of a model that has one of these ids."""
    query = _FIND_IN_ARRAY if _takes_arrays(connection) else _FIND_IN_LIST
    for start in range(0, len(keys), AT_ONCE):
        yield from connection.execute(query, {"model": model, "keys": keys[start : start + AT_ONCE]}).all()


def add_places(connection: sa.Connection, owner: Owner, places: list[Place]) -> None:
    if _takes_arrays(connection):
        columns = zip(("keys", "pages", "places"), map(list, zip(*places, strict=True)), strict=True)
        connection.execute(_ADD_ARRAYS, owner.bound | dict(columns))
    else:
        owned = {"name": owner.model, "version": owner.number}
        connection.execute(ids.insert(), [{"id": key, "page": page, "place": at, **owned} for key, page, at in places])


def _takes_arrays(connection: sa.Connection) -> bool:
    return connection.dialect.name == "postgresql"
