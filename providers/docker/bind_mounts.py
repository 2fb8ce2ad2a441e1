"""Scans the files on this machine that a project's services mount."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from readyup.supervisor.model.mount_paths import DATA, HOME, copy_name
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.source_files import (
    CODE_FILE,
    DATA_FILE,
    IGNORED_FILE,
    SKIPPED_FOLDERS,
    SYSTEM_PATH,
)
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.planner.deploy.mounted_files import MountedFiles, known_contents
from readyup.supervisor.state.storage import state_directory
from readyup.supervisor.util import clock
from readyup.supervisor.util.file_scan import MAX_ENTRIES, Scan, scan
from readyup.supervisor.util.text import one_line

# A folder with one of these holds the data of Postgres, MySQL or MongoDB.
_DATABASE_FILES = ("PG_VERSION", "pgdata/PG_VERSION", "ibdata1", "WiredTiger")


def scan_mounts(
    request: ResolvedRequest, records: Mapping[str, str], warn: Callable[[str], None]
) -> list[MountedFiles]:
    """Scan the bind mounts of the request's services. `records` are those of the ledger."""
    services = request.spec.services.values()
    writable = {p for s in services for m, p in _bind_mounts(request, s) if not m.get("read_only")}
    known = known_contents(records)
    state_folder = str(state_directory())

    def is_writable(path: str) -> bool:
        return any(path == it or path.startswith(f"{it}/") for it in writable)

    @cache
    def scan_once(root: str) -> Scan:
        def counts(path: str) -> bool:
            name = os.path.basename(path)
            if path == root:
                return not (is_writable(path) and DATA_FILE.fullmatch(name))
            is_data = is_writable(path) and not CODE_FILE.fullmatch(name)
            return not (is_data or IGNORED_FILE.fullmatch(name))

        def skips(folder: str) -> bool:
            is_cache = folder != root and os.path.basename(folder) in SKIPPED_FOLDERS
            is_database = folder in writable and any(
                os.path.lexists(os.path.join(folder, name)) for name in _DATABASE_FILES
            )
            return is_cache or is_database or folder == state_folder

        return scan(root, counts, skips, known)

    found = []
    for service in (it for it in request.services if it.replicas and it.settings.check_mounts):
        for mount, path in _bind_mounts(request, service):
            result = scan_once(path)
            files = MountedFiles(
                service.name,
                mount["target"],
                _shown(request, path),
                result.metadata,
                result.content,
                result.place,
                clock.monotonic() - (clock.now() - result.changed_at),
                is_writable(path) or any(it.startswith(f"{path}/") for it in writable),
                copy_name(mount["source"]),
            )
            if not result.is_complete and files.key not in records:
                warn(
                    f"{one_line(files.source)} contains more than {MAX_ENTRIES:,} files, so a "
                    f"deploy does not notice every change to what {service.name} mounts."
                )
            found.append(files)
    return found


def _bind_mounts(request: ResolvedRequest, service: Service) -> Iterator[tuple[Json, str]]:
    """Yield the service's bind mounts whose files are on this machine, each with their path."""
    spec = request.spec
    for entry in service.config.get("volumes_from", []):
        if owner := spec.services.get(entry.partition(":")[0]):
            yield from _bind_mounts(request, owner)
    for mount in (it for it in service.config.get("volumes", []) if it["type"] == "bind"):
        source, copy = mount["source"], copy_name(mount["source"])
        if not spec.placement and not SYSTEM_PATH.fullmatch(source):
            yield mount, source
        # A read-only copy is named by its content, so a change replaces its service anyway.
        elif copy.startswith(DATA) and request.is_from_file and copy in spec.copies:
            path = spec.copies[copy] + source.removeprefix(f"{HOME}{copy}/it")
            if os.path.exists(path):
                yield mount, path


def _shown(request: ResolvedRequest, path: str) -> str:
    folder = request.owner.folder if request.owner else ""
    is_inside = folder and f"{path}/".startswith(f"{folder}/")
    return f".{path.removeprefix(folder)}" if is_inside else path
