"""Deletes every note, and then fails."""

from alembic import op

revision = "broken"
down_revision = "title"


def upgrade():
    op.execute("DELETE FROM notes")
    op.execute("ALTER TABLE no_such_table ADD price integer")
