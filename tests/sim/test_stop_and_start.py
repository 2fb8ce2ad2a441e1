"""`stop` and `start`. The `World` checks that nothing starts a stopped service unasked."""

from unittest import mock

import pytest

from readyup.supervisor.events import Failure, ReplicaChanged
from readyup.supervisor.state import lock
from support.simulator.faults import KINDS, Fault
from support.simulator.proxies import proxies_of, reached, ready_replicas
from support.simulator.world import World, cut_power, plain, service

KILLS = ("killed after", "power cut")
HEALTHY = {"condition": "service_healthy"}
COMPLETED = {"condition": "service_completed_successfully"}


def stack(db=1, api=1, worker=1):
    """`api` waits for `db` only through a job, and crashes if it starts too early."""
    always = {"restart": "always"}
    return {
        "db": plain("sleep=1", "tcp=80", volumes=["/data"], environment={"V": str(db)}, **always),
        "migrate": service("exit=0", job=True, depends_on={"db": HEALTHY}),
        "api": service(
            "need=db",
            "tcp=81",
            ready={"tcp": 81},
            environment={"V": str(api)},
            depends_on={"migrate": COMPLETED},
        ),
        "worker": service("kit", "ready", ready="status", environment={"V": str(worker)}, **always),
    }


def run(operator, *words, code=0, **options):
    command = operator.run(*words, **options)
    assert command.code == code, command.output
    return command


def deploy(operator, services, *words, code=0):
    operator.write(**services)
    return run(operator, "deploy", *words, code=code)


def running(world):
    return {it.service for it in world.containers(running=True)}


def changes(world, *actions):
    """Return a list that gets each of these changes, as (action, service)."""
    found = []

    def note(action, subject):
        if action in actions:
            found.append((action, subject.service))

    for machine in world.machines:
        machine.engine.before_change.append(note)
    return found


def test_the_project_stops_in_order_and_starts_with_the_same_containers(world, ann):
    deploy(ann, stack())
    before = {it: (it.policy, it.addresses) for it in world.containers()}
    history, seen = world.ledger()["history"], changes(world, "stop", "start")

    run(ann, "stop")

    order = [name for _, name in seen]
    assert order.index("api") < order.index("db") < order.index("readyup-store")
    cut_power(world, world.machines[0], 1)
    world.pass_time(5)
    assert running(world) == set()
    status = run(ann, "status", code=1).result
    assert [it.name for it in status.services if not it.stopped] == ["migrate"]
    assert status.service("db").replicas[0].state == "stopped"

    seen.clear()
    assert "4/4 ready" in run(ann, "start").output

    assert sorted(name for _, name in seen) == ["api", "db", "readyup-store", "worker"]
    assert {it: it.policy for it in world.containers()} == {k: it[0] for k, it in before.items()}
    assert all(
        it.addresses == before[it][1] for it in world.containers("db") + world.containers("api")
    )
    assert world.ledger()["history"] == history
    run(ann, "status")


def test_only_what_is_named_stops_and_a_start_brings_its_dependencies(world, ann):
    deploy(ann, stack())

    assert "api is not stopped, and depends on db" in run(ann, "stop", "db").output
    assert running(world) == {"api", "worker", "readyup-store"}

    run(ann, "stop", "api", "worker")
    assert run(ann, "start", "api").result.stopped == ["worker"]
    assert running(world) == {"api", "db", "readyup-store"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stop", "workr"], "Did you mean worker"),
        (["stop", "readyup-store"], "stop the services that use it"),
        (["start", "x"], "no service"),
    ],
)
def test_a_wrong_name_is_refused(ann, words, message):
    deploy(ann, stack())

    assert message in run(ann, *words, code=2).error


def test_a_project_that_is_not_deployed_has_nothing_to_stop(world, ann):
    ann.write(**stack())

    assert "nothing to stop" in run(ann, "stop").output
    run(ann, "stop", "db")
    assert "Did you mean worker" in run(ann, "stop", "workr", code=2).error
    assert world.ledger() is None

    deploy(ann, stack())
    assert running(world) == {"db", "api", "worker", "readyup-store"}
    world.lose_ledger()
    assert "no revision on record" in run(ann, "stop", code=2).error


