"""Proxied services: routes, draining and `verify`. The `World` checks that no request can fail."""

import pytest

from readyup.supervisor.planner import routes
from readyup.supervisor.planner.deploy import rollout_routes
from support.simulator.faults import Fault
from support.simulator.promises import BrokenPromise
from support.simulator.proxies import proxies_of, reached, ready_replicas, routes_of
from support.simulator.world import World, cut_power, plain, service


@pytest.fixture(params=[0, 2], ids=["local", "two hosts"])
def world(request):
    with World(hosts=request.param) as made:
        yield made


def api(version, *steps, scale=2, proxy=True, port=8080, **keys):
    keys = {"ports": [f"{port}:80"], "restart": "always", "scale": scale, **keys}
    settings = {} if proxy is None else {"proxy": proxy}
    return service(*steps, "tcp=80", settings=settings, environment={"V": str(version)}, **keys)


def verify(*steps, code=0):
    return service(*steps, f"exit={code}", job=True, settings={"verify": True})


def deploy(operator, *words, code=0, **services):
    operator.write(**services)
    command = operator.run("deploy", *words)
    assert command.code == code, command.output
    return command


def versions(world, kind="proxy"):
    return {it and it.variable("V") for it in reached(world, "api", kind)}


def proxy_runs(world):
    return [it.run for _, it in proxies_of(world, "api")]


def record(world, what):
    """Return a list that gets the result of `what` before each change."""
    found = []
    for machine in world.machines:
        machine.engine.before_change.append(lambda *change: found.append(what(*change)))
    return found


def test_an_update_switches_the_routes_and_keeps_the_proxies(world, ann):
    deploy(ann, api=api(1))
    before = proxy_runs(world)

    update = deploy(ann, api=api(2))

    assert versions(world) == {"2"}
    assert len(reached(world, "api")) == len(world.containers("api")) == 2
    assert proxy_runs(world) == before
    assert len(before) == len(world.machines)
    assert "interrupts" not in update.output
    assert all(not it.host_ports for it in world.containers("api"))


def test_a_deploy_with_no_change_sets_no_routes(world, ann):
    deploy(ann, api=api(1), smoke=verify())
    changes = record(world, lambda action, subject: action)

    assert "nothing to change" in ann.run("deploy").output
    assert changes == []


@pytest.mark.parametrize(
    "words",
    [["scale", "api=3"], ["scale", "api=1"], ["restart", "api"], ["rollback"]],
    ids=" ".join,
)
def test_other_commands_keep_every_ready_replica_routed(world, ann, words):
    deploy(ann, api=api(1))
    deploy(ann, api=api(2))
    before = proxy_runs(world)

    assert ann.run(*words).code == 0
    assert reached(world, "api") == set(world.containers("api"))
    assert proxy_runs(world) == before


def test_users_never_reach_a_version_that_fails_its_verify_job(world, ann):
    deploy(ann, api=api(1), smoke=verify())
    seen = record(
        world, lambda action, it: (action, it, versions(world), versions(world, "preview"))
    )

    failed = deploy(ann, api=api(2), smoke=verify("raise=wrong answer"), code=1)

    assert "wrong answer" in failed.output
    assert set().union(*(public for _, _, public, _ in seen)) == {"1"}
    starts = [it for action, c, _, it in seen if action == "start" and c.service == "smoke"]
    assert starts == [{"2"}]
    assert versions(world) == versions(world, "preview") == {"1"}


def test_a_verify_job_runs_for_a_deploy_of_one_service_but_not_for_a_scale(world, ann):
    deploy(ann, api=api(1), other=service("tcp=80"), smoke=verify())
    started = record(world, lambda action, it: it.service if action == "start" else None)

    assert ann.run("scale", "api=3").code == 0
    assert "smoke" not in started
    deploy(ann, "other", api=api(1), other=service("print=2", "tcp=80"), smoke=verify())
    assert [it for it in started if it][-2:] == ["other", "smoke"]


