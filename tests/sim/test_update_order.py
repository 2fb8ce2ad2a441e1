"""Tests the order of an update's steps, and the addresses that its replicas get."""

import os
import random
from functools import partial

import pytest

from support.simulator.faults import Fault
from support.simulator.world import World, plain, service

HEALTHY = {"condition": "service_healthy"}
STALE = "may have cached the old address"


def version(number, *steps, make=plain, **keys):
    return make(*steps or ["tcp=80"], environment={"V": str(number)}, **keys)


def rolling(**update_config):
    return {"deploy": {"update_config": update_config}}


def steps_of(world, name):
    """Return a list that is filled with the starts and stops of a service, with their versions."""
    steps = []

    def record(action, it):
        if action in ("start", "stop") and it.service == name:
            steps.append(f"{action} {it.variable('V')}")

    for machine in world.machines:
        machine.engine.before_change.append(record)
    return steps


def addresses(world):
    running = world.containers(running=True)
    return {(it.service, it.labels["readyup.slot"]): it.addresses for it in running}


def only(world, name):
    [container] = world.containers(name, running=True)
    return container


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["stop 1", "stop 1", "start 2", "start 2"]),
        (rolling(parallelism=1), ["stop 1", "start 2", "stop 1", "start 2"]),
        (rolling(order="start-first"), ["start 2", "start 2", "stop 1", "stop 1"]),
        ({"make": service}, ["start 2", "start 2", "stop 1", "stop 1"]),
    ],
    ids=["plain", "parallelism", "start-first", "own probe"],
)
def test_old_and_new_overlap_only_where_the_file_asks(world, ann, keys, expected):
    ann.write(api=version(1, scale=2, **keys))
    ann.run("deploy")
    steps = steps_of(world, "api")

    ann.write(api=version(2, scale=2, **keys))

    assert ann.run("deploy").code == 0
    assert steps == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["stop 1", "start 2", "stop 1", "start 2"]),
        (rolling(parallelism=0), ["stop 1", "stop 1", "start 2", "start 2"]),
    ],
)
def test_a_fixed_port_is_updated_one_host_at_a_time(two_hosts, keys, expected):
    ann = two_hosts.operator()
    ann.write(api=version(1, scale=2, ports=["8080:80"], **keys))
    ann.run("deploy")
    steps = steps_of(two_hosts, "api")

    ann.write(api=version(2, scale=2, ports=["8080:80"], **keys))

    assert ann.run("deploy").code == 0
    assert steps == expected


def behind_a_proxy(number, *steps):
    """Two upstreams, with a job that ends late and so leaves a free address below theirs."""
    return {
        "first": service("sleep=1", "exit=0", job=True),
        "db": plain("sleep=0.2", "tcp=80"),
        "api": version(number, *steps, scale=2, depends_on={"db": HEALTHY}),
        "web": version(number, depends_on={"db": HEALTHY}),
        "proxy": plain("tcp=80", depends_on={"api": HEALTHY, "web": HEALTHY}),
    }


def test_replicas_keep_their_addresses_through_updates_undos_and_restarts(world, ann):
    ann.write(**behind_a_proxy(1))
    ann.run("deploy")
    before = addresses(world)
    new = {"new": plain("tcp=80"), "once": service("exit=0", job=True)}

    for services, words, code in (
        (behind_a_proxy(2), ["deploy"], 0),
        (behind_a_proxy(3, "import=faiss") | new, ["deploy"], 1),
        (behind_a_proxy(2), ["restart", "api", "web"], 0),
        (behind_a_proxy(2), ["rollback"], 0),
        (behind_a_proxy(4) | new, ["deploy"], 0),
    ):
        ann.write(**services)
        command = ann.run(*words)

        assert command.code == code
        assert addresses(world).items() >= before.items()
        assert STALE not in command.output
        assert list(world.machines[0].engine.containers.values()) == world.containers()


@pytest.mark.parametrize("change", range(3, 26, 2))
def test_a_killed_update_is_completed_on_the_old_addresses(one_host, change):
    ann = one_host.operator()
    ann.write(**behind_a_proxy(1))
    ann.run("deploy")
    before = addresses(one_host)
    ann.write(**behind_a_proxy(2))
    assert ann.run("deploy", faults=[Fault("killed after", "change", change)]).code is None

    assert ann.run("deploy", "--lock-wait").code == 0
    assert addresses(one_host) == before
    assert ann.run("down").code == 0
    assert one_host.machines[0].engine.containers == {}


