"""Tests `readyup stats`, and the CPU and memory in `status --watch`."""

import json
import re
import signal

import pytest

from support import wait_for
from support.terminal import Terminal

LONG = "a-service-with-a-name-that-is-far-too-long-for-a-table"
# Holds 48 MiB in two threads, and uses a quarter of a core.
PROGRAM = """
import threading, time
held = b"x" * (48 << 20)
threading.Thread(target=time.sleep, args=[3600]).start()
print("up", flush=True)
while True: pass
"""


def busy(project, **keys):
    return project.python(PROGRAM, ready={"log": "up"}, mem_limit="200m", cpus=0.25, **keys)


@pytest.mark.long
def test_the_figures_are_those_of_compose(project, compose_binary):
    project.compose(api=busy(project))
    project.spawn(compose_binary, "up", "--wait").wait().expect(0)
    wait_for(lambda: b"up" in project.engine.containers.get(f"{project.name}-api-1").logs())
    theirs = project.spawn(compose_binary, "stats", "--no-stream", "--format", "json").wait().json()
    project.spawn(compose_binary, "down", "--timeout", "0").wait().expect(0)
    project.deploy()

    [row] = project.run("stats", "--no-stream", "--json").json()["containers"]

    ours, used = row["usage"], float(theirs["MemUsage"].partition("MiB")[0])
    assert ours["memory"] / 2**20 == pytest.approx(used, abs=8)
    assert theirs["MemUsage"].endswith(f"/ {ours['memory_limit'] >> 20}MiB")
    assert ours["pids"] == int(theirs["PIDs"]) == 3
    assert 0 < ours["cpu_percent"] < 60


@pytest.mark.long
def test_both_tables_fit_80_columns_with_long_names(project):
    project.compose(**{LONG: busy(project, replicas=2, ports=["8000"]), "db": busy(project)})
    project.deploy()
    project.run("run", "-d", "db", "sleep", "3600")

    for words, rows in ((["stats"], 4), (["status", "--watch"], 3)):
        with Terminal(project, *words) as terminal:
            lines = wait_for(lambda: measured(terminal.lines(), rows), 60)  # noqa: B023
            terminal.process.send_signal(signal.SIGINT)
            assert terminal.wait() == 0

        print("\n".join(terminal.lines()))
        assert len({line.split()[0] for line in lines}) == rows
        assert not re.search(rb"[^\n]{100}", terminal.raw.replace("…".encode(), b"."))
        assert all(line.startswith(("a-ser", "db-")) for line in lines)


def measured(lines, number):
    found = [line for line in lines if re.search(r"\d% +[\d.]+[KM]iB", line)]
    return found if len(found) == number else None


@pytest.mark.long
def test_a_stream_is_one_object_a_line_and_only_a_watch_asks_for_figures(project):
    project.compose(api=busy(project), other=busy(project))
    assert "no matching running container" in project.run("stats", "--no-stream").stdout
    project.deploy()
    stream = project.start("stats", "api", "--json")

    wait_for(lambda: stream.so_far().stdout.count("\n") >= 2, 60)
    stream.signal(signal.SIGINT)

    for line in stream.wait().expect(0).stdout.splitlines():
        assert [it["service"] for it in json.loads(line)["containers"]] == ["api"]
    assert "Did you mean api?" in project.run("stats", "apo", code=2).stderr
    assert "/stats" not in project.run("status", "--debug").stderr
