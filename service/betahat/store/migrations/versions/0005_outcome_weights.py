"""The sampling weights of outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("recorded_pages", sa.Column("weights", sa.LargeBinary))
