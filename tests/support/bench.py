"""Runs a benchmark briefly, for tests that check its result and not its speed."""

import os
import sys

from support.command import Command
from support.standins import ROOT


def run_benchmark(name, tmp_path, **settings):
    """Run the benchmark with these BENCH_ settings, and return its output."""
    env = os.environ | {f"BENCH_{key}": str(value) for key, value in settings.items()}
    bench = Command([sys.executable, "-m", "bench", name], cwd=ROOT, env=env, logs=tmp_path / "b")
    return bench.wait(280).expect(0).stdout
