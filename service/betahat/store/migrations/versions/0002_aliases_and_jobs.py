"""Aliases with their history, jobs with their bodies, and the count of changes that replicas follow."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.bulk_insert(op.create_table("changes", sa.Column("last", sa.BigInteger, nullable=False)), [{"last": 0}])
    op.add_column("model_names", sa.Column("changed", sa.BigInteger, nullable=False, server_default="0"))
    op.create_index("ix_model_names_changed", "model_names", ["changed"])
    op.create_table(
        "model_aliases",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("alias", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("moved_at", sa.String(32), nullable=False),
        sa.ForeignKeyConstraint(["name", "version"], ["model_versions.name", "model_versions.version"]),
    )
    op.create_table(
        "alias_moves",
        sa.Column("name", sa.String(64), sa.ForeignKey("model_names.name"), primary_key=True),
        sa.Column("alias", sa.String(64), primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("action", sa.String(16), nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("previous_version", sa.Integer),
        sa.Column("moved_at", sa.String(32), nullable=False),
        sa.Column("back_step", sa.Integer),
    )
    op.create_table(
        "jobs",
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
    op.create_table(
        "job_bodies",
        sa.Column("job", sa.String(32), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("written", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
