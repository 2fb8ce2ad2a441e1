"""Writes warnings and tracebacks to the agent's log. Errors from a closed stream are ignored."""

from __future__ import annotations

import sys
import threading
import traceback
from contextlib import suppress
from types import TracebackType


def warn(message: str) -> None:
    with suppress(OSError, ValueError):
        print(f"readyup_agent: {message}", file=sys.stderr, flush=True)


def print_traceback_once(error: BaseException) -> None:
    """Print the traceback now, and keep Python from repeating it if nobody catches the error."""
    with suppress(OSError, ValueError):
        traceback.print_exception(type(error), error, _as_if_uncaught(error.__traceback__))
        sys.stderr.flush()
    main_hook, thread_hook = sys.excepthook, threading.excepthook

    def in_main(kind: type[BaseException], value: BaseException, tb: TracebackType | None) -> None:
        if value is not error or main_hook is not sys.__excepthook__:
            main_hook(kind, value, tb)

    def in_thread(args: threading.ExceptHookArgs) -> None:
        if args.exc_value is not error or thread_hook.__module__ not in ("_thread", "threading"):
            thread_hook(args)

    # A hook that the program installed, such as an error tracker's, still receives the error.
    sys.excepthook, threading.excepthook = in_main, in_thread


def describe(error: BaseException) -> str:
    message = ""
    with suppress(Exception):  # A broken __str__ must not prevent the report.
        message = str(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def without_kit(tb: TracebackType | None) -> TracebackType | None:
    """Drop the leading frames that belong to this package or to importlib."""
    internal = (__package__, "importlib")
    while tb is not None and tb.tb_frame.f_globals.get("__package__") in internal:
        tb = tb.tb_next
    return tb


def _as_if_uncaught(tb: TracebackType | None) -> TracebackType | None:
    """Drop this package's frames, and add the callers that the error has not reached yet."""
    tb = without_kit(tb)
    caller = tb.tb_frame.f_back if tb else None
    while caller is not None:
        tb = TracebackType(tb, caller, caller.f_lasti, caller.f_lineno)
        caller = caller.f_back
    return tb
