"""Terminates the instances that `planner.py` picks, or all of them, after checking for data.

An instance whose disk holds data is kept, unless the user has asked to delete the data.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from readyup.providers.docker.translate.request import KIT_LABEL
from readyup.providers.ec2 import planner
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.host_set import Ec2HostSet
from readyup.providers.ec2.settings import InstanceSlot
from readyup.providers.ssh.hosts.host import Host
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError, UnavailableError
from readyup.supervisor.events import Teardown
from readyup.supervisor.model.daemon import DAEMON_LABEL
from readyup.supervisor.model.domains import SHARED_LABEL
from readyup.supervisor.model.mount_paths import copy_name_on_host
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.util.text import listed, one_line

# Bind mounts of these paths hold no persistent data.
_NO_DATA = re.compile(r"/(dev|proc|sys|run|var/run|tmp)(/|$)")


def data_on(host: Host) -> list[str]:
    """Describe the data of any project that would be lost with the host's disk."""
    api = host.engine.api
    # The certificates in the shared proxy's volume are on the operator's machine too.
    replaceable = {KIT_LABEL, SHARED_LABEL}
    listing = api.get("/volumes")["Volumes"] or ()
    volumes = (it for it in listing if replaceable.isdisjoint(it["Labels"] or ()))
    found = [f"the volume {one_line(name)}" for name in sorted(it["Name"] for it in volumes)]
    if any(copy.kind == "volume" for copy in host.copies.present()):
        found.append("a writable mount")
    # An installed daemon mounts only the engine's socket and readyup's own folder.
    containers = api.get("/containers/json", all=True)
    others = (it for it in containers if DAEMON_LABEL not in (it.get("Labels") or ()))
    mounts = (mount for it in others for mount in it["Mounts"] or ())
    folders = {it["Source"] for it in mounts if it["Type"] == "bind" and it["RW"]}
    own = (it for it in sorted(folders) if not (_NO_DATA.match(it) or copy_name_on_host(it)))
    return found + [f"the writable folder {one_line(it)}" for it in own]


def require_no_data(host_set: Ec2HostSet) -> None:
    held = []
    for host, found in host_set.each(data_on, host_set.hosts.values()).items():
        label = host_set.live[host.name].label
        if not isinstance(found, list):
            raise UnavailableError(
                f"Cannot check whether {label} holds data: {str(found).rstrip('.')}. "
                f"{NOTHING_TOUCHED} To terminate it anyway, pass --volumes."
            )
        if found:
            held.append(f"{label} holds {listed(found)}")
    if held:
        raise ConfigError(
            f"Taking {host_set.project} down terminates its instances and destroys their disks, "
            f"and {'; '.join(held)}. {NOTHING_TOUCHED} To destroy that data, pass --volumes."
        )


def terminate_after_failed_deploy(
    host_set: Ec2HostSet, warn: Callable[[str], None], *, is_only_deploy: bool
) -> Teardown:
    """Terminate the instances after a failed first deploy, except those that hold older data.

    With `is_only_deploy`, the instances that it launched hold only its own data and are not
    checked.
    """
    older = planner.may_hold_older_data(
        host_set.live.values(), host_set.newly_booted, is_only_deploy=is_only_deploy
    )
    if held := _slots_to_keep(host_set, older, warn):
        return _terminate_slots(
            host_set,
            {it.slot_name for it in host_set.live.values()} | host_set.resources.requested_slots,
            held,
        )
    return delete_all(host_set)


def terminate_surplus(
    host_set: Ec2HostSet, slots: Sequence[InstanceSlot], warn: Callable[[str], None]
) -> Teardown:
    """Terminate the instances that the current revision does not need, or that never booted."""
    live, attempted = list(host_set.live.values()), host_set.resources.requested_slots
    unneeded, surplus = planner.surplus({it.name for it in slots}, live, attempted)
    return _terminate_slots(host_set, unneeded, _slots_to_keep(host_set, surplus, warn))


def terminate_unbooted(host_set: Ec2HostSet, slots: Sequence[InstanceSlot]) -> Teardown:
    """Terminate the instances that never booted. They hold nothing, so no lock is needed."""
    return _terminate_slots(host_set, {slot.name for slot in host_set.empty_slots(slots)}, set())


def delete_all(host_set: Ec2HostSet) -> Teardown:
    result = host_set.resources.delete_all()
    host_set.remove_hosts(list(host_set.live), terminated=result.complete)
    return result


def _terminate_slots(host_set: Ec2HostSet, slots: set[str], held: set[str]) -> Teardown:
    if not (slots := slots - held):
        return Teardown()
    result = host_set.resources.terminate_slots(slots)
    ids = [it.id for it in host_set.live.values() if it.slot_name in slots]
    host_set.remove_hosts(ids, terminated=result.complete)
    return result


def _slots_to_keep(
    host_set: Ec2HostSet, found: Sequence[Instance], warn: Callable[[str], None]
) -> set[str]:
    """Return the instance slots that must be kept because they may hold data, and warn of them."""

    def contents(host: Host) -> list[str]:
        running = host.engine.find({PROJECT_LABEL: host_set.project})
        return [*data_on(host), "containers"] if running else data_on(host)

    hosts = [host_set.hosts[it.id] for it in found if it.id in host_set.hosts]
    held = {it.slot_name for it in found if it.booted and it.id not in host_set.hosts}
    for host, contents_found in host_set.each(contents, hosts).items():
        if contents_found:
            instance = host_set.live[host.name]
            why = (
                f"holds {listed(contents_found)}"
                if isinstance(contents_found, list)
                else "does not respond"
            )
            warn(
                f"{instance.label} is not needed, but {why}, so it keeps running. Terminate it in "
                "the EC2 console once you no longer need its data."
            )
            held.add(instance.slot_name)
    return held


def merge_teardowns(on_hosts: Teardown, in_aws: Teardown, *, all_terminated: bool) -> Teardown:
    """Merge the teardown on the hosts with that of the AWS resources.

    With `all_terminated`, whatever was left on the hosts is gone with the instances.
    """
    removed = Counter(on_hosts.removed)
    removed.update(in_aws.removed)
    left = [*([] if all_terminated else on_hosts.left), *in_aws.left]
    if all_terminated:
        return Teardown(not left, left, dict(removed), removed_volumes=on_hosts.removed_volumes)
    return replace(on_hosts, complete=not left, left=left, removed=dict(removed))
