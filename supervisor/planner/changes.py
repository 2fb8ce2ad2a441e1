"""Says what a deploy would change, and why, in words."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import essence
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.planner.condition import Position, assess
from readyup.supervisor.planner.goal import Goal, survey
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import stop_first
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import count, one_line

# A site that has hosts to make adds `launch` and `terminate`, which are about those.
Kind = Literal[
    "create", "replace", "restart", "update", "scale", "remove", "keep", "launch", "terminate"
]


@dataclass(frozen=True)
class Change:
    service: str
    action: Kind
    # Replicas now, and wanted.
    current: int
    desired: int
    reasons: list[str] = field(default_factory=list)
    # For a replacement: start-first, or stop-first with the reason for it.
    order: str = ""


def changes(
    goal: Goal, previous: Spec | None, seen: Observation, now: float, masker: Masker
) -> list[Change]:
    seen = replace(seen, replicas=tuple(r for r in seen.replicas if not r.draining))
    positions = survey(goal, seen, now)
    replicas = [r for r in seen.replicas if r.id not in goal.protected]
    names = dict.fromkeys([*(p.slot.service for p in positions), *(r.service for r in replicas)])
    found = []
    for name in names:
        own = [p for p in positions if p.slot.service == name]
        current = len({r.slot for r in replicas if r.service == name})
        if not own:
            why = "it is scaled to 0" if name in goal.spec.services else "it is not in the file"
            found.append(Change(name, "remove", current, 0, [why]))
            continue
        action, reasons = _decide(goal, own, current, previous, seen, now, masker)
        order = _order(goal.spec, own[0].service) if action == "replace" else ""
        found.append(Change(name, action, current, len(own), reasons, order))
    return found


def _decide(
    goal: Goal,
    own: list[Position],
    current: int,
    previous: Spec | None,
    seen: Observation,
    now: float,
    masker: Masker,
) -> tuple[Kind, list[str]]:
    service = own[0].service
    empty = [p for p in own if p.replica is None and not p.condition.good]
    displaced = [replica for p in empty for replica in seen.at(p.slot)]
    sizes = [f"replicas: {current} -> {len(own)}"] if current not in (0, len(own)) else []
    reasons = []
    if any(replica.digest != service.digest for replica in displaced):
        reasons += differences(previous, goal.spec, service, masker)
    reasons += [
        f"{replica.name}: {one_line(masker.mask(_why_unfit(goal.spec, replica, seen, now)))}"
        for replica in displaced
        if replica.digest == service.digest
    ]
    if displaced:
        return "replace", reasons + sizes
    placed = [f"slot {p.slot.number} goes to {goal.spec.host_of(p.slot)}" for p in empty]
    placed = placed if goal.spec.placement else []
    if empty and not current:
        return "create", [f"{count(len(own), 'replica')} wanted, and none exists", *placed]
    if any(p.replica and goal.owes_start(p.replica, seen) for p in own):
        tied = service.name in goal.restart
        why = "a dependency with `restart: true` changes" if tied else "it is stopped"
        return "restart", [why, *sizes]
    in_place = changed_in_place(previous, service, masker) + [
        f"{replica.name} is left over, and is removed"
        for p in own
        for replica in seen.at(p.slot)
        if replica != p.replica
    ]
    if sizes or empty:
        return "scale", (sizes or ["a slot is empty"]) + placed + in_place
    return "update" if in_place else "keep", in_place


def _why_unfit(spec: Spec, replica: Replica, seen: Observation, now: float) -> str:
    """Why a replica is replaced though it has the wanted configuration."""
    if not spec.wants(replica):
        host = spec.host_of(replica.place)
        return (
            "its wiring to other hosts changes" if host == replica.host else f"it moves to {host}"
        )
    condition = assess(spec, replica, seen, now)
    if condition.reason or not replica.running:
        return condition.detail or condition.state
    if not replica.announced:
        return "the service's name does not lead to it"
    return "the container whose namespace it shares is replaced"


def changed_in_place(previous: Spec | None, service: Service, masker: Masker) -> list[str]:
    """Describe the changes that take effect with no new container."""
    old = previous.services.get(service.name) if previous else None
    return _compared(_steering(old), _steering(service), masker) if old else []


def _steering(service: Service) -> Json:
    policy = (service.config.get("deploy") or {}).get("restart_policy")
    restart = service.config.get("restart")
    return {"restart": restart, "deploy": {"restart_policy": policy}, "x-readyup": service.settings}


def _order(spec: Spec, service: Service) -> str:
    why = stop_first(spec, service)
    return f"stop-first ({why})" if why else "start-first"


def differences(previous: Spec | None, spec: Spec, service: Service, masker: Masker) -> list[str]:
    old = previous.services.get(service.name) if previous else None
    if previous is None or old is None or old.digest == service.digest:
        return ["its containers have another configuration"]
    found = _compared(essence(previous, old), essence(spec, service), masker)
    return found or ["a secret's or a config's content changed"]


def _compared(before: Json, after: Json, masker: Masker) -> list[str]:
    shown = masker.mask_tree(before), masker.mask_tree(after)
    return [_describe(path, *shown) for path in _changed(before, after, ())]


def _changed(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
        for key in sorted({*(old or {}), *(new or {})}):
            yield from _changed((old or {}).get(key), (new or {}).get(key), (*path, key))
    elif old != new:
        yield path


def _describe(path: tuple[str, ...], old: Any, new: Any) -> str:
    for key in path:
        old, new = (old or {}).get(key), (new or {}).get(key)
    # On a cluster, an image that readyup does not build is known by its name alone.
    if path == ("image",) and old.startswith("sha256:") and new[:7] in ("", "sha256:"):
        return f"image: {old[7:19]} -> {new[7:19] or 'one that is not here yet'}"
    before, after = (
        "unset" if value is None else one_line(json.dumps(value, ensure_ascii=False), 120)
        for value in (old, new)
    )
    return f"{one_line('.'.join(path))}: " + ("changed" if old == new else f"{before} -> {after}")
