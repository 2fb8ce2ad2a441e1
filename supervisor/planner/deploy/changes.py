"""Describes what a deploy would change, and why."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal

from readyup.supervisor.model.digest import digest_inputs
from readyup.supervisor.model.proxies import LISTENERS_LABEL, parse_proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.planner.condition import SlotState, assess
from readyup.supervisor.planner.deploy.addresses import likely_clients, stale_address_remedy
from readyup.supervisor.planner.deploy.old_replicas import stop_first
from readyup.supervisor.planner.goal import Goal, slot_states
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import count, listed, one_line

# `launch` and `terminate` are about hosts. Only a backend that creates hosts uses them.
ChangeKind = Literal[
    "create", "replace", "restart", "update", "scale", "remove", "keep", "launch", "terminate"
]
_START_FIRST = "start-first"
_MAX_VALUE_LENGTH = 120
STARTED_AGAIN = "it is stopped"


@dataclass(frozen=True)
class Change:
    """What a deploy would do to one service, with the reasons."""

    service: str
    action: ChangeKind
    # The current and the desired number of replicas.
    current: int
    desired: int
    reasons: list[str] = field(default_factory=list)
    # For a replacement: start-first, or stop-first with the reason for it.
    order: str = ""


def changes(
    goal: Goal, previous: Revision | None, seen: Observation, now: float, masker: Masker
) -> list[Change]:
    """Return one `Change` for each service that is in the goal or has containers to remove."""
    seen = replace(seen, replicas=tuple(r for r in seen.replicas if not r.draining))
    slots = slot_states(goal, seen, now)
    replicas = [r for r in seen.replicas if r.id not in goal.protected]
    names = dict.fromkeys([*(it.slot.service for it in slots), *(r.service for r in replicas)])
    found = []
    for name in names:
        service_slots = [it for it in slots if it.slot.service == name]
        current = len({r.slot for r in replicas if r.service == name})
        if not service_slots:
            why = "it is scaled to 0" if name in goal.spec.services else "it is not in the file"
            why = "it is no longer needed" if parse_proxy_name(name) else why
            found.append(Change(name, "remove", current, 0, [why]))
            continue
        action, reasons = _classify(goal, service_slots, current, previous, seen, now, masker)
        order = _describe_order(goal.spec, service_slots[0].service) if action == "replace" else ""
        found.append(Change(name, action, current, len(service_slots), reasons, order))
    staying = services_left_running(found)
    return [_with_address_warning(it, goal, staying) for it in found]


def services_left_running(found: Iterable[Change]) -> set[str]:
    """Return the services whose replicas are neither replaced nor restarted."""
    return {it.service for it in found if it.action in ("keep", "update", "scale")}


def _with_address_warning(change: Change, goal: Goal, staying: Collection[str]) -> Change:
    """Warn if a service gets a new address while some of its likely clients keep running."""
    name = change.service
    is_moved = change.order == _START_FIRST or (change.order and not goal.can_reuse_addresses)
    if not is_moved or not any(it.service == name for it in goal.last_addresses):
        return change
    clients = [it for it in likely_clients(goal.spec, name) if it in staying]
    text = (
        f"warning: it gets a new address, and {listed(clients)} may have cached the old one. "
        f"{stale_address_remedy(goal, name)}"
    )
    return replace(change, reasons=[*change.reasons, text]) if clients else change


def _classify(
    goal: Goal,
    slots: list[SlotState],
    current: int,
    previous: Revision | None,
    seen: Observation,
    now: float,
    masker: Masker,
) -> tuple[ChangeKind, list[str]]:
    """Return the kind of change for one service, and the reasons. `current` counts replicas."""
    service = slots[0].service
    empty = [it for it in slots if it.replica is None and not it.condition.good]
    to_replace = [replica for it in empty for replica in seen.at(it.slot)]
    sizes = [f"replicas: {current} -> {len(slots)}"] if current not in (0, len(slots)) else []
    reasons = []
    if any(replica.digest != service.digest for replica in to_replace):
        reasons += differences(previous, goal.spec, service, masker)
    elif empty and service.name in goal.recreate:
        reasons.append(one_line(masker.mask(goal.recreate[service.name])))
    reasons += [
        f"{replica.name}: {one_line(masker.mask(_why_replaced(goal.spec, replica, seen, now)))}"
        for replica in to_replace
        if replica.digest == service.digest and replica.id not in goal.superseded
    ]
    if to_replace:
        return "replace", reasons + sizes
    placed = [f"slot {it.slot.number} goes to {goal.spec.host_of(it.slot)}" for it in empty]
    placed = placed if goal.spec.placement else []
    if empty and not current:
        return "create", [f"{count(len(slots), 'replica')} wanted, and none exists", *placed]
    if any(it.replica and goal.needs_start(it.replica, seen) for it in slots):
        is_dependent = service.name in goal.restart
        why = "a dependency with `restart: true` changes" if is_dependent else STARTED_AGAIN
        return "restart", [why, *sizes]
    in_place = changed_in_place(previous, service, masker) + [
        f"{replica.name} is left over, and is removed"
        for it in slots
        for replica in seen.at(it.slot)
        if replica != it.replica
    ]
    if sizes or empty:
        return "scale", (sizes or ["a slot is empty"]) + placed + in_place
    return "update" if in_place else "keep", in_place


def _why_replaced(spec: Revision, replica: Replica, seen: Observation, now: float) -> str:
    """Say why a replica is replaced although it has the desired configuration."""
    if not spec.wants(replica):
        host = spec.host_of(replica.place)
        return (
            "its network settings for other hosts change"
            if host == replica.host
            else f"it moves to {host}"
        )
    condition = assess(spec, replica, seen, now)
    if condition.reason or not replica.running:
        return condition.detail or condition.state
    if not replica.announced:
        return "the service's name does not resolve to it"
    return "the container whose namespace it shares is replaced"


def changed_in_place(previous: Revision | None, service: Service, masker: Masker) -> list[str]:
    """Describe the changes that take effect without a new container."""
    old = previous.services.get(service.name) if previous else None
    return (
        _describe_differences(_in_place_settings(old), _in_place_settings(service), masker)
        if old
        else []
    )


def _in_place_settings(service: Service) -> Json:
    """Return the settings that can change without a new container."""
    policy = (service.config.get("deploy") or {}).get("restart_policy")
    restart = service.config.get("restart")
    return {
        "restart": restart,
        "deploy": {"restart_policy": policy},
        "x-readyup": service.settings.to_json(),
    }


def _describe_order(spec: Revision, service: Service) -> str:
    why = stop_first(spec, service)
    return f"stop-first ({why})" if why else _START_FIRST


def differences(
    previous: Revision | None,
    spec: Revision,
    service: Service,
    masker: Masker,
    wording: Mapping[str, str] = {},
) -> list[str]:
    """Describe why a service's digest has changed. `wording` replaces the text for some keys."""
    old = previous.services.get(service.name) if previous else None
    if previous is None or old is None or old.digest == service.digest:
        return ["its containers have another configuration"]
    before, after = digest_inputs(previous, old), digest_inputs(spec, service)
    if old.is_proxied or service.is_proxied:
        before, after = _as_in_file(before, old), _as_in_file(after, service)
    found = _describe_differences(before, after, masker, wording)
    return found or ["a secret's or a config's content changed"]


