"""Measures a deploy to an SSH host against Compose over ssh://, and the bytes an update sends.

It uses one of the SSH test hosts, so it needs root, dockerd and sshd.
"""

import shlex
import shutil
import sys
from contextlib import closing
from functools import partial

from bench.common import (
    CHECK,
    COMPOSE,
    LONG_RUNS,
    PYTHON_IMAGE,
    READYUP,
    ROOT,
    SERVER,
    agent,
    alternate,
    engine,
    report,
    setting,
    stack,
)
from bench.floor import floor

REPLICAS = setting("REPLICAS", 10)
HTTP = {"http": {"port": 8000}}


class Operator:
    """Runs either tool in the rig's network, with a home that knows the host and has its key."""

    def __init__(self, rig, host):
        self._host = host
        home = rig.dir / "home"
        (home / ".ssh").mkdir(parents=True)
        (home / ".ssh/known_hosts").write_text(f"{host.address} {host.host_key}\n")
        config = home / ".ssh/config"
        config.write_text(f"IdentityFile {rig.key}\nUserKnownHostsFile {home}/.ssh/known_hosts\n")
        # OpenSSH, which Compose runs, finds its config by the password file and not by HOME.
        wrapper = home / "ssh"
        wrapper.write_text(
            f'#!/bin/sh\nexec {shlex.join([shutil.which("ssh"), "-F", str(config)])} "$@"\n'
        )
        wrapper.chmod(0o700)
        self._prefix = [*rig.enter_network, "env", "-u", "SSH_AUTH_SOCK", f"HOME={home}"]
        self._home = home

    def readyup(self, it, *args):
        return it.timed(*self._prefix, READYUP, *args, "--host", self._host.login)

    def compose(self, it, *args):
        variables = [f"PATH={self._home}:{it.env['PATH']}", f"DOCKER_HOST=ssh://{self._host.login}"]
        return it.timed(*self._prefix, *variables, COMPOSE, *args)


def to_ready(operator, host, how, interval):
    """Measure the time to ready.

    Compose checks every 250 ms. With no `interval`, readyup's file has only its HTTP probe.
    """
    check = interval and {"test": CHECK, "interval": 250_000_000, "retries": 200}
    bare = partial(host.call, partial(floor, [REPLICAS], url=host.url, healthcheck=check))
    with stack({}) as it:

        def ours():
            it.write({"api": agent(replicas=REPLICAS, probe=HTTP, interval=interval)})
            took = operator.readyup(it, "deploy")
            operator.readyup(it, "down")
            return took

        def theirs():
            it.write({"api": agent(replicas=REPLICAS)})
            took = operator.compose(it, "up", "--wait")
            operator.compose(it, "down")
            return took

        times = alternate({"ours": ours, "theirs": theirs, "floor": bare}, LONG_RUNS)
    work = f"{REPLICAS} replicas on one SSH host that has the image, {how}"
    report(work, times["ours"], peer="Compose over ssh://", theirs=times["theirs"], ratio=0.6)
    report(work, times["ours"], peer="the floor, on the host itself,", theirs=times["floor"])


def bytes_sent(operator, host):
    """Measure the bytes that the host receives in a deploy, as a share of the image's size."""
    with stack({"api": {"build": "api", "init": True, "x-readyup": {"ready": HTTP}}}) as it:
        source = it.dir / "api"
        source.mkdir()
        (source / "Dockerfile").write_text(
            f'FROM {PYTHON_IMAGE}\nCOPY main.py /\nCMD ["python3", "/main.py"]\n'
        )
        shares, images = [], []
        try:
            for version in range(LONG_RUNS + 1):
                (source / "main.py").write_text(f"VERSION = '{it.name} {version}'\n{SERVER}")
                before = host.bytes_received
                operator.readyup(it, "deploy")
                images.append(engine().images.get(f"{it.name}-api"))
                shares.append(100 * (host.bytes_received - before) / images[-1].attrs["Size"])
            operator.readyup(it, "down")
        finally:
            for image in images:
                image.remove(force=True)
    report("Sent after a one-line change", shares[1:], limit=5, unit="% of the image")


def main():
    sys.path.insert(0, str(ROOT / "tests"))
    from support.hosts import Rig

    with closing(Rig(engine())) as rig:
        host = rig.add_host()
        host.load(PYTHON_IMAGE)
        operator = Operator(rig, host)
        to_ready(operator, host, "with an HTTP probe in place of the check", None)
        to_ready(operator, host, "with the same file", "250ms")
        bytes_sent(operator, host)
