"""The steps that domains add to a deploy, to its undo or finish, and to `down`.

Certificates come first, before any replica is touched, so a deploy that cannot get one fails with
the old revision still serving. Routes change once the new replicas are ready. A domain that the
file no longer has is served until the commit.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from readyup.providers.docker.domains.project import BeforeChange, ProjectDomains
from readyup.providers.docker.domains.status import check_domains
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import DomainError, Interrupted, RefusedError
from readyup.supervisor.model.domains import SHARED_PROXY, Domain, domains_of
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.planner.proxies.domains import on_host
from readyup.supervisor.routing.certificates import Certificate, format_time
from readyup.supervisor.state import lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.retry import retry

# How long the shared proxy may take to find a service's proxy.
_CHECK_TIMEOUT = 15.0
_LOG_HINT = f"`docker logs {SHARED_PROXY}` on the host shows the shared proxy's log."


class DomainRollout:
    """One deploy's work on domains. Its steps raise `DomainError`."""

    def __init__(self, runtime: object, context: Context, request: ResolvedRequest) -> None:
        self._runtime, self._context, self._request = runtime, context, request
        self._project = ProjectDomains(runtime, context, request.spec)
        # A command is not failed by the domains of a service that it leaves alone.
        self._in_scope = [it for it in domains_of(request.spec) if it.service in request.scope]

    def obtain_certificates(self, before_change: BeforeChange) -> None:
        with self._naming_a_domain():
            keyring = self._project.keyring(before_change)
            present = {it: keyring.certificate_for(it) for it in self._in_scope if not it.has_files}
            wanted = {
                domain: it
                for domain, it in present.items()
                if it is None or (it.renews <= clock.now() and self._must_renew())
            }
            if wanted or not self._project.held_all:
                self._project.reserve(before_change)
        for domain, certificate in wanted.items():
            if self._context.cancel.is_set():
                raise Interrupted()
            if certificate is None:
                self._project.order(domain)
            else:
                self._try_to_renew(domain, certificate)

    @property
    def leaves_nothing_to_finish(self) -> bool:
        return self._project.held_no_others

    def _must_renew(self) -> bool:
        has_daemon = self._context.ledger.storage.lock(lock.DAEMON).holder()
        return self._request.is_from_file and not has_daemon

    def _try_to_renew(self, domain: Domain, certificate: Certificate) -> None:
        try:
            self._project.order(domain)
        except DomainError as error:
            self._context.warn(
                f"The certificate of {domain.name} expires on {format_time(certificate.expires)}, "
                f"and {error.cause}. {error.hint}"
            )

    def serve(self, before_change: BeforeChange) -> None:
        """Route the domains, and wait until every host serves them."""
        with self._naming_a_domain():
            self._project.serve(before_change, keep_others=True)
        retry(
            lambda: self._require_served(self._in_scope),
            on=DomainError,
            timeout=_CHECK_TIMEOUT,
            pause=0.05,
            max_pause=0.5,
            cancel=self._context.cancel,
        )

    def _require_served(self, domains: Collection[Domain]) -> None:
        for it in check_domains(self._runtime, self._request.spec, domains):
            if not it.served:
                cause = f"HTTPS does not work{on_host(it.host)}: {it.detail}"
                raise DomainError(it.name, cause, _LOG_HINT)

    @contextmanager
    def _naming_a_domain(self) -> Iterator[None]:
        try:
            yield
        except DomainError:
            raise
        except RefusedError as error:
            raise DomainError(self._project.domains[0].name, str(error)) from error
