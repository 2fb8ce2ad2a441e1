"""Tests the agent kit's status reports when the store is slow, unreachable or misconfigured."""

import threading

import pytest

from readyup_agent import reporting
from support import wait_for
from support.relay import Relay


class Stall:
    """A relay hook that blocks the first request containing a word, and its connection."""

    def __init__(self, word):
        self._word = word
        self.began, self.end = threading.Event(), threading.Event()

    def __call__(self, data):
        if self._word in data and not self.began.is_set():
            self.began.set()
            self.end.wait(60)


def xadds_received(store):
    with store.client() as client:
        return client.info("commandstats")["cmdstat_xadd"]["calls"]


@pytest.mark.parametrize("ending", ["stopped", "failed"])
def test_a_heartbeat_delayed_in_the_network_is_not_stored_after_the_final_report(
    store, monkeypatch, ending
):
    stall = Stall(b"healthy")
    with Relay(store.port, stall) as relay:
        monkeypatch.setenv("READYUP_STORE_URL", store.agent_url(relay.port))
        with reporting() as status:
            status.ready()
            assert stall.began.wait(30)
            if ending == "failed":
                status.fail("gave up")
        store.wait_for(ending)

        before = xadds_received(store)
        stall.end.set()
        wait_for(lambda: xadds_received(store) > before)

    assert store.statuses()[-1] == ending


def test_a_connection_that_stops_answering_is_replaced(store, monkeypatch):
    stall = Stall(b"healthy")
    with Relay(store.port, stall) as relay:
        monkeypatch.setenv("READYUP_STORE_URL", store.agent_url(relay.port))
        with reporting() as status:
            status.ready()
            store.wait_for("healthy")
        assert stall.began.is_set()
        stall.end.set()


def test_reports_resume_when_the_store_comes_back(store, capsys):
    with reporting() as status:
        store.wait_for("starting")
        store.kill()
        status.ready()
        wait_for(lambda: "cannot report" in capsys.readouterr().err)
        store.start()
        store.wait_for("healthy")


def test_a_final_report_is_retried(store, monkeypatch):
    attempts = []

    def drop_the_first_two(data):
        if b"failed" in data:
            attempts.append(data)
            return len(attempts) > 2
        return True

    with Relay(store.port, drop_the_first_two) as relay:
        monkeypatch.setenv("READYUP_STORE_URL", store.agent_url(relay.port))
        with reporting() as status:
            status.fail("no API key")

    assert store.reports()[-1] == {"status": "failed", "reason": "no API key"}


def test_an_agent_runs_to_its_end_when_no_report_gets_through(store, run_agent, monkeypatch):
    monkeypatch.setenv("READYUP_STORE_URL", store.agent_url().replace("s3cret", "wr0ng"))
    result = run_agent("""
        with reporting() as status:
            status.ready()
        print("done")
    """)

    assert (result.code, result.stdout) == (0, "done\n")
    assert result.stderr.count("WRONGPASS") == 1
    assert "wr0ng" not in result.stderr


def test_a_bad_url_is_named_without_its_password(store, monkeypatch, capsys):
    monkeypatch.setenv("READYUP_STORE_URL", "redis://index:s3cret/0")
    with reporting() as status:
        status.ready()

    warning = capsys.readouterr().err
    assert "READYUP_STORE_URL" in warning
    assert "s3cret" not in warning


def test_a_user_limited_to_the_one_key_can_still_report(store):
    with store.client() as client:
        client.execute_command("ACL", "SETUSER", "index", "resetkeys", f"~{store.key}")
    with reporting() as status:
        status.ready()
        store.wait_for("healthy")
