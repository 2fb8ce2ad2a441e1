"""A Compose project in a temporary folder, driven through the real `readyup` command.

def test_a_server_gets_ready(project):
    project.compose(api=project.agent("http=8000", ready={"tcp": 8000}))
    project.deploy()
    project.down()
    project.assert_nothing_left()
"""

import itertools
import json
import os
import shutil
import sys
import textwrap
import urllib.request
import uuid
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import docker.errors
import yaml

from support.command import COMMAND_TIMEOUT, Command
from support.forked import ForkedProcess, may_fork
from support.standins import PROXY_IMAGE, PYTHON_IMAGE, REDIS_IMAGE, ROOT

READYUP = Path(sys.executable).with_name("readyup")

NEVER = "1h"
"""A timeout longer than any test. A deploy that fails with it did not simply time out."""

_READYUP_KEYS = {"ready", "timeout", "job", "start_retries", "settle", "heartbeat_timeout"}
_READYUP_KEYS |= {"handler", "tasks", "proxy", "verify", "canary", "schedule"}
_NOT_INHERITED = ("READYUP_", "COMPOSE_", "NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED")


class Project:
    """A Compose project with a unique name. It writes the files, runs commands and asks Docker."""

    def __init__(self, folder, engine):
        self.name = f"t{uuid.uuid4().hex[:8]}"
        self.engine = engine
        # Named like the project, so that commands find the name as Compose does.
        self.dir = folder / self.name
        self.state_dir = folder / "state"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)} | {
            "READYUP_STATE_DIR": str(self.state_dir),
            "READYUP_STORE_IMAGE": REDIS_IMAGE,
            "READYUP_PROXY_IMAGE": PROXY_IMAGE,
            "READYUP_DAEMON_BASE_IMAGE": PYTHON_IMAGE,
            # Some tests change HOME, and each would then pack the daemon's image again.
            "XDG_CACHE_HOME": str(ROOT / ".pytest_cache/home"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.forks = True
        """Whether commands may skip their imports. See `forked.py`."""
        self._launcher = []
        self._commands = []
        (self.dir / "agent").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("agent_program.py"), self.dir / "agent/program.py")
        shutil.copy(Path(__file__).with_name("handlers.py"), self.dir / "agent")

    def use(self, private_engine):
        """Use a private engine. Commands run in its network, so probes can reach containers."""
        self.engine = private_engine.client
        self.env["DOCKER_HOST"] = private_engine.url
        self._launcher = private_engine.enter_network

    def export_variables(self, monkeypatch):
        """Give this process the environment of the project's commands, for one test."""
        for name in os.environ.keys() - self.env.keys():
            monkeypatch.delenv(name)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    # Files

    def write(self, name, content):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        path.write_bytes(data)
        return path

    def compose(self, top_level=None, /, **services):
        """Write compose.yaml. `top_level` holds keys such as `volumes` and `x-readyup`."""
        document = {"services": services, **(top_level or {})}
        return self.write("compose.yaml", yaml.safe_dump(document, sort_keys=False))

    def service(self, command=None, *, replicas=None, **keys):
        """A service on the Python stand-in. Keys such as `ready` go under `x-readyup`."""
        ours = {key: keys.pop(key) for key in sorted(_READYUP_KEYS & keys.keys())}
        # Without an init, a program that ignores SIGTERM delays each test by its grace period.
        service = {"image": PYTHON_IMAGE, "command": command, "init": True, **keys}
        if replicas is not None:
            service["deploy"] = {**service.get("deploy", {}), "replicas": replicas}
        if ours:
            service["x-readyup"] = {**service.get("x-readyup", {}), **ours}
        return {key: value for key, value in service.items() if value is not None}

    def shell(self, script, **keys):
        """A service that runs a shell script, in which `$` needs no escape."""
        return self.service(["sh", "-c", script.replace("$", "$$")], **keys)

    def python(self, source, **keys):
        """A service that runs the given Python source."""
        return self.service(["python3", "-c", textwrap.dedent(source).replace("$", "$$")], **keys)

    def agent(self, *steps, volumes=(), **keys):
        """A service that takes the steps listed in `agent_program.py`, then idles."""
        command = ["python3", "/agent/program.py", *steps]
        return self.service(command, volumes=["./agent:/agent:ro", *volumes], **keys)

    def handler(self, name="handle", *, scale=None, volumes=(), **keys):
        """A service whose handler is that function of `handlers.py`."""
        keys = {"working_dir": "/agent", "init": None, **keys}
        keys |= {} if scale is None else {"x-readyup": {"scale": scale}}
        volumes = ["./agent:/agent:ro", *volumes]
        return self.service(handler=f"handlers:{name}", volumes=volumes, **keys)

    def open_gate(self, name):
        """Let every agent pass its step `gate=NAME`."""
        self.write(f"agent/{name}.open", "")

    def image(self, *instructions):
        """Make an image from the Python stand-in and instructions such as `VOLUME /data`."""
        container = self.engine.containers.create(PYTHON_IMAGE)
        try:
            tag = uuid.uuid4().hex[:8]
            container.commit(f"{self.name}-image", tag, changes=list(instructions))
        finally:
            container.remove()
        return f"{self.name}-image:{tag}"

    # Commands

    def spawn(self, *args, env=None, cwd=None):
        """Start any program in the project's folder and environment."""
        return self._launch([*self._launcher, *args], env, cwd)

    def start(self, *args, env=None, cwd=None):
        """Start `readyup ARGS` in the background."""
        if not (self.forks and may_fork(args[:1], self.env | (env or {}))):
            return self.spawn(READYUP, *args, env=env, cwd=cwd)
        network = self._launcher[-1].removeprefix("--net=") if self._launcher else None
        launch = partial(ForkedProcess, network=network)
        return self._launch([READYUP, *args], env, cwd, launch=launch)

    def _launch(self, args, env, cwd, **options):
        logs = self.dir.with_name(f"{self.name}-command-{len(self._commands)}")
        env = self.env | (env or {})
        self._commands.append(
            command := Command(args, cwd=cwd or self.dir, env=env, logs=logs, **options)
        )
        return command

    def run(self, *args, code=0, timeout=COMMAND_TIMEOUT, **options):
        """Run `readyup ARGS` to its end, and expect the exit code."""
        __tracebackhide__ = True
        return self.start(*args, **options).wait(timeout).expect(code)

    def deploy(self, *args, **options):
        __tracebackhide__ = True
        return self.run("deploy", *args, **options)

    def deploy_failure(self, *args, **options):
        """Expect a first deploy to fail and to leave nothing; return its only failure."""
        result = self.deploy("--json", *args, code=1, **options)
        self.assert_nothing_left()
        return result.failure

    def down(self, *args, **options):
        __tracebackhide__ = True
        return self.run("down", *args, **options)

    def status(self, code=0):
        return self.run("status", "--json", code=code).json()

    def replicas(self, service, code=0):
        """One service's replicas, as `status --json` gives them."""
        return next(s for s in self.status(code)["services"] if s["name"] == service)["replicas"]

    def submit(self, service, *flags, **payload):
        """Return the id of a new task, or with `--wait` its result."""
        out = self.run("task", "submit", service, json.dumps(payload), *flags).stdout
        return json.loads(out) if "--wait" in flags else out.strip()

    def task(self, task_id, *flags):
        return self.run("task", "show", task_id, "--json", *flags).json()

    @staticmethod
    def get(port, path="/"):
        """Fetch from a port that is published on this machine."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.read().decode()

    # Docker objects

    def containers(self, service=None):
        labels = [self._label] + ([f"readyup.service={service}"] if service else [])
        found = self.engine.containers.list(
            all=True, filters={"label": labels}, ignore_removed=True
        )
        return sorted(found, key=lambda container: container.name)

    def container(self, service):
        found = self.containers(service)
        assert len(found) == 1, f"{service} has the containers {[c.name for c in found]}"
        return found[0]

    def daemons(self):
        """Return the installed daemon's containers."""
        ours = {"label": f"readyup.daemon={self.name}"}
        return self.engine.containers.list(all=True, filters=ours, ignore_removed=True)

    def networks(self):
        return self.engine.networks.list(filters={"label": self._label})

    def volumes(self):
        return self.engine.volumes.list(filters={"label": self._label})

    @contextmanager
    def watching(self):
        """Yield a list that, after the block, holds the (action, service) of container events."""
        seen = []
        stream = self.engine.events(
            decode=True, filters={"type": "container", "label": self._label}
        )
        with closing(stream):
            yield seen
            # Events arrive in order, so the marker container's first event is the last one to read.
            marker = self.engine.containers.create(
                PYTHON_IMAGE, labels={"readyup.project": self.name}
            )
            marker.remove()
            for event in itertools.takewhile(lambda e: e["Actor"]["ID"] != marker.id, stream):
                seen.append((event["Action"], event["Actor"]["Attributes"].get("readyup.service")))

    def assert_nothing_left(self):
        __tracebackhide__ = True
        left = self.containers() + self.daemons() + self.networks() + self.volumes()
        assert [resource.name for resource in left] == []

    def clean_up(self):
        """Force-remove everything that has this project's name, including what Compose created."""
        for command in self._commands:
            command.kill()
        if self._launcher:
            return  # A private engine is deleted with all its contents, and may be stopped.
        api = self.engine.api
        for label in (self._label, f"com.docker.compose.project={self.name}"):
            ours = {"label": label}
            for container in api.containers(all=True, filters=ours):
                _ignore_api_error(api.remove_container, container["Id"], force=True, v=True)
            for network in api.networks(filters=ours):
                _ignore_api_error(api.remove_network, network["Id"])
            for volume in api.volumes(filters=ours)["Volumes"] or ():
                _ignore_api_error(api.remove_volume, volume["Name"], force=True)
        for tag in (tag for image in api.images() for tag in image["RepoTags"] or ()):
            if self.name in tag:
                _ignore_api_error(api.remove_image, tag)

    @property
    def _label(self):
        return f"readyup.project={self.name}"


def _ignore_api_error(remove, *args, **options):
    with suppress(docker.errors.APIError):
        remove(*args, **options)
