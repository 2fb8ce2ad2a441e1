"""Tests that a port probe waits for the program to accept, on each route to a container."""

import pytest

from support.port_servers import SERVERS, assert_ready_only_after_accepting


def test_a_server_of_any_kind_is_ready_once_it_accepts_and_not_before(project, route):
    assert_ready_only_after_accepting(project, SERVERS)


@pytest.mark.long
def test_the_same_holds_for_a_port_that_this_machine_cannot_reach(project):
    assert_ready_only_after_accepting(
        project,
        ["silent", "keeps", "defers"],
        top_level={"networks": {"default": {"internal": True}}},
        env={"READYUP_PROBE_ROUTE": "published"},
    )
