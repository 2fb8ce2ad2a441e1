"""A project's pods as last heard of. One request tells of them all, however many there are."""

from __future__ import annotations

import base64
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.watch import Watch
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.pods.pod import Pod, pod_of
from readyup.supervisor.backend.containers import Hint
from readyup.supervisor.model.spec import Json

# How old a listing may be for a look at one pod.
_RECENT = 1.0


@dataclass(frozen=True)
class Subscription:
    close: Callable[[], None]


class Mirror:
    def __init__(self, api: Api, project: str) -> None:
        self._api = api
        chosen = {"labelSelector": f"{names.selector(project)},{names.TEMPLATE_LABEL}"}
        self.watch = Watch(api, "Pod", chosen, self._listed, self._changed)
        self._pods: dict[str, Pod] = {}
        # The slots that are taken, by service and template.
        self._slots: dict[tuple[str, str], set[int]] = defaultdict(set)
        # These Secrets never change.
        self._variables: dict[str, dict[str, str]] = {}
        self._hints: list[Hint] = []
        self._listed_at = -float("inf")
        self._lock = threading.Lock()

    def subscribe(self, hint: Hint) -> Subscription:
        def close() -> None:
            with self._lock:
                self._hints.remove(hint)
                if not self._hints:
                    self.watch.close()

        with self._lock:
            if not self._hints:
                self.watch.start()
            self._hints.append(hint)
        return Subscription(close)

    def pods(self, *, fresh: bool = False) -> list[Pod]:
        if fresh or not self._hints or self.watch.trouble:
            self.watch.refresh()
        return self.known()

    def known(self) -> list[Pod]:
        """Return the pods with no request."""
        return list(self._pods.copy().values())

    def pod(self, uid: str) -> Pod | None:
        if not self._hints and time.monotonic() - self._listed_at > _RECENT:
            self.watch.refresh()
        return self._pods.get(uid)

    def last_seen(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def close(self) -> None:
        self.watch.close()

    def _listed(self, items: list[Json]) -> None:
        items = sorted(
            items, key=lambda it: (it["metadata"]["creationTimestamp"], it["metadata"]["name"])
        )
        present = {item["metadata"]["uid"] for item in items}
        for gone in self._pods.keys() - present:
            self._vacate(self._pods.pop(gone))
        for item in items:
            self._note(item)
        used = {pod.secret for pod in self._pods.values()}
        self._variables = {name: it for name, it in self._variables.items() if name in used}
        self._listed_at = time.monotonic()
        self._tell(None)

    def _changed(self, item: Json, gone: bool) -> None:
        uid = item["metadata"]["uid"]
        if not gone:
            self._note(item)
        elif pod := self._pods.pop(uid, None):
            self._vacate(pod)
        self._tell(uid)

    def _tell(self, uid: str | None) -> None:
        for hint in list(self._hints):
            hint(uid, None)

    def _note(self, item: Json) -> None:
        known = self._pods.get(item["metadata"]["uid"])
        pod = pod_of(item, self._api.now(), time.monotonic(), known)
        variables = self._variables_in(pod.secret) | dict(pod.replica.environment)
        # A pod has no lasting position. It gets the lowest number that is free among its kind.
        taken = self._slots[pod.replica.service, pod.template]
        slot = pod.replica.slot or next(n for n in itertools.count(1) if n not in taken)
        pod = replace(pod, replica=replace(pod.replica, slot=slot, environment=variables))
        if _holds_slot(pod):
            taken.add(slot)
        elif known:
            self._vacate(known)
        self._pods[pod.id] = pod

    def _vacate(self, pod: Pod) -> None:
        if _holds_slot(pod):
            self._slots[pod.replica.service, pod.template].discard(pod.replica.slot)

    def _variables_in(self, secret: str) -> dict[str, str]:
        if secret and secret not in self._variables:
            data = (self._api.get("Secret", secret) or {}).get("data") or {}
            decoded = {k: base64.b64decode(v).decode(errors="replace") for k, v in data.items()}
            self._variables[secret] = decoded
        return self._variables.get(secret, {})


def _holds_slot(pod: Pod) -> bool:
    return not pod.terminating and not (pod.over and pod.replica.exit_code != 0)
