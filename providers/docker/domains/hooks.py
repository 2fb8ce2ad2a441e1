"""What the rollout calls for domains. For a project that has none, it loads and asks nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.rollout import NotReady, UndoResult
from readyup.supervisor.errors import DomainError, ReadyupError
from readyup.supervisor.events import Failure, Teardown
from readyup.supervisor.model.domains import domains_of
from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.deploy.rollout import Plan
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line

if TYPE_CHECKING:
    from readyup.providers.docker.domains.project import ProjectDomains


class DomainHooks:
    """Remembers whether a command has met any sign of domains, and acts only then."""

    def __init__(self, runtime: object, context: Context, check_lock: Callable[[], None]) -> None:
        self._runtime, self._context, self._check_lock = runtime, context, check_lock
        self._may_have_sites = False
        # The revision whose domains, and no others, this command has just served.
        self._served: Revision | None = None

    def note_revision(self, spec: Revision | None) -> None:
        self._may_have_sites |= bool(domains_of(spec))

    def note_intent(self, intent: RolloutIntent | None) -> None:
        """A deploy that did not finish may have reserved domains, and have no proxy yet."""
        if intent and not self._may_have_sites:
            with ignoring(ReadyupError):
                self.note_revision(self._context.ledger.revision(intent.revision))

    def note_replicas(self, replicas: Iterable[Replica]) -> None:
        self._may_have_sites |= any(it.has_domains for it in replicas)

    def _domains(self, spec: Revision | None) -> ProjectDomains:
        from readyup.providers.docker.domains.project import ProjectDomains

        return ProjectDomains(self._runtime, self._context, spec)

    def refuse_conflicts(self, spec: Revision) -> None:
        if domains_of(spec):
            self._domains(spec).refuse_conflicts()

    def around(
        self,
        request: ResolvedRequest,
        before_acting: Callable[[], None],
        converge: Callable[[Callable[[], None]], Plan | NotReady],
    ) -> Plan | NotReady:
        """Obtain the certificates, converge, and serve the domains. Raises `DomainError`."""
        if not domains_of(request.spec):
            return converge(before_acting)
        from readyup.providers.docker.domains.rollout import DomainRollout

        # Several hosts are changed at once, and the intent must be written only once.
        intent_lock = clock.lock()

        def before_change() -> None:
            with intent_lock:
                self._check_lock()
                before_acting()

        rollout = DomainRollout(self._runtime, self._context, request)
        rollout.obtain_certificates(before_change)
        plan = converge(before_acting)
        if not isinstance(plan, NotReady) and plan.done:
            rollout.serve(before_change)
            self._served = request.spec if rollout.leaves_nothing_to_finish else None
        return plan

    def settle(self, spec: Revision | None) -> list[str]:
        """Serve exactly the revision's domains, with no order. Return what is left to do."""
        self.note_revision(spec)
        try:
            if self._may_have_sites and not (spec and spec is self._served):
                self._domains(spec).serve(self._check_lock)
        except ReadyupError as error:
            return [
                f"the routes of the domains ({one_line(self._context.masker.mask(str(error)))})"
            ]
        return []

    def after_undo(
        self, result: UndoResult, previous: Revision | None, left: list[str]
    ) -> UndoResult:
        """Add what `settle` has left to the result of an undo.

        An unfinished undo pauses the daemon. If the revision has domains, the daemon repairs them.
        """
        is_finished = result.is_finished and not (left and not domains_of(previous))
        return replace(result, teardown=with_left(result.teardown, left), is_finished=is_finished)

    def not_ready(self, spec: Revision, error: DomainError) -> NotReady:
        if self._context.cancel.is_set():
            return NotReady([], "")
        from readyup.supervisor.failures.rules.container import DOMAIN

        service = next(it.service for it in domains_of(spec) if it.name == error.domain)
        cause = one_line(self._context.masker.mask(error.cause), 600)
        failure = Failure(
            service, error.domain, "launch", None, cause, error.hint, code=DOMAIN.code
        )
        return NotReady([failure], f"{error.domain}: {cause}")


def with_left(teardown: Teardown, left: list[str]) -> Teardown:
    return replace(teardown, complete=False, left=[*teardown.left, *left]) if left else teardown
