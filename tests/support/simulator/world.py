"""Simulated machines, the operators who deploy to them, and their commands.

with World(hosts=1) as world:
    ann = world.operator()
    ann.write(db=service("tcp=80", volumes=["data:/data"]))
    ann.run("deploy", faults=[Fault("killed", "change", 3)])
    assert ann.run("restart", "db").code == 2
"""

import json
import logging
import os
import random
import secrets
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from unittest import mock
from urllib.parse import urlsplit

from readyup.providers.docker.images import pull
from readyup.supervisor.daemon.loop import run_loop
from readyup.supervisor.daemon.stats import DaemonStats
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.events import Note, Teardown, Verdict
from readyup.supervisor.model.proxies import DEFAULT_PROXY_IMAGE
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.planner.healing.backoff import Backoff
from readyup.supervisor.probes.network import Http, Tcp
from readyup.supervisor.state import targets
from readyup.supervisor.store import client
from readyup.supervisor.store.config import DEFAULT_IMAGE
from readyup.supervisor.util import clock
from support.simulator import machines
from support.simulator.backends import MemoryProject
from support.simulator.images import Registry
from support.simulator.kept_revisions import KeptRevisions
from support.simulator.promises import BrokenPromise, Promises
from support.simulator.scheduler import Killed, Process, Scheduler

IMAGE, IMAGE_WITH_VOLUME = "agent", "database"
# No command may take longer than this many simulated seconds, or make more calls.
_MAX_SECONDS, _MAX_CALLS = 1800, 50_000


def service(*steps, ready=None, image=IMAGE, job=False, settings=(), **keys):
    """Return a service that runs the steps of `programs.py`, probed on port 80 by default."""
    ours = {"job": True} if job else {"ready": ready or {"tcp": 80}}
    command = ["python3", "/agent/program.py", *steps]
    return {
        "image": image,
        "command": command,
        "x-readyup": {**ours, "timeout": 5, **dict(settings)},
        **keys,
    }


def plain(*steps, image=IMAGE, **keys):
    """Return such a service with no probe under `x-readyup`. It exposes port 80."""
    return service(*steps, image=image, **{"expose": [80], **keys}) | {"x-readyup": {"timeout": 5}}


class _ErrorHandler(logging.Handler):
    """Records each error that readyup logs as a crash, which fails the run.

    `Workers` catches and logs the exception that ends a thread, so the scheduler does not see it.
    """

    def __init__(self, crashes):
        super().__init__(logging.ERROR)
        self._crashes = crashes

    def emit(self, record):
        self._crashes.append(RuntimeError(f"{record.name} logged: {record.getMessage()}"))


