"""Asks an engine what ended a container's run, which an inspection does not say."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from itertools import islice, takewhile

from readyup.providers.docker.api.client import READ_TIMEOUT, Api, parse_time
from readyup.providers.docker.api.engine_kind import is_podman
from readyup.supervisor.errors import GoneError
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json

# SIGINT, SIGQUIT, SIGKILL and SIGTERM, on Linux. Any other may only ask a program to reload.
_STOP_SIGNALS = (2, 3, 9, 15)
# Another signal has ended a run if the exit followed within the grace period and this time.
_EXIT_DELAY = 1.0
# The event of a signal can have a later time than the exit that it caused.
_MIN_EVENT_DELAY, _MAX_EVENT_DELAY = 0.02, 10.0
# An engine keeps only its last 256 events.
_MAX_EVENTS = 1024
# A run that ended at most this long before the engine started was stopped by its restart.
_MAX_RESTART_TIME = 120.0


def read_ending(api: Api, replica: Replica) -> Ending:
    """Return what ended the run of a replica that has exited."""
    finished = replica.epoch + replica.duration
    # The engine answers only once this time has come.
    until = min(max(api.now(), finished + _MIN_EVENT_DELAY), finished + _MAX_EVENT_DELAY)
    filters = {"type": ["container"], "container": [replica.id]}
    query: Json = {
        "since": f"{replica.epoch:.6f}",
        "until": f"{until:.6f}",
        "filters": filters | {"event": ["start", "kill", "die"]},
    }
    if is_podman(api):
        # It sends nothing if `until` has passed, and has its own way to ask for past events only.
        query = {"since": query["since"], "filters": query["filters"], "stream": False}
    with closing(api.stream("GET", "/events", query=query, idle_timeout=READ_TIMEOUT)) as body:
        events = list(islice(body.messages(), _MAX_EVENTS))
    if is_podman(api):
        return _podman_ending(api, replica, events)
    ending = ending_of(events, finished, replica.grace) if events else Ending("unrecorded")
    # An engine that starts after a crash sends signals to the containers that it finds running.
    if (
        ending.cause != "itself"
        and replica.epoch < _engine_start(api) < finished + _MAX_RESTART_TIME
    ):
        return Ending("engine")
    return ending


def ending_of(events: Sequence[Json], finished: float, grace: float) -> Ending:
    """Return the ending that a run's events show. `finished` is the time of its exit."""
    for event in takewhile(lambda it: it.get("Action") != "die", events):
        number = event["Actor"]["Attributes"].get("signal", "")
        if event.get("Action") == "kill" and number.isdecimal():
            is_recent = finished - event["timeNano"] / 1e9 < grace + _EXIT_DELAY
            if int(number) in _STOP_SIGNALS or is_recent:
                return Ending("signal", int(number))
    return Ending("itself")


def _podman_ending(api: Api, replica: Replica, events: list[Json]) -> Ending:
    """Return what ended a run. Podman's events do not show the signals that it has sent."""
    if api.get(f"/libpod/containers/{replica.id}/json")["State"].get("StoppedByUser"):
        return Ending("signal")
    return Ending("itself" if any(it.get("Action") == "die" for it in events) else "unrecorded")


def _engine_start(api: Api) -> float:
    """Return when the engine started, or 0. It recreates its default network at each start."""
    try:
        return parse_time(api.get("/networks/bridge").get("Created", ""))
    except GoneError:
        return 0.0
