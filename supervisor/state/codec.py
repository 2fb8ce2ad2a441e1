"""Converts the ledger's records to and from JSON.

Every key is written out, here or in `intent_codec.py`, so a name in the code can change while the
stored one does not. Decoding accepts every released format and ignores unknown fields. Encoding
writes the newest format and preserves those fields.
"""

from __future__ import annotations

from readyup.supervisor.events import Failure
from readyup.supervisor.model.mounts import DataMount
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.records import HistoryEntry, ImageVersion, LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ProjectSettings, ServiceSettings
from readyup.supervisor.model.spec import Image, Json, Service, Slot
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.state.file_format import (
    with_unknown_fields,
)
from readyup.supervisor.state.intent_codec import (
    decode_intent,
    encode_intent,
)
from readyup.supervisor.state.reports import FailureReport


def decode_state(data: Json) -> LedgerState:
    return LedgerState(
        counter=data["counter"],
        current=data["current"],
        history=[_decode_entry(entry) for entry in data["history"]],
        intent=decode_intent(data["intent"]) if data["intent"] else None,
        password=data["password"],
        proven=data["proven"],
        completed=data["completed"],
        # Format 1 has none of these.
        owner=_decode_owner(data["owner"]) if data.get("owner") else None,
        mounts=[_decode_mount(it) for it in data.get("mounts", [])],
        external=data.get("external", []),
        deploy=data.get("deploy", ""),
        deploys=data.get("deploys", []),
        adopted=data.get("adopted", []),
        synced=data.get("synced", []),
        mounted_files=data.get("mounted_files", {}),
        addresses={Slot.from_key(key): it for key, it in data.get("addresses", {}).items()},
        pending_jobs=data.get("pending_jobs", []),
        daemon=data["daemon"]["flags"] if data.get("daemon") else None,
        stopped=_decode_stopped(data.get("stopped") or {}),
        stored=data,
    )


def encode_state(state: LedgerState) -> Json:
    stored = state.stored
    history = with_unknown_fields(
        stored.get("history", ()), map(_encode_entry, state.history), "revision"
    )
    owner = state.owner and _encode_owner(state.owner, stored.get("owner") or {})
    return {
        **stored,
        "counter": state.counter,
        "current": state.current,
        "history": history,
        "intent": state.intent and encode_intent(state.intent, stored.get("intent") or {}),
        "password": state.password,
        "proven": state.proven,
        "completed": state.completed,
        "owner": owner,
        "mounts": [_encode_mount(it) for it in state.mounts],
        "external": state.external,
        "deploy": state.deploy,
        "deploys": state.deploys,
        "adopted": state.adopted,
        **({"synced": state.synced} if state.synced or "synced" in stored else {}),
        "mounted_files": state.mounted_files,
        "addresses": {slot.key: dict(it) for slot, it in state.addresses.items()},
        "pending_jobs": state.pending_jobs,
        **_encode_daemon(state),
        **_encode_stopped(state),
    }


def _decode_stopped(data: Json) -> Stopped:
    return Stopped(frozenset(data.get("by_name", ())), frozenset(data.get("with_project", ())))


def _encode_stopped(state: LedgerState) -> Json:
    if not state.stopped:
        return {"stopped": None} if "stopped" in state.stored else {}
    by_name, with_project = sorted(state.stopped.by_name), sorted(state.stopped.with_project)
    stored = state.stored.get("stopped") or {}
    return {"stopped": {**stored, "by_name": by_name, "with_project": with_project}}


def _encode_daemon(state: LedgerState) -> Json:
    if state.daemon is None:
        return {"daemon": None} if "daemon" in state.stored else {}
    return {"daemon": {**(state.stored.get("daemon") or {}), "flags": state.daemon}}


def _decode_entry(data: Json) -> HistoryEntry:
    return HistoryEntry(
        revision=data["revision"],
        time=data["time"],
        command=data["command"],
        outcome=data["outcome"],
        by=data["by"],
        changed=data["changed"],
        cause=data["cause"],
        commit=data.get("commit", ""),
        dirty=data.get("dirty"),
        images={k: ImageVersion(it["name"], it["id"]) for k, it in data.get("images", {}).items()},
    )


