"""A project's domains, and the sites that the shared proxy of a host serves for all projects."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from readyup.supervisor.model.proxies import listeners_in, parse_proxy_name
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot, Spec

# The name of the shared proxy's container, of its volume, and of the internal network on which it
# reaches the services' own proxies.
SHARED_PROXY = "readyup-domains"
SHARED_LABEL = "readyup.shared"
HTTP_PORT, HTTPS_PORT = 80, 443
# A service's proxy takes the shared proxy's requests on this port, which is never published.
ENTRY_PORT = 64996
# It names the service and the port that a request is for, as `ENTRY_NAME:PORT`. A proxy refuses a
# request for another service, so an address that has changed hands misleads nobody.
ENTRY_HEADER = "X-Readyup-Entry"
# A service's proxy answers an OPTIONS request with this header itself.
CHECK_HEADER = "X-Readyup-Check"
# In `Spec.contents`: the roots to trust for the certificate authority.
AUTHORITY_ROOTS = "configs/$acme.ca"


def chain_content(service: str) -> str:
    """Return the key in `Spec.contents` of the text of a service's `certificate`."""
    return f"configs/$certificate.{service}"


def key_content(service: str) -> str:
    return f"secrets/$key.{service}"


def entry_name(project: str, service: str) -> str:
    """Return the name by which the shared proxy reaches a service's proxy."""
    return f"entry-{hashlib.sha256(f'{project}/{service}'.encode()).hexdigest()[:24]}"


class Domain(NamedTuple):
    """One of a project's domains, and where it leads."""

    name: str
    service: str
    port: int
    is_h2: bool = False
    # Whether its certificate comes from the user's files, and not from the authority.
    has_files: bool = False


@dataclass(frozen=True)
class Site:
    """A domain as one host's shared proxy knows it. With no service, it is only reserved."""

    domain: str
    project: str
    service: str = ""
    port: int = 0
    is_h2: bool = False
    # The name of the certificate's file, if there is one yet.
    certificate: str = ""
    # That of the account whose HTTP challenges are answered for the domain.
    thumbprint: str = ""
    # When the project reserved the domain, on the engine's clock.
    since: int = 0

    @property
    def entry(self) -> str:
        """The value of `ENTRY_HEADER`."""
        return f"{entry_name(self.project, self.service)}:{self.port:d}"


@dataclass(frozen=True)
class DomainStatus:
    """Whether one host serves a domain over HTTPS."""

    name: str
    service: str
    host: str
    served: bool
    # When the certificate that the host presents expires, or None if it has none for the domain.
    expires: str | None = None
    # Why it is not served.
    detail: str = ""


def _port_of(service: Service) -> int:
    """Return the container port that a service's domains lead to, or 0 before it is placed."""
    return next(iter(listeners_in(service.config.get("labels", {}))), 0)


def domains_of(spec: Spec | None) -> list[Domain]:
    return [
        Domain(name, it.name, _port_of(it), proxy.protocol == "h2", bool(proxy.certificate))
        for it in (spec.services.values() if spec else ())
        if (proxy := it.settings.proxy)
        for name in dict.fromkeys(proxy.domains)
    ]


def proxies_with_domains(spec: Revision | None) -> dict[str, dict[str, Service]]:
    """Return the proxies of the services that have domains, by host and by those services."""
    wanted = {it.service for it in domains_of(spec)}
    found: dict[str, dict[str, Service]] = {}
    for service in spec.services.values() if spec and wanted else ():
        name = parse_proxy_name(service.name)
        if spec and name and name.kind == "proxy" and name.service in wanted:
            found.setdefault(spec.host_of(Slot(service.name, 1)), {})[name.service] = service
    return found


def domains_by_host(spec: Revision | None) -> dict[str, list[Domain]]:
    """A host serves the domains of each service that has a proxy there."""
    domains = domains_of(spec)
    return {
        host: [it for it in domains if it.service in proxies]
        for host, proxies in proxies_with_domains(spec).items()
    }
