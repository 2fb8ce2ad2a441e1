"""Tests `status`, `logs`, `why` and `deploy --keep-failed`, and their JSON output."""

import shutil
import signal

from support import free_port

EVENTS = {"note", "progress", "replica", "log", "failure", "teardown", "verdict"}


def test_status_shows_the_live_state_and_needs_neither_file_nor_ledger(project, tmp_path):
    port = free_port()
    project.compose(
        api=project.agent("http=8000", ports=[f"127.0.0.1:{port}:8000"]),
        index=project.agent("tcp=80", expose=["80"], replicas=2),
    )
    verdict = project.deploy("--json").verdict
    api = project.container("api")

    status = project.status()

    assert (verdict["ok"], verdict["revision"], verdict["failures"]) == (True, 1, [])
    expected = {"schema": 1, "project": project.name, "revision": 1, "ready": True}
    assert expected.items() <= status.items()
    counts = {s["name"]: (s["desired"], s["ready"]) for s in status["services"]}
    assert counts == {"api": (1, 1), "index": (2, 2)}
    [replica] = next(s for s in status["services"] if s["name"] == "api")["replicas"]
    expected = {"name": api.name, "slot": 1, "state": "ready", "host": "local", "restarts": 0}
    assert expected.items() <= replica.items()
    assert replica["ports"] == {"8000/tcp": f"127.0.0.1:{port}"}
    assert api.id.startswith(replica["container"])

    project.containers("index")[1].kill()
    states = [replica["state"] for replica in project.replicas("index", code=1)]
    assert states[0] == "ready"
    assert states[1] in ("failed", "stopped")

    shutil.rmtree(project.state_dir)
    assert api.name in project.run("status", "-p", project.name, cwd=tmp_path, code=1).stdout
    project.down("-p", project.name, cwd=tmp_path)
    project.assert_nothing_left()
    project.run("status", code=1)


def test_logs_are_prefixed_and_can_be_filtered_tailed_and_followed(project):
    project.compose(
        api=project.agent("print=first", "print=up", "gate=on", "print=later", ready={"log": "up"}),
        db=project.agent("print=tables", ready={"log": "tables"}),
    )
    project.deploy()

    def log_lines(*args):
        lines = project.run("logs", *args).stdout.splitlines()
        return sorted(("api" if "api" in line else "db", line.split()[-1]) for line in lines)

    assert log_lines() == [("api", "first"), ("api", "up"), ("db", "tables")]
    assert log_lines("api", "--tail", "1") == [("api", "up")]
    assert "apu" in project.run("logs", "apu", code=2).stderr

    follow = project.start("logs", "--follow")
    follow.wait_for_line("up$")
    project.open_gate("on")
    follow.wait_for_line("api.*later$")
    follow.signal(signal.SIGINT)
    assert "Traceback" not in follow.wait().stderr


def test_a_failure_is_a_stream_of_json_events_and_why_repeats_it(project, tmp_path):
    project.compose(api=project.agent("print=loading", "raise=no model", ready={"tcp": 80}))

    result = project.deploy("--json", "-v", code=1)

    for event in result.events():
        assert event["schema"] == 1
        assert event["time"]
        assert event["event"] in EVENTS
    kinds = [event["event"] for event in result.events()]
    assert kinds.index("replica") < kinds.index("failure") < kinds.index("teardown")
    assert "loading" in str(result.events("log", service="api"))
    assert {"service", "replica", "slot", "state", "probe", "detail"} <= set(
        result.events("replica")[0]
    )
    assert result.verdict["ok"] is False
    assert {"complete": True, "left": []}.items() <= result.verdict["teardown"].items()
    expected = {"service": "api", "reason": "exited", "exit_code": 1}
    assert expected.items() <= result.failure.items()
    assert result.failure["cause"] == "RuntimeError: no model"
    project.assert_nothing_left()

    why = project.run("why", "-p", project.name, cwd=tmp_path).stdout
    assert result.failure["replica"] in why
    assert all(line in why for line in result.failure["log"])
    report = project.run("why", "--json").json()
    assert report["schema"] == 1
    assert "RuntimeError: no model" in str(report)
