"""Checks `proxy`, `verify` and `canary` against a service's other keys."""

from __future__ import annotations

from collections.abc import Iterator

from readyup.supervisor.compose.document import Document
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Service, Spec


def check_routing(spec: Spec, document: Document) -> None:
    """Raise `ConfigError` with every conflict that is found."""
    problems = [
        f"{document.locate('services', service.name, 'x-readyup', key)}: "
        f"services.{service.name}.x-readyup.{key}: {text}"
        for service in spec.services.values()
        for key, text in _conflicts(spec, service)
    ]
    if problems:
        raise ConfigError("\n".join(problems))


def _conflicts(spec: Spec, service: Service) -> Iterator[tuple[str, str]]:
    settings = service.settings
    if settings.proxy and (obstacle := service.proxy_obstacle):
        yield "proxy", obstacle
    if settings.proxy and settings.proxy.port not in (None, *service.tcp_ports):
        yield "proxy", "its `port` is not under the service's `ports` or `expose`; add it there"
    if settings.canary and not (settings.proxy or service.takes_tasks):
        yield (
            "canary",
            "needs a proxy or a task queue to split the traffic; add `proxy` or a `handler`",
        )
    if settings.canary and service.tasks.ephemeral:
        yield (
            "canary",
            (
                "cannot be used with `tasks.ephemeral`, because a deploy does not replace the "
                "replicas that exit after a task; remove one of the two"
            ),
        )
    if not settings.verify:
        return
    for other in spec.services.values():
        if not other.settings.verify and service.name in other.config.get("depends_on", {}):
            yield (
                "verify",
                (
                    f"a `verify` job runs last, so {other.name} cannot depend on it; remove that "
                    "dependency"
                ),
            )
