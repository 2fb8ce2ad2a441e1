"""Decides when the daemon orders a certificate, and when it reports that it cannot get one."""

from __future__ import annotations

from typing import NamedTuple

# Let's Encrypt allows five failed validations of a domain in an hour. These pauses make four.
_FIRST_PAUSE, _LONGEST_PAUSE = 300.0, 6 * 3600.0
# A short-lived certificate gets at least ten attempts in the last third of its life.
_PAUSES_PER_LIFETIME = 30
_FIRST_REPORTED_FAILURE, _FAILURES_PER_REPORT = 3, 4


class Attempts(NamedTuple):
    """When the last order for a domain ended, and how many in a row have failed."""

    last: float = 0.0
    failures: int = 0


def next_order(due: float, lifetime: float | None, attempts: Attempts) -> float:
    """Return when to order. `lifetime` is that of the last certificate, if there is one.

    A pause follows a success too, in case the authority issues certificates that are due at once.
    """
    pause = min(_FIRST_PAUSE * 2.0 ** min(max(attempts.failures - 1, 0), 16), _LONGEST_PAUSE)
    if lifetime is not None:
        pause = min(pause, max(lifetime / _PAUSES_PER_LIFETIME, 1.0))
    return max(due, attempts.last + pause)


def delay_of_turn(turn: int, lifetime: float) -> float:
    """Return how much later a host's own daemon renews than the first host's.

    An authority gives two orders that overlap the same certificate, and only one host has its key.
    """
    return turn * min(_FIRST_PAUSE, lifetime / _PAUSES_PER_LIFETIME)


def is_worth_a_message(failures: int) -> bool:
    """One failure may pass by itself. After that, the webhook is called about once a day."""
    since = failures - _FIRST_REPORTED_FAILURE
    return since >= 0 and since % _FAILURES_PER_REPORT == 0
