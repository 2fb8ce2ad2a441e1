"""Removes pods and objects, looks again, and keeps count."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.live_objects import Estate, side_by_side
from readyup.providers.kubernetes.rollout.session import breathe, cluster_of
from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.planner.resource_cleanup import Cleanup
from readyup.supervisor.reconcile.cleanup_result import Remains
from readyup.supervisor.reconcile.session import TICK, Session
from readyup.supervisor.store.client import KEY_VARIABLE
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util.text import count

# Beyond its grace, for a node to end a pod and to say so.
SLACK = 45.0
_MOST_NAMED = 5


def forget(session: Session, replica: Replica) -> None:
    """No other pod will have its status key, and its tasks need not wait for their leases."""
    session.executor.parting.forget(replica)
    with suppress(ReadyupError):
        if KEY_VARIABLE in replica.environment:
            session.observer.store.forget(replica)


class Removal(Remains):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.cluster = cluster_of(session)
        # Objects that were deleted, each with the reason if that was refused.
        self._dropped: dict[str, str] = {}
        # Pods that were waited for in vain.
        self._stuck: set[str] = set()

    def carry_out(self, estate: Estate, plan: Cleanup) -> None:
        """Delete the claims that the plan names."""
        self.drop(estate, [estate.live[f"{CLAIM}/{it.resource.name}"] for it in plan.actions])

    def drop(self, estate: Estate, items: Iterable[Json]) -> None:
        def drop(item: Json) -> None:
            self._dropped[names.key_of(item)] = ""
            try:
                estate.drop(item)
            except RefusedError as error:
                self._dropped[names.key_of(item)] = str(error)

        side_by_side(drop, list(items))

    def verify(self, estate: Estate) -> None:
        """Look again. A claim lingers until the cluster has seen that no pod uses it."""
        deadline, pause = time.monotonic() + SLACK * (not self.left), TICK
        while self._dropped:
            estate.look()
            going = any(key in estate.live and not why for key, why in self._dropped.items())
            if not going or time.monotonic() > deadline:
                break
            time.sleep(pause := min(2 * pause, 2))
        for key, why in self._dropped.items():
            if item := estate.live.get(key):
                held = ", ".join(item["metadata"].get("finalizers", ()))
                self.note(key, why or (f"it is held by {held}" if held else "it is still there"))
            elif key.startswith(CLAIM):
                self.note_deleted(key.partition("/")[2])
            else:
                self.removed["other object"] += 1
        self._dropped = {}

    def hasten(self, estate: Estate, service: str, spared: Collection[str], grace: float) -> None:
        """End a service's pods within `grace`, but for those of the templates `spared`.

        The kubelet goes by the first deletion that it hears of, so the controllers are kept from
        deleting or replacing a pod. The workload must then be dropped, or applied again.
        """
        seconds, api = max(math.ceil(grace), 1), self.cluster.api
        if any(replica.grace > seconds for replica in self._doomed(service, spared)):
            chosen = f"{names.selector(self.cluster.project, service)},{names.TEMPLATE_LABEL}"
            chosen += f" notin ({','.join(sorted(spared))})" if spared else ""
            estate.pause(service)
            api.delete("ReplicaSet", selector=chosen, propagationPolicy="Orphan")
            api.delete("Pod", selector=chosen, gracePeriodSeconds=seconds)
        self.recall(service, spared, seconds)

    def recall(self, service: str, spared: Collection[str], grace: float) -> None:
        """Have those of the pods that are workers hand back their tasks within `grace`."""
        for replica in self._doomed(service, spared):
            self._excuse(replica, math.ceil(grace))

    def _doomed(self, service: str, spared: Collection[str]) -> list[Replica]:
        own = (pod for pod in self.cluster.mirror.known() if pod.replica.service == service)
        return [pod.replica for pod in own if pod.template not in spared and not pod.over]

    def _excuse(self, replica: Replica, seconds: int) -> None:
        """A worker thinks that it has its whole `drain`. Its tasks must not pay for that."""
        queue = Queue.served_by(self.session.observer.store, replica)
        with suppress(ReadyupError):
            if queue and queue.run("excuse", replica.name, int(SLACK + seconds) * 1000):
                queue.run("drain", replica.name, seconds * 1000)

    def see_off(
        self,
        leaving: Callable[[list[Pod]], Iterable[Pod]],
        known: Collection[Pod] = (),
        working: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """Wait until no pod is `leaving`, but for those that `working` names.

        `known` are the pods as they were before the first of them was told to go.
        """
        session, mirror = self.session, self.cluster.mirror
        self._delete_strays(leaving(list(known)))
        met = {pod.id: pod.replica for pod in leaving(list(known))}
        moved, fewest, fresh = time.monotonic(), math.inf, False
        while True:
            began = time.thread_time()
            session.look()
            pods = {p.id: p.replica for p in leaving(mirror.known()) if p.id not in self._stuck}
            met |= pods
            session.narrator.leaving(replica for replica in pods.values() if replica.draining)
            busy, now = working() if pods else (), time.monotonic()
            waiting = [replica for replica in pods.values() if replica.name not in busy]
            if len(waiting) < fewest:
                fewest, moved = len(waiting), now
            due = max([moved, *(min(it.drains_until or 0, moved + it.grace) for it in waiting)])
            over = not waiting or now > due + SLACK
            if over and (fresh or not met):
                break
            if fresh := over:
                mirror.pods(fresh=True)
            else:
                breathe(began)
                session.observer.wait(5 * TICK)
        self._account([it for uid, it in met.items() if mirror.last_seen(uid) is None], waiting)

    def _delete_strays(self, pods: Iterable[Pod]) -> None:
        """A command that is killed in `hasten` leaves pods whose ReplicaSet is gone."""
        for pod in pods:
            if pod.stray and not pod.terminating:
                self.session.check_lock()
                self.cluster.api.delete("Pod", pod.replica.name)

    def _account(self, gone: list[Replica], stuck: list[Replica]) -> None:
        for replica in gone:
            self.session.narrator.left(replica, removed=True)
            forget(self.session, replica)
        self.removed["container"] += len(gone)
        self._stuck |= {replica.id for replica in stuck}
        for replica in stuck[:_MOST_NAMED]:
            why = f"{replica.host} has not ended it" if replica.draining else "it is still there"
            self.note(f"pod {replica.name}", why)
        self.left += [count(len(stuck) - _MOST_NAMED, "more pod")] * (len(stuck) > _MOST_NAMED)
