"""Tests of the behaviour that every provider must have."""

import signal

import pytest

from support import NEVER, wait_for
from support.cluster.project import ClusterProject
from support.versions import broken, ids, outcomes, policy_of, runs, server, versions


def on_cluster(site):
    """Return whether this is Kubernetes, where pod names have no slot and pods always restart."""
    return isinstance(site, ClusterProject)


def test_a_failed_first_deploy_quotes_the_log_leaves_nothing_and_saves_a_report(site):
    site.compose(
        {"volumes": {"data": {}}},
        good=site.agent("tcp=80", ready={"tcp": 80}, volumes=["data:/data"]),
        index=site.agent("print=loading", "import=faiss", ready={"tcp": 80}, timeout=NEVER),
    )

    result = site.deploy(code=1)

    cause = "ModuleNotFoundError: No module named 'faiss'"
    [(replica, log)] = result.quotes.items()
    assert replica.startswith(f"{site.name}-index-" + ("" if on_cluster(site) else "1-"))
    assert "loading" in log
    assert cause in log
    assert cause in result.critical
    assert "nothing is left" in result.stderr
    site.assert_nothing_left()
    [failure] = site.run("why", "--json").json()["failures"]
    assert (failure["replica"], failure["cause"], failure["log"]) == (replica, cause, log)


def test_a_project_is_deployed_operated_updated_and_taken_down(site):
    def write(api):
        reader = site.agent(
            "fetch=http://api:8000/",
            "kit",
            "ready",
            ready="status",
            volumes=["data:/data"],
            depends_on={"api": {"condition": "service_healthy"}},
        )
        site.compose({"volumes": {"data": {}}}, api=api, reader=reader)

    def api_versions():
        return [(version, state) for name, version, state in versions(site) if name == "api"]

    # A new Python for each command shows that it imports all that this provider needs.
    site.forks = False
    keys = {"expose": ["8000"], "restart": "unless-stopped"}
    write(server(site, 1, **keys))
    assert site.deploy("--json").verdict["revision"] == 1

    status = site.status()
    ready = {service["name"]: service["ready"] for service in status["services"]}
    assert ready == {"api": 1, "reader": 1, "readyup-store": 1}
    assert policy_of(site.container("api")) == ("Always" if on_cluster(site) else "unless-stopped")
    assert '"version": "1"' in site.run("logs", "reader").stdout
    script = "echo out $VERSION; echo err >&2; cat; exit 7"
    done = site.run("exec", "api", "--", "sh", "-c", script, code=7)
    assert (done.stdout, done.stderr) == ("out 1\n", "err\n")

    before = runs(site)
    assert "nothing to change" in site.deploy().stderr
    assert runs(site) == before

    before = ids(site)
    write(broken(site, 2, **keys))
    assert "this version is broken" in site.deploy(code=1).critical
    assert ids(site) == before
    assert site.status()["revision"] == 1

    write(server(site, 3, **keys))
    site.deploy()
    assert api_versions() == [("3", "running")]
    site.run("rollback")
    assert api_versions() == [("1", "running")]
    site.run("scale", "api=3")
    assert api_versions() == [("1", "running")] * 3
    assert outcomes(site) == (5, ["deployed", "failed", "deployed", "deployed", "deployed"])

    site.down("--volumes")
    site.assert_nothing_left()


@pytest.mark.parametrize(
    "site",
    [
        "local",
        "ssh",
        pytest.param("ec2", marks=pytest.mark.long),
        "kubernetes",
        pytest.param("simulated", marks=pytest.mark.programs),
    ],
    indirect=True,
)
def test_the_daemon_replaces_a_dead_replica_and_picks_up_a_new_revision(site):
    def write(version):
        keys = {"ready": "status", "replicas": 2, "environment": {"VERSION": version}}
        site.compose(worker=site.agent("print=working", "kit", "ready", **keys))

    write("1")
    site.deploy()
    daemon = site.start("daemon", "--json")
    daemon.wait_for_line("Watching .* revision 1")
    survivor, killed = site.containers("worker")

    killed.kill()

    daemon.wait_for_event("replica", service="worker", slot=2, state="ready", adopted=False)
    wait_for(lambda: killed.id not in ids(site))
    assert len(ids(site, "worker")) == 2
    assert survivor.id in ids(site)
    [failure] = site.run("why", "--json").json()["failures"]
    assert (failure["replica"], failure["log"]) == (killed.name, ["working"])

    write("2")
    site.deploy()
    daemon.wait_for_line("Watching .* revision 2")
    before = runs(site)
    daemon.signal(signal.SIGTERM)
    daemon.wait().expect(0)
    assert runs(site) == before
    assert [it for it in versions(site) if it[0] == "worker"] == [("worker", "2", "running")] * 2

    site.down("--volumes")
    site.assert_nothing_left()
