"""A pod's output. The kubelet mixes its two streams, and keeps one earlier run at most."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

from readyup.providers.kubernetes.client.api import Api, Body
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.pods.pod import Ending, Pod
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica

_SILENCE = 30.0
# For an ended run there is the end of its log in the pod's status to fall back on.
_SHORT_SILENCE = 3.0
_MOST_KEPT = 16 << 20


class Live:
    def __init__(self, api: Api, replica: Replica, tail: int | None, *, follow: bool) -> None:
        self._body = _open(api, replica, tail, follow=follow)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return ((1, data) for data in self._body)

    def close(self) -> None:
        self._body.close()


class Past:
    """The output of a run that has ended, which may be the current one or the previous by now."""

    def __init__(self, api: Api, pod: Pod, tail: int | None) -> None:
        self._lines: list[bytes] = []
        if (ending := pod.ending) and tail != 0:
            order = pod.replica.running, not pod.replica.running
            runs = (_run(api, pod.replica, ending, tail, previous=it) for it in order)
            # The pod's status has the end of the log too, even once the container is gone.
            self._lines = next(filter(None, runs), [ending.message.encode(errors="replace")])

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return ((1, b"".join(self._lines[n : n + 500])) for n in range(0, len(self._lines), 500))

    def close(self) -> None:
        self._lines = []


def _run(
    api: Api, replica: Replica, ending: Ending, tail: int | None, *, previous: bool
) -> list[bytes]:
    """Return the lines, or none unless they are of the run that ended so."""
    kept, size = deque[bytes](), 0
    try:
        with closing(_open(api, replica, tail, previous=previous, timestamps=True)) as body:
            for line in body.lines():
                stamp, _, text = line.partition(b" ")
                # The kubelet's excuse for a log that it has lost comes with no time, as a success.
                if datetime.fromisoformat(stamp.decode()).timestamp() > ending.at + 1.5:
                    return []
                kept.append(text + b"\n")
                size += len(kept[-1])
                while size > _MOST_KEPT and len(kept) > 1:
                    size -= len(kept.popleft())
    except (ReadyupError, ValueError):
        return []
    return list(kept)


def _open(api: Api, replica: Replica, tail: int | None, **flags: bool) -> Body:
    query = {"container": names.CONTAINER, "tailLines": tail}
    query |= {flag: "true" for flag, on in flags.items() if on}
    silence = None if flags.get("follow") else _SHORT_SILENCE if "previous" in flags else _SILENCE
    return api.stream(api.path("Pod", replica.name, "log"), query, silence)
