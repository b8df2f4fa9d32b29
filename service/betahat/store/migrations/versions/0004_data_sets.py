"""Data sets, and the uploads of which they are made."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "datasets",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("accepted", sa.Double, nullable=False, index=True),
        sa.Column("summary", sa.LargeBinary, nullable=False),
        sa.Column("description", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "dataset_parts",
        sa.Column("folder", sa.String(64), primary_key=True),
        sa.Column("dataset", sa.String(32), sa.ForeignKey("datasets.id"), index=True),
        sa.Column("number", sa.Integer),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.Column("segments", sa.LargeBinary),
    )
