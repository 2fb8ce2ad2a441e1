"""Scheduled jobs on every provider."""

import re
from datetime import datetime

import pytest

from support.daemon import Daemon

OFTEN = "*/3 * * * * *"
LONG = [pytest.param(it, marks=pytest.mark.long) for it in ("local", "ssh", "ec2")]


@pytest.fixture(params=["kubernetes", *LONG])
def site(request):
    return request.getfixturevalue(f"{request.param}_project")


def schedules(site):
    return {it["service"]: it for it in site.status()["schedules"]}


def test_runs_succeed_fail_and_time_out_and_down_removes_them(site):
    broken = "echo 'FATAL: the disk is full' >&2; exit 3"
    site.compose(
        {"volumes": {"data": {}}},
        api=site.agent("http=8000", ready={"tcp": 8000}, expose=[8000]),
        good=site.shell(
            "wget -qO- http://api:8000/ >/data/got && echo fetched",
            schedule=OFTEN,
            depends_on=["api"],
            volumes=["data:/data"],
        ),
        broken=site.shell(broken, schedule="0 0 29 2 *"),
    )
    assert "will not run on schedule" in site.deploy().stderr
    assert "nothing to change" in str(site.deploy())
    assert schedules(site)["good"]["last_run"] is None
    daemon = Daemon(site)

    [first, *_] = daemon.wait_for_events("run", service="good", state="succeeded")
    logs = site.run("logs", "good").stdout
    assert re.search(rf"^{site.name}-good-\d{{8}}-\d{{6}}\S* +\| fetched$", logs, re.MULTILINE)
    found = schedules(site)
    assert found["good"]["last_success"] >= first["due"]
    assert datetime.fromisoformat(found["broken"]["next_run"]).timetuple()[1:4] == (2, 29, 0)

    site.compose(
        broken=site.shell(broken, schedule=OFTEN),
        stuck=site.shell("echo copying; sleep 600", schedule=OFTEN, timeout="8s"),
    )
    site.deploy()
    [failed, *_] = daemon.wait_for_events("run_failed", service="broken")
    assert failed["cause"] == "it exited with code 3: FATAL: the disk is full"

    def has_timed_out():
        # On a busy machine, a pod may not even start in that time.
        causes = [it["cause"] for it in daemon.events("run_failed", service="stuck")]
        return "it was still running after 8s; its last output: copying" in causes

    daemon.until(has_timed_out)
    assert daemon.events("run", service="stuck", state="skipped")
    reports = site.run("why", "--all", "--json").json()["failures"]
    assert ("stuck", "timeout", ["copying"]) in [
        (it["service"], it["reason"], it["log"]) for it in reports
    ]
    assert "broken runs at */3 * * * * * (UTC)" in site.run("status").stdout
    site.down("--volumes")
    daemon.stop()
    site.assert_nothing_left()
