"""The updates of `watch` beside other commands. The simulator has no files to edit."""

from unittest import mock

import pytest

from readyup.supervisor.operations.deploy.requests import FromFile
from readyup.supervisor.operations.watching.newer_edits import NewerEdits
from readyup.supervisor.operations.watching.updates import Updater
from readyup.supervisor.planner.watching.watch import Update
from support.simulator.backends import MemoryProject
from support.simulator.world import service


class Watch:
    """Makes a watch's update for each new version of the file, as one simulated command each."""

    def __init__(self, operator):
        self._operator, self._is_first, self._was_deployed = operator, True, False

    def edit(self, *api_steps, **api_keys):
        self._operator.write(api=service(*api_steps, **api_keys), db=service("tcp=80"))
        with mock.patch.object(
            MemoryProject, "deploy", lambda project, spec, **_: self._update(project, spec)
        ):
            return self._operator.run("deploy", "--keep-failed")

    def _update(self, project, spec):
        edits = NewerEdits(None, None, project.cancel)
        updater = Updater(project.backend, project.context, FromFile, edits)
        updater.was_deployed = self._was_deployed
        verdict = updater.run(
            spec, Update(is_whole=True), partial=False, is_first=self._is_first, yields=False
        )
        self._is_first, self._was_deployed = False, updater.was_deployed
        return verdict


def running(world):
    return sorted(it.service for it in world.containers(running=True))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["stop"], []),
        (["stop", "db"], ["api"]),
        (["start"], ["api", "db"]),
        (["restart", "db"], ["api", "db"]),
        (["scale", "db=2"], ["api", "db", "db"]),
    ],
)
def test_a_command_that_needs_no_file_first_undoes_a_broken_edit(world, ann, words, expected):
    watch = Watch(ann)
    watch.edit("tcp=80")
    [api] = world.containers("api")
    assert watch.edit("exit=1").code == 1
    broken = world.containers("api")
    assert (ann.run(words[0], "x=1").code, world.containers("api")) == (2, broken)

    command = ann.run(*words)

    assert command.code == 0, command.output
    assert (running(world), world.containers("api")) == (expected, [api])
    assert world.ledger()["intent"] is None


def test_a_failed_deploy_that_the_user_has_kept_is_not_undone(ann):
    Watch(ann).edit("tcp=80")
    ann.write(api=service("exit=1"))
    ann.run("deploy", "--keep-failed")

    for words in ["stop"], ["restart", "api"]:
        assert "was kept; run `readyup deploy`" in ann.run(*words).error


@pytest.mark.parametrize("first", ["tcp=80", "exit=1"])
def test_no_edit_deploys_a_project_that_was_taken_down(world, ann, first):
    watch = Watch(ann)
    watch.edit(first)
    ann.run("down")

    assert "was taken down" in watch.edit("sleep=1", "tcp=80").error
    assert world.containers() == []

    ann.run("deploy")
    assert watch.edit("sleep=2", "tcp=80").code == 0


def test_an_edit_does_not_warn_that_it_interrupts_a_port(ann):
    watch = Watch(ann)
    watch.edit("tcp=80", ports=["8080:80"])

    edit = watch.edit("print=2", "tcp=80", ports=["8080:80"])
    ann.write(api=service("print=3", "tcp=80", ports=["8080:80"]))

    assert (edit.code, "interrupts" in edit.output) == (0, False)
    assert "This interrupts port 8080" in ann.run("deploy").output


@pytest.mark.parametrize(("seconds", "notes"), [(5, 0), (30, 1)])
def test_a_slow_start_is_explained_once_before_its_timeout(ann, seconds, notes):
    keys = {"settings": {"timeout": 60}, "deploy": {"replicas": 2}}

    edit = Watch(ann).edit(f"sleep={seconds}", "tcp=80", **keys)

    assert (edit.code, edit.output.count("is not ready yet: tcp 80")) == (0, notes)
