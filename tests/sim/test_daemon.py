"""Tests that the daemon replaces what has hung, and nothing else, whatever happens around it."""

import random

import pytest

from readyup.supervisor.events import Failure
from support.simulator.world import World, service

# The default `heartbeat_timeout`, and enough time for a daemon to act on it.
LIMIT, ENOUGH = 15, 60
DB = service("tcp=80", restart="no")


def api(replicas, *steps, **keys):
    return service(*steps, "tcp=80", scale=replicas, **keys)


def watch(world, **services):
    """Deploy the services, and return a daemon that has seen them ready."""
    ann = world.operator()
    ann.write(**services)
    assert ann.run("deploy").code == 0
    daemon = ann.start("daemon")
    world.pass_time(5)
    return daemon


def answer(world, name, *, listening):
    for container in world.containers(name, running=True):
        container.run.ports = {80} if listening else set()
    world.scheduler.note_activity()


def serving(world, name):
    return [it for it in world.containers(name, running=True) if it.run.ports]


def failures(daemon):
    return [it for it in daemon.events if isinstance(it, Failure)]


def suspend(world, daemon, seconds):
    daemon.suspended_until = world.scheduler.time + seconds


def start_slowly(world, seconds):
    """Make every later start take this long, as a recovery from a crash does."""

    def delay(action, container):
        if action == "start":
            container.config["Cmd"].insert(2, f"sleep={seconds}")

    world.machines[0].engine.before_change.append(delay)


@pytest.mark.parametrize("recovers", [True, False])
def test_after_a_miss_and_a_suspension_the_replica_is_probed_again(world, recovers):
    daemon, before = watch(world, api=api(1)), world.containers()
    answer(world, "api", listening=False)
    assert world.pass_time(LIMIT, lambda: getattr(daemon.events[-1], "state", "") == "unready")

    suspend(world, daemon, 600)
    world.pass_time(601)
    answer(world, "api", listening=recovers)
    world.pass_time(ENOUGH)

    assert (world.containers() == before) == recovers
    assert len(serving(world, "api")) == 1


def test_a_replica_that_recovers_between_its_report_and_its_removal_stays(world):
    daemon, before = watch(world, api=api(1)), world.containers()
    files = world.machines[0].folders["deploy"].files
    answer(world, "api", listening=False)
    assert world.pass_time(ENOUGH, lambda: any(name.startswith("report") for name in files))

    suspend(world, daemon, 5)
    answer(world, "api", listening=True)
    world.pass_time(ENOUGH)

    assert serving(world, "api") == before
    assert "is ready again, so it is not replaced" in daemon.output


def test_a_recovery_that_outlasts_the_timeout_gets_there(world):
    daemon = watch(world, db=service("tcp=80"))
    start_slowly(world, 30)

    world.machines[0].engine.end(*world.containers(), 137)

    assert world.pass_time(120, lambda: serving(world, "db"))
    causes = [it.cause.partition(":")[0] for it in failures(daemon) if it.reason == "timeout"]
    assert causes == ["not ready after 5s", "not ready after 10s", "not ready after 20s"]


@pytest.mark.parametrize("reconnects", [True, False])
def test_dependents_stay_while_their_database_is_down_and_get_time_after(world, reconnects):
    daemon = watch(world, db=DB, api=api(3, depends_on=["db"]))
    before = world.containers("api")

    answer(world, "db", listening=False)
    answer(world, "api", listening=False)
    world.pass_time(300)
    answer(world, "db", listening=True)
    world.pass_time(LIMIT - 5)
    assert world.containers("api") == before
    assert daemon.output.count("the service depends on db, which is not ready") == 1

    answer(world, "api", listening=reconnects)
    world.pass_time(ENOUGH)
    assert len(serving(world, "api")) == 3
    assert len({*before} & {*world.containers("api")}) == (3 if reconnects else 0)


@pytest.mark.parametrize("hosts", [0, 2])
def test_hung_replicas_are_replaced_two_of_eight_at_a_time(hosts):
    with World(hosts) as world:
        watch(world, api=api(8, "sleep=2"))
        old, missing = world.containers(), set()

        def is_healed():
            new = serving(world, "api")
            missing.add(8 - len(new) - sum(it.running for it in old))
            return len(new) == 8

        answer(world, "api", listening=False)
        assert world.pass_time(2 * ENOUGH, is_healed)
        assert max(missing) == 2


def test_the_others_stay_while_a_replacement_does_not_get_ready(world):
    daemon, old = watch(world, api=api(3)), world.containers()
    start_slowly(world, 3600)

    answer(world, "api", listening=False)
    world.pass_time(300)

    assert sum(it.running for it in old) == 2
    assert "the replacements in progress must become ready first" in daemon.output


def disturb(world, daemon, rng):
    """Make one thing happen that is no reason to replace a replica of `api` or `agent`."""
    kind = rng.choice(["suspend", "step", "outage", "database", "store"])
    seconds = rng.choice([2, 20, 200])
    world.log(f"disturbance: {kind}, {seconds}s")
    # A miss that is shorter than the limit may come just before it.
    answer(world, "api", listening=rng.random() < 0.3)
    world.pass_time(rng.uniform(0, LIMIT / 2))
    answer(world, "api", listening=kind != "database")
    if kind == "suspend":
        suspend(world, daemon, seconds)
    elif kind == "step":
        world.scheduler.epoch += rng.choice([-1, 1]) * 30 * seconds
    elif kind == "outage":
        for link in [it for it in rng.choice(world.machines).links if it.command is daemon]:
            link.drop(seconds)
    elif kind == "database":
        answer(world, "db", listening=False)
    else:
        for store in world.containers("readyup-store"):
            store.run.ports = set()
    world.pass_time(seconds)
    answer(world, "db", listening=True)
    answer(world, "api", listening=True)
    world.pass_time(10)


@pytest.mark.parametrize("seed", range(24))
def test_no_series_of_disturbances_replaces_a_healthy_replica_or_ends_the_healing(seed):
    rng = random.Random(seed)
    with World(seed % 3, seed) as world:
        agent = service("kit", "ready", ready="status", scale=2)
        daemon = watch(world, db=DB, api=api(2, depends_on=["db"]), agent=agent)
        healthy = world.containers("api") + world.containers("agent")

        for _ in range(4):
            disturb(world, daemon, rng)
        assert all(it.running for it in healthy)
        assert {it.service for it in failures(daemon)} <= {"db", "readyup-store"}

        answer(world, "api", listening=False)
        assert world.pass_time(2 * ENOUGH, lambda: len(serving(world, "api")) == 2)
