"""Converts an intent to and from JSON, by the rules in `codec.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from readyup.supervisor.model.intent import (
    ComposeContainer,
    DownIntent,
    FinishIntent,
    Intent,
    KeptIntent,
    PlannedResource,
    RolloutIntent,
    ServingReplica,
    StopIntent,
    Workload,
    WorkloadSnapshot,
)
from readyup.supervisor.model.replica import RestartPolicy
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.file_format import (
    NewerFormatError,
    with_unknown_fields,
)

# The prefix of the phase of an intent that records Compose's containers. A release that would not
# give them back does not know the phase, and so refuses the ledger.
_ADOPT_PHASE = "adopt-"


# The prefix of the phase of an intent that describes workloads. A release that would misread such
# an intent does not know its phase, and so refuses the ledger.
WORKLOAD_PHASE = "workload-"


def decode_intent(data: Json) -> Intent:
    match data["phase"].removeprefix(_ADOPT_PHASE).removeprefix(WORKLOAD_PHASE):
        case "rollout":
            return _decode_rollout(data)
        case "kept":
            return KeptIntent(_decode_rollout(data), data.get("watch", False))
        case "finish":
            policies = {id_: RestartPolicy(*policy) for id_, policy in data["policies"].items()}
            untouched, compose = data.get("untouched", []), _decode_compose(data)
            return FinishIntent(data["revision"], data["keep"], policies, untouched, compose)
        case "down":
            return DownIntent()
        case "stop":
            return StopIntent(data["services"], data["grace"])
    raise NewerFormatError(f"an unfinished operation of the unknown kind {data['phase']!r}")


def encode_intent(intent: Intent, stored: Json) -> Json:
    match intent:
        case RolloutIntent():
            fields = _encode_rollout(intent, stored)
        case KeptIntent():
            fields = _encode_rollout(intent.rollout, stored)
            if intent.is_from_watch:
                fields["watch"] = True
        case FinishIntent():
            policies = {id_: list(policy) for id_, policy in intent.policies.items()}
            fields = {"revision": intent.revision, "keep": intent.keep, "policies": policies}
            fields |= _encode_compose(intent.compose)
            if intent.untouched:
                fields["untouched"] = intent.untouched
        case DownIntent():
            fields = {}
        case StopIntent():
            fields = {"services": intent.services, "grace": intent.grace}
        case _:
            assert_never(intent)
    has_workloads = "workloads" in fields or "untouched" in fields
    phase = WORKLOAD_PHASE + intent.phase if has_workloads else intent.phase
    phase = _ADOPT_PHASE + phase if "compose" in fields else phase
    same = stored.get("phase") == phase and stored.get("revision") == fields.get("revision")
    return {**(stored if same else {}), "phase": phase, **fields}


def _decode_rollout(data: Json) -> RolloutIntent:
    # Format 1 has no deploy ids, and lists planned resources without their host.
    return RolloutIntent(
        revision=data["revision"],
        deploys=data.get("deploys", [""]),
        serving=[_decode_serving(it) for it in data["serving"]],
        containers=data["containers"],
        resources=data["resources"],
        planned_resources=[
            PlannedResource("", it)
            if isinstance(it, str)
            else PlannedResource(it["host"], it["name"])
            for it in data["makes"]
        ],
        untouched=data["keep"],
        snapshot=_decode_snapshot(data) if "workloads" in data else None,
        compose=_decode_compose(data),
    )


def _encode_rollout(intent: RolloutIntent, stored: Json) -> Json:
    return {
        "revision": intent.revision,
        "deploys": intent.deploys,
        "serving": with_unknown_fields(
            stored.get("serving", ()), map(_encode_serving, intent.serving), "id"
        ),
        "containers": intent.containers,
        "resources": intent.resources,
        "makes": [{"host": it.host, "name": it.name} for it in intent.planned_resources],
        "keep": intent.untouched,
        **(_encode_snapshot(intent.snapshot, stored) if intent.snapshot else {}),
        **_encode_compose(intent.compose),
    }


def _decode_snapshot(data: Json) -> WorkloadSnapshot:
    workloads = [
        Workload(it["key"], it["service"], it["replicas"], it["was_ready"], it["is_changed"])
        for it in data["workloads"]
    ]
    return WorkloadSnapshot(workloads, data["templates"])


def _encode_snapshot(snapshot: WorkloadSnapshot, stored: Json) -> Json:
    workloads = (
        {
            "key": it.key,
            "service": it.service,
            "replicas": it.replicas,
            "was_ready": it.was_ready,
            "is_changed": it.is_changed,
        }
        for it in snapshot.workloads
    )
    return {
        "workloads": with_unknown_fields(stored.get("workloads", ()), workloads, "key"),
        "templates": snapshot.templates,
    }


def _decode_serving(data: Json) -> ServingReplica:
    return ServingReplica(
        id=data["id"],
        service=data["service"],
        slot=data["slot"],
        container_name=data["container_name"],
        policy=RestartPolicy(*data["policy"]),
        was_healthy=data["awaited"],
        to_be_stopped=data["leaving"],
        addresses=data.get("addresses", {}),
    )


def _encode_serving(serving: ServingReplica) -> Json:
    return {
        "id": serving.id,
        "service": serving.service,
        "slot": serving.slot,
        "container_name": serving.container_name,
        "policy": list(serving.policy),
        "awaited": serving.was_healthy,
        "leaving": serving.to_be_stopped,
        **({"addresses": dict(serving.addresses)} if serving.addresses else {}),
    }


def _decode_compose(intent: Json) -> list[ComposeContainer]:
    return [
        ComposeContainer(
            id=it["id"],
            host=it["host"],
            name=it["name"],
            service=it["service"],
            policy=RestartPolicy(*it["policy"]),
            was_running=it["running"],
            was_healthy=it["healthy"],
            level=it["level"],
            is_built=it["built"],
        )
        for it in intent.get("compose", [])
    ]


def _encode_compose(records: Sequence[ComposeContainer]) -> Json:
    """Return the fields to add to the intent."""
    encoded = [
        {
            "id": it.id,
            "host": it.host,
            "name": it.name,
            "service": it.service,
            "policy": list(it.policy),
            "running": it.was_running,
            "healthy": it.was_healthy,
            "level": it.level,
            "built": it.is_built,
        }
        for it in records
    ]
    return {"compose": encoded} if encoded else {}
