"""Connects to the input and output of a one-off pod's own process."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.channels import Channels, Command, open_process
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.pods.logs import LiveLog
from readyup.providers.kubernetes.pods.pod import Pod, pod_of
from readyup.supervisor.errors import Interrupted, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_POLL_INTERVAL = 0.1
_EXIT_TIMEOUT = 60.0
_SIGNAL_TIMEOUT = 5.0
# The code of a process that SIGKILL has ended.
_KILLED = 137


def wait_for_pod(
    api: Api,
    job_uid: str,
    is_done: Callable[[Pod | None], bool],
    timeout: float,
    cancel: threading.Event,
) -> Pod | None:
    """Return the Job's pod as it is once `is_done`, or once the time is up."""
    deadline = time.monotonic() + timeout
    while True:
        found = api.list("Pod", f"controller-uid={job_uid}")
        pod = pod_of(found[0], api.now(), time.monotonic(), None) if found else None
        if is_done(pod) or time.monotonic() > deadline:
            return pod
        if cancel.wait(_POLL_INTERVAL):
            raise Interrupted("Interrupted.")


class AttachedPod:
    """Implements `RunningCommand`.

    The process of a gated pod waits for this connection. Any other may have written already, so its
    output is read from its log, in which stdout and stderr are one.
    """

    def __init__(
        self,
        api: Api,
        job_uid: str,
        pod: Pod,
        *,
        terminal: tuple[int, int] | None,
        is_gated: bool,
        has_init: bool,
    ) -> None:
        self._api, self._job_uid, self._pod, self._has_init = api, job_uid, pod, has_init
        self._tty = terminal is not None
        self._channels = self._connect(is_gated)
        # A log has only whole lines, so it would not show a prompt.
        is_exact = self._channels is not None and (is_gated or self._tty)
        self._log = None if is_gated else LiveLog(api, pod.replica, None, follow=not is_exact)
        self._reads_channels = is_exact
        if self._channels and not is_exact:
            Workers("attach").spawn("discard", _discard, self._channels)
        if terminal:
            self.resize(*terminal)
        if is_gated:
            self.send(b"\n")

    def _connect(self, is_gated: bool) -> Channels | None:
        path = self._api.path("Pod", self._pod.replica.name, "attach")
        query = {"container": names.CONTAINER}
        if self._pod.finished:
            return None
        try:
            return open_process(self._api, path, query, stdin=True, tty=self._tty)
        except (RefusedError, UnavailableError):
            if is_gated or not self._has_ended(_SIGNAL_TIMEOUT):
                raise
        return None

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        yield from self._log or ()
        if self._channels and self._reads_channels:
            yield from (it for it in self._channels.frames() if it[0] in (1, 2) and it[1])

    def send(self, data: bytes) -> None:
        # A terminal's input is never closed.
        if self._channels and (data or not self._tty):
            self._channels.send_input(data)

    def resize(self, columns: int, rows: int) -> None:
        if self._channels:
            self._channels.resize(columns, rows)

    def signal(self, name: str) -> None:
        """Signal the process from inside. Without a shell, delete the pod, which sends SIGTERM."""
        pod = self._pod.replica.name
        if name != "SIGKILL":
            # Where the pause container is PID 1, -1 stands for every other process.
            script = f"kill -s {name.removeprefix('SIG')} -- {-1 if self._has_init else 1}"
            with ignoring(ReadyupError):
                words = ["sh", "-c", script]
                kill = Command(self._api, pod, names.CONTAINER, words, stdin=False, tty=False)
                if kill.complete(_SIGNAL_TIMEOUT).exit_code == 0 or self._has_ended(1.0):
                    return
        self._api.delete("Pod", pod, gracePeriodSeconds=1 if name == "SIGKILL" else None)

    def _has_ended(self, timeout: float) -> bool:
        pod = self._wait_for_end(timeout)
        return pod is None or pod.finished

    def _wait_for_end(self, timeout: float) -> Pod | None:
        def has_ended(pod: Pod | None) -> bool:
            return pod is None or pod.finished

        return wait_for_pod(self._api, self._job_uid, has_ended, timeout, threading.Event())

    def exit_code(self) -> int:
        pod = self._wait_for_end(_EXIT_TIMEOUT)
        if pod and not pod.finished:
            raise UnavailableError("The connection to the command was lost.")
        code = pod.replica.exit_code if pod else None
        return _KILLED if code is None else code

    def close(self) -> None:
        if self._channels:
            self._channels.close()
        if self._log:
            self._log.close()


def _discard(channels: Channels) -> None:
    """Read the output that the log also has. If nobody did, the process would block."""
    for _ in channels.frames():
        pass
