"""The retention as a part of the store, and when a data set's folder was deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "retention",
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("days", sa.Double, nullable=False),
    )
    op.add_column("dataset_parts", sa.Column("deleted", sa.Double))
