"""Names the cause of a failure, and its remedy, from evidence that has been gathered."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from readyup.supervisor.failures.excerpt import TRACEBACK
from readyup.supervisor.model.replica import Replica, Socket
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import listed


@dataclass(frozen=True)
class Clues:
    service: Service
    condition: Condition
    replica: Replica | None = None
    log: Sequence[str] = ()
    sockets: Sequence[Socket] = ()
    # The engine's, not the operator's.
    platform: str = ""
    timeout: float = 0.0
    # Seconds that it ran.
    age: float = 0.0


Finding = tuple[str, str]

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
_CLASS = re.compile(r"(?:\w+\.)*_?[A-Z][a-z]\w*(?:: |$)")
_COMPLAINT = re.compile(r"\b(error|fatal|panic|emerg|cannot|failed|denied)\b", re.IGNORECASE)
_LOG_HINTS = [
    (
        r"No module named '([^']+)'|Cannot find (?:module|package) '([^']+)'",
        "Add the package that provides {} to the image, or mend the import.",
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
_AGAIN = "Mend what its log shows and deploy again; --keep-failed leaves the container to inspect."


def diagnose(clues: Clues) -> Finding:
    reason, evidence = clues.condition.reason, clues.condition.evidence
    if reason == "launch":
        return _launch(clues)
    if reason == "oom":
        return _memory(clues)
    if reason == "exited":
        return _exit(clues)
    if reason == "reported":
        return clues.condition.detail, _log_hint([*clues.log, clues.condition.detail])
    if evidence and evidence.terminal and evidence.hint:
        return evidence.detail, evidence.hint
    return _unready(clues)


def _launch(clues: Clues) -> Finding:
    message, evidence = clues.condition.detail, clues.condition.evidence
    if match := _PORT_TAKEN.search(message):
        port = match[1] or match[2]
        return f"host port {port} is already in use", (
            f"Stop what holds port {port} (`docker ps` or `lsof -i :{port}` shows it), "
            "or publish another."
        )
    if finding := _unrunnable(clues, message):
        return finding
    if match := re.search(r'container name "/?([^"]+)" is already in use', message, re.IGNORECASE):
        return f"the name {match[1]} belongs to another container", (
            "Remove or rename that container, or change `container_name`."
        )
    if "address pool" in message:
        return message, "The engine has no subnet left; `docker network prune` frees unused ones."
    if "No such image" in message or "no such image" in message:
        return message, "The image was removed from the engine; deploy from the file again."
    if "could not select device driver" in message:
        return message, "Install the NVIDIA container toolkit, or drop the GPU reservation."
    if "no space left" in message:
        return message, "The engine's disk is full; `docker system df` shows what fills it."
    return message, evidence.hint if evidence else ""


def _unrunnable(clues: Clues, text: str) -> Finding | None:
    if "exec format error" in text.lower():
        theirs = clues.service.image.platform
        if theirs and theirs.split("/")[:2] != clues.platform.split("/")[:2]:
            return f"its image is for another CPU: {theirs}, and the engine is {clues.platform}", (
                f"Build or pull it for {clues.platform}, as with `platform: {clues.platform}`."
            )
        return "its command cannot be run on this CPU (exec format error)", (
            f"A script needs a #! line, and a program must be built for {clues.platform}."
        )
    if match := _NO_COMMAND.search(text):
        return _no_command(match[1])
    if re.search(r"exec(?: user process caused| /\S+): no such file or directory", text):
        return "the interpreter of its command does not exist in the image", (
            "Check the script's #! line, and that it has no CRLF line ends. A program may lack "
            "its C library."
        )
    if match := re.search(r'exec: \\?"([^"\\]+)\\?": permission denied', text):
        return f"its command {match[1]} is not executable", "Run `chmod +x` on it in the image."
    return None


def _no_command(name: str) -> Finding:
    return f"the command {name} does not exist in its image", (
        f"Install {name} in the image, or correct `command` or `entrypoint`."
    )


def _memory(clues: Clues) -> Finding:
    limit = clues.replica.memory if clues.replica else 0
    if not limit:
        return "out of memory: the machine had none left", (
            "Give the engine more memory, or set limits on what runs beside it."
        )
    return f"out of memory: it exceeded its limit of {limit / 2**20:g} MiB", (
        "Raise `mem_limit` or `deploy.resources.limits.memory`, or make it use less memory."
    )


def _exit(clues: Clues) -> Finding:
    code = clues.replica.exit_code if clues.replica else None
    lines = [line for line in clues.log if line.strip()]
    last = lines[-1].strip() if lines else ""
    if code == 0:
        return "it exited with code 0, but it is meant to keep running", (
            "Keep its program in the foreground, or mark a one-off with `x-readyup: {job: true}`."
        )
    if code is not None and code - 128 in _SIGNALS:
        return f"it exited with code {code}, the code for {signal.Signals(code - 128).name}", (
            "Something ended it with that signal, or it chose that code itself."
        )
    if finding := _unrunnable(clues, last):
        return finding
    if code == 127 and (match := _SHELL_NOT_FOUND.search(last)):
        return _no_command(match[1])
    if exception := _exception(lines):
        return exception, _log_hint([exception])
    telling = next((line.strip() for line in lines[:-6:-1] if _COMPLAINT.search(line)), last)
    ended = "it exited" if code is None else f"it exited with code {code}"
    return f"{ended}: {telling}" if telling else f"{ended} and printed nothing", _log_hint(
        [telling]
    )


# Those whose numbers are the same on Linux and on the operator's machine.
_SIGNALS = (signal.SIGILL, signal.SIGABRT, signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM)
# An exception that is further than this from the end was survived.
_RECENT = 12


def _exception(lines: list[str]) -> str | None:
    starts = [index for index, line in enumerate(lines) if TRACEBACK.search(line)]
    if starts and "Traceback" in lines[starts[-1]]:
        # Frames are indented past whatever a logger puts in front of each line.
        margin = lines[starts[-1]].index("Traceback")
        margin *= all(line[margin:].startswith(" ") for line in lines[starts[-1] + 1 :][:1])
        after = [line[margin:] for line in lines[starts[-1] + 1 :]]
        # A line of the other stream can land anywhere among them.
        for index, line in enumerate(after):
            follows_frame = index and after[index - 1].startswith(" ")
            if _EXCEPTION.match(line) or (follows_frame and _CLASS.match(line)):
                return line if len(after) - index <= 2 * _RECENT else None
    unindented = [line for line in lines if not line.startswith((" ", "\t"))]
    return next((line for line in unindented[: -_RECENT - 1 : -1] if _EXCEPTION.match(line)), None)


def _log_hint(lines: Sequence[str]) -> str:
    for line in lines[:-_RECENT:-1]:
        for pattern, hint in _LOG_HINTS:
            if match := re.search(pattern, line):
                return hint.format(*filter(None, match.groups()))
    return _AGAIN


def _unready(clues: Clues) -> Finding:
    evidence = clues.condition.evidence
    tried = clues.condition.detail or "no probe has answered yet"
    if evidence and (said := evidence.output.strip()):
        tried += f": {said.splitlines()[-1].strip()}"
    waited = format_duration(min(clues.age, clues.timeout))
    if clues.condition.reason == "timeout":
        tried = f"not ready after {waited}: {tried}"
    if finding := _wrong_socket(clues):
        return f"{tried}; {finding[0]}", finding[1]
    if clues.replica and clues.replica.oom:
        return f"{tried}; one of its processes ran out of memory", _memory(clues)[1]
    slow = "If it is only slow, raise `x-readyup.timeout` or pass --timeout."
    sick = "Mend what its check reports. If it is only slow to start, raise `start_period`."
    if clues.condition.reason == "unhealthy":
        slow = sick if clues.service.has_probe("healthcheck") else _AGAIN
    return tried, " ".join(filter(None, [evidence.hint if evidence else "", slow]))


def _wrong_socket(clues: Clues) -> Finding | None:
    declared = clues.replica.exposed if clues.replica else ()
    checked = declared if clues.service.has_probe("healthcheck") else ()
    wanted = clues.service.probed_ports or checked
    # 127.0.0.11 is the engine's name server.
    listening = [s for s in clues.sockets if s.listening and s.address != "127.0.0.11"]
    reachable = sorted({s.port for s in listening if not s.loopback})
    if not wanted or set(wanted) & set(reachable):
        return None
    if local := next((s for s in listening if s.port in wanted), None):
        return f"it listens on {local.address}:{local.port}, which only it can reach", (
            f"Make it bind 0.0.0.0 instead of {local.address}."
        )
    if reachable:
        ports = listed(map(str, reachable[:5]))
        return f"it listens on port {ports} instead", (
            f"Probe and publish port {ports}, or make it listen on {wanted[0]}."
        )
    return None
