"""The stored form of the ledger's records.

Every key is written out here, so a name in the code can change while the stored one does not.
Reading takes every released format, and ignores fields that it does not know. Writing gives the
newest format, and keeps those fields.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import assert_never

from readyup.supervisor.events import Failure
from readyup.supervisor.model.intent import (
    DownIntent,
    FinishIntent,
    Intent,
    KeptIntent,
    Planned,
    RolloutIntent,
    Serving,
)
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.records import Entry, Report, State
from readyup.supervisor.model.replica import Policy
from readyup.supervisor.model.spec import Image, Json, Service, Slot, Spec
from readyup.supervisor.planner.data_warnings import Use

FORMAT = 2


class NewerFormatError(Exception):
    """A later release wrote the file, in a way that this one cannot follow. The text says how."""


def pack(data: Json) -> bytes:
    return json.dumps({"format": FORMAT, "checksum": checksum(data), "data": data}).encode()


def unpack(raw: bytes) -> Json:
    """Return a file's data. Damage is a `ValueError`, `LookupError` or `TypeError`."""
    document = json.loads(raw)
    if document["format"] > FORMAT:
        raise NewerFormatError(
            f"ledger format {document['format']}, newer than this readyup's {FORMAT}"
        )
    data: Json = document["data"]
    if document["checksum"] != checksum(data):
        raise ValueError("its checksum does not match")
    return data


def checksum(data: Json) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def decode_state(data: Json) -> State:
    return State(
        counter=data["counter"],
        current=data["current"],
        history=[_decode_entry(entry) for entry in data["history"]],
        intent=_decode_intent(data["intent"]) if data["intent"] else None,
        password=data["password"],
        proven=data["proven"],
        completed=data["completed"],
        # Format 1 has none of these.
        owner=_decode_owner(data["owner"]) if data.get("owner") else None,
        mounts=[_decode_use(it) for it in data.get("mounts", [])],
        external=data.get("external", []),
        deploy=data.get("deploy", ""),
        deploys=data.get("deploys", []),
        adopted=data.get("adopted", []),
        stored=data,
    )


def encode_state(state: State) -> Json:
    stored = state.stored
    history = _merged(stored.get("history", ()), map(_encode_entry, state.history), "revision")
    owner = state.owner and {**(stored.get("owner") or {}), **_encode_owner(state.owner)}
    return {
        **stored,
        "counter": state.counter,
        "current": state.current,
        "history": history,
        "intent": state.intent and _encode_intent(state.intent, stored.get("intent") or {}),
        "password": state.password,
        "proven": state.proven,
        "completed": state.completed,
        "owner": owner,
        "mounts": [_encode_use(it) for it in state.mounts],
        "external": state.external,
        "deploy": state.deploy,
        "deploys": state.deploys,
        "adopted": state.adopted,
    }


def _merged(stored: Iterable[Json], items: Iterable[Json], key: str) -> list[Json]:
    """Give each item the other fields of the stored one that has the same `key`."""
    before = {item[key]: item for item in stored}
    return [{**before.get(item[key], {}), **item} for item in items]


def _decode_entry(data: Json) -> Entry:
    return Entry(
        revision=data["revision"],
        time=data["time"],
        command=data["command"],
        outcome=data["outcome"],
        by=data["by"],
        changed=data["changed"],
        cause=data["cause"],
    )


def _encode_entry(entry: Entry) -> Json:
    return {
        "revision": entry.revision,
        "time": entry.time,
        "command": entry.command,
        "outcome": entry.outcome,
        "by": entry.by,
        "changed": entry.changed,
        "cause": entry.cause,
    }


def _decode_owner(data: Json) -> Owner:
    return Owner(
        target=data["target"],
        folder=data["folder"],
        files=tuple(data["files"]),
        services=tuple(data["services"]),
    )


def _encode_owner(owner: Owner) -> Json:
    return {
        "target": owner.target,
        "folder": owner.folder,
        "files": list(owner.files),
        "services": list(owner.services),
    }


def _decode_use(data: Json) -> Use:
    return Use(
        slot=Slot(data["service"], data["slot"]),
        host=data["host"],
        target=data["target"],
        source=data["source"],
        subpath=data["subpath"],
    )


def _encode_use(use: Use) -> Json:
    return {
        "service": use.slot.service,
        "slot": use.slot.number,
        "host": use.host,
        "target": use.target,
        "source": use.source,
        "subpath": use.subpath,
    }


def _decode_intent(data: Json) -> Intent:
    match data["phase"]:
        case "rollout":
            return _decode_rollout(data)
        case "kept":
            return KeptIntent(_decode_rollout(data))
        case "finish":
            policies = {id_: Policy(*policy) for id_, policy in data["policies"].items()}
            return FinishIntent(revision=data["revision"], keep=data["keep"], policies=policies)
        case "down":
            return DownIntent()
    raise NewerFormatError(f"work under way of the unknown kind {data['phase']!r}")


