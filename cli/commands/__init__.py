"""The commands of `readyup`.

Each is in the module of the same name, except for those in `_SHARED_MODULES`.

A command imports what it needs inside its function, so that `--help` and the others start quickly.
"""

from __future__ import annotations

from importlib import import_module
from typing import Annotated

import typer

from readyup.cli.app import app as _app

# Importing a module registers its commands. `cli/group.py` orders them for `--help`.
_MODULES = (
    "daemon",
    "deploy",
    "stop",
    "exec",
    "cp",
    "watch",
    "run",
    "build",
    "pull",
    "stats",
    "plan",
    "status",
    "logs",
    "history",
    "prune",
    "config",
    "doctor",
    "setup",
    "test",
    "version",
)
_SHARED_MODULES = {
    **dict.fromkeys(("rollback", "scale", "restart", "down", "forget"), "deploy"),
    "start": "stop",
    "ls": "status",
    "why": "history",
}


def load_app(requested: str = "") -> typer.Typer:
    """Return the app. If `requested` names a command, only its module is imported."""
    own = _SHARED_MODULES.get(requested, requested)
    for module in [own] if own in _MODULES else [*_MODULES, "tasks"]:
        import_module(f"{__name__}.{module}")
    return _app


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return load_app()


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"readyup {version('readyup')}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass
