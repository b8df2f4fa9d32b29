"""What the console's forms led to, kept for a day."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "results",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("owner", sa.String(16), nullable=False),
        sa.Column("written", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
