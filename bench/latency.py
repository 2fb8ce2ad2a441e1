"""Measures how soon readyup reports that a container has died, or has declared itself ready.

The agent writes the time just before it acts; the engine runs on this machine, so the clocks agree.
"""

import json
import time

from bench.common import COMPOSE, READYUP, agent, alternate, engine, report, report_excess, stack

DIES = """\
import os, time
time.sleep(2)
open("/marks/at", "w").write(repr(time.time()))
os._exit(1)
"""
REPORTS = """\
import time
from readyup_agent import reporting
with reporting() as status:
    time.sleep(2)
    open("/marks/at", "w").write(repr(time.time()))
    status.ready()
    time.sleep(600)
"""
# What Compose offers in place of a status report: a file that a health check looks for.
TOUCHES = """\
import time
time.sleep(2)
open("/marks/at", "w").write(repr(time.time()))
open("/tmp/healthy", "w")
time.sleep(600)
"""


def with_marks_volume(service):
    return {"agent": service | {"volumes": ["./marks:/marks"]}}


def since_mark(it, moment):
    return moment - float((it.dir / "marks/at").read_text())


def until_event(services, **wanted):
    with stack(services) as it, it.start(READYUP, "deploy", "--json") as process:
        moments = [
            time.time() for line in process.stdout if json.loads(line).items() >= wanted.items()
        ]
        return since_mark(it, moments[0])


def until_compose_returns(services):
    with stack(services) as it, it.start(COMPOSE, "up", "--wait") as process:
        process.wait(60)
        return since_mark(it, time.time())


def until_engine_answers(services):
    """The floor: a warm process waits for the exit, and then reads the state and the log."""
    with stack(services) as it:
        it.compose("up", "--detach")
        label = f"com.docker.compose.project={it.name}"
        [container] = engine().containers.list(filters={"label": label})
        container.wait(timeout=60)
        container.reload()
        container.logs(tail=100)
        return since_mark(it, time.time())


def main():
    dying = with_marks_volume(agent(DIES, probe={"tcp": 8000}))
    times = alternate(
        {
            "ours": lambda: until_event(dying, event="failure"),
            "theirs": lambda: until_compose_returns(dying),
            "floor": lambda: until_engine_answers(dying),
        }
    )
    peer = "Compose's verdict, with no log"
    report("Death to quoted log", times["ours"], peer=peer, theirs=times["theirs"], limit=0.05)
    work, peer = "Death to quoted log", "the engine's first answer"
    report_excess(work, times["ours"], peer=peer, theirs=times["floor"], limit=0.05)

    reporting = with_marks_volume(agent(REPORTS, interval=None, probe="status"))
    check = {"test": ["CMD", "test", "-e", "/tmp/healthy"], "interval": "250ms", "retries": 200}
    touching = with_marks_volume(agent(TOUCHES) | {"healthcheck": check})
    times = alternate(
        {
            "ours": lambda: until_event(reporting, event="replica", service="agent", state="ready"),
            "theirs": lambda: until_compose_returns(touching),
        }
    )
    peer = "Compose, checking every 250 ms"
    report("Status report to ready", times["ours"], peer=peer, theirs=times["theirs"], limit=0.1)
