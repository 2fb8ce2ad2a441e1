"""The project's hosts, as EC2 reports them."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from readyup.providers.ec2.access import address_of, destination_of
from readyup.providers.ec2.aws import instances
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.boot import await_boot
from readyup.providers.ec2.resources import Estate
from readyup.providers.ec2.settings import Seat, Settings
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.supervisor.errors import ReadyupError, UnavailableError

_ASK_EVERY = 5.0


class Ec2Roster(Roster):
    """An instance is a host from the end of its first boot until EC2 says that it is gone."""

    def __init__(self, estate: Estate) -> None:
        super().__init__(estate.owner.project, [], lambda name: None, renaming=False)
        self.estate = estate
        # Every instance that is not gone, whether or not it has booted.
        self.live: dict[str, Instance] = {}
        # The last host that each seat has lost.
        self.lost: dict[str, Instance] = {}
        # The instances whose boot this command saw through.
        self.fresh: set[str] = set()
        # Whether this machine's address may be let into the security group.
        self.admitting = True
        self._asked_at: float | None = None
        self._asking = threading.RLock()

    def refresh(self) -> None:
        if self._asked_at is None:
            self.discover()
        elif self._cut_off and time.monotonic() - self._asked_at > _ASK_EVERY:
            with suppress(ReadyupError):
                self.discover()
        super().refresh()

    @property
    def _cut_off(self) -> bool:
        return all(host.link.tried and host.link.trouble for host in self.hosts.values())

    def discover(self, estate: Estate | None = None, *, thorough: bool = False) -> None:
        """Before anything is destroyed, be `thorough`: a listing may leave an instance out."""
        estate = estate or self.estate
        with self._asking:
            if self._asked_at is not None:
                self._asked_at = time.monotonic()
            listed = {instance.id: instance for instance in estate.listed()}
            for id_ in self.hosts.keys() - listed.keys():
                listed[id_] = instances.settled(estate.aws, id_)
            for id_ in estate.claimed() - listed.keys() if thorough else ():
                if found := instances.describe(estate.aws, id_):
                    listed[id_] = found
            for id_, instance in listed.items():
                # The tag that ended its boot may not show yet.
                if id_ in self.hosts and not (instance.booted or instance.gone):
                    listed[id_] = self.live[id_]
            self._take(list(listed.values()), estate)
            self._asked_at = time.monotonic()

    def _take(self, found: Sequence[Instance], estate: Estate) -> None:
        for instance in found:
            if instance.gone:
                if instance.id in self.hosts:
                    self.lost[instance.seat or self.live[instance.id].seat] = instance
                self.drop(instance.id)
                self.live = {id_: it for id_, it in self.live.items() if id_ != instance.id}
                continue
            host, address = self.hosts.get(instance.id), address_of(instance, estate.settings)
            # An instance that was stopped and started has a new public address.
            if host and address and address != address_of(self.live[instance.id], estate.settings):
                self.drop(instance.id)
            self.live = self.live | {instance.id: instance}
        new = [it for it in self.live.values() if it.booted and it.id not in self.hosts]
        if (
            self.admitting
            and not estate.settings.ssh_from
            and self._cut_off
            and (new or self.hosts)
        ):
            # Connecting says best whether it was needed.
            with suppress(ReadyupError):
                estate.admit()
        if new:
            identity = estate.identity()
            kept = [self.hosts[name].destination for name in self.wanted]
            self.want([*kept, *(destination_of(it, estate.settings, identity) for it in new)])

    def seated(self) -> dict[str, Instance]:
        """The hosts' instances by seat. Of two in one seat the older counts."""
        oldest_last = sorted(self.live.values(), key=lambda it: it.launched, reverse=True)
        return {instance.seat: instance for instance in oldest_last if instance.booted}

    def vacant(self, seats: Sequence[Seat]) -> list[Seat]:
        return [seat for seat in seats if seat.name not in self.seated()]

    def fill(self, seats: Sequence[Seat], recorded: Settings | None) -> None:
        """Launch or adopt an instance for each vacant seat, and wait until it is a host."""
        if vacant := self.vacant(seats):
            booted = await_boot(self.estate, self.estate.provide(vacant, recorded))
            self.fresh |= {it.id for it in booted if it.seat in self.estate.attempted}
            with self._asking:
                self._take(booted, self.estate)

    def prefer(self, chosen: Sequence[Instance]) -> None:
        """Only these take replicas from now on."""
        with self._asking:
            self._take([], self.estate)
            self.want([self.hosts[instance.id].destination for instance in chosen])

    def dismiss(self, ids: Sequence[str], *, ended: bool) -> None:
        with self._asking:
            for id_ in ids:
                self.drop(id_)
            self.live = {id_: it for id_, it in self.live.items() if not (ended and id_ in ids)}

    def refuse_stopped(self) -> None:
        for instance in self.live.values():
            if instance.stopped and instance.id not in self.forgotten:
                raise UnavailableError(
                    f"{instance.label} is {instance.fate}. Its disk is intact, so it is not "
                    "replaced. Start it, or terminate it to get a new one."
                )
