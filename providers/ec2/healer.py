"""Replaces, for the daemon, the instances that EC2 reports as gone."""

from __future__ import annotations

from collections.abc import Sequence

from readyup.providers.ec2 import cleanup
from readyup.providers.ec2.boot import BootError
from readyup.providers.ec2.ledger_backup import LedgerBackup
from readyup.providers.ec2.placement import Ec2Placement
from readyup.providers.ec2.settings import InstanceSlot
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.state import lock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import listed

log = get_logger(__name__)


class InstanceHealer:
    """Keeps an instance in each instance slot of the current revision."""

    def __init__(self, placement: Ec2Placement, backup: LedgerBackup) -> None:
        self._placement, self._host_set, self._backup = placement, placement.host_set, backup
        self._has_warned_of_ttl = False

    def replace_lost_instances(self, context: Context) -> str | None:
        """Launch the missing instances, without taking the project's lock.

        Returns the reason for a redeploy if replicas must move off lost instances, or else None.
        """
        if not (spec := self._revision_to_heal(context)):
            return None
        if empty := self._host_set.empty_slots(self._placement.instance_slots(spec)):
            if self._is_ttl_expired(context, empty):
                return None
            # The listing may be old, as after a stall, or may have omitted an instance.
            self._host_set.discover(include_unlisted=True)
            if empty := self._host_set.empty_slots(empty):
                self._replace(context, spec, empty)
        gone = {entry["host"] for entry in spec.placement.values()} - self._host_set.live.keys()
        return f"replace {listed(sorted(gone))}" if gone else None

    def _revision_to_heal(self, context: Context) -> Revision | None:
        try:
            state = context.ledger.load()
            if state.intent and context.ledger.storage.lock(lock.LOCK).holder() is not None:
                return None
        except UnavailableError as error:
            # The daemon's loop reports this. An instance that is only unreachable is not replaced.
            log.debug("cannot read the ledger: %s", error)
            return None
        self._backup.update(state)
        if state.is_suspended:
            return None
        return context.ledger.current(state) or self._backup.recoverable_revision()

    def _is_ttl_expired(self, context: Context, slots: Sequence[InstanceSlot]) -> bool:
        parameters = self._host_set.resources.parameters
        deployment = parameters.read_deployment()
        launches = parameters.read_launches(deployment) if deployment else {}
        is_expired = any(launches[slot.name].expired for slot in slots if slot.name in launches)
        if is_expired and not self._has_warned_of_ttl:
            context.warn(
                "The target's `ttl` has expired, so no instance is replaced until the next deploy."
            )
        self._has_warned_of_ttl = is_expired
        return is_expired

    def _replace(self, context: Context, spec: Revision, slots: Sequence[InstanceSlot]) -> None:
        host_set = self._host_set
        for slot in slots:
            if lost := host_set.lost.pop(slot.name, None):
                context.warn(f"{lost.id} ({slot.name}) is {lost.state_description}; replacing it.")
        try:
            host_set.launch_missing(slots, self._placement.settings_of(spec))
        except BootError:
            # Otherwise every later attempt would wait for the same broken instance.
            host_set.discover()
            cleanup.terminate_unbooted(host_set, slots)
            raise
