"""Simulated canaries, for the test and the benchmark of the verdict's error rates."""

import random
import statistics

from readyup.supervisor.model.settings import CanarySettings
from readyup.supervisor.planner.canary import Counts, advance, begin


def simulate(settings, rates, dice):
    """Run one canary to its end. `rates` are the failure rates of the old and the new replicas.

    The verdict looks after each request of the new replicas, which gives the most false alarms.
    """
    canary, counts = begin(settings, 0.0), {False: [0, 0], True: [0, 0]}
    while canary.outcome == "running":
        is_new = dice.random() * 100 < settings.weight
        counts[is_new][dice.random() < rates[is_new]] += 1
        if is_new:
            canary = advance(canary, Counts(*counts[True]), Counts(*counts[False]), 0.0)
    return canary


def measure(written, rates, runs):
    """Return the share of canaries that fail, and the median of their new replicas' requests."""
    dice = random.Random(f"{written} {rates}")
    canaries = [simulate(CanarySettings(written), rates, dice) for _ in range(runs)]
    failed = [it.new.finished for it in canaries if it.has_failed]
    return len(failed) / runs, statistics.median(failed or [0])
