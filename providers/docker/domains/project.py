"""Reserves, certifies and serves one revision's domains on all of the project's hosts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from readyup.providers.docker.domains.engines import engines_of, for_each
from readyup.providers.docker.domains.host_sites import Edit, HostSites
from readyup.providers.docker.domains.keyring import Keyring
from readyup.providers.docker.domains.shared_proxy import Stored
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.events import Note
from readyup.supervisor.model.domains import (
    AUTHORITY_ROOTS,
    Domain,
    Site,
    domains_by_host,
    domains_of,
    proxies_with_domains,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.proxies import domains as planner
from readyup.supervisor.routing.certificates import Certificate, format_time

# It is called before each change to a host, and may raise to prevent that.
BeforeChange = Callable[[], None]


class ProjectDomains:
    """The domains of one revision. With no revision, the project has none."""

    def __init__(self, runtime: object, context: Context, spec: Revision | None) -> None:
        self._context, self._spec = context, spec or Revision(context.project)
        self.domains, self._by_host = domains_of(spec), domains_by_host(spec)
        proxies = proxies_with_domains(spec)
        self._hosts = [
            HostSites(context.project, name, engine, proxies.get(name, {}))
            for name, engine in engines_of(runtime).items()
        ]
        self._serving = [it for it in self._hosts if it.host in self._by_host]
        self._keyring: Keyring | None = None
        # By host, the domains that the project held when the keyring was read.
        self._held: dict[str, set[str]] = {}

    def _names_on(self, host: HostSites) -> list[str]:
        return [it.name for it in self._by_host[host.host]]

    def refuse_conflicts(self) -> None:
        """Raise `ConfigError` if the domains or their ports cannot be had. Change nothing."""
        problems = list(planner.conflicts_within(self._spec))
        for found in for_each(lambda it: list(it.obstacles(self._names_on(it))), self._serving):
            problems += found
        if problems:
            raise ConfigError("\n".join([*problems, NOTHING_TOUCHED]))

    def keyring(self, before_change: BeforeChange | None = None) -> Keyring:
        """With `before_change`, a shared proxy that is missing is created, to read its volume."""

        def read(host: HostSites) -> Stored:
            return (
                host.open(before_change) if before_change and host in self._serving else host.read()
            )

        if self._keyring is None:
            found = for_each(read, self._hosts)
            files = {name: it for stored in found for name, it in stored.files.items()}
            self._keyring = Keyring(self._spec, files)
            self._held = {
                host.host: {it.domain for it in stored.sites if it.project == self._context.project}
                for host, stored in zip(self._hosts, found, strict=True)
            }
        return self._keyring

    @property
    def held_all(self) -> bool:
        """Whether each host had all of its domains when the keyring was read."""
        return all(self._held[it.host].issuperset(self._names_on(it)) for it in self._serving)

    @property
    def held_no_others(self) -> bool:
        """Whether nothing is left to give up after `serve` with `keep_others`."""
        return all(
            it in self._serving and self._held[it.host].issubset(self._names_on(it))
            for it in self._hosts
        )

    def reserve(self, before_change: BeforeChange) -> None:
        """Take the domains, and answer their challenges. What is served stays as it is."""
        keyring, project = self.keyring(before_change), self._context.project

        def on_host(host: HostSites) -> None:
            domains, thumbprint = self._by_host[host.host], keyring.thumbprint
            host.change(
                self._names_on(host),
                lambda sites, now: planner.reserving(sites, project, domains, thumbprint, now),
                keyring.account,
                before_change,
            )

        for_each(on_host, self._serving)

    def order(self, domain: Domain) -> None:
        """Obtain a certificate for a reserved domain, and store it. `serve` puts it to use."""
        from readyup.supervisor.routing.acme_client import order_certificate

        keyring, settings = self.keyring(), self._spec.settings.acme
        roots = self._spec.contents.get(AUTHORITY_ROOTS, "") if settings.ca else ""
        (account,) = keyring.account.values()
        self._context.emit(Note(f"Ordering a certificate for {domain.name}."))
        content = order_certificate(domain.name, settings, roots, account, self._context.cancel)
        for_each(partial(_store, keyring.add(domain, content)), self._serving)
        until = format_time(Certificate.from_pem(content).expires)
        self._context.emit(Note(f"Got a certificate for {domain.name}, valid until {until}."))

    def serve(self, before_change: BeforeChange, *, keep_others: bool = False) -> None:
        """Route the domains to their services. Without `keep_others`, give up all other domains."""

        def on_host(host: HostSites) -> None:
            if host in self._serving:
                edit, files = self._serving_on(host, keep_others=keep_others)
                host.change(self._names_on(host), edit, files, before_change)
                host.connect_proxies(before_change)
            elif not keep_others:
                host.release(before_change)

        if self._serving:
            self.keyring(before_change).save_copies()
        for_each(on_host, self._hosts)

    def is_stored(self) -> bool:
        """Whether every host has stored the sites that `serve` would give it."""

        def on_host(host: HostSites) -> bool:
            stored, (edit, _) = host.read(), self._serving_on(host, keep_others=False)
            return stored.config_for(edit(stored.sites, 0)) is not None

        self.keyring()
        return all(for_each(on_host, self._serving))

    def _serving_on(self, host: HostSites, *, keep_others: bool) -> tuple[Edit, dict[str, bytes]]:
        keyring, domains, project = self.keyring(), self._by_host[host.host], self._context.project
        files = {it.name: file for it in domains if (file := keyring.file_for(it))}
        names, thumbprint = (
            {domain: name for domain, (name, _) in files.items()},
            keyring.thumbprint,
        )

        def edit(sites: Sequence[Site], now: float) -> list[Site]:
            return planner.serving(
                sites, project, domains, names, thumbprint, now, keep_others=keep_others
            )

        return edit, dict(files.values()) | keyring.account


def _store(files: Mapping[str, bytes], host: HostSites) -> None:
    # The name of the file is new, so this needs no lock.
    if container := host.shared.inspect():
        host.shared.put(container, files)
