"""Tests of `daemon --install` on a cluster. No daemon runs on the operator's machine."""

import json
import sys

import pytest

from readyup.providers.kubernetes.rbac import INGRESS_RULE, INSTALL_RULES, RULES
from support import NEVER, wait_for
from support.cluster.project import name_of
from support.cluster.tasks import finish_task, wait_until_running
from support.project import READYUP
from support.standins import ROOT
from support.versions import server

DAEMON = "readyup-daemon"
INSTALL = ("daemon", "--install")


@pytest.fixture
def site(site):
    site.target["registry"] = site.namespace.cluster.registry
    return site


def run_as(site, version, command, *words):
    program = ROOT / "tests/support/other_release.py"
    words = version, command, "--target", "cluster", *words
    return site.spawn(sys.executable, program, *words).wait().expect(0)


def daemon_pods(site):
    pods = site.objects("pods", DAEMON)
    return [name_of(it) for it in pods if "deletionTimestamp" not in it["metadata"]]


def test_it_scales_on_backlog_survives_a_deploy_and_goes_with_down(site):
    scale = {"min": 0, "max": 2, "backlog_per_replica": 1, "idle": "1s"}
    site.compose(worker=site.handler(scale=scale, stop_grace_period="1s"))
    site.deploy()

    [shown] = site.run(*INSTALL, "--json").json()["daemons"]

    assert (shown["state"], shown["is_current"]) == ("running", True)
    wait_for(lambda: not site.pods("worker"), 60, "the scale-in")
    tasks = [site.submit("worker", gate="go", echo=number) for number in range(2)]
    assert len({wait_until_running(site, task) for task in tasks}) == 2
    assert [finish_task(site, task, "go")["echo"] for task in tasks] == [0, 1]

    installed, before = daemon_pods(site), len(site.namespace.calls())
    assert "daemon" not in site.deploy().stderr
    assert daemon_pods(site) == installed
    assert len([it for it in site.namespace.calls()[before:] if DAEMON in it.uri]) == 2
    status = site.status()
    assert (status["daemon"], status["daemons"]) == (True, [shown])
    assert DAEMON not in [it["name"] for it in status["services"]]
    log = site.run("logs", DAEMON).stdout
    assert "Watching" in log
    assert "forbidden" not in log

    assert "Removed the daemon" in site.down("--volumes").stderr
    wait_for(lambda: not site.objects("replicasets"), 60)
    site.assert_nothing_left()


@pytest.mark.long
def test_under_its_own_role_it_replaces_a_frozen_worker_and_undoes_a_killed_deploy(site):
    def write(version, *steps, **keys):
        api = server(site, version, *steps, volumes=["data:/data"], **keys)
        worker = site.handler(heartbeat_timeout="4s", stop_grace_period="1s")
        site.compose({"volumes": {"data": {}}}, api=api, worker=worker)

    write(1)
    site.deploy()
    site.run(*INSTALL)

    [frozen] = site.containers("worker")
    frozen.kill("SIGSTOP")
    wait_for(lambda: frozen.name not in site.pods("worker"), 90, "the replacement")
    assert site.run("why", "--json").json()["failures"][0]["replica"] == frozen.name

    old = site.pods("api")
    write(2, "gate=never", timeout=NEVER)
    deploy = site.start("deploy")
    wait_for(lambda: set(site.pods("api")) - set(old), 60, "the new pod")
    deploy.kill()
    wait_for(lambda: "revision 1 is back" in site.run("logs", DAEMON).stdout, 120, "the undo")
    assert "forbidden" not in site.run("logs", DAEMON).stdout

    account = f"--as=system:serviceaccount:{site.namespace.name}:{site.name}-{DAEMON}"
    for refused in (["delete", "pvc"], ["create", "roles"], ["get", "secrets", "-n", "default"]):
        assert site.namespace.kubectl("auth", "can-i", *refused, account, check=False) == "no\n"


@pytest.mark.long
def test_a_user_with_the_minimal_role_upgrades_and_removes_it_but_cannot_install_it(site):
    site.compose(api=server(site, 1))
    site.deploy()
    run_as(site, "0.0.1-old", *INSTALL, "--listen", "9000")
    old, api = daemon_pods(site), site.pods("api")
    site.namespace.restrict(RULES)

    assert "Replaced the daemon" in site.deploy().stderr

    assert daemon_pods(site) != old
    assert site.pods("api") == api
    [shown] = site.status()["daemons"]
    assert shown["is_current"]
    assert "--listen=9000" in shown["flags"]

    site.run("daemon", "--uninstall")
    wait_for(lambda: not any(DAEMON in it for it in site.everything()), 60, "the collector")
    assert "has no installed daemon" in site.run("logs", DAEMON, code=2).stderr
    assert "get, create and patch roles" in site.run(*INSTALL, code=3).stderr
    assert not any(DAEMON in it for it in site.everything())


