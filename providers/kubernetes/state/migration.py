"""Converts an intent that an earlier release left on a cluster.

Those releases stored workloads in the keys that are meant for containers.
"""

from __future__ import annotations

from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import file_format, intent_codec
from readyup.supervisor.util.log import ignoring


def migrated(raw: bytes) -> bytes:
    """Return the content of ledger.json in today's form. A damaged file is returned unchanged."""
    with ignoring(file_format.NewerFormatError, ValueError, LookupError, TypeError):
        data = file_format.unpack(raw)
        if data["intent"] and (intent := _converted(data["intent"])):
            return file_format.pack(data | {"intent": intent})
    return raw


def _converted(intent: Json) -> Json | None:
    phase = intent["phase"]
    if phase == "finish" and intent["keep"]:
        changes = {"keep": [], "untouched": intent["keep"]}
    elif phase in ("rollout", "kept"):
        workloads = [
            {
                "key": it["id"],
                "service": it["service"],
                "replicas": it["slot"],
                "was_ready": it["awaited"],
                "is_changed": it["leaving"],
            }
            for it in intent["serving"]
        ]
        changes = {"workloads": workloads, "templates": intent["containers"]}
        changes |= {"serving": [], "containers": []}
    else:
        return None
    return intent | changes | {"phase": intent_codec.WORKLOAD_PHASE + phase}
