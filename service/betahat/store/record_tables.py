"""The tables of recorded predictions, as they are after the last migration."""

import sqlalchemy as sa

from betahat.store.tables import metadata

# A page holds a run of one version's predictions as arrays, so that a million are read in a few thousand rows.
# Times are milliseconds since 1970, and arrays are little-endian.
pages = sa.Table(
    "recorded_pages",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("page", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("first_at", sa.BigInteger, nullable=False, index=True),
    sa.Column("last_at", sa.BigInteger, nullable=False),
    sa.Column("prediction_count", sa.Integer, nullable=False),
    sa.Column("outcome_count", sa.Integer, nullable=False),
    sa.Column("changes", sa.BigInteger, nullable=False),
    sa.Column("cells", sa.LargeBinary, nullable=False),  # uint8: the rows in each of the baseline's cells
    sa.Column("times", sa.LargeBinary, nullable=False),  # int32, after first_at
    sa.Column("outcomes", sa.LargeBinary, nullable=False),  # float64, NaN until one comes
    sa.Column("scores", sa.LargeBinary, nullable=False),  # float64, one or more for each row
    sa.Column("weights", sa.LargeBinary),  # float64, NaN where an outcome came without; it may lack the newest rows
    sa.ForeignKeyConstraint(["name", "version"], ["model_versions.name", "model_versions.version"], ondelete="CASCADE"),
)

# Neither index starts with the name, or a planner with no statistics yet might scan all of a model's ids by it.
ids = sa.Table(
    "recorded_ids",
    metadata,
    sa.Column("id", sa.LargeBinary, primary_key=True),
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("page", sa.BigInteger, nullable=False, index=True),
    sa.Column("place", sa.SmallInteger, nullable=False),
    sa.ForeignKeyConstraint(
        ["name", "version", "page"],
        ["recorded_pages.name", "recorded_pages.version", "recorded_pages.page"],
        ondelete="CASCADE",
    ),
    sqlite_with_rowid=False,
)