@pytest.mark.long
def test_the_documented_rights_install_it_and_a_later_release_keeps_its_code(site):
    site.namespace.restrict([*(it for it in RULES if it is not INGRESS_RULE), *INSTALL_RULES])
    site.compose(api=server(site, 1))
    site.deploy()
    run_as(site, "99.0.0-later", *INSTALL)
    later = daemon_pods(site)

    site.deploy()
    assert daemon_pods(site) == later

    file = site.compose(api=server(site, 2))
    file.write_text(file.read_text().replace("cluster:", "renamed:"))
    site.spawn(READYUP, "deploy", "--replace", "--target", "renamed").wait().expect(0)
    logs = READYUP, "logs", DAEMON, "--target", "renamed"
    wait_for(lambda: "revision 2." in site.spawn(*logs).wait().stdout, 60, "the new revision")
    site.compose(api=server(site, 1))
    site.deploy("--replace")

    site.namespace.kubectl("scale", "deployment", f"{site.name}-{DAEMON}", "--replicas=0")
    wait_for(lambda: not site.pods(DAEMON), 60)
    assert "is missing" in site.status()["notes"][0]
    assert "Started the daemon: readyup 99.0.0-later" in site.deploy().stderr
    [shown] = site.run(*INSTALL, "--stable-after", "5s", "--json").json()["daemons"]
    assert (shown["version"], shown["state"]) == ("99.0.0-later", "running")
    assert "--stable-after=5s" in shown["flags"]


@pytest.mark.long
def test_a_daemon_that_fails_leaves_the_one_before_on_duty(site):
    site.compose(api=server(site, 1))
    site.deploy()
    broken = {"READYUP_DAEMON_BASE_IMAGE": site.image("ENV PYTHONHOME=/nowhere")}

    refusal = site.run(*INSTALL, env=broken, code=1).stderr

    assert "it exited with code 1" in refusal
    assert "No module named 'encodings'" in refusal
    wait_for(lambda: not any(DAEMON in it for it in site.everything()), 60)

    run_as(site, "0.0.1-old", *INSTALL)
    old = daemon_pods(site)
    site.compose(api=server(site, 2))
    warning = site.deploy(env=broken).stderr
    assert "The previous daemon was restored" in warning
    wait_for(lambda: site.pods(DAEMON) == old, 60, "the failed pod's removal")
    assert site.status()["daemons"][0]["version"] == "0.0.1-old"

    quota = {"hard": {"pods": "1"}}
    site.api.create("resourcequotas", "full", spec=quota)
    wait_for(lambda: site.api.get("resourcequotas/full")["status"], 60)
    assert "exceeded quota" in site.run(*INSTALL, code=1).stderr
    assert site.pods(DAEMON) == old


@pytest.mark.long
def test_it_is_refused_with_no_registry_or_if_its_name_is_taken(site):
    registry = site.target.pop("registry")
    site.compose(api=server(site, 1))
    site.deploy()
    assert "needs a `registry`" in site.run(*INSTALL, code=2).stderr

    site.target["registry"] = registry
    site.compose(api=server(site, 1))
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    theirs = json.dumps(site.api.create("roles", f"{site.name}-{DAEMON}", rules=rules))
    assert "was not made by readyup" in site.run(*INSTALL, code=2).stderr
    assert json.dumps(site.api.get(f"roles/{site.name}-{DAEMON}")) == theirs
    assert not any(DAEMON in it for it in site.everything())


@pytest.mark.long
def test_it_runs_schedules_under_its_own_role(site):
    often = {"cron": "*/3 * * * * *", "timezone": "Europe/Berlin"}
    site.compose(
        api=server(site, 1),
        good=site.shell("true", schedule=often),
        broken=site.shell("echo 'FATAL: the disk is full' >&2; exit 3", schedule=often),
    )
    site.deploy()
    site.run(*INSTALL)

    wait_for(lambda: any(it["last_success"] for it in site.status()["schedules"]), 90)
    wait_for(lambda: "the disk is full" in str(site.start("why").wait()), 90, "the report")
    assert "forbidden" not in site.run("logs", DAEMON).stdout
    site.down()
    wait_for(lambda: not site.objects("replicasets"), 60)
    site.assert_nothing_left()
