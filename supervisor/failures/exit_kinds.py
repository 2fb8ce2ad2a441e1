"""Judges from a container's exit code and log whether waiting can heal the cause of its exit."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence

from readyup.supervisor.failures.excerpt import without_server_shutdown
from readyup.supervisor.planner.observation import ExitKind

# A stack trace, and a server's lines about its shutdown, can follow the line that names the cause.
_RECENT_LINES = 80
# A command that is not executable or not found, and an instruction that the CPU lacks.
_PERMANENT_CODES = frozenset({126, 127, 128 + signal.SIGILL})

_PERMANENT = re.compile(
    # Python
    r"\b(?:ModuleNotFound|Import|Syntax|Indentation|Tab|Name)Error(?::| \[)"
    r"|\bKeyError: '[A-Z][A-Z0-9_]+'|: No module named |can't open file "
    r"|Error loading ASGI app|Failed to find attribute "
    # Node.js, Java, Ruby and PHP
    r"|Cannot find (?:module|package) '|\bReferenceError: "
    r"|ClassNotFoundException|NoClassDefFoundError|UnsupportedClassVersionError"
    r"|Could not find or load main class|Unable to access jarfile|\(LoadError\)|Parse error: "
    # Shells, the loader and configuration files
    r"|[Ss]yntax error|unknown directive |error while loading shared libraries"
    r"|[Ee]xec format error|executable file not found|exec \S+: no such file or directory"
    r"|exec user process caused|exec \S+ failed: "
    # Memory
    r"|\bMemoryError\b|OutOfMemoryError|heap out of memory"
)
_TRANSIENT = re.compile(
    # Nothing listens there yet.
    r"connection ?(?:refused|reset|timed out)|connect(?:ion)? ?(?:error|exception|timeout)"
    r"|ECONNREFUSED|ECONNRESET|ETIMEDOUT|EHOSTUNREACH|no route to host|host is unreachable"
    r"|(?:could not|couldn't|cannot|can't|unable to|failed to) (?:connect|reach)"
    r"|connect call failed|dial tcp|urlopen error timed out|TimeoutError: timed out"
    r"|NoBrokersAvailable|ServerSelection(?:Timeout)?Error|communications link failure"
    # The name does not resolve yet.
    r"|name or service not known|name resolution|name does not resolve|gaierror|getaddrinfo"
    r"|ENOTFOUND\b|EAI_AGAIN|no such host|unknown ?host|could not (?:resolve|translate) host"
    r"|host not found|bad address '"
    # The server is still starting.
    r"|system is (?:starting up|shutting down)|not yet accepting connections"
    r"|not (?:yet )?ready|loading the dataset in memory|\b503\b.*service unavailable",
    re.IGNORECASE,
)
# These contain words of the patterns above, but a job or another service may or may not heal them.
_UNCERTAIN = re.compile(
    r"authentication failed|access denied for user|Unexpected (?:token|end).*\bJSON\b",
    re.IGNORECASE,
)


def exit_kind(exit_code: int | None, log: Sequence[str]) -> ExitKind:
    """Classify an exit. If the log has signs of both kinds, the later one decides."""
    if exit_code in _PERMANENT_CODES:
        return "permanent"
    for line in reversed(without_server_shutdown(log)[-_RECENT_LINES:]):
        if _UNCERTAIN.search(line) and (_PERMANENT.search(line) or _TRANSIENT.search(line)):
            return "unknown"
        if _PERMANENT.search(line):
            return "permanent"
        if _TRANSIENT.search(line):
            return "transient"
    return "unknown"
