"""Tests of Postgres, with an Alembic job that migrates it and an API that waits for the job."""

import shutil
import time

import pytest

from support import NEVER, wait_for

VERSIONS = "app/migrations/versions"
REFUSAL = "Can't locate revision identified by 'title'"


@pytest.fixture
def shop(checkout):
    shop = checkout("postgres")
    shop.release(1)
    return shop


def add_migration(project, name, folder=VERSIONS):
    shutil.copy(project.dir / f"later/{name}.py", project.dir / folder)


def query(shop, sql):
    return shop.run_in("db", "psql", "--username=shop", "--tuples-only", "--no-align", "-c", sql)


def schema(shop):
    return query(shop, "SELECT version_num FROM alembic_version")


def test_deploy_update_broken_update_and_rollback_with_migrations(project, shop):
    project.deploy()
    assert shop.get("/?one") == {"version": "1", "notes": ["seeded", "one"]}
    assert schema(shop) == "author"

    shop.release(2)
    add_migration(project, "title")
    project.deploy()
    notes = ["seeded", "one", "two"]
    assert shop.get("/?two") == {"version": "2", "notes": notes}
    assert schema(shop) == "title"

    shop.release(3)
    add_migration(project, "broken")
    failed = project.deploy("--timeout", NEVER, code=1)
    assert 'relation "no_such_table" does not exist' in failed.critical
    assert 'relation "no_such_table" does not exist' in "\n".join(*failed.quotes.values())
    assert shop.get() == {"version": "2", "notes": notes}
    assert schema(shop) == "title"

    # The old Alembic refuses the newer schema.
    back = project.run("rollback", "--json")
    assert shop.get() == {"version": "1", "notes": notes}
    assert schema(shop) == "title"
    assert any("migrate" in it["text"] for it in back.events("note", level="warning")), back
    assert REFUSAL in back.output


@pytest.mark.long
def test_deploy_update_broken_update_and_rollback_of_the_database_itself(project, shop):
    project.deploy()
    assert shop.get("/?one")["notes"] == ["seeded", "one"]

    shop.set(WORK_MEM="8MB")
    project.deploy()
    notes = ["seeded", "one", "two"]
    assert shop.get("/?two")["notes"] == notes
    assert query(shop, "SHOW work_mem") == "8MB"

    shop.set(WORK_MEM="plenty")
    failed = project.deploy("--timeout", NEVER, code=1)
    assert 'invalid value for parameter "work_mem"' in failed.critical
    assert 'invalid value for parameter "work_mem"' in "\n".join(*failed.quotes.values())
    assert shop.get()["notes"] == notes
    assert query(shop, "SHOW work_mem") == "8MB"

    project.run("rollback")
    assert shop.get()["notes"] == notes
    assert query(shop, "SHOW work_mem") == "4MB"
    # The old server was stopped with the image's signal, so this one has nothing to recover.
    assert b"database system was shut down at" in project.container("db").logs()


@pytest.mark.long
def test_a_new_migration_in_a_read_only_mount_runs_although_nothing_else_changed(project, shop):
    shutil.copytree(project.dir / VERSIONS, project.dir / "mounted")
    shutil.copy(project.dir / "mounted-migrations.yaml", project.dir / "compose.override.yaml")
    project.deploy()
    assert schema(shop) == "author"

    add_migration(project, "title", "mounted")
    project.deploy()
    assert schema(shop) == "title"
    assert shop.get() == {"version": "1", "notes": ["seeded"]}

    with project.watching() as seen:
        project.deploy()
    assert ("start", "migrate") not in seen


@pytest.mark.long
def test_a_rollback_with_skip_jobs_runs_no_migration(project, shop):
    project.deploy()
    shop.release(2)
    add_migration(project, "title")
    project.deploy()
    assert shop.get("/?two")["version"] == "2"

    with project.watching() as seen:
        back = project.run("rollback", "--skip-jobs")

    assert {service for action, service in seen if action == "start"} == {"api"}
    assert REFUSAL not in back.output
    assert shop.get() == {"version": "1", "notes": ["seeded", "two"]}
    assert schema(shop) == "title"


@pytest.mark.long
def test_an_app_that_restarts_until_a_slow_database_answers_gets_ready(project, shop):
    shutil.copy(project.dir / "unordered.yaml", project.dir / "compose.yaml")
    project.write(
        "initdb/20-slow.sh", "until [ -e /docker-entrypoint-initdb.d/go ]; do sleep 0.1; done"
    )
    since = time.time()

    def exits():
        labels = [f"readyup.project={project.name}", "readyup.service=api"]
        filters = {"event": "die", "label": labels}
        return len(list(project.engine.events(since, time.time(), filters, decode=True)))

    deploy = project.start("deploy", "--timeout", NEVER)
    wait_for(lambda: exits() >= 2 or deploy.so_far().code is not None, 100, "the API to exit twice")
    assert deploy.so_far().code is None, deploy.so_far()
    project.write("initdb/go", "")

    deploy.wait().expect(0)
    assert shop.get() == {"version": "1", "notes": ["seeded"]}
