"""Works out a failure's cause, and a hint for fixing it, from the evidence collected about it.

To add a diagnosis, use the first of these that fits:

- A hint for a line that a program logs before it fails: add a row to `_LOG_HINTS`.
- A hint for an error with which the engine refuses to start a container: `_ENGINE_HINTS`.
- A hint for an exit by a signal: `_SIGNAL_HINTS`.
- Anything else: write a rule, which is a function that takes a `FailureContext` and returns a
  `Diagnosis`, or None if it does not apply. List it in `_RULES` at the end of this file.

Then add a case to the diagnosis tests, and a row to docs/failures.md.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from readyup.supervisor.events import Reason
from readyup.supervisor.failures.excerpt import traceback_starts, without_server_shutdown
from readyup.supervisor.failures.exit_kinds import exit_kind
from readyup.supervisor.model.replica import Replica, Socket
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import listed


@dataclass(frozen=True)
class FailureContext:
    """The evidence about one failed replica."""

    service: Service
    condition: Condition
    replica: Replica | None = None
    log: Sequence[str] = ()
    sockets: Sequence[Socket] = ()
    # The engine's platform, which may differ from that of the operator's machine.
    platform: str = ""
    timeout: float = 0.0
    # How many seconds the replica ran.
    age: float = 0.0

    @property
    def exit_code(self) -> int | None:
        return self.replica.exit_code if self.replica else None

    @property
    def nonblank_lines(self) -> list[str]:
        return [line for line in self.log if line.strip()]

    @property
    def last_line(self) -> str:
        lines = self.nonblank_lines
        return lines[-1].strip() if lines else ""


class Diagnosis(NamedTuple):
    """A failure's cause, and a hint for fixing it. The hint may be empty."""

    cause: str
    hint: str


Rule = Callable[[FailureContext], Diagnosis | None]

# A pattern for a line of the log, and its hint. `{}` is replaced by the group that matched.
_LOG_HINTS = [
    (
        r"No module named '([^']+)'|Cannot find (?:module|package) '([^']+)'",
        "Add the package that provides {} to the image, or fix the import.",
    ),
    (r"^KeyError: '([A-Z][A-Z0-9_]+)'", "If {} is a variable, set it under `environment`."),
    (
        r"Connection ?refused|ECONNREFUSED|Name or service not known|name resolution",
        "If it needs another service, give it `depends_on` with `condition: service_healthy`, and "
        "call that service by its name, not localhost.",
    ),
    (r"Read-only file system", "Give it a volume or a tmpfs where it writes."),
    (r"Permission denied|PermissionError", "Check its `user` against the owner of its files."),
]
# A pattern for the engine's error message, and its hint.
_ENGINE_HINTS = [
    (r"address pool", "The engine has no subnet left; `docker network prune` frees unused ones."),
    (r"[Nn]o such image", "The image was removed from the engine; deploy from the file again."),
    (
        r"could not select device driver",
        "Install the NVIDIA container toolkit, or drop the GPU reservation.",
    ),
    (r"no space left", "The engine's disk is full; `docker system df` shows what fills it."),
]
# List only signals that have the same number on Linux and on the operator's machine.
_SIGNAL_HINTS: dict[int, str] = {
    signal.SIGILL: (
        "It ran an instruction that this CPU does not support (SIGILL). Use a build for this CPU."
    ),
    signal.SIGABRT: "It aborted in native code (SIGABRT). Set PYTHONFAULTHANDLER=1 to see where.",
    signal.SIGSEGV: "It crashed in native code (SIGSEGV). Set PYTHONFAULTHANDLER=1 to see where.",
    signal.SIGKILL: (
        "It was killed (SIGKILL). Look for a `docker kill`, a stop that timed out, or the "
        "kernel's OOM killer in `dmesg`."
    ),
    signal.SIGTERM: (
        "It was asked to stop (SIGTERM). Look for a `docker stop`, or a restart of the engine."
    ),
}
_DEFAULT_HINT = "Deploy with --keep-failed to keep the container for inspection."
_OVERLAP_HINT = (
    "The old version was still running, and had the service's name. If only one may run at a time, "
    "set `order: stop-first` under `deploy.update_config`."
)