def test_a_deploy_and_a_rollback_leave_a_stopped_service_as_it_is(world, ann):
    deploy(ann, stack(api=0, worker=0))
    deploy(ann, stack())
    run(ann, "stop", "worker")
    [worker] = world.containers("worker")
    ann.write(**stack(api=2, worker=2))

    plan = {it.service: it for it in run(ann, "plan").result}
    assert (plan["worker"].action, plan["api"].action) == ("keep", "replace")
    assert "stopped" in plan["worker"].reasons[0]
    update = run(ann, "deploy", "--force-recreate")
    assert "3/4 ready" in update.output
    assert update.result.stopped == ["worker"]
    assert "nothing to change" in run(ann, "deploy").output
    deploy(ann, stack() | {"api": service("raise=broken")}, code=1)
    assert run(ann, "rollback").result.stopped == ["worker"]
    assert (world.containers("worker"), worker.running) == ([worker], False)

    run(ann, "start")
    assert worker.running
    deploy(ann, stack(worker=2))
    assert [it.variable("V") for it in world.containers("worker")] == ["2"]


def test_a_rollback_keeps_the_store_that_only_the_stopped_service_needs(world, ann):
    deploy(ann, {"a": service("tcp=80"), "b": service("tcp=80")})
    deploy(ann, {"a": service("print=2", "tcp=80"), "b": service("kit", "ready", ready="status")})
    run(ann, "stop", "b")

    run(ann, "rollback")

    run(ann, "start", "b")
    assert running(world) == {"a", "b", "readyup-store"}


@pytest.mark.parametrize("words", [["deploy", "db"], ["restart", "db"], ["scale", "db=1"]])
def test_a_command_that_names_a_stopped_service_starts_it(world, ann, words):
    deploy(ann, stack())
    before = world.containers()
    run(ann, "stop", "db")

    assert run(ann, *words).result.stopped == []

    assert world.containers() == before
    run(ann, "status")


@pytest.mark.parametrize(
    "words", [["deploy"], ["deploy", "api"], ["restart", "api"], ["scale", "api=2"], ["plan"]]
)
def test_nothing_starts_without_a_dependency_that_is_stopped(world, ann, words):
    deploy(ann, stack())
    run(ann, "stop", "db")
    ann.write(**stack(api=2))

    assert "`readyup start db`" in run(ann, *words, code=2).error


def test_a_deploy_does_not_wait_for_an_unchanged_service_that_lacks_a_stopped_one(world, ann):
    deploy(ann, stack())
    run(ann, "stop", "db")
    [api] = world.containers("api")
    api.run.hang()

    update = deploy(ann, stack(worker=2))

    assert "2/4 ready" in update.output
    assert "not waited for: api" in update.output
    assert world.containers("api") == [api]


def test_a_volume_does_not_pass_from_a_stopped_service_to_another(ann):
    data = {"volumes": ["data:/data"]}
    deploy(ann, {"old": service("tcp=80", **data)})
    run(ann, "stop", "old")

    moved = deploy(ann, {"old": service("tcp=80"), "new": service("tcp=80", **data)}, code=2)
    renamed = deploy(
        ann, {"old": service("tcp=80"), "new": service("tcp=80", **data)}, "new", code=2
    )

    assert "and so would old" in moved.error
    assert renamed.error == moved.error


def test_the_advice_about_such_a_volume_works_with_a_ledger_that_is_out_of_date(world, ann):
    data = {"volumes": ["data:/data"]}
    deploy(ann, {"old": service("tcp=80", **data), "api": service("tcp=80")})
    run(ann, "stop", "old")
    backup = world.back_up()
    api = service("tcp=80", environment={"V": "2"})
    deploy(ann, {"old": service("tcp=80", **data), "api": api})
    world.restore(backup)

    moved = {"old": service("tcp=80"), "api": api, "new": service("tcp=80", **data)}
    assert "Run `readyup deploy old` first" in deploy(ann, moved, code=2).error

    deploy(ann, moved, "old")
    deploy(ann, moved)
    assert running(world) == {"old", "api", "new"}


def test_a_deploy_starts_a_stopped_project_and_a_failed_one_stops_it_again(world, ann):
    deploy(ann, stack())
    before = world.containers()
    run(ann, "stop", "worker")
    run(ann, "stop")

    deploy(ann, stack() | {"api": service("raise=broken", depends_on={"db": HEALTHY})}, code=1)
    assert running(world) == set()
    ann.write(**stack())
    assert {it.action for it in run(ann, "plan").result if it.service != "migrate"} == {"restart"}
    assert run(ann, "deploy").result.stopped == []

    assert world.containers() == before
    run(ann, "status")


