"""A deployment in the hands of a program."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

from readyup.interrupts import shielded
from readyup.isolation.run import Lease
from readyup.lookup import Address, address_of, report_on, survey, variables_of
from readyup.project import Project, duration, timeout_of
from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.errors import (
    ConfigError,
    DeployError,
    IncompleteError,
    Interrupted,
    ReadyupError,
)
from readyup.supervisor.events import Event, Output, Verdict
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.operations.status import Status
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.operations.wait import wait_for_containers
from readyup.supervisor.probes import Probe
from readyup.tasks import Task, Tasks
from readyup.tunnels import Tunnels
from readyup.waiting import probe_entries

if TYPE_CHECKING:
    from readyup.supervisor.tasks.record import TaskInfo

T = TypeVar("T")

__tracebackhide__ = True

# Threads that share an app take turns.
_PATIENT = Options(lock_wait=600.0)


def insist(verdict: Verdict) -> None:
    if verdict.interrupted and verdict.teardown.complete:
        raise Interrupted(f"{verdict.summary}. {verdict.teardown.summary}")
    if not verdict.ok:
        raise DeployError(verdict)


def masked(project: Project, work: Callable[[], T]) -> T:
    try:
        return work()
    except ReadyupError as error:
        if len(error.args) == 1:
            error.args = (project.masker.mask(str(error)),)
        raise


class App:
    """A running project, from `deploy` or `attach`. Any thread may use it."""

    def __init__(self, project: Project, lease: Lease | None = None, *, owned: bool) -> None:
        self._project, self._lease = project, lease
        # A forked child that leaves the block must not take its parent's deployment down.
        self._owner = os.getpid() if owned else None
        self._tunnels = Tunnels()
        self._tasks = Tasks(project)
        self._ending = threading.Lock()
        self._closed = False

    def __repr__(self) -> str:
        return f"<readyup.App {self.name}{' (closed)' * self._closed}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._owner is None:
            self.close()
        elif self._owner == os.getpid():
            self.down()

    @property
    def name(self) -> str:
        """The project's name, for `readyup status -p NAME`."""
        return self._project.name

    @property
    def closed(self) -> bool:
        return self._closed

    def address(self, service: str, port: int | None = None, *, slot: int | None = None) -> Address:
        """Return the way to a container's port, by default its only one. A restart can move it."""
        return self._look(lambda p: address_of(p, p.replica(service, slot), port, self._tunnels))

    def url(
        self,
        service: str,
        port: int | None = None,
        path: str = "",
        *,
        scheme: str = "http",
        slot: int | None = None,
    ) -> str:
        slash = "/" * bool(path and not path.startswith("/"))
        return f"{scheme}://{self.address(service, port, slot=slot)}{slash}{path}"

    def container(self, service: str, *, slot: int | None = None) -> str:
        """Return the id of a running replica's container."""
        return self._look(lambda project: project.replica(service, slot).id)

    def variables(self) -> dict[str, str]:
        """Return the services' addresses as environment variables, as `readyup test` sets them."""
        return self._look(lambda project: variables_of(project, self._tunnels))

    def status(self) -> Status:
        return self._look(Project.status)

    def logs(self, *services: str, tail: int | None = None) -> str:
        """Return masked output. With several replicas, each line begins with the name of one."""
        lines: dict[str, list[str]] = defaultdict(list)

        def collect(event: Event) -> None:
            if isinstance(event, Output):
                lines[event.replica] += event.lines
            else:
                self._project.emit(event)

        def read(project: Project) -> None:
            project.emit = collect
            project.logs(services, tail=tail)

        self._look(read)
        named = len(services) != 1 or len(lines) > 1
        return "".join(f"{name} | " * named + f"{it}\n" for name in lines for it in lines[name])

    def report(self) -> str:
        """Return the end of each container's log, quoted as in a failure."""
        return self._look(report_on)

    def exec(
        self,
        service: str,
        command: str | Sequence[str],
        *,
        slot: int | None = None,
        user: str = "",
        environment: Mapping[str, str] | None = None,
        timeout: float | str = 60,
    ) -> Completed:
        """Run a command in a replica; text is run by /bin/sh. The output is not masked."""
        words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        seconds = duration("timeout", timeout)

        def run(project: Project) -> Completed:
            replica = project.replica(service, slot)
            done = project.site.provider.exec(
                replica, words, timeout=seconds, user=user, environment=environment
            )
            if done.exit_code is None:
                raise ReadyupError(f"The command in {replica.name} did not end in {seconds:g}s.")
            return done

        return self._look(run)

    def submit(self, service: str, payload: object = None, *, id: str | None = None) -> Task:
        """Queue a task with a JSON payload. Submitting again under one `id` makes no second."""
        return self._look(lambda _: self._tasks.submit(service, payload, id))

    def task(self, id: str) -> Task:
        """Return a task that was submitted before, by anyone."""
        return self._look(lambda _: self._tasks.find(id))

    def tasks(self, service: str | None = None, *, limit: int = 1000) -> list[TaskInfo]:
        """Return the tasks that run, then those that wait, then the last to end."""
        return self._look(lambda _: self._tasks.listed(service, None, limit)[0])

    def scale(self, service: str, replicas: int, *, timeout: float | str | None = None) -> None:
        """Set the number of replicas and wait. If that fails, it is undone."""
        if isinstance(replicas, bool) or not isinstance(replicas, int):
            raise ConfigError(f"{service}: {replicas!r} is not a number of replicas")
        self._change(lambda p: insist(p.scale({service: replicas}, timeout_of(timeout), _PATIENT)))

    def restart(self, service: str, *more: str, timeout: float | str | None = None) -> None:
        """Start the services' containers again, killed ones too, and wait."""
        self._change(lambda p: insist(p.restart([service, *more], timeout_of(timeout), _PATIENT)))

    def kill(self, service: str, *, slot: int | None = None) -> None:
        """End one replica with SIGKILL. Its restart policy does not bring it back."""
        self._change(lambda p: p.site.provider.kill(p.replica(service, slot)))

    def wait(
        self, service: str | None = None, *probes: Probe, timeout: float | str | None = None
    ) -> None:
        """Wait until all is ready, or one service is, and then until that passes `probes` too."""

        def wait(project: Project) -> None:
            seconds, ready = timeout_of(timeout), probe_entries(probes)
            if ready and service is None:
                raise ConfigError("Name the service that the probes are for.")
            project.site.wait(project.context, [] if service is None else [service], seconds)
            if ready and service:
                spec, replicas = survey(project)
                probed = replace(spec.services[service], settings={"ready": ready})
                wait_for_containers(
                    project.site.provider,
                    replace(spec, services={service: probed}, timeout=seconds),
                    [r for r in replicas if r.service == service and spec.wants(r)],
                    {PROJECT_LABEL: project.name},
                    project.cancel,
                )

        self._change(wait)

    def down(self, *, volumes: bool = False) -> None:
        """Remove the project and verify it. An isolated one always loses its volumes too."""

        def down() -> None:
            with self._ending:
                if self._closed:
                    return
                # No interrupt may cancel this, so it gets an event that no one sets.
                project = self._own()
                if self._lease:
                    self._lease.end(project)
                else:
                    result = project.down(volumes=volumes, lock_wait=_PATIENT.lock_wait)
                    if not result.complete:
                        raise IncompleteError(f"{self.name}: {result.summary}")
                self._let_go()

        shielded(lambda: masked(self._project, down), threading.Event())

    def close(self) -> None:
        """Let go of the project and leave it running. An isolated one must be kept, or it goes."""
        if self._lease and self._owner is not None:
            self.down()
            return
        with self._ending:
            self._let_go()

    def _let_go(self) -> None:
        self._closed = True
        self._tasks.close()
        self._tunnels.close()
        self._project.close()
        if self._lease:
            self._lease.release()

    def _own(self) -> Project:
        """Return the project for one call: it shares the connection, and has its own interrupt."""
        if self._closed:
            raise ConfigError(f"{self.name} is closed; use the app inside its `with` block.")
        project = copy(self._project)
        project.cancel = threading.Event()
        return project

    def _look(self, work: Callable[[Project], T]) -> T:
        project = self._own()
        try:
            return masked(project, lambda: work(project))
        except ReadyupError as error:
            raise error.with_traceback(None) from None

    def _change(self, work: Callable[[Project], None]) -> None:
        project = self._own()
        shielded(lambda: masked(project, lambda: work(project)), project.cancel)
