"""Installs and removes the daemon on the target, and keeps it as the ledger wants it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.daemon import DaemonInstaller, InstalledDaemon
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    ImageError,
    Interrupted,
    ReadyupError,
)
from readyup.supervisor.events import Note
from readyup.supervisor.model.daemon import DAEMON_SERVICE
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.operations.checks.ownership import require_owner
from readyup.supervisor.operations.checks.preflight import require_every_host
from readyup.supervisor.operations.schedules import warn_if_no_daemon
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.planner.proxies.domains import on_host
from readyup.supervisor.state import lock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed, one_line

_QUOTED_BUILD_LINES = 10


def install(
    backend: Backend, context: Context, flags: Sequence[str], lock_wait: float
) -> list[InstalledDaemon]:
    """Run the daemon on the target from now on, and return its state on each host."""
    installer = _installer(backend)
    with _locked_ledger(backend, context, "install", lock_wait) as ledger:
        if ledger.current is None:
            raise ConfigError(
                f"{context.project} is not deployed here. {NOTHING_TOUCHED} "
                "Run `readyup deploy` first."
            )
        backend.placement.check_revision(ledger.current)
        if lock.is_earlier_daemon(leader := context.ledger.storage.lock(lock.DAEMON).holder()):
            raise ConfigError(
                f"A daemon of an earlier release is watching {context.project}, and would not let "
                f"an installed one take over. {NOTHING_TOUCHED} Stop that daemon, then install "
                f"again. The running daemon is {one_line(leader or '')}."
            )
        if backend.hosts:
            backend.hosts.save()
        # Recorded first, so that the next deploy completes an installation that is killed.
        state = context.ledger.save(replace(ledger.state, daemon=list(flags)))
        try:
            installer.install(context, flags)
        except ReadyupError as error:
            with ignoring(ReadyupError):
                context.ledger.save(replace(state, daemon=ledger.state.daemon))
                if ledger.state.daemon is None:
                    installer.uninstall(context)
            if isinstance(error, ImageError):
                raise ReadyupError(_describe(error)) from error
            raise
        return installer.inspect(context)


def uninstall(backend: Backend, context: Context, lock_wait: float) -> list[InstalledDaemon]:
    """Remove the daemon from the target, and return what was removed."""
    installer = _installer(backend)
    with _locked_ledger(backend, context, "uninstall", lock_wait) as ledger:
        if ledger.state.daemon is not None:
            context.ledger.save(replace(ledger.state, daemon=None))
        removed = installer.uninstall(context)
        if removed:
            warn_if_no_daemon(context, ledger.current)
        if abandoned := backend.hosts.abandoned() if backend.hosts else []:
            context.warn(
                "The daemon could not be removed from a forgotten host that is unreachable: "
                f"{listed(abandoned)}."
            )
        return removed


def _installer(backend: Backend) -> DaemonInstaller:
    if backend.daemon_installer is None:
        raise ConfigError(
            "This target's provider cannot install the daemon. Run `readyup daemon` yourself; "
            "`readyup daemon --print-unit` prints a systemd unit for it."
        )
    return backend.daemon_installer()


@contextmanager
def _locked_ledger(
    backend: Backend, context: Context, command: str, wait: float
) -> Iterator[LedgerView]:
    storage = context.ledger.storage
    with lock.locked(storage, context.project, command, wait, context.emit, context.cancel):
        context.containers.find({PROJECT_LABEL: context.project})
        require_every_host(context)
        state = context.ledger.load()
        ledger = LedgerView(state, context.ledger.current(state), context.ledger.digests)
        if state.current or state.intent:
            require_owner(backend, context, "daemon", ledger, ())
        yield ledger


def _describe(error: ReadyupError) -> str:
    if not isinstance(error, ImageError):
        return str(error)
    text = f"The daemon has no image: {str(error).rstrip('.')}. {error.hint}"
    return "\n".join([text, *(f"  | {one_line(it)}" for it in error.log[-_QUOTED_BUILD_LINES:])])


class DaemonUpkeep:
    """Brings the installed daemon up to date for one deploy, which holds the project's lock."""

    def __init__(self, backend: Backend, context: Context) -> None:
        self._backend, self._context = backend, context
        self._is_unwatched = False

    def before_intent(self, state: LedgerState) -> list[str] | None:
        """Upgrade the daemon, and return the new value of `LedgerState.daemon`.

        An error is only a warning, because the deploy may be the cure for an outage.
        """
        flags, context = state.daemon, self._context
        if self._backend.daemon_installer is None:
            return flags
        try:
            flags = self._settle_unrecorded(state) if flags is None else flags
            if flags is not None:
                _installer(self._backend).install(context, flags)
        except Interrupted:
            raise
        except ReadyupError as error:
            context.warn(f"The daemon could not be updated. {_describe(error)}")
        return flags

    def before_stop(self, state: LedgerState) -> list[str] | None:
        """Like `before_intent`, but raise on an error. An older daemon would undo the stop."""
        if self._backend.daemon_installer is None:
            return state.daemon
        flags = self._settle_unrecorded(state) if state.daemon is None else state.daemon
        try:
            if flags is not None:
                _installer(self._backend).install(self._context, flags)
        except Interrupted:
            raise
        except ReadyupError as error:
            raise ReadyupError(
                "Nothing was stopped, because the daemon could not be updated and might restart "
                "the services. To remove the daemon, run `readyup daemon --uninstall`. "
                f"{_describe(error)}"
            ) from error
        return flags

    def _settle_unrecorded(self, state: LedgerState) -> list[str] | None:
        """Adopt or remove a daemon that the ledger does not list. Return its flags if it stays."""
        context = self._context
        holder = context.ledger.storage.lock(lock.DAEMON).holder()
        self._is_unwatched = holder is None and not self._backend.is_self_healing
        if not lock.is_installed(holder):
            return None
        installer = _installer(self._backend)
        if state.current is None:
            # The ledger was lost, and with it the record.
            running = (it for it in installer.inspect(context) if it.state == "running")
            return next((list(it.flags) for it in running), None)
        for it in installer.uninstall(context):
            context.warn(f"Removed the daemon{on_host(it.host)}, which the ledger does not list.")
        return None

    def advise(self) -> None:
        """After a deploy to a remote target that no daemon watches, say how to get one."""
        if self._is_unwatched and self._context.target:
            self._context.emit(
                Note(
                    "No daemon is running for this target, so replicas that hang or fail are not "
                    "replaced. To run one on the hosts, use `readyup daemon --install` with the "
                    "same target."
                )
            )