_PORT_TAKEN = re.compile(
    r":(\d+)(?:/\w+)?(?: failed)?: (?:bind: )?(?:port is already allocated|address already in use)"
    r"|:(\d+):[\d.]+:\d+/\w+: address already in use"
)
_NO_COMMAND = re.compile(
    r'exec:? \\?"?([^"\\\s]+)\\?"?:? '
    r"(?:executable file not found|stat .*no such file|failed: No such)"
)
_SHELL_NOT_FOUND = re.compile(r"([^\s:]+): (?:command )?not found$")
_EXCEPTION = re.compile(
    r"^(?:[\w$]+\.)*[\w$]*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)|^panic: |^fatal error: "
    r"|^Exception in thread "
)
_EXCEPTION_CLASS = re.compile(r"(?:\w+\.)*_?[A-Z][a-z]\w*(?:: |$)")
_ERROR_WORD = re.compile(r"\b(error|fatal|panic|emerg|cannot|failed|denied)\b", re.IGNORECASE)
# How many lines at the end of a log are searched. An earlier exception did not end the program.
_RECENT_LINES = 12


def diagnose(context: FailureContext) -> Diagnosis:
    """Return the diagnosis of the first rule that applies to the failure."""
    for rule in _RULES.get(context.condition.reason, _NOT_READY_RULES):
        if diagnosis := rule(context):
            return _with_circumstances(diagnosis, context)
    return Diagnosis(context.condition.detail, "")


def _with_circumstances(diagnosis: Diagnosis, context: FailureContext) -> Diagnosis:
    """Add to the hint that the replica was retried, or that its predecessor was still running."""
    condition, hints = context.condition, [diagnosis.hint]
    if condition.attempts > 1:
        hints.append(f"It was started {condition.attempts} times.")
    could_be_overlap = condition.overlapped and condition.reason not in ("launch", "oom")
    if could_be_overlap and exit_kind(context.exit_code, context.log) != "permanent":
        hints.append(_OVERLAP_HINT)
    return diagnosis._replace(hint=" ".join(filter(None, hints)))


# Rules for a container that could not be started.


def _port_in_use(context: FailureContext) -> Diagnosis | None:
    match = _PORT_TAKEN.search(context.condition.detail)
    if not match:
        return None
    port = match[1] or match[2]
    return Diagnosis(
        f"host port {port} is already in use",
        f"Stop what holds port {port} (`docker ps` or `lsof -i :{port}` shows it), "
        "or publish another.",
    )


def _exec_error_at_launch(context: FailureContext) -> Diagnosis | None:
    return _explain_exec_error(context, context.condition.detail)


def _name_in_use(context: FailureContext) -> Diagnosis | None:
    message = context.condition.detail
    match = re.search(r'container name "/?([^"]+)" is already in use', message, re.IGNORECASE)
    if not match:
        return None
    return Diagnosis(
        f"the name {match[1]} belongs to another container",
        "Remove or rename that container, or change `container_name`.",
    )


def _launch_error(context: FailureContext) -> Diagnosis:
    message, evidence = context.condition.detail, context.condition.evidence
    for pattern, hint in _ENGINE_HINTS:
        if re.search(pattern, message):
            return Diagnosis(message, hint)
    return Diagnosis(message, evidence.hint if evidence else "")


# Rules for a container that ended, or whose agent reported that it had.


def _out_of_memory(context: FailureContext) -> Diagnosis:
    limit = context.replica.memory if context.replica else 0
    if not limit:
        return Diagnosis(
            "out of memory: the machine had none left",
            "Give the engine more memory, or set limits on what runs beside it.",
        )
    return Diagnosis(
        f"out of memory: it exceeded its limit of {limit / 2**20:g} MiB",
        "Raise `mem_limit` or `deploy.resources.limits.memory`, or make it use less memory.",
    )


