"""Injects seeded faults under a daemon, and checks that it heals them all and leaks nothing.

BENCH_FAULTS sets the number of faults and BENCH_SEED selects them. They come in waves. A wave hits
several slots at once, and the next begins when the project has converged.
"""

import json
import random
import signal
import statistics
import subprocess
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

import docker.errors

from bench.common import PYTHON_IMAGE, READYUP, engine, setting, stack

STORE = "readyup-store"
CONVERGE_TIMEOUT = 120
WAVE_SIZE = 8
# Shell agents start in milliseconds, so that the run's time goes to healing.
_LOOP = "rm -f /tmp/crash; until test -e /tmp/crash; do sleep 0.2; done; exit 3"
_SERVER = "echo ok > /tmp/index.html; busybox httpd -p 8000 -h /tmp; " + _LOOP
_REPORTER = """\
import os, time
from readyup_agent import reporting
if os.path.exists("/tmp/crash"):
    os.remove("/tmp/crash")
with reporting() as status:
    status.ready()
    while not os.path.exists("/tmp/crash"):
        time.sleep(0.2)
    raise RuntimeError("told to crash")
"""
FAULTS = ["kill", "remove", "crash", "stop", "restart", "pause", "double", "stray"]
STORE_FAULTS = ["kill", "remove", "restart"]


def services():
    def service(command, ready, replicas, **keys):
        return {
            "image": PYTHON_IMAGE,
            "command": command,
            "init": True,
            "stop_grace_period": "1s",
            "deploy": {"replicas": replicas},
            "x-readyup": {"ready": ready, "heartbeat_timeout": "2s"},
            **keys,
        }

    server = ["sh", "-c", _SERVER]
    return {
        "web": service(server, {"http": 8000}, 3),
        "api": service(server, {"tcp": 8000}, 3, restart="always"),
        "worker": service(["sh", "-c", f"echo up; {_LOOP}"], {"log": "up"}, 2),
        "agent": service(["python3", "-c", _REPORTER], "status", 2, restart="on-failure"),
    }


