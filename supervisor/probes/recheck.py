"""The checks that the daemon adds to a replica's probes, before their result can cause harm."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.probes.base import Result, Target
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring

# A failed attempt that took this long has probably timed out.
_SLOW_ATTEMPT = 0.9
# An attempt needs up to this many round trips.
_ROUND_TRIPS = 4
# A quicker round trip makes no probe time out. A distant host must still be healed.
_SLOW_ROUND_TRIP = 0.5


@dataclass(frozen=True)
class Recheck:
    """The daemon's settings for a `ProbeRunner`."""

    # Makes one request to the engine or the cluster that runs a replica.
    ping: Callable[[Replica], object]
    # By service, the services that it requires, directly or not.
    dependencies: Mapping[str, Collection[str]]

    def unless_link_is_slow(self, target: Target, result: Result, seconds: float) -> Result:
        """Return the result of an attempt, or "unknown" if the link explains why it timed out."""
        if result.ok is not False or result.terminal or seconds < _SLOW_ATTEMPT:
            return result
        began = clock.monotonic()
        with ignoring(ReadyupError):
            self.ping(target.replica)
            if clock.monotonic() - began < max(seconds / _ROUND_TRIPS, _SLOW_ROUND_TRIP):
                return result
        return Result(None, "its host responds too slowly to run a probe")


def confirm_unhealthy(target: Target, result: Result) -> Result:
    """Run the health check of a replica that was ready, if the engine calls it unhealthy.

    The engine's last check may be a whole `interval` old.
    """
    replica = target.replica
    if not (result.terminal and target.proven and replica.health == "unhealthy"):
        return result
    done = target.exec(replica.healthcheck, replica.health_timeout)
    return Result(True) if done.exit_code == 0 else result


def passes_health_check(target: Target) -> bool:
    """Run the health check now. The engine needs all its retries to notice a failure."""
    replica = target.replica
    with ignoring(ReadyupError):
        return target.exec(replica.healthcheck, replica.health_timeout).exit_code == 0
    return False
