"""Works out a failure's cause, and a hint for fixing it, from the evidence collected about it."""

from __future__ import annotations

import re
import signal
from dataclasses import replace

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.diagnosis import Diagnosis, from_log, from_rule
from readyup.supervisor.failures.log_errors.lines import parse_lines, shortened
from readyup.supervisor.failures.log_errors.messages import location_in
from readyup.supervisor.failures.log_errors.model import Level
from readyup.supervisor.failures.not_ready import diagnose_not_ready, out_of_memory
from readyup.supervisor.failures.root_cause import RootCause, find_root_cause
from readyup.supervisor.failures.rules import container as rules
from readyup.supervisor.failures.rules.model import first_match
from readyup.supervisor.model.ending import Ending

_OVERLAP_HINT = (
    "The old version was still running, and the service's name resolved to it. If only one may "
    "run at a time, set `order: stop-first` under `deploy.update_config`."
)
# Errors with these codes do not depend on what else is running.
_UNRELATED_TO_OVERLAP = (
    "missing_variable",
    "unauthorized",
    "wrong_password",
    "name_not_resolved",
    "stopped_from_outside",
)
_SHELL_NOT_FOUND = re.compile(r"(?<!\S)([^\s:]+): (?:command )?not found$")
_CLASS = re.compile(r"[\w.$]{0,160}(?:Error|Exception)(?: \[\w+\])?(?::|$)")
_EXCEPTION = re.compile(r"(?<![\w.])[\w.]{0,80}[A-Z]\w{1,80}(?:: .{1,40}|$)")
# A command that is not executable or not found.
_PERMANENT_EXIT_CODES = (126, 127)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGTERM)
_MAX_PREFIX_LENGTH = 16
_MAX_LINE_LENGTH = 300
_MAX_MESSAGE_LENGTH = 2000


def diagnose(context: FailureContext) -> Diagnosis:
    by_reason = {"launch": _launch, "oom": out_of_memory, "exited": _exit, "reported": _reported}
    diagnosis = by_reason.get(context.condition.reason or "", diagnose_not_ready)(context)
    if context.exit_code in _PERMANENT_EXIT_CODES:
        diagnosis = diagnosis._replace(kind="permanent")
    return _with_circumstances(diagnosis, context)


def _with_circumstances(diagnosis: Diagnosis, context: FailureContext) -> Diagnosis:
    """Add to the hint that the replica was retried, or that its predecessor was still running."""
    condition, hints = context.condition, [diagnosis.hint]
    if condition.attempts > 1:
        hints.append(f"It was started {condition.attempts} times.")
    is_unrelated = diagnosis.kind == "permanent" or diagnosis.code in _UNRELATED_TO_OVERLAP
    if condition.overlapped and condition.reason != "launch" and not is_unrelated:
        hints.append(_OVERLAP_HINT)
    return diagnosis._replace(hint=" ".join(filter(None, hints)))


def _launch(context: FailureContext) -> Diagnosis:
    message, evidence = context.condition.detail, context.condition.evidence
    if match := first_match(rules.LAUNCH_RULES, message[:_MAX_MESSAGE_LENGTH]):
        if match.rule is rules.WRONG_PLATFORM:
            return _wrong_platform(context)
        return from_rule(match.rule, context, message, match.name)
    # A hook fails if the program has crashed before it or during it.
    has_crashed = context.replica and not context.replica.running and context.exit_code
    if has_crashed and (root := find_root_cause(context.log)) and root.is_final:
        return from_log(root, context, f"{root.text.rstrip('.')}; after that, {message}")
    return Diagnosis(message, evidence.hint if evidence else "", rules.LAUNCH_FAILED.code)


