"""Has Alembic run the migrations in one transaction."""

import os

from alembic import context
from sqlalchemy import create_engine

URL = "postgresql+psycopg://{POSTGRES_USER}:{POSTGRES_PASSWORD}@db".format_map(os.environ)

with create_engine(URL).begin() as connection:
    context.configure(connection=connection)
    context.run_migrations()
