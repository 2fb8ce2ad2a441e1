"""Compares a hundred replicas with ten: the time per replica, and readyup's memory."""

from functools import partial

from bench.common import HUGE_RUNS, SLOW_RUNS, agent, alternate, report, setting, stack
from bench.floor import floor

MANY = setting("MANY", 100)


def main():
    peaks = []

    def ours(replicas):
        service = agent(replicas=replicas, interval=None, probe={"http": {"port": 8000}})
        with stack({"api": service}) as it:
            took, peak = it.profiled("deploy")
        if replicas == MANY:
            peaks.append(peak)
        return took / replicas

    contenders = {
        "ten": partial(ours, 10),
        "many": partial(ours, MANY),
        "floor": lambda: floor([MANY]) / MANY,
    }
    times = alternate(contenders, HUGE_RUNS, fewer={"floor": SLOW_RUNS})
    work = f"Each of {MANY} replicas"
    report(work, times["many"], peer="each of ten", theirs=times["ten"], ratio=1.2)
    report(work, times["many"], peer="the floor", theirs=times["floor"])
    report(f"Peak memory with {MANY} replicas", peaks, limit=150, unit="MiB")
