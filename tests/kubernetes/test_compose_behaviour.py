"""Tests that a project starts and updates on a cluster as it would on a Docker engine."""

import json

import pytest

from support import NEVER, released, wait_for
from support.cluster.simulated import crashed, running
from support.versions import server

# The last release that started every service's new pods beside its old ones.
START_FIRST_RELEASE = "eed7de7"
HEALTHY = {"condition": "service_healthy"}
COMPLETED = {"condition": "service_completed_successfully"}
OPTIONAL = {"condition": "service_healthy", "required": False}
TCP = {"ready": {"tcp": 80}}


def versioned(site, version, **keys):
    return site.service(labels={"version": str(version)}, timeout=NEVER, **keys)


class Node:
    """A simulated node that records the pods that start. Jobs complete, and other pods run."""

    def __init__(self, site):
        self._started = []
        # By a pod's label, such as `api1`: the function that gives its status.
        self.behaviours = {}
        self.report = site.namespace.simulate(self._status).report

    def take_started(self):
        started, self._started = self._started, []
        return started

    def _status(self, pod):
        labels = pod["metadata"]["labels"]
        label = labels["readyup.service"] + labels.get("version", "")
        is_job = pod["spec"]["restartPolicy"] == "Never"
        default = (lambda pod: crashed(pod, code=0)) if is_job else running
        if status := self.behaviours.get(label, default)(pod):
            self._started.append(label)
        return status


def selects_one_template(site, name):
    return "readyup.template" in site.api.get(f"services/{name}")["spec"]["selector"]


def test_services_that_wait_by_crashing_or_have_delicate_checks_get_ready(site):
    # This check breaks its server if it runs too early, as RabbitMQ's does.
    delicate = {"test": "test -e /tmp/up || touch /tmp/early; test ! -e /tmp/early"}
    connect = f"import socket, time; socket.create_connection(('{site.name}-db-1', 8000), 1)"
    serve = "server = socket.create_server(('', 80)); [*iter(server.accept, None)]"
    own_timing = {"x-readyup": {"early_check": False}, "expose": ["5678"]}
    own_name = "from urllib.request import urlopen; urlopen('http://web:8000')"
    steps = "gate=up", "touch=/tmp/up", "http=8000"
    site.compose(
        db=site.agent(*steps, expose=["5678", "8000"], healthcheck=delicate),
        app=site.python(f"{connect}; {serve}", restart="always", **TCP),
        seed=site.python(connect, restart="on-failure", job=True),
        idle=site.agent(
            healthcheck={"test": "true", "interval": "1s"},
            depends_on={"extra": OPTIONAL},
            **own_timing,
        ),
        web=site.agent("http=8000", healthcheck={"test": ["CMD", "python3", "-c", own_name]}),
        extra=site.agent("import=nonesuch", restart="always", timeout=NEVER, **TCP),
    )

    deploy = site.start("deploy", "--json")
    deploy.wait_for_event("replica", service="db", detail="tcp 5678 or 8000: nothing is listening")
    for name in ("app", "seed"):
        deploy.wait_for_line(f"{name} has exited")
    site.open_gate("up", *site.pods("db"))

    output = deploy.wait().expect(0).output
    assert "extra has failed: ModuleNotFoundError" in output
    assert "extra has exited" not in output
    assert site.status()["ready"]


def test_a_job_runs_again_and_reaches_only_the_new_pods_of_a_service_that_overlaps(site):
    def deploy(version):
        fetches = ["fetch=http://api:8000"] * 12
        smoke = site.agent(*fetches, "exit=0", job=True, depends_on={"api": HEALTHY})
        site.compose(api=server(site, version), smoke=smoke)
        site.deploy()

    deploy(1)
    deploy(2)

    lines = site.run("logs", "smoke").stdout.splitlines()
    assert [json.loads(it.partition("fetched ")[2])["version"] for it in lines] == ["2"] * 12
    assert not selects_one_template(site, "api")
    assert [it["state"] for it in site.replicas("smoke")] == ["completed"]


def test_the_recovery_of_a_killed_deploy_gives_the_old_pods_their_traffic_back(site):
    def write(version):
        site.compose(
            api=versioned(site, version, **TCP),
            smoke=versioned(site, version, job=True, depends_on={"api": HEALTHY}),
        )

    node = Node(site)
    node.behaviours["smoke2"] = lambda pod: None
    write(1)
    site.deploy()
    before = site.pods()
    write(2)
    deploy = site.start("deploy")
    wait_for(lambda: len(site.pods("smoke")) == 2)
    assert selects_one_template(site, "api")
    deploy.kill()

    assert "Undoing" in site.run("scale", "api=1").stderr

    assert not selects_one_template(site, "api")
    assert site.pods() == before


