"""Decides which files `watch` follows for which service: by `develop.watch`, and by default."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from readyup.supervisor.model import source_files
from readyup.supervisor.model.develop import written_rules
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.planner.copies import in_container
from readyup.supervisor.util.path_patterns import PathPatterns, below, is_within

# Actions besides those of `develop.watch`: deploy the service, and repeat what has failed for it.
DEPLOY, RETRY = "deploy", "retry"
_NEVER_WATCHED = frozenset({".git", ".idea", "__pycache__"})
# What JetBrains' editors, Emacs, Vim, Kate and Go leave beside a file.
_TEMPORARY_FILE = re.compile(
    r".*___jb_(old|tmp)___|\.#.*|#.*#|4913|.*~|\..*\.(sw[pxon]|kate-swp)|.*-go-tmp-umask", re.DOTALL
)


@dataclass(frozen=True, eq=False)
class Rule:
    """What to do for a service when a file at or below `path` changes."""

    service: str
    action: str
    path: str
    # Where `path` is in the container. Empty unless the action is a sync.
    target: str = ""
    command: Json = field(default_factory=dict)
    initial_sync: bool = False
    ignore: tuple[PathPatterns, ...] = ()
    include: PathPatterns | None = None
    # Not written in the file. It counts only the files that a deploy would.
    is_default: bool = False
    # For a default rule: the folders that containers write to.
    writable: tuple[str, ...] = ()
    # Paths that it leaves alone, such as those of written rules for a default one.
    overridden: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies its copies from one reading of the file to the next."""
        return self.service, self.path, self.target

    def matches(self, path: str, *, is_folder: bool = False) -> bool:
        if path == self.path:
            return not (is_folder or self._is_overridden(path) or self._is_data_file(path))
        if not is_within(path, self.path) or self._is_excluded(path):
            return False
        name = posixpath.basename(path)
        if _TEMPORARY_FILE.fullmatch(name) or any(it.matches(path) for it in self.ignore):
            return False
        if not self.is_default:
            return self.include is None or self.include.matches(path)
        is_data = self._is_writable(path) and not source_files.CODE_FILE.fullmatch(name)
        return not (is_folder or is_data or source_files.IGNORED_FILE.fullmatch(name))

    def skips(self, folder: str) -> bool:
        """Whether nothing in the folder can match."""
        if not is_within(folder, self.path) or self._is_excluded(folder):
            return True
        return any(it.matches_all_below(folder) for it in self.ignore)

    def target_of(self, path: str) -> str:
        inner = below(path, self.path)
        if not inner and self.target.endswith("/"):
            inner = posixpath.basename(path)
        return in_container(f"{self.target}/{inner}")

    def _is_excluded(self, path: str) -> bool:
        parts = below(path, self.path).split("/")
        is_cache = self.is_default and not source_files.SKIPPED_FOLDERS.isdisjoint(parts)
        return is_cache or not _NEVER_WATCHED.isdisjoint(parts) or self._is_overridden(path)

    def _is_overridden(self, path: str) -> bool:
        return any(is_within(path, it) for it in self.overridden)

    def _is_writable(self, path: str) -> bool:
        return any(is_within(path, it) for it in self.writable)

    def _is_data_file(self, path: str) -> bool:
        name = posixpath.basename(path)
        return self._is_writable(path) and bool(source_files.DATA_FILE.fullmatch(name))


@dataclass(frozen=True)
class Rules:
    """All that is watched. It is the `Selection` of a file watcher."""

    rules: Sequence[Rule] = ()
    # The files that the project is read from, and those that it would be if they existed.
    project_files: frozenset[str] = frozenset()
    # A folder that is never watched, as readyup itself writes to it.
    state_folder: str = ""

    @cached_property
    def roots(self) -> frozenset[str]:
        return self.project_files | {it.path for it in self.rules}

    def counts(self, file: str) -> bool:
        return file in self.project_files or any(it.matches(file) for it in self.rules)

    def skips(self, folder: str) -> bool:
        return folder == self.state_folder or all(it.skips(folder) for it in self.rules)


def bind_mounts(spec: Spec, service: Service, *, is_local: bool) -> list[Json]:
    """Return the service's bind mounts whose files are the project's, on this machine."""
    mounts = (it for it in service.config.get("volumes", []) if it["type"] == "bind")
    return [
        it
        for it in mounts
        # On a remote target, an absolute path is the host's own.
        if (is_local or it["source"] in spec.relative)
        if not source_files.SYSTEM_PATH.fullmatch(it["source"])
    ]


def writable_folders(spec: Spec, *, is_local: bool) -> tuple[str, ...]:
    mounts = (m for it in spec.services.values() for m in bind_mounts(spec, it, is_local=is_local))
    return tuple({it["source"]: None for it in mounts if not it.get("read_only")})


def build_context(service: Service) -> str:
    """Return the folder that the service is built from, or "" if none on this machine is."""
    context: str = service.config.get("build", {}).get("context", "")
    return posixpath.normpath(context) if context.startswith("/") else ""


def dockerfile(service: Service) -> str:
    build, context = service.config.get("build", {}), build_context(service)
    if not context or "dockerfile_inline" in build:
        return ""
    return posixpath.normpath(posixpath.join(context, build.get("dockerfile", "Dockerfile")))


def rules_of(
    spec: Spec,
    dockerignores: Mapping[str, Sequence[str]],
    *,
    is_local: bool,
    failed: Collection[str] = (),
) -> list[Rule]:
    """Return the rules of all services. `dockerignores` has their builds' patterns.

    The mounts and the build context of a `failed` service are watched too, whatever its rules.
    """
    writable, rules = writable_folders(spec, is_local=is_local), []
    for service in spec.ordered:
        context = build_context(service)
        unsent = (PathPatterns(context, dockerignores.get(service.name, ())),) if context else ()
        own = [_written_rule(service, it, unsent) for it in written_rules(service.config)]
        default = Rule(service.name, RETRY, "", is_default=True, writable=writable)
        mounts = bind_mounts(spec, service, is_local=is_local)
        if service.handler and service.settings.check_mounts:
            overridden = replace(default, overridden=tuple(it.path for it in own))
            own += _handler_rules(overridden, mounts, is_local=is_local)
        if file := (own or service.name in failed) and dockerfile(service):
            own.append(replace(default, action=DEPLOY, path=file))
        if service.name in failed:
            own += [replace(default, path=it["source"]) for it in mounts]
            own += [replace(default, path=context, ignore=unsent)] if context else []
        rules += own
    return rules


def _written_rule(service: Service, written: Json, unsent: tuple[PathPatterns, ...]) -> Rule:
    path, action = posixpath.normpath(written["path"]), written["action"]
    return Rule(
        service.name,
        action,
        path,
        written["target"] if action.startswith("sync") else "",
        written["exec"] if action == "sync+exec" else {},
        bool(written.get("initial_sync")),
        (*unsent, PathPatterns(path, written.get("ignore", ()))),
        PathPatterns(path, written["include"]) if written.get("include") else None,
    )


def _handler_rules(default: Rule, mounts: Sequence[Json], *, is_local: bool) -> Iterator[Rule]:
    for mount in mounts:
        if is_local or mount.get("read_only"):
            yield replace(default, action="restart", path=mount["source"])
        else:
            # The hosts keep their own copy of a writable mount, which no deploy changes.
            target = mount["target"].rstrip("/") or "/"
            yield replace(default, action="sync+restart", path=mount["source"], target=target)
