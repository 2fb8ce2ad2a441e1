"""Collects Warning events, the only source for why a pod cannot be created or set up."""

from __future__ import annotations

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.watch import Watch
from readyup.supervisor.model.spec import Json

_MAX_ENTRIES = 2000


class WarningEvents:
    """The latest Warning event for each pod and workload, from when this object is created."""

    def __init__(self, api: Api) -> None:
        self._latest: dict[str, str] = {}
        # The list is needed only for its resourceVersion, so one item is enough.
        query = {"fieldSelector": "type=Warning", "limit": "1"}
        self._watch = Watch(api, "Event", query, lambda _: None, self._on_event)
        self._watch.start()

    def close(self) -> None:
        self._watch.close()

    def latest_for(self, name: str) -> str:
        """Return the latest warning about a pod, or about creating a workload's pods."""
        return self._latest.get(name, "")

    def forget(self, name: str) -> None:
        self._latest.pop(name, None)

    def _on_event(self, event: Json, deleted: bool) -> None:
        subject = event.get("involvedObject", {})
        kind, name = subject.get("kind"), subject.get("name", "")
        if deleted or not (kind == "Pod" or event.get("reason") == "FailedCreate"):
            return
        # A ReplicaSet has its Deployment's name and a suffix.
        name = name.rpartition("-")[0] if kind == "ReplicaSet" else name
        self._latest[name] = event.get("message", "")
        if len(self._latest) > _MAX_ENTRIES:
            del self._latest[next(iter(self._latest))]
