"""Records what a cleanup has removed, could not remove, and has kept on purpose."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.events import Teardown
from readyup.supervisor.model.handlers import queue_name
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import listed, one_line

log = get_logger(__name__)

# The reasons for which a volume is kept.
NEW_VOLUME = "which may contain newly written data"
NOT_OURS = "which readyup did not create"
_NEEDS_VOLUMES_FLAG = "which `readyup down --volumes` deletes"
_EXTERNAL = "which the file declares as external"


class CleanupResult:
    """Collects the result of a finish, an undo or a teardown while it runs."""

    def __init__(self, session: Session) -> None:
        self.session = session
        # A description of each thing that could not be done.
        self.left: list[str] = []
        self.removed: Counter[str] = Counter()
        self._kept: list[str] = []
        self._removed_volumes: list[str] = []
        self._kept_volumes: list[str] = []
        self._unreachable: set[str] = set()

    @contextmanager
    def catching_errors(self) -> Iterator[None]:
        """End the block on a `ReadyupError`, and record that the cleanup is incomplete."""
        try:
            yield
        except ReadyupError as error:
            log.debug("the cleanup was aborted", exc_info=True)
            self.note("the state of the project is unknown", error)

    def note(self, what: str, why: object) -> None:
        """Record something that could not be done."""
        self.left.append(one_line(self.session.context.masker.mask(f"{what} ({why})"), 600))

    def note_unreachable(self, hosts: Mapping[str, str]) -> None:
        for host, reason in hosts.items():
            if host not in self._unreachable:
                self._unreachable.add(host)
                self.note(f"everything on {host}", reason)

    def note_deleted(self, volume: str) -> None:
        self.removed["volume"] += 1
        self._removed_volumes.append(one_line(volume))

    def note_kept(self, volumes: Iterable[str], why: str) -> None:
        if names := sorted(set(map(one_line, volumes))):
            self._kept.append(f"the {'volumes' if names[1:] else 'volume'} {listed(names)}, {why}")
            self._kept_volumes += names

    def note_kept_by_down(self, volumes: Sequence[Resource], external: Collection[str]) -> None:
        self.note_kept((it.title for it in volumes if it.name not in external), _NEEDS_VOLUMES_FLAG)
        self.note_kept((it.title for it in volumes if it.name in external), _EXTERNAL)

    def report_not_restored(
        self, spec: Revision, revision: int | None, slots: list[SlotState]
    ) -> None:
        """Report and record the replicas that an undo could not make ready again."""
        context = self.session.context
        failures = self.session.collector.all(spec, slots)
        for failure in failures:
            context.emit(failure)
            self.note(f"{failure.replica} did not become ready again", failure.cause)
        if failures:
            context.save_report("deploy", revision, "the undo failed", failures)

    def delete_outside_tasks(self, spec: Revision) -> None:
        """Delete the project's tasks from an external store.

        The tasks in readyup's own store are deleted with that store's volume.
        """
        url = spec.settings.store.url
        if url and any(service.takes_tasks for service in spec.services.values()):
            prefix = queue_name(spec.name, "")
            try:
                self.session.store.purge(prefix, url)
            except ReadyupError as error:
                self.session.context.warn(
                    f"The keys {prefix}* could not be deleted from the external store: {error}"
                )

    def teardown(self) -> Teardown:
        removed = {"container": 0, "network": 0, "volume": 0, **self.removed}
        volumes = sorted(self._removed_volumes), self._kept_volumes
        return Teardown(not self.left, self.left, removed, self._kept, "", *volumes)