def _as_in_file(inputs: Json, service: Service) -> Json:
    """Use the user's keys. A proxy turns `ports` into `expose`, and is recorded in a label."""
    labels = dict(inputs.get("labels", {}))
    listeners = labels.pop(LISTENERS_LABEL, None)
    targets = {str(port["target"]) for port in service.published_ports}
    return inputs | {
        "labels": labels or None,
        "proxy": listeners,
        "ports": service.published_ports or None,
        "expose": [it for it in inputs.get("expose", []) if it not in targets] or None,
    }


def _describe_differences(
    before: Json, after: Json, masker: Masker, wording: Mapping[str, str] = {}
) -> list[str]:
    """Describe each difference between two trees, with secrets masked."""
    masked = masker.mask_tree(before), masker.mask_tree(after)
    return [
        wording.get(path[0]) or _describe_path(path, *masked)
        for path in _changed_paths(before, after, ())
    ]


def _changed_paths(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
        for key in sorted({*(old or {}), *(new or {})}):
            yield from _changed_paths((old or {}).get(key), (new or {}).get(key), (*path, key))
    elif old != new:
        yield path


def _describe_path(path: tuple[str, ...], old: Any, new: Any) -> str:
    for key in path:
        old, new = (old or {}).get(key), (new or {}).get(key)
    # On a cluster, an image that readyup does not build has only a name, and no id.
    if path == ("image",) and old.startswith("sha256:") and new[:7] in ("", "sha256:"):
        return f"image: {old[7:19]} -> {new[7:19] or 'an image that is not pulled or built yet'}"
    texts = ["unset" if it is None else json.dumps(it, ensure_ascii=False) for it in (old, new)]
    # Long values are shown from shortly before their first difference.
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False)))
    if same > _MAX_VALUE_LENGTH - 20:
        texts = [f"…{text[same - 20 :]}" for text in texts]
    before, after = (one_line(text, _MAX_VALUE_LENGTH) for text in texts)
    return f"{one_line('.'.join(path))}: " + ("changed" if old == new else f"{before} -> {after}")


def with_warnings(
    found: list[Change], warnings: Mapping[str, list[str]], masker: Masker
) -> list[Change]:
    """Add each service's warnings to its reasons."""
    texts = {
        name: [f"warning: {masker.mask(text)}" for text in it] for name, it in warnings.items()
    }
    return [replace(it, reasons=it.reasons + texts.get(it.service, [])) for it in found]
