"""Tests of the commands that `setup` chooses for a host."""

from dataclasses import replace

import pytest

from readyup.providers.ssh.hosts.software import TOOLS, Software, engine_problem
from readyup.providers.ssh.setup.steps import setup_commands
from readyup.supervisor.errors import ConfigError, UnavailableError

NEW = Software(("debian",), "Debian", "ann", programs=frozenset([*TOOLS, "dnf"]), has_systemd=True)
READY = replace(
    NEW,
    groups=frozenset(["docker"]),
    programs=NEW.programs | {"dockerd"},
    has_socket=True,
    may_use_socket=True,
)
START, JOIN = "systemctl enable --now docker.service", "usermod -aG docker ann"


def commands(software, answers=False):
    return setup_commands("h", software, engine_answers=answers)


@pytest.mark.parametrize(
    ("systems", "package", "repository"),
    [
        ("debian", "docker.io", None),
        ("ubuntu debian", "docker.io", None),
        ("linuxmint ubuntu", "docker.io", None),
        ("amzn fedora", "docker", None),
        ("amzn centos rhel fedora", "docker", None),
        ("fedora", "moby-engine", None),
        ("rhel fedora", "containerd.io", "rhel"),
        ("rocky rhel centos fedora", "containerd.io", "centos"),
        ("ol fedora", "containerd.io", "centos"),
    ],
)
def test_a_new_host_gets_docker_from_the_source_for_its_system(systems, package, repository):
    *before, install, start, join = commands(replace(NEW, systems=tuple(systems.split())))

    assert (install.split()[-1], start, join) == (package, START, JOIN)
    added = [it.split("/")[-2] for it in before if "--add-repo" in it]
    assert added == ([repository] if repository else [])


@pytest.mark.parametrize(
    ("changes", "answers", "expected"),
    [
        ({}, True, []),
        ({"is_disabled_at_boot": True}, True, [START]),
        ({"has_socket": False, "may_use_socket": False}, False, [START]),
        ({"has_systemd": False}, False, ["service docker start"]),
        ({"groups": frozenset(), "may_use_socket": False}, False, [JOIN]),
        ({"groups": frozenset(), "is_root": True}, False, [START]),
        # A rootless engine.
        ({"groups": frozenset(), "is_disabled_at_boot": True}, True, []),
        (
            {"systems": ("rhel",), "programs": READY.programs - {"tar"}},
            True,
            ["dnf install -y tar"],
        ),
        ({"systems": ("alpine",)}, True, []),
    ],
)
def test_a_host_with_docker_gets_only_what_it_lacks(changes, answers, expected):
    assert commands(replace(READY, **changes), answers) == expected


def test_a_user_name_stays_one_argument():
    assert commands(replace(NEW, user="a b;c"))[-1] == "usermod -aG docker 'a b;c'"


def test_an_unknown_system_is_named():
    with pytest.raises(ConfigError, match=r"h runs Alpine\..*install Docker there yourself"):
        commands(replace(NEW, systems=("alpine",), system_name="Alpine"))


def test_a_socket_that_the_docker_group_may_not_use_is_named():
    closed = replace(READY, may_use_socket=False)

    assert "that group has no write access" in engine_problem(closed)
    assert "is not in the docker group" in engine_problem(replace(closed, groups=frozenset()))
    with pytest.raises(UnavailableError, match="that group has no write access"):
        commands(closed)
