"""Tests of updates, rollbacks, recovery and locking on Kubernetes."""

import json
import signal

from support import NEVER, wait_for
from support.cluster.project import name_of
from support.cluster.simulated import crashed, running
from support.versions import broken, outcomes, runs, server

TCP = {"ready": {"tcp": 80}, "timeout": NEVER}


def simulated(site, version, **keys):
    return site.service(labels={"version": str(version)}, **TCP | keys)


def by_version(**behaviours):
    """Return a function that gives a simulated pod's status by its version, as in `v2=crashed`.

    Pods of other versions are running.
    """
    return lambda pod: behaviours.get(f"v{pod['metadata']['labels']['version']}", running)(pod)


def versions(site):
    return sorted(pod["metadata"]["labels"]["version"] for pod in site.objects("pods"))


def pending(pod):
    return None


def test_a_failed_update_is_fully_undone_and_the_old_pods_never_stop(site):
    def write(api, front, **more):
        site.compose({"volumes": {"cache": {}}}, api=api, front=front, **more)

    after = {"depends_on": ["api"], "timeout": NEVER}
    write(server(site, 1), server(site, 1, **after))
    site.deploy()
    before, objects = runs(site), site.everything()

    moved = site.agent("tcp=9000", ready={"tcp": 9000})
    # This service ignores SIGTERM. The undo must not wait for its grace period.
    extra = site.shell("exec sleep 999", init=None, stop_grace_period="1h")
    cache = site.agent("tcp=80", ready={"tcp": 80}, volumes=["cache:/cache"])
    both = {"depends_on": ["api", "extra", "cache"], "timeout": NEVER}
    write(moved, broken(site, 2, **both), extra=extra, cache=cache)
    result = site.deploy("--json", code=1)

    assert "ready" in result.states("api")
    assert result.failure["service"] == "front"
    assert result.verdict["teardown"]["restored"] == "revision 1 is back"
    assert result.verdict["teardown"]["kept_volumes"] == [f"{site.name}-cache"]
    assert runs(site) == before
    objects.add(f"persistentvolumeclaims/{site.name}-cache")
    wait_for(lambda: site.everything() == objects, what="the empty ReplicaSets to go")
    [port] = site.api.get("services/api")["spec"]["ports"]
    assert port["port"] == 8000
    assert not any(it["spec"].get("paused") for it in site.objects("deployments"))


def test_mounted_files_follow_the_revision_and_data_survives_a_failure_and_a_rollback(site):
    def write(text):
        site.write("conf/greeting", text)
        script = "cat /conf/greeting /run/secrets/token >>/data/seen; grep -v bad /conf/greeting"
        service = site.shell(
            f"{script} && exec sleep 999",
            ready={"log": "hello"},
            user="1000",
            secrets=["token"],
            volumes=["./conf:/conf:ro", "data:/data"],
        )
        site.compose({"volumes": {"data": {}}, "secrets": {"token": {"file": "token"}}}, db=service)

    site.write("token", "hush-hush\n")
    write("hello 1\n")
    site.deploy()
    write("hello 2\n")
    [change] = site.run("plan", "--json").json()["changes"]
    assert change["reasons"] == ["the files at /conf changed"]
    assert change["order"] == "stop-first (a writable mount)"
    site.deploy()
    write("bad\n")
    assert f"could write to {site.name}-data" in site.deploy(code=1).stderr
    site.run("rollback")

    seen = site.run("exec", "db", "--", "cat", "/data/seen").stdout.split("\nhush-hush\n")
    # The kubelet may have started the bad one more than once.
    assert [it for it in seen if it != "bad"] == ["hello 1", "hello 2", "hello 2", "hello 1", ""]
    assert f"kept the volume {site.name}-data" in site.down().stderr
    # The ledger stays only to record who owns the claim.
    left = {f"persistentvolumeclaims/{site.name}-data", f"secrets/readyup.{site.name}.ledger.json"}
    assert site.everything() == left


def test_restart_and_scale_work_and_a_deploy_corrects_drift_and_removes_old_services(site):
    def changes():
        found = site.run("plan", "--json").json()["changes"]
        return {it["service"]: (it["action"], *it["reasons"]) for it in found}

    site.namespace.simulate()
    restart_with_db = {"db": {"condition": "service_healthy", "restart": True}}
    db = simulated(site, 1, ports=["5432:80"])
    site.compose(db=db, api=simulated(site, 1, depends_on=restart_with_db), old=simulated(site, 1))
    site.deploy()
    before = set(site.pods())

    site.run("restart", "db")
    assert before & set(site.pods()) == set(site.pods("old"))
    assert (outcomes(site), changes()) == ((1, ["deployed"]), {})

    site.namespace.kubectl("set", "image", f"deployment/{site.name}-api", "main=other")
    site.compose(db=db, api=simulated(site, 1, depends_on=restart_with_db))
    assert changes() == {
        "api": ("replace", "its Deployment was edited outside readyup"),
        "old": ("remove", "it is not in the file"),
    }
    site.deploy()
    assert [pod["spec"]["containers"][0]["image"] for pod in site.objects("pods")] == [
        db["image"]
    ] * 2
    assert not [key for key in site.everything() if "old" in key]

    site.run("scale", "db=3")
    assert len(site.pods("db")) == 3
    site.run("scale", "db=1")
    assert len(site.pods("db")) == 1


