"""The optional part of a backend that creates the infrastructure that a project runs on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from readyup.supervisor.backend.context import Context
from readyup.supervisor.events import Teardown, Verdict
from readyup.supervisor.model.spec import Spec

if TYPE_CHECKING:
    from readyup.supervisor.planner.deploy.changes import Change


class Infrastructure:
    """Wraps commands, to create and delete infrastructure such as instances or a namespace.

    The project's lock is stored on that infrastructure, so these methods run outside the
    transaction. This base class is for backends whose machines already exist, and only runs each
    command.
    """

    @property
    def has_resources(self) -> bool:
        """Whether any infrastructure that it created still exists, and so may cost money."""
        return False

    def deploy(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        """Wrap a deploy. `spec` is from the Compose file, or None for a stored revision."""
        return run()

    def down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        return run()

    def plan(self, context: Context, spec: Spec, run: Callable[[], list[Change]]) -> list[Change]:
        return run()

    def require_machines(self, context: Context, command: str) -> None:
        """Get ready for `run`, `build` or `pull`, or raise `ConfigError`. Launch nothing."""

    def repair(self, context: Context) -> str | None:
        """Replace lost machines, for the daemon. If replicas must now move, return the reason."""
        return None

    def remove_isolated(self) -> None:
        """Remove what was created only for an isolated deployment that has been taken down."""
