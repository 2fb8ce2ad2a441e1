"""Reads the cluster's description of a pod."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from readyup.providers.kubernetes.objects import names
from readyup.supervisor.model.replica import (
    DIGEST_LABEL,
    OUTLINE_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    Replica,
)
from readyup.supervisor.model.spec import Json

# A label cannot hold every text, so these are annotations too.
_WHOLE = (PROJECT_LABEL, SERVICE_LABEL, OUTLINE_LABEL)
# A run that is older, and has passed its startup probe, has been ready.
_AGED = 15.0
_SIZES = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "k": 10**3, "M": 10**6, "G": 10**9}


@dataclass(frozen=True)
class Ending:
    """How a run of a pod's container ended."""

    code: int
    reason: str = ""
    # The end of its log, or what the runtime said if it never started.
    message: str = field(default="", repr=False)
    at: float = 0.0


@dataclass(frozen=True)
class Pod:
    replica: Replica
    template: str = ""
    # Whether it is a Deployment's, and not a Job's.
    owned: bool = False
    # When it was made, on our monotonic clock.
    made: float = 0.0
    # As the kubelet has it.
    ready: bool = False
    # Whether this run has been ready, and since when `ready` is as it is.
    proven: bool = False
    since: float = 0.0
    terminating: bool = False
    # It will never run again: its job has ended, or it was evicted.
    over: bool = False
    # Why its container does not run, as a reason and a message.
    waiting: tuple[str, str] = ("", "")
    # The latest run that has ended, and how many have.
    ending: Ending | None = None
    exits: int = 0
    claims: tuple[str, ...] = ()
    # The Secret that holds its variables.
    secret: str = ""
    # It has no controller, which would remove it.
    stray: bool = False

    @property
    def id(self) -> str:
        return self.replica.id

    @property
    def scheduled(self) -> bool:
        return bool(self.replica.host)


def pod_of(data: Json, wall: float, now: float, known: Pod | None) -> Pod:
    """`wall` is the cluster's clock at our monotonic `now`. `known` is the pod as last seen."""
    about, spec, status = data["metadata"], data["spec"], data.get("status") or {}
    container = _main(spec["containers"]) or spec["containers"][0]
    own = _main(status.get("containerStatuses") or ()) or {}
    state, restarts = own.get("state") or {}, own.get("restartCount", 0)
    last = state.get("terminated") or (own.get("lastState") or {}).get("terminated")
    ending = last and Ending(
        last.get("exitCode", 0),
        last.get("reason", ""),
        last.get("message", ""),
        _time(last, "finishedAt"),
    )
    running, over = "running" in state, status.get("phase") in ("Succeeded", "Failed")
    owned = spec.get("restartPolicy") == "Always"
    # The phase follows only once the pod's network is torn down.
    over = over or (not owned and "terminated" in state)
    epoch = _time(state["running"] if running else last or {}, "startedAt")
    run = f"{about['uid']}/{restarts}" if running or ending else ""
    if known and known.replica.run == run:
        started = known.replica.started
    else:
        # Times come in whole seconds. Rounding up keeps a run from seeming older than it is.
        started = now - max(wall - epoch - 1, 0) * (known is None) if run else 0.0
    notes = about.get("annotations") or {}
    dead = ending if ending and not running else None
    replica = Replica(
        id=about["uid"],
        name=about["name"],
        service=names.service_of(data),
        slot=known.replica.slot if known else 0,
        digest=notes.get(DIGEST_LABEL, ""),
        state="exited" if over else "running" if running else "restarting" if dead else "created",
        run=run,
        started=started,
        epoch=epoch,
        since=max(epoch, ending.at + 1)
        if running and ending
        else epoch * bool(running and restarts),
        exit_code=dead.code if dead else None,
        oom=bool(dead and dead.reason == "OOMKilled"),
        restarts=restarts,
        grace=spec.get("terminationGracePeriodSeconds", 30),
        exposed=tuple(filter(None, [_probed_port(container)])),
        environment=_identity(container, about),
        labels=(about.get("labels") or {}) | {key: notes[key] for key in _WHOLE if key in notes},
        command=(*container.get("command", ()), *container.get("args", ())),
        memory=_bytes(container.get("resources", {}).get("limits", {}).get("memory", "0")),
        host=spec.get("nodeName", ""),
        lagging=not over,
    )
    conditions = {it["type"]: it for it in status.get("conditions") or ()}
    ready = running and conditions.get("Ready", {}).get("status") == "True"
    same = known if known and known.replica.run == run else None
    if ends := _time(about, "deletionTimestamp"):
        replica = replace(replica, container_name=replica.name_to_drain_until(now + ends - wall))
    volumes = (it.get("persistentVolumeClaim") for it in spec.get("volumes") or ())
    sources = (it.get("secretRef") for it in container.get("envFrom") or ())
    return Pod(
        replica,
        names.label_of(data, names.TEMPLATE_LABEL),
        owned,
        known.made if known else now - max(wall - _time(about, "creationTimestamp") - 1, 0),
        ready=ready,
        proven=ready
        or (same.proven if same else bool(own.get("started")) and now - started > _AGED),
        since=same.since if same and same.ready == ready else now,
        terminating="deletionTimestamp" in about,
        over=over,
        waiting=_waiting(status, state, conditions),
        ending=ending,
        exits=restarts + bool(dead),
        claims=tuple(it["claimName"] for it in volumes if it),
        secret=next((it["name"] for it in sources if it), ""),
        stray=not about.get("ownerReferences"),
    )


def as_ended(pod: Pod) -> Replica:
    """The replica as it was when its last run ended, though another may have begun."""
    if pod.ending is None:
        return pod.replica
    oom = pod.ending.reason == "OOMKilled"
    return replace(pod.replica, state="exited", exit_code=pod.ending.code, oom=oom)


def _waiting(status: Json, state: Json, conditions: Mapping[str, Json]) -> tuple[str, str]:
    scheduled = conditions.get("PodScheduled", {})
    if status.get("phase") == "Failed" and status.get("reason"):
        why = status
    elif scheduled.get("status") == "False":
        why = scheduled
    else:
        why = state.get("waiting") or {}
    return why.get("reason", ""), why.get("message", "")


def _main(containers: list[Json] | tuple[()]) -> Json | None:
    return next((it for it in containers if it["name"] == names.CONTAINER), None)


def _probed_port(container: Json) -> int:
    probe = container.get("startupProbe") or {}
    port = (probe.get("tcpSocket") or probe.get("httpGet") or {}).get("port")
    return port if isinstance(port, int) else 0


def _identity(container: Json, about: Json) -> dict[str, str]:
    """The variables that stand in the pod itself, as the kubelet fills them in."""
    found: dict[str, str] = {}
    for entry in container.get("env") or ():
        path = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
        value = about.get(path.removeprefix("metadata.")) or entry.get("value", "")
        found[entry["name"]] = str(value).replace("$(READYUP_POD)", about["uid"])
    return found


def _time(holder: Json, key: str) -> float:
    return max(datetime.fromisoformat(holder[key]).timestamp(), 0) if holder.get(key) else 0.0


def _bytes(quantity: str) -> int:
    number = quantity.rstrip("kKMGTi")
    return int(number) * _SIZES.get(quantity[len(number) :], 1) if number.isdecimal() else 0
