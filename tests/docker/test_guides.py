"""Follows the guides that need no host, and checks the output that they show."""

import pytest

from support import isolated
from support.manual import Reader, page
from support.standins import PREFIX, set_up

pytestmark = pytest.mark.long

# The app that the guide to migrations assumes.
ALEMBIC_APP = {
    "Dockerfile": f"FROM {PREFIX}/gunicorn\nWORKDIR /app\nCOPY . .\n",
    "alembic.ini": "[alembic]\nscript_location = migrations\n",
    "migrations/env.py": """
        import os
        from alembic import context
        from sqlalchemy import create_engine

        url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
        with create_engine(url).begin() as connection:
            context.configure(connection=connection)
            context.run_migrations()
    """,
    "migrations/versions/notes.py": """
        from alembic import op

        revision, down_revision = "notes", None

        def upgrade():
            op.execute("CREATE TABLE notes (body text)")
    """,
    "app.py": """
        import os
        import psycopg

        def application(environ, start_response):
            with psycopg.connect(os.environ["DATABASE_URL"]) as db:
                columns = db.execute("SELECT * FROM notes").description
            start_response("200 OK", [])
            return [" ".join(it.name for it in columns).encode()]
    """,
}


def test_migrations_and_rollback(project, proxy_image):
    set_up("make-program-standins", "gunicorn", "postgres")
    for name, text in ALEMBIC_APP.items():
        project.write(name, text)
    reader = Reader(project, "shop")
    reader.substitutes["postgres:17"] = f"{PREFIX}/postgres"

    reader.follow(page("guides/migrations-and-rollback.md"))

    assert "CREATE TABLE public.notes" in (project.dir / "backup.sql").read_text()
    assert project.get(reader.substitutes["8080"]) == "body title"


def test_handlers(project):
    Reader(project, "prices").follow(page("guides/handlers.md"))

    project.assert_nothing_left()


def test_testing(project, proxy_image, request):
    request.addfinalizer(lambda: isolated.clean_up(project))
    reader = Reader(project)
    reader.write_files(page("tutorial.md"))

    reader.follow(page("guides/testing.md"))

    assert len(isolated.names(project)) == 1, "only the copy that is reused stays"


def test_from_compose(project, compose_binary):
    reader = Reader(project, "shop")
    reader.substitutes["docker compose"] = compose_binary

    reader.follow(page("guides/from-compose.md"))

    assert [it.status for it in project.containers("cache")] == ["running"]
