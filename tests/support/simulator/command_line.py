"""Runs `readyup` with its real arguments, files and output on a `World`, in simulated time.

`CommandLineProject` has the methods of `support.project.Project`. Its services can take only the
steps of `programs.py`, with no probe of a log, an exec or a health check. An HTTP probe only
connects. Time passes only while the test waits for something. Commands that wait outside the
simulated clock, such as `watch`, cannot run here.
"""

import io
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import yaml
from greenlet import getcurrent

from readyup import selection
from readyup.cli.app import Invocation, run
from readyup.cli.commands import load_app
from readyup.cli.output.render import Renderer
from readyup.supervisor.daemon import main as daemon_main
from readyup.supervisor.events import Verdict
from readyup.supervisor.state import targets
from support import command
from support.project import Project
from support.simulator import world as worlds
from support.simulator.backends import local_backend, ssh_backend
from support.standins import PROXY_IMAGE, PYTHON_IMAGE, REDIS_IMAGE

# In simulated seconds.
_PATIENCE, _POLL = 300, 0.05
# The originals. A world replaces `deployed`, because its other operators have no state directory.
_SHOW, _DEPLOYED = Renderer.__call__, targets.deployed


class CommandLineProject(Project):
    """A project in a real folder. In a world with hosts, commands use the target `remote`."""

    def __init__(self, folder, world):
        super().__init__(folder, engine=None)
        self.world, self._operator = world, world.operator()
        self._operator.file = {"services": {}}
        self.target = {"provider": "ssh", "hosts": [login(it) for it in world.machines]}
        self._gates = set()
        for machine in world.machines:
            machine.engine.gates = self._gates
            for image in (PYTHON_IMAGE, REDIS_IMAGE, PROXY_IMAGE):
                machine.engine.add_image(image)

    @contextmanager
    def patching(self):
        """Give commands their own streams and signals, and the world's machines as backends."""
        with ExitStack() as stack:
            for owner, name, replacement in (
                (selection, "open_backend", _open_backend),
                (Invocation, "catch_signals", _catch_signals),
                (Renderer, "__call__", _record_and_show),
                (targets, "deployed", _DEPLOYED),
                # The webhook and the metrics server need real threads, so neither can be used.
                (daemon_main, "WebhookSender", mock.Mock()),
                (sys, "stdout", _Stream("stdout", sys.stdout)),
                (sys, "stderr", _Stream("stderr", sys.stderr)),
            ):
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield

    def compose(self, top_level=None, /, **services):
        top_level = dict(top_level or {})
        if not self.world.is_local:
            ours = top_level.get("x-readyup", {})
            top_level["x-readyup"] = {**ours, "targets": {"remote": self.target}}
        path = super().compose(top_level, **services)
        self._operator.file = yaml.safe_load(path.read_text())
        return path

    def open_gate(self, name):
        self._gates.add(name)

    def close_gate(self, name):
        self._gates.remove(name)

    def image(self, *instructions):
        """Add an image to every machine. Only `VOLUME PATH` has an effect."""
        volumes = [it.removeprefix("VOLUME ") for it in instructions if it.startswith("VOLUME ")]
        name = f"{self.name}-image:{self.world.rng.randbytes(4).hex()}"
        for machine in self.world.machines:
            machine.engine.add_image(name, volumes)
        return name

    # Commands

    def start(self, verb, *words, env=None, cwd=None):
        words = [str(it) for it in words]
        if not (self.world.is_local or {"--host", "--target"} & {*words}):
            words += ["--target", "remote"]
        process = _Process(self._operator, (verb, *words), self.env | (env or {}), cwd or self.dir)
        self.world.launch(process)
        return Command(self, process)

    def pass_time(self, seconds):
        with self.patching():
            self.world.pass_time(seconds)

    def until(self, condition, timeout=_PATIENCE):
        """Let time pass until `condition()` is true, and return its result."""
        __tracebackhide__ = True
        deadline = self.world.scheduler.time + timeout
        while not (result := condition()):
            assert self.world.scheduler.time < deadline, f"Waited {timeout}s for {condition}"
            self.pass_time(_POLL)
        return result

    # Docker objects

    def containers(self, service=None, *, host=None):
        found = (
            Container(self.world, machine, it)
            for machine in ([host] if host else self.world.machines)
            for it in machine.engine.containers.values()
            if it.service and service in (None, it.service)
        )
        return sorted(found, key=lambda container: container.name)

    def daemons(self):
        return []

    def networks(self):
        return [it for machine in self.world.machines for it in machine.engine.networks.values()]

    def volumes(self):
        return [it for machine in self.world.machines for it in machine.engine.volumes.values()]

    def assert_nothing_left(self):
        __tracebackhide__ = True
        assert self.containers() + self.networks() + self.volumes() == []

    @contextmanager
    def watching(self):
        seen = []

        def record(action, container):
            seen.append((action, container.service))

        with ExitStack() as stack:
            for machine in self.world.machines:
                machine.engine.subscribers.append(record)
                stack.callback(machine.engine.subscribers.remove, record)
            yield seen