def test_without_a_proxy_a_verify_job_reaches_only_the_new_replicas(one_host):
    ann = one_host.operator()
    for version in "12":
        web = service("sleep=0.5", "tcp=80", environment={"V": version})
        deploy(ann, web=web, smoke=verify("connect=web"))

        [job] = one_host.containers("smoke")
        assert [line.split()[1] for line in job.log] == [version]


@pytest.mark.parametrize("update", [{}, {"parallelism": 1}], ids=["at once", "rolling"])
def test_a_stream_keeps_its_replica_through_two_deploys_until_it_ends(world, ann, update):
    keys = {"deploy": {"update_config": update}}
    deploy(ann, api=api(1, **keys))
    first = world.containers("api")[0]
    first.run.streams = 1

    assert "It has 1 connection open." in deploy(ann, api=api(2, **keys)).output
    deploy(ann, api=api(3, **keys))

    assert first.running
    assert first.policy == "no"
    assert versions(world) == {"3"}
    [row] = [it for it in ann.run("status").result.service("api").replicas if not it.current]
    assert (row.state, row.connections, row.container) == ("draining", 1, first.id)
    ann.start("daemon")
    world.pass_time(20)
    assert first.running
    first.run.streams = 0
    world.pass_time(10)
    assert first not in world.containers()
    assert sum(len(routes_of(it).servers) for _, it in proxies_of(world, "api")) == 2


def test_a_stream_is_cut_at_the_drain_deadline(world, ann):
    deploy(ann, api=api(1, proxy={"drain": 30}))
    first = world.containers("api")[0]
    first.run.streams = 1
    deploy(ann, api=api(2, proxy={"drain": 30}))
    world.promises.note_outside_change()
    ann.start("daemon")

    world.pass_time(20)
    assert first.running
    world.pass_time(15)
    assert first not in world.containers()


def test_an_undo_lets_the_new_replicas_finish_their_streams(world, ann):
    def write(version, *steps):
        ann.write(api=api(version), web=service(*steps, "tcp=80", depends_on=["api"]))

    write(1)
    assert ann.run("deploy").code == 0
    write(2, "sleep=1", "raise=broken")
    command = ann.start("deploy")
    assert world.pass_time(5, lambda: versions(world) == {"2"})
    new = next(iter(reached(world, "api")))
    new.run.streams = 1

    assert command.wait().code == 1
    assert versions(world) == {"1"}
    assert new.running
    assert "-draining-" in new.name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hosts", "recovery"),
    [
        (0, "deploy"),
        (2, "daemon"),
        pytest.param(0, "daemon", marks=pytest.mark.long),
        pytest.param(2, "deploy", marks=pytest.mark.long),
    ],
)
def test_no_request_can_fail_after_a_kill_at_any_change(hosts, recovery):
    def killed_at(*numbers):
        with World(hosts) as world:
            ann = world.operator()
            deploy(ann, api=api(1), smoke=verify())
            ann.write(api=api(2), smoke=verify())
            command = ann.run(
                "deploy", faults=[Fault("killed after", "change", n) for n in numbers]
            )
            assert None not in versions(world)
            seen = record(world, lambda *change: versions(world))
            if recovery == "deploy":
                deploy(ann, "--lock-wait", api=api(3), smoke=verify())
            else:
                ann.start("daemon")
                world.pass_time(60)
            assert None not in set().union(*seen)
            assert reached(world, "api") == set(world.containers("api"))
            assert len(versions(world)) == 1
            return command

    changes = killed_at().counts["change"]

    assert sum(bool(killed_at(n + 1).suffered) for n in range(changes)) >= changes - 3 > 10


def test_traffic_returns_after_a_reboot_with_no_daemon(world, ann):
    deploy(ann, api=api(1))
    for machine in world.machines:
        cut_power(world, machine, 1)
    world.pass_time(3)

    assert reached(world, "api") == set(world.containers("api"))


