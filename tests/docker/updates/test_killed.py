"""SIGKILL at each step of a deploy. Whatever command comes next must converge.

A run takes a seeded sample of the steps. KILL_SEED picks another; KILL_STEPS=all takes them all.
"""

import itertools
import json
import os
import random
import signal

import pytest

from support import NEVER, free_port, wait_for
from support.killer import Assassin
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
    """`db` must stop before its successor starts; `api` starts first, under no name."""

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

    def converged(self):
        """Check that exactly one version serves, whole, with nothing left over. Return it."""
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
def assassin(project):
    with Assassin(project) as assassin:
        yield assassin


def chosen(steps, name):
    """One step of each kind."""
    if EVERY_STEP:
        return steps
    generator = random.Random(f"{os.environ.get('KILL_SEED', 1)} {name}")
    kinds = "before", "after", "write"
    return [generator.choice([step for step in steps if step.when == kind]) for kind in kinds]


def kill(assassin, step, cue=""):
    result = assassin.run("deploy", step=step, cue=cue)
    print(step, assassin.requests[-1:])
    assert result.code == -signal.SIGKILL, result


def test_a_killed_first_deploy(project, stack, assassin):
    def take_down():
        project.down("--volumes")
        project.assert_nothing_left()
        # They would hold the project's secrets.
        left = {path.name for path in ledger_folder(project).iterdir()}
        assert {name for name in left if "lock" not in name} == set()

    stack.write(1)
    assassin.run("deploy").expect(0)
    take_down()
    for index, step in enumerate(chosen(assassin.steps, "first")):
        kill(assassin, step)
        if index % 3 < 2:
            project.deploy()
            assert stack.converged() == 1
        take_down()


def test_a_killed_update(project, stack, assassin):
    stack.write(1)
    project.deploy()
    project.container("db").exec_run("touch /data/kept")
    stack.write(2)
    assassin.run("deploy").expect(0)
    serving = 2
    commands = itertools.cycle([["deploy"], ["scale", "api=1"], ["deploy"]])
    for version, step in enumerate(chosen(assassin.steps, "update"), 3):
        stack.write(version)
        kill(assassin, step)
        command = next(commands)
        output = project.run(*command).stderr
        forward = command == ["deploy"] or "Finishing the interrupted deploy" in output
        serving = version if forward else serving
        assert stack.converged() == serving
    assert project.container("db").exec_run("ls /data").output == b"kept\n"


def test_a_killed_undo(project, stack, assassin):
    cue = "Bringing back"
    stack.write(1)
    project.deploy()
    before = ids(project)
    stack.write(2, api=broken)
    assassin.run("deploy", cue=cue).expect(1)
    commands = itertools.cycle([(["rollback", "1"], 0), (["deploy"], 1), (["scale", "api=1"], 0)])
    for step in chosen(assassin.steps, "undo"):
        kill(assassin, step, cue)
        command, code = next(commands)
        project.run(*command, code=code)
        assert (stack.converged(), ids(project)) == (1, before)


def test_a_deploy_killed_while_it_gives_a_replica_its_name(project, stack, assassin):
    """The replica is then on no network, so no probe could ever pass."""
    stack.write(1)
    project.deploy()
    stack.write(2)
    assassin.run("deploy").expect(0)
    last = max(n for n, line in enumerate(assassin.requests, 1) if line.endswith("/disconnect"))

    stack.write(3)
    kill(assassin, next(step for step in assassin.steps if step == ("after", last)))
    project.deploy()

    assert stack.converged() == 3


@pytest.mark.parametrize("command", [["scale", "db=1"], ["rollback"]], ids=["undo", "takeover"])
def test_a_replica_that_was_still_stopping_is_not_taken_for_ready(project, command):
    # It ends at the second SIGTERM, so the first stop is under way for as long as the test needs.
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
