"""Workarounds that shorten the command's start-up time. Each is safe to remove.

`bench/startup.py` measures them. Beyond these, modules import slow dependencies inside functions.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from readyup.cli import lazy_dataclasses, lazy_patterns

if TYPE_CHECKING:
    import typer

# Libraries import these for features that most commands never reach.
_RARELY_USED = (
    "invoke",  # paramiko, for `Match exec` in an ssh config.
    "ssl",  # http.client.
    "difflib",  # typer, from here on.
    "platform",
    "subprocess",
)
_PLACEHOLDER_LOCK = threading.Lock()


class _LazyModule(ModuleType):
    """A placeholder that imports the real module when one of its attributes is first used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        with _PLACEHOLDER_LOCK:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


class _PlainValues:
    """Converts one parameter's text, flags and valid whole numbers, and leaves typer the rest."""

    def __init__(self, build: Callable[[Any], Any], descriptor: Any) -> None:
        self._build, self._descriptor = build, descriptor

    @cached_property
    def _original(self) -> Any:
        return self._build(self._descriptor)

    def __getattr__(self, name: str) -> object:
        return getattr(self._original, name)

    def coerce(self, value: object, *args: object, **options: object) -> object:
        try:
            return self._converted(value)
        except (AttributeError, ValueError):
            return self._original.coerce(value, *args, **options)

    def _converted(self, value: object) -> object:
        kind, info = self._descriptor.annotation, self._descriptor.parameter_info
        if value is None:
            return None
        if info.parser is None:
            if kind in (str, bool) and type(value) is kind:
                return value
            if kind == list[str] and isinstance(value, list | tuple):
                return list(map(str, value))
            if kind is int and str(value).isascii() and str(value).isdecimal():
                number = int(str(value))
                is_low = info.min is not None and number < info.min
                if not (is_low or (info.max is not None and number > info.max)):
                    return number
        raise ValueError("not a plain value")


def convert_plain_values_without_pydantic() -> None:
    """From 0.29, typer converts arguments with pydantic, which is slow to import."""
    core: Any = import_module("typer.core")
    if build := getattr(core, "build_runtime_param", None):
        core.build_runtime_param = lambda descriptor: _PlainValues(build, descriptor)


def postpone_garbage_collection() -> None:
    """Delay the first collection, because importing creates many objects and no garbage."""
    gc.set_threshold(500_000)
    gc.callbacks.append(lambda phase, facts: gc.set_threshold(50_000))


def shorten_imports() -> None:
    lazy_patterns.install()
    lazy_dataclasses.install()
    _skip_unused_imports()
    _skip_pydantic_plugins()


def _skip_unused_imports() -> None:
    # docker-py imports paramiko for its ssh:// transport, which readyup does not use.
    sys.modules.setdefault("docker.transport.sshconn", None)  # type: ignore[arg-type]
    for name in _RARELY_USED:
        sys.modules.setdefault(name, _LazyModule(name))


def _skip_pydantic_plugins() -> None:
    """pydantic would search every installed package for plugins, and show them the file's keys.

    Its variable for this would be inherited by the programs that readyup runs.
    """
    loader: Any = _LazyModule("pydantic.plugin._loader")
    loader.get_plugins = tuple
    sys.modules.setdefault(loader.__name__, loader)


def keep_only_requested_command(app: typer.Typer, name: str) -> None:
    """Unregister the other commands, because typer would build the options of all of them."""
    if requested := [it for it in app.registered_commands if it.name == name]:
        app.registered_commands, app.registered_groups = requested, []


def skip_final_garbage_collection() -> None:
    gc.freeze()


def exit_at_once(codes: list[int]) -> None:
    """End the process with the code, if there is one."""
    if codes:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(codes[0])