@pytest.mark.slow
def test_traffic_returns_after_a_power_cut_at_any_change_of_an_update():
    def cut_at(*numbers):
        with World() as world:
            ann = world.operator()
            deploy(ann, api=api(1))
            ann.write(api=api(2))
            faults = [Fault("power cut after", "change", number) for number in numbers]
            command = ann.run("deploy", faults=faults)
            world.pass_time(60)
            assert any(reached(world, "api"))
            return command

    changes = cut_at().counts["change"]

    assert sum(bool(cut_at(n + 1).suffered) for n in range(changes)) >= changes - 3 > 10


def test_the_daemon_routes_around_a_hung_replica_and_replaces_a_removed_proxy(world, ann):
    deploy(ann, api=api(1))
    ann.start("daemon")
    world.pass_time(5)
    world.promises.note_outside_change()
    hung, healthy = world.containers("api")
    hung.run.hang()

    assert world.pass_time(8, lambda: reached(world, "api") == {healthy})
    machine, proxy = proxies_of(world, "api")[0]
    machine.engine.containers.pop(proxy.id)
    world.pass_time(60)

    assert len(proxies_of(world, "api")) == len(world.machines)
    assert reached(world, "api") == ready_replicas(world, "api")
    assert hung not in world.containers()


def test_status_is_not_ready_while_a_proxy_has_no_routes(world, ann):
    deploy(ann, api=api(1))
    proxies_of(world, "api")[0][1].file = ""

    status = ann.run("status")

    assert status.code == 1
    assert "has no route to its ready replicas" in status.result.notes[0]
    assert (ann.run("deploy").code, ann.run("status").code) == (0, 0)


def test_a_replica_that_moves_is_reached_from_both_hosts_throughout(two_hosts):
    ann = two_hosts.operator()
    for host in ("host1", "host2"):
        entry = api(1, scale=1)
        entry["x-readyup"]["hosts"] = [host]
        deploy(ann, api=entry)

    assert two_hosts.containers("api")[0].id in two_hosts.machines[1].engine.containers
    assert reached(two_hosts, "api") == set(two_hosts.containers("api"))


def test_a_host_that_leaves_keeps_its_traffic_until_its_replica_is_replaced():
    with World(hosts=3) as world:
        ann, entry = world.operator(), api(1, "sleep=1", scale=1)
        entry["x-readyup"]["hosts"] = ["host3"]
        deploy(ann, api=entry)
        staying = proxy_runs(world)[:2]
        ann.hosts.remove("host3")

        [old] = world.containers("api")
        old.run.streams = 1
        ann.write(api=api(1, "sleep=1", scale=1))
        command = ann.start("deploy")
        world.pass_time(6)
        assert old.running
        old.run.streams = 0

        assert command.wait().code == 0
        assert proxy_runs(world) == staying
        assert reached(world, "api") == set(world.containers("api"))


def test_several_replicas_on_a_fixed_port_get_a_proxy_and_keep_it(one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1, scale=1, proxy=None))
    assert not proxies_of(one_host, "api")

    scale = ann.run("scale", "api=2")

    assert scale.code == 0
    assert "once, while its new proxy takes over" in scale.output
    before = proxy_runs(one_host)
    deploy(ann, api=api(1, scale=1, proxy=None))
    assert proxy_runs(one_host) == before
    assert len(reached(one_host, "api")) == 1
    deploy(ann, "api", api=api(1, scale=1, proxy=False))
    assert [it.service for it in one_host.containers()] == ["api"]


def test_only_a_changed_port_replaces_the_proxy_and_the_plan_says_so(one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1))
    replicas, before = one_host.containers("api"), proxy_runs(one_host)
    deploy(ann, api=api(1, proxy={"hold": 5}))
    assert proxy_runs(one_host) == before
    assert routes_of(proxies_of(one_host, "api")[0][1]).hold == 5

    ann.write(api=api(1, port=8081))
    [change] = [it for it in ann.run("plan").result if it.action == "replace"]
    assert "warning: The proxy of api is replaced, which drops its connections." in change.reasons
    assert ann.run("deploy").code == 0
    assert proxy_runs(one_host) != before
    assert reached(one_host, "api") == set(replicas)


