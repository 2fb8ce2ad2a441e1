"""Measures an update behind a client, and a broken import under a restart policy."""

import itertools

from bench.common import agent, alternate, report, stack

UPSTREAMS = ("api", "web", "admin")


def behind_a_proxy(version):
    upstreams = {name: agent() | {"environment": {"V": str(version)}} for name in UPSTREAMS}
    return upstreams | {"proxy": agent(interval="10s", after=UPSTREAMS)}


def updates():
    with stack(behind_a_proxy(0)) as ours, stack(behind_a_proxy(0)) as theirs:
        ours.readyup("deploy")
        theirs.compose("up", "--wait")
        versions = itertools.count(1)

        def update(project, run, *words):
            project.write(behind_a_proxy(next(versions)))
            return run(*words)

        times = alternate(
            {
                "ours": lambda: update(ours, ours.readyup, "deploy"),
                "theirs": lambda: update(theirs, theirs.compose, "up", "--wait"),
            }
        )
    work = "An update of three services behind a proxy"
    report(work, times["ours"], peer="Compose", theirs=times["theirs"], ratio=1.5)


def broken_import():
    services = {"db": agent(), "api": agent("import faiss") | {"restart": "always"}}

    def theirs():
        with stack(services) as project:
            return project.compose("up", "--wait", code=None)

    with stack(services) as ours:
        times = alternate({"ours": lambda: ours.readyup("deploy", code=1), "theirs": theirs})
    work = "A broken import under `restart: always`, until all is removed"
    report(work, times["ours"], peer="Compose", theirs=times["theirs"], limit=2.5)


def main():
    updates()
    broken_import()