def _clean_exit(context: FailureContext) -> Diagnosis | None:
    if context.exit_code != 0:
        return None
    return Diagnosis(
        "it exited with code 0, but it is meant to keep running",
        "Keep its program in the foreground, or mark a one-off with `x-readyup: {job: true}`.",
    )


def _exit_by_signal(context: FailureContext) -> Diagnosis | None:
    code = context.exit_code
    if code is None or code - 128 not in _SIGNAL_HINTS:
        return None
    name = signal.Signals(code - 128).name
    return Diagnosis(f"it exited with code {code}, the code for {name}", _SIGNAL_HINTS[code - 128])


def _exec_error_in_log(context: FailureContext) -> Diagnosis | None:
    return _explain_exec_error(context, context.last_line)


def _shell_command_not_found(context: FailureContext) -> Diagnosis | None:
    if context.exit_code == 127 and (match := _SHELL_NOT_FOUND.search(context.last_line)):
        return _explain_missing_command(match[1])
    return None


def _uncaught_exception(context: FailureContext) -> Diagnosis | None:
    exception = _find_exception(without_server_shutdown(context.nonblank_lines))
    return Diagnosis(exception, _log_hint([exception])) if exception else None


def _other_exit(context: FailureContext) -> Diagnosis:
    """Quote the latest of the last five lines that looks like an error, or else the last line."""
    errors = (line for line in reversed(context.nonblank_lines[-5:]) if _ERROR_WORD.search(line))
    line = next(errors, context.last_line).strip()
    code = context.exit_code
    exited = "it exited" if code is None else f"it exited with code {code}"
    cause = f"{exited}: {line}" if line else f"{exited} and printed nothing"
    return Diagnosis(cause, _log_hint([line]))


def _reported_by_agent(context: FailureContext) -> Diagnosis:
    detail = context.condition.detail
    return Diagnosis(detail, _log_hint([*context.log, detail]))


# Rules for a container that runs but is not ready.


def _terminal_probe_result(context: FailureContext) -> Diagnosis | None:
    evidence = context.condition.evidence
    if evidence and evidence.terminal and evidence.hint:
        return Diagnosis(evidence.detail, evidence.hint)
    return None


def _wrong_address_or_port(context: FailureContext) -> Diagnosis | None:
    declared = context.replica.exposed if context.replica else ()
    checked = declared if context.service.has_probe("healthcheck") else ()
    wanted = context.service.probed_ports or checked
    # 127.0.0.11 is the engine's DNS server.
    listening = [s for s in context.sockets if s.listening and s.address != "127.0.0.11"]
    reachable = sorted({s.port for s in listening if not s.loopback})
    if not wanted or set(wanted) & set(reachable):
        return None
    summary = _probe_summary(context)
    if local := next((s for s in listening if s.port in wanted), None):
        return Diagnosis(
            f"{summary}; it listens on {local.address}:{local.port}, which only it can reach",
            f"Make it bind 0.0.0.0 instead of {local.address}.",
        )
    if reachable:
        ports = listed(map(str, reachable[:5]))
        return Diagnosis(
            f"{summary}; it listens on port {ports} instead",
            f"Probe and publish port {ports}, or make it listen on {wanted[0]}.",
        )
    return None


def _child_out_of_memory(context: FailureContext) -> Diagnosis | None:
    if not (context.replica and context.replica.oom):
        return None
    cause = f"{_probe_summary(context)}; one of its processes ran out of memory"
    return Diagnosis(cause, _out_of_memory(context).hint)


def _failing_probe(context: FailureContext) -> Diagnosis:
    if context.condition.reason != "unhealthy":
        hint = "If it is only slow, raise `x-readyup.timeout` or pass --timeout."
    elif context.service.has_probe("healthcheck"):
        hint = "Fix what its check reports. If it is only slow to start, raise `start_period`."
    else:
        hint = _DEFAULT_HINT
    evidence = context.condition.evidence
    if context.service.has_probe("tcp") and not context.service.settings.ready:
        hint = f"If it is not meant to listen, set `x-readyup: {{ready: running}}`. {hint}"
    if evidence and evidence.hint:
        hint = f"{evidence.hint} {hint}"
    return Diagnosis(_probe_summary(context), hint)


