"""Tests of the rules for starting and updating on Kubernetes. None needs a cluster."""

import socket
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from readyup.providers.kubernetes.objects import names, template_versions
from readyup.providers.kubernetes.objects.adapt import adapt_for_cluster
from readyup.providers.kubernetes.objects.manifests import objects_by_service
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.planner.deploy import Step, plan_commit, renewed
from readyup.providers.kubernetes.pods.pod import ContainerExit, Pod
from readyup.providers.kubernetes.pods.readiness import NO_POD_YET, PodReadiness
from readyup.providers.kubernetes.rollout.retries import PodRetries
from readyup.providers.kubernetes.rollout.traffic import route_to_all_pods, switch_to_new_pods
from readyup.supervisor import compose
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Slot
from readyup.supervisor.planner.condition import Condition, SlotState, job_key
from readyup.supervisor.planner.observation import Observation

PLAIN = {"expose": ["80"]}
PROBED = {"x-readyup": {"ready": {"tcp": 80}}}
JOB = {"x-readyup": {"job": True}}
RECREATE = {"type": "Recreate"}
# The digests of four pod templates, as an earlier release has computed them.
RELEASED = {
    "job": "d3fdc59b9c",
    "one": "b1beb3c926",
    "plain": "f753994e84",
    "several": "d1e780d96b",
}


@pytest.fixture
def revision(tmp_path):
    def make(emit=lambda _: None, **services):
        services = {name: {"image": "app:1", **keys} for name, keys in services.items()}
        data = {"services": services, "volumes": {"data": {}}}
        spec = Revision.draft(spec_of(compose.read_mapping(data, name="shop", cwd=tmp_path)))
        spec, _ = adapt_for_cluster(spec, None, ClusterSettings({}), emit)
        return resolve(spec, {name: Image("app:1", name="app:1") for name in services})

    return make


def updated(replicas=3, **update_config):
    return {"deploy": {"replicas": replicas, "update_config": update_config}}


def rolling(unavailable, surge):
    limits = {"maxUnavailable": unavailable, "maxSurge": surge}
    return {"type": "RollingUpdate", "rollingUpdate": limits}


def revised_pod(spec):
    manifests = objects_by_service(template_versions.with_revised(spec, ["api"]))["api"]
    return manifests.workload["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("keys", "strategy"),
    [
        (PLAIN, RECREATE),
        (PLAIN | updated(parallelism=2), rolling(2, 0)),
        (PLAIN | updated(1, parallelism=1), RECREATE),
        (PLAIN | updated(parallelism=1) | {"volumes": ["data:/data"]}, RECREATE),
        (PLAIN | updated(order="start-first"), rolling(0, "100%")),
        (PROBED, rolling(0, "100%")),
        (PROBED | updated(parallelism=1), rolling(0, 1)),
        ({"x-readyup": {"ready": {"exec": ["curl", "http://api"]}}}, RECREATE),
    ],
)
def test_pods_overlap_only_where_the_file_asks(revision, keys, strategy):
    assert objects_by_service(revision(api=keys))["api"].workload["spec"]["strategy"] == strategy


def test_monitor_paces_the_batches_of_a_rolling_update(revision):
    spec = revision(api=PLAIN | updated(parallelism=1, monitor="20s"))
    assert objects_by_service(spec)["api"].workload["spec"]["minReadySeconds"] == 20


def test_a_shell_check_runs_only_once_one_of_several_ports_listens(revision):
    with socket.socket() as server, socket.socket() as unused:
        for it in (server, unused):
            it.bind(("127.0.0.1", 0))
        ports = [str(it.getsockname()[1]) for it in (unused, server)]
        spec = revision(api={"expose": ports, "healthcheck": {"test": "echo checked"}})
        words = revised_pod(spec)["containers"][0]["startupProbe"]["exec"]["command"]

        def probe():
            command = [word.replace("$$", "$") for word in words]
            done = subprocess.run(command, capture_output=True, text=True, timeout=30)
            return done.returncode, done.stdout

        assert probe() == (1, "none of its ports listens yet\n")
        server.listen()
        assert probe() == (0, "checked\n")


