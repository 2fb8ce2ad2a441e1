"""Decides which jobs a deploy runs again, and which failures of jobs it accepts.

A service that has completed counts as a job here, even if no other service waits for it.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.planner.condition import job_key


def jobs_in(request: ResolvedRequest, completed: Collection[str]) -> frozenset[str]:
    """Return the names of the request's jobs. `completed` holds the ledger's `job_key` marks."""
    have_completed = {key.partition(":")[0] for key in completed}

    def is_one_shot(service: Service) -> bool:
        return service.may_complete and service.name in have_completed

    deployed = (s for s in request.services if not s.is_scheduled_job)
    return frozenset(s.name for s in deployed if s.is_job or is_one_shot(s))


def jobs_to_run_again(
    spec: Spec, jobs: Collection[str], replaced: Collection[str]
) -> dict[str, str]:
    """Return the jobs that wait for a replaced service, or that one waits for, with the reason.

    A job that runs again counts as replaced, so a whole chain of jobs runs.
    """
    reasons: dict[str, str] = {}
    pending = sorted(replaced)
    candidates = {name for name in jobs if spec.services[name].settings.rerun}
    for name in pending:
        what = "runs" if name in jobs else "is replaced"
        waits_for = {d.service for d in spec.services[name].dependencies}
        for job in sorted(candidates.difference(pending)):
            if job in waits_for:
                reasons[job] = f"it is a dependency of {name}, which {what}"
            elif any(d.service == name for d in spec.services[job].dependencies):
                reasons[job] = f"it depends on {name}, which {what}"
            else:
                continue
            pending.append(job)
    return reasons


def jobs_to_verify(
    request: ResolvedRequest, previous: Revision | None, renewed: Collection[str]
) -> dict[str, str]:
    """Return the `verify` jobs with their reason, if a deploy or rollback changes something."""
    is_changed = renewed or (previous and previous.services.keys() != request.spec.services.keys())
    if not (is_changed and (request.is_from_file or request.is_rollback)):
        return {}
    return {it.name: "it verifies each change" for it in request.services if it.settings.verify}


def marks_of(spec: Spec, jobs: Collection[str]) -> frozenset[str]:
    """Return the `job_key` marks that record these jobs as completed."""
    services = (spec.services[name] for name in jobs)
    return frozenset(job_key(service, slot) for service in services for slot in service.slots)


def services_that_may_fail(
    request: ResolvedRequest, jobs: Collection[str], working: Collection[str]
) -> frozenset[str]:
    """Return the services whose failure is only a warning. `working` were ready before.

    An optional service that publishes a port has clients outside the project, so a deploy must not
    replace a working version of it with a broken one.
    """
    public = {it.name for it in request.services if it.published_ports and it.name in working}
    return (request.optional - public).union(jobs if request.is_rollback else ())


def pending_jobs(
    request: ResolvedRequest, previous: Revision | None, state: LedgerState
) -> list[str]:
    """Return the jobs that are due to run again, but that the request leaves out."""
    spec, changed = request.spec, request.changed_since(previous)
    jobs = jobs_in(replace(request, scope=frozenset(spec.services)), state.completed)
    due = jobs_to_run_again(spec, jobs, changed.union(request.recreate)).keys() - request.scope
    earlier = jobs.intersection(state.pending_jobs) - {*request.recreate, *request.restart}
    return sorted(due | (earlier - changed))
