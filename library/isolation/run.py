"""Ties an isolated deployment to the process that made it, so that it cannot be left behind.

A lease is a folder with a record, a lock and the deployment's copies. The owner and its reaper
hold the lock together. A lease whose lock is free has lost both, and any later run clears it.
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
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

from readyup.isolation import copies
from readyup.project import Project, Selection
from readyup.sites import state_directory
from readyup.supervisor.backend.containers import Provider
from readyup.supervisor.errors import IncompleteError, LedgerError, ReadyupError
from readyup.supervisor.events import Note
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import lock
from readyup.supervisor.state.storage import Folder

_LOCK, _RECORD = "lock", "lease.json"
# The engine carries out a request that was sent just before its sender died.
_STRAGGLERS = 2.0
_REAPING = 120.0
_LOCK_WAIT = 60.0
# Leases that are held. One that its owner forgets must last until that process ends.
_held: set[Lease] = set()


def _runs() -> Path:
    return state_directory() / "runs"


class Lease:
    def __init__(self, folder: Path | str, descriptor: int) -> None:
        self.folder = Path(folder)
        self.name, self.copies = self.folder.name, self.folder / "copies"
        self._descriptor = descriptor
        self._reaper: subprocess.Popen[bytes] | None = None
        _held.add(self)

    @classmethod
    def take(cls, name: str) -> Lease | None:
        """Return the lease of that name, or None if another holds it."""
        folder = _runs() / name
        try:
            for private in (state_directory(), _runs(), folder):
                private.mkdir(0o700, parents=True, exist_ok=True)
            return cls._locked(folder)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise LedgerError(
                f"Cannot write to {folder}: {error.strerror}. Mend that, or set READYUP_STATE_DIR."
            ) from error

    @classmethod
    def _locked(cls, folder: Path) -> Lease | None:
        descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have deleted it between our opening and our locking it.
            if os.path.samestat(os.fstat(descriptor), os.stat(folder / _LOCK)):
                return cls(folder, descriptor)
        os.close(descriptor)
        return None

    def sign(self, project: Project, *, kept: bool) -> None:
        """Record the deployment before anything is made. Unless it is `kept`, post a reaper."""
        record = {
            "selection": asdict(project.selection),
            "place": place_of(project),
            "kept": kept,
        }
        Folder(self.folder).write(_RECORD, json.dumps(record, default=os.fspath).encode())
        if kept:
            return
        script = Path(__file__).with_name("reaper.py")
        facts = map(str, (os.getpid(), self.folder, self._descriptor))
        self._reaper = subprocess.Popen(
            [sys.executable, "-S", "-P", script, *facts, *filter(os.path.isabs, sys.path)],
            env={**os.environ, "READYUP_STATE_DIR": str(state_directory())},
            # With the owner's output open, it would keep a CI job or a pipeline waiting.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[self._descriptor],
            start_new_session=True,
        )

    def drop_copies(self, project: Project, but: Collection[str] = ()) -> None:
        for path in list(self.copies.glob("*")):
            if str(path) not in but:
                copies.remove(path, project)

    def end(self, project: Project) -> None:
        """Remove the deployment and every trace of it. If that fails, the lease stays held."""
        _take_down(project)
        self.drop_copies(project)
        if isinstance(shelf := project.site.shelf(self.name), Folder):
            shutil.rmtree(shelf.path, ignore_errors=True)
        else:
            # Its hosts may have gone with it.
            with suppress(ReadyupError):
                for name in shelf.names():
                    shelf.delete(name)
                project.site.vacate()
            shutil.rmtree(state_directory() / "remote" / self.name, ignore_errors=True)
        self.discard()

    def discard(self) -> None:
        """Forget a deployment of which nothing exists."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()

    def release(self) -> None:
        """Let go, and leave the deployment as it is."""
        if self._reaper:
            self._reaper.kill()
            self._reaper.wait()
        if self in _held:
            _held.remove(self)
            # Closing would not be enough while a forked child has the descriptor too.
            with suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
                os.close(self._descriptor)


def place_of(project: Project) -> str:
    """Tells deployments on one engine or target from those on another."""
    if project.is_local:
        return os.path.dirname(project.site.shelf("").where(_LOCK))
    chosen = project.selection
    return ascii([chosen.target, *chosen.files] if chosen.target else sorted(chosen.hosts))


def _take_down(project: Project) -> None:
    result = project.down(volumes=True, lock_wait=_LOCK_WAIT)
    if not result.complete:
        raise IncompleteError(f"{project.name}: {result.summary}")


def _record(folder: Path) -> Json:
    try:
        record: Json = json.loads((folder / _RECORD).read_bytes())
        return {key: record[key] for key in ("selection", "place", "kept")}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _exists(name: str, provider: Provider) -> bool:
    return bool(provider.find({PROJECT_LABEL: name}) or provider.resources(name))


def _kill_containers(project: Project) -> None:
    """No one is left to want a graceful stop, nor to hold the project's lock by right."""
    provider = project.site.provider
    if project.is_local:
        # A child that the owner forked during a deploy would hold it for as long as it lives.
        project.site.shelf(project.name).delete(lock.LOCK)
    # Whatever fails here, the teardown that follows tries again and reports.
    with suppress(ReadyupError), ThreadPoolExecutor(8, "reap") as pool:
        found = map(provider.inspect, provider.find({PROJECT_LABEL: project.name}))
        list(pool.map(provider.remove, filter(None, found)))


def reap(lease: Lease) -> None:
    """Remove the deployment of an owner that has died. This runs in its reaper."""
    record = _record(lease.folder)
    if not record or record["kept"]:
        return
    deadline = time.monotonic() + _REAPING
    with closing(Project(Selection(**record["selection"]))) as project:
        while time.monotonic() < deadline:
            with suppress(ReadyupError):
                _kill_containers(project)
                time.sleep(_STRAGGLERS)
                _kill_containers(project)
                lease.end(project)
                return
            time.sleep(1)


def sweep(beside: Project) -> None:
    """Clear the leases in the same place whose owner and reaper are both dead."""
    for name in Folder(_runs()).names():
        try:
            if _sweep(name, beside):
                beside.emit(Note(f"Removed what the earlier run {name} left."))
        except (ReadyupError, OSError) as error:
            beside.emit(Note(f"What the dead run {name} left was not removed: {error}", "warning"))


def _sweep(name: str, beside: Project) -> bool:
    folder = _runs() / name
    # The first look takes no lock, which a run that reuses the deployment may be about to want.
    if (folder / _RECORD).exists() and not _abandoned(name, beside):
        return False
    if (lease := Lease.take(name)) is None:
        return False
    try:
        if not (folder / _RECORD).exists():
            # Its owner died before it had made anything.
            lease.discard()
        elif _abandoned(name, beside):
            with closing(Project(Selection(**_record(folder)["selection"]))) as project:
                _kill_containers(project)
                lease.end(project)
            return True
    finally:
        lease.release()
    return False


def _abandoned(name: str, beside: Project) -> bool:
    """Whether it is to go once no one holds it. A kept one is, after `readyup down`."""
    record = _record(_runs() / name)
    if record.get("place") != place_of(beside):
        return False
    return not record["kept"] or (beside.is_local and not _exists(name, beside.site.provider))
