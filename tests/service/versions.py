"""Versions put straight into a store."""

from betahat.store.versions import add_version


def published(database, name, content):
    with database.publishing() as connection:
        return add_version(connection, name, content, "linear", 3)
