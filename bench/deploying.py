"""Measures the time to ready and to a cleaned-up failure, against Compose and bare Docker.

With a health check every 10 s, both tools read the same file. With an HTTP probe, readyup's file
has no health check, and Compose's has one every 250 ms: each tool at its quickest.
"""

from functools import partial

from bench.common import LONG_RUNS, RUNS, SLOW_RUNS, agent, alternate, report, report_excess, stack
from bench.floor import floor

HTTP = {"http": {"port": 8000}}


def services(stages, **options):
    return {
        f"stage{n}": agent(replicas=size, after=[f"stage{n - 1}"] if n else [], **options)
        for n, size in enumerate(stages)
    }


def ours(stages, **options):
    with stack(services(stages, **options)) as it:
        return it.readyup("deploy")


def compose(stages, **options):
    with stack(services(stages, **options)) as it:
        return it.compose("up", "--wait")


def to_ready(shape, stages, *, probing, over_floor, same_file=None):
    """Measure one shape of project.

    The targets `probing` and `same_file` are ratios to Compose, and `over_floor` is in seconds.
    """
    contenders = {
        "floor": partial(floor, stages),
        "probe": partial(ours, stages, interval=None, probe=HTTP),
        "Compose, 250 ms": partial(compose, stages),
    }
    rows = [(f"{shape}, HTTP probe", "probe", "Compose, 250 ms", probing)]
    if same_file:
        contenders["check"] = partial(ours, stages, interval="10s")
        contenders["Compose"] = partial(compose, stages, interval="10s")
        rows.append((f"{shape}, the same file, check every 10 s", "check", "Compose", same_file))
    # With a check every 10 s, Compose spends its time waiting, so its result hardly varies.
    runs = RUNS if sum(stages) == 1 else LONG_RUNS
    times = alternate(contenders, runs, fewer={"Compose": SLOW_RUNS})
    for work, mine, peer, ratio in rows:
        report(work, times[mine], peer=peer, theirs=times[peer], ratio=ratio)
        report_excess(work, times[mine], peer="the floor", theirs=times["floor"], limit=over_floor)


def to_clean_failure():
    with stack({"good": agent(replicas=9), "broken": agent("import faiss")}) as it:
        times = alternate(
            {
                "ours": lambda: it.readyup("deploy", code=1),
                "theirs": lambda: it.compose("up", "--wait", code=1) + it.compose("down"),
            },
            LONG_RUNS,
        )
    work = "A broken import among ten, until all is removed"
    report(work, times["ours"], peer="Compose up and down", theirs=times["theirs"], ratio=1)


def main():
    to_ready("One replica", [1], probing=0.95, over_floor=0.4, same_file=0.3)
    to_ready("Ten replicas", [10], probing=0.75, over_floor=0.4)
    to_ready(
        "Ten replicas in six stages",
        [1, 2, 2, 2, 2, 1],
        probing=0.85,
        over_floor=0.5,
        same_file=0.2,
    )
    to_clean_failure()
