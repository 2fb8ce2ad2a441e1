"""Where projects run: a provider, the ledger's place, and what that place adds to a command."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.state.storage import Folder, Shelf

if TYPE_CHECKING:
    from readyup.supervisor.backend.containers import Finding, Provider
    from readyup.supervisor.daemon.loop import Vitals
    from readyup.supervisor.events import Teardown, Verdict
    from readyup.supervisor.model.spec import Spec
    from readyup.supervisor.operations.requests import Request
    from readyup.supervisor.operations.status import Status
    from readyup.supervisor.operations.transaction import Options
    from readyup.supervisor.planner.backoff import Backoff
    from readyup.supervisor.planner.changes import Change
    from readyup.supervisor.reconcile.session import Context
    from readyup.supervisor.state.storage import Latch


class Site:
    """The hooks do nothing here. A site that has hosts to make or to record overrides them."""

    name: str
    provider: Provider

    def shelf(self, project: str) -> Shelf:
        raise NotImplementedError

    # The work itself. A site that reconciles for itself has its own way of doing each.

    def deploy(self, context: Context, request: Request, options: Options) -> Verdict:
        from readyup.supervisor.operations.transaction import deploy

        return deploy(context, request, options)

    def preview(self, context: Context, request: Request) -> list[Change]:
        from readyup.supervisor.operations.status import preview

        return preview(context, request)

    def down(self, context: Context, latch: Latch, *, volumes: bool) -> Teardown:
        from readyup.supervisor.reconcile.session import Session
        from readyup.supervisor.recovery import take_down
        from readyup.supervisor.teardown import ON_ENGINES

        with Session(context, latch) as session:
            return take_down(session, ON_ENGINES, volumes=volumes)

    def status(self, context: Context) -> Status:
        from readyup.supervisor.operations.status import status

        return status(context)

    def wait(self, context: Context, services: Collection[str], timeout: float | None) -> None:
        from readyup.supervisor.operations.wait import wait_for_project

        wait_for_project(context, services, timeout)

    def run_daemon(self, context: Context, backoff: Backoff, vitals: Vitals) -> None:
        from readyup.supervisor.daemon.loop import run_daemon

        run_daemon(context, backoff, vitals)

    # What goes round the work.

    def deploying(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        """Go round any deploy. `spec` is the file's, or None for one that the ledger describes."""
        return run()

    def taking_down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        return run()

    def planning(
        self, context: Context, spec: Spec, run: Callable[[], list[Change]]
    ) -> list[Change]:
        return run()

    def examine(self, spec: Spec | None) -> Iterator[Finding]:
        return self.provider.examine(spec)

    def earlier_target(self) -> str:
        """Name another target by which this machine has deployed the project to these hosts."""
        return ""

    def tend(self, context: Context) -> str | None:
        """Called now and then by the daemon on duty. Say why, if replicas have to move."""
        return None

    def forget(self, host: str) -> str:
        """Declare a host dead for this command, and return its name."""
        raise ConfigError("`forget` is for a target with hosts; pass --target or --host.")

    def record_hosts(self) -> None:
        """Make what `forget` declared last, where no deploy follows to do that."""

    def vacate(self) -> None:
        """Remove what was made only to hold an isolated project, now that it is gone."""


class LocalSite(Site):
    """Opening it contacts nothing."""

    name = "local"

    def __init__(self) -> None:
        from readyup.providers.local import connect, find_endpoint

        self._endpoint, self._state = find_endpoint(), state_directory()
        self.provider = connect(self._endpoint)

    def shelf(self, project: str) -> Shelf:
        from readyup.providers.local.state import ledger_folder

        return Folder(ledger_folder(self._state, self._endpoint, project))

    def projects(self) -> list[str]:
        from readyup.providers.local.state import engine_folder

        return Folder(engine_folder(self._state, self._endpoint)).names()


def state_directory() -> Path:
    if given := os.environ.get("READYUP_STATE_DIR"):
        return Path(given).expanduser().absolute()
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(base, "readyup").absolute()
