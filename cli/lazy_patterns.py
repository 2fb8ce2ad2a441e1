"""Compiles the regular expressions of some modules when they are first used, not at import.

A command imports over a hundred of them, and uses few. It is safe to remove.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

# These packages only call their patterns' methods, and catch no error of `compile` at import.
_PACKAGES = {"readyup", "yaml", "email", "http", "logging", "gettext", "textwrap"}
# The flag of a function's code. The body of a module or a class does not have it.
_CO_OPTIMIZED = 1


class _LazyPattern:
    """Passes for a compiled pattern, also in `isinstance` and in the functions of `re`."""

    __class__ = property(lambda self: re.Pattern)

    def __init__(self, build: Callable[[], re.Pattern[Any]]) -> None:
        self._build = cache(build)

    def __getattr__(self, name: str) -> object:
        value = vars(self)[name] = getattr(self._build(), name)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return re.compile, (self.pattern, self.flags)


def install() -> None:
    compile_now = re.compile

    def compile(pattern: Any, flags: int = 0) -> Any:
        caller = sys._getframe(1)
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        if caller.f_code.co_flags & _CO_OPTIMIZED or package not in _PACKAGES:
            return compile_now(pattern, flags)
        return _LazyPattern(partial(compile_now, pattern, flags))

    re.compile = compile
