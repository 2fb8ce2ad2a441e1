"""Measures the time from a kill to a ready replacement, against Swarm, and an idle daemon's cost.

It runs on a private engine, which needs root, so that the machine's own engine never joins a swarm.
"""

import json
import os
import queue
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from docker.types import Healthcheck, RestartPolicy, ServiceMode

from bench.common import (
    PYTHON_IMAGE,
    READYUP,
    ROOT,
    SERVER,
    TIMEOUT,
    agent,
    alternate,
    engine,
    report,
    setting,
    stack,
)

REPLICAS = 3
# A replica that runs for this long has its failure count reset, so each kill is a first failure.
STABLE = 1.0


def until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise RuntimeError(f"waited {TIMEOUT}s for {what}")
        time.sleep(0.02)
    return result


@contextmanager
def supervised(private, services):
    """Yield the stack, its daemon and a queue of the replicas that turn ready from now on."""
    with stack(services, {"DOCKER_HOST": private.url}) as project:
        # In the engine's network, as on a real host, so that probes have a route.
        project.timed(*private.enter_network, READYUP, "deploy", "--timeout", f"{TIMEOUT}s")
        flags = ["--json", "--stable-after", f"{STABLE}s"]
        daemon, ready = (
            project.start(*private.enter_network, READYUP, "daemon", *flags),
            queue.Queue(),
        )

        def read():
            for event in map(json.loads, daemon.stdout):
                if event.get("state") == "ready":
                    ready.put(event["replica"])

        threading.Thread(target=read, daemon=True).start()
        try:
            for _ in range(sum(service["deploy"]["replicas"] for service in services.values())):
                ready.get(timeout=TIMEOUT)
            yield project, daemon, ready
        finally:
            daemon.terminate()
            daemon.wait(30)


def kill_ours(api, project, ready):
    time.sleep(2 * STABLE)
    container = api.containers(filters={"label": f"readyup.project={project.name}"})[-1]
    if not ready.empty():
        raise RuntimeError("a replica changed its state between two kills")
    began = time.perf_counter()
    api.kill(container)
    ready.get(timeout=TIMEOUT)
    return time.perf_counter() - began


def swarm_service(client, name, policy):
    """Start the same agent with the same check, and return a function that times one kill."""
    check = Healthcheck(test=agent()["healthcheck"]["test"], interval=10**9, retries=200)
    client.services.create(
        PYTHON_IMAGE,
        ["python3", "-c", SERVER],
        name=name,
        init=True,
        healthcheck=check,
        mode=ServiceMode("replicated", REPLICAS),
        restart_policy=policy,
    )
    label = {"label": f"com.docker.swarm.service.name={name}"}

    def healthy():
        return client.api.containers(filters={**label, "health": "healthy"})

    def kill():
        container = until(lambda: len(found := healthy()) == REPLICAS and found, name)[-1]
        time.sleep(2 * STABLE)
        with closing(client.events(decode=True, filters=label)) as events:
            deadline = threading.Timer(TIMEOUT, events.close)
            deadline.daemon = True
            deadline.start()
            began = time.perf_counter()
            client.api.kill(container)
            next(event for event in events if event["Action"] == "health_status: healthy")
            deadline.cancel()
            return time.perf_counter() - began

    until(lambda: len(healthy()) == REPLICAS, name)
    return kill


def healing(private):
    client = private.client
    client.swarm.init(advertise_addr="127.0.0.1", listen_addr="127.0.0.1:2377")
    with supervised(private, {"web": agent(replicas=REPLICAS, interval="1s")}) as (
        project,
        _,
        ready,
    ):
        samples = alternate(
            {
                "readyup": lambda: kill_ours(client.api, project, ready),
                "Swarm": swarm_service(client, "default", None),
                "Swarm with no delay": swarm_service(client, "eager", RestartPolicy("any", 0)),
            }
        )
    client.swarm.leave(force=True)
    for peer, ratio in ("Swarm", 0.35), ("Swarm with no delay", 1.0):
        report("Kill to ready", samples["readyup"], peer=peer, theirs=samples[peer], ratio=ratio)


def idling(private):
    replicas, seconds = setting("REPLICAS", 100), setting("IDLE", 30.0)
    service = agent(replicas=replicas, interval=None, probe={"http": 8000})
    script = "echo ok > /tmp/index.html; exec busybox httpd -f -p 8000 -h /tmp"
    with supervised(private, {"web": service | {"command": ["sh", "-c", script]}}) as (
        _,
        daemon,
        _,
    ):
        process = Path("/proc", str(daemon.pid))

        def cpu():
            user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
            return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

        before = cpu()
        time.sleep(seconds)
        share = 100 * (cpu() - before) / seconds
        pages = int((process / "statm").read_text().split()[1])
    work = f"Idle with {replicas} replicas probed over HTTP"
    report(work, [share], limit=5, unit="% of a core")
    report(work, [pages * os.sysconf("SC_PAGE_SIZE") / 2**20], limit=120, unit="MiB")


def main():
    sys.path.append(str(ROOT / "tests"))
    from support.private_engine import PrivateEngine, unavailable

    if reason := unavailable():
        raise RuntimeError(reason)
    for measure in healing, idling:
        with closing(PrivateEngine(source=engine())) as private:
            private.start()
            private.load(PYTHON_IMAGE)
            measure(private)
