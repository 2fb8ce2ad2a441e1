"""Tests the decisions of `readyup run`."""

import shlex

import pytest

from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.data.exclusive_data import runs_own_program
from readyup.supervisor.planner.one_off_runs import (
    Overrides,
    dependencies_to_await,
    dependencies_to_start,
    nearest_host,
)

HEALTHY = {"condition": "service_healthy"}


def service(name, *needs, **settings):
    return Service(name, {"depends_on": dict.fromkeys(needs, HEALTHY)}, ServiceSettings(settings))


def spec_of(*services):
    return Spec("shop", {it.name: it for it in services})


def replica(name, state="running", **facts):
    return Replica(name, f"shop-{name}-1", name, 1, state=state, run="1", **facts)


SHOP = spec_of(
    service("db"), service("migrate", "db", job=True), service("api", "migrate"), service("other")
)


@pytest.mark.parametrize(
    ("replicas", "completed", "expected"),
    [
        ([], [], {"db", "migrate"}),
        ([replica("db")], [], {"migrate"}),
        ([replica("db", "restarting")], ["migrate:1:old"], set()),
        ([replica("db", "exited", exit_code=0)], ["migrate:1:old"], {"db"}),
        ([replica("db"), replica("migrate", "exited", exit_code=0)], [], set()),
        ([replica("db"), replica("migrate", "exited", exit_code=1)], [], {"migrate"}),
    ],
)
def test_only_dependencies_that_neither_run_nor_have_completed_start(replicas, completed, expected):
    state = LedgerState(completed=completed)

    assert dependencies_to_start(SHOP, "api", None, replicas, state) == expected


def test_a_handler_needs_the_store():
    spec = spec_of(service("worker", handler="app:handle"))

    assert dependencies_to_start(spec, "worker", None, [], LedgerState()) == {STORE}
    assert dependencies_to_start(spec, "worker", None, [replica(STORE)], LedgerState()) == set()


@pytest.mark.parametrize(
    ("db", "proven", "expected"),
    [
        (replica("db"), {"db": "1"}, set()),
        (replica("db", health="healthy"), {}, set()),
        (replica("db"), {"db": "an earlier run"}, {"db"}),
        (replica("db", health="unhealthy"), {"db": "1"}, {"db"}),
    ],
)
def test_a_dependency_is_waited_for_unless_its_run_has_been_ready(db, proven, expected):
    assert dependencies_to_await(SHOP, "migrate", [db], proven) == expected


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        (None, "", True),
        (None, "postgres", True),
        (None, "/usr/bin/postgres -c fsync=off", True),
        (None, "-c fsync=off", True),
        (None, "postgres --version", False),
        (None, "psql -h db", False),
        (None, "bash", False),
        (None, "store --port 1", True),
        ("-c work_mem=4MB", "postgres", True),
        ("-c work_mem=4MB", "gosu postgres postgres", True),
        ("-c work_mem=4MB", "sh -c 'cd /; A=1 exec postgres -p 1'", True),
        ("-c work_mem=4MB", "gosu postgres psql postgres", False),
        ("-c work_mem=4MB", "sh -c 'pg_dump -U postgres | gzip'", False),
        ("bash", "bash -c ls", False),
        ("redis-server --appendonly yes", "redis-server", True),
        ("redis-server --appendonly yes", "redis-cli -h db", False),
        ("python manage.py runserver", "python manage.py runserver --noreload", True),
        ("python manage.py runserver", "python manage.py migrate", False),
        ("python -m app", "python -m pytest", False),
        ("python -m app", "python", False),
    ],
)
def test_a_command_counts_as_the_services_own_if_only_its_options_differ(own, given, expected):
    db = Service("db", {"command": own and own.split()})
    running = replica("db", command=("docker-entrypoint.sh", "store"))

    assert runs_own_program(db, Overrides(shlex.split(given)), [running]) is expected


def test_a_run_moves_only_for_a_dependency_that_other_hosts_cannot_reach():
    placement = {"db:1": {"host": "b"}, "other:1": {"host": "b", "door": {}}}
    deployed = Revision("shop", SHOP.services, placement=placement)

    assert nearest_host("a", deployed, ["db"]) == "b"
    assert nearest_host("a", deployed, ["other"]) == "a"
