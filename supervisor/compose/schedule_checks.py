"""Checks `schedule` against the other keys of a project."""

from __future__ import annotations

from collections.abc import Iterator

from readyup.supervisor.compose.document import Document
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Service, Spec


def check_schedules(spec: Spec, document: Document) -> None:
    """Raise `ConfigError` with every conflict that is found."""
    problems = [
        f"{document.locate('services', service.name, 'x-readyup', 'schedule')}: "
        f"services.{service.name}.x-readyup.schedule: {text}"
        for service in spec.services.values()
        if service.is_scheduled_job
        for text in _conflicts(spec, service)
    ]
    if problems:
        raise ConfigError("\n".join(problems))


def _conflicts(spec: Spec, job: Service) -> Iterator[str]:
    if "payload" in job.settings.written["schedule"]:
        yield (
            "`payload` is only for a service that takes tasks; add a `handler`, or remove `payload`"
        )
    if job.settings.verify:
        yield (
            "cannot be used with `verify`, because a deploy does not run scheduled jobs; remove "
            "one of the two"
        )
    if job.replicas > 1:
        yield "a scheduled job runs in one container; remove `deploy.replicas` or `scale`"
    if job.published_ports:
        yield "a scheduled job cannot publish ports; remove `ports`"
    if job.start_retries:
        yield "a scheduled run is never retried; remove `start_retries`, and retry in the command"
    for hook in ("post_start", "pre_stop"):
        if job.config.get(hook):
            yield f"a scheduled job cannot have hooks; move `{hook}` into its command"
    for other in spec.services.values():
        if job.name in other.config.get("depends_on", {}):
            yield (
                f"a deploy does not run a scheduled job, so {other.name} cannot depend on it; "
                "remove that dependency"
            )
