"""Diagnoses a container that runs, but is not ready."""

from __future__ import annotations

import re
from dataclasses import replace

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.diagnosis import Diagnosis, from_log, from_rule
from readyup.supervisor.failures.log_errors.lines import shortened
from readyup.supervisor.failures.root_cause import RootCause, find_root_cause
from readyup.supervisor.failures.rules import container as rules
from readyup.supervisor.model.replica import Socket
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import listed

_ENGINE_DNS = "127.0.0.11"
_MAX_QUOTE_LENGTH = 200
_MAX_SUMMARY_LENGTH = 320
_MAX_OUTPUT_LINES = 200
# A check that cannot connect says only that the program is not there yet.
_NO_ANSWER = ("connection_refused", "connection_failed", "server_unavailable", "server_starting")
_HTTP_ERROR = re.compile(r"answered (?:4\d\d|50[01])\b")
_NO_SUCH_PATH = re.compile(r"answered 40[45]\b")
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1)['\"]?(?::|, ?)(\d{2,5})\b")
_TITLE = re.compile(r"<title>([^<]{1,300})</title>", re.IGNORECASE)
_IN_PROGRESS = re.compile(r"loading|starting|warming|initiali[sz]ing|not ready", re.IGNORECASE)


def diagnose_not_ready(context: FailureContext) -> Diagnosis:
    evidence = context.condition.evidence
    if evidence and evidence.terminal and evidence.hint:
        return Diagnosis(evidence.detail, evidence.hint, rules.PROBE_FAILED.code)
    root = find_root_cause(context.log)
    if root and not root.is_last and _NO_SUCH_PATH.search(context.condition.detail):
        root = None
    return (
        _bound_to_loopback(context)
        or _child_out_of_memory(context)
        or _crash(context, root if root and root.has_trace else None)
        or _on_other_port(context)
        or _check_on_other_port(context)
        or _crash(context, root)
        or _probe_answer(context)
        or _earlier_error(context, root)
        or _no_known_cause(context)
    )


def out_of_memory(context: FailureContext) -> Diagnosis:
    limit = context.replica.memory if context.replica else 0
    rule = rules.MEMORY_LIMIT if limit else rules.MACHINE_MEMORY
    return from_rule(rule, context, name=f"{limit / 2**20:g}")


def _bound_to_loopback(context: FailureContext) -> Diagnosis | None:
    wanted = _wanted_ports(context)
    local = next((it for it in _listening(context) if it.port in wanted), None)
    if local is None or _is_reachable(context):
        return None
    address = f"{local.address}:{local.port}"
    cause = (
        f"{_summary(context)}; it listens on {address}, which is unreachable from outside the "
        "container"
    )
    return from_rule(rules.LISTENS_ON_LOOPBACK, context, cause, local.address)


def _on_other_port(context: FailureContext) -> Diagnosis | None:
    wanted = _wanted_ports(context)
    others = sorted({it.port for it in _listening(context) if not it.loopback})
    if not (wanted and others) or _is_reachable(context):
        return None
    ports = listed(map(str, others[:5]))
    cause = f"{_summary(context)}; it listens on port {ports} instead"
    return from_rule(rules.LISTENS_ON_OTHER_PORT, context, cause, f"{ports}/{wanted[0]}")


def _check_on_other_port(context: FailureContext) -> Diagnosis | None:
    test = context.service.healthcheck_test if context.service.has_probe("healthcheck") else []
    called = {int(it) for it in _LOCAL_PORT.findall(" ".join(test))}
    open_ports = sorted({it.port for it in _listening(context)})
    if len(called) != 1 or not open_ports or called <= set(open_ports):
        return None
    ports = listed(map(str, open_ports[:5]))
    cause = (
        f"{_summary(context)}; the health check calls port {min(called)}, but the program listens "
        f"on {ports}"
    )
    return from_rule(rules.CHECKS_OTHER_PORT, context, cause, ports)


def _child_out_of_memory(context: FailureContext) -> Diagnosis | None:
    if not (context.replica and context.replica.oom):
        return None
    cause = f"{_summary(context)}; one of its processes ran out of memory"
    return out_of_memory(context)._replace(cause=cause, kind="unknown")


def _crash(context: FailureContext, root: RootCause | None) -> Diagnosis | None:
    """Diagnose an error that the program has not got past, as behind a reloader."""
    if (
        root is None
        or not root.is_final
        or not (root.is_declared or root.is_repeated or root.match)
    ):
        return None
    return from_log(root, context, f"{_summary(context)}; it logged: {root.text}")


def _probe_answer(context: FailureContext) -> Diagnosis | None:
    """Diagnose a response or a check's output that names the problem."""
    evidence = context.condition.evidence
    if evidence is None:
        return None
    title = _TITLE.search(evidence.output)
    lines = (
        [" ".join(title[1].split())] if title else evidence.output.splitlines()[-_MAX_OUTPUT_LINES:]
    )
    is_response = not context.service.has_probe("healthcheck") and len(lines) == 1
    # A response's body is seldom a line of a log, so it is read as one error.
    root = find_root_cause([f"ERROR: {lines[0]}"] if is_response else lines)
    if root is None or (root.match is None and _IN_PROGRESS.search(root.text)):
        return None
    if root.match and root.match.rule.code in _NO_ANSWER and not _is_reachable(context):
        return None
    cause = _summary(context, root.text if root.has_trace else "")
    diagnosis = from_log(root, context, cause)._replace(start=None)
    code = diagnosis.code if root.match else rules.PROBE_FAILED.code
    return diagnosis._replace(hint=diagnosis.hint or evidence.hint, code=code)


def _earlier_error(context: FailureContext, root: RootCause | None) -> Diagnosis | None:
    """If the program has started and its check fails, an error from its start may be the cause."""
    if root is None or not root.is_declared or not _is_reachable(context):
        return None
    cause = f"{_summary(context)}; earlier, it logged: {root.text}"
    return from_log(replace(root, is_final=False), context, cause)


def _no_known_cause(context: FailureContext) -> Diagnosis:
    evidence, cause = context.condition.evidence, _summary(context)
    own_hint = evidence.hint if evidence else ""
    if _is_reachable(context) and _HTTP_ERROR.search(context.condition.detail):
        return Diagnosis(cause, own_hint, rules.PROBE_FAILED.code)
    if context.condition.reason == "unhealthy":
        was_ready = evidence is not None and evidence.ready_at is not None
        diagnosis = from_rule(rules.UNHEALTHY, context, cause)
        return diagnosis._replace(hint=own_hint or ("" if was_ready else diagnosis.hint))
    if context.last_line:
        cause += f"; its last output: {shortened(context.last_line, _MAX_QUOTE_LENGTH)}"
    diagnosis = from_rule(rules.TIMEOUT, context, cause)
    return diagnosis._replace(hint=f"{own_hint} {diagnosis.hint}".strip())


def _wanted_ports(context: FailureContext) -> list[int]:
    declared = context.replica.exposed if context.replica else ()
    checked = declared if context.service.has_probe("healthcheck") else ()
    return context.service.probed_ports or list(checked)


def _listening(context: FailureContext) -> list[Socket]:
    return [it for it in context.sockets if it.listening and it.address != _ENGINE_DNS]


def _is_reachable(context: FailureContext) -> bool:
    wanted = _wanted_ports(context)
    return any(it.port in wanted and not it.loopback for it in _listening(context))


def _summary(context: FailureContext, output: str = "") -> str:
    """Describe the last probe attempt, with its output or else the last line of that."""
    evidence = context.condition.evidence
    summary = context.condition.detail or "no probe has finished yet"
    if not output and evidence and evidence.output.strip():
        title = _TITLE.search(evidence.output)
        output = " ".join((title[1] if title else evidence.output.strip().splitlines()[-1]).split())
    if output and output not in summary:
        summary += f": {output}"
    summary = shortened(summary, _MAX_SUMMARY_LENGTH)
    if context.condition.reason == "timeout" and context.service.is_scheduled_job:
        return f"it was still running after {format_duration(context.timeout)}"
    if context.condition.reason == "timeout":
        waited = format_duration(min(context.age, context.timeout))
        return f"not ready after {waited}: {summary}"
    return summary