# Helpers for the rules.


def _explain_exec_error(context: FailureContext, text: str) -> Diagnosis | None:
    """Explain `text` if it says that the container's command could not be executed."""
    if "exec format error" in text.lower():
        image, engine = context.service.image.platform, context.platform
        if image and image.split("/")[:2] != engine.split("/")[:2]:
            return Diagnosis(
                f"its image is for another CPU: {image}, and the engine is {engine}",
                f"Build or pull it for {engine}, as with `platform: {engine}`.",
            )
        return Diagnosis(
            "its command cannot be run on this CPU (exec format error)",
            f"A script needs a #! line, and a program must be built for {engine}.",
        )
    if match := _NO_COMMAND.search(text):
        return _explain_missing_command(match[1])
    if re.search(r"exec(?: user process caused| /\S+): no such file or directory", text):
        return Diagnosis(
            "the interpreter of its command does not exist in the image",
            "Check the script's #! line, and that it has no CRLF line ends. A program may lack "
            "its C library.",
        )
    if match := re.search(r'exec: \\?"([^"\\]+)\\?": permission denied', text):
        return Diagnosis(
            f"its command {match[1]} is not executable", "Run `chmod +x` on it in the image."
        )
    return None


def _explain_missing_command(name: str) -> Diagnosis:
    return Diagnosis(
        f"the command {name} does not exist in its image",
        f"Install {name} in the image, or correct `command` or `entrypoint`.",
    )


def _find_exception(lines: Sequence[str]) -> str | None:
    """Return the line of the exception that ended the program, if the log has one."""
    starts = traceback_starts(lines)
    if starts and "Traceback" in lines[starts[-1]]:
        # A logger may prefix every line of the traceback, or only the first.
        margin = lines[starts[-1]].index("Traceback")
        following = lines[starts[-1] + 1 :]
        if following and not following[0][margin:].startswith(" "):
            margin = 0
        after = [line[margin:] for line in following]
        # Lines from stdout can be interleaved with the frames.
        for index, line in enumerate(after):
            follows_frame = index and after[index - 1].startswith(" ")
            if _EXCEPTION.match(line) or (follows_frame and _EXCEPTION_CLASS.match(line)):
                return line if len(after) - index <= 2 * _RECENT_LINES else None
    unindented = [line for line in lines if not line.startswith((" ", "\t"))]
    return next(
        (line for line in unindented[: -_RECENT_LINES - 1 : -1] if _EXCEPTION.match(line)), None
    )


def _log_hint(lines: Sequence[str]) -> str:
    for line in lines[:-_RECENT_LINES:-1]:
        for pattern, hint in _LOG_HINTS:
            if match := re.search(pattern, line):
                return hint.format(*filter(None, match.groups()))
    return _DEFAULT_HINT


def _probe_summary(context: FailureContext) -> str:
    """Describe the last probe attempt, with the last line of its output."""
    evidence = context.condition.evidence
    summary = context.condition.detail or "no probe has answered yet"
    if evidence and (output := evidence.output.strip()):
        summary += f": {output.splitlines()[-1].strip()}"
    if context.condition.reason == "timeout":
        waited = format_duration(min(context.age, context.timeout))
        return f"not ready after {waited}: {summary}"
    return summary


# The rules for each failure reason. They are tried in order, and the last of each list always
# applies, so a new rule goes before it.
_RULES: dict[Reason | None, list[Rule]] = {
    "launch": [_port_in_use, _exec_error_at_launch, _name_in_use, _launch_error],
    "oom": [_out_of_memory],
    "exited": [
        _clean_exit,
        _exit_by_signal,
        _exec_error_in_log,
        _shell_command_not_found,
        _uncaught_exception,
        _other_exit,
    ],
    "reported": [_reported_by_agent],
}
# The rules for every other reason, such as `timeout` and `unhealthy`.
_NOT_READY_RULES: list[Rule] = [
    _terminal_probe_result,
    _wrong_address_or_port,
    _child_out_of_memory,
    _failing_probe,
]