def test_a_deploy_holds_the_lock_and_is_recovered_after_an_interrupt_or_a_kill(site):
    def begin():
        deploy = site.start("deploy")
        wait_for(lambda: versions(site) == ["1", "2"])
        return deploy

    site.namespace.simulate(by_version(v2=pending))
    site.compose(api=simulated(site, 1))
    site.deploy()
    before = site.pods()
    site.compose(api=simulated(site, 2))

    deploy = begin()
    assert f"locked by readyup deploy (pid {deploy.process.pid}" in site.deploy(code=3).stderr
    assert [name_of(it) for it in site.objects("leases")] == [f"readyup.{site.name}.lock"]
    deploy.signal(signal.SIGINT)
    deploy.wait().expect(130)
    assert site.pods() == before

    begin().kill()
    assert "did not finish" in site.status()["notes"][0]
    daemon = site.start("daemon")
    daemon.wait_for_line("revision 1 is back")
    daemon.signal(signal.SIGTERM)
    daemon.wait().expect(0)
    assert site.pods() == before

    begin().kill()
    site.compose(api=simulated(site, 3))
    # The next deploy takes over, and is killed too while it waits for the old pod's deletion.
    old = f"pods/{before[0]}"
    site.api.patch(old, metadata={"finalizers": ["example.com/hold"]})
    deploy = site.start("deploy")
    wait_for(lambda: "deletionTimestamp" in site.api.get(old)["metadata"])
    deploy.kill()
    site.api.patch(old, metadata={"finalizers": []})
    assert "Finishing the interrupted deploy of revision 5" in site.deploy().stderr
    assert versions(site) == ["3"]
    assert outcomes(site) == (5, ["deployed", *["interrupted"] * 3, "deployed"])


def test_a_deploy_that_failed_with_keep_failed_can_be_rolled_back(site):
    site.namespace.simulate(by_version(v2=crashed))
    site.compose(api=simulated(site, 1))
    site.deploy()
    before = site.pods()

    after = {"extra": {"condition": "service_healthy"}}
    site.compose(api=simulated(site, 2, depends_on=after), extra=simulated(site, 3))
    site.deploy("--keep-failed", code=1)
    assert versions(site) == ["1", "2", "3"]
    site.run("rollback")

    assert site.pods() == before


def test_an_undo_keeps_the_claims_of_the_deploy_that_it_took_over_from(site):
    def write(*volumes):
        mounts = [f"{name}:/{name}" for name in volumes]
        site.compose({"volumes": dict.fromkeys(volumes)}, db=simulated(site, 1, volumes=mounts))

    site.namespace.simulate(crashed)
    write("old")
    site.deploy("--keep-failed", code=1)
    write("old", "new")

    claims = [f"{site.name}-new", f"{site.name}-old"]
    assert f"kept the volumes {' and '.join(claims)}" in site.deploy(code=1).stderr
    assert sorted(map(name_of, site.objects("persistentvolumeclaims"))) == claims


def test_a_restored_ledger_removes_no_newer_workload(site):
    def ledger():
        return site.api.get(f"secrets/readyup.{site.name}.ledger.json")["data"]

    api = server(site, 1, volumes=["/cache"])
    site.compose(api=api)
    site.deploy()
    backup = ledger()
    site.compose(api=api, db=server(site, 1))
    site.deploy()
    before = runs(site, "db")
    patch = json.dumps({"data": backup})
    site.namespace.kubectl("patch", "secret", f"readyup.{site.name}.ledger.json", "-p", patch)

    site.start("daemon").wait_for_line("older than the running containers")
    assert f"Deployment/{site.name}-db" in site.run("restart", "api", code=3).stderr
    site.compose(api=server(site, 2, volumes=["/cache"]))
    stderr = site.deploy().stderr
    assert f"Leaving Deployment/{site.name}-db alone" in stderr
    assert "api loses its data at /cache" in stderr
    assert runs(site, "db") == before

    site.deploy("--replace")
    assert site.pods("db") == []