@pytest.mark.parametrize(
    ("check", "early", "port", "delay"),
    [
        ({"test": ["CMD", "curl", "localhost:81"]}, True, 81, None),
        ({"test": ["CMD", "check"], "interval": "7s"}, True, None, 7),
        ({"test": "check", "interval": "7s"}, False, None, 7),
        ({"test": "check", "start_period": "1m"}, False, None, 5),
    ],
)
def test_another_check_waits_for_its_port_or_its_own_timing(revision, check, early, port, delay):
    keys = {"expose": ["80", "81"], "healthcheck": check, "x-readyup": {"early_check": early}}
    probe = revised_pod(revision(api=keys))["containers"][0]["startupProbe"]
    assert (probe.get("tcpSocket", {}).get("port"), probe.get("initialDelaySeconds")) == (
        port,
        delay,
    )


def test_a_check_that_calls_its_own_service_reaches_its_own_pod(revision):
    pod = revised_pod(revision(api={"healthcheck": {"test": "curl http://api"}}))
    assert pod["hostAliases"] == [{"ip": "127.0.0.1", "hostnames": ["api"]}]


def test_the_templates_of_a_released_revision_stay_the_same(revision):
    spec = revision(
        plain=PLAIN,
        one={"expose": ["80"], "healthcheck": {"test": "check"}},
        several={"expose": ["80", "81"], "healthcheck": {"test": "curl http://several"}},
        job=JOB | {"restart": "on-failure"},
    )
    assert {name: it.template for name, it in objects_by_service(spec).items()} == RELEASED


def test_a_container_name_resolves_if_a_setting_or_a_file_mentions_it(revision, tmp_path):
    (tmp_path / "nginx.conf").write_text("server shop-web-2:80;")
    front = {"environment": {"DB": "shop-db-1:5432"}, "volumes": ["./nginx.conf:/conf:ro"]}
    events = []
    spec = revision(events.append, front=front, db={}, web=updated(), other={})

    parts = (part for it in objects_by_service(spec).values() for part in it.supporting)
    found = {
        it["metadata"]["name"]: names.service_of(it) for it in parts if it["kind"] == "Service"
    }
    assert {k: v for k, v in found.items() if k != v} == {"shop-db-1": "db", "shop-web-2": "web"}
    assert [it.text for it in events] == [
        "shop-web-2: pods are not numbered, so such a name reaches any pod of web."
    ]


@pytest.mark.parametrize("ours", [{"job": True}, {"handler": "app:handle"}])
def test_an_edited_mount_replaces_a_job_or_a_handler(revision, tmp_path, ours):
    def digest(text):
        (tmp_path / "app.py").write_text(text)
        spec = revision(api={"x-readyup": ours, "volumes": ["./app.py:/app.py:ro"]})
        return spec.services["api"].digest

    assert digest("one") == digest("one") != digest("two")


def test_a_service_that_only_grows_runs_no_job_again(revision):
    spec = revision(grows=PLAIN, replaced=PLAIN, new=PLAIN, done=JOB, runs=JOB)
    manifests = objects_by_service(spec)
    steps = {
        name: Step(it, 2, [], True, replaces=name == "replaced", done=name == "done")
        for name, it in manifests.items()
    }
    live = {name: it.workload for name, it in manifests.items() if name != "new"}

    assert renewed(steps, live, spec) == {"replaced", "new", "runs"}


@pytest.mark.parametrize("is_rollback", [True, False])
def test_a_failed_job_is_recorded_as_completed_only_in_a_rollback(revision, is_rollback):
    spec = revision(job=JOB)
    request = ResolvedRequest(spec, frozenset(spec.services), "", is_rollback=is_rollback)
    failed = SlotState(spec.services["job"], Slot("job", 1), None, Condition("failed", "exited"))
    base = SimpleNamespace(state=LedgerState(), replicas=[])

    commit = plan_commit(base, request, RolloutIntent(2), [failed], [], has_acted=True)

    assert commit.completed == ([job_key(failed.service, failed.slot)] if is_rollback else [])


