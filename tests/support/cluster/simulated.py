"""A Kubernetes node that runs nothing. Only its kubelet is simulated."""

import ipaddress
import json
import threading
from datetime import UTC, datetime

_KEY = "readyup.test/simulated"


def running(pod):
    """Return the container status of a pod that is running and ready."""
    return {"ready": True, "started": True, "state": {"running": {"startedAt": _now()}}}


def crashed(pod, message="crashed", code=1):
    ended = {"exitCode": code, "reason": "Error", "message": message, "finishedAt": _now()}
    return {"ready": False, "started": False, "state": {"terminated": ended}}


class SimulatedNode:
    """Receives all new pods of one namespace and reports a status for them.

    The scheduler and the controllers are real. The pods have no logs and accept no connections.
    `status_for(pod)` returns the status of a new pod's containers, or None to leave it pending.
    """

    def __init__(self, namespace, status_for=running):
        self.status_for = status_for
        self.name = namespace.name
        self._cluster, self._api = namespace.cluster.api, namespace.api.within(namespace.name)
        self._addresses = ipaddress.ip_network("10.245.0.0/16").hosts()
        self._closed = threading.Event()
        self._register()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def report(self, pod, container):
        """Give each container of the pod this status."""
        ready = str(container["ready"])
        conditions = {"Initialized": "True", "ContainersReady": ready, "Ready": ready}
        status = {
            "phase": "Running",
            "startTime": _now(),
            "podIP": pod["status"].get("podIP") or str(next(self._addresses)),
            "conditions": [
                {"type": kind, "status": value, "lastTransitionTime": _now()}
                for kind, value in {"PodScheduled": "True", **conditions}.items()
            ],
            "containerStatuses": [
                {"name": it["name"], "image": it["image"], "restartCount": 0, **container}
                for it in pod["spec"]["containers"]
            ],
        }
        self._api.patch(f"pods/{pod['metadata']['name']}/status", status=status)

    def close(self):
        self._closed.set()
        self._thread.join(60)
        self._cluster.delete(f"nodes/{self.name}")
        self._api.close()

    def _register(self):
        capacity = {"cpu": "10000", "memory": "100Ti", "pods": "10000"}
        taint = {"key": _KEY, "value": self.name, "effect": "NoSchedule"}
        self._cluster.create(
            "nodes",
            self.name,
            metadata={"labels": {_KEY: self.name, "kubernetes.io/hostname": self.name}},
            spec={"taints": [taint]},
            status={"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]},
        )
        # A new node is tainted as not ready, until a controller's next round.
        self._cluster.patch(f"nodes/{self.name}", spec={"taints": [taint]})
        annotations = {
            "scheduler.alpha.kubernetes.io/node-selector": f"{_KEY}={self.name}",
            "scheduler.alpha.kubernetes.io/defaultTolerations": json.dumps([taint]),
        }
        self._cluster.patch(f"namespaces/{self.name}", metadata={"annotations": annotations})

    def _follow(self):
        ours, seen = f"spec.nodeName={self.name}", set()
        while not self._closed.is_set():
            # The watch has a short timeout, because nothing else can interrupt it.
            for pod in self._api.watch("pods", fieldSelector=ours, timeoutSeconds=2):
                metadata = pod["metadata"]
                if self._closed.is_set():
                    return
                if "deletionTimestamp" in metadata:
                    self._api.delete(f"pods/{metadata['name']}", gracePeriodSeconds=0)
                elif metadata["uid"] not in seen and (container := self.status_for(pod)):
                    seen.add(metadata["uid"])
                    self.report(pod, container)


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
