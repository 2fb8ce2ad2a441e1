"""Tests of SSH hosts that lose their network, reboot or fail permanently."""

import signal

from support import NEVER, wait_for
from support.hosts import USER
from support.versions import ids, runs, server, versions


def changes(daemon, since):
    events = daemon.so_far().events()[since:]
    return [{"slot": it["slot"], "state": it["state"]} for it in events if it["event"] == "replica"]


def test_a_network_outage_during_a_deploy_exits_4_and_the_next_command_cleans_up(
    project, first, second
):
    project.compose(api=server(project, 1, replicas=2))
    project.deploy()
    before = ids(project)
    project.compose(api=server(project, 2, "gate=never", replicas=2, timeout=NEVER))
    deploy = project.start("deploy")
    wait_for(lambda: ("api", "2", "running") in versions(project), 100)
    wait_for(lambda: [c.status for c in project.containers(host=second)] == ["running"] * 2, 100)

    second.disconnect()

    result = deploy.wait().expect(4)
    assert second.address in result.stderr
    assert "the cleanup is incomplete" in result.stderr
    assert len(project.containers(host=second)) == 2

    second.reconnect()
    assert "Undoing" in project.run("scale", "api=2", "--lock-wait", "60s").stderr
    assert ids(project) == before
    assert project.status()["revision"] == 1


def test_the_daemon_creates_no_duplicate_in_an_outage_and_adopts_a_rebooted_host(
    project, first, second
):
    project.compose(api=server(project, 1, replicas=2, restart="unless-stopped"))
    project.deploy()
    [on_first], [on_second] = project.containers(host=first), project.containers(host=second)
    before = runs(project)
    # A host that was unreachable at the daemon's start must not be treated as empty once it
    # answers.
    second.stop_sshd()
    daemon = project.start("daemon", "--json")
    daemon.wait_for_line("Watching")
    second.start_sshd()
    daemon.wait_for_event("replica", slot=2, state="ready")

    second.disconnect()

    daemon.wait_for_event("replica", replica=on_second.name, state="unknown")
    assert [replica["state"] for replica in project.replicas("api", code=1)] == ["ready", "unknown"]
    assert runs(project) == before

    # The daemon still heals the other hosts while one is unreachable.
    on_first.remove(force=True)
    wait_for(lambda: [c.status for c in project.containers(host=first)] == ["running"], 60)

    second.power_off()
    second.boot()
    # After a reboot, the process id that a lock has recorded belongs to an unrelated process.
    record = f"/home/{USER}/.local/state/readyup/{project.name}/daemon.lock.pid"
    as_user = ["setpriv", f"--reuid={USER}", "sh", "-c"]
    unrelated_pid = second.run(
        *as_user, f"sleep 600 >/dev/null 2>&1 & echo $! | tee {record}"
    ).strip()
    event_count = len(daemon.so_far().events())
    second.reconnect()

    wait_for(lambda: {"slot": 2, "state": "ready"} in changes(daemon, event_count), 100)
    assert "sleeping" in second.run("cat", f"/proc/{unrelated_pid}/status")
    assert [container.id for container in project.containers(host=second)] == [on_second.id]
    assert len(daemon.so_far().events("refilled")) == 1

    on_second.remove(force=True)
    daemon.wait_for_event("refilled", slot=2)
    wait_for(lambda: [c.status for c in project.containers(host=second)] == ["running"])
    daemon.signal(signal.SIGTERM)
    daemon.wait().expect(0)
    assert len(project.containers()) == 2


def test_a_forgotten_host_loses_its_replicas_and_returns_with_no_duplicate(project, first, second):
    project.compose(api=server(project, 1, replicas=2, restart="always"))
    project.deploy()
    [kept] = project.containers(host=second)
    first.power_off()

    refusal = project.run("scale", "api=3", code=3).stderr
    assert first.address in refusal
    assert "readyup forget" in refusal
    assert "nowhere" in project.run("forget", "nowhere", code=2).stderr

    project.run("forget", first.login)

    moved = {container.id for container in project.containers(host=second)}
    assert len(moved) == 2
    assert kept.id in moved
    assert project.status()["ready"] is True
    assert "nothing to change" in project.deploy().stderr

    first.boot()
    [stale] = wait_for(lambda: project.containers(host=first))
    daemon = project.start("daemon")
    daemon.wait_for_line(f"Removed {stale.name}")
    daemon.signal(signal.SIGTERM)
    daemon.wait().expect(0)
    assert ids(project) == moved

    assert "is reachable again" in project.deploy().stderr

    assert len(project.containers(host=first)) == 1
    [stayed] = project.containers(host=second)
    assert stayed.id in moved
    folders = [host.home / ".local/state/readyup" / project.name for host in (first, second)]
    returned, other = ({it.name: it.read_text() for it in f.glob("rev*.json")} for f in folders)
    assert returned == other
    assert len(other) == 3
    assert project.status()["ready"] is True
