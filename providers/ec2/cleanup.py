"""Decides which instances may end. A disk with data on it never goes unasked."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from readyup.providers.docker.translate.request import KIT_LABEL
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.host_set import Ec2Roster
from readyup.providers.ec2.settings import Seat
from readyup.providers.ssh.hosts.host import Host
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.events import Teardown
from readyup.supervisor.model.mount_paths import copy_in
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.util.text import listed, one_line

# A container that mounts one of these keeps nothing on the disk by that.
_NO_DATA = re.compile(r"/(dev|proc|sys|run|var/run|tmp)(/|$)")


def data_on(host: Host) -> list[str]:
    """Name what would be lost with the disk, whichever project it belongs to."""
    api = host.engine.api
    volumes = (
        it for it in api.get("/volumes")["Volumes"] or () if KIT_LABEL not in (it["Labels"] or ())
    )
    found = [f"the volume {one_line(name)}" for name in sorted(it["Name"] for it in volumes)]
    if any(copy.kind == "volume" for copy in host.copies.present()):
        found.append("a writable mount")
    mounts = (mount for it in api.get("/containers/json", all=True) for mount in it["Mounts"] or ())
    folders = {it["Source"] for it in mounts if it["Type"] == "bind" and it["RW"]}
    own = (it for it in sorted(folders) if not (_NO_DATA.match(it) or copy_in(it)))
    return found + [f"the writable folder {one_line(it)}" for it in own]


def require_no_data(roster: Ec2Roster) -> None:
    held = []
    for host, found in roster.each(data_on, roster.hosts.values()).items():
        label = roster.live[host.name].label
        if not isinstance(found, list):
            raise UnavailableError(
                f"It is unknown whether {label} holds a volume: {str(found).rstrip('.')}. "
                "Nothing was touched. To terminate it regardless, pass --volumes."
            )
        held += [f"{label} holds {listed(found)}"] * bool(found)
    if held:
        raise ConfigError(
            f"Taking {roster.project} down terminates its instances and destroys their disks, and "
            f"{'; '.join(held)}. Nothing was touched. To destroy that data, pass --volumes."
        )


def clear_all(roster: Ec2Roster, warn: Callable[[str], None], *, alone: bool) -> Teardown:
    """After a first deploy that failed.

    If it was `alone` on the instances that it launched, those can hold no data but its own.
    """
    older = [it for it in roster.live.values() if not (alone and it.id in roster.fresh)]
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
        return Teardown(not left, left, dict(removed), removed_volumes=hosts.removed_volumes)
    return replace(hosts, complete=not left, left=left, removed=dict(removed))
