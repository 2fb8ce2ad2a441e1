"""Tests that a project that works under the real Compose is in the same state under readyup."""

import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support import wait_for

from . import program
from .files import render
from .generator import generate
from .seeds import FIXED_SEEDS, chosen_seeds
from .state import read_state, working_state

SETTLE_SECONDS = 30
"""How long Compose's containers get after `up`, which waits for neither starts nor restarts."""


def compose_up(project, compose_binary, services):
    """Return Compose's result, and the state once it works or the time is up."""
    result = project.spawn(compose_binary, "up", "--detach", "--remove-orphans").wait()
    state = None

    def works():
        nonlocal state
        state = read_state(project, services)
        return state == working_state(services)

    with suppress(AssertionError):
        wait_for(works, SETTLE_SECONDS)
    return result, state


def readyup_deploy(project, services):
    """Return readyup's result, and the state at the moment that it returns."""
    result = project.start("deploy", "--timeout", "60s").wait()
    return result, read_state(project, services)


def describe_files(step, files):
    return "".join(f"\n--- {step}: {path}\n{content}" for path, content in files.items())


def describe_outcome(title, result, state):
    lines = (f"  {name}: {json.dumps(it)}\n" for name in sorted(state) for it in state[name])
    return f"\n--- {title}\n{result}\n[state]\n{''.join(lines)}"


@pytest.mark.parametrize("seed", chosen_seeds())
def test_a_deploy_and_an_update_end_as_under_compose(seed, new_project, compose_binary):
    case = generate(seed)
    theirs, ours = new_project(), new_project()
    for project in (theirs, ours):
        shutil.copy(program.__file__, project.dir)
    report = ""

    for step, services in (("first deploy", case.before), (f"update ({case.kind})", case.after)):
        files = render(services)
        for path, content in files.items():
            theirs.write(path, content)
            ours.write(path, content)
        with ThreadPoolExecutor() as pool:
            composing = pool.submit(compose_up, theirs, compose_binary, services)
            result, state = readyup_deploy(ours, services)
        their_result, their_state = composing.result()

        where = f"Seed {seed}, {step}"
        report += describe_files(step, files)
        report += describe_outcome(f"{step}: Compose", their_result, their_state)
        report += describe_outcome(f"{step}: readyup", result, state)
        if their_state != working_state(services):
            if seed in FIXED_SEEDS:
                pytest.fail(f"{where}: does not work under Compose.\n{report}", pytrace=False)
            print(report)
            warnings.warn(f"{where}: not compared, as it fails under Compose.", stacklevel=1)
            return
        if result.code != 0:
            pytest.fail(f"{where}: readyup exited {result.code}.\n{report}", pytrace=False)
        if state != their_state:
            pytest.fail(f"{where}: the states differ.\n{report}", pytrace=False)
