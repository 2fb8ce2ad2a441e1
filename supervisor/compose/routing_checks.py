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
        yield "canary", "needs something that shares out the traffic; add `proxy` or a `handler`"
    if settings.canary and service.tasks.ephemeral:
        yield "canary", "a deploy starts no further `ephemeral` replicas to compare; remove one"
    if not settings.verify:
        return
    for other in spec.services.values():
        if not other.settings.verify and service.name in other.config.get("depends_on", {}):
            yield "verify", f"it runs last, so {other.name} cannot depend on it; remove that"
