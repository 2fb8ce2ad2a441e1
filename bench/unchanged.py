"""Measures a deploy with nothing to change, against Compose's `up --wait` on the same file."""

from bench.common import agent, alternate, engine, report, stack


def runs(project):
    found = engine().containers.list(all=True, filters={"label": f"readyup.project={project}"})
    return {(container.id, container.attrs["State"]["StartedAt"]) for container in found}


def compare(work, replicas, ratio):
    # Checks every 250 ms would keep the machine busy with the two idle stacks.
    services = {"api": agent(replicas=replicas, interval="10s")}
    with stack(services) as ours, stack(services) as theirs:
        ours.readyup("deploy")
        theirs.compose("up", "--wait")
        before = runs(ours.name)
        times = alternate(
            {
                "ours": lambda: ours.readyup("deploy"),
                "theirs": lambda: theirs.compose("up", "--wait"),
            }
        )
        if len(before) != replicas or runs(ours.name) != before:
            raise RuntimeError("A deploy with nothing to change replaced or restarted a container")
    report(work, times["ours"], peer="Compose", theirs=times["theirs"], ratio=ratio)


def main():
    compare("No change to one replica", 1, 0.7)
    compare("No change to ten replicas", 10, 1.0)
