"""Tests of the test cluster itself: DNS, volumes, the registry, the proxy and clean-up."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cluster.simulated import crashed
from support.standins import PYTHON_IMAGE, REDIS_IMAGE, ROOT
from support.waiting import wait_for


def run_pod(namespace, name, image, script, **spec):
    mounts = [{"name": it["name"], "mountPath": "/data"} for it in spec.get("volumes", [])]
    container = {"name": name, "image": image, "args": ["sh", "-c", script], "volumeMounts": mounts}
    namespace.enforce("baseline")
    spec |= {"containers": [container], "restartPolicy": "Never"}
    namespace.api.create("pods", name, metadata={"labels": {"app": name}}, spec=spec)


def output_of(namespace, name):
    def ended():
        return namespace.api.get(f"pods/{name}")["status"]["phase"] in ("Succeeded", "Failed")

    wait_for(ended, 120)
    return namespace.api.text(f"pods/{name}/log")


def start_kubectl(namespace, *args):
    command = [
        namespace.cluster.kubectl_program,
        f"--cache-dir={namespace.cluster.dir}/kubectl",
        *args,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=namespace.env, **pipes)


def test_pods_can_use_dns_volumes_and_pushed_images(namespace, engine):
    namespace.cluster.require("the node's disk")
    api, tag = namespace.api, f"{namespace.cluster.registry}/{namespace.name}:1"
    dockerfile = f"FROM {REDIS_IMAGE}\nENV GREETING={namespace.name}"
    engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True)
    try:
        engine.images.push(tag)
    finally:
        engine.images.remove(tag)
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    api.create("persistentvolumeclaims", "data", spec=size)
    api.create("services", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    serve = "echo $GREETING >/data/index.html; exec busybox httpd -f -h /data"
    run_pod(namespace, "web", tag, serve, volumes=[volume])
    ask = "until busybox wget -qO- http://web 2>/dev/null; do sleep 0.2; done"
    run_pod(namespace, "client", PYTHON_IMAGE, ask)

    assert output_of(namespace, "client") == f"{namespace.name}\n"
    name = api.get("persistentvolumeclaims/data")["spec"]["volumeName"]
    kept = namespace.cluster.dir / "volumes" / name / "index.html"
    assert kept.read_text() == f"{namespace.name}\n"
    assert (kept.parent.owner(), kept.with_name("lost+found").owner()) == ("root", "root")

    api.delete("pods/web", gracePeriodSeconds=0)
    api.delete("persistentvolumeclaims/data")
    wait_for(lambda: not kept.exists(), 60, "the volume's removal")


def test_requests_with_the_kubeconfig_can_be_counted_refused_and_restricted(namespace):
    pods = f"/api/v1/namespaces/{namespace.name}/pods"
    namespace.api.list("pods")
    with start_kubectl(namespace, "get", "--raw", f"{pods}?watch=1") as watch:
        wait_for(namespace.calls)
        with namespace.proxy.refusing_connections():
            watch.wait(30)
            assert "refused" in start_kubectl(namespace, "get", "--raw", pods).communicate()[0]
    assert "PodList" in start_kubectl(namespace, "get", "--raw", pods).communicate()[0]
    assert [call[:2] for call in namespace.calls()] == [("watch", "pods"), ("list", "pods")]

    namespace.restrict([{"apiGroups": [""], "resources": ["services"], "verbs": ["list"]}])
    assert "No resources" in start_kubectl(namespace, "get", "services").communicate()[0]
    assert "Forbidden" in start_kubectl(namespace, "get", "pods").communicate()[0]


def test_a_simulated_node_reports_the_status_of_the_namespaces_pods(namespace):
    def ready():
        return namespace.api.get("deployments/many")["status"].get("readyReplicas")

    node = namespace.simulate()
    namespace.enforce("baseline")
    namespace.kubectl("create", "deployment", "many", "--image=nowhere", "--replicas=30")
    wait_for(lambda: ready() == 30, 60)
    pod = namespace.api.list("pods")[0]
    node.report(pod, crashed(pod))
    wait_for(lambda: ready() == 29, 60)
    namespace.api.delete("deployments/many")
    wait_for(lambda: not namespace.api.list("pods"), 60, "the pods' removal")


@pytest.mark.long
def test_a_killed_run_leaves_no_cluster(cluster):
    cluster.require("a cluster that the tests start")
    program = (
        "from support.cluster import running_cluster\n"
        "with running_cluster() as it: print(it.dir, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT / "tests", **pipes) as run:
        folder = Path(run.stdout.readline().strip())
        cgroups = (folder / "cgroups").read_text().split()
        assert cgroups
        run.kill()
    wait_for(lambda: not folder.exists(), 90, "the cluster's removal")
    # A cgroup cannot be removed while a process is in it.
    assert not any(map(os.path.exists, cgroups))
