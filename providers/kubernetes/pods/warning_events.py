"""The cluster's warnings. Only they say why a pod is not made, or cannot be set up."""

from __future__ import annotations

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.watch import Watch
from readyup.supervisor.model.spec import Json

_MOST = 2000


class Complaints:
    """Those that are made from now on."""

    def __init__(self, api: Api) -> None:
        self._latest: dict[str, str] = {}
        # The first page is enough to learn where the present begins.
        chosen = {"fieldSelector": "type=Warning", "limit": "1"}
        self._watch = Watch(api, "Event", chosen, lambda _: None, self._heard)
        self._watch.start()

    def close(self) -> None:
        self._watch.close()

    def about(self, name: str) -> str:
        """The latest of a pod, or of the making of a workload's pods."""
        return self._latest.get(name, "")

    def forget(self, name: str) -> None:
        self._latest.pop(name, None)

    def _heard(self, event: Json, gone: bool) -> None:
        subject = event.get("involvedObject", {})
        kind, name = subject.get("kind"), subject.get("name", "")
        if gone or not (kind == "Pod" or event.get("reason") == "FailedCreate"):
            return
        # A ReplicaSet has its Deployment's name and a suffix.
        name = name.rpartition("-")[0] if kind == "ReplicaSet" else name
        self._latest[name] = event.get("message", "")
        if len(self._latest) > _MOST:
            del self._latest[next(iter(self._latest))]
