"""Tests what keeps commands fast: few imports, few engine requests and bounded log reading.

These tests count instead of measuring time. The timings are in bench/.
"""

import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile
from types import SimpleNamespace

import pytest

from readyup.providers.docker.api import client
from readyup.supervisor.events import Note, Output
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.reconcile import log_follower
from readyup.supervisor.util.masking import Masker
from support import NEVER
from support.relay import Relay

SERVE = "echo ok >/tmp/index.html; exec busybox httpd -f -p 8000 -h /tmp"
# Each takes from 20 ms to a second to import.
SLOW_IMPORTS = {
    "boto3",
    "docker",
    "httpx",
    "lightkube",
    "paramiko",
    "prometheus_client",
    "pydantic",
}
SLOW_IMPORTS |= {"redis", "requests", "rich", "yaml"}


def imported_modules(project, *args):
    result = project.run(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = set(re.findall(r"^import time:.*\| +(\S+)$", result.stderr, re.M))
    assert "typer" in modules
    return modules


@pytest.fixture
def calls(project, engine):
    """Counts the project's requests to the engine, with ids left out."""
    counted = Counter()

    def count(data):
        for method, path in re.findall(rb"^([A-Z]+) /v[\d.]+(/[^ ?]*)", data):
            counted[re.sub("[0-9a-f]{64}", "ID", f"{method.decode()} {path.decode()}")] += 1

    upstream = engine.api._custom_adapter.socket_path
    with tempfile.TemporaryDirectory() as folder, Relay(upstream, count, f"{folder}/docker.sock"):
        project.env["DOCKER_HOST"] = f"unix://{folder}/docker.sock"
        yield counted


@pytest.mark.parametrize("args", [["--help"], ["deploy", "--help"]], ids=" ".join)
def test_help_imports_no_library_and_nothing_of_the_supervisor(project, args):
    modules = imported_modules(project, *args)

    assert not SLOW_IMPORTS & modules
    assert {m for m in modules if m.startswith("readyup.supervisor.")} == {
        "readyup.supervisor.errors"
    }


def test_deploy_and_status_make_only_the_imports_and_requests_that_they_need(project, calls):
    project.compose(api=project.shell(SERVE, replicas=4, ready={"http": 8000}))

    assert SLOW_IMPORTS & imported_modules(project, "deploy") == {"pydantic", "yaml"}
    assert calls["POST /containers/create"] == 4
    assert calls["POST /containers/ID/exec"] == 0

    calls.clear()
    assert SLOW_IMPORTS & imported_modules(project, "status") == {"yaml"}
    assert {call.split()[0] for call in calls} == {"GET"}
    # Each container is inspected before and after its probe, in each round of listing.
    assert 8 <= calls["GET /containers/ID/json"] <= 4 * (1 + calls["GET /containers/json"])


def test_a_deploy_does_not_import_the_healer_and_a_read_does_not_import_the_transaction(project):
    project.compose(api=project.shell(SERVE, ready={"http": 8000}))
    healer, transaction = (
        f"readyup.supervisor.{name}" for name in ("planner.healing.heal", "operations.transaction")
    )

    assert {healer, transaction} & imported_modules(project, "deploy") == {transaction}
    for command in ("status", "logs", "ls", "config"):
        assert transaction not in imported_modules(project, command), command


def test_threads_share_one_request_for_the_engines_info(project, calls, monkeypatch):
    monkeypatch.setattr(client, "_SHARING", 3600)
    engine = client.Api({"base_url": project.env["DOCKER_HOST"]})

    with closing(engine), ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: engine.info["ID"], range(8)))) == 1

    assert calls["GET /info"] == 1


def test_endless_output_does_not_delay_the_removal_of_its_container(monkeypatch):
    def logs(replica, *, since, tail, follow=False):
        while follow:
            yield 1, b"x" * 60_000 + b"\n"
        yield 1, f"the last {tail}\n".encode()

    class Stream:
        """A log stream that another thread can close, which a plain generator does not allow."""

        def __init__(self, *args, **options):
            self.chunks, self.open = logs(*args, **options), True

        def __iter__(self):
            return takewhile(lambda _: self.open, self.chunks)

        def close(self):
            self.open = False

    monkeypatch.setattr(log_follower, "_FLUSH_TIMEOUT", 3600)
    events = []
    follower = log_follower.LogFollower(SimpleNamespace(logs=Stream), Masker(), events.append)

    follower.flush(Replica("id", "api-1", "api", 1, state="exited"))

    assert Output("api", "api-1", ["the last 40"]) in events
    assert [e.level for e in events if isinstance(e, Note)] == ["warning"]


def test_the_last_lines_of_very_large_output_are_shown(project):
    # The engine reads short lines most slowly, and this prints more than it can keep up with.
    source = """
        import sys
        for _ in range(20):
            sys.stdout.write(("x" * 999 + "\\n") * 1000)
        sys.stdout.write("y\\n" * 200_000 + "the end\\n")
        sys.exit(1)
    """
    project.compose(api=project.python(source, ready={"tcp": 80}))

    result = project.deploy("-v", "--timeout", NEVER, code=1)

    tailed = re.findall(r"^\S*api\S* \| (.*)$", result.stderr, re.M)
    assert tailed[-1] == "the end"
    whole = len(tailed) == 220_001
    assert whole or "faster than it could be shown. Its last lines follow." in result.stderr
    project.assert_nothing_left()
