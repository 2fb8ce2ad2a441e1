"""The stored form of the slots' restart states, which the daemon writes and `status` reads.

The keys are part of the ledger's format. They must not change when a field is renamed.
"""

from __future__ import annotations

from collections.abc import Mapping

from readyup.supervisor.model.spec import Json, Slot
from readyup.supervisor.planner.healing.backoff import RestartState
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring

_NOTES_KEY = "streaks"


def encode_restarts(restarts: Mapping[Slot, RestartState]) -> Json:
    """Return the part of the daemon's notes that holds the restart states."""
    return {_NOTES_KEY: {slot.key: _encode(it) for slot, it in restarts.items()}}


def decode_restarts(daemon_notes: Json) -> dict[Slot, RestartState]:
    """Return the restart states in the daemon's notes, without any that cannot be read."""
    restarts = {}
    for key, saved in daemon_notes.get(_NOTES_KEY, {}).items():
        # Another release may have written another format.
        with ignoring(TypeError, KeyError, ValueError):
            restarts[Slot.from_key(key)] = _decode(saved)
    return restarts


def _encode(restart_state: RestartState) -> Json:
    return {
        "failures": restart_state.failures,
        # Stored as wall-clock time, because another process cannot use our monotonic clock.
        "retry_at": restart_state.retry_at - clock.monotonic() + clock.now(),
        "token": restart_state.failure_id,
        "cause": restart_state.cause,
        "total": restart_state.total,
        "digest": restart_state.digest,
        "condemned": restart_state.to_remove,
        "alarm": restart_state.crash_loop_length,
        "start_timeouts": restart_state.start_timeouts,
        "unresponsive": restart_state.was_unresponsive,
    }


def _decode(saved: Json) -> RestartState:
    return RestartState(
        retry_at=saved["retry_at"] - clock.now() + clock.monotonic(),
        failures=saved.get("failures", 0),
        failure_id=saved.get("token", ""),
        cause=saved.get("cause", ""),
        total=saved.get("total", 0),
        digest=saved.get("digest", ""),
        to_remove=saved.get("condemned", ""),
        crash_loop_length=saved.get("alarm", 0),
        start_timeouts=saved.get("start_timeouts", 0),
        was_unresponsive=saved.get("unresponsive", False),
    )