def test_a_failed_change_to_a_proxy_gives_the_port_back(one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1, scale=1, proxy=None))
    [old] = one_host.containers()
    run = old.run

    deploy(ann, api=api(2), web=service("raise=broken", depends_on=["api"]), code=1)

    assert one_host.containers() == [old]
    assert old.running
    assert old.run is not run


@pytest.mark.parametrize("before", [{"proxy": None, "scale": 1}, {"port": 8081}], ids=str)
def test_a_new_proxy_takes_over_only_after_the_verify_jobs(world, ann, before):
    deploy(ann, api=api(1, **before))
    runs = [it.run for it in world.containers()]

    deploy(ann, api=api(2), smoke=verify(code=1), code=1)
    assert [it.run for it in world.containers(running=True)] == runs

    deploy(ann, api=api(2), smoke=verify())
    assert versions(world) == {"2"}


def test_the_services_address_passes_to_its_proxy_and_back(one_host):
    ann, gateway = one_host.operator(), plain("tcp=80", depends_on=["web"])

    def addresses_after_deploy(web, code=0, **others):
        command = deploy(ann, web=web, gateway=gateway, code=code, **others)
        assert "cached" not in command.output
        return [it.addresses for it in one_host.machines[0].engine.resolve("web")]

    proxied = service("tcp=80", expose=[80], settings={"proxy": True})
    broken = service("raise=broken", depends_on=["web"])
    first = addresses_after_deploy(plain("tcp=80"))

    assert addresses_after_deploy(proxied, code=1, broken=broken) == first
    assert addresses_after_deploy(proxied) == first
    assert addresses_after_deploy(plain("tcp=80")) == first


@pytest.mark.parametrize("requests", [0, 1])
def test_a_verify_job_that_never_calls_a_changed_service_gets_a_warning(world, ann, requests):
    deploy(ann, api=api(1), smoke=verify())
    ann.write(api=api(2), smoke=verify("sleep=1"))
    command = ann.start("deploy")
    assert world.pass_time(5, lambda: world.containers("smoke", running=True))
    world.containers("api")[-1].run.requests = requests

    assert command.wait().code == 0
    assert ("No `verify` job has called the new replicas of api" in command.output) == (
        not requests
    )


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({}, "With `proxy: true` under its x-readyup, an update drops no request."),
        ({"volumes": ["data:/data"]}, "Because of a writable mount, `proxy: true` would not"),
    ],
)
def test_a_deploy_that_interrupts_a_port_says_so(one_host, keys, advice):
    ann = one_host.operator()
    first = deploy(ann, web=plain("tcp=80", ports=["8080:80"], **keys))

    update = deploy(ann, web=plain("print=2", "tcp=80", ports=["8080:80"], **keys))

    assert "interrupts" not in first.output
    assert f"This interrupts port 8080 of web. {advice}" in update.output


def test_a_stop_first_replica_loses_its_route_and_may_finish_before_it_stops(one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1, scale=1, volumes=["data:/data"]))
    [old] = one_host.containers("api")
    old.run.streams = 1
    ann.write(api=api(2, scale=1, volumes=["data:/data"]))
    command = ann.start("deploy")
    one_host.promises.note_outside_change()

    one_host.pass_time(1.5)
    assert old.running
    assert versions(one_host) == {None}
    assert one_host.pass_time(5, lambda: not old.running)
    assert command.wait().code == 0
    assert versions(one_host) == {"2"}
    assert "api stops before its new replicas start, because of a writable mount" in command.output


def test_start_first_lets_proxied_replicas_share_a_mount(one_host):
    ann = one_host.operator()
    keys = {"volumes": ["uploads:/data"], "deploy": {"update_config": {"order": "start-first"}}}
    deploy(ann, api=api(1, **keys))

    assert "stops before" not in deploy(ann, api=api(2, **keys)).output
    assert versions(one_host) == {"2"}