def test_a_switch_of_traffic_narrows_the_service_and_lets_old_workers_drain(revision):
    def patch(item, spec):
        merged = item["spec"]["selector"] | spec["selector"]
        item["spec"]["selector"] = {key: value for key, value in merged.items() if value}

    manifests = objects_by_service(revision(api=PROBED))["api"]
    settings = manifests.service.settings.updated(handler="app:handle")
    manifests = replace(manifests, service=replace(manifests.service, settings=settings))
    held, applied = manifests.with_replicas(1, held=True), []
    live = {names.key_of(it): it for it in [*manifests.supporting, held]}
    objects = SimpleNamespace(live=live, patch=patch, apply=applied.append)

    switch_to_new_pods(objects, Step(manifests, 1, [], True))
    assert live["Service/api"]["spec"]["selector"][names.TEMPLATE_LABEL] == manifests.template
    assert applied == [manifests.with_replicas(1)]
    route_to_all_pods(objects)
    assert live["Service/api"]["spec"]["selector"] == names.labels("shop", "api")


def exited(uid, started, *, exits=2, code=1):
    run = f"{uid}/{exits - 1}"
    replica = Replica(uid, uid, "api", 1, "", "exited", run, exit_code=code, restarts=exits - 1)
    return Pod(replace(replica, started=started), last_exit=ContainerExit(code), exits=exits)


def retries_for(spec, kind):
    collector = SimpleNamespace(classify_exit=lambda *_: (kind, "it broke"))
    context = SimpleNamespace(warn=lambda _: None)
    return PodRetries(SimpleNamespace(collector=collector, context=context), spec)


def judged(retries, spec, pod, now, *others):
    condition = Condition("ready") if pod.replica.running else Condition("failed", "exited")
    own = SlotState(spec.services["api"], Slot("api", 1), pod.replica, condition)
    return retries.adjust([*others, own], [pod], now)[-1].condition


@pytest.mark.parametrize(
    ("restart", "kind", "is_other_starting", "state"),
    [
        ("always", "transient", False, "starting"),
        ("always", "unknown", True, "starting"),
        ("always", "unknown", False, "failed"),
        ("always", "permanent", True, "failed"),
        ("no", "transient", True, "failed"),
        ("on-failure:1", "transient", True, "failed"),
    ],
)
def test_an_exit_is_retried_if_waiting_can_heal_it(
    revision, restart, kind, is_other_starting, state
):
    spec = revision(api=PLAIN | {"restart": restart}, db=PLAIN)
    condition = NO_POD_YET if is_other_starting else Condition("ready")
    db = SlotState(spec.services["db"], Slot("db", 1), None, condition)

    assert judged(retries_for(spec, kind), spec, exited("a", 100), 101, db).state == state


def test_a_successor_must_outlast_the_earlier_runs_and_inherits_their_deadline(revision):
    spec = revision(api=PLAIN | {"restart": "always"})
    retries, first = retries_for(spec, "transient"), exited("a", 100)
    judged(retries, spec, first, 101)
    retries.note_replaced(first)
    second = Pod(Replica("b", "b", "api", 1, "", "running", "b/0", started=110))

    assert judged(retries, spec, second, 111).detail == "restarted; waiting to see that it stays up"
    assert judged(retries, spec, second, 115).state == "ready"
    failed = judged(retries, spec, exited("b", 220), 221)
    assert (failed.state, failed.attempts) == ("failed", 4)


@pytest.mark.parametrize("healthcheck", [{}, {"Test": ["CMD", "check"]}])
def test_a_one_shot_that_is_no_job_never_completes(revision, healthcheck):
    spec = revision(api={"command": ["migrate"], "restart": "no"})
    service = replace(spec.services["api"], image=Image("app:1", healthcheck=healthcheck))
    readiness = PodReadiness(None, replace(spec, services={"api": service}))

    condition = readiness.slot_state_of(exited("a", 0, code=0), Observation(), 1).condition

    assert service.may_complete
    assert (condition.state, condition.reason) == ("stopped", "exited")
