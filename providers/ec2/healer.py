"""The daemon's care of the instances: it replaces those that EC2 reports as gone."""

from __future__ import annotations

from collections.abc import Sequence

from readyup.providers.ec2 import cleanup as clearing
from readyup.providers.ec2.boot import BootError
from readyup.providers.ec2.ledger_backup import Mirror
from readyup.providers.ec2.placement import Ec2Fleet
from readyup.providers.ec2.settings import Seat
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.reconcile.session import Context
from readyup.supervisor.state import lock
from readyup.supervisor.util.text import listed


class Tender:
    def __init__(self, fleet: Ec2Fleet, mirror: Mirror) -> None:
        self._fleet, self._roster, self._mirror = fleet, fleet.roster, mirror
        self._told_of_ttl = False

    def tend(self, context: Context) -> str | None:
        """Launch what is missing, with the lock left free. Say why, if replicas have to move."""
        if not (spec := self._to_keep_running(context)):
            return None
        if vacant := self._roster.vacant(self._fleet.seats(spec)):
            if self._time_is_up(context, vacant):
                return None
            self._replace(context, spec, vacant)
        gone = {entry["host"] for entry in spec.placement.values()} - self._roster.live.keys()
        return f"replace {listed(sorted(gone))}" if gone else None

    def _to_keep_running(self, context: Context) -> Spec | None:
        try:
            state = context.ledger.load()
            if state.intent and context.ledger.shelf.latch(lock.LOCK).holder() is not None:
                return None
        except UnavailableError:
            return None  # The daemon's loop says so. Hosts that are only silent are not replaced.
        self._mirror.follow(state)
        if state.is_suspended:
            return None
        return context.ledger.current(state) or self._mirror.rescue()

    def _time_is_up(self, context: Context, seats: Sequence[Seat]) -> bool:
        register = self._roster.estate.register
        charter = register.charter()
        claims = register.claims(charter) if charter else {}
        up = any(claims[seat.name].expired for seat in seats if seat.name in claims)
        if up and not self._told_of_ttl:
            context.warn("The target's `ttl` is up, so no instance is replaced until a deploy.")
        self._told_of_ttl = up
        return up

    def _replace(self, context: Context, spec: Spec, seats: Sequence[Seat]) -> None:
        roster = self._roster
        for seat in seats:
            if lost := roster.lost.pop(seat.name, None):
                context.warn(f"{lost.id} ({seat.name}) is {lost.fate}; replacing it.")
        try:
            roster.fill(seats, self._fleet.settings_of(spec))
        except BootError:
            # Or every later try would wait for the same broken instance.
            roster.discover()
            clearing.clear_unbooted(roster, seats)
            raise
