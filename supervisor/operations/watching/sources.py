"""Reads a watched project's files, and turns them into the rules to follow."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from readyup.supervisor.compose.discovery import OVERRIDE_NAMES
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.develop import rule_problems
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.operations.deploy.requests import FromFile
from readyup.supervisor.operations.watching.updates import require_unprotected
from readyup.supervisor.planner.watching.watch_rules import (
    Rule,
    Rules,
    build_context,
    dockerfile,
    rules_of,
)
from readyup.supervisor.state.storage import state_directory
from readyup.supervisor.util.log import ignoring

_MAX_IGNORE_FILE_BYTES = 1 << 20
NOTHING_TO_WATCH = """\
There is nothing to watch. A handler's bind-mounted code needs no configuration. Give any other \
service rules like these:
  develop:
    watch:
      - {path: ./src, action: sync+restart, target: /app/src}
      - {path: ./requirements.txt, action: rebuild}"""


@dataclass(frozen=True)
class Sources:
    """Where a watch gets its project from."""

    # Reads the files again.
    read_spec: Callable[[], Spec]
    # Returns the project's folder, and the files that the last reading opened, even if it failed.
    locate: Callable[[], tuple[str, Collection[str]]]
    is_protected: Callable[[], bool]
    # Makes a deploy's request for a spec, which is partial or not.
    request: Callable[[Spec, bool], FromFile]
    is_local: bool
    # Whether only some services were named.
    is_partial: bool = False
    timeout: float | None = None

    def read(self, name: str | None = None) -> Spec:
        """Return the spec, or raise if it cannot be watched. `name` is the project's so far."""
        spec = self.read_spec()
        if name not in (None, spec.name):
            raise ConfigError(
                f"The project's name has changed from {name} to {spec.name}. Change it back, or "
                "start `readyup watch` again."
            )
        require_unprotected(spec.name, self.is_protected())
        problems = [
            f"services.{service.name}.develop.watch[{index}]: {text}"
            for service in spec.services.values()
            for index, text in rule_problems(service.config)
        ]
        if problems:
            raise ConfigError("\n".join(problems))
        return replace(spec, timeout=self.timeout)

    def rules(self, spec: Spec, failed: Collection[str] = (), known: Collection[str] = ()) -> Rules:
        """Return what to watch. `known` are project files that the last reading may have missed."""
        folder, files = self.locate()
        possible = [os.path.join(folder, name) for name in (".env", *OVERRIDE_NAMES)]
        ignored = {name: _dockerignore(it) for name, it in spec.services.items()}
        rules = rules_of(spec, ignored, is_local=self.is_local, failed=failed)
        watched = (spec.services[name] for name in {it.service for it in rules})
        possible += [path for it in watched for path in _ignore_files(it)]
        paths = map(os.path.abspath, [*known, *files, *possible])
        # A folder named .env is usually a virtual environment.
        own = frozenset(it for it in paths if not os.path.isdir(it))
        if not self.is_local:
            rules = [_without_dot_env(it, os.path.join(folder, ".env")) for it in rules]
        return Rules(rules, own, str(state_directory()))


def _without_dot_env(rule: Rule, path: str) -> Rule:
    """Keep the settings for development off a remote target, unless a rule names that very file."""
    is_leak = rule.target and rule.path != path
    return replace(rule, overridden=(*rule.overridden, path)) if is_leak else rule


def _ignore_files(service: Service) -> list[str]:
    """Return the files that can say what a build leaves out. The first that exists counts."""
    context, file = build_context(service), dockerfile(service)
    own = [f"{file}.dockerignore"] if file else []
    return [*own, os.path.join(context, ".dockerignore")] if context else []


def _dockerignore(service: Service) -> list[str]:
    for path in filter(os.path.isfile, _ignore_files(service)):
        with ignoring(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(_MAX_IGNORE_FILE_BYTES).splitlines()
            return [line for line in lines if not line.startswith("#")]
    return []