def test_a_crash_loop_ends_the_deploy_that_adds_a_proxy(one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1, scale=1, proxy=None))

    deploy(ann, api=api(2, "sleep=0.2", "raise=broken"), code=1)

    assert [it.variable("V") for it in one_host.containers(running=True)] == ["1"]


def test_an_undo_restarts_proxied_dependents_one_at_a_time(one_host):
    ann, follows = one_host.operator(), {"db": {"condition": "service_started", "restart": True}}
    deploy(ann, db=plain("tcp=80"), api=api(1, depends_on=follows))
    runs = {it.run for it in one_host.containers("api")}

    db = plain("sleep=0.5", "raise=broken")
    deploy(ann, db=db, api=api(1, "sleep=1", depends_on=follows), code=1)

    assert len(reached(one_host, "api")) == 2
    assert runs.isdisjoint(it.run for it in reached(one_host, "api"))


def test_a_new_dependent_does_not_reach_a_proxy_that_is_being_removed(one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1, ports=[], expose=[80]))

    job = service("connect=api", "exit=0", job=True, depends_on=["api"])
    deploy(ann, api=api(2, proxy=False, scale=1, ports=[], expose=[80]), job=job)

    assert [line.split()[1] for line in one_host.containers("job")[0].log] == ["2"]


def test_an_undo_with_no_ledger_starts_the_old_replica_before_the_new_one_stops(one_host):
    ann, rolling = (
        one_host.operator(),
        {"scale": 1, "deploy": {"update_config": {"parallelism": 1}}},
    )
    deploy(ann, api=api(1, **rolling))
    one_host.lose_ledger()
    seen = record(one_host, lambda *change: versions(one_host))

    deploy(ann, api=api(2, **rolling), web=service("sleep=1", "raise=broken"), code=1)

    assert set().union(*seen) == {"1", "2"}
    assert versions(one_host) == {"1"}


def with_canary(entry):
    entry["x-readyup"]["canary"] = {"timeout": 5, "inconclusive": "fail"}
    return entry


def test_a_failed_canary_that_is_kept_gets_no_more_requests(world, ann):
    deploy(ann, api=api(1))

    deploy(ann, "--keep-failed", api=with_canary(api(2)), code=1)

    assert len(world.containers("api", running=True)) == 4
    assert versions(world) == {"1"}


@pytest.mark.parametrize("restart", ["always", "no"])
@pytest.mark.parametrize("seed", range(3))
def test_a_canary_that_fails_after_a_kill_and_a_lost_ledger_gets_no_requests(seed, restart):
    with World(seed=seed) as world:
        ann = world.operator()
        deploy(ann, api=api(1, restart=restart))
        ann.write(api=with_canary(api(2, restart=restart)))
        command = ann.start("deploy")
        assert world.pass_time(5, lambda: versions(world) == {"1", "2"})
        command.kill()
        rows = ann.run("status").result.service("api").replicas
        assert {it.detail for it in rows if not it.current} == {
            "not part of this revision, and it still receives requests"
        }
        world.lose_ledger()

        assert ann.run("deploy").code == 1
        assert versions(world) == {"1"}


def test_the_simulator_notices_a_switch_that_leaves_no_replica(monkeypatch, one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1))
    monkeypatch.setattr(rollout_routes.RolloutRoutes, "_weights", lambda *facts: {})

    with pytest.raises(BrokenPromise, match=r"can fail|which has traffic"):
        deploy(ann, api=api(2))


def test_the_simulator_notices_a_daemon_that_leaves_a_replica_out(monkeypatch, one_host):
    ann = one_host.operator()
    deploy(ann, api=api(1))
    monkeypatch.setattr(routes, "steady_weights", lambda slots, seen: {slots[0].replica.id: 1})
    daemon = ann.start("daemon")
    one_host.pass_time(5)

    one_host.promises.routes.require_routes(daemon)
    with pytest.raises(BrokenPromise, match="has wrong routes"):
        one_host.promises.check()