def test_a_stopped_service_goes_with_the_file_and_with_down(world, ann):
    deploy(ann, stack())
    run(ann, "stop", "worker", "api")

    rest = {name: it for name, it in stack().items() if name != "worker"}
    assert deploy(ann, rest).result.stopped == ["api"]
    assert world.containers("worker") == []
    run(ann, "down")
    assert world.containers() == []
    assert deploy(ann, stack()).result.stopped == []


def test_a_failed_start_names_the_cause_and_stops_again_what_it_started(world, ann):
    services = {"db": plain("tcp=80"), "api": service("need=cache", "tcp=81", ready={"tcp": 81})}
    services["api"]["depends_on"] = {"db": HEALTHY}
    services["db"]["depends_on"] = {"cache": HEALTHY | {"required": False}}
    deploy(ann, services | {"cache": plain("tcp=82", expose=[82])})
    run(ann, "scale", "cache=0")
    run(ann, "stop", "api", "db")
    before = world.containers()

    start = run(ann, "start", "api", code=1)

    [failure] = start.result.failures
    assert "startup failed" in failure.cause
    assert (world.containers(), running(world)) == (before, set())
    assert start.result.stopped == ["api", "db"]


def test_a_start_creates_a_missing_container_and_runs_no_job_again(world, ann):
    deploy(ann, stack())
    run(ann, "stop")
    [api] = world.containers("api")
    del world.machines[0].engine.containers[api.id]
    seen = changes(world, "create")

    run(ann, "start")

    assert seen == [("create", "api")]


def test_a_worker_that_exits_0_when_stopped_starts_again_and_one_that_completed_does_not(
    world, ann
):
    deploy(
        ann, {"loop": plain("tcp=80", expose=[]), "once": plain("sleep=10", "exit=0", expose=[])}
    )
    world.pass_time(15)
    run(ann, "stop")
    world.machines[0].engine.past_events.clear()
    run(ann, "stop")

    run(ann, "start")

    assert running(world) == {"loop"}


def test_the_daemon_leaves_a_stopped_service_alone_and_replaces_none_of_its_dependents(world, ann):
    deploy(ann, stack())
    daemon, engine = ann.start("daemon"), world.machines[0].engine
    world.pass_time(2)
    [api], [worker] = world.containers("api"), world.containers("worker")

    run(ann, "stop", "db")
    api.run.hang()
    world.pass_time(120)
    assert not any(isinstance(it, Failure) for it in daemon.events)
    engine.end(api, 1)
    engine.stop_from_outside(worker)
    world.pass_time(20)

    assert world.containers("api") == [api]
    assert running(world) - {"api"} == {"worker", "readyup-store"}
    run(ann, "start", "db")
    assert world.pass_time(120, lambda: ready_apis(world))


def test_the_daemon_calls_a_replica_unready_only_if_it_runs_after_the_stop_has_ended(world, ann):
    deploy(ann, {"api": service("tcp=80")})
    daemon, engine = ann.start("daemon"), world.machines[0].engine
    world.pass_time(10)

    def states():
        return [it.state for it in daemon.events if isinstance(it, ReplicaChanged)]

    def stop_slowly(*request, stop=engine._post_container_stop):
        world.scheduler.sleep(8)
        stop(*request)

    with mock.patch.object(engine, "_post_container_stop", stop_slowly):
        run(ann, "stop")
    world.pass_time(10)
    assert states() == ["ready", "stopped"]

    with mock.patch.object(engine, "before_change", []):
        engine.request("POST", f"/containers/{world.containers()[0].id}/start")
    assert world.pass_time(30, lambda: states()[-1] == "unready")


def test_a_stopped_service_with_no_slots_holds_back_the_replacement_of_its_dependents(world, ann):
    deploy(ann, {"db": service("tcp=80", scale=0), "api": service("tcp=80", depends_on=["db"])})
    run(ann, "stop", "db")
    [api] = world.containers("api")
    ann.start("daemon")
    world.pass_time(2)

    api.run.hang()
    world.pass_time(120)

    assert (world.containers("api"), api.run.is_hung) == ([api], True)


def ready_apis(world):
    return [it for it in world.containers("api", running=True) if it.run.ports]


