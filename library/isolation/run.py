"""Ties an isolated deployment to the process that created it, so that it is never left behind.

Each isolated deployment has a folder under `runs/` in the state directory, with a record, a lock
file and the copies of its mounts. The owning process and its reaper share the lock. A free lock
means that both have exited, and the next isolated deploy then removes the deployment.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from readyup.isolation import copies
from readyup.project import Project, Selection
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import IncompleteError, LedgerError, ReadyupError
from readyup.supervisor.events import Note
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import lock
from readyup.supervisor.state.storage import LocalStorage, state_directory
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.retry import retry

log = get_logger(__name__)

_LOCK, _RECORD = "lock", "lease.json"
# How long to wait for the engine to finish requests that the owner sent just before it died.
_IN_FLIGHT_WAIT = 2.0
_REAP_TIMEOUT = 120.0
_LOCK_WAIT = 60.0
# The runs whose lock this process holds. A run must stay locked until the process exits, even if
# its owner drops every reference to it.
_held: set[IsolatedRun] = set()


def _runs_folder() -> Path:
    return state_directory() / "runs"


class IsolatedRun:
    """The locked folder of one isolated deployment, and its reaper process."""

    def __init__(self, folder: Path | str, descriptor: int) -> None:
        self.folder = Path(folder)
        self.name, self.copies = self.folder.name, self.folder / "copies"
        self._descriptor = descriptor
        self._reaper: subprocess.Popen[bytes] | None = None
        _held.add(self)

    @classmethod
    def acquire(cls, name: str) -> IsolatedRun | None:
        """Lock and return the run of that name, or return None if it is locked already."""
        folder = _runs_folder() / name
        try:
            for private in (state_directory(), _runs_folder(), folder):
                private.mkdir(0o700, parents=True, exist_ok=True)
            return cls._try_lock(folder)
        except FileNotFoundError as error:
            log.debug("another process has just deleted the run %s: %s", name, error)
            return None
        except OSError as error:
            raise LedgerError(
                f"Cannot write to {folder}: {error.strerror}. Fix that, or set READYUP_STATE_DIR."
            ) from error

    @classmethod
    def _try_lock(cls, folder: Path) -> IsolatedRun | None:
        descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        with ignoring(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The previous holder may have deleted the file between our open and our flock.
            if os.path.samestat(os.fstat(descriptor), os.stat(folder / _LOCK)):
                return cls(folder, descriptor)
        os.close(descriptor)
        return None

    def register(self, project: Project, *, kept: bool) -> None:
        """Write the record, and start a reaper unless the deployment is `kept`.

        Call this before anything is created.
        """
        selection = asdict(project.selection)
        record = {
            # An earlier release reads this too, and fails on an unknown key in the selection.
            "project_directory": selection.pop("project_directory"),
            "selection": selection,
            "place": location_of(project),
            "kept": kept,
        }
        LocalStorage(self.folder).write(_RECORD, json.dumps(record, default=os.fspath).encode())
        if kept:
            return
        script = Path(__file__).with_name("reaper.py")
        arguments = map(str, (os.getpid(), self.folder, self._descriptor))
        self._reaper = subprocess.Popen(
            [sys.executable, "-S", "-P", script, *arguments, *filter(os.path.isabs, sys.path)],
            env={**os.environ, "READYUP_STATE_DIR": str(state_directory())},
            # If the reaper inherited stdout or stderr, a CI job or a pipeline would wait for it.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[self._descriptor],
            start_new_session=True,
        )

    def remove_copies(self, project: Project, keep: Collection[str] = ()) -> None:
        for path in list(self.copies.glob("*")):
            if str(path) not in keep:
                copies.remove(path, project)

    def tear_down(self, project: Project) -> None:
        """Remove the deployment with its copies and state. If that fails, the run stays locked."""
        _take_down(project)
        self.remove_copies(project)
        if isinstance(storage := project.backend.state(self.name), LocalStorage):
            shutil.rmtree(storage.path, ignore_errors=True)
        else:
            # The teardown may have terminated the hosts that stored the state.
            with ignoring(ReadyupError):
                for name in storage.names():
                    storage.delete(name)
                project.backend.infrastructure.remove_isolated()
            shutil.rmtree(state_directory() / "remote" / self.name, ignore_errors=True)
        self.discard()

    def discard(self) -> None:
        """Delete the run's folder and unlock it. Nothing of the deployment may exist any more."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()

    def release(self) -> None:
        """Stop the reaper and unlock the run. The deployment stays as it is."""
        if self._reaper:
            self._reaper.kill()
            self._reaper.wait()
        if self in _held:
            _held.remove(self)
            # Closing alone would not unlock it while a forked child has the descriptor too.
            with ignoring(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
                os.close(self._descriptor)


def location_of(project: Project) -> str:
    """Return a string that identifies the engine or target that the project is deployed to."""
    if project.is_local:
        return os.path.dirname(project.backend.state("").where(_LOCK))
    selection = project.selection
    return ascii(
        [selection.target, *selection.files] if selection.target else sorted(selection.hosts)
    )


def _take_down(project: Project) -> None:
    result = project.down(volumes=True, lock_wait=_LOCK_WAIT, yes=True)
    if not result.complete:
        raise IncompleteError(f"{project.name}: {result.summary}")


def _read_record(folder: Path) -> Json:
    """Return the run's record, or an empty dict if it is missing or damaged."""
    try:
        record: Json = json.loads((folder / _RECORD).read_bytes())
        record["selection"]["project_directory"] = record.get("project_directory")
        return {key: record[key] for key in ("selection", "place", "kept")}
    except (OSError, ValueError, LookupError, TypeError) as error:
        log.debug("no usable record in %s: %s", folder, error)
        return {}


def _exists(name: str, backend: Backend) -> bool:
    return bool(backend.containers.find({PROJECT_LABEL: name}) or backend.resources.resources(name))


def _kill_containers(project: Project) -> None:
    """Kill the containers of a deployment whose owner has died, and free the project's lock."""
    containers = project.backend.containers
    if project.is_local:
        # A child that the owner forked during a deploy would hold the lock until it exits.
        project.backend.state(project.name).delete(lock.LOCK)
    # The teardown that follows retries whatever fails here, and reports the error.
    with ignoring(ReadyupError):
        found = map(containers.inspect, containers.find({PROJECT_LABEL: project.name}))
        clock.parallel("kill", containers.kill, (it for it in found if it and it.alive), 8)


def reap(run: IsolatedRun) -> None:
    """Remove the deployment of an owner that has died. This runs in the reaper process."""
    record = _read_record(run.folder)
    if not record or record["kept"]:
        return
    with closing(Project(Selection(**record["selection"]))) as project:

        def remove() -> None:
            _kill_containers(project)
            time.sleep(_IN_FLIGHT_WAIT)
            _kill_containers(project)
            run.tear_down(project)

        # If this fails too, the next isolated deploy tries again.
        with ignoring(ReadyupError):
            retry(remove, on=ReadyupError, timeout=_REAP_TIMEOUT, pause=1)


def remove_abandoned_runs(current: Project) -> None:
    """Remove the abandoned runs that are on the same engine or target as `current`."""
    for name in LocalStorage(_runs_folder()).names():
        try:
            if _remove_if_abandoned(name, current):
                current.emit(
                    Note(
                        f"Removed the isolated deployment {name}, which an earlier run left behind."
                    )
                )
        except (ReadyupError, OSError) as error:
            current.emit(
                Note(
                    f"Could not remove the isolated deployment {name}, which an earlier run left "
                    f"behind: {error}",
                    "warning",
                )
            )


def _remove_if_abandoned(name: str, current: Project) -> bool:
    """Remove the run if it is abandoned, and return whether a deployment was removed."""
    folder = _runs_folder() / name
    # Check without the lock first, because a deploy with `reuse` may be about to take it.
    if (folder / _RECORD).exists() and not _is_abandoned(name, current):
        return False
    if (run := IsolatedRun.acquire(name)) is None:
        return False
    try:
        if not (folder / _RECORD).exists():
            # Its owner died before it had created anything.
            run.discard()
        elif _is_abandoned(name, current):
            with closing(Project(Selection(**_read_record(folder)["selection"]))) as project:
                _kill_containers(project)
                run.tear_down(project)
            return True
    finally:
        run.release()
    return False


def _is_abandoned(name: str, current: Project) -> bool:
    """Return whether the run should be removed once its lock is free.

    A kept run is removed only after `readyup down` has deleted its containers and volumes.
    """
    record = _read_record(_runs_folder() / name)
    if record.get("place") != location_of(current):
        return False
    return not record["kept"] or (current.is_local and not _exists(name, current.backend))