class World:
    """A simulation of some hosts, or with no `hosts` of one local engine.

    The promises are checked throughout.
    """

    def __init__(self, hosts=0, seed=0):
        self.rng, self._seed = random.Random(seed), seed
        self.scheduler = Scheduler()
        self.is_local = not hosts
        numbers = range(1, (hosts or 1) + 1)
        self.machines = [machines.Machine(f"host{number}", self.scheduler) for number in numbers]
        self.addresses = {machine.name: machine for machine in self.machines}
        self.commands, self.trace = [], []
        self.promises, self.kept = Promises(self), KeptRevisions(self)
        # By name, the images that every machine can pull.
        self.registry = Registry()
        for machine in self.machines:
            machine.engine.images.registry = self.registry
            machine.engine.images.before_loss.append(partial(self.kept.before_image_loss, machine))
            machine.engine.add_image(IMAGE)
            machine.engine.add_image(IMAGE_WITH_VOLUME, ["/var/lib/db"])
            machine.engine.add_image(DEFAULT_IMAGE, ["/data"])
            machine.engine.add_image(DEFAULT_PROXY_IMAGE)
            machine.engine.before_change.append(partial(self.promises.before_change, machine))

    def __enter__(self):
        def token_hex(size):
            return self.rng.randbytes(size).hex()

        def connect(url, dial):
            return machines.Redis(self.machines, urlsplit(url), dial)

        outside = {k: v for k, v in os.environ.items() if k.startswith(("READYUP_", "COMPOSE_"))}
        with ExitStack() as stack:
            stack.callback(os.environ.update, outside)
            for name in outside:
                del os.environ[name]
            logger, handler = logging.getLogger("readyup"), _ErrorHandler(self.scheduler.crashes)
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
            stack.enter_context(clock.using(self.scheduler))
            stack.enter_context(mock.patch.object(secrets, "token_hex", token_hex))
            stack.enter_context(mock.patch.object(random, "random", self.rng.random))
            stack.enter_context(mock.patch.object(client, "_connect", connect))
            stack.enter_context(mock.patch.object(targets, "deployed", _no_other_targets))
            stack.enter_context(mock.patch.object(pull, "credentials", _no_credentials))
            # Only proxies have this probe, and simulated connections carry no HTTP.
            stack.enter_context(mock.patch.object(Http, "check", _check_port))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind, error, trace):
        with self._cleanup:
            for command in self.commands:
                self.scheduler.kill(command)
            self.scheduler.run(0)
        if isinstance(error, Exception):
            error.add_note("\n".join(self.trace[-400:]))

    def operator(self, user="deploy", target=None, folder="/work/shop"):
        """Return a new operator. Those with the same `user` share a ledger.

        On a local engine, `user` selects the state directory.
        """
        hosts = [] if self.is_local else [machine.name for machine in self.machines]
        return Operator(self, user, target, folder, hosts)

    def launch(self, command, faults=()):
        self.commands.append(command)
        self.log(" ".join([f"$ {command}", *(f"[{fault}]" for fault in faults)]))
        self.promises.on_command_start(command)
        self.scheduler.note_activity()
        self.scheduler.start(command, command.main)
        return command

    @contextmanager
    def changing_from_outside(self, engine):
        """The block's requests are not readyup's, and are not checked against the promises."""
        self.promises.note_outside_change()
        hooks, engine.before_change = engine.before_change, []
        try:
            yield
        finally:
            engine.before_change = hooks

    def machine_at(self, address):
        return self.addresses.get(address)

    def log(self, text):
        self.trace.append(f"{self.scheduler.time - 1000:9.3f} {text}")

    def pass_time(self, seconds, until=lambda: False):
        reached = self.scheduler.run(seconds, until)
        self.promises.check()
        return reached

    def containers(self, service=None, *, running=False):
        found = (it for machine in self.machines for it in machine.engine.containers.values())
        replicas = (it for it in found if it.service and service in (None, it.service))
        return [it for it in replicas if it.running or not running]

    def volumes(self):
        """Return every volume, and every folder that was ever mounted, by name."""
        engines = [machine.engine for machine in self.machines]
        return {name: it for e in engines for name, it in (e.volumes | e.folders).items()}

    def use(self):
        """Store data in every volume that a running container can write to."""
        for container in self.containers(running=True):
            for storage in container.writable.values():
                self.promises.store_in(storage)

    # The ledger

    def back_up(self, user="deploy"):
        files = [dict(machine.folders[user].files) for machine in self.machines]
        running = [it for it in self.commands if it.alive and it.operator.user == user]
        return user, files, set(self.promises.known[user]), running

    def restore(self, backup):
        user, files, known, running = backup
        self.log(f"the ledger of {user} is {'restored' if any(files) else 'lost'}")
        for machine, saved in zip(self.machines, files, strict=True):
            machine.folders[user].files = dict(saved)
        # A command that was running during the backup had already recorded what it would create.
        self.kept.note_lost_tags()
        self.promises.stops.forget()
        self.promises.known[user] = known | self.promises.made_by(running)

    def lose_ledger(self, user="deploy"):
        self.restore((user, [{}] * len(self.machines), set(), []))

    def ledger(self, user="deploy"):
        """Return the content of the first machine's ledger.json."""
        raw = self.machines[0].folders[user].files.get("ledger.json")
        return json.loads(raw)["data"] if raw else None


