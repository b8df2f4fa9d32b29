"""Databases that run an exported query on some rows."""

import sqlite3
from datetime import datetime

import duckdb
import numpy as np
import psycopg

from betahat.exports.sql_file import sql_file

_TYPES = {"number": "DOUBLE PRECISION", "boolean": "BOOLEAN", "date": "TIMESTAMP", "text": "TEXT", "free_text": "TEXT"}


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect = dialect
        self.connection = connection

    def run(self, query, types, rows, table="rows"):
        """Give the query's column names and rows, over a table whose columns have these SQL types."""
        columns = ", ".join(f"{_quoted(name)} {kind}" for name, kind in types.items())
        self.connection.execute(f"CREATE TABLE {_quoted(table)} (place INTEGER, {columns})")
        try:
            cells = [[place, *(self._cell(row[name], types[name]) for name in types)] for place, row in enumerate(rows)]
            self._insert(_quoted(table), cells)
            cursor = self.connection.execute(query)
            return [column[0] for column in cursor.description], sorted(cursor.fetchall(), key=lambda row: row[0])
        finally:
            self.connection.execute(f"DROP TABLE {_quoted(table)}")

    def _cell(self, cell, kind):
        if kind != "TIMESTAMP" or cell is None:
            return cell
        return str(cell) if self.dialect == "sqlite" else datetime.fromisoformat(str(cell))

    def _insert(self, table, cells):
        if self.dialect == "postgres":
            with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in cells:
                    copy.write_row(row)
        else:
            values = ", ".join([f"({', '.join('?' * len(cells[0]))})"] * len(cells))
            self.connection.execute(f"INSERT INTO {table} VALUES {values}", [cell for row in cells for cell in row])

    def scores(self, model, rows, **types):
        """Give what a model's query adds to each row, with NaN for NULL."""
        types = {feature.name: _TYPES[feature.type] for feature in model._state.inputs} | types
        rows = [
            {name: None if row[name] != row[name] and types[name] == "TEXT" else row[name] for name in types}
            for row in rows
        ]
        names, found = self.run(query_of(model, self.dialect), types, rows)
        assert len(names) == 1 + len(types) + len(model.classes or [0])
        added = [row[1 + len(types) :] for row in found]
        assert all(cell is None or np.isfinite(cell) for row in added for cell in row)
        return np.array(added, dtype=float) if model.classes else np.array(added, dtype=float)[:, 0]


def query_of(model, dialect, table="rows"):
    return sql_file(model._state, "test", 1, dialect, table)[0].decode()


def open_databases(postgresql):
    return [
        Database("sqlite", sqlite3.connect(":memory:")),
        Database("duckdb", duckdb.connect(config={"threads": 1})),
        Database("postgres", psycopg.connect(postgresql.new_database(), autocommit=True)),
    ]