def remove_after_down(backend: Backend, context: Context) -> None:
    if backend.daemon_installer and backend.daemon_installer().uninstall(context):
        context.emit(Note("Removed the daemon."))


def daemon_status(
    backend: Backend, context: Context, state: LedgerState, holder: str | None
) -> tuple[list[InstalledDaemon], list[str]]:
    """Return the installed daemons and the notes about them. `holder` holds the daemons' lock."""
    if backend.daemon_installer is None or (state.daemon is None and not lock.is_installed(holder)):
        return [], []
    found = backend.daemon_installer().inspect(context)
    if state.daemon is None:
        remedy = "`readyup daemon --uninstall` removes it"
        present = [it for it in found if it.state != "missing"]
        return present, [f"A daemon is installed that the ledger does not list; {remedy}."]
    notes = [
        _not_running_note(it)
        for it in found or [InstalledDaemon("local", "missing")]
        if it.state not in ("running", "unknown")
    ]
    return found, notes


def _not_running_note(daemon: InstalledDaemon) -> str:
    state = "has exited" if daemon.state == "exited" else f"is {daemon.state}"
    log = (
        "" if daemon.state == "missing" else f"`readyup logs {DAEMON_SERVICE}` shows its log, and "
    )
    return (
        f"The daemon{on_host(daemon.host)} {state}, so failed replicas are not replaced there. "
        f"{log}`readyup deploy` starts it again."
    )