def test_a_client_is_warned_when_an_address_does_change(ann):
    client = plain("tcp=80", depends_on=["api"])
    ann.write(api=version(1, make=service), client=client)
    ann.run("deploy")

    ann.write(api=version(2, make=service), client=client)

    assert f"client kept running and {STALE} of api" in ann.run("deploy").output


@pytest.mark.parametrize("condition", ["service_started", "service_healthy"])
def test_a_new_dependent_and_a_job_reach_only_the_new_replicas(world, ann, condition):
    def write(number):
        needs = {"api": {"condition": condition}}
        ann.write(
            api=version(number, make=service, scale=2),
            proxy=version(number, "sleep=0.1", "connect=api", "tcp=80", depends_on=needs),
            smoke=service("sleep=0.1", "connect=api", "exit=0", job=True, depends_on=needs),
        )

    write(1)
    ann.run("deploy")
    write(2)

    assert ann.run("deploy").code == 0
    reached = sorted(f"reached 2 at {it.addresses[0]}" for it in world.containers("api"))
    assert [sorted(it.log) for it in world.containers() if it.service != "api"] == [reached] * 2


def test_a_dependent_moves_before_the_old_replica_stops_and_moves_back_in_an_undo(world, ann):
    def write(number, **more):
        follows = {"api": {**HEALTHY, "restart": True}}
        proxy = plain("connect=api", "tcp=80", depends_on=follows)
        ann.write(api=version(number, make=service), proxy=proxy, **more)

    write(1)
    ann.run("deploy")
    old = only(world, "api")
    run, at = old.run, old.addresses

    write(2, last=plain("import=faiss", depends_on={"proxy": HEALTHY}))
    assert ann.run("deploy").code == 1

    assert [line.split()[1] for line in only(world, "proxy").log] == ["1", "2", "1"]
    assert (old.run, old.addresses) == (run, at)
    assert world.machines[0].engine.resolve("api") == [old]


def test_an_undo_with_no_ledger_gives_the_old_replica_its_name_back(world, ann):
    ann.write(api=version(1, make=service))
    ann.run("deploy")
    old = only(world, "api")
    world.lose_ledger()
    ann.write(api=version(2, make=service), last=plain("import=faiss", depends_on=["api"]))

    assert ann.run("deploy").code == 1
    assert world.machines[0].engine.resolve("api") == [old]


@pytest.mark.parametrize(
    ("step", "make", "is_named"),
    [("raise=locked", service, True), ("import=faiss", service, False), ("raise=no", plain, False)],
)
def test_the_hint_names_stop_first_if_overlap_could_explain_the_failure(ann, step, make, is_named):
    ann.write(bot=version(1, make=make))
    ann.run("deploy")
    ann.write(bot=version(2, step, make=make))

    [failure] = ann.run("deploy").result.failures

    assert ("order: stop-first" in failure.hint) == is_named


@pytest.mark.parametrize("make", [plain, service])
def test_a_crash_within_monitor_undoes_the_update_before_the_next_batch(world, ann, make):
    keys = {"make": make, "scale": 2, "restart": "always", **rolling(monitor="20s", parallelism=1)}
    began = world.scheduler.time
    ann.write(api=version(1, **keys))
    ann.run("deploy")
    assert world.scheduler.time - began < 20
    steps = steps_of(world, "api")

    ann.write(api=version(2, "tcp=80", "sleep=15", "connect=absent", **keys))
    assert ann.run("deploy").code == 1
    assert steps.count("start 2") == 1
    assert [it.variable("V") for it in world.containers(running=True)] == ["1", "1"]

    began = world.scheduler.time
    ann.write(api=version(3, **keys))
    assert ann.run("deploy").code == 0
    assert 40 <= world.scheduler.time - began < 50


def test_force_recreate_replaces_the_named_services_or_all_but_the_store(world, ann):
    worker = service("kit", "ready", ready="status")
    ann.write(db=plain("tcp=80"), api=plain("tcp=80", depends_on=["db"]), worker=worker)
    ann.run("deploy")

    for names, expected in ((["api"], {"api"}), ([], {"api", "db", "worker"})):
        before = world.containers()
        assert ann.run("deploy", "--force-recreate", *names).code == 0
        assert {it.service for it in world.containers() if it not in before} == expected
        assert len(world.containers()) == len(before)

    assert "nothing to change" in ann.run("deploy").output