def test_jobs_run_with_their_neighbours_and_may_fail_in_a_rollback(site):
    def write(image, migration=""):
        site.write("migration.sql", migration)
        mount = ["./migration.sql:/migration.sql:ro"]
        site.compose(
            migrate=site.service(job=True, volumes=mount),
            api=site.service(image=image, expose=["80"], depends_on={"migrate": COMPLETED}),
        )

    def started_by(*command):
        site.run(*command)
        return node.take_started()

    node = Node(site)
    write("api:1")
    assert started_by("deploy") == ["migrate", "api"]
    write("api:2")
    [job, api] = site.run("plan", "--json").json()["changes"]
    assert job["reasons"] == ["it is a dependency of api, which is replaced"]
    assert api["order"] == "stop-first (as in Compose)"
    assert started_by("deploy") == ["migrate", "api"]

    node.behaviours["migrate"] = crashed
    assert "does not stop a rollback" in site.run("rollback").stderr
    assert node.take_started() == ["migrate", "api"]
    assert site.status()["ready"]
    write("api:1")
    assert "nothing to change" in site.deploy().stderr

    node.behaviours.clear()
    write("api:1", "create table")
    assert started_by("deploy") == ["migrate"]
    assert started_by("rollback", "2", "--images-only", "--skip-jobs") == ["api"]
    write("api:2", "create table")
    assert "nothing to change" in site.deploy().stderr
    assert started_by("deploy", "--force-recreate") == ["migrate", "api"]


def test_a_crash_while_monitored_fails_an_update_and_an_optional_service_does_not(site):
    def write(api, extra):
        keys = {"deploy": {"update_config": {"monitor": "1h"}}, "restart": "always", **TCP}
        site.compose(
            api=versioned(site, api, depends_on={"extra": OPTIONAL}, **keys),
            extra=versioned(site, extra, **TCP),
        )

    node = Node(site)
    write(1, 1)
    site.deploy()
    before = site.pods("api")

    write(2, 1)
    deploy = site.start("deploy", "--json")
    name = deploy.wait_for_event("replica", detail="it is monitored for 1h")["replica"]
    wait_for(lambda: selects_one_template(site, "api"))
    pod = site.api.get(f"pods/{name}")
    node.report(pod, crashed(pod, "Connection refused\n"))
    assert "order: stop-first" in deploy.wait().expect(1).failure["hint"]
    assert not selects_one_template(site, "api")
    assert site.pods("api") == before

    node.behaviours["extra2"] = crashed
    write(1, 2)
    assert "extra has failed" in site.deploy().stderr
    assert [it["metadata"]["labels"]["version"] for it in site.objects("pods", "extra")] == ["2"]


def test_a_pod_that_the_kubelet_holds_back_is_replaced_until_the_timeout(site):
    def held_back(pod):
        last = crashed(pod, "Connection refused\n")
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
        return last | {"restartCount": 1, "state": waiting, "lastState": last["state"]}

    node = Node(site)
    node.behaviours["api"] = held_back
    site.compose(api=site.service(restart="always", timeout="5s", **TCP))

    failure = site.deploy_failure()

    assert (failure["reason"], failure["log"]) == ("exited", ["Connection refused"])
    assert "It was started" in failure["hint"]
    assert len(node.take_started()) > 1


def test_an_upgrade_replaces_no_pod_and_later_updates_are_stop_first(site, tmp_path):
    def write(version):
        check = {"test": "check --host db"}
        site.compose(db=versioned(site, version, expose=["80", "81"], healthcheck=check))

    if not released.is_in_history(START_FIRST_RELEASE):
        pytest.fail(f"This clone lacks the commit {START_FIRST_RELEASE}. Fetch its history.")
    site.allow_root()
    as_release = released.variables(tmp_path, START_FIRST_RELEASE)
    node, deployment = Node(site), f"deployments/{site.name}-db"
    write(1)
    site.deploy(env=as_release)
    before = site.pods()
    # A field of another manager stays through an apply, and makes the server refuse `Recreate`.
    site.api.patch(deployment, spec={"strategy": {"rollingUpdate": {"maxSurge": 3}}})

    assert "revision 1" in site.deploy().stderr
    assert site.pods() == before
    assert site.api.get(deployment)["spec"]["strategy"] == {"type": "Recreate"}

    node.behaviours["db2"] = crashed
    write(2)
    assert "revision 1 is back" in site.deploy(code=1).stderr
    assert node.take_started() == ["db1", "db2", "db1"]
    write(1)
    assert "nothing to change" in site.deploy().stderr


def test_adopt_is_refused_by_name(site):
    site.compose(api=server(site, 1))

    for command in "plan", "deploy":
        assert "not supported on Kubernetes" in site.run(command, "--adopt", code=2).stderr
    assert site.everything() == set()
