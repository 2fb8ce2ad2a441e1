"""Tests that readyup starts no database on data that a container outside the project has."""

import pytest

from support.daemon import Daemon


@pytest.fixture
def shop(project):
    """A project with one service, whose program has a database's name, and its data in a folder."""
    db = project.agent("tcp=80", volumes=["./data:/data"], ready={"tcp": 80})
    project.write("agent/postgres", (project.dir / "agent/program.py").read_text())
    db["command"][1] = "/agent/postgres"
    project.compose(db=db)
    return project


@pytest.fixture
def elsewhere(shop, real_compose):
    """Return a function that runs Compose in the project's folder, under another name."""

    def run(*args):
        return real_compose.run("--project-name", f"{shop.name}-other", *args)

    yield run
    run("down", "--timeout=0")


def test_nothing_starts_beside_a_database_that_compose_runs_under_another_name(shop, elsewhere):
    elsewhere("up", "--detach")

    assert (
        f"runs this folder as the project {shop.name}-other"
        in shop.deploy("--adopt", code=2).stderr
    )
    assert f"{shop.name}-other-db-1 runs the same program" in shop.deploy(code=1).stderr
    assert shop.containers() == []


def test_a_database_that_could_not_start_again_is_not_stopped(shop, elsewhere):
    assert "no container of" in shop.deploy("--adopt").stderr
    started = shop.container("db").attrs["State"]["StartedAt"]
    elsewhere("up", "--detach")

    for words in ["restart", "db"], ["deploy", "--force-recreate"]:
        assert f"{shop.name}-other-db-1 run the same program" in shop.run(*words, code=3).stderr

    state = shop.container("db").attrs["State"]
    assert (state["Running"], state["StartedAt"]) == (True, started)


@pytest.mark.long
def test_a_daemon_waits_for_a_one_off_database_to_end(shop):
    shop.deploy()
    shop.container("db").kill()
    one_off = shop.run("run", "--detach", "db").stdout.strip()

    daemon = Daemon(shop)

    daemon.wait_for_line(f"{one_off} runs the same program")
    shop.engine.containers.get(one_off).remove(force=True)
    daemon.wait_for_events("replica", state="ready")
