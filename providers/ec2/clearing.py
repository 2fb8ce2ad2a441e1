"""Decides which instances may end. A disk with data on it never goes unasked."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence

from readyup.providers.ec2.instances import Instance
from readyup.providers.ec2.roster import Ec2Roster
from readyup.providers.ec2.settings import Seat
from readyup.providers.ssh.host import Host
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.events import Teardown
from readyup.supervisor.replica import PROJECT_LABEL
from readyup.supervisor.text import listed, one_line

_ANONYMOUS = re.compile(r"[0-9a-f]{64}")


def data_on(host: Host) -> list[str]:
    """Name what would be lost with the disk, whichever project it belongs to."""
    names = [volume["Name"] for volume in host.engine.api.get("/volumes")["Volumes"] or ()]
    found = [f"the volume {one_line(n)}" for n in sorted(names) if not _ANONYMOUS.fullmatch(n)]
    writable = any(copy.kind == "volume" for copy in host.copies.present())
    return found + ["a writable mount"] * writable


def require_no_data(roster: Ec2Roster) -> None:
    held = []
    for host, found in roster.each(data_on, roster.hosts.values()).items():
        label = roster.live[host.name].label
        if not isinstance(found, list):
            raise UnavailableError(
                f"It is unknown whether {label} holds a named volume: {str(found).rstrip('.')}. "
                "Nothing was touched. To terminate it regardless, pass --volumes."
            )
        held += [f"{label} holds {listed(found)}"] * bool(found)
    if held:
        raise ConfigError(
            f"Taking {roster.project} down terminates its instances and destroys their disks, and "
            f"{'; '.join(held)}. Nothing was touched. To destroy that data, pass --volumes."
        )


def clear_all(roster: Ec2Roster, warn: Callable[[str], None]) -> Teardown:
    """After a first deploy that failed. What this command launched can hold nothing older."""
    older = [it for it in roster.live.values() if it.id not in roster.fresh]
    if held := _held(roster, older, warn):
        return _retire(
            roster, {it.seat for it in roster.live.values()} | roster.estate.attempted, held
        )
    return dismantle(roster)


def clear_surplus(
    roster: Ec2Roster, seats: Sequence[Seat], warn: Callable[[str], None]
) -> Teardown:
    """End the instances that the current revision has no seat for, and those that never booted."""
    settled = {seat.name for seat in seats} & roster.seated().keys()
    surplus = [it for it in roster.live.values() if it.seat not in settled]
    # One that somebody else is waiting for is theirs to give up.
    awaited = {seat.name for seat in seats} - roster.estate.attempted
    doomed = ({it.seat for it in surplus} | roster.estate.attempted) - settled - awaited
    return _retire(roster, doomed, _held(roster, surplus, warn))


def clear_unbooted(roster: Ec2Roster, seats: Sequence[Seat]) -> Teardown:
    """Safe without the lock, since nothing can have been put on them."""
    return _retire(roster, {seat.name for seat in roster.vacant(seats)}, set())


def dismantle(roster: Ec2Roster) -> Teardown:
    result = roster.estate.dismantle()
    roster.dismiss(list(roster.live), ended=result.complete)
    return result


def _retire(roster: Ec2Roster, seats: set[str], held: set[str]) -> Teardown:
    if not (seats := seats - held):
        return Teardown()
    result = roster.estate.retire(seats)
    ids = [it.id for it in roster.live.values() if it.seat in seats]
    roster.dismiss(ids, ended=result.complete)
    return result


def _held(roster: Ec2Roster, found: Sequence[Instance], warn: Callable[[str], None]) -> set[str]:
    """Return the seats of those that have to stay, and say why."""

    def contents(host: Host) -> list[str]:
        running = host.engine.find({PROJECT_LABEL: roster.project})
        return data_on(host) + ["containers"] * bool(running)

    hosts = [roster.hosts[it.id] for it in found if it.id in roster.hosts]
    held = {it.seat for it in found if it.booted and it.id not in roster.hosts}
    for host, things in roster.each(contents, hosts).items():
        if things:
            instance = roster.live[host.name]
            why = f"holds {listed(things)}" if isinstance(things, list) else "does not answer"
            warn(f"{instance.label} is not needed, but {why}, so it stays. Terminate it yourself.")
            held.add(instance.seat)
    return held


def joined(hosts: Teardown, cloud: Teardown, *, superseded: bool) -> Teardown:
    """If `superseded`, whatever was left on the hosts has ended with them."""
    removed = Counter(hosts.removed)
    removed.update(cloud.removed)
    left = [*([] if superseded else hosts.left), *cloud.left]
    if superseded:
        return Teardown(not left, left, dict(removed))
    return Teardown(not left, left, dict(removed), hosts.kept, hosts.restored)
