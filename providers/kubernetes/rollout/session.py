"""One command's hold on a project in a cluster."""

from __future__ import annotations

import time

from readyup.providers.kubernetes.containers import Cluster
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.reconcile.session import Session

# Each log that is followed is a request of its own.
MOST_FOLLOWED = 10
# A loop rests this many times as long as it has worked.
_RESTING, _LONGEST_REST = 10, 0.3


class ClusterSession(Session):
    def _attached(self, replica: Replica) -> bool:
        return replica.slot <= MOST_FOLLOWED and super()._attached(replica)


def breathe(began: float) -> None:
    """Follow a pass over the pods. A thousand change without a break, and each wakes the loop."""
    time.sleep(min(_RESTING * (time.thread_time() - began), _LONGEST_REST))


def cluster_of(session: Session) -> Cluster:
    provider = session.context.provider
    assert isinstance(provider, Cluster)
    return provider
