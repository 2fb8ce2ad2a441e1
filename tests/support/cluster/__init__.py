"""A real Kubernetes for tests: one node, with names, volumes and a registry.

As for a real operator, the API server and the registry can be reached from here, and pods and
services cannot. The machine gains two ports on its loopback, and no link, route or rule.

with running_cluster() as cluster, closing(Namespace(cluster)) as namespace:
    subprocess.run(["readyup", "deploy", "--target", "cluster"], env=os.environ | namespace.env)
"""

import fcntl
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support.cluster.api import Api
from support.cluster.namespace import Namespace
from support.standins import ROOT, TOOLS, obstacle
from support.waiting import wait_for

__all__ = ["Cluster", "Namespace", "running_cluster", "unavailable"]

PROGRAMS = TOOLS / "cluster"


class Cluster:
    """A running cluster, seen as its administrator. Its components' logs are in `dir`/log."""

    def __init__(self, folder):
        self.dir = folder
        facts = json.loads((folder / "cluster.json").read_text())
        self.api_address = ("127.0.0.1", facts["api"])
        self.registry = f"127.0.0.1:{facts['registry']}"
        """The machine's engine pushes to this name, and the node pulls from it."""
        self.enter_network = ["nsenter", f"--net=/proc/{facts['node']}/ns/net"]
        """A prefix that runs a command where pods and services can be reached."""
        self._enter_mounts = ["nsenter", f"--mount=/proc/{facts['node']}/ns/mnt"]
        self.authority = folder / "ca.crt"
        self.audit_log = folder / "audit.log"
        token = (folder / "token").read_text().strip()
        self.api = Api(f"https://127.0.0.1:{facts['api']}", self.authority, token)

    def signal(self, container, name):
        """Signal a container's first process, as something on its node might."""
        ctr = ["ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal={name}"]
        subprocess.run([*self._enter_mounts, *ctr, container], check=True, timeout=60)

    def forget_before(self, version):
        """Compact etcd's history, as a cluster does every few minutes."""
        command = [*self.enter_network, PROGRAMS / "bin/etcdctl", "compaction", version]
        subprocess.run(command, check=True, timeout=60)

    def kubectl(self, *args, input="", check=True):
        options = [f"--kubeconfig={self.dir}/node.kubeconfig", f"--cache-dir={self.dir}/kubectl"]
        command = [*self.enter_network, PROGRAMS / "bin/kubectl", *options, *args]
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 or not check, f"kubectl {args} failed: {done.stderr}"
        return done.stdout


def unavailable():
    """Install the cluster's programs. Return why it cannot run here, if so."""
    return obstacle("install-cluster")


def new_folder():
    """Not under pytest's folder: the path of a unix socket ends at 107 bytes."""
    return Path(tempfile.gettempdir(), f"readyup-cluster-{secrets.token_hex(4)}")


def start(folder, owner):
    """Return the cluster in `folder`. The first caller starts it, to last as long as `owner`."""
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "cluster.json").exists():
            # In a session of its own, it outlives a worker and is spared the signals of the run.
            keeper = [sys.executable, "-m", "support.cluster.manager", folder, str(owner)]
            said = subprocess.run(
                ["setsid", "--fork", *keeper],
                cwd=ROOT / "tests",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=280,
            ).stdout
            assert said == "up\n", f"The cluster did not start.\n{said}"
        return Cluster(folder)


def stop(folder):
    """Remove the cluster, if it was started."""
    if (folder / "cluster.json").exists():
        facts = (folder / "cluster.json").read_text()
        with suppress(ProcessLookupError):
            os.kill(json.loads(facts)["keeper"], signal.SIGTERM)
        wait_for(lambda: not folder.exists(), 90, "the cluster's removal")


@contextmanager
def running_cluster():
    folder = new_folder()
    try:
        yield start(folder, os.getpid())
    finally:
        stop(folder)
