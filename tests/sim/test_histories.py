"""Random histories of commands and faults. `python -m bench simulating` runs many more."""

import os
import subprocess
import sys

import pytest

from readyup.supervisor.operations import prune
from readyup.supervisor.operations.checks import ownership
from readyup.supervisor.operations.deploy import requests
from readyup.supervisor.planner.cleanup import resource_cleanup
from readyup.supervisor.planner.data import data_warnings, ledger_view
from readyup.supervisor.planner.deploy import resuming
from readyup.supervisor.util.workers import Workers
from support.simulator.history import run_history
from support.simulator.promises import BrokenPromise
from support.simulator.scheduler import Process
from support.simulator.world import World
from support.standins import ROOT

BATCH = 25


@pytest.mark.parametrize("first", range(0, 1000, BATCH))
def test_no_history_breaks_a_promise(first):
    histories = [run_history(seed) for seed in range(first, first + BATCH)]

    assert any(it.suffered for history in histories for it in history.world.commands)


def test_a_host_that_comes_back_during_forget_keeps_another_ledgers_service():
    [forget] = (it for it in run_history(9102).world.commands if it.verb == "forget")

    assert (forget.code, forget.result.teardown.removed["container"]) == (0, 2)


def test_with_a_stale_ledger_the_advice_for_a_stopped_dependency_can_be_followed():
    commands = run_history(9591).world.commands
    [advice] = (it for it in commands if "Run `readyup deploy api2` first" in it.error)

    assert commands[commands.index(advice) + 1].code == 0


@pytest.mark.slow
@pytest.mark.long
def test_a_seed_replays_the_same_history_in_any_process():
    script = (
        "import re; from support.simulator.history import run_history\n"
        "for seed in range(40): print(re.sub(r'pid \\d+', '', str(run_history(seed).world.trace)))"
    )

    def replay(hash_seed):
        env = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT / "tests")}
        return subprocess.check_output([sys.executable, "-c", script], env=env).splitlines()

    assert replay("1") == replay("2")


def test_an_exception_in_a_background_thread_fails_the_run():
    def fail():
        raise ValueError("a bug")

    with World() as world:
        world.scheduler.start(Process(), Workers("test").spawn, "thread", fail)

        with pytest.raises(BrokenPromise, match=r"a thread crashed: .*ValueError: a bug"):
            world.pass_time(1)


def deleting_on_down(monkeypatch):
    real = resource_cleanup.after_down
    monkeypatch.setattr(
        resource_cleanup, "after_down", lambda found, **_: real(found, volumes=True)
    )


def deleting_on_undo(monkeypatch):
    real = resource_cleanup.after_undo
    monkeypatch.setattr(
        resource_cleanup,
        "after_undo",
        lambda *facts, delete_volumes: real(*facts, delete_volumes=True),
    )


def trusting_any_ledger(monkeypatch):
    monkeypatch.setattr(ledger_view.LedgerView, "knows", lambda self, replica: True)


def trusting_any_target(monkeypatch):
    monkeypatch.setattr(ownership, "_shares_target", lambda *facts: True)


def forgetting_earlier_revisions(monkeypatch):
    real = prune.kept_entries
    monkeypatch.setattr(prune, "kept_entries", lambda state: real(state)[-1:])


def moving_data_silently(monkeypatch):
    monkeypatch.setattr(data_warnings.StorageCheck, "warnings", lambda self, scope: {})


def starting_stopped_services(monkeypatch):
    monkeypatch.setattr(resuming, "without_services", lambda request, names: request)
    monkeypatch.setattr(requests, "spare_stopped", lambda spec, *facts, **more: spec)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("disable_rule", "message"),
    [
        (deleting_on_down, "down.* deleted"),
        pytest.param(
            deleting_on_undo, "deleted .*(held data|no first deploy)", marks=pytest.mark.long
        ),
        (trusting_any_ledger, "which its ledger never knew"),
        pytest.param(trusting_any_target, "which is of the target", marks=pytest.mark.long),
        (forgetting_earlier_revisions, "removed an image of revision"),
        (moving_data_silently, "with no warning"),
        (starting_stopped_services, "which is stopped"),
    ],
)
def test_a_disabled_rule_is_detected_and_the_seed_is_named(monkeypatch, disable_rule, message):
    disable_rule(monkeypatch)

    with pytest.raises(BrokenPromise, match=rf"Seed (\d+): .*{message}.*\n.*history \1"):
        list(map(run_history, range(1000)))
