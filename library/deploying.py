"""`deploy` and `attach`, the two functions that return an `App`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from readyup.app import App
from readyup.deployment import Deployment
from readyup.interrupts import run_to_completion
from readyup.isolated_deployment import deploy_isolated
from readyup.project import Project, Selection, duration, timeout_of
from readyup.raising import call_with_masked_errors
from readyup.source import File, Source, SourceReader, as_list
from readyup.supervisor.backend.images import ImagePolicy, Pull
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Emit, Event
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.util.log import get_logger
from readyup.waiting import ProbesByService

__tracebackhide__ = True


def deploy(
    source: Source = None,
    *,
    isolate: bool = False,
    timeout: float | str | None = None,
    name: str | None = None,
    services: Sequence[str] = (),
    profiles: Sequence[str] = (),
    env_files: Sequence[File] = (),
    variables: Mapping[str, str] | None = None,
    directory: File | None = None,
    pull: Pull | None = None,
    build: bool = True,
    keep: bool = False,
    reuse: bool = False,
    lock_wait: float | str = 0,
    target: str | None = None,
    hosts: Sequence[str] = (),
    identity: File | None = None,
    on_event: Callable[[Event], None] | None = None,
    tail: bool = False,
    cancel: threading.Event | None = None,
    replace: bool = False,
    force_recreate: bool = False,
    overrides: str | Mapping[str, Any] | None = None,
    probes: ProbesByService | None = None,
    adopt: bool = False,
    project_directory: File | None = None,
) -> App:
    """Deploy Compose files, or a mapping of the same shape, and return once all is ready.

    A failed deploy is rolled back and raises `DeployError`.
    docs/reference/python.md describes the options.
    """
    if reuse and not isolate:
        raise ConfigError(
            "reuse=True needs isolate=True. A deploy that is not isolated always reuses running "
            "containers."
        )
    if adopt and isolate:
        raise ConfigError(
            "adopt=True cannot be used with isolate=True, because an isolated deployment has no "
            "containers of Compose to take over."
        )
    if pull not in (None, *get_args(Pull)):
        raise ConfigError(f"pull is {pull!r}; it must be missing, always or never")
    if not isinstance(overrides, str | Mapping | None):
        raise ConfigError(
            f"overrides must be a mapping or YAML text, not this {type(overrides).__name__}. List "
            "further files in the first argument."
        )
    if not isinstance(probes, Mapping | None):
        raise ConfigError("probes must be a mapping by service, like {'api': is_ready}.")
    names = as_list(services), as_list(profiles), as_list(env_files)
    selection = _selection(name, target, hosts, identity)
    reader = SourceReader(
        source,
        *names,
        variables,
        directory,
        project_directory,
        overrides,
        probes or {},
        selection.target_name,
    )
    cancel = cancel or threading.Event()
    listener = _Listener(on_event)
    deployment = Deployment(
        Project(selection, emit=listener, cancel=cancel, tail=tail),
        reader,
        timeout_of(timeout),
        ImagePolicy(pull, build),
        Options(keep, duration("lock_wait", lock_wait), replace),
        reuse,
        force_recreate,
        adopt,
    )
    work = partial(deploy_isolated, deployment) if isolate else deployment.deploy_in_place
    return run_to_completion(
        partial(_closing_on_error, deployment.project, work), cancel, App.close
    )


def attach(
    name: str,
    *,
    file: File | None = None,
    target: str | None = None,
    hosts: Sequence[str] = (),
    identity: File | None = None,
) -> App:
    """Return a project that is already running. Leaving the `with` block leaves it running.

    `file` is only needed to look up `target`.
    """
    if not name:
        raise ConfigError("attach needs the project's name; `readyup ls` shows them.")
    selection = _selection(name, target, hosts, identity)
    project = Project(replace(selection, files=[os.path.abspath(file)] if file else []))

    def find() -> App:
        if not project.backend.containers.find({PROJECT_LABEL: project.name}):
            raise ConfigError(
                f"{name} has no containers on this engine or target. `readyup ls` lists the "
                "projects."
            )
        return App(project, owned=False)

    return run_to_completion(partial(_closing_on_error, project, find), project.cancel, App.close)


def _selection(
    name: str | None, target: str | None, hosts: Sequence[str], identity: File | None
) -> Selection:
    key = os.path.abspath(os.path.expanduser(identity)) if identity else None
    return Selection(name=name, target=target, hosts=as_list(hosts), identity=key)


def _closing_on_error(project: Project, work: Callable[[], App]) -> App:
    try:
        return call_with_masked_errors(project, work)
    except BaseException:
        project.close()
        raise


class _Listener:
    """Calls the user's `on_event` callback, one event at a time.

    An exception from the callback is only logged, because it must not stop a teardown.
    """

    def __init__(self, callback: Emit | None) -> None:
        self._callback = callback
        self._lock = threading.RLock()

    def __call__(self, event: Event) -> None:
        if self._callback:
            with self._lock:
                try:
                    self._callback(event)
                except Exception:
                    get_logger("readyup").exception(
                        "on_event raised an exception; the deploy continues"
                    )
