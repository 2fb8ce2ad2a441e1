"""The promises of docs/architecture.md, checked from what the simulated machines see.

Nothing here asks readyup's own records what should be true of the machines.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

SECRET = "sk-3f9a1c77e2"
_STORE = "readyup-store"
_CHANGING = ("deploy", "rollback", "scale", "restart", "forget")


class BrokenPromise(AssertionError):
    pass


@dataclass
class _Record:
    """What was so when a command began, and what it has done."""

    # The containers that served, each with its storage by path.
    serving: dict
    # Nothing was half done.
    settled: bool
    # No crash, power cut or other operator has touched the project since.
    undisturbed: bool
    # Whether the project had containers at the command's first change.
    had_containers: bool = False
    changes: list = field(default_factory=list)
    made: set = field(default_factory=set)
    deleted: set = field(default_factory=set)


class Promises:
    def __init__(self, world):
        self._world, self._broken, self._records = world, [], {}
        # What users have stored and nobody has asked to delete, each with the target that it is of.
        self.data = {}
        self._numbers = itertools.count(1)
        # By user: the kinds of container that this user's ledger can know of.
        self.known = defaultdict(set)
        # Whether the last command ended in good order, and nothing has happened since.
        self._settled = True
        self._makers = {}

    def broken(self, text):
        self._world.log(f"BROKEN: {text}")
        self._broken.append(text)

    def store_in(self, storage):
        name = f"row{next(self._numbers)}"
        storage.files.add(name)
        self.data[name] = storage.name

    def made_by(self, commands):
        made = (it for it, maker in self._makers.items() if maker in commands)
        return {_kind(it) for it in made if hasattr(it, "service")}

    def disturb(self):
        self._settled = False
        for record in self._records.values():
            record.undisturbed = False

    def check(self):
        if crashes := self._world.scheduler.crashes:
            raise BrokenPromise(f"a thread crashed: {crashes[0]!r}") from crashes[0]
        present = {name for storage in self._every_storage() for name in storage.files}
        if lost := sorted(self.data.keys() - present):
            self.broken(f"data is gone from {self.data[lost[0]]}")
        if self._broken:
            raise BrokenPromise(self._broken[0])

    def _every_storage(self):
        for machine in self._world.machines:
            yield from machine.engine.volumes.values()
            yield from machine.engine.folders.values()

    # While a command runs

    def begun(self, command):
        # A daemon that shares the command's ledger takes turns with it, and must do no harm.
        user = command.operator.user
        others = (it for it in self._records if it.alive)
        rivals = [it for it in others if it.verb != "daemon" or it.operator.user != user]
        if rivals:
            self.disturb()
        serving = {it: it.writable for it in self._world.containers() if _serves(it)}
        self._records[command] = _Record(serving, self._settled, undisturbed=not rivals)
        if command.verb in (*_CHANGING, "down"):
            self._settled = False

    def before_write(self, command):
        """What a command writes to the ledger holds even if the process is killed."""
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
            self.broken(f"{command} only looks, yet did: {action} {name}")
        if action == "create volume":
            record.made.add(subject)
            self._makers[subject] = command
        elif action == "delete volume":
            self._deleting(command, record, subject)
        elif action == "create":
            self._makers[subject] = command
            self.known[command.operator.user].add(_kind(subject))
            if SECRET in str(subject.labels):
                self.broken(f"a label of {name} holds a secret")
        elif action == "start":
            self._starting(command, machine, subject)
        elif action in ("stop", "remove"):
            self._removing(command, action, subject)

    def _deleting(self, command, record, volume):
        """Only `down --volumes` may, and a failed first deploy if it made the volume itself."""
        if "readyup.kit" in volume.labels:
            return
        self._require_same_target(command, volume)
        if "--volumes" in command.words:
            for name in volume.files:
                self.data.pop(name, None)
        elif volume.files & self.data.keys():
            self.broken(f"{command} deleted {volume.name}, which held data")
        elif command.verb != "deploy" or record.had_containers:
            self.broken(f"{command} deleted {volume.name}, and is no first deploy")
        elif not (volume in record.made or volume.name.startswith("/")):
            self.broken(f"{command} deleted {volume.name}, which it had not made")
        record.deleted.add(volume)

    def _starting(self, command, machine, container):
        if container.variable("EXCLUSIVE"):
            own = set(container.writable.values())
            for other in machine.engine.containers.values():
                rival = other.running and other.variable("EXCLUSIVE")
                if rival and own & set(other.writable.values()) and not self._racing(command):
                    self.broken(f"{container.name} and {other.name} write to one volume")

    def _racing(self, command):
        """Whether it works beside a command that has another ledger, and so no common lock."""
        user = command.operator.user
        return any(it.alive and it.operator.user != user for it in self._records)

    def _removing(self, command, action, container):
        self._require_same_target(command, container)
        known = self.known[command.operator.user]
        if command.verb == "down" or "--replace" in command.words or _kind(container) in known:
            return
        named = container.service in (*command.file["services"], _STORE)
        if not (command.verb == "deploy" and named):
            self.broken(f"{command} did {action} {container.name}, which its ledger never knew")

    def _require_same_target(self, command, subject):
        maker = self._makers.get(subject)
        theirs, ours = maker and maker.operator.target, command.operator.target
        replaced = any("--replace" in it.words for it in self._records)
        if theirs and ours and theirs != ours and not replaced:
            self.broken(f"{command} removed {subject.name}, which is of the target {theirs}")

    # When it has ended

    def ended(self, command):
        record, code = self._records[command], command.code
        said = f"{command.output} {command.events}"
        if SECRET in said:
            self.broken(f"{command} printed a secret")
        if "internal error" in said:
            self.broken(f"{command} had an internal error")
        untouched = code in (2, 3) or "Nothing was touched" in command.error
        if untouched and record.changes:
            self.broken(f"{command} exits {code}, yet did: {record.changes[0]}")
        if untouched and command.verb == "down" and record.undisturbed and record.settled:
            self._check_no_teardown_is_pending(command)
        if command.verb in ("deploy", "down"):
            self._adopt(command)
        if command.verb in _CHANGING and command.result:
            self._check_verdict(command, record)
        if command.verb == "down" and code == 0:
            self._check_down(command, record)
        if command.verb in (*_CHANGING, "down"):
            kept = "--keep-failed" in command.words
            orderly = not command.suffered and not kept and code in (0, 1, 2)
            whole = command.verb == "deploy" and code == 0
            self._settled = orderly and record.undisturbed and (record.settled or whole)

    def _check_no_teardown_is_pending(self, command):
        ledger = self._world.ledger(command.operator.user) or {}
        if (ledger.get("intent") or {}).get("phase") == "down":
            self.broken(f"{command} exits {command.code}, yet a daemon would carry it out")

    def _adopt(self, command):
        """A deploy takes over the containers of its file's services, and `down` those of all."""
        if command.code not in (2, 3):
            names = (*command.file["services"], _STORE)
            every = command.verb == "down" or "--replace" in command.words
            present = (it for it in self._world.containers() if every or it.service in names)
            self.known[command.operator.user].update(map(_kind, present))

    def _check_verdict(self, command, record):
        verdict = command.result
        if verdict.ok and record.deleted:
            self.broken(f"{command} succeeded, and deleted a volume")
        if not record.undisturbed:
            return
        if verdict.ok and command.verb == "deploy":
            self._check_ready(command)
            self._check_storage(command, record)
        elif command.code == 1 and record.settled and "--keep-failed" not in command.words:
            for container in record.serving:
                if not _serves(container) and not self._has_a_double(container):
                    self.broken(f"{command} failed, and did not bring {container.name} back")
            for container in self._world.containers():
                if self._makers[container] is command and container.variable("BROKEN"):
                    self.broken(f"{command} failed, and left {container.name}")

    def _has_a_double(self, container):
        return any(_serves(it) and _kind(it) == _kind(container) for it in self._world.containers())

    def _check_ready(self, command):
        named = [word for word in command.words[1:] if not word.startswith("--")]
        for name, service in command.file["services"].items():
            inactive = service.get("profiles") and "--profile" not in command.words
            if inactive or (named and name not in named) or service["x-readyup"].get("job"):
                continue
            right = [
                it
                for it in self._world.containers(name)
                if _serves(it) and it.config["Cmd"] == service["command"]
            ]
            if len(right) < service.get("scale", 1):
                self.broken(f"{command} said ready, and {name} has {len(right)} ready replicas")

    def _check_storage(self, command, record):
        """A service that has come to run on other storage was warned of."""
        served_by = Counter(map(_slot, record.serving))
        for old, mounts in record.serving.items():
            # A forgotten host that returns gives a slot two replicas. `forget` warned of that move.
            if served_by[_slot(old)] > 1 or self._was_left_behind(old):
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
                    self.broken(f"{command} moved {moved[0]} of {old.service} with no warning")

    def _was_left_behind(self, container):
        """Whether a `forget` that succeeded has given its slot to a later container."""
        made = [it for it in self._makers if hasattr(it, "service")]
        later = made[made.index(container) + 1 :] if container in made else made
        makers = (self._makers[it] for it in later if _slot(it) == _slot(container))
        return any(it.verb == "forget" and it.code == 0 for it in makers)

    def _check_down(self, command, record):
        admitted = [it for it in self._world.machines if f"is on {it.name}," in command.output]
        away = [it for machine in admitted for it in machine.engine.containers.values()]
        left = [it for it in self._world.containers() if it not in away]
        if record.undisturbed and left:
            self.broken(f"{command} exits 0, and left {left[0].name}")


def _serves(container):
    return container.running and bool(container.run.ports or container.run.reported)


def _slot(container):
    return container.service, container.labels["readyup.slot"]


def _kind(container):
    return container.service, container.labels["readyup.digest"]
