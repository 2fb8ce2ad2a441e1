"""`App`, the object through which a Python program uses a deployed project."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar, overload

from readyup.exec_command import run_command
from readyup.faults import Fault, Faults
from readyup.interrupts import run_to_completion
from readyup.isolation.run import IsolatedRun
from readyup.logs import log_report, read_logs
from readyup.lookup import Address, address_of, format_url, variables_of
from readyup.probe_functions import ProbeFunction
from readyup.project import Project, duration, timeout_of
from readyup.raising import call_with_masked_errors, raise_unless_ok
from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.errors import ConfigError, IncompleteError, ReadyupError, RefusedError
from readyup.supervisor.operations.checks.service_names import require_text
from readyup.supervisor.operations.status import Status
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.probes import Probe
from readyup.tasks import Task, Tasks
from readyup.tunnels import Tunnels
from readyup.waiting import wait_for_project

if TYPE_CHECKING:
    from readyup.supervisor.tasks.record import TaskInfo

T = TypeVar("T")

__tracebackhide__ = True

# When several threads change one app, each waits for the project's lock instead of failing.
_WAIT_FOR_LOCK = Options(lock_wait=600.0)


class App:
    """A running project, as returned by `deploy` or `attach`. It is thread-safe."""

    def __init__(self, project: Project, run: IsolatedRun | None = None, *, owned: bool) -> None:
        self._project, self._isolated_run = project, run
        # The process that tears the project down when it leaves the `with` block. A forked child
        # that leaves the block must not remove its parent's deployment.
        self._owner_pid = os.getpid() if owned else None
        self._tunnels = Tunnels()
        self._tasks = Tasks(project)
        self._faults = Faults()
        self._close_lock = threading.Lock()
        self._closed = False

    def __repr__(self) -> str:
        return f"<readyup.App {self.name}{' (closed)' if self._closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._owner_pid is None:
            self.close()
        elif self._owner_pid == os.getpid():
            self.down()

    @property
    def name(self) -> str:
        """The project's name, for `readyup status -p NAME`."""
        return self._project.name

    @property
    def closed(self) -> bool:
        """Whether `close` or `down` has been called."""
        return self._closed

    def address(self, service: str, port: int | None = None, *, slot: int | None = None) -> Address:
        """Return the address at which this machine reaches a container's port.

        `port` may be left out if the service has only one. In an isolated deployment the address
        stays valid across restarts. For a service with a proxy it is the proxy's, unless `slot`
        names one replica.
        """
        return self._call(
            lambda p: address_of(
                p, p.replica(service, slot), port, self._tunnels, is_direct=slot is not None
            )
        )

    def url(
        self,
        service: str,
        port: int | None = None,
        path: str = "",
        *,
        scheme: str = "http",
        slot: int | None = None,
    ) -> str:
        """Return the result of `address` as a URL."""
        return format_url(scheme, self.address(service, port, slot=slot), path)

    def container(self, service: str, *, slot: int | None = None) -> str:
        """Return the id of a running replica's container."""
        return self._call(lambda project: project.replica(service, slot).id)

    def variables(self) -> dict[str, str]:
        """Return the services' addresses as environment variables, as `readyup test` sets them."""
        return self._call(lambda project: variables_of(project, self._tunnels))

    def status(self) -> Status:
        """Run every probe once, and return what `readyup status` shows."""
        return self._call(Project.status)

    def logs(self, *services: str, tail: int | None = None, masked: bool = True) -> str:
        """Return the logs. With several replicas, each line starts with a replica's name."""
        require_text(*services)
        return self._call(lambda project: read_logs(project, services, tail, masked=masked))

    def report(self, *, without: Collection[str] = ()) -> str:
        """Return the last lines of each container's log, formatted as in a failure report.

        `without` names the replicas to leave out.
        """
        return self._call(lambda project: log_report(project, without))

    def exec(
        self,
        service: str,
        command: str | Sequence[str],
        *,
        slot: int | None = None,
        user: str = "",
        environment: Mapping[str, str] | None = None,
        timeout: float | str = 60,
        stdin: str | bytes | None = None,
        workdir: str = "",
    ) -> Completed:
        """Run a command in a replica. A string is run by /bin/sh. The output is not masked."""
        how = user, environment, duration("timeout", timeout), stdin, workdir

        def run(project: Project) -> Completed:
            if (replica := project.replica(service, slot)).state == "paused":
                raise RefusedError(f"{service} is paused, so no command can run in it; unpause it.")
            return run_command(project.backend.containers, replica, command, *how)

        return self._call(run)

    def copy_to(
        self,
        service: str,
        source: str | os.PathLike[str] | bytes,
        destination: str,
        *,
        slot: int | None = None,
    ) -> None:
        """Copy a file, a folder or bytes into every replica, by the rules of `docker cp`."""
        from readyup.copying import copy_to

        self._call_to_completion(lambda p: copy_to(p, service, source, destination, slot))

    @overload
    def copy_from(self, service: str, source: str, *, slot: int | None = None) -> bytes: ...

    @overload
    def copy_from(
        self,
        service: str,
        source: str,
        destination: str | os.PathLike[str],
        *,
        slot: int | None = None,
    ) -> None: ...

    def copy_from(
        self,
        service: str,
        source: str,
        destination: str | os.PathLike[str] | None = None,
        *,
        slot: int | None = None,
    ) -> bytes | None:
        """Copy a file or a folder out of a replica. With no destination, return a file's bytes."""
        from readyup.copying import copy_from

        return self._call(lambda p: copy_from(p, service, source, destination, slot))

    def submit(
        self,
        service: str,
        payload: object = None,
        *,
        id: str | None = None,
        delay: float | str = 0,
        traceparent: str | None = None,
    ) -> Task:
        """Queue a task with a JSON payload. Submitting the same `id` again creates no new task."""
        return self._call(lambda _: self._tasks.submit(service, payload, id, delay, traceparent))

    def task(self, id: str) -> Task:
        """Return an existing task, whichever client submitted it."""
        return self._call(lambda _: self._tasks.find(id))

    def tasks(self, service: str | None = None, *, limit: int = 1000) -> list[TaskInfo]:
        """Return the running tasks, then the queued ones, then the most recently ended."""
        return self._call(lambda _: self._tasks.search(service, None, limit)[0])

    def scale(self, service: str, replicas: int, *, timeout: float | str | None = None) -> None:
        """Set the number of replicas and wait until they are ready. A failure is rolled back."""
        require_text(service)
        if isinstance(replicas, bool) or not isinstance(replicas, int):
            raise ConfigError(f"{service}: {replicas!r} is not a number of replicas")
        self._call_to_completion(
            lambda p: raise_unless_ok(
                p.scale({service: replicas}, timeout_of(timeout), _WAIT_FOR_LOCK)
            )
        )

    def restart(self, service: str, *more: str, timeout: float | str | None = None) -> None:
        """Restart the services' containers, including killed ones, and wait until ready."""
        require_text(service, *more)
        self._call_to_completion(lambda p: self._faults.reconnect_for_start(p, [service, *more]))
        self._call_to_completion(
            lambda p: raise_unless_ok(
                p.restart([service, *more], timeout_of(timeout), _WAIT_FOR_LOCK)
            )
        )

    def stop(self, *services: str, timeout: float | str | None = None, yes: bool = False) -> None:
        """Stop the services, or with none the project, and keep their containers.

        `timeout` replaces each stop grace period. A protected project raises `ProtectedError`,
        unless `yes`.
        """
        require_text(*services)

        def stop(project: Project) -> None:
            grace = None if timeout is None else duration("timeout", timeout)
            wait = _WAIT_FOR_LOCK.lock_wait
            verdict = project.stop(services, grace=grace, lock_wait=wait, yes=yes)
            if not verdict.ok:
                raise IncompleteError(f"{self.name}: {verdict.summary}")

        self._call_to_completion(stop)

    def start(self, *services: str, timeout: float | str | None = None) -> None:
        """Start stopped services with their dependencies, or with none all. Wait until ready."""
        require_text(*services)

        def start(project: Project) -> None:
            seconds = timeout_of(timeout)
            self._faults.end(project, services)
            raise_unless_ok(project.start(services, seconds, _WAIT_FOR_LOCK))

        self._call_to_completion(start)

    def kill(self, service: str, *, slot: int | None = None) -> None:
        """Kill one replica with SIGKILL. Its restart policy does not restart it."""
        self._call_to_completion(lambda p: p.backend.containers.kill(p.replica(service, slot)))

    def wait(
        self,
        service: str | None = None,
        *probes: Probe | ProbeFunction,
        timeout: float | str | None = None,
    ) -> None:
        """Wait until the project or one service is ready. That service must also pass `probes`."""
        self._call_to_completion(lambda p: wait_for_project(p, service, probes, timeout))

    def pause(self, service: str, *, slot: int | None = None) -> Fault:
        """Freeze the service's replicas, until `unpause` or the end of a `with` block."""
        return self._begin_fault(self._faults.pause, self._faults.unpause, service, slot)

    def unpause(self, service: str, *, slot: int | None = None) -> None:
        """Let the service's paused replicas run again."""
        self._call_to_completion(lambda p: self._faults.unpause(p, service, slot))

    def disconnect(self, service: str, *, slot: int | None = None) -> Fault:
        """Take the replicas off their networks, until `reconnect` or the end of a `with` block."""
        return self._begin_fault(self._faults.disconnect, self._faults.reconnect, service, slot)

    def reconnect(self, service: str, *, slot: int | None = None) -> None:
        """Give the replicas their networks back, with their names and addresses."""
        self._call_to_completion(lambda p: self._faults.reconnect(p, service, slot))

    def _begin_fault(
        self,
        begin: Callable[[Project, str, int | None], list[str]],
        end: Callable[[Project, str, int | None, list[str]], None],
        service: str,
        slot: int | None,
    ) -> Fault:
        changed: list[str] = []
        self._call_to_completion(lambda p: changed.extend(begin(p, service, slot)))

        def undo() -> None:
            if not self._closed:
                self._call_to_completion(lambda p: end(p, service, slot, changed))

        return Fault(undo)

    def down(self, *, volumes: bool = False, yes: bool = False) -> None:
        """Remove the project and verify that it is gone.

        The volumes of an isolated deployment are always deleted. A protected project raises
        `ProtectedError`, unless `yes`.
        """

        def down() -> None:
            with self._close_lock:
                if self._closed:
                    return
                # An interrupt must not cancel a teardown, so nothing sets this copy's `cancel`.
                project = self._project_for_call()
                if self._isolated_run:
                    self._isolated_run.tear_down(project)
                else:
                    wait = _WAIT_FOR_LOCK.lock_wait
                    result = project.down(volumes=volumes, lock_wait=wait, yes=yes)
                    if not result.complete:
                        raise IncompleteError(f"{self.name}: {result.summary}")
                self._release()

        run_to_completion(lambda: call_with_masked_errors(self._project, down), threading.Event())

    def close(self) -> None:
        """Close the connections and leave the project running.

        An isolated deployment is removed instead, unless it was deployed with `keep` or `reuse`.
        """
        if self._isolated_run and self._owner_pid is not None:
            self.down()
            return
        with self._close_lock:
            self._release()

    def _release(self) -> None:
        self._closed = True
        self._tasks.close()
        self._tunnels.close()
        self._project.close()
        if self._isolated_run:
            self._isolated_run.release()

    def _project_for_call(self) -> Project:
        """Return a copy of the project that shares its connection but has its own `cancel`."""
        if self._closed:
            raise ConfigError(f"{self.name} is closed; use the app inside its `with` block.")
        project = copy(self._project)
        project.cancel = threading.Event()
        return project

    def _call(self, work: Callable[[Project], T]) -> T:
        """Run short work in the calling thread, with secrets masked in its errors."""
        project = self._project_for_call()
        try:
            return call_with_masked_errors(project, lambda: work(project))
        except ReadyupError as error:
            raise error.with_traceback(None) from None

    def _call_to_completion(self, work: Callable[[Project], None]) -> None:
        """Run work that an interrupt must cancel cleanly, with secrets masked in its errors."""
        project = self._project_for_call()
        run_to_completion(
            lambda: call_with_masked_errors(project, lambda: work(project)), project.cancel
        )
