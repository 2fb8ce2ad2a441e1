"""Adds the column `title`."""

from alembic import op

revision = "title"
down_revision = "author"


def upgrade():
    op.execute("ALTER TABLE notes ADD title text")
