"""Kills a deploy at each of its steps, and tests that the next command recovers the project.

A run tests a seeded sample of the steps. KILL_SEED picks another sample; KILL_STEPS=all tests all.
"""

import itertools
import json
import os
import random
import signal

import pytest

from support import NEVER, free_port, wait_for
from support.killer import CommandKiller
from support.versions import (
    broken,
    ids,
    ledger_folder,
    policy_of,
    runs,
    server,
    version_of,
    versions,
)

EVERY_STEP = os.environ.get("KILL_STEPS") == "all"
pytestmark = pytest.mark.timeout(3600 if EVERY_STEP else 300)


class Stack:
    """A project of two services: `db` is updated stop-first, and `api` start-first.

    The new `api` replica starts without its network alias.
    """

    def __init__(self, project):
        self.project, self.port = project, free_port()

    def write(self, version, api=server):
        project = self.project
        db = server(
            project,
            version,
            volumes=["data:/data"],
            ports=[f"127.0.0.1:{self.port}:8000"],
            container_name=f"{project.name}-db",
            restart="always",
        )
        needs = {"db": {"condition": "service_healthy"}}
        api = api(project, version, depends_on=needs, restart="always")
        project.compose({"volumes": {"data": {}}}, db=db, api=api)

    def check_converged(self):
        """Check that all services run one version, with nothing left over. Return the version."""
        project = self.project
        db, api = project.container("db"), project.container("api")
        version = version_of(db)
        assert versions(project) == [("api", version, "running"), ("db", version, "running")]
        assert (db.name, policy_of(db), policy_of(api)) == (f"{project.name}-db", *["always"] * 2)
        assert json.loads(project.get(self.port))["version"] == version
        assert json.loads(db.exec_run("wget -qO- http://api:8000").output)["version"] == version
        assert (len(project.networks()), len(project.volumes())) == (1, 1)
        assert (
            json.loads((ledger_folder(project) / "ledger.json").read_text())["data"]["intent"]
            is None
        )
        return int(version)


@pytest.fixture
def stack(project):
    return Stack(project)


@pytest.fixture
def killer(project):
    with CommandKiller(project) as killer:
        yield killer


def sample_steps(steps, name):
    """Return one random step of each kind, or every step if KILL_STEPS=all."""
    if EVERY_STEP:
        return steps
    generator = random.Random(f"{os.environ.get('KILL_SEED', 1)} {name}")
    kinds = "before", "after", "write"
    return [generator.choice([step for step in steps if step.when == kind]) for kind in kinds]


def kill_deploy_at(killer, step, count_after=""):
    result = killer.run("deploy", step=step, count_after=count_after)
    print(step, killer.requests[-1:])
    assert result.code == -signal.SIGKILL, result


def test_a_killed_first_deploy_can_be_repeated_or_taken_down(project, stack, killer):
    def take_down():
        project.down("--volumes")
        project.assert_nothing_left()
        # No ledger file may remain, because it would hold the project's secrets.
        left = {path.name for path in ledger_folder(project).iterdir()}
        assert {name for name in left if "lock" not in name} == set()

    stack.write(1)
    killer.run("deploy").expect(0)
    take_down()
    for index, step in enumerate(sample_steps(killer.steps, "first")):
        kill_deploy_at(killer, step)
        if index % 3 < 2:
            project.deploy()
            assert stack.check_converged() == 1
        take_down()


def test_a_killed_update_is_finished_or_undone_by_the_next_command(project, stack, killer):
    stack.write(1)
    project.deploy()
    project.container("db").exec_run("touch /data/kept")
    stack.write(2)
    killer.run("deploy").expect(0)
    serving = 2
    commands = itertools.cycle([["deploy"], ["scale", "api=1"], ["deploy"]])
    for version, step in enumerate(sample_steps(killer.steps, "update"), 3):
        stack.write(version)
        kill_deploy_at(killer, step)
        command = next(commands)
        output = project.run(*command).stderr
        forward = command == ["deploy"] or "Finishing the interrupted deploy" in output
        serving = version if forward else serving
        assert stack.check_converged() == serving
    assert project.container("db").exec_run("ls /data").output == b"kept\n"


def test_a_killed_undo_is_finished_by_the_next_command(project, stack, killer):
    count_after = "Restoring revision"
    stack.write(1)
    project.deploy()
    before = ids(project)
    stack.write(2, api=broken)
    killer.run("deploy", count_after=count_after).expect(1)
    commands = itertools.cycle([(["rollback", "1"], 0), (["deploy"], 1), (["scale", "api=1"], 0)])
    for step in sample_steps(killer.steps, "undo"):
        kill_deploy_at(killer, step, count_after)
        command, code = next(commands)
        project.run(*command, code=code)
        assert (stack.check_converged(), ids(project)) == (1, before)


def test_a_deploy_killed_while_it_adds_a_network_alias_is_recovered(project, stack, killer):
    """The kill leaves the replica on no network, where no probe could ever pass."""
    stack.write(1)
    project.deploy()
    stack.write(2)
    killer.run("deploy").expect(0)
    last = max(n for n, line in enumerate(killer.requests, 1) if line.endswith("/disconnect"))

    stack.write(3)
    kill_deploy_at(killer, next(step for step in killer.steps if step == ("after", last)))
    project.deploy()

    assert stack.check_converged() == 3


@pytest.mark.parametrize("command", [["scale", "db=1"], ["rollback"]], ids=["undo", "takeover"])
def test_a_replica_that_was_still_stopping_is_not_mistaken_for_ready(project, command):
    # It exits at the second SIGTERM, so the first stop lasts as long as the test needs.
    script = "trap 'trap exit TERM; echo stopping' TERM; echo up; while :; do sleep 0.1; done"
    keys = {"restart": "always", "stop_grace_period": NEVER, "volumes": ["/data"]}
    project.compose(db=project.shell(script, ready={"log": "up"}, **keys))
    project.deploy()
    old, before = project.container("db"), runs(project)
    project.compose(db=project.shell("sleep 1h", **keys))
    update = project.start("deploy")
    wait_for(lambda: b"stopping" in old.logs(), 60)
    update.kill()

    project.run(*command)

    assert runs(project) != before
    db = project.container("db")
    assert (db.id, db.status, policy_of(db)) == (old.id, "running", "always")
