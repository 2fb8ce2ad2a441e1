"""Decides what `watch` does about some changed files."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.planner.watching.watch_rules import DEPLOY, RETRY, Rule, bind_mounts
from readyup.supervisor.util.file_index import FileChange
from readyup.supervisor.util.path_patterns import is_within

Names = frozenset[str]


@dataclass(frozen=True)
class Situation:
    """The project as its file describes it, and as it runs."""

    spec: Spec
    state: LedgerState
    current: Revision | None
    # By service, the container that stands for each slot. Only the edited services need be here.
    replicas: Mapping[str, Sequence[Replica]]
    is_local: bool = True
    # As in `Files.outlast_run`.
    files_outlast_run: bool = True
    # The services that the user has stopped. An edit waits until they are started.
    stopped: Collection[str] = ()

    @property
    def is_half_deployed(self) -> bool:
        """Whether only a deploy from the file can continue from here."""
        unfinished = self.state.unfinished
        is_other = unfinished is not None and unfinished.revision != self.state.current
        return self.current is None or is_other

    def loses_files_in_restart(self, name: str) -> bool:
        service = self.current.services.get(name) if self.current else None
        return not self.files_outlast_run or bool(service and service.restarts_by_replacement)

    def is_down(self, name: str) -> bool:
        """Whether a replica has ended, other than by finishing its work."""
        service = self.spec.services[name]
        may_end = service.may_complete or service.tasks.ephemeral
        ended = (it for it in self.replicas.get(name, ()) if not it.running)
        return any(not (may_end and it.exit_code == 0) for it in ended)


@dataclass(frozen=True)
class Copy:
    """A file or a folder to write or delete in a service's containers."""

    rule: Rule
    change: FileChange

    @property
    def target(self) -> str:
        return self.rule.target_of(self.change.path)


@dataclass(frozen=True)
class Update:
    """The part of the work that is one transaction."""

    # Deploy all of the file, and not only some services.
    is_whole: bool = False
    deploy: Names = frozenset()
    # These are deployed too, and get new containers even if their image is the same.
    rebuild: Names = frozenset()
    restart: Names = frozenset()
    # In an update that has failed: the services whose next edit repeats it.
    failed: Names = frozenset()

    def __bool__(self) -> bool:
        return self.is_deploy or bool(self.restart)

    def __or__(self, other: Update) -> Update:
        return Update(
            self.is_whole or other.is_whole,
            self.deploy | other.deploy,
            self.rebuild | other.rebuild,
            self.restart | other.restart,
            self.failed | other.failed,
        )

    @property
    def is_deploy(self) -> bool:
        return self.is_whole or bool(self.deploy or self.rebuild)

    @property
    def services(self) -> Names:
        return self.deploy | self.rebuild | self.restart

    @property
    def action(self) -> str:
        if self.rebuild and not self.is_whole:
            return "rebuild"
        return DEPLOY if self.is_deploy else "restart"

    def only(self, names: Collection[str]) -> Update:
        sets = self.deploy, self.rebuild, self.restart, self.failed
        return Update(self.is_whole, *(it.intersection(names) for it in sets))


@dataclass(frozen=True)
class Work:
    """What to do, in the order of the fields."""

    copies: Sequence[Copy] = ()
    update: Update = field(default_factory=Update)
    # Each is a service, and the `exec` of one of its rules.
    commands: Sequence[tuple[str, Json]] = ()
    # The failed update that still waits for an edit after this work.
    pending: Update = field(default_factory=Update)
    warnings: Sequence[str] = ()


def matches(rules: Iterable[Rule], changes: Sequence[FileChange]) -> list[Copy]:
    """Pair each change with each rule that it matches."""
    pairs = (Copy(rule, change) for rule in rules for change in changes)
    return [it for it in pairs if it.rule.matches(it.change.path, is_folder=it.change.is_folder)]


def initial_copies(
    rules: Iterable[Rule], files: Iterable[str], spec: Spec, *, is_local: bool
) -> list[Copy]:
    """Return the copies for the rules with `initial_sync`."""
    wanted = [it for it in rules if it.initial_sync and it.target]
    found = matches(wanted, [FileChange(it) for it in files] if wanted else [])
    return [it for it in found if _way_in(it, spec, is_local=is_local) == "sync"]


def _way_in(edit: Copy, spec: Spec, *, is_local: bool) -> str:
    """Return how the edited file gets into the containers: by `mount`, `deploy` or `sync`."""
    mounts = bind_mounts(spec, spec.services[edit.rule.service], is_local=is_local)
    holders = [it for it in mounts if is_within(edit.change.path, it["source"])]
    # A sync of a mounted file could overwrite it with itself.
    if is_local:
        return "mount" if holders else "sync"
    # A remote target has a copy of a read-only mount, which only a deploy replaces.
    return DEPLOY if any(it.get("read_only") for it in holders) else "sync"