class Daemon:
    """A `readyup daemon` process, and the replica states that it has reported."""

    def __init__(self, project):
        flags = ["--json", "--max-backoff", "300ms", "--stable-after", "5s"]
        self.process = subprocess.Popen(
            [READYUP, "daemon", *flags], cwd=project.dir, env=project.env, stdout=subprocess.PIPE
        )
        # The last state that the daemon reported for each replica, by name.
        self.states = {}
        self.is_leader = False
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for event in (json.loads(line) for line in lines if line.endswith(b"\n")):
                if event["event"] == "replica":
                    self.states[event["replica"]] = event["state"]
                    self.is_leader = True

    def resource_usage(self):
        folder = Path("/proc", str(self.process.pid))
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        return {
            "MiB": int(status["VmRSS"].split()[0]) / 1024,
            "threads": int(status["Threads"]),
            "descriptors": len(list((folder / "fd").iterdir())),
        }

    def end(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self.process.wait(30)


class Chaos:
    """Injects faults into a project that has a leading daemon and a standby."""

    def __init__(self, project, seed):
        self.project, self.random, self.api = project, random.Random(seed), engine().api
        self.slots = [(STORE, 1)] + [
            (name, number + 1)
            for name, service in services().items()
            for number in range(service["deploy"]["replicas"])
        ]
        self.filters = {"label": f"readyup.project={project.name}"}
        self.injected = Counter()
        self.duplicates = []
        self.daemons = [Daemon(project), Daemon(project)]

    def close(self):
        for daemon in self.daemons:
            daemon.end()

    @property
    def leader(self):
        return next((daemon for daemon in self.daemons if daemon.is_leader), None)

    def watch(self, events):
        """Follow every start and end, so that a duplicate is seen however briefly it runs."""
        running = defaultdict(set)
        for it in self.api.containers(filters=self.filters):
            running[_slot(it["Labels"])].add(it["Id"])
        with suppress(OSError):
            for event in events:
                labels, container = event["Actor"]["Attributes"], event["Actor"]["ID"]
                if "planted" in labels:
                    continue
                if event["Action"] == "start":
                    running[_slot(labels)].add(container)
                    if len(running[_slot(labels)]) > 1:
                        self.duplicates.append(_slot(labels))
                elif event["Action"] in ("die", "destroy"):
                    running[_slot(labels)].discard(container)

    def converge(self, runs=None):
        """Wait until all slots are ready and the given runs have ended. Return their containers."""
        deadline, not_ready = time.monotonic() + CONVERGE_TIMEOUT, None
        while time.monotonic() < deadline:
            if any(daemon.process.poll() is not None for daemon in self.daemons):
                raise RuntimeError("a daemon ended by itself")
            found = self.api.containers(all=True, filters=self.filters)
            states = self.leader.states if self.leader else {}
            not_ready = [
                it["Names"]
                for it in found
                if it["State"] != "running"
                or states.get(it["Labels"]["readyup.replica"]) != "ready"
                or (
                    it["Id"] in (runs or {})
                    and self._started_at(it["Id"]) in (None, runs[it["Id"]])
                )
            ]
            if not not_ready and sorted(_slot(it["Labels"]) for it in found) == sorted(self.slots):
                return {_slot(it["Labels"]): it for it in found}
            time.sleep(0.15)
        raise RuntimeError(
            f"not converged after {CONVERGE_TIMEOUT}s and {dict(self.injected)}: {not_ready}"
        )

    def _started_at(self, container):
        with suppress(docker.errors.NotFound):
            return self.api.inspect_container(container)["State"]["StartedAt"]

    def wave(self, containers, size, *, kill_daemon):
        """Inject a fault into `size` slots. With `kill_daemon`, also kill the leader meanwhile."""
        runs, slots = {}, self.random.sample(self.slots, size)
        kill_at = self.random.randrange(size) if kill_daemon else None
        for index, slot in enumerate(slots):
            kind = self.random.choice(STORE_FAULTS if slot[0] == STORE else FAULTS)
            container = containers[slot]
            run = self._started_at(container["Id"])
            # The daemon may already have replaced the container, for example an agent that lost its
            # store.
            with suppress(docker.errors.APIError):
                self._inject(kind, container)
                self.injected[kind] += 1
                if kind not in ("double", "stray"):
                    runs[container["Id"]] = run
            if index == kill_at:
                self._kill_daemon(self.random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
        return self.converge(runs)

    def _inject(self, kind, container):
        api, id_ = self.api, container["Id"]
        if kind in ("double", "stray"):
            labels = {**container["Labels"], "planted": "1", "readyup.replica": "planted"}
            labels |= {"readyup.slot": "99"} if kind == "stray" else {}
            config = api.create_host_config(init=True, network_mode="none")
            command = ["sleep", "3600"]
            extra = api.create_container(PYTHON_IMAGE, command, labels=labels, host_config=config)
            # The daemon may remove it before it runs.
            with suppress(docker.errors.APIError):
                api.start(extra)
        elif kind == "crash":
            api.exec_start(api.exec_create(id_, ["touch", "/tmp/crash"]), detach=True)
        elif kind == "remove":
            api.remove_container(id_, force=True)
        else:
            getattr(api, kind)(id_)

    def _kill_daemon(self, number):
        leader = self.leader
        if leader.end(number) not in (0, -signal.SIGKILL):
            raise RuntimeError(f"the daemon exited with {leader.process.returncode} at SIGTERM")
        self.daemons = [*(it for it in self.daemons if it is not leader), Daemon(self.project)]
        self.injected["daemon"] += 1


def _slot(labels):
    return labels["readyup.service"], int(labels["readyup.slot"])


def run(faults, seed):
    """Return the faults by kind, and the last daemon's resource usage after each of its waves.

    Daemons are killed only in the first third, because only a long-lived process shows a leak.
    """
    with stack(services()) as project:
        project.readyup("deploy")
        with closing(Chaos(project, seed)) as chaos:
            filters = {**chaos.filters, "type": "container"}
            with closing(chaos.api.events(decode=True, filters=filters)) as events:
                watcher = threading.Thread(target=chaos.watch, args=[events], daemon=True)
                watcher.start()
                containers, usages = chaos.converge(), []
                while chaos.injected.total() < faults:
                    kill_daemon = chaos.injected.total() < faults / 3
                    containers = chaos.wave(containers, WAVE_SIZE, kill_daemon=kill_daemon)
                    usages += [] if kill_daemon else [chaos.leader.resource_usage()]
                if not watcher.is_alive():
                    raise RuntimeError("the engine's events ended early")
            if chaos.duplicates:
                raise RuntimeError(f"these slots ran twice: {chaos.duplicates}")
            _confirm_with_status(project)
    return chaos.injected, usages


def _confirm_with_status(project):
    """Check with `status`, in case the daemon was wrong. The last replica may still be starting."""
    deadline = time.monotonic() + CONVERGE_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(RuntimeError):
            return project.readyup("status")
    return project.readyup("status")


# How far the median of the run's last quarter may exceed that of the second. The first quarter is
# the warm-up. Idle connections to the engine are kept, so there may be one more descriptor for each
# fault of a wave. In a full run, a leak of one descriptor per ten faults exceeds that.
MAX_GROWTH = {"MiB": 3, "threads": 4, "descriptors": WAVE_SIZE}


def main():
    seed, began = setting("SEED", 1), time.monotonic()
    injected, usages = run(setting("FAULTS", 300), seed)
    kinds = ", ".join(f"{kind} {number}" for kind, number in sorted(injected.items()))
    print(
        f"{injected.total()} faults with seed {seed}, in {time.monotonic() - began:.0f} s: {kinds}"
    )
    print("converged after every wave; no slot ever ran twice")
    quarter, grown = max(len(usages) // 4, 1), []
    for name, max_growth in MAX_GROWTH.items():
        values = [usage[name] for usage in usages]
        early = statistics.median(values[quarter : 2 * quarter] or values)
        late = statistics.median(values[-quarter:])
        if late > early + max_growth:
            grown.append(name)
        print(f"{name}: {early:.4g} early, {late:.4g} late; at most {max_growth} more")
    if grown:
        raise RuntimeError(f"the daemon grew in {', '.join(grown)}")
