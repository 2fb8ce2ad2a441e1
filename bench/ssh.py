"""Measures commands on an SSH host against Compose over ssh://, with and without a slow link.

It also counts their round trips, and the bytes that an update sends. It uses one of the SSH test
hosts, so it needs root, dockerd and sshd.
"""

import shlex
import shutil
import sys
from contextlib import closing, suppress
from functools import partial

from docker.errors import ImageNotFound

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
from bench.slow_link import SlowLink

REPLICAS = setting("REPLICAS", 10)
HTTP = {"http": {"port": 8000}}
ROUND_TRIP = 0.1
# Round trips are counted on a slower link, where the noise of other work matters less.
COUNTING_ROUND_TRIP = 0.3
MAX_ROUND_TRIPS = {"A first deploy": 40, "A deploy with no change": 20, "`status`": 14}


class Operator:
    """Runs either tool in the rig's network, with a home that knows the host and has its key."""

    def __init__(self, rig, host, link=None):
        self._login, known_as = host.login, host.address
        if link:
            self._login = f"{host.login.partition('@')[0]}@127.0.0.1:{link.port}"
            known_as = f"[127.0.0.1]:{link.port}"
        home = rig.dir / ("distant-home" if link else "home")
        (home / ".ssh").mkdir(parents=True)
        (home / ".ssh/known_hosts").write_text(f"{known_as} {host.host_key}\n")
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
        return it.timed(*self._prefix, READYUP, *args, "--host", self._login)

    def compose(self, it, *args):
        variables = [f"PATH={self._home}:{it.env['PATH']}", f"DOCKER_HOST=ssh://{self._login}"]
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


def three_commands(run, it, commands):
    """Return the seconds of a first deploy, another and a status. Then take the project down."""
    try:
        return [run(it, *command.split()) for command in commands]
    finally:
        run(it, "down")


def on_a_slow_link(operator, link):
    """Measure three replicas with the same file for both tools. Compose checks every 250 ms."""
    link.round_trip = ROUND_TRIP
    with stack({"api": agent(replicas=3)}) as it:
        ours = partial(three_commands, operator.readyup, it, ["deploy", "deploy", "status"])
        theirs = partial(three_commands, operator.compose, it, ["up --wait", "up --wait", "ps"])
        times = alternate({"ours": ours, "theirs": theirs}, LONG_RUNS)
    for index, name in enumerate(MAX_ROUND_TRIPS):
        own, other = ([run[index] for run in times[tool]] for tool in ("ours", "theirs"))
        work = f"{name}, 3 replicas, {ROUND_TRIP * 1000:g} ms away"
        report(work, own, peer="Compose over ssh://", theirs=other)


def round_trips(operator, link):
    """Count serial round trips, from how much longer each command takes on a slow link."""
    # The server listens at once, so that no round trip is hidden in a wait for it.
    service = agent(SERVER.replace("time.sleep(1)", ""), replicas=3, probe=HTTP, interval=None)
    with stack({"api": service}) as it:

        def measure(round_trip):
            link.round_trip = round_trip
            return three_commands(operator.readyup, it, ["deploy", "deploy", "status"])

        delays = {"near": partial(measure, 0), "far": partial(measure, COUNTING_ROUND_TRIP)}
        times = alternate(delays, LONG_RUNS)
    for index, (name, limit) in enumerate(MAX_ROUND_TRIPS.items()):
        pairs = zip(times["near"], times["far"], strict=True)
        counts = [(far[index] - near[index]) / COUNTING_ROUND_TRIP for near, far in pairs]
        report(f"{name}, 3 replicas with an HTTP probe", counts, limit=limit, unit="round trips")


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
                # `down` has removed the builds that lost their name.
                with suppress(ImageNotFound):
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
        with closing(rig.call(SlowLink, (host.address, 22))) as link:
            distant = Operator(rig, host, link)
            on_a_slow_link(distant, link)
            round_trips(distant, link)
