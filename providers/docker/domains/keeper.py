"""The daemon's care of domains: it checks them, renews certificates and repairs routes.

All of that can be slow, so it is done in threads. Only a repair needs the project's lock.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection

from readyup.providers.docker.domains.project import ProjectDomains
from readyup.providers.docker.domains.status import check_domains
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.healer import HealerOptions
from readyup.supervisor.errors import DomainError, Interrupted, ReadyupError
from readyup.supervisor.events import Note, RenewalFailing, timestamp
from readyup.supervisor.model.domains import Domain, domains_by_host, domains_of
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.proxies.domains import on_host
from readyup.supervisor.planner.proxies.renewals import (
    Attempts,
    delay_of_turn,
    is_worth_a_message,
    next_order,
)
from readyup.supervisor.routing.certificates import Certificate
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_CHECK_INTERVAL = 3.0
# The stored certificates are read at least this often, since others may have renewed them.
_REVIEW_INTERVAL = 3600.0
_TICK = 0.5
_STOP_TIMEOUT = 3.0


class DomainKeeper:
    """Keeps the domains of the revision that the daemon is healing."""

    def __init__(
        self, runtime: object, context: Context, options: HealerOptions, wake: Callable[[], None]
    ) -> None:
        self._runtime, self._context, self._options, self._wake = runtime, context, options, wake
        self._workers = Workers("domains")
        self._spec: Revision | None = None
        self._stopped = clock.event()
        self._needs_repair = self._is_repairing = self._has_repair_failed = False
        self._repairs, self._next_repair, self._next_review = 0, 0.0, 0.0
        self._last_problem = ""
        # They outlast a revision, so that a deploy does not end a back-off.
        self._attempts: dict[tuple[str, str], Attempts] = {}
        self._order_lock = clock.lock()

    def start(self, spec: Revision, unchecked: Collection[str] = ()) -> None:
        """The domains of the `unchecked` services are only renewed, since nothing answers there."""
        self._spec, self._stopped, self._next_review = spec, clock.event(), 0.0
        self._workers.spawn("check", self._keep_checking, spec, unchecked, self._stopped)
        self._workers.spawn("renew", self._keep_renewing, spec, self._stopped)

    def stop(self) -> None:
        self._stopped.set()
        self._spec, self._needs_repair = None, False

    def close(self) -> None:
        self.stop()
        self._workers.join(_STOP_TIMEOUT)

    @property
    def is_idle(self) -> bool:
        return not self._is_repairing

    @property
    def wants_repair(self) -> bool:
        return self._needs_repair and self.is_idle and clock.monotonic() >= self._next_repair

    def repair(self) -> None:
        """Begin to serve the revision's domains again. The daemon holds the lock until idle."""
        if self._spec and self.wants_repair:
            self._needs_repair, self._is_repairing = False, True
            self._workers.spawn("repair", self._repair, self._spec)

    def _repair(self, spec: Revision) -> None:
        try:
            ProjectDomains(self._runtime, self._context, spec).serve(self._options.lock.check)
            self._has_repair_failed = False
        except ReadyupError as error:
            self._has_repair_failed = True
            self._context.warn(f"The domains could not be set up again: {error}")
        finally:
            self._repairs += 1
            self._next_repair = clock.monotonic() + self._options.backoff.delay(self._repairs, 1)
            self._is_repairing, self._next_review = False, 0.0
            self._wake()

    def _request_repair(self, stopped: threading.Event) -> None:
        if not stopped.is_set():
            self._needs_repair = True
            self._wake()

    def _keep_checking(
        self, spec: Revision, unchecked: Collection[str], stopped: threading.Event
    ) -> None:
        """Check one domain of each service in turn, and stay with those that fail."""
        groups: dict[str, list[Domain]] = {}
        for domain in (it for it in domains_of(spec) if it.service not in unchecked):
            groups.setdefault(domain.service, []).append(domain)
        turn = 0
        while groups and not stopped.is_set():
            if self._check(spec, [it[turn % len(it)] for it in groups.values()], stopped):
                turn += 1
            stopped.wait(_CHECK_INTERVAL)

    def _check(self, spec: Revision, domains: list[Domain], stopped: threading.Event) -> bool:
        try:
            found = check_domains(self._runtime, spec, domains)
        except ReadyupError as error:
            log.debug("the domains were not checked: %s", error)
            return False
        problems = (
            f"{it.name} is not served{on_host(it.host)}: {it.detail}."
            for it in found
            if not it.served and self._options.only_host in (None, it.host)
        )
        if problem := next(problems, ""):
            self._request_repair(stopped)
        elif not self._has_repair_failed:
            self._repairs = 0
        if problem != self._last_problem and not stopped.is_set():
            self._last_problem = problem
            again = Note("The domains are served again.")
            self._context.emit_masked(Note(problem, "warning") if problem else again)
        return not problem

    def _keep_renewing(self, spec: Revision, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK):
            if clock.now() < self._next_review or not self.is_idle:
                continue
            # A repair that ends meanwhile asks for another review.
            self._next_review = clock.now() + _REVIEW_INTERVAL
            try:
                # The thread of the revision before may still be ordering.
                with self._order_lock:
                    due = self._review(spec, stopped)
            except Interrupted:
                return
            except ReadyupError as error:
                log.debug("the certificates were not reviewed: %s", error)
                due = clock.now() + self._options.backoff.cap / 2
            self._next_review = min(self._next_review, due)

    def _review(self, spec: Revision, stopped: threading.Event) -> float:
        """Order the certificates that are due, and return when the next one is."""
        project, times = ProjectDomains(self._runtime, self._context, spec), []
        if not project.is_stored():
            # The hosts may not answer the challenges, or may have certificates that were not read.
            self._request_repair(stopped)
            # One host that cannot be repaired must not let the others' certificates expire.
            if not self._has_repair_failed:
                return clock.now() + self._options.backoff.cap / 2
        hosts, own = sorted(domains_by_host(spec)), self._options.only_host
        if own and own not in hosts:
            return clock.now() + _REVIEW_INTERVAL
        turn = hosts.index(own) if own else 0
        for domain in (it for it in project.domains if not it.has_files and not stopped.is_set()):
            key = spec.settings.acme.directory, domain.name
            certificate = project.keyring().last_certificate(domain)
            attempts = self._attempts.get(key, Attempts())
            if _due(certificate, attempts, turn) <= clock.now():
                failures = self._renew(project, domain, certificate, attempts.failures)
                attempts = self._attempts[key] = Attempts(clock.now(), failures)
                if not failures:
                    self._request_repair(stopped)
            times.append(_due(project.keyring().last_certificate(domain), attempts, turn))
        return min(times, default=clock.now() + _REVIEW_INTERVAL)

    def _renew(
        self, project: ProjectDomains, domain: Domain, old: Certificate | None, failures: int
    ) -> int:
        """Order a certificate, and return how many orders in a row have failed."""
        try:
            project.order(domain)
        except DomainError as error:
            cause = one_line(self._context.masker.mask(f"{error.cause}. {error.hint}".strip()), 600)
            self._context.warn(f"The certificate of {domain.name} was not renewed: {cause}")
            if is_worth_a_message(failures + 1):
                expires = timestamp(old.expires) if old else None
                name = self._context.project
                self._context.emit(RenewalFailing(name, domain.name, failures + 1, expires, cause))
            return failures + 1
        return 0


def _due(certificate: Certificate | None, attempts: Attempts, turn: int) -> float:
    if certificate is None:
        return next_order(0.0, None, attempts)
    due = certificate.renews + delay_of_turn(turn, certificate.lifetime)
    return next_order(due, certificate.lifetime, attempts)
