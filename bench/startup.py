"""Measures the commands that should feel instant, against their counterparts in Compose."""

from bench.common import RUNS, agent, alternate, report, stack


def main():
    # Checks every 250 ms would keep the machine busy with the two idle stacks.
    services = {"api": agent(replicas=10, interval=None, probe={"http": {"port": 8000}})}
    with stack(services) as ours, stack(services) as theirs:
        ours.readyup("deploy")
        theirs.compose("up", "--wait")
        contenders = {
            "help": lambda: ours.readyup("--help"),
            "their help": lambda: theirs.compose("--help"),
            "status": lambda: ours.readyup("status"),
            "ps": lambda: theirs.compose("ps"),
        }
        times = alternate(contenders, 3 * RUNS)
    report("--help", times["help"], peer="Compose", theirs=times["their help"], limit=0.2)
    peer = "Compose's ps, which probes nothing,"
    report("status of ten replicas", times["status"], peer=peer, theirs=times["ps"], ratio=4)
