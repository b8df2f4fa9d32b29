"""The tables as they are after the last migration."""

import sqlalchemy as sa

REVISION = "0008"

metadata = sa.MetaData()

# A name's row outlives its versions, so that a number is never given twice.
names = sa.Table(
    "model_names",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),
    sa.Column("changed", sa.BigInteger, nullable=False, server_default="0", index=True),  # As `changes` counts.
)

versions = sa.Table(
    "model_versions",
    metadata,
    sa.Column("name", sa.String(64), sa.ForeignKey("model_names.name"), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("created_at", sa.String(32), nullable=False),
    sa.Column("family", sa.String(32), nullable=False),
    sa.Column("row_count", sa.BigInteger, nullable=False),
    sa.Column("sha256", sa.String(64), nullable=False),
    sa.Column("artifact", sa.LargeBinary, nullable=False),
)

keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.String(16), primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("scopes", sa.Text, nullable=False),
    sa.Column("sha256", sa.String(64), nullable=False, unique=True),
    sa.Column("created_at", sa.String(32), nullable=False),
    sa.Column("revoked_at", sa.String(32)),
)

# One row. Whoever changes a version, an alias or a key counts it up first, and so holds its lock.
changes = sa.Table("changes", metadata, sa.Column("last", sa.BigInteger, nullable=False))

aliases = sa.Table(
    "model_aliases",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("alias", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("moved_at", sa.String(32), nullable=False),
    sa.ForeignKeyConstraint(["name", "version"], ["model_versions.name", "model_versions.version"]),
)

alias_moves = sa.Table(
    "alias_moves",
    metadata,
    sa.Column("name", sa.String(64), sa.ForeignKey("model_names.name"), primary_key=True),
    sa.Column("alias", sa.String(64), primary_key=True),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("action", sa.String(16), nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("previous_version", sa.Integer),
    sa.Column("moved_at", sa.String(32), nullable=False),
    sa.Column("back_step", sa.Integer),  # The step to which a rollback from this one returns.
)

# A row that is `offered` and in no other count was dropped. A killed process cannot say which rows it held, so rows are
# pending by the minute in which they came, and only two minutes are kept.
shadows = sa.Table(
    "model_shadows",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("set_at", sa.BigInteger, nullable=False),  # Milliseconds since 1970.
    sa.Column("offered", sa.BigInteger, nullable=False),
    sa.Column("recorded", sa.BigInteger, nullable=False),
    sa.Column("failed", sa.BigInteger, nullable=False),
    sa.Column("minute", sa.BigInteger, nullable=False),  # Of the newest offer, since 1970.
    sa.Column("pending", sa.BigInteger, nullable=False),  # Of the rows of that minute.
    sa.Column("pending_before", sa.BigInteger, nullable=False),  # Of those of the minute before it.
    sa.Column("last_failure", sa.Text),
    sa.ForeignKeyConstraint(["name", "version"], ["model_versions.name", "model_versions.version"]),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("kind", sa.String(64), nullable=False),
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("body_parts", sa.Integer, nullable=False),
    sa.Column("idempotency_key", sa.String(64), unique=True),
    sa.Column("fingerprint", sa.String(64)),
    sa.Column("state", sa.String(16), nullable=False),
    sa.Column("progress", sa.Double, nullable=False),
    sa.Column("stage", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("losses", sa.Integer, nullable=False),
    sa.Column("accepted", sa.Double, nullable=False, index=True),
    sa.Column("lease_until", sa.Double, nullable=False),
    sa.Column("created_at", sa.String(32), nullable=False),
    sa.Column("started_at", sa.String(32)),
    sa.Column("finished_at", sa.String(32), index=True),
    sa.Column("status", sa.Integer),
    sa.Column("location", sa.Text),
    sa.Column("answer", sa.LargeBinary),
    sa.Index("ix_jobs_state_accepted", "state", "accepted"),
)

# A body is written before its job, in many transactions, so there is no foreign key.
job_bodies = sa.Table(
    "job_bodies",
    metadata,
    sa.Column("job", sa.String(32), primary_key=True),
    sa.Column("part", sa.Integer, primary_key=True),
    sa.Column("written", sa.Double, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("accepted", sa.Double, nullable=False, index=True),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    sa.Column("description", sa.LargeBinary, nullable=False),
)

# A row is written before its folder's files, and outlives them. With no data set, they are arriving or leaving.
dataset_parts = sa.Table(
    "dataset_parts",
    metadata,
    sa.Column("folder", sa.String(64), primary_key=True),
    sa.Column("dataset", sa.String(32), sa.ForeignKey("datasets.id"), index=True),
    sa.Column("number", sa.Integer),
    sa.Column("lease_until", sa.Double, nullable=False),
    sa.Column("segments", sa.LargeBinary),
    sa.Column("deleted", sa.Double),  # When its data set was.
)

# What a form of the console led to. The owner is a key's id, or empty where the service asks for none.
results = sa.Table(
    "results",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("part", sa.Integer, primary_key=True),
    sa.Column("owner", sa.String(16), nullable=False),
    sa.Column("written", sa.Double, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

retention = sa.Table(
    "retention",
    metadata,
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("days", sa.Double, nullable=False),
)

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
    sa.Column("shadow_of", sa.Integer),  # The version that answered, where this one was only its shadow.
    sa.ForeignKeyConstraint(
        ["name", "version", "page"],
        ["recorded_pages.name", "recorded_pages.version", "recorded_pages.page"],
        ondelete="CASCADE",
    ),
    sqlite_with_rowid=False,
)
