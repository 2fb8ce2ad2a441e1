"""Compiles the methods of readyup's dataclasses when they are first called, not at import.

`dataclasses` compiles six methods for each frozen class, and a command calls few of them. That
was a third of a command's start-up time. The source text of each method stays the same.

This replaces private parts of `dataclasses`, so only the command does it, and only on the Python
versions that it was tested with. It is safe to remove.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

_LAST_TESTED = (3, 14)

Method = Callable[..., Any]


def install() -> None:
    private: Any = dataclasses
    if sys.version_info[:2] > _LAST_TESTED:
        return
    if create := getattr(private, "_create_fn", None):
        private._create_fn = partial(_create_method, create)
    elif builder := getattr(private, "_FuncBuilder", None):
        add = builder.add_fns_to_class
        builder.add_fns_to_class = lambda self, cls: _add_methods(add, self, cls)


def _create_method(create: Callable[..., Method], name: str, *args: Any, **options: Any) -> Method:
    """Up to Python 3.12, `create` compiles one method."""
    build = partial(create, name, *args, **options)
    return _on_first_call(name, build) if _is_ours(options.get("globals") or {}) else build()


def _add_methods(add: Callable[[Any, type], None], builder: Any, cls: type) -> None:
    """From Python 3.13, `add` compiles all methods of a class, and sets them on it."""
    own_methods = vars(cls).keys() - builder.unconditional_adds.keys()
    if not (_is_ours(builder.globals) and own_methods.isdisjoint(builder.names)):
        add(builder, cls)
        return

    def build(name: str, source: str) -> Method:
        single, holder = copy.copy(builder), type(cls.__name__, (), {})
        single.names, single.src = [name], [source]
        add(single, holder)
        method: Method = vars(holder)[name]
        return method

    for name, source in zip(builder.names, builder.src, strict=True):
        setattr(cls, name, _on_first_call(name, partial(build, name, source)))


def _is_ours(module: Mapping[str, Any]) -> bool:
    return str(module.get("__name__")).startswith("readyup.")


def _on_first_call(name: str, build: Callable[[], Method]) -> Method:
    built: Method | None = None

    def method(*args: Any, **options: Any) -> Any:
        nonlocal built
        # Two threads may both build it, which does no harm.
        built = built or build()
        return built(*args, **options)

    method.__name__ = name
    return method
