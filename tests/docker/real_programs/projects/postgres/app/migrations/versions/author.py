"""Adds the column `author`."""

from alembic import op

revision = "author"
down_revision = None


def upgrade():
    op.execute("ALTER TABLE notes ADD author text")
