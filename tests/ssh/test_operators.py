"""Tests that all operators share the ledger and the lock, which are stored on the hosts."""

import signal

from support import NEVER
from support.versions import ids, server, versions


def test_a_second_operator_sees_the_project_and_who_holds_its_lock(project, first, second):
    colleague = {"env": {"READYUP_STATE_DIR": str(project.home / "empty")}}
    project.compose(api=server(project, 1, replicas=2))
    project.deploy()

    # With no file, and the hosts in another order.
    hosts = ["-p", project.name, "--host", second.login, "--host", first.login]
    status = project.run("status", "--json", *hosts, cwd=project.home, **colleague).json()
    assert (status["revision"], status["ready"]) == (1, True)

    [known] = [
        it
        for it in project.run("ls", "--json", local=True).json()["projects"]
        if it["project"] == project.name
    ]
    assert known["target"] == "remote"
    before = ids(project)
    assert "--target remote" in project.run("down", local=True).stderr
    assert ids(project) == before

    project.compose(api=server(project, 2, "gate=never", replicas=2, timeout=NEVER))
    holder = project.start("deploy", "--json")
    holder.wait_for_event("replica", state="starting")
    refusal = project.run("scale", "api=3", *hosts, code=3, **colleague).stderr
    assert f"readyup deploy (pid {holder.process.pid}," in refusal

    holder.signal(signal.SIGSTOP)
    project.compose(api=server(project, 3, replicas=2))
    project.deploy("--lock-wait", "60s", **colleague)
    after = ids(project)
    history = project.run("history", "--json").json()

    holder.signal(signal.SIGCONT)
    holder.signal(signal.SIGINT)
    assert "lock" in holder.wait().expect(4).output
    assert ids(project) == after
    assert versions(project) == [("api", "3", "running")] * 2
    assert project.run("history", "--json").json() == history
