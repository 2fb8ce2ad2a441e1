"""Tests which exits a deploy retries under a restart policy, and for how long."""

import pytest

from support.simulator.world import plain, service

ALWAYS = {"restart": "always"}
TIMEOUT = 60


def patient(entry):
    return entry | {"x-readyup": entry["x-readyup"] | {"timeout": TIMEOUT}}


def deploy(world, ann, **services):
    """Deploy, and return the command, how long it took, and how often it started `app`."""
    ann.write(**{name: patient(it) for name, it in services.items()})
    began, starts = world.scheduler.time, []
    world.machines[0].engine.before_change.append(
        lambda action, it: action == "start" and starts.append(it.service)
    )
    command = ann.run("deploy")
    return command, world.scheduler.time - began, starts.count("app")


SLOW = plain("sleep=20", "tcp=80")
SLOW_WITH_NO_PROBE = plain("sleep=20", "tcp=80", expose=[])


@pytest.mark.parametrize("db", [SLOW, SLOW_WITH_NO_PROBE], ids=["probed", "unverified"])
@pytest.mark.parametrize("step", ["connect=db", "need=db"], ids=["refused", "unknown cause"])
@pytest.mark.parametrize("keys", [{}, {"depends_on": ["db"]}], ids=["alone", "depends_on"])
def test_a_service_is_restarted_until_its_database_is_up(world, ann, db, step, keys):
    command, seconds, starts = deploy(
        world, ann, db=db, app=plain(step, "tcp=80", **ALWAYS, **keys)
    )

    assert command.code == 0
    assert command.output.count("app has exited") == 1
    assert 20 < seconds < 29
    assert 2 <= starts < 12


def test_a_chain_of_such_services_comes_up(world, ann):
    command, _, _ = deploy(
        world,
        ann,
        db=SLOW,
        api=plain("connect=db", "sleep=15", "tcp=80", **ALWAYS),
        app=plain("need=api", "tcp=80", **ALWAYS),
    )

    assert command.code == 0


def test_a_job_is_restarted_under_on_failure(world, ann):
    app = service("connect=db", "exit=0", job=True, restart="on-failure")

    assert deploy(world, ann, db=SLOW, app=app)[0].code == 0
    assert world.containers("app")[0].policy == "no"


@pytest.mark.parametrize(
    "services",
    [
        {"db": SLOW, "app": plain("import=faiss", **ALWAYS)},
        {"db": SLOW, "app": plain("exit=127", **ALWAYS)},
        {"db": SLOW, "app": plain("connect=db")},
        {"app": plain("raise=bad", **ALWAYS)},
        {"app": plain("raise=bad", **ALWAYS), "web": SLOW | {"depends_on": ["app"]}},
        {
            "db": plain("tcp=80"),
            "app": plain(
                "raise=bad", depends_on={"db": {"condition": "service_healthy"}}, **ALWAYS
            ),
        },
    ],
    ids=["import", "command", "no policy", "alone", "only a dependent starts", "all else is ready"],
)
def test_an_exit_that_waiting_cannot_heal_fails_at_once(world, ann, services):
    command, seconds, starts = deploy(world, ann, **services)

    assert [it.service for it in command.result.failures] == ["app"]
    assert (starts, seconds < 2) == (1, True)


def test_a_proxy_that_exits_for_lack_of_a_broken_service_does_not_prolong_the_wait(world, ann):
    app, proxy = plain("raise=bad", **ALWAYS), plain("connect=app", "tcp=80", **ALWAYS)

    command, seconds, _ = deploy(world, ann, app=app, proxy=proxy)

    assert [it.service for it in command.result.failures] == ["app"]
    assert seconds < 2


def test_a_name_that_never_resolves_fails_at_the_timeout(world, ann):
    command, seconds, starts = deploy(world, ann, app=plain("connect=absent", **ALWAYS))

    [failure] = command.result.failures
    assert "Name or service not known" in failure.cause
    assert f"It was started {starts} times" in failure.hint
    assert TIMEOUT <= seconds < TIMEOUT + 6


def test_on_failure_limits_the_restarts(world, ann):
    command, _, starts = deploy(world, ann, app=plain("connect=absent", restart="on-failure:2"))

    assert (command.code, starts) == (1, 3)


@pytest.mark.parametrize("keys", [{}, {"expose": []}], ids=["probed", "unverified"])
def test_a_crash_loop_is_never_ready(world, ann, keys):
    app = plain("tcp=80", "sleep=4", "connect=absent", **ALWAYS, **keys)

    command, _, starts = deploy(world, ann, db=SLOW, app=app)

    assert [it.service for it in command.result.failures] == ["app"]
    assert starts > 4


@pytest.mark.parametrize(("keys", "code"), [({}, 1), ({"depends_on": ["db"]}, 0)])
def test_start_retries_replaces_the_policy_except_for_a_start_before_a_dependency(
    world, ann, keys, code
):
    app = plain("connect=db", "tcp=80", **ALWAYS, **keys)
    app["x-readyup"]["start_retries"] = 0

    assert deploy(world, ann, db=SLOW, app=app)[0].code == code


@pytest.mark.parametrize("keys", [{}, {"depends_on": ["db"]}], ids=["alone", "depends_on"])
def test_a_client_that_exits_while_its_database_is_replaced_keeps_its_container(world, ann, keys):
    app = plain("connect=db", "tcp=80", **ALWAYS, **keys)
    deploy(world, ann, db=plain("tcp=80"), app=app)
    [client], engine = world.containers("app"), world.machines[0].engine
    engine.subscribers.append(
        lambda event, it: (event, it.service) == ("die", "db") and engine.end(client, 1)
    )

    command, _, _ = deploy(world, ann, db=SLOW, app=app)

    assert command.code == 0
    assert (world.containers("app"), client.running, client.policy) == ([client], True, "always")