def outlasts_start(edit: Copy, situation: Situation) -> bool:
    """Whether an edit to a stopped service still calls for work once that has been started."""
    is_deployed = _way_in(edit, situation.spec, is_local=situation.is_local) == DEPLOY
    return edit.rule.action != "restart" or is_deployed


def plan_work(
    edits: Iterable[Copy], situation: Situation, pending: Update, *, is_file_changed: bool = False
) -> Work:
    """Plan the response to the edits. `pending` is what earlier failures have left undone."""
    active = situation.spec.services.keys() - situation.stopped
    by_service: dict[str, list[Copy]] = {}
    for edit in (it for it in edits if it.rule.service in active):
        by_service.setdefault(edit.rule.service, []).append(edit)
    parts = [_plan_service(name, own, situation) for name, own in by_service.items()]
    update = Update(is_whole=is_file_changed and bool(active))
    for part in parts:
        update |= part.update
    is_retried = update.is_whole or not pending.failed.isdisjoint(by_service)
    if update and situation.is_half_deployed and not pending.is_deploy:
        # Another command has left it so, and what that one was deploying is not known.
        update |= Update(is_whole=True)
    if is_retried or (update and situation.is_half_deployed):
        update, pending = update | pending, Update()
    update = update.only(active)
    scheduled = {name for name in active if situation.spec.services[name].is_scheduled_job}
    return Work(
        [it for part in parts for it in part.copies],
        replace(update, restart=update.restart - update.rebuild - scheduled, failed=frozenset()),
        [it for part in parts for it in part.commands],
        pending,
        [it for part in parts for it in part.warnings],
    )


def _plan_service(name: str, edits: Sequence[Copy], situation: Situation) -> Work:
    service, replicas = situation.spec.services[name], situation.replicas.get(name, ())
    copies, actions = [], set()
    for edit in (it for it in edits if it.rule.action != RETRY):
        actions.update(edit.rule.action.split("+"))
        way = _way_in(edit, situation.spec, is_local=situation.is_local)
        if way == DEPLOY:
            actions.add(DEPLOY)
        elif way == "sync" and edit.rule.target and not _may_hold_data(service, edit, replicas):
            copies.append(edit)
    if not actions:
        return Work()
    is_down, warnings = situation.is_down(name), []
    is_unreachable = any(not it.running for it in replicas) and (
        not situation.files_outlast_run or any(it.change.is_deleted for it in copies)
    )
    if copies and is_unreachable:
        actions.add("rebuild")
    elif copies and "restart" in actions and situation.loses_files_in_restart(name):
        actions.remove("restart")
        if "build" in service.config:
            actions.add("rebuild")
        else:
            warnings.append(
                f"{name} is not restarted: on this target a restart creates new containers, which "
                "would not have the synced files. Give it a `build`, or use sync+exec."
            )
    is_deployed = situation.current is not None and name in situation.current.services
    if not is_deployed or (copies and not replicas):
        actions.add(DEPLOY)
    elif is_down or not replicas:
        actions.add("restart")

    def asked(action: str) -> Names:
        return frozenset([name] if action in actions else [])

    rules = dict.fromkeys(it.rule for it in edits if it.rule.command)
    return Work(
        copies,
        Update(False, asked(DEPLOY), asked("rebuild"), asked("restart")),
        [(name, it.command) for it in rules],
        warnings=warnings,
    )


def _may_hold_data(service: Service, edit: Copy, replicas: Sequence[Replica]) -> bool:
    """Whether the edit deletes a folder in or above a mount. Then only its synced files go."""
    if not (edit.change.is_folder and edit.change.is_deleted):
        return False
    mounted = {it["target"] for it in service.config.get("volumes", [])}
    mounted.update(mount.target for replica in replicas for mount in replica.writable)
    folders = (it.rstrip("/") or "/" for it in mounted)
    return any(is_within(edit.target, it) or is_within(it, edit.target) for it in folders)


def after_failure(
    update: Update, spec: Spec, blamed: Collection[str] = (), started: Collection[str] = ()
) -> Update:
    """Return what is left to do after an update has failed through the `blamed` services.

    Those that are `started` have a container, which must start again if the next update keeps it.
    """
    tried = spec.services.keys() if update.is_whole else update.services
    failed = frozenset(spec.services.keys() & blamed or tried)
    return update | Update(restart=frozenset(spec.services.keys() & started), failed=failed)
