"""Checks the promises of docs/architecture.md against the state of the simulated machines.

The checks never rely on readyup's own records for what should be true of the machines.
"""

import itertools
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from readyup.supervisor.model.proxies import service_behind
from support.simulator.proxies import RoutePromises
from support.simulator.stops import StopPromises

SECRET = "sk-3f9a1c77e2"
_STORE = "readyup-store"
_MUTATING_COMMANDS = ("deploy", "rollback", "scale", "restart", "forget", "start", "stop")


class BrokenPromise(AssertionError):
    """readyup did something that its documentation rules out."""


@dataclass
class _Record:
    """The state at the start of a command, and the changes that the command has made."""

    # The containers that were serving, each with its storage by mount path.
    serving: dict
    # No earlier command had left unfinished work.
    settled: bool
    # No crash, power cut or other operator has touched the project since.
    undisturbed: bool
    # Whether the project had containers at the command's first change.
    had_containers: bool = False
    # By slot, the addresses of its serving containers, each with its machine.
    addresses: dict = field(default_factory=dict)
    # The runs that were going on.
    runs: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    made: set = field(default_factory=set)
    deleted: set = field(default_factory=set)


class Promises:
    """Observes every command and every change to an engine, and records broken promises."""

    def __init__(self, world):
        self._world, self._broken, self._records = world, [], {}
        # The files that users have stored and nobody has asked to delete, with their storage's
        # name.
        self.data = {}
        self._numbers = itertools.count(1)
        # By user: the (service, digest) pairs of the containers that this user's ledger can know.
        self.known = defaultdict(set)
        # Whether the last command ended cleanly, and nothing has happened since.
        self._settled = True
        self._creators = {}
        self.routes = RoutePromises(world, self.record_violation)
        self.stops = StopPromises(world, self.record_violation)

    def record_violation(self, text):
        self._world.log(f"BROKEN: {text}")
        self._broken.append(text)

    def store_in(self, storage):
        name = f"row{next(self._numbers)}"
        storage.files.add(name)
        self.data[name] = storage.name

    def made_by(self, commands):
        made = (it for it, creator in self._creators.items() if creator in commands)
        return {_service_and_digest(it) for it in made if hasattr(it, "service")}

    def note_outside_container(self, container):
        """Record a container that no command created."""
        self._creators[container] = None

    def note_outside_change(self):
        self._settled = False
        self.routes.forget()
        for record in self._records.values():
            record.undisturbed = False

    def check(self):
        if crashes := self._world.scheduler.crashes:
            raise BrokenPromise(f"a thread crashed: {crashes[0]!r}") from crashes[0]
        present = {name for storage in self._every_storage() for name in storage.files}
        if lost := sorted(self.data.keys() - present):
            self.record_violation(f"data is gone from {self.data[lost[0]]}")
        if self._broken:
            raise BrokenPromise(self._broken[0])

    def _every_storage(self):
        for machine in self._world.machines:
            yield from machine.engine.volumes.values()
            yield from machine.engine.folders.values()

    # While a command runs

    def on_command_start(self, command):
        # A daemon that shares the command's ledger also shares its lock, so it must not interfere
        # and does not count as concurrent.
        user = command.operator.user
        others = (it for it in self._records if it.alive)
        concurrent = [it for it in others if it.verb != "daemon" or it.operator.user != user]
        self.stops.on_command_start(command)
        self.routes.on_command_start(command)
        if concurrent:
            self.note_outside_change()
        serving = {it: it.writable for it in self._world.containers() if _serves(it)}
        self._records[command] = _Record(serving, self._settled, undisturbed=not concurrent)
        self._records[command].addresses = self._addresses()
        self._records[command].runs = [it.run for it in serving]
        if command.verb in (*_MUTATING_COMMANDS, "down"):
            self._settled = False

    def _addresses(self):
        found = defaultdict(set)
        for machine in self._world.machines:
            for it in filter(_serves, machine.engine.containers.values()):
                found[_slot(it)] |= {(machine.name, address) for address in it.addresses}
        return found

    def before_write(self, command):
        """Record a command's ledger write, which persists even if the process is then killed."""
        self.stops.before_write(command)
        if command.verb in ("deploy", "down"):
            self._adopt(command)

    def before_change(self, machine, action, subject):
        command = self._world.scheduler.process
        record, name = self._records[command], getattr(subject, "name", None) or subject["Name"]
        self._world.log(f"#{command._number} {action} {name} on {machine.name}")
        if not record.changes:
            record.had_containers = bool(self._world.containers())
            self.before_write(command)
        record.changes.append(f"{action} {name}")
        if command.verb in ("status", "plan"):
            self.record_violation(f"{command} only looks, yet did: {action} {name}")
        self.routes.before_change(command, action, subject)
        self.stops.before_change(command, action, subject)
        if action == "create volume":
            record.made.add(subject)
            self._creators[subject] = command
        elif action == "delete volume":
            self._check_volume_deletion(command, record, subject)
        elif action == "create":
            self._creators[subject] = command
            self.known[command.operator.user].add(_service_and_digest(subject))
            if SECRET in str(subject.labels):
                self.record_violation(f"a label of {name} holds a secret")
        elif action == "start":
            self._check_start(command, machine, subject)
        elif action in ("stop", "remove"):
            self._check_removal(command, action, subject)

    def _check_volume_deletion(self, command, record, volume):
        """Check a volume's deletion.

        Only `down --volumes` may delete one, or a failed first deploy that created it.
        """
        if "readyup.kit" in volume.labels:
            return
        self._require_same_target(command, volume)
        if "--volumes" in command.words:
            for name in volume.files:
                self.data.pop(name, None)
        elif volume.files & self.data.keys():
            self.record_violation(f"{command} deleted {volume.name}, which held data")
        elif command.verb != "deploy" or record.had_containers:
            self.record_violation(f"{command} deleted {volume.name}, and is no first deploy")
        elif not (volume in record.made or volume.name.startswith("/")):
            self.record_violation(f"{command} deleted {volume.name}, which it had not made")
        record.deleted.add(volume)

    def _check_start(self, command, machine, container):
        record = self._records[command]
        if record.settled and record.undisturbed and command.verb == "deploy" and container.service:
            self._check_versions(container, machine)
        if container.variable("EXCLUSIVE"):
            own = set(container.writable.values())
            for other in machine.engine.containers.values():
                is_exclusive = other.running and other.variable("EXCLUSIVE")
                if (
                    is_exclusive
                    and own & set(other.writable.values())
                    and not self._runs_beside_another_ledger(command)
                ):
                    self.record_violation(f"{container.name} and {other.name} write to one volume")

    def _check_versions(self, container, machine):
        """Check that a name leads to one version, for a plain service and for a new dependent."""
        for other in self._world.containers(container.service, running=True):
            is_plain = container.variable("ONE_VERSION") and other.variable("ONE_VERSION")
            if is_plain and _service_and_digest(other) != _service_and_digest(container):
                self.record_violation(f"{container.name} starts while {other.name} runs")
        for name in json.loads(container.labels["readyup.outline"])["depends_on"]:
            reached = [it for it in machine.engine.resolve(name) if not it.run.reported]
            if len(set(map(_service_and_digest, reached))) > 1:
                self.record_violation(f"{container.name} starts, and {name} has two versions")

    def _check_addresses(self, command, record):
        """Check that a plain service has kept its addresses, if a dependent kept running."""
        now = self._addresses()
        for old in (it for it in record.serving if it.variable("ONE_VERSION")):
            before, after = record.addresses[_slot(old)], now[_slot(old)]
            hosts = {host for host, _ in before}
            has_client = any(
                old.service in json.loads(it.labels["readyup.outline"])["depends_on"]
                and hosts == {host for host, _ in record.addresses[_slot(it)]}
                for it in record.serving
                if it.running and it.run in record.runs
            )
            is_plain = all(it.variable("ONE_VERSION") for it in self._world.containers(old.service))
            if has_client and is_plain and hosts == {it for it, _ in after} and before != after:
                self.record_violation(f"{command} moved {old.service} from {before} to {after}")

    def _runs_beside_another_ledger(self, command):
        """Return whether a command with another ledger, and so another lock, is running too."""
        user = command.operator.user
        return any(it.alive and it.operator.user != user for it in self._records)

    def _check_removal(self, command, action, container):
        if not container.service:
            if not any("--adopt" in it.words for it in self._records):
                self.record_violation(f"{command} did {action} Compose's {container.name}")
            return
        self._require_same_target(command, container)
        known = self.known[command.operator.user]
        if (
            command.verb == "down"
            or "--replace" in command.words
            or _service_and_digest(container) in known
        ):
            return
        named = service_behind(container.service) in (*command.file["services"], _STORE)
        if not (command.verb == "deploy" and named):
            self.record_violation(
                f"{command} did {action} {container.name}, which its ledger never knew"
            )

    def _require_same_target(self, command, subject):
        creator = self._creators.get(subject)
        theirs, ours = creator and creator.operator.target, command.operator.target
        replaced = any("--replace" in it.words for it in self._records)
        if theirs and ours and theirs != ours and not replaced:
            self.record_violation(
                f"{command} removed {subject.name}, which is of the target {theirs}"
            )

    # When it has ended

    def on_command_end(self, command):
        record, code = self._records[command], command.code
        printed = f"{command.output} {command.events}"
        if SECRET in printed:
            self.record_violation(f"{command} printed a secret")
        if "internal error" in printed or " probe raised " in printed:
            self.record_violation(f"{command} had an internal error")
        untouched = code in (2, 3) or "Nothing was touched" in command.error
        if untouched and record.changes:
            self.record_violation(f"{command} exits {code}, yet did: {record.changes[0]}")
        if untouched and command.verb == "down" and record.undisturbed and record.settled:
            self._check_no_teardown_is_pending(command)
        if command.verb in ("deploy", "down"):
            self._adopt(command)
        if command.verb in _MUTATING_COMMANDS and command.result:
            self._check_verdict(command, record)
        self.stops.on_command_end(command, is_undisturbed=record.undisturbed)
        if command.verb == "down" and code == 0:
            self._check_down(command, record)
        if command.verb in (*_MUTATING_COMMANDS, "down"):
            kept = "--keep-failed" in command.words
            ended_cleanly = not command.suffered and not kept and code in (0, 1, 2)
            full_deploy = command.verb == "deploy" and code == 0
            self._settled = ended_cleanly and record.undisturbed and (record.settled or full_deploy)

    def _check_no_teardown_is_pending(self, command):
        ledger = self._world.ledger(command.operator.user) or {}
        if (ledger.get("intent") or {}).get("phase") == "down":
            self.record_violation(
                f"{command} exits {command.code}, yet a daemon would carry it out"
            )

    def _adopt(self, command):
        """Record the containers that the ledger now knows.

        A deploy adopts those of the services in its file, and `down` adopts all.
        """
        if command.code not in (2, 3):
            names = (*command.file["services"], _STORE)
            every = command.verb == "down" or "--replace" in command.words
            present = (
                it
                for it in self._world.containers()
                if every or service_behind(it.service) in names
            )
            self.known[command.operator.user].update(map(_service_and_digest, present))

    def _check_verdict(self, command, record):
        verdict = command.result
        if verdict.ok and record.deleted:
            self.record_violation(f"{command} succeeded, and deleted a volume")
        if not record.undisturbed:
            return
        if record.settled and not command.suffered and "--keep-failed" not in command.words:
            self._check_addresses(command, record)
            if command.code in (0, 1):
                self.routes.require_routes(command)
        if verdict.ok and command.verb == "deploy":
            self._check_ready(command)
            self._check_storage(command, record)
        elif command.code == 1 and record.settled and "--keep-failed" not in command.words:
            for container in record.serving:
                if not _serves(container) and not self._has_serving_equivalent(container):
                    self.record_violation(
                        f"{command} failed, and did not bring {container.name} back"
                    )
            for container in self._world.containers():
                if self._creators[container] is command and container.variable("BROKEN"):
                    self.record_violation(f"{command} failed, and left {container.name}")

    def _has_serving_equivalent(self, container):
        return any(
            _serves(it) and _service_and_digest(it) == _service_and_digest(container)
            for it in self._world.containers()
        )

    def _check_ready(self, command):
        named = [word for word in command.words[1:] if not word.startswith("--")]
        services = command.file["services"]
        for name, service in services.items():
            if "exit=0" in service["command"] or _is_optional(name, services):
                continue
            inactive = service.get("profiles") and "--profile" not in command.words
            is_job = service.get("x-readyup", {}).get("job")
            if inactive or (named and name not in named) or is_job:
                continue
            if self.stops.excuses(command, name):
                continue
            ready = [
                it
                for it in self._world.containers(name)
                if _serves(it) and it.config["Cmd"] == service["command"]
            ]
            if len(ready) < service.get("scale", 1):
                self.record_violation(
                    f"{command} said ready, and {name} has {len(ready)} ready replicas"
                )

    def _check_storage(self, command, record):
        """Check that the deploy warned about each service that now runs on different storage."""
        served_by = Counter(map(_slot, record.serving))
        for old, mounts in record.serving.items():
            # When a forgotten host returns, a slot has two replicas. `forget` has already warned
            # about that move.
            if served_by[_slot(old)] > 1 or self._was_replaced_by_forget(old):
                continue
            for new in self._world.containers(old.service, running=True):
                same = _slot(new) == _slot(old)
                now = set(new.writable.values())
                moved = [at for at, storage in mounts.items() if storage not in now]
                warned = any(
                    old.service in it.text
                    for it in command.events
                    if getattr(it, "level", "") == "warning"
                )
                if same and moved and not warned:
                    self.record_violation(
                        f"{command} moved {moved[0]} of {old.service} with no warning"
                    )

    def _was_replaced_by_forget(self, container):
        """Return whether a successful `forget` gave this container's slot to a newer one."""
        made = [it for it in self._creators if hasattr(it, "service")]
        later = made[made.index(container) + 1 :] if container in made else made
        creators = (self._creators[it] for it in later if _slot(it) == _slot(container))
        return any(it and it.verb == "forget" and it.code == 0 for it in creators)

    def _check_down(self, command, record):
        reported_unreachable = [
            it for it in self._world.machines if f"everything on {it.name}," in command.output
        ]
        on_unreachable = [
            it for machine in reported_unreachable for it in machine.engine.containers.values()
        ]
        left = [it for it in self._world.containers() if it not in on_unreachable]
        if record.undisturbed and left:
            self.record_violation(f"{command} exits 0, and left {left[0].name}")


def _is_optional(name, services):
    needs = (it.get("depends_on", {}) for it in services.values())
    options = [it[name] if isinstance(it, dict) else {} for it in needs if name in it]
    return bool(options) and not any(it.get("required", True) for it in options)


def _serves(container):
    return container.running and bool(container.run.ports or container.run.reported)


def _slot(container):
    return container.service, container.labels.get("readyup.slot")


def _service_and_digest(container):
    return container.service, container.labels["readyup.digest"]
