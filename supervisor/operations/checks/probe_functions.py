"""Refuses to wait for a probe that only another process can run."""

from __future__ import annotations

from collections.abc import Iterable

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.probes.registry import lacks_function
from readyup.supervisor.util.text import listed


def require_functions(context: Context, spec: Spec, names: Iterable[str]) -> None:
    """Raise `ConfigError` if this process could never find one of the services ready."""
    services = (spec.services[name] for name in sorted(names))
    absent = [
        it.name for it in services if it.replicas and lacks_function(it, context.probe_functions)
    ]
    if absent:
        raise ConfigError(
            f"{listed(absent)} cannot be checked for readiness: the probe is a Python function, "
            f"which only the program that deployed {context.project} can run. Use the `App` object "
            f"in that program, or deploy again. {NOTHING_TOUCHED}"
        )
