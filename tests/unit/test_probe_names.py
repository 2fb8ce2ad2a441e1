"""Tests the names under which probes appear in tables, messages and JSON."""

import pytest

from readyup.supervisor.probes.registry import KINDS

# By kind: the arguments, and the name.
NAMES = {
    "a2a": ({"port": 80}, "a2a 80"),
    "agentcore": ({"port": 80}, "agentcore 80"),
    "exec": ({"command": ["true"]}, "exec"),
    "healthcheck": ({}, "healthcheck"),
    "http": ({"port": 80}, "http 80 /"),
    "langgraph": ({"port": 80}, "langgraph 80"),
    "log": ({"pattern": "up"}, "log"),
    "mcp": ({"port": 80}, "mcp 80"),
    "running": ({}, "running, unverified"),
    "status": ({}, "status"),
    "store": ({}, "ping"),
    "tcp": ({"port": 80}, "tcp 80"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_probe_has_its_released_name(kind):
    arguments, name = NAMES[kind]

    assert str(KINDS[kind](**arguments)) == name
