"""Tests of `daemon --install` on a local engine, which is a private one so that it can reboot."""

import socket
import sys
from contextlib import closing

import pytest

from readyup.supervisor.state import lock
from readyup.supervisor.state.storage import LocalStorage
from support import NEVER, wait_for
from support.standins import PYTHON_IMAGE, ROOT
from support.versions import ids, ledger_folder, runs, server, started, versions


@pytest.fixture
def project(project, private_engine):
    private_engine.load(PYTHON_IMAGE)
    project.use(private_engine)
    return project


def run_as(project, version, *words):
    program = ROOT / "tests/support/other_release.py"
    return project.spawn(sys.executable, program, version, *words).wait().expect(0)


def daemon_images(project):
    return [tag for it in project.engine.images.list("readyup-daemon") for tag in it.tags]


def test_it_heals_and_a_deploy_upgrades_it_and_down_removes_it(project):
    project.compose(api=server(project, 1))
    assert "readyup deploy" in project.run("daemon", "--install", code=2).stderr
    assert "--install" not in project.deploy().stderr
    run_as(project, "0.0.1-old", "daemon", "--install", "--max-backoff", "1m5s")
    [old], [old_image], before = project.daemons(), daemon_images(project), runs(project)

    assert "Replaced the daemon" in project.deploy().stderr

    [new] = project.daemons()
    assert new.id != old.id
    assert "--max-backoff=65s" in new.attrs["Config"]["Cmd"]
    assert old_image not in daemon_images(project)
    assert runs(project) == before
    assert "daemon" not in project.deploy().stderr
    assert project.daemons() == [new]

    broken = project.container("api")
    broken.kill()
    wait_for(lambda: ids(project) - {broken.id}, 60, "a replacement")
    assert broken.name in project.run("logs", "readyup-daemon").stdout

    new.stop()
    assert "The daemon has exited" in project.start("status").wait().stdout

    assert "Removed the daemon" in project.down().stderr
    project.assert_nothing_left()


@pytest.mark.long
def test_an_older_operator_leaves_a_later_daemon_alone(project):
    project.compose(api=server(project, 1))
    project.deploy()
    run_as(project, "99.0.0-later", "daemon", "--install")
    later = project.daemons()

    project.compose(api=server(project, 2))
    project.deploy()
    project.run("rollback")

    assert project.daemons() == later
    [shown] = project.run("daemon", "--install", "--stable-after", "5s", "--json").json()["daemons"]
    assert (shown["version"], shown["is_current"]) == ("99.0.0-later", False)
    assert "--stable-after=5s" in shown["flags"]


@pytest.mark.long
def test_a_daemon_that_fails_gives_way_to_the_one_before_and_blocks_no_deploy(
    project, private_engine
):
    project.compose(api=server(project, 1))
    project.deploy()
    with closing(private_engine.call(socket.create_server, ("127.0.0.1", 9464))):
        assert "9464" in project.run("daemon", "--install", "--listen", "9464", code=1).stderr
        assert project.daemons() == []
        assert project.status()["daemons"] == []

        run_as(project, "0.0.1-old", "daemon", "--install")
        [old] = project.daemons()
        refusal = project.run("daemon", "--install", "--listen", "9464", code=1).stderr
    assert "The previous daemon keeps running" in refusal
    assert [(it.id, it.status) for it in project.daemons()] == [(old.id, "running")]

    project.compose(api=server(project, 2))
    no_base = {"READYUP_DAEMON_BASE_IMAGE": project.image("ENV PATH=/nowhere")}
    assert "warning: The daemon could not be updated" in project.deploy(env=no_base).stderr
    assert versions(project) == [("api", "2", "running")]
    assert [(it.id, it.status) for it in project.daemons()] == [(old.id, "running")]


@pytest.mark.long
def test_it_undoes_a_killed_deploy_survives_a_reboot_and_is_adopted_without_a_ledger(
    project, private_engine
):
    project.compose(api=server(project, 1))
    project.deploy()
    by_hand = project.start("daemon")
    by_hand.wait_for_line("Watching")
    project.run("daemon", "--install")
    by_hand.wait_for_line("Standing by: readyup daemon --install")
    by_hand.kill()

    project.compose(api=server(project, 2, "gate=never", timeout=NEVER))
    deploy = project.start("deploy")
    started(project, "api", 2)
    deploy.kill()
    wait_for(lambda: versions(project) == [("api", "1", "running")], 60, "the undo")

    private_engine.kill()
    private_engine.start()
    wait_for(lambda: project.start("status").wait().code == 0, 90, "a new replica")

    daemons = project.daemons()
    (ledger_folder(project) / "ledger.json").unlink()
    project.compose(api=server(project, 3))
    project.deploy()
    assert project.daemons() == daemons
    assert project.status()["notes"] == []

    assert "Daemon: removed" in project.run("daemon", "--uninstall").stdout
    project.deploy()
    assert project.daemons() == []
    assert "has no installed daemon" in project.run("logs", "readyup-daemon", code=2).stderr


@pytest.mark.long
def test_it_names_a_daemon_of_an_earlier_release_and_its_removal_warns_of_schedules(project):
    project.compose(backup=project.shell("true", schedule="0 3 * * *"))
    project.deploy()
    held = LocalStorage(ledger_folder(project)).lock(lock.DAEMON)
    assert held.take(lock.holder_description("daemon"))

    assert "earlier release" in project.run("daemon", "--install", code=2).stderr
    assert project.daemons() == []

    held.release()
    project.run("daemon", "--install")
    assert "backup will not run on schedule" in project.run("daemon", "--uninstall").stderr