def test_a_renamed_service_never_shares_its_volume_with_the_old_pods(site):
    def write(name):
        site.compose({"volumes": {"data": {}}}, **{name: simulated(site, 1, volumes=["data:/d"])})

    site.namespace.simulate()
    write("db")
    site.deploy()
    before = site.pods()
    write("postgres")

    assert "would move from db to postgres" in site.deploy(code=2).stderr
    assert site.pods() == before
    site.run("scale", "db=0")
    site.deploy()
    assert site.pods() == site.pods("postgres") != []


def test_undoing_a_rename_points_the_host_name_at_the_old_service_again(site):
    site.namespace.simulate(by_version(v2=crashed))
    site.compose(old=simulated(site, 1, hostname="api"))
    site.deploy()
    before = site.pods()

    site.compose(new=simulated(site, 2, hostname="api"))
    site.deploy(code=1)

    assert site.api.get("services/api")["spec"]["selector"]["readyup.service"] == "old"
    assert site.pods() == before


def test_pods_that_a_killed_undo_has_left_without_a_controller_are_removed(site):
    site.namespace.simulate()
    site.compose(api=simulated(site, 1))
    site.deploy()
    site.api.patch(f"deployments/{site.name}-api", spec={"paused": True})
    site.namespace.kubectl("delete", "replicasets", "--all", "--cascade=orphan")

    site.compose(api=simulated(site, 2))
    site.deploy()

    assert versions(site) == ["2"]


def test_a_crashing_pod_is_replaced_once_its_dependency_is_fixed(site):
    def write(db):
        site.compose(db=simulated(site, db), api=simulated(site, 0, depends_on=["db"]))

    node = site.namespace.simulate(by_version(v2=pending))
    write(1)
    site.deploy()
    [old] = site.objects("pods", "api")
    backing_off = {"waiting": {"reason": "CrashLoopBackOff"}}
    node.report(old, {"ready": False, "state": backing_off, "lastState": crashed(old)["state"]})
    assert [it["state"] for it in site.replicas("api", code=1)] == ["backoff"]

    write(2)
    deploy = site.start("deploy", "--json")
    name = deploy.wait_for_event("replica", service="db", state="starting")["replica"]
    assert site.pods("api") == [name_of(old)]
    fixed = site.api.get(f"pods/{name}")
    node.report(fixed, running(fixed))

    assert f"Replacing {name_of(old)}" in deploy.wait().expect(0).output
    assert versions(site) == ["0", "2"]
    assert site.pods("api") != [name_of(old)]


def test_start_retries_tolerates_that_many_exits(site):
    def restarted(pod):
        return running(pod) | {"restartCount": 2, "lastState": crashed(pod)["state"]}

    site.namespace.simulate(restarted)
    site.compose(api=simulated(site, 1, start_retries=1))
    assert site.deploy_failure()["reason"] == "exited"
    site.compose(api=simulated(site, 1, start_retries=2))
    site.deploy()


def test_a_deploy_that_has_lost_its_lock_undoes_nothing(site):
    node = site.namespace.simulate(pending)
    site.compose(api=simulated(site, 1))
    deploy, lease = site.start("deploy"), f"leases/readyup.{site.name}.lock"
    [pod] = wait_for(lambda: [it for it in site.objects("pods") if it["spec"].get("nodeName")])

    site.api.patch(lease, spec={"holderIdentity": "another"})
    before = len(site.namespace.calls())
    wait_for(lambda: ("patch", "leases") in [it[:2] for it in site.namespace.calls()[before:]])
    node.report(pod, crashed(pod))

    assert "was lost" in deploy.wait().expect(4).stderr
    assert site.pods() == [name_of(pod)]
    assert site.api.get(lease)["spec"]["holderIdentity"] == "another"


def test_a_lease_from_another_machine_blocks_a_deploy_until_it_expires(site):
    site.namespace.simulate()
    site.compose(api=simulated(site, 1))
    holder = {"annotations": {"readyup.holder": "readyup deploy (pid 1, ann@far)"}}
    lease = f"readyup.{site.name}.lock"
    lease_spec = {"holderIdentity": "far", "leaseDurationSeconds": 20}
    site.api.create(
        "leases",
        lease,
        metadata=holder,
        spec=lease_spec | {"renewTime": "2999-01-01T00:00:00.000000Z"},
    )

    deploy = site.start("deploy", "--lock-wait", "5m")
    deploy.wait_for_line("Waiting for the lock, which is held by .*ann@far")
    assert site.pods() == []
    site.api.patch(f"leases/{lease}", spec={"renewTime": "2020-01-01T00:00:00.000000Z"})

    deploy.wait().expect(0)
    assert site.objects("leases") == []
