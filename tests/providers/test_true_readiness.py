"""Tests that no provider takes an open port, or an old health check, for readiness."""

import pytest

from support.cluster.project import ClusterProject
from support.port_servers import SERVERS, port_server

REMOTE = ["ssh", "kubernetes"]


@pytest.mark.long
@pytest.mark.parametrize("site", ["local", *REMOTE, "ec2"], indirect=True)
def test_an_update_that_listens_and_then_fails_to_import_is_undone(site):
    site.compose(api=site.agent("tcp=8000", expose=["8000"]))
    site.deploy()
    site.compose(api=site.agent("listen=8000", "sleep=6", "import=faiss", expose=["8000"]))

    result = site.deploy("--json", code=1)

    assert "faiss" in result.failure["cause"]
    assert site.status()["ready"] is True


@pytest.mark.long
@pytest.mark.parametrize("site", REMOTE, indirect=True)
def test_a_healthy_server_of_any_kind_gets_ready(site):
    # The kubelet's own probe can fail on a connection that is reset at once.
    names = [it for it in SERVERS if it != "resets" or not isinstance(site, ClusterProject)]
    site.compose(**{it: port_server(site, it, port) for port, it in enumerate(names, 8000)})

    site.deploy()

    assert site.status()["ready"] is True


@pytest.mark.parametrize(
    "site", ["local", pytest.param("kubernetes", marks=pytest.mark.long)], indirect=True
)
def test_status_runs_a_health_check_that_the_platform_still_counts_as_passed(site):
    check = {"test": ["CMD", "test", "!", "-e", "/tmp/broken"], "interval": "1h"}
    site.compose(api=site.agent(healthcheck=check))
    site.deploy()
    assert site.status()["ready"] is True

    site.run("exec", "api", "touch", "/tmp/broken")

    [replica] = site.replicas("api", code=1)
    assert replica["state"] != "ready"
    assert "exited with code 1" in replica["detail"]
