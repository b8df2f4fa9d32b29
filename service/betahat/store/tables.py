"""The tables as they are after the last migration."""

import sqlalchemy as sa

REVISION = "0001"

metadata = sa.MetaData()

# A name's row outlives its versions, so that a number is never given twice.
names = sa.Table(
    "model_names",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),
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
