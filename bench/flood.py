"""Measures `deploy -v` on a container that prints a gigabyte, and then crashes or gets ready.

The container writes the time after its last line; the engine runs here, so the clocks agree.
"""

import time
from functools import partial

from bench.common import (
    HUGE_RUNS,
    SLOW_RUNS,
    agent,
    alternate,
    report,
    report_excess,
    setting,
    stack,
)

MEGABYTES = setting("MEGABYTES", 1000)
# The longest pause between two probes. A smaller difference in a deploy's time is noise.
NO_DELAY = 0.25
FLOOD = """\
import socket, sys, time
for _ in range({megabytes}):
    sys.stdout.buffer.write((b"word " * 199 + b"last\\n") * 1000)
sys.stdout.flush()
open("/marks/at", "w").write(repr(time.time()))
if {crashes}:
    import faiss
server = socket.create_server(("", 8000))
while True:
    server.accept()[0].close()
"""


def deploy(megabytes, *flags, crashes):
    """Return the seconds from the last line to the command's end, and its peak in MiB."""
    source = FLOOD.format(megabytes=megabytes, crashes=crashes)
    service = agent(source, interval=None, probe={"tcp": 8000}) | {"volumes": ["./marks:/marks"]}
    with stack({"flood": service}) as it:
        _, peak = it.profiled("deploy", "--timeout", "10m", *flags, code=int(crashes))
        return time.time() - float((it.dir / "marks/at").read_text()), peak


def main():
    for ending, crashes in (("ready", False), ("a crash, quoted and removed", True)):
        run = partial(deploy, crashes=crashes)
        contenders = {
            "quiet": partial(run, MEGABYTES),
            "verbose": partial(run, MEGABYTES, "-v"),
            "little": partial(run, MEGABYTES // 100, "-v"),
        }
        samples = alternate(contenders, HUGE_RUNS, fewer={"quiet": SLOW_RUNS})
        times = {name: [took for took, _ in runs] for name, runs in samples.items()}
        peaks = {name: [peak for _, peak in runs] for name, runs in samples.items()}
        work, peer = f"-v, from the last of {MEGABYTES} MB to {ending}", "without -v"
        report_excess(work, times["verbose"], peer=peer, theirs=times["quiet"], limit=NO_DELAY)
        work, peer = "Peak memory meanwhile", "with a hundredth of the output"
        report(work, peaks["verbose"], peer=peer, theirs=peaks["little"], ratio=1.1, unit="MiB")
