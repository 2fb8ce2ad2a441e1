"""Decides which sites a host's shared proxy has, and which domains a project cannot have."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from readyup.supervisor.model.domains import (
    HTTP_PORT,
    HTTPS_PORT,
    Domain,
    Site,
    chain_content,
    domains_by_host,
    domains_of,
)
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.deploy.changes import Change

# A deploy reserves its domains before it creates a container, and may order certificates between.
_RESERVATION_SECONDS = 3600


def conflicts_within(spec: Revision) -> Iterator[str]:
    """Describe what keeps the revision's own services from sharing ports 80 and 443."""
    owners: dict[str, str] = {}
    for domain in domains_of(spec):
        if (first := owners.setdefault(domain.name, domain.service)) != domain.service:
            yield f"{first} and {domain.service} both have the domain {domain.name}; keep one."
    hosts = domains_by_host(spec)
    for service in spec.services.values():
        published = (it for it in service.config.get("ports") or () if it.get("protocol") != "udp")
        ports = {str(it.get("published")) for it in published} & {str(HTTP_PORT), str(HTTPS_PORT)}
        if ports and any(spec.host_of(slot) in hosts for slot in service.slots):
            yield (
                f"{service_behind(service.name)} publishes port {min(ports)}, which `domains` "
                "needs. Remove that port, or publish another."
            )


def without_abandoned(sites: Iterable[Site], present: Collection[str], now: float) -> list[Site]:
    """Drop the sites of projects that were removed by other means than `down`.

    `present` are the projects that have a container on the host.
    """
    return [it for it in sites if it.project in present or now - it.since < _RESERVATION_SECONDS]


def without_lost_certificates(sites: Iterable[Site], files: Collection[str]) -> list[Site]:
    return [it if it.certificate in files else replace(it, certificate="") for it in sites]


def held_by_others(sites: Iterable[Site], project: str, names: Collection[str]) -> list[Site]:
    return [it for it in sites if it.project != project and it.domain in names]


def describe_held(site: Site, host: str) -> str:
    return (
        f"The project {site.project} already uses the domain {site.domain}{on_host(host)}. Remove "
        "the domain from that project's `domains` and redeploy it, or take that project down."
    )


def on_host(host: str) -> str:
    return "" if host == "local" else f" on {host}"


def reserving(
    sites: Iterable[Site], project: str, domains: Sequence[Domain], thumbprint: str, now: float
) -> list[Site]:
    """Return the sites with these domains reserved. What is served stays as it is."""
    found = {it.domain: it for it in sites}
    for domain in domains:
        site = found.get(domain.name) or Site(domain.name, project, since=int(now))
        found[domain.name] = site if domain.has_files else replace(site, thumbprint=thumbprint)
    return _in_order(found.values())


def serving(
    sites: Iterable[Site],
    project: str,
    domains: Sequence[Domain],
    certificates: Mapping[str, str],
    thumbprint: str,
    now: float,
    *,
    keep_others: bool,
) -> list[Site]:
    """Return the sites with these domains served. Other projects' sites stay as they are.

    `certificates` has the file of each domain that has a valid one. Any other keeps the file that
    it has. With `keep_others`, the project's other domains stay too, since an undo may need them.
    """
    before = {it.domain: it for it in sites}
    found = {name: it for name, it in before.items() if keep_others or it.project != project}
    for domain in domains:
        old = before.get(domain.name) or Site(domain.name, project, since=int(now))
        if old.project == project:
            found[domain.name] = replace(
                old,
                service=domain.service,
                port=domain.port,
                is_h2=domain.is_h2,
                certificate=certificates.get(domain.name, old.certificate),
                thumbprint="" if domain.has_files else thumbprint,
            )
    return _in_order(found.values())


def _in_order(sites: Iterable[Site]) -> list[Site]:
    return sorted(sites, key=lambda it: it.domain)


def with_domain_changes(
    found: Sequence[Change], previous: Revision | None, spec: Revision
) -> list[Change]:
    """Add to each service's change what happens to its domains and their certificates."""
    old, new = domains_of(previous), domains_of(spec)
    result = []
    for change in found:
        before = {it.name: it for it in old if it.service == change.service}
        after = {it.name: it for it in new if it.service == change.service}
        reasons = [
            *(_describe_new(it) for name, it in after.items() if name not in before),
            *(f"it no longer serves https://{name}" for name in before if name not in after),
        ]
        if previous and (staying := [it for name, it in after.items() if name in before]):
            reasons += _certificate_changes(previous, spec, staying[0])
        if reasons:
            listing = "x-readyup.proxy.domains: "
            others = [it for it in change.reasons if not it.startswith(listing)]
            action = "update" if change.action == "keep" else change.action
            change = replace(change, action=action, reasons=others + reasons)
        result.append(change)
    return result


def _describe_new(domain: Domain) -> str:
    source = "its own certificate" if domain.has_files else "an ACME certificate"
    return f"it serves https://{domain.name}, with {source}"


def _certificate_changes(previous: Revision, spec: Revision, domain: Domain) -> list[str]:
    key = chain_content(domain.service)
    if domain.has_files and previous.contents.get(key) != spec.contents.get(key):
        return ["its domains get the certificate that is in the file now"]
    if not domain.has_files and previous.settings.acme.directory != spec.settings.acme.directory:
        return ["its domains get certificates from another authority"]
    return []
