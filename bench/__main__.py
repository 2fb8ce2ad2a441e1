"""Runs the benchmarks that are named on the command line, or all of them."""

import importlib
import os
import pkgutil
import platform
import sys

import bench
from bench.common import engine

NAMES = sorted({module.name for module in pkgutil.iter_modules(bench.__path__)})
NAMES = [name for name in NAMES if name not in ("__main__", "common", "floor")]
# What a user waits for in everyday work, from the quickest to the slowest to measure.
SPEED = ["startup", "deploying", "flood", "scaling"]
REQUESTED = [each for name in sys.argv[1:] for each in (SPEED if name == "speed" else [name])]

if unknown := set(REQUESTED) - set(NAMES):
    sys.exit(f"No benchmark {min(unknown)}. There are: speed, {', '.join(NAMES)}.")
print(f"{os.cpu_count()} cores, {platform.platform()}, Docker {engine().version()['Version']}")
for name in REQUESTED or NAMES:
    print(f"\n## {name}", flush=True)
    importlib.import_module(f"bench.{name}").main()