@dataclass
class Operator:
    """A person who runs commands, with a project folder, an SSH user and a target."""

    world: World
    user: str
    target: str | None
    folder: str
    hosts: list
    file: dict = field(default_factory=dict)
    keep_revisions: int | None = None

    def write(self, **services):
        """Replace the Compose file. The named volumes that the services use are declared too."""
        mounts = (it.split(":") for s in services.values() for it in s.get("volumes", ()))
        named = {parts[0]: {} for parts in mounts if len(parts) > 1 and parts[0][0] not in "./"}
        self.file = {"services": services, "volumes": named}
        if self.keep_revisions:
            self.file["x-readyup"] = {"keep_revisions": self.keep_revisions}

    def start(self, *words, faults=()):
        return self.world.launch(Command(self, words, faults), faults)

    def run(self, *words, faults=()):
        return self.start(*words, faults=faults).wait()


class Command(Process):
    """One readyup process. `code` stays None if it is killed."""

    def __init__(self, operator, words, faults):
        super().__init__()
        self.operator, self.world = operator, operator.world
        self.words, self.verb = words, words[0]
        self.file, self.hosts = operator.file, list(operator.hosts)
        self.code, self.result, self.error, self.events = None, None, "", []
        self.cancel = self.world.scheduler.event()
        self.counts, self.suffered = Counter(), []
        self._faults = {(fault.scope, fault.number): fault for fault in faults}
        self._number = len(self.world.commands) + 1

    def __str__(self):
        who = "@".join(filter(None, [self.operator.user, self.operator.target]))
        return f"#{self._number} {who} {self.operator.folder}: readyup {' '.join(self.words)}"

    @property
    def output(self):
        texts = [it.text for it in self.events if isinstance(it, Note)]
        texts += [it.summary for it in self.events if isinstance(it, Teardown | Verdict)]
        return "\n".join([*texts, self.error])

    def wait(self):
        if not self.world.pass_time(_MAX_SECONDS, lambda: not self.alive):
            raise BrokenPromise(f"{self} does not end")
        return self

    def stop(self):
        self.cancel.set()
        return self.wait()

    def kill(self):
        self.world.log(f"#{self._number} is killed")
        self.world.scheduler.kill(self)

    def main(self):
        try:
            self.code = self.execute()
        finally:
            if self.alive:
                self.world.log(f"#{self._number} exits {self.code} {self.error}")
                self.world.promises.on_command_end(self)
                self.world.scheduler.kill(self)

    def execute(self):
        """Do the command's work, and return its exit code."""
        project = MemoryProject(self)
        try:
            return self._run_command(project, *self.words)
        except ReadyupError as error:
            self.error = project.masker.mask(str(error))
            return error.exit_code

    def _run_command(self, project, verb, *words):
        flags = {word for word in words if word.startswith("--")}
        names = [word for word in words if word not in flags]
        wait = 60 if "--lock-wait" in flags else 0
        options = Options("--keep-failed" in flags, wait, "--replace" in flags)
        if verb == "daemon":
            run_loop(project.backend, project.context, Backoff(), DaemonStats())
            return 0
        if verb == "status":
            self.result = project.status()
            return 0 if self.result.ready else 1
        if verb == "plan":
            self.result = project.plan(
                project.read_spec(names), partial=bool(names), named=names, adopt="--adopt" in flags
            )
            return 0
        if verb == "prune":
            self.result = project.prune(dry_run="--dry-run" in flags)
            return 4 if self.result.problems else 0
        if verb == "down":
            self.world.kept.note_lost_tags()
            self.result = project.down(volumes="--volumes" in flags, lock_wait=options.lock_wait)
            return 0 if self.result.complete else 4
        if verb == "stop":
            verdict = project.stop(names, grace=0 if "--now" in flags else None, lock_wait=wait)
        elif verb == "deploy":
            spec, adopt = project.read_spec(names), "--adopt" in flags
            recreate = (names or list(spec.services)) if "--force-recreate" in flags else ()
            verdict = project.deploy(
                spec,
                partial=bool(names),
                options=options,
                recreate=recreate,
                adopt=adopt,
                named=names,
            )
        elif verb == "rollback":
            skip_jobs, images_only = "--skip-jobs" in flags, "--images-only" in flags
            verdict = project.rollback(
                None, None, options, skip_jobs=skip_jobs, images_only=images_only
            )
        elif verb == "scale":
            counts = {name: int(number) for name, number in (it.split("=") for it in names)}
            verdict = project.scale(counts, None, options)
        else:
            subject = {"restart": names, "start": names, "forget": names and names[0]}[verb]
            verdict = getattr(project, verb)(subject, None, options)
        self.result = verdict
        if verdict is None:
            return 0
        return 4 if not verdict.teardown.complete else 0 if verdict.ok else 1

    def emit(self, event):
        self.events.append(event)
        if text := getattr(event, "text", None) or getattr(event, "summary", None):
            self.world.log(f"#{self._number} says: {text}")

    def loses_an_event(self):
        return self.world.rng.random() < 0.03

    def call(self, link, what, effect, scope, timeout, refused):
        """Make one call to a machine, and inject the fault that is planned for it, if any."""
        scheduler, counts = self.world.scheduler, self.counts
        if not self.alive:
            raise Killed
        fault = None
        for counted in ("call", "change", "write"):
            counts[counted] += 1
            fault = self._faults.get((counted, counts[counted])) or fault
            if counted == scope:
                break
        if counts["call"] == _MAX_CALLS:
            self.world.promises.record_violation(f"{self} does not end")
            self.kill()
        # Most reads do not yield to other threads. That makes a run much faster, and hides few
        # interleavings.
        if scope != "call" or self.world.rng.random() < 0.1:
            scheduler.sleep(self.world.rng.random() * 0.02)
        else:
            scheduler.time += 0.0001
        if link.down_reason:
            raise link.down()
        if what == "write ledger.json":
            self.world.promises.before_write(self)
        if fault is None:
            return effect()
        self.suffered.append(fault)
        self.world.log(f"#{self._number} {what} on {link.machine.name}: {fault}")
        return self._inject_fault(fault, link, effect, timeout, refused)

    def _inject_fault(self, fault, link, effect, timeout, refused):
        scheduler, machine = self.world.scheduler, link.machine
        kind = fault.kind.removesuffix(" after")
        if kind == "interrupted":
            self.cancel.set()
            return effect()
        if kind == "disk full":
            machine.full_until = scheduler.time + fault.seconds
            return effect()
        if kind == "hangs":
            scheduler.sleep(min(fault.seconds, timeout))
        if kind != fault.kind and not link.down_reason:
            try:
                answer = effect()
            except ReadyupError:
                answer = None
            # If the response to taking a lock is lost, the lock is released when its channel
            # closes.
            getattr(answer, "release", lambda: None)()
        if kind == "refused":
            raise refused("input/output error")
        if kind == "hangs":
            scheduler.sleep(max(timeout - fault.seconds, 0))
        elif kind == "dropped":
            link.drop(fault.seconds)
        elif kind == "power cut":
            cut_power(self.world, machine, fault.seconds)
        else:
            self.kill()
        if not self.alive:
            raise Killed
        raise link.down("timed out")


def cut_power(world, machine, seconds):
    """Power a machine off for `seconds`. If it is the local one, its commands are killed too."""
    world.log(f"{machine.name} is off for {seconds:g}s")
    world.promises.note_outside_change()
    for command in world.commands if world.is_local else ():
        world.scheduler.kill(command)
    machine.power_off()
    world.scheduler.later(seconds, machine.power_on)


def _check_port(probe, target):
    return Tcp(probe.port).check(target)


def _no_other_targets(project):
    return []


def _no_credentials(repository):
    return {}