def random_services(rng):
    """Return, by name, a function that takes a version and the steps, and makes that service."""
    makers = {}
    for name in "abcdef"[: rng.randint(3, 6)]:
        needs = {it: rng.choice([{}, HEALTHY]) for it in makers if rng.random() < 0.5}
        keys = {"depends_on": {it: {"condition": "service_started", **needs[it]} for it in needs}}
        if rng.random() < 0.25:
            makers[name] = partial(version, make=service, **keys)
        else:
            makers[name] = partial(version, scale=rng.randint(1, 2), **keys)
    return makers


@pytest.mark.parametrize("seed", range(int(os.environ.get("UPDATE_SEEDS", 40))))
def test_random_updates_keep_addresses_and_give_each_name_one_version(seed):
    """`Promises` makes those checks, at every start and after every command."""
    rng = random.Random(seed)
    makers = random_services(rng)
    versions = dict.fromkeys(makers, 0)
    with World(seed=seed) as world:
        ann = world.operator()
        for number in range(4):
            versions |= {name: number for name in makers if rng.random() < 0.6}
            broken = rng.choice([*makers, *[None] * 12]) if number else None
            services = {"job": service(f"sleep={rng.random()}", "exit=0", job=True)}
            for name, make in makers.items():
                services[name] = make(
                    versions[name], "import=faiss" if name == broken else "tcp=80"
                )
                if "ready" not in services[name]["x-readyup"]:
                    services[name]["environment"]["ONE_VERSION"] = "1"
            ann.write(**services)

            assert ann.run("deploy").code == (1 if broken else 0)


@pytest.mark.parametrize("healer", ["deploy", "daemon"])
def test_dead_replicas_get_their_addresses_back(world, ann, healer):
    ann.write(**behind_a_proxy(1))
    ann.run("deploy")
    before = addresses(world)
    world.promises.note_outside_change()
    for container in (*world.containers("api"), *world.containers("web")):
        world.machines[0].engine.end(container, 137)

    ann.start(healer)
    world.pass_time(20)

    assert addresses(world) == before


def test_an_address_is_corrected_if_a_lower_one_became_free_during_the_start(world, ann):
    ann.write(**behind_a_proxy(1))
    ann.run("deploy")
    engine, db, before = world.machines[0].engine, only(world, "db"), addresses(world)
    world.promises.note_outside_change()
    engine.before_change.append(
        lambda action, it: action == "start" and db.running and engine.end(db, 1)
    )

    ann.write(**behind_a_proxy(1) | {"web": behind_a_proxy(2)["web"]})

    assert ann.run("deploy").code == 0
    assert addresses(world) == before


def test_a_service_keeps_its_address_for_a_proxy_that_it_depends_on(world, ann):
    for number in (1, 2):
        before = addresses(world)
        first = service("sleep=1", "exit=0", job=True)
        ann.write(first=first, proxy=plain("tcp=80"), api=version(number, depends_on=["proxy"]))
        ann.run("deploy")

    assert addresses(world) == before


def test_a_proxy_with_no_depends_on_is_warned_of_a_start_first_update_in_advance(ann):
    proxy = plain("tcp=80", ports=["8080:80"])
    ann.write(api=version(1, make=service), proxy=proxy, db=plain("tcp=80"))
    ann.run("deploy")
    ann.write(api=version(2, make=service), proxy=proxy, db=plain("tcp=80"))

    [change] = (it for it in ann.run("plan").result if it.action == "replace")
    output = ann.run("deploy").output

    assert "a new address, and proxy may have cached" in change.reasons[-1]
    assert f"proxy kept running and {STALE} of api" in output
    assert "`order: stop-first` would let api keep its address" in output


def test_a_plan_shows_where_long_values_differ(ann):
    for number in (1, 2):
        ann.write(api=version("x" * 200 + str(number)))
        [change] = ann.run("plan").result
        ann.run("deploy")

    assert change.reasons == [f'environment.V: …{"x" * 20}1" -> …{"x" * 20}2"']


def test_an_undo_with_no_ledger_keeps_the_addresses(world, ann):
    ann.write(**behind_a_proxy(1))
    ann.run("deploy")
    before = addresses(world)
    world.lose_ledger()
    ann.write(**behind_a_proxy(2, "import=faiss"))

    assert ann.run("deploy").code == 1
    assert addresses(world) == before
