"""Says why a canary has failed the deploy, with the error that a new replica has logged."""

from __future__ import annotations

from dataclasses import replace

from readyup.supervisor.events import CanaryChanged
from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.diagnosis import Diagnosis, from_log, from_rule
from readyup.supervisor.failures.root_cause import find_root_cause
from readyup.supervisor.failures.rules import container as rules
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import count

_RULES = {
    "worse": rules.CANARY_FAILED,
    "hung": rules.CANARY_HUNG,
    "inconclusive": rules.CANARY_INCONCLUSIVE,
}


def describe_canary(result: CanaryChanged) -> str:
    """Return what the counts of a canary that has not passed show."""
    after = format_duration(round(result.age))
    if result.outcome == "hung":
        started = count(result.new_finished + result.new_unfinished, result.unit)
        old = f"{result.old_unfinished} of {result.old_finished + result.old_unfinished}"
        new = f"{result.new_unfinished} of {started}"
        return f"{new} had not finished after {after} (old replicas: {old})"
    if result.outcome != "inconclusive":
        return result.counts
    if result.new_finished < result.wanted:
        lack = f"the new replicas finished {result.new_finished} of {result.wanted} {result.unit}s"
        failed = f"; {result.counts}" if result.new_failed else ""
        return f"too little traffic: in {after} {lack}{failed}"
    return f"too little traffic to compare in {after}: {result.counts}"


def diagnose_canary(context: FailureContext, result: CanaryChanged) -> Diagnosis:
    diagnosis = from_rule(_RULES[result.outcome], context, describe_canary(result))
    root = find_root_cause(context.log) if result.new_failed else None
    if root is None:
        return diagnosis
    # A server keeps running after a failed request. A repeated error is the likely cause.
    logged = from_log(replace(root, is_final=root.is_final or root.is_repeated), context, "")
    return diagnosis._replace(
        cause=f"{diagnosis.cause}; it logged: {root.text}",
        hint=logged.hint or diagnosis.hint,
        location=logged.location,
        start=logged.start,
    )
