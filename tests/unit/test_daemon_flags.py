"""Tests the defaults that the `daemon` command repeats from the planner."""

import inspect

from readyup.cli.commands.daemon import daemon
from readyup.project import duration
from readyup.supervisor.planner.healing.backoff import Backoff


def test_the_flags_have_the_same_defaults_as_the_planner():
    flags = inspect.signature(daemon).parameters
    cap, stable = (duration(it, flags[it].default) for it in ("max_backoff", "stable_after"))

    assert Backoff(cap=cap, stable=stable) == Backoff()