def login(machine):
    return f"deploy@{machine.name}"


class Container:
    """A simulated container with the attributes of docker-py's, as they were when it was listed."""

    def __init__(self, world, machine, state):
        self._world, self.host, self.state = world, machine, state
        self.id, self.name, self.status = state.id, state.name, state.status
        self.labels = state.labels
        self.attrs = machine.engine.request("GET", f"/containers/{state.id}/json")

    def __repr__(self):
        return f"<{self.name} {self.status}>"

    def logs(self):
        return "".join(f"{line}\n" for line in self.state.log).encode()

    def kill(self):
        self._request("POST", "/kill")

    def remove(self, force=False):
        self._request("DELETE", "", force=force)

    def restart(self):
        self._request("POST", "/stop")
        self._request("POST", "/start")

    def _request(self, method, action, **query):
        with self._world.changing_from_outside(self.host.engine):
            self.host.engine.request(method, f"/containers/{self.id}{action}", query=query)


class Command(command.Command):
    """A command that runs in the background, while the test waits for it or for anything else."""

    def __init__(self, project, process):
        self._project, self.process = project, process

    def so_far(self):
        process = self.process
        streams = process.stdout.getvalue(), process.stderr.getvalue()
        return command.Result(["readyup", *process.words], process.code, *streams)

    def wait(self, timeout=_PATIENCE):
        __tracebackhide__ = True
        with self._project.patching():
            has_ended = self._project.world.pass_time(timeout, lambda: not self.process.alive)
        assert has_ended, f"Still running after {timeout}s:\n{self.so_far()}"
        return self.so_far()

    def signal(self, number):
        assert number in (signal.SIGINT, signal.SIGTERM)
        self.process.invocation.signal = number
        self.process.cancel.set()

    def kill(self):
        self.process.kill()
        self._project.pass_time(0)

    def _wait_until(self, find, what, timeout):
        try:
            self._project.until(lambda: find(self.so_far()) or not self.process.alive, timeout)
        except AssertionError as error:
            error.add_note(str(self.so_far()))
            raise
        found = find(self.so_far())
        assert found, f"Ended without {what}:\n{self.so_far()}"
        return found


class _Process(worlds.Command):
    """A simulated process that runs the command line."""

    def __init__(self, operator, words, env, cwd):
        super().__init__(operator, words, faults=())
        self._env, self._cwd = env, cwd
        self.stdout, self.stderr = io.StringIO(), io.StringIO()
        self.invocation = None

    @property
    def output(self):
        return self.stdout.getvalue() + self.stderr.getvalue()

    def execute(self):
        # All commands share these, so those that run at the same time must agree on them.
        os.environ.update({k: v for k, v in self._env.items() if k.startswith("READYUP_")})
        os.chdir(self._cwd)
        return run(load_app(), self.words)


class _Stream:
    """Stands in for sys.stdout or sys.stderr, and leads to that of the process whose turn it is."""

    encoding = "utf-8"

    def __init__(self, name, otherwise):
        self._name, self._otherwise = name, otherwise

    def __getattr__(self, attribute):
        process = getattr(getcurrent(), "process", None)
        return getattr(getattr(process, self._name, self._otherwise), attribute)


def _open_backend(target):
    process = getcurrent().process
    if target is None:
        return local_backend(process)
    hosts = [it.partition("@")[2] for it in target.settings["hosts"]]
    return ssh_backend(process, hosts, target)


def _catch_signals(invocation, **_):
    process = getcurrent().process
    process.invocation, invocation.cancel = invocation, process.cancel


def _record_and_show(renderer, event):
    process = getcurrent().process
    process.emit(event)
    if isinstance(event, Verdict):
        process.result = event
    _SHOW(renderer, event)
