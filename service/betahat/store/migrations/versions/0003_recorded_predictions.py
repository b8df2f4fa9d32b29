"""Recorded predictions, their ids and their outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "recorded_pages",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("page", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("first_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.Column("prediction_count", sa.Integer, nullable=False),
        sa.Column("outcome_count", sa.Integer, nullable=False),
        sa.Column("changes", sa.BigInteger, nullable=False),
        sa.Column("cells", sa.LargeBinary, nullable=False),
        sa.Column("times", sa.LargeBinary, nullable=False),
        sa.Column("outcomes", sa.LargeBinary, nullable=False),
        sa.Column("scores", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["name", "version"], ["model_versions.name", "model_versions.version"], ondelete="CASCADE"
        ),
    )
    op.create_table(
        "recorded_ids",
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
