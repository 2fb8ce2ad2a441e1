"""Tests crash loops: back-off, restarts by the engine, failure reports and the webhook."""

import signal

import pytest

from support import free_port

# Ready until the test opens the gate `crash`; from then on every run fails.
CRASHING = (
    "echo run $(cat /proc/sys/kernel/random/uuid); test -e /agent/crash.open || echo up; "
    "until test -e /agent/crash.open; do sleep 0.1; done; echo 'error: no database'; exit 7"
)
CAUSE = "it exited with code 7: error: no database"


def crashing(project, script=CRASHING, **keys):
    return project.shell(script, ready={"log": "^up"}, volumes=["./agent:/agent:ro"], **keys)


def restart_policy(container):
    container.reload()
    return container.attrs["HostConfig"]["RestartPolicy"]["Name"] or "no"


def test_a_crash_loop_backs_off_counts_each_run_once_and_recovers(project, daemon, receiver):
    hook = {"url": receiver.url, "headers": {"X-Team": "search"}}
    project.compose({"x-readyup": {"notify": hook}}, api=crashing(project, restart="always"))
    project.deploy()
    watcher = daemon("--max-backoff", "2s", "--stable-after", "1s")

    project.open_gate("crash")
    failures = watcher.wait_for_events("failure", 5)

    assert {(f["exit_code"], f["cause"]) for f in failures} == {(7, CAUSE)}
    runs = [[line for line in f["log"] if line.startswith("run ")][-1] for f in failures]
    assert len(set(runs)) == len(runs)
    assert "in a row; next try in" in watcher.command.so_far().stdout
    watcher.wait_for_line("The engine restarts it")
    assert len({failure["replica"] for failure in failures}) > 1, "the daemon took over"
    assert watcher.metric("readyup_replicas_looping", service="api") == 1

    (project.dir / "agent/crash.open").unlink()
    watcher.until(lambda: len(receiver.messages) == 2)
    loop, recovery = receiver.messages
    assert (loop["event"], loop["service"], loop["cause"]) == ("crash_loop", "api", CAUSE)
    assert CAUSE in loop["text"]
    assert recovery["event"] == "recovered"
    assert recovery["failures"] == len(watcher.events("failure"))
    assert receiver.headers[0]["X-Team"] == "search"
    api = project.container("api")
    watcher.until(lambda: restart_policy(api) == "always", "the file's restart policy")

    api.kill()
    watcher.wait_for_replacement(api)
    assert "SIGKILL. Replacing it." in watcher.command.so_far().stdout, (
        "the failure count was reset"
    )


def test_a_crash_loop_shows_in_status_delays_no_other_service_and_ends_with_a_deploy(
    project, daemon, receiver
):
    def write(api):
        web = project.agent("tcp=8000", ready={"tcp": 8000}, depends_on=["api"])
        project.compose({"x-readyup": {"notify": receiver.url}}, api=api, web=web)

    write(crashing(project))
    project.deploy()
    watcher = daemon()
    receiver.open.clear()
    project.open_gate("crash")
    watcher.until(lambda: receiver.messages)

    web = project.container("web")
    web.kill()
    watcher.wait_for_replacement(web)

    def replica_in_backoff():
        return next((r for r in project.replicas("api", 1) if r["state"] == "backoff"), None)

    row = watcher.until(replica_in_backoff)
    assert row["failures"] >= 3
    assert row["cause"] == CAUSE
    assert 0 <= row["retry_in"] <= 60
    table = watcher.until(lambda: "backoff" in (it := project.run("status", code=1).output) and it)
    assert CAUSE in table

    # The next daemon reads the saved crash loop, so it can report the recovery.
    watcher.command.kill()
    receiver.open.set()
    watcher = daemon("--stable-after", "1s")
    write(crashing(project, "echo up; sleep 3600", restart="always"))
    project.deploy()
    assert restart_policy(project.container("api")) == "always"
    watcher.until(lambda: receiver.messages[-1]["event"] == "recovered")
    # The first message is sent again if its answer was held for longer than the webhook waits.
    distinct = dict.fromkeys((message["event"], message["time"]) for message in receiver.messages)
    assert [event for event, _ in distinct] == ["crash_loop", "recovered"]
    assert receiver.messages[-1]["failures"] >= 3


def test_a_crash_keeps_its_log_and_exit_code_when_the_engine_restarts_it_first(project, daemon):
    script = "rm -f /tmp/die; echo up; until test -e /tmp/die; do sleep 0.1; done; echo bye; exit 9"
    project.compose(api=crashing(project, script, restart="unless-stopped"))
    project.deploy()
    watcher, api = daemon(), project.container("api")
    watcher.wait_for_events("replica", state="ready")

    watcher.command.signal(signal.SIGSTOP)
    api.exec_run(["touch", "/tmp/die"], detach=True)
    watcher.until(lambda: api.logs().count(b"up") == 2)
    watcher.command.signal(signal.SIGCONT)

    watcher.wait_for_events("replica", 2, state="ready")
    watcher.wait_for_events("failure")
    watcher.wait_for_passes()
    (failure,) = watcher.events("failure")
    assert (failure["exit_code"], failure["log"]) == (9, ["up", "bye"])
    assert "code=9" in project.run("why").output
    (row,) = project.replicas("api")
    assert (row["container"], row["restarts"]) == (api.id, 1)


@pytest.mark.long
def test_reports_are_bounded_and_an_unreachable_webhook_delays_nothing(project, daemon):
    noisy = CRASHING.replace(
        "exit 7", "head -c 300000 /dev/zero | tr '\\0' x | fold -w 999; exit 7"
    )
    hook = f"http://127.0.0.1:{free_port()}/hooks/s3cr3t"
    project.compose({"x-readyup": {"notify": hook}}, api=crashing(project, noisy, replicas=3))
    project.deploy()
    watcher = daemon("--max-backoff", "50ms")

    project.open_gate("crash")
    watcher.wait_for_events("failure", 23)

    assert "s3cr3t" not in watcher.stop().output
    reports = list(project.state_dir.rglob("report-*"))
    assert 0 < len(reports) <= 21
    assert max(report.stat().st_size for report in reports) < 80_000