def _encode_intent(intent: Intent, stored: Json) -> Json:
    match intent:
        case RolloutIntent():
            fields = _encode_rollout(intent, stored)
        case KeptIntent():
            fields = _encode_rollout(intent.rollout, stored)
        case FinishIntent():
            policies = {id_: list(policy) for id_, policy in intent.policies.items()}
            fields = {"revision": intent.revision, "keep": intent.keep, "policies": policies}
        case DownIntent():
            fields = {}
        case _:
            assert_never(intent)
    same = stored.get("phase") == intent.phase and stored.get("revision") == fields.get("revision")
    return {**(stored if same else {}), "phase": intent.phase, **fields}


def _decode_rollout(data: Json) -> RolloutIntent:
    # Format 1 has no ids of deploys, and names what is to be made without its host.
    return RolloutIntent(
        revision=data["revision"],
        deploys=data.get("deploys", [""]),
        serving=[_decode_serving(it) for it in data["serving"]],
        containers=data["containers"],
        resources=data["resources"],
        makes=[
            Planned("", it) if isinstance(it, str) else Planned(it["host"], it["name"])
            for it in data["makes"]
        ],
        keep=data["keep"],
    )


def _encode_rollout(intent: RolloutIntent, stored: Json) -> Json:
    return {
        "revision": intent.revision,
        "deploys": intent.deploys,
        "serving": _merged(stored.get("serving", ()), map(_encode_serving, intent.serving), "id"),
        "containers": intent.containers,
        "resources": intent.resources,
        "makes": [{"host": it.host, "name": it.name} for it in intent.makes],
        "keep": intent.keep,
    }


def _decode_serving(data: Json) -> Serving:
    return Serving(
        id=data["id"],
        service=data["service"],
        slot=data["slot"],
        container_name=data["container_name"],
        policy=Policy(*data["policy"]),
        awaited=data["awaited"],
        leaving=data["leaving"],
    )


def _encode_serving(serving: Serving) -> Json:
    return {
        "id": serving.id,
        "service": serving.service,
        "slot": serving.slot,
        "container_name": serving.container_name,
        "policy": list(serving.policy),
        "awaited": serving.awaited,
        "leaving": serving.leaving,
    }


def decode_revision(data: Json) -> Spec:
    return Spec(
        name=data["name"],
        services={name: _decode_service(it) for name, it in data["services"].items()},
        model=data["model"],
        settings=data["settings"],
        contents=data["contents"],
        spared=data["spared"],
        timeout=data["timeout"],
        placement=data["placement"],
        relative=data["relative"],
        copies=data["copies"],
    )


def encode_revision(spec: Spec, stored: Json | None = None) -> Json:
    """`stored` is the data of the file that it replaces."""
    before = stored["services"] if stored else {}
    return {
        **(stored or {}),
        "name": spec.name,
        "services": {
            name: _encode_service(it, before.get(name, {})) for name, it in spec.services.items()
        },
        "model": spec.model,
        "settings": spec.settings,
        "contents": spec.contents,
        "spared": spec.spared,
        "timeout": spec.timeout,
        "placement": spec.placement,
        "relative": spec.relative,
        "copies": spec.copies,
    }


def _decode_service(data: Json) -> Service:
    image = data["image"]
    return Service(
        name=data["name"],
        config=data["config"],
        settings=data["settings"],
        image=Image(
            id=image["id"],
            platform=image["platform"],
            volumes=image["volumes"],
            healthcheck=image["healthcheck"],
            environment=image["environment"],
            name=image["name"],
        ),
        digest=data["digest"],
    )


def _encode_service(service: Service, stored: Json) -> Json:
    image = service.image
    return {
        **stored,
        "name": service.name,
        "config": service.config,
        "settings": service.settings,
        "image": {
            **stored.get("image", {}),
            "id": image.id,
            "platform": image.platform,
            "volumes": image.volumes,
            "healthcheck": image.healthcheck,
            "environment": image.environment,
            "name": image.name,
        },
        "digest": service.digest,
    }


def decode_report(data: Json) -> Report:
    return Report(
        time=data["time"],
        source=data["source"],
        revision=data["revision"],
        summary=data["summary"],
        failures=[_decode_failure(it) for it in data["failures"]],
    )


def encode_report(report: Report) -> Json:
    return {
        "time": report.time,
        "source": report.source,
        "revision": report.revision,
        "summary": report.summary,
        "failures": [_encode_failure(it) for it in report.failures],
    }


def _decode_failure(data: Json) -> Failure:
    return Failure(
        service=data["service"],
        replica=data["replica"],
        reason=data["reason"],
        exit_code=data["exit_code"],
        cause=data["cause"],
        hint=data["hint"],
        log=data["log"],
        status=data["status"],
        probe_output=data["probe_output"],
        host=data["host"],
    )


def _encode_failure(failure: Failure) -> Json:
    return {
        "service": failure.service,
        "replica": failure.replica,
        "reason": failure.reason,
        "exit_code": failure.exit_code,
        "cause": failure.cause,
        "hint": failure.hint,
        "log": failure.log,
        "status": failure.status,
        "probe_output": failure.probe_output,
        "host": failure.host,
    }
