"""Checks which of a revision's domains each host serves."""

from __future__ import annotations

from collections.abc import Collection

from readyup.providers.docker.domains.engines import engines_of, for_each
from readyup.providers.docker.domains.shared_proxy import SharedProxy
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.domains import HTTPS_PORT, Domain, DomainStatus, domains_by_host
from readyup.supervisor.model.replica import PortAddress
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.routing.domain_check import check_domain
from readyup.supervisor.util.text import one_line


def check_domains(
    runtime: object, spec: Revision, only: Collection[Domain] | None = None
) -> list[DomainStatus]:
    """Return the status of each domain on each of its hosts. This changes nothing."""
    engines, by_host = engines_of(runtime), domains_by_host(spec)

    def address_or_problem(host: str) -> PortAddress | str:
        if host not in engines:
            return "its host does not respond"
        try:
            container = SharedProxy(engines[host]).inspect()
            if not (container and container.state == "running"):
                return "the shared proxy is not running"
            return engines[host].address(container, HTTPS_PORT) or "port 443 is not published"
        except ReadyupError as error:
            return one_line(str(error))

    addresses = dict(zip(by_host, for_each(address_or_problem, by_host), strict=True))

    def check(item: tuple[Domain, str]) -> DomainStatus:
        domain, host = item
        if isinstance(address := addresses[host], str):
            return DomainStatus(domain.name, domain.service, host, False, None, address)
        return check_domain(spec.name, domain, host, address)

    wanted = ((it, host) for host, domains in by_host.items() for it in domains)
    return for_each(check, sorted(it for it in wanted if only is None or it[0] in only))
