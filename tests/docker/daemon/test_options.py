"""Tests the daemon's options, its systemd unit file and its webhook."""

import os
import socket
import subprocess
import urllib.error
from dataclasses import replace

import pytest

from readyup.supervisor.daemon.webhook import WebhookSender
from readyup.supervisor.events import CrashLoop
from readyup.supervisor.model.settings import WebhookSettings
from support import wait_for

CRASH_LOOP = CrashLoop("shop", "index", 1, 3, "no database")


def test_systemd_accepts_the_unit_and_reads_its_values_back(systemd_analyze, project, tmp_path):
    state = tmp_path / 'a "b" 100% $HOME\\'
    flags = ["-p", project.name, "--listen", "9464", "--json", "--max-backoff", "5m"]
    text = project.run("daemon", "--print-unit", *flags, env={"READYUP_STATE_DIR": str(state)})
    unit = project.write(f"readyup-{project.name}.service", text.stdout)

    def verify(**env):
        command = ["systemd-analyze", "verify", "--man=no", unit]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=60, env=os.environ | env
        )

    done = verify()
    assert done.returncode == 0
    assert unit.name not in done.stdout + done.stderr
    dump = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Environment: READYUP_STATE_DIR={state}\n" in dump
    assert f"readyup daemon -p {project.name} --max-backoff=5m" in dump
    assert "--json --listen=9464" in dump


def test_a_listen_port_that_is_in_use_is_named_in_the_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = project.run("daemon", "-p", project.name, "--listen", str(port), code=3)
    assert f"Cannot listen on 127.0.0.1:{port}" in result.stderr


def test_the_daemon_listens_on_loopback_and_prints_only_json(linux, project, daemon):
    watcher = daemon("-p", project.name, expect_line="is not deployed")

    with open("/proc/net/tcp") as table:
        assert f" 0100007F:{watcher.port:04X} 00000000:0000 0A " in table.read()
    with pytest.raises(urllib.error.HTTPError, match="404"):
        project.get(watcher.port, "/other")
    with socket.create_connection(("127.0.0.1", watcher.port)):
        assert watcher.healthy, "an idle client blocks no other client"

    result = watcher.stop()
    assert result.stderr == ""
    assert all(event["schema"] == 1 and event["time"] for event in result.events())
    assert "the agents keep running" in result.events()[-1]["text"]


def test_a_daemon_that_loses_its_lock_stands_by_and_takes_it_again(project, daemon):
    watcher = daemon("-p", project.name, expect_line="is not deployed")
    (lock,) = project.state_dir.rglob("daemon.lock")

    lock.unlink()

    watcher.wait_for_line("This daemon is no longer the leader")
    watcher.until(lambda: lock.exists() and watcher.metric("readyup_daemon_on_duty") == 1)


def test_the_unit_names_its_hosts_and_their_key(project):
    key = project.write("key", "")
    flags = ["-p", project.name, "--host", "ops@127.0.0.1:1", "-i", "key"]
    unit = project.run("daemon", "--print-unit", *flags, env={"SSH_AUTH_SOCK": "/run/a"}).stdout
    assert f"--host ops@127.0.0.1:1 -i {key} " in unit
    assert "Environment=SSH_AUTH_SOCK=/run/a\n" in unit


def test_the_webhook_is_retried_and_never_follows_a_redirect(receiver):
    receiver.answers = [302]
    warnings = []
    sender = WebhookSender(warnings.append)

    sender.send(WebhookSettings({"url": receiver.url.replace("//", "//ops:p%40ss@")}), CRASH_LOOP)

    wait_for(lambda: len(receiver.messages) == 2)
    sender.close()
    assert [message["text"] for message in receiver.messages] == [CRASH_LOOP.text] * 2
    assert receiver.headers[1]["Authorization"] == "Basic b3BzOnBAc3M="
    assert warnings == []


def test_the_webhooks_text_escapes_the_cause_and_its_field_does_not(receiver):
    sender = WebhookSender(pytest.fail)

    sender.send(WebhookSettings({"url": receiver.url}), replace(CRASH_LOOP, cause="<!channel>"))

    (message,) = wait_for(lambda: receiver.messages)
    sender.close()
    assert message["text"].endswith("in a row: &lt;!channel&gt;")
    assert message["cause"] == "<!channel>"


def test_a_webhook_that_hangs_has_a_bounded_backlog(receiver):
    receiver.open.clear()
    warnings = []
    sender = WebhookSender(warnings.append)
    sender.send(WebhookSettings({"url": receiver.url}), CRASH_LOOP)
    wait_for(lambda: receiver.messages)

    for _ in range(105):
        sender.send(WebhookSettings({"url": receiver.url}), CRASH_LOOP)

    assert warnings == ["The webhook is 100 messages behind; this one is dropped."] * 5
    sender.close()


def test_the_warning_about_a_failed_webhook_shows_only_its_host(receiver):
    receiver.answers = [500] * 4
    warnings = []
    sender = WebhookSender(warnings.append)
    sender.send(WebhookSettings({"url": receiver.url}), CRASH_LOOP)
    wait_for(lambda: receiver.messages)

    sender.close()

    assert wait_for(lambda: warnings) == ["The webhook at 127.0.0.1 failed: it returned HTTP 500"]
