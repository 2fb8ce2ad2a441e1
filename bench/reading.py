"""Measures the time to read large Compose files, against `docker-compose config`."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.common import COMPOSE, RUNS
from readyup.supervisor.compose import read_project

HEADER = """\
name: bench
x-common: &common
  restart: unless-stopped
  env_file: common.env
  logging: {driver: json-file, options: {max-size: 10m}}
volumes:
  data:
services:
"""
SERVICE = """\
  agent-{n}:
    <<: *common
    image: shop/agent:${{TAG:-1}}
    command: python -m agent --slot {n}
    environment:
      SLOT: {n}
      MODEL: ${{MODEL:-small}}
    ports: ["{port}:8000"]
    volumes: ["data:/data", "./prompts:/prompts:ro"]
    depends_on: [{dependency}]
    healthcheck: {{test: [CMD, "true"], interval: 10s}}
    deploy: {{resources: {{limits: {{memory: 256m}}}}}}
    x-readyup: {{ready: {{http: {{port: 8000, path: /ok}}}}}}
"""
PRINT_CONFIG = (
    "from readyup.supervisor.compose import read_project, render_config;"
    "print(render_config(read_project().model, as_json=True))"
)


def write_project(folder: Path, services: int) -> None:
    entries = (
        SERVICE.format(n=n, port=10000 + n, dependency=f"agent-{n // 2}" if n else "")
        for n in range(services)
    )
    (folder / "compose.yaml").write_text(HEADER + "".join(entries))
    (folder / "common.env").write_text("".join(f"SETTING_{n}=value\n" for n in range(10)))


def median_seconds(action: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(folder: Path, compose: str, runs: int) -> list[float]:
    def ours() -> bytes:
        return subprocess.check_output([sys.executable, "-c", PRINT_CONFIG], cwd=folder)

    def theirs() -> bytes:
        return subprocess.check_output([compose, "config", "--format=json"], cwd=folder)

    if json.loads(ours()) != json.loads(theirs()):
        sys.exit("readyup and Compose read the file differently, so their times do not compare")
    return [median_seconds(run, runs) for run in (lambda: read_project(cwd=folder), ours, theirs)]


def main() -> None:
    print("| Services | readyup, in process | readyup, with start-up | Compose |")
    print("|---|---|---|---|")
    for services in (200, 2000):
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), services)
            times = measure(Path(folder), COMPOSE, RUNS)
        print(f"| {services:,} | " + " | ".join(f"{seconds:.2f} s" for seconds in times) + " |")
