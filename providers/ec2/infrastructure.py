"""Launches and terminates a project's EC2 instances before and after the usual commands."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from readyup.providers.ec2 import cleanup
from readyup.providers.ec2.healer import InstanceHealer
from readyup.providers.ec2.ledger_backup import LedgerBackup
from readyup.providers.ec2.placement import Ec2Placement
from readyup.providers.ec2.preview import instance_changes
from readyup.providers.ssh.state.storage import ReplicatedStorage
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.infrastructure import Infrastructure
from readyup.supervisor.errors import (
    CommitUnknownError,
    ConfigError,
    IncompleteError,
    Interrupted,
    LockedError,
    OwnershipError,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.events import Note, Teardown, Verdict
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.planner.deploy.changes import Change
from readyup.supervisor.planner.hosts.placement import CurrentPlacement
from readyup.supervisor.state import lock
from readyup.supervisor.state.targets import Target
from readyup.supervisor.store.config import with_store
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)


class Ec2Infrastructure(Infrastructure):
    """The instances, security group and parameters of one project on one target."""

    def __init__(self, target: Target, placement: Ec2Placement, storage: ReplicatedStorage) -> None:
        self.target, self.placement, self._storage = target, placement, storage
        self.host_set, self.resources = placement.host_set, placement.host_set.resources
        self._backup = LedgerBackup(self.host_set, storage)
        self._healer = InstanceHealer(placement, self._backup)
        self._nothing_left = False

    @property
    def has_resources(self) -> bool:
        return bool(self.host_set.live) or (
            self.resources.may_have_created and not self._nothing_left
        )

    def _bind_context(self, context: Context) -> None:
        """Give the AWS clients this command's event callback and cancel event."""
        self.resources.emit, self.resources.aws.cancel = context.emit_masked, context.cancel

    def _locked(self, context: Context, command: str) -> AbstractContextManager[object]:
        # An interrupt must not end the wait for a daemon to release the lock.
        never_cancelled = self.resources.uninterruptible.aws.cancel
        return lock.locked(
            self._storage, context.project, command, 0, context.emit, never_cancelled
        )

    def _record_instances(self, context: Context) -> None:
        """Save the live instances' ids in this machine's record of the target."""
        if (ids := sorted(self.host_set.live)) != self.target.instances:
            since = self.target.since or (time.time() if ids else 0.0)
            self.target.update(context.warn, instances=ids, since=since)

    def deploy(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        self._bind_context(context)
        self.placement.from_file, self._nothing_left = spec is not None, False
        try:
            return self._deploy(context, spec, run)
        finally:
            if self._nothing_left:
                self.target.update(context.warn, since=0.0, revision=None)
            self._record_instances(context)

    def _deploy(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        try:
            self._prepare(context, spec)
            verdict = run()
        except (LockedError, OwnershipError, CommitUnknownError):
            # Do not clean up: the instances belong to another deploy, or hold a revision that may
            # be the current one.
            raise
        except Exception as error:
            result = (
                self._terminate_unused(context) if self.resources.may_have_created else Teardown()
            )
            if not result.complete:
                raise IncompleteError(f"{error} {result.summary}") from error
            if context.cancel.is_set() and isinstance(error, UnavailableError):
                raise Interrupted("Interrupted.") from error
            raise
        if verdict.teardown.kept and not verdict.teardown.kept_volumes:
            return verdict  # The failed deploy is kept for inspection.
        return replace(verdict, teardown=self._terminate_unused(context, verdict))

    def _prepare(self, context: Context, spec: Spec | None) -> None:
        """Get the instances ready for a deploy, and launch the first ones if there are none.

        The project's lock is stored on the hosts, so the first instances are launched without it.
        Any further ones are launched under the lock.
        """
        host_set = self.host_set
        host_set.discover()
        if (
            spec
            and (deployment := self.resources.parameters.read_deployment())
            and deployment.closed
        ):
            context.emit(Note("Finishing an interrupted teardown."))
            if not (result := cleanup.delete_all(host_set)).complete:
                raise IncompleteError(result.summary)
        if spec and host_set.hosts:
            self.resources.update_ingress_rules()
        if any(instance.stopped for instance in host_set.live.values()):
            host_set.refresh()
            host_set.require_none_stopped()
        recovered = None if spec else self._backup.recoverable_revision()
        if not host_set.hosts and (wanted := Revision.draft(spec) if spec else recovered):
            self.placement.launch_instances(with_store(wanted, "-", None) if spec else wanted)
            self._record_instances(context)
        if recovered:
            with self._locked(context, "restore"):
                self._backup.restore()

    def _terminate_unused(self, context: Context, verdict: Verdict | None = None) -> Teardown:
        """Terminate the instances that the deploy leaves unused, and add them to its teardown."""
        earlier, all_terminated = verdict.teardown if verdict else Teardown(), False
        try:
            with ExitStack() as stack:
                state = self._lock_and_load_state(context, stack, verdict)
                if state.current:
                    slots = self.placement.instance_slots(context.ledger.current(state))
                    result = cleanup.terminate_surplus(self.host_set, slots, context.warn)
                    self._update_backup_and_ingress(context, state, verdict)
                elif self.placement.from_file:
                    own_deploys = 1 if verdict and verdict.revision else 0
                    is_only_deploy = len(state.deploys) <= own_deploys and not earlier.kept_volumes
                    result = cleanup.terminate_after_failed_deploy(
                        self.host_set, context.warn, is_only_deploy=is_only_deploy
                    )
                    all_terminated = not self.host_set.live
                    self._nothing_left = all_terminated and result.complete
                else:
                    return earlier
        except LockedError as error:
            log.debug("not terminating unused instances: %s", error)
            return earlier
        except ReadyupError as error:
            if (verdict and verdict.ok) or not self.resources.requested_slots:
                context.warn(f"Could not check for unused instances, so they keep running: {error}")
                return earlier
            result = Teardown(False, [f"the instances of {self.target.name} ({error})"])
        finally:
            self.resources.requested_slots.clear()
        if result.left or any(result.removed.values()):
            context.emit(result if all_terminated else replace(result, restored="the rest stays"))
        return cleanup.merge_teardowns(earlier, result, all_terminated=all_terminated)

    def _lock_and_load_state(
        self, context: Context, stack: ExitStack, verdict: Verdict | None
    ) -> LedgerState:
        """Take the lock again and reread the ledger, because another deploy may have run since."""
        self.host_set.discover(
            self.resources.uninterruptible, include_unlisted=not (verdict and verdict.ok)
        )
        try:
            stack.enter_context(self._locked(context, "deploy"))
            state = context.ledger.load()
        except LockedError:
            raise
        except UnavailableError as error:
            are_all_new = self.host_set.hosts.keys() <= self.host_set.newly_booted
            if self.placement.from_file and are_all_new and not (verdict and verdict.ok):
                log.debug("assuming that the new instances have no ledger: %s", error)
                return LedgerState()
            raise
        if isinstance(state.intent, KeptIntent):
            raise LockedError("A failed deploy is kept.")
        return state

    def _update_backup_and_ingress(
        self, context: Context, state: LedgerState, verdict: Verdict | None
    ) -> None:
        """Back up the ledger. After a successful deploy of the file, revoke old ingress rules."""
        try:
            self._backup.update(state)
            if verdict and verdict.ok and self.placement.from_file:
                self.resources.uninterruptible.update_ingress_rules(revoke_unwanted=True)
        except ReadyupError as error:
            context.warn(str(error))

    def down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        self._bind_context(context)
        deployment, on_hosts = self.resources.parameters.read_deployment(), Teardown()
        # If an earlier teardown was interrupted, the user has already agreed to lose the disks.
        volumes = volumes or bool(deployment and deployment.closed)
        with ExitStack() as stack:
            try:
                self.host_set.discover(include_unlisted=not volumes)
                if not volumes:
                    cleanup.require_no_data(self.host_set)
                if self.host_set.hosts:
                    on_hosts = run()
                    stack.enter_context(self._locked(context, "down"))
                elif volumes:
                    from readyup.supervisor.state import kept_logs

                    # This machine's copies have outlived the instances.
                    kept_logs.delete_all(context.ledger.storage, context.warn)
                if not volumes:
                    cleanup.require_no_data(self.host_set)
            except (ConfigError, UnavailableError, IncompleteError) as error:
                # With --volumes the disks are destroyed anyway, so a graceful stop is optional.
                if not volumes or isinstance(error, LockedError | OwnershipError):
                    raise
                context.warn(
                    f"Terminating the instances without stopping their containers first. {error}"
                )
            in_aws = cleanup.delete_all(self.host_set)
        return cleanup.merge_teardowns(on_hosts, in_aws, all_terminated=True)

    def plan(self, context: Context, spec: Spec, run: Callable[[], list[Change]]) -> list[Change]:
        self._bind_context(context)
        self.host_set.discover()
        if self.host_set.hosts:
            services = run()
            return [
                *instance_changes(
                    self.placement, self.placement.last_placed or Revision.draft(spec)
                ),
                *services,
            ]
        placed = self.placement.preview_placement(
            with_store(Revision.draft(spec), "-", None), CurrentPlacement()
        )
        services = [Change(it.name, "create", 0, it.replicas) for it in placed.ordered]
        return [*instance_changes(self.placement, placed), *services]

    def require_machines(self, context: Context, command: str) -> None:
        self._bind_context(context)
        self.host_set.discover()
        if not self.host_set.hosts:
            remedy = (
                "Run `readyup deploy` first. With --keep-failed, its instances stay even if it "
                "fails."
                if command == "run"
                else "Run `readyup deploy`, which launches them and then pulls or builds the "
                "images."
            )
            raise ConfigError(
                f"{self.target.name} has no instance, and `{command}` launches none. {remedy}"
            )

    def repair(self, context: Context) -> str | None:
        self._bind_context(context)
        self.host_set.discover()
        self._record_instances(context)
        return self._healer.replace_lost_instances(context)