def _exit(context: FailureContext) -> Diagnosis:
    code, last_line = context.exit_code, shortened(context.last_line, _MAX_LINE_LENGTH)
    ending = context.replica.ending if context.replica else None
    if ending and ending.is_from_outside:
        return _stopped_from_outside(context, ending)
    if match := first_match(rules.EXEC_RULES, last_line):
        if match.rule is rules.WRONG_PLATFORM:
            return _wrong_platform(context)
        if last_line.startswith(("exec", "standard_init", "[", "OCI")) or code in (126, 127):
            return from_rule(match.rule, context, name=match.name)
    if code == 127 and (missing := _SHELL_NOT_FOUND.search(last_line)) and "\\r" not in missing[1]:
        diagnosis = from_rule(rules.MISSING_COMMAND, context, name=missing[1])
        cause = f"{diagnosis.cause} ({last_line})"
        return diagnosis._replace(cause=cause, location=location_in(last_line))
    root = find_root_cause(context.log, has_exited=True)
    is_crash = bool(root and root.is_final and root.is_declared)
    if code and code - 128 in rules.SIGNAL_RULES:
        return _exit_by_signal(context, code, root if is_crash else None)
    if code == 0 and not (is_crash or (root and root.is_final and root.match)):
        return from_rule(rules.CLEAN_EXIT, context)
    exited = "it exited" if code is None else f"it exited with code {code}"
    if root and root.is_final:
        is_plain = code != 0 and (root.has_trace or _CLASS.match(root.text))
        return from_log(root, context, root.text if is_plain else f"{exited}: {_as_printed(root)}")
    cause = f"{exited}: {last_line}" if last_line else f"{exited} and printed nothing"
    if root is None:
        return from_rule(rules.EXIT_CODE, context, cause)
    # The program continued after the error, so its last line may be the cause instead.
    if _is_statement(last_line):
        cause = f"{cause}; earlier, it logged: {root.text}"
        diagnosis = from_log(root, context, cause)
        return diagnosis._replace(code=rules.EXIT_CODE.code, location=None)
    return from_log(root, context, f"{exited}; earlier, it logged: {root.text}")


def _stopped_from_outside(context: FailureContext, ending: Ending) -> Diagnosis:
    stopped = f"it exited with code {context.exit_code}, because it was stopped from outside"
    if ending.cause == "engine":
        cause = f"{stopped}, by a restart of the engine"
        return from_rule(rules.ENGINE_RESTARTED, context, cause)
    by = f", with {signal.Signals(ending.signal).name}" if ending.signal in _STOP_SIGNALS else ""
    return from_rule(rules.STOPPED_FROM_OUTSIDE, context, stopped + by)


def _is_statement(line: str) -> bool:
    return parse_lines([line])[0].level is not Level.INFO and any(it.isalpha() for it in line)


def _as_printed(root: RootCause) -> str:
    """Keep a short prefix of a message, such as `FATAL:`."""
    line = root.lines[0].strip()
    is_short = line.endswith(root.text) and len(line) - len(root.text) <= _MAX_PREFIX_LENGTH
    return line if is_short else root.text


def _exit_by_signal(context: FailureContext, code: int, crash: RootCause | None) -> Diagnosis:
    number = signal.Signals(code - 128)
    cause = f"it exited with code {code}, the code for {number.name}"
    # .NET, Node.js and Rust abort after they have printed the error.
    if crash and number is signal.SIGABRT:
        return from_log(crash, context, crash.text)
    diagnosis = from_rule(rules.SIGNAL_RULES[number], context, cause, number.name)
    if crash is None:
        return diagnosis
    cause = f"{cause}; before that, it logged: {crash.text}"
    return diagnosis._replace(cause=cause, location=crash.location, start=crash.start)


def _reported(context: FailureContext) -> Diagnosis:
    """Use the log only if it has the error that the agent reported, with its stack trace."""
    detail = context.condition.detail
    root = find_root_cause(context.log)
    # The agent's reason may have words of its own before the exception's first line.
    exception = _EXCEPTION.search(detail)
    is_logged = root and exception and any(exception[0].rstrip() in it for it in root.lines)
    if root and root.has_trace and exception and is_logged:
        is_same = root.text.endswith(detail[exception.start() :]) and not root.is_chain
        cause = detail if is_same else f"{detail[: exception.start()]}{root.text}"
        return from_log(replace(root, is_final=True), context, cause)
    own = find_root_cause([f"ERROR: {detail}"])
    if own and own.match:
        return from_log(own, context, detail)._replace(start=None)
    return from_rule(rules.REPORTED, context, detail)


def _wrong_platform(context: FailureContext) -> Diagnosis:
    image, engine = context.service.image.platform, context.platform
    if not image or image.split("/")[:2] == engine.split("/")[:2]:
        return from_rule(rules.WRONG_PLATFORM, context)
    cause = f"its image is built for {image}, but the engine runs on {engine}"
    return from_rule(rules.WRONG_PLATFORM, context, name=image)._replace(cause=cause)
