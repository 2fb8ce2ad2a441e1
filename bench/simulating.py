"""Runs seeded histories of commands and faults on the simulator. It needs only Python.

HISTORIES sets how many, and FIRST_SEED where they begin.
"""

import os
import sys
import time
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.simulator.history import run_history
from support.simulator.promises import BrokenPromise

BATCH = 200


def run_batch(seeds):
    counts, broken = Counter(), []
    for seed in seeds:
        try:
            commands = run_history(seed).world.commands
        except BrokenPromise as error:
            broken.append(str(error))
            continue
        counts["commands"] += len(commands)
        counts["calls"] += sum(it.counts["call"] for it in commands)
        counts["faults"] += sum(len(it.suffered) for it in commands)
    return counts, broken


def main():
    first, number = int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("HISTORIES", 100_000))
    seeds, began = range(first, first + number), time.monotonic()
    batches = [seeds[start : start + BATCH] for start in range(0, number, BATCH)]
    total, failures = Counter(), 0
    # A worker's memory grows, so each is replaced after a while.
    with Pool(maxtasksperchild=10) as pool:
        for counts, broken in pool.imap(run_batch, batches):
            total, failures = total + counts, failures + len(broken)
            for text in broken:
                print(text, flush=True)
            print(".", end="", file=sys.stderr, flush=True)
    work = ", ".join(f"{count:,} {what}" for what, count in total.items())
    minutes = (time.monotonic() - began) / 60
    print(f"{number:,} histories from seed {first} in {minutes:.1f} minutes: {work}")
    print(f"{failures} broke a promise")
    if failures:
        sys.exit(1)


if __name__ == "__main__":
    main()