def _encode_entry(entry: HistoryEntry) -> Json:
    images = {service: {"name": it.name, "id": it.id} for service, it in entry.images.items()}
    return {
        "revision": entry.revision,
        "time": entry.time,
        "command": entry.command,
        "outcome": entry.outcome,
        "by": entry.by,
        "changed": entry.changed,
        "cause": entry.cause,
        **({"commit": entry.commit, "dirty": entry.dirty} if entry.commit else {}),
        **({"images": images} if images else {}),
    }


def _decode_owner(data: Json) -> Owner:
    return Owner(
        target=data["target"],
        folder=data["folder"],
        files=tuple(data["files"]),
        services=tuple(data["services"]),
        is_protected=data.get("protected", False),
    )


def _encode_owner(owner: Owner, stored: Json) -> Json:
    return {
        **{key: value for key, value in stored.items() if key != "protected"},
        "target": owner.target,
        "folder": owner.folder,
        "files": list(owner.files),
        "services": list(owner.services),
        **({"protected": True} if owner.is_protected else {}),
    }


def _decode_mount(data: Json) -> DataMount:
    return DataMount(
        slot=Slot(data["service"], data["slot"]),
        host=data["host"],
        target=data["target"],
        source=data["source"],
        subpath=data["subpath"],
    )


def _encode_mount(mount: DataMount) -> Json:
    return {
        "service": mount.slot.service,
        "slot": mount.slot.number,
        "host": mount.host,
        "target": mount.target,
        "source": mount.source,
        "subpath": mount.subpath,
    }


def decode_revision(data: Json) -> Revision:
    return Revision(
        name=data["name"],
        services={name: _decode_service(it) for name, it in data["services"].items()},
        model=data["model"],
        settings=ProjectSettings(data["settings"]),
        contents=data["contents"],
        spared=data["spared"],
        timeout=data["timeout"],
        placement=data["placement"],
        relative=data["relative"],
        copies=data["copies"],
        secret_values=data.get("secret_values", []),
        adopted_volumes=data.get("adopted_volumes", {}),
    )


def encode_revision(spec: Revision, stored: Json | None = None) -> Json:
    """Encode a revision, preserving the unknown fields of `stored`, the data that it replaces."""
    before = stored["services"] if stored else {}
    return {
        **(stored or {}),
        "name": spec.name,
        "services": {
            name: _encode_service(it, before.get(name, {})) for name, it in spec.services.items()
        },
        "model": spec.model,
        "settings": spec.settings.to_json(),
        "contents": spec.contents,
        "spared": spec.spared,
        "timeout": spec.timeout,
        "placement": spec.placement,
        "relative": spec.relative,
        "copies": spec.copies,
        **({"secret_values": spec.secret_values} if spec.secret_values else {}),
        **({"adopted_volumes": spec.adopted_volumes} if spec.adopted_volumes else {}),
    }


def _decode_service(data: Json) -> Service:
    image = data["image"]
    return Service(
        name=data["name"],
        config=data["config"],
        settings=ServiceSettings(data["settings"]),
        image=Image(
            id=image["id"],
            platform=image["platform"],
            volumes=image["volumes"],
            healthcheck=image["healthcheck"],
            environment=image["environment"],
            name=image["name"],
            ports=image.get("ports", []),
        ),
        digest=data["digest"],
        compose_hash=data.get("compose_hash", ""),
    )


def _encode_service(service: Service, stored: Json) -> Json:
    image = service.image
    return {
        **stored,
        "name": service.name,
        "config": service.config,
        "settings": service.settings.to_json(),
        "image": {
            **stored.get("image", {}),
            "id": image.id,
            "platform": image.platform,
            "volumes": image.volumes,
            "healthcheck": image.healthcheck,
            "environment": image.environment,
            "name": image.name,
            **({"ports": image.ports} if image.ports else {}),
        },
        "digest": service.digest,
        **({"compose_hash": service.compose_hash} if service.compose_hash else {}),
    }


def decode_report(data: Json) -> FailureReport:
    return FailureReport(
        time=data["time"],
        source=data["source"],
        revision=data["revision"],
        summary=data["summary"],
        failures=[_decode_failure(it) for it in data["failures"]],
    )


def encode_report(report: FailureReport) -> Json:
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
        code=data.get("code", ""),
        file=data.get("file"),
        line=data.get("line"),
    )


def _encode_failure(failure: Failure) -> Json:
    optional = {"code": failure.code, "file": failure.file, "line": failure.line}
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
        **{key: value for key, value in optional.items() if value},
    }