def test_a_daemon_of_an_earlier_release_would_undo_a_stop_so_it_is_refused(world, ann):
    deploy(ann, stack())
    with mock.patch.object(lock, "WITH_STOPS", ""):
        ann.start("daemon")
        world.pass_time(1)

    assert "earlier release" in run(ann, "stop", "db", code=2).error


def test_a_stopped_schedule_ends_its_run_and_starts_none(world, ann):
    settings = {"schedule": "* * * * *", "timeout": 3600}
    deploy(ann, {"backup": service("sleep=600", "exit=0", job=True, settings=settings)})
    daemon = ann.start("daemon")
    assert world.pass_time(90, lambda: running(world))
    world.pass_time(2)

    run(ann, "stop", "backup")
    world.pass_time(130)

    [schedule] = run(ann, "status", code=1).result.schedules
    assert (schedule.next_run, [it.state for it in schedule.runs]) == (None, ["cancelled"])
    assert running(world) == set()
    assert not any(isinstance(it, Failure) for it in daemon.events)
    run(ann, "start", "backup")
    assert world.pass_time(90, lambda: running(world))


def test_a_service_in_the_namespace_of_a_stopped_one_joins_it_again(world, ann):
    deploy(
        ann, {"vpn": plain("tcp=80"), "app": plain("tcp=81", expose=[], network_mode="service:vpn")}
    )
    [vpn], [app] = world.containers("vpn"), world.containers("app")
    run(ann, "stop", "vpn")

    run(ann, "start", "vpn")

    assert world.containers("app") == [app]
    assert app.started_at > vpn.started_at
    run(ann, "status")


@pytest.mark.parametrize("hosts", [0, 2])
def test_a_proxied_replica_loses_its_weight_and_ends_its_streams_before_it_stops(hosts):
    with World(hosts) as world:
        ann = world.operator()
        api = service("tcp=80", settings={"proxy": True}, ports=["8080:80"], scale=2)
        deploy(ann, {"api": api})
        replica, proxies = world.containers("api")[0], proxies_of(world, "api")
        replica.run.streams = 1

        stop = ann.start("stop", "api")
        world.pass_time(5)
        assert replica.running
        assert reached(world, "api") == {None}
        replica.run.streams = 0
        assert (stop.wait().code, running(world)) == (0, set())

        run(ann, "start", "api")
        assert proxies_of(world, "api") == proxies
        assert reached(world, "api") == ready_replicas(world, "api") == {*world.containers("api")}


def test_forget_moves_a_stopped_service_without_starting_it(two_hosts):
    ann = two_hosts.operator()
    deploy(
        ann, {"a": service("tcp=80", scale=2), "b": service("tcp=80", scale=2, depends_on=["a"])}
    )
    run(ann, "stop", "a")
    cut_power(two_hosts, two_hosts.machines[1], 3600)

    assert run(ann, "forget", "host2").result.stopped == ["a"]

    assert "a" not in running(two_hosts)
    assert "4/4 ready" in run(ann, "start").output


def stop_or_start_with(verb, faults):
    """Check that the daemon leaves all either stopped or running, and return the command."""
    with World(hosts=1) as world:
        ann = world.operator()
        deploy(ann, stack())
        before = world.containers("db")
        if verb == "start":
            run(ann, "stop")

        command = ann.run(verb, faults=faults)

        world.pass_time(30)
        daemon = ann.start("daemon")
        world.pass_time(10)
        daemon.stop()
        is_stopped = bool(world.ledger().get("stopped"))
        assert running(world) == (set() if is_stopped else {"db", "api", "worker", "readyup-store"})
        assert world.ledger()["intent"] is None
        if is_stopped:
            assert {it.policy for it in world.containers()} == {"no"}
            assert world.containers("db") == before
        if command.code in (0, 2, 3):
            assert is_stopped == ((verb == "stop") == (command.code == 0))
        run(ann, "start")
        return command


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [it if it in KILLS else pytest.param(it, marks=pytest.mark.long) for it in KINDS]
)
@pytest.mark.parametrize("verb", ["stop", "start"])
def test_the_project_converges_after_a_fault_at_any_change(verb, kind):
    number = stop_or_start_with(verb, []).counts["change"]

    hit = [stop_or_start_with(verb, [Fault(kind, "change", n + 1)]).suffered for n in range(number)]

    assert sum(map(bool, hit)) >= number - 1 > 5
