"""What related runs had of erased ones."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "erased_copies",
        sa.Column("project_id", sa.Integer(), sa.ForeignKey("projects.id"), primary_key=True),
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("copies", sa.LargeBinary(), nullable=False),
        sa.Column("in_warehouse", sa.Boolean(), nullable=False),
    )
