"""Ends instances and removes what was made for them, until EC2 confirms it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from readyup.providers.ec2.aws import instances, tags
from readyup.providers.ec2.aws import security_group as firewall
from readyup.providers.ec2.aws.client import Aws, AwsError
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.parameter_store import Claim
from readyup.supervisor.events import Teardown


class Demolition:
    """Runs through interrupts and passing errors.

    `look` lists the doomed instances that EC2 shows. `claims`, by client token, are the launches
    that may have left one that it does not show yet.
    """

    def __init__(
        self,
        aws: Aws,
        look: Callable[[], Sequence[Instance]],
        claims: Mapping[str, Claim],
        groups: Collection[str] = (),
    ) -> None:
        self._aws, self._look = aws, look
        self._groups = dict.fromkeys(groups, "it is in use")
        self._standing = {claim.instance: "" for claim in claims.values() if claim.instance}
        self._recent = {claim.instance for claim in claims.values() if claim.recent}
        # A group can be deleted only when no instance is in it, and then none can be launched.
        self._doubts = {t: c for t, c in claims.items() if not (c.instance or groups)}
        self._asked: set[str] = set()
        self._ended: set[str] = set()
        self._refused: set[str] = set()
        self._removed: Counter[str] = Counter()

    def run(self, patience: float, tell: Callable[[str], None]) -> Teardown:
        began = time.monotonic()
        while True:
            try:
                self._round()
                left = self._left()
                hopeless = bool(self._refused) and self._standing.keys() <= self._refused
            except AwsError as error:
                left = [*self._left(), f"the rest is unknown ({error})"]
                hopeless = not error.passing
            waited = time.monotonic() - began
            if not left or hopeless or waited > patience:
                return Teardown(not left, left, dict(self._removed))
            tell(f"waiting for {left[0]}")
            time.sleep(min(0.2 + waited / 10, 3))

    def _left(self) -> list[str]:
        doubtful = any(claim.recent for claim in self._doubts.values())
        return [
            *(
                f"instance {id_} ({how or 'not seen to end'})"
                for id_, how in self._standing.items()
            ),
            *(f"security group {group} ({how})" for group, how in self._groups.items()),
            *["a launch that got no answer (its instance may yet appear)"] * doubtful,
        ]

    def _round(self) -> None:
        listed = {instance.id: instance for instance in self._look()}
        for instance in listed.values():
            self._doubts.pop(instance.tags.get(tags.TOKEN, ""), None)
            if instance.state != "terminated" and instance.id not in self._ended:
                self._standing.setdefault(instance.id, "")
        for id_ in sorted(self._standing.keys() - self._refused):
            self._advance(id_, listed.get(id_) or instances.describe(self._aws, id_))
        if not self._standing:
            for group in list(self._groups):
                self._delete(group)

    def _advance(self, id_: str, seen: Instance | None) -> None:
        if seen is None or seen.state != "terminated":
            if id_ not in self._asked and not self._ask(id_):
                return
            # Only one that is old, and that neither call knows, can be taken to be gone.
            if seen or id_ in self._asked or id_ in self._recent:
                self._standing[id_] = "it has not ended yet" if seen else "EC2 does not list it yet"
                return
        del self._standing[id_]
        self._ended.add(id_)
        self._removed["instance"] += id_ in self._asked

    def _ask(self, id_: str) -> bool:
        """Return False if EC2 refuses for good. The others are to end nevertheless."""
        try:
            if instances.terminate(self._aws, id_):
                self._asked.add(id_)
        except AwsError as error:
            if error.passing:
                raise
            self._refused.add(id_)
            self._standing[id_] = str(error)
        return id_ not in self._refused

    def _delete(self, group: str) -> None:
        try:
            self._aws.call(self._aws.ec2.delete_security_group, GroupId=group)
        except AwsError as error:
            if error.code == "DependencyViolation":
                # An instance's network interface outlasts it for a while.
                self._groups[group] = "DependencyViolation: something uses it or refers to it"
                return
            if error.code != firewall.NOT_FOUND:
                raise
        else:
            self._removed["security group"] += 1
        del self._groups[group]
