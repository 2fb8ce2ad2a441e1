"""Decides which instances to terminate after a deploy. Like the main planner, it does no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from readyup.providers.ec2.aws.instances import Instance


def surplus(
    wanted: Set[str], live: Sequence[Instance], attempted: Set[str]
) -> tuple[set[str], list[Instance]]:
    """Return the instance slots to empty, and the instances to check for data first.

    `wanted` are the revision's instance slots, and `attempted` those in which this command
    tried to launch an instance.
    """
    in_use = {it.slot_name for it in live if it.booted and it.slot_name in wanted}
    unused = [it for it in live if it.slot_name not in in_use]
    # If another command is waiting for an instance to boot, that command decides whether it stays.
    awaited = wanted - attempted
    return {*(it.slot_name for it in unused), *attempted} - in_use - awaited, unused


def may_hold_older_data(
    live: Iterable[Instance], new: Set[str], *, is_only_deploy: bool
) -> list[Instance]:
    """Return the instances to check for data after a failed first deploy.

    If no other deploy has run, the `new` instances that it launched hold only its own data.
    """
    return [it for it in live if not (is_only_deploy and it.id in new)]
