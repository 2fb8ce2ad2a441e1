"""A private dockerd, for tests that stop an engine or must start from an empty one.

It has its own network, mounts and processes, so it adds no interface, route or firewall rule to
the machine, and it reaches nothing but its own loopback and containers.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import docker
import requests

from support.standins import run_set_up_script
from support.waiting import wait_for

_CLONE_NEWNET = 0x40000000
# The first process in the engine's PID namespace. It reaps orphans until its input closes, so the
# engine and its containers also end when the test run is killed.
_INIT = "mount -t tmpfs tmpfs /run && echo up && { cat <&0 & wait $!; }"


def unavailable():
    """Install what a private engine needs. Return why none can run here, if so."""
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("dockerd"):
        return "Private engines and hosts need Linux, root and dockerd."
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "Private engines and hosts need the right to make namespaces."
    return run_set_up_script("install-tools", "network")


class PrivateEngine:
    """A dockerd in its own namespaces. `source` is a client for the engine to copy images from."""

    def __init__(self, source):
        self._source = source
        # Not under pytest's folder, because the path of a unix socket is limited to 107 bytes.
        self.dir = Path(tempfile.mkdtemp(prefix="readyup-engine-"))
        self.url = f"unix://{self.dir}/docker.sock"
        (self.dir / "daemon.json").write_text("{}")
        self._network = _start_holder(
            "unshare", "--net", "sh", "-c", "ip link set lo up && echo up && cat"
        )
        self.enter_network = ["nsenter", f"--net=/proc/{self._network.pid}/ns/net"]
        """A prefix that runs a command in the engine's network."""
        self._machine = self._dockerd = self.client = None

    def start(self):
        """Start the engine. Images, containers and volumes survive `stop` and `kill`."""
        if self._machine is None:
            isolate = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
            self._machine = _start_holder(*self.enter_network, *isolate, "bash", "-c", _INIT)
        with (self.dir / "dockerd.log").open("ab") as log:
            self._dockerd = subprocess.Popen(
                self._inside(*self._dockerd_args()), stdout=log, stderr=log
            )
        wait_for(self._responds_to_ping, 60, "the private engine")

    def stop(self):
        """Shut the engine down gracefully, as a service manager would."""
        terminate = self._inside("sh", "-c", "kill $(cat /run/docker.pid)")
        subprocess.run(terminate, check=True, timeout=30)
        self._dockerd.wait(60)

    def kill(self):
        """Kill the engine and all its containers at once, as in a power failure."""
        if self._machine is not None:
            _stop_holder(self._machine)
            self._machine = None
        if self._dockerd is not None:
            self._dockerd.wait(60)

    def load(self, *images):
        """Copy images from the machine's engine."""
        for image in images:
            self.client.images.load(self._source.api.get_image(image))

    def call(self, function, *args):
        """Call a function in the engine's network. Its sockets and threads stay there."""
        return _call_in(self._network, function, args)

    def close(self):
        self.kill()
        _stop_holder(self._network)
        if self.client is not None:
            self.client.close()
        cgroups = Path("/sys/fs/cgroup")
        for parent in [cgroups / self.dir.name, *cgroups.glob(f"*/{self.dir.name}")]:
            for folder, _, _ in os.walk(parent, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
        shutil.rmtree(self.dir)

    def _inside(self, *args):
        launcher = self._machine.pid
        mounts, pids = f"/proc/{launcher}/ns/mnt", f"/proc/{launcher}/ns/pid_for_children"
        return [*self.enter_network, f"--mount={mounts}", f"--pid={pids}", *args]

    def _dockerd_args(self):
        return [
            # With fewer garbage collections, a container costs a seventh less processor time.
            *["env", "GOGC=400", "dockerd"],
            f"--config-file={self.dir}/daemon.json",
            f"--data-root={self.dir}/data",
            "--exec-root=/run/docker",
            "--pidfile=/run/docker.pid",
            f"--host={self.url}",
            f"--cgroup-parent=/{self.dir.name}",
            "--exec-opt=native.cgroupdriver=cgroupfs",
        ]

    def _responds_to_ping(self):
        assert self._dockerd.poll() is None, (self.dir / "dockerd.log").read_text()[-4000:]
        try:
            self.client = self.client or docker.DockerClient(self.url)
            return self.client.ping()
        except (docker.errors.DockerException, requests.RequestException):
            return False


def enter_network(path):
    """Move the calling thread, and no other, into a network namespace."""
    with open(path) as network:
        if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter the network {path}")


def _call_in(holder, function, args):
    def enter_and_call():
        enter_network(f"/proc/{holder.pid}/ns/net")
        return function(*args)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_call).result()


def _start_holder(*args):
    """Start a process that prints `up` and then keeps its namespaces until its input closes."""
    process = subprocess.Popen(args, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"up\n", f"{args} failed"
    return process


def _stop_holder(process):
    process.communicate(timeout=60)
