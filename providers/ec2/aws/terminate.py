"""Terminates instances and deletes their security groups, and waits for EC2 to confirm it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from readyup.providers.ec2.aws import instances, security_group, tags
from readyup.providers.ec2.aws.client import Aws, AwsError, change_if_known
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.parameter_store import LaunchRecord
from readyup.supervisor.events import Teardown
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)


class Termination:
    """One attempt to terminate some instances, and then to delete some security groups.

    It continues through interrupts and transient errors. `list_instances` returns the instances to
    terminate, as far as EC2 lists them. `launches`, by client token, are the launches that may have
    created an instance which EC2 does not list yet.
    """

    def __init__(
        self,
        aws: Aws,
        list_instances: Callable[[], Sequence[Instance]],
        launches: Mapping[str, LaunchRecord],
        groups: Collection[str] = (),
    ) -> None:
        self._aws, self._list_instances = aws, list_instances
        # What remains to be deleted, by id, each with the reason why it is still there.
        self._groups = dict.fromkeys(groups, "it is in use")
        self._instances = {
            launch.instance_id: "" for launch in launches.values() if launch.instance_id
        }
        self._recent = {launch.instance_id for launch in launches.values() if launch.recent}
        # Launches with an unknown outcome. They need no wait if a group is deleted too, since that
        # succeeds only when no instance is in the group, and none can be launched into it
        # afterwards.
        self._unconfirmed_launches = {
            token: launch
            for token, launch in launches.items()
            if not (launch.instance_id or groups)
        }
        self._requested: set[str] = set()
        self._terminated: set[str] = set()
        self._refused: set[str] = set()
        self._removed: Counter[str] = Counter()

    def run(self, timeout: float, report: Callable[[str], None]) -> Teardown:
        """Poll until everything is gone, a permanent error stops progress, or time runs out."""
        began = time.monotonic()
        while True:
            try:
                self._poll()
                left = self._describe_remaining()
                stuck = bool(self._refused) and self._instances.keys() <= self._refused
            except AwsError as error:
                log.debug("could not check the teardown: %s", error)
                left = [
                    *self._describe_remaining(),
                    f"possibly more, which could not be checked ({error})",
                ]
                stuck = not error.transient
            waited = time.monotonic() - began
            if not left or stuck or waited > timeout:
                return Teardown(not left, left, dict(self._removed))
            report(f"waiting for {left[0]}")
            time.sleep(min(0.2 + waited / 10, 3))

    def _describe_remaining(self) -> list[str]:
        left = [
            f"instance {id_} ({reason or 'termination not confirmed'})"
            for id_, reason in self._instances.items()
        ]
        left += [f"security group {group} ({reason})" for group, reason in self._groups.items()]
        if any(launch.recent for launch in self._unconfirmed_launches.values()):
            left.append("a launch request that got no response (its instance may still appear)")
        return left

    def _poll(self) -> None:
        listed = {instance.id: instance for instance in self._list_instances()}
        for instance in listed.values():
            self._unconfirmed_launches.pop(instance.tags.get(tags.TOKEN, ""), None)
            if instance.state != "terminated" and instance.id not in self._terminated:
                self._instances.setdefault(instance.id, "")
        for id_ in sorted(self._instances.keys() - self._refused):
            self._check_instance(id_, listed.get(id_) or instances.describe(self._aws, id_))
        if not self._instances:
            for group in list(self._groups):
                self._delete_group(group)

    def _check_instance(self, id_: str, seen: Instance | None) -> None:
        if seen is None or seen.state != "terminated":
            if id_ not in self._requested and not self._request_termination(id_):
                return
            # An unlisted instance counts as gone only if it is not recent, and neither
            # DescribeInstances nor TerminateInstances knows it.
            if seen or id_ in self._requested or id_ in self._recent:
                self._instances[id_] = (
                    "it is not terminated yet" if seen else "EC2 does not list it yet"
                )
                return
        del self._instances[id_]
        self._terminated.add(id_)
        self._removed["instance"] += 1 if id_ in self._requested else 0

    def _request_termination(self, id_: str) -> bool:
        """Request termination, and return False if EC2 refuses permanently.

        A refusal is not raised, so that the other instances are still terminated.
        """
        try:
            if instances.terminate(self._aws, id_):
                self._requested.add(id_)
        except AwsError as error:
            if error.transient:
                raise
            self._refused.add(id_)
            self._instances[id_] = str(error)
        return id_ not in self._refused

    def _delete_group(self, group: str) -> None:
        delete = partial(self._aws.call, self._aws.ec2.delete_security_group, GroupId=group)
        exists = partial(security_group.exists, self._aws, group)
        try:
            if change_if_known(delete, security_group.NOT_FOUND, exists):
                self._removed["security group"] += 1
        except AwsError as error:
            if error.code != "DependencyViolation":
                raise
            # A network interface remains for a while after its instance is terminated.
            self._groups[group] = "DependencyViolation: something uses it or refers to it"
        else:
            del self._groups[group]
