"""Tests of `proxy` and `verify` on a real cluster, with clients that call through the Service."""

import itertools
import signal
from contextlib import ExitStack, closing

import pytest

from support import NEVER, wait_for
from support.cluster.clients import Load, OpenRequest, service_address
from support.cluster.project import name_of
from support.cluster.simulated import running
from support.standins import PYTHON_IMAGE
from support.versions import broken, outcomes, server, version_of

SMOKE = """
    import json, os, time, urllib.request
    versions = {json.load(urllib.request.urlopen("http://api:8000"))["version"] for _ in range(20)}
    print("tested", *sorted(versions))
    while "slow" in versions and not os.path.exists("/tmp/go"):
        time.sleep(0.1)
    assert "bad" not in versions, "the answer is wrong"
"""
# Python loads this at start-up. It kills the command before its Nth request that changes an object.
KILLER = """
import os, re, sys
count, change = 0, re.compile(rb"(PATCH|DELETE|PUT) (?!\\S*(dryRun|leases))")
def hook(event, arguments):
    global count
    if event == "http.client.send" and change.match(arguments[1]):
        count += 1
        if count == int(os.environ["FATAL_REQUEST"]):
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def write(site, version, make=server, *, verify=True, **keys):
    api = make(site, version, **{"expose": ["8000"], "proxy": True, "timeout": NEVER} | keys)
    site.compose(api=api, **{"smoke": site.python(SMOKE, verify=True)} if verify else {})


def start_load(site, stack, version):
    """Start clients, once the node routes to the first pods."""
    cluster, address = site.namespace.cluster, service_address(site, "api")
    with closing(Load(cluster, address)) as first:
        first.wait_for_only(version)
    return stack.enter_context(closing(Load(cluster, address)))


def open_request(site, stack):
    request = OpenRequest(site.namespace.cluster, service_address(site, "api"))
    return stack.enter_context(closing(request))


def live_pods(site):
    return [name_of(it) for it in site.objects("pods", "api") if is_live(it)]


def is_live(pod):
    return "deletionTimestamp" not in pod["metadata"]


def selected(site):
    return site.api.get("services/api")["spec"]["selector"].get("readyup.template")


def verified_versions(site):
    return site.run("logs", "smoke").stdout.split("tested ")[-1].split()


def test_no_request_fails_and_an_open_one_ends_on_its_first_pod(site, stack):
    write(site, 1)
    site.deploy()
    [first] = site.pods("api")
    load, request = start_load(site, stack, "1"), open_request(site, stack)

    write(site, 2, replicas=2)
    assert "old pod" in site.deploy("api").stderr
    assert verified_versions(site) == ["2"]
    load.wait_for_only("2")
    assert {it["name"]: it["state"] for it in site.replicas("api")}[first] == "draining"
    serving = live_pods(site)

    write(site, "bad", replicas=2)
    assert "the answer is wrong" in site.deploy(code=1).critical
    write(site, 3, broken, replicas=2)
    assert "this version is broken" in site.deploy(code=1).critical
    assert live_pods(site) == serving
    assert selected(site) is None
    assert list(map(name_of, site.objects("services"))) == ["api"]

    site.run("scale", "api=1")
    # This returns to the template of the pod that still drains.
    site.run("rollback", "1")
    load.wait_for_only("1")
    assert request.finish()["host"] == first
    still_open = open_request(site, stack)
    wait_for(lambda: len(site.pods("api")) == 1, 60, "the pods with no connections to end")
    assert (load.failures, {*load.versions}) == ([], {"1", "2"})

    load.close()
    site.api.delete(f"pods/{site.pods('api')[0]}")
    site.down()
    site.assert_nothing_left()
    with pytest.raises((OSError, ValueError)):
        still_open.finish()


@pytest.mark.long
def test_clients_stay_on_the_old_pods_when_a_deploy_is_killed_during_verify(site, stack):
    def verifying():
        pods = (it for it in site.objects("pods", "smoke") if it["status"]["phase"] == "Running")
        return [name_of(it) for it in pods if is_live(it) and name_of(it) not in earlier]

    write(site, 1)
    site.deploy()
    load, earlier = start_load(site, stack, "1"), site.pods("smoke")
    write(site, "slow")
    deploy = site.start("deploy")
    earlier += wait_for(verifying, 60)
    deploy.kill()
    load.wait_for_only("1")

    deploy = site.start("deploy")
    [again] = wait_for(verifying, 60)
    load.wait_for_only("1")
    assert {*load.versions} == {"1"}
    site.namespace.kubectl("exec", again, "--", "touch", "/tmp/go")
    deploy.wait().expect(0)
    load.wait_for_only("slow")
    assert (load.failures, site.pods("smoke")) == ([], [again])


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("is_good", [True, False])
def test_no_request_fails_when_a_deploy_is_killed_at_any_step(site, stack, is_good):
    write(site, 0)
    site.deploy()
    load, current = start_load(site, stack, "0"), "0"
    site.write("killer/sitecustomize.py", KILLER)

    for step in itertools.count(1):
        version = str(step) if is_good else "bad"
        write(site, version)
        killer = {"PYTHONPATH": str(site.dir / "killer"), "FATAL_REQUEST": str(step)}
        deploy = site.start("deploy", env=killer)
        deploy.wait()
        if deploy.process.returncode != -signal.SIGKILL:
            break
        # Any other command undoes or finishes the deploy, and a deploy takes it over.
        if step % 2:
            site.run("scale", "api=1")
        else:
            site.deploy(code=0 if is_good else 1)
        [pod] = [it for it in site.containers("api") if is_live(it.pod)]
        answer = version_of(pod)
        assert answer in (current, version if is_good else current)
        load.wait_for_only(current := answer)
        assert (step, load.failures, selected(site)) == (step, [], None)
        assert list(map(name_of, site.objects("services"))) == ["api"]

    assert step > 10
    assert (load.failures, load.versions["bad"]) == ([], 0)


def test_verify_runs_only_in_a_change_and_holds_no_traffic_back_from_a_service_that_is_down(site):
    def write(version):
        keys = {"labels": {"version": version}, "healthcheck": {"test": "true"}, "expose": ["80"]}
        site.compose(api=site.service(proxy=True, **keys), smoke=site.service(verify=True))

    def new_run():
        pods = (it for it in site.objects("pods", "smoke") if it["spec"].get("nodeName"))
        return next((it for it in pods if it["status"]["phase"] == "Pending"), None)

    def end(run, code):
        ended = {"exitCode": code, "reason": "Error", "message": "3 tests failed"}
        node.report(run, {"ready": False, "state": {"terminated": ended}})

    def is_job(pod):
        return pod["spec"]["restartPolicy"] == "Never"

    node = site.namespace.simulate(lambda pod: None if is_job(pod) else running(pod))
    write("1")
    deploy = site.start("deploy")
    end(wait_for(new_run), 0)
    deploy.wait().expect(0)
    runs = site.pods("smoke")
    assert "nothing to change" in site.deploy().stderr
    site.run("restart", "api")
    assert site.pods("smoke") == runs

    [old] = site.objects("pods", "api")
    write("2")
    deploy = site.start("deploy")
    run = wait_for(new_run)
    assert selected(site) == old["metadata"]["labels"]["readyup.template"]
    node.report(old, running(old) | {"ready": False})
    wait_for(lambda: selected(site) is None, what="the new pod to get the traffic")
    end(run, 0)
    deploy.wait().expect(0)

    rollback = site.start("rollback")
    end(wait_for(new_run), 1)
    assert "does not stop a rollback" in rollback.wait().expect(0).stderr
    assert [it["metadata"]["labels"]["version"] for it in site.objects("pods", "api")] == ["1"]
    assert outcomes(site)[1] == ["deployed"] * 3


@pytest.mark.long
def test_jobs_reach_the_new_pods_of_a_dependency_and_of_a_service_with_no_proxy(site):
    def deploy(version):
        def asks(name, **keys):
            return site.shell(f"wget -qO- http://{name}:8000", **keys)

        site.compose(
            api=server(site, version, ports=["8080:8000"], replicas=2),
            plain=server(site, version),
            seed=asks("api", job=True, depends_on=["api"]),
            smoke=asks("plain", verify=True),
        )
        site.deploy()

    deploy(1)
    deploy(2)
    assert site.run("logs", "seed", "smoke").stdout.count('"version": "2"') == 2


@pytest.mark.long
def test_a_drain_ends_at_its_limit_runs_pre_stop_and_kills_what_ignores_sigterm(site, stack):
    stubborn = "trap '' TERM; exec python3 /agent/program.py http=8000"
    keys = {"command": ["sh", "-c", stubborn], "stop_grace_period": "1s", "read_only": True}
    keys["pre_stop"] = [{"command": ["sh", "-c", "wget -qO- http://witness:8000/bye"]}]
    witness = site.python("import http.server as s; s.test(s.SimpleHTTPRequestHandler, port=8000)")

    def deploy(version, drain):
        api = server(site, version, expose=["8000"], proxy={"drain": drain}, init=None)
        site.compose(api=api | keys, witness=witness | {"expose": ["8000"]})
        site.deploy()
        return live_pods(site)

    deploy(1, "6s")
    start_load(site, stack, "1").close()
    open_request(site, stack)
    second = deploy(2, "1h")
    wait_for(lambda: site.pods("api") == second, 60, "the limit to end the busy pod")
    third = deploy(3, "1h")
    wait_for(lambda: site.pods("api") == third, 60, "the idle pod to be killed")
    assert site.run("logs", "witness").stdout.count("GET /bye") == 2


@pytest.mark.long
def test_a_stop_first_update_does_not_wait_for_a_long_drain(site, stack):
    write(site, 1, verify=False, stop_grace_period="2s")
    site.deploy()
    start_load(site, stack, "1").close()
    open_request(site, stack)

    write(site, 2, verify=False, deploy={"update_config": {"order": "stop-first"}})
    assert "despite `proxy`" in site.deploy().stderr
    assert len(site.pods("api")) == 1


@pytest.mark.long
def test_an_update_that_fails_after_a_dependent_has_switched_it_lets_its_requests_end(site, stack):
    def write(version, **more):
        api = server(site, version, expose=["8000"], proxy=True, stop_grace_period="1m")
        site.compose(api=api, **more)

    write(1)
    site.deploy()
    load = start_load(site, stack, "1")
    write(2, front=site.agent("gate=fail", "exit=1", depends_on=["api"], ready={"tcp": 1}))
    deploy = site.start("deploy")
    load.wait_for_only("2")
    request = open_request(site, stack)

    wait_for(lambda: [it for it in site.containers("front") if it.status == "running"])
    site.open_gate("fail", *site.pods("front"))
    load.wait_for_only("1")
    assert request.finish()["version"] == "2"
    deploy.wait().expect(1)
    assert (load.failures, len(site.pods("api"))) == ([], 1)


@pytest.mark.long
def test_an_image_with_no_shell_is_refused_until_the_target_lends_it_one(site, stack):
    site.write("api/Dockerfile", f'FROM {PYTHON_IMAGE}\nRUN ["rm", "/bin/sh"]\n')
    site.target["registry"] = site.namespace.cluster.registry
    keys = {"verify": False, "image": None, "build": "api", "user": "1000"}
    write(site, 1, **keys)
    assert "drain_image" in site.deploy(code=1).stderr

    site.target["drain_image"] = PYTHON_IMAGE
    write(site, 1, **keys)
    site.deploy()
    load, request = start_load(site, stack, "1"), open_request(site, stack)
    write(site, 2, proxy={"drain": "0s"}, **keys)
    site.deploy()
    write(site, 3, proxy={"drain": "0s"}, **keys)
    site.deploy()

    assert request.finish()["version"] == "1"
    wait_for(lambda: len(site.pods("api")) == 1, 60, "the old pods to end")
    assert load.failures == []
