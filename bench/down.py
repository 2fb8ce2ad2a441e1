"""Measures `down`, against Compose's `down` on the same file."""

from bench.common import RUNS, agent, alternate, report, stack


def compare(work, replicas, ratio):
    # A server that listens at once, because only the removal is timed.
    service = agent(replicas=replicas, interval=None, probe={"tcp": 8000})
    services = {"api": service | {"command": ["busybox", "httpd", "-f", "-p", "8000"]}}

    def ours():
        with stack(services) as it:
            it.readyup("deploy")
            return it.readyup("down")

    def theirs():
        with stack(services) as it:
            it.compose("up", "--wait")
            return it.compose("down")

    times = alternate({"ours": ours, "theirs": theirs}, 2 * RUNS)
    report(work, times["ours"], peer="Compose", theirs=times["theirs"], ratio=ratio)


def main():
    compare("down, one replica", 1, 1.3)
    compare("down, ten replicas", 10, 1.0)
