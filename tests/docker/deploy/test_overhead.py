"""What the speed of the commands rests on, counted instead of timed. bench/ has the times."""

import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile
from types import SimpleNamespace

import pytest

from readyup.providers.docker.api import client as api
from readyup.supervisor.events import Note, Output
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.reconcile import log_follower as tails
from readyup.supervisor.util.masking import Masker
from support import NEVER
from support.relay import Relay

SERVE = "echo ok >/tmp/index.html; exec busybox httpd -f -p 8000 -h /tmp"
# Each takes from 20 ms to a second to import.
DEAR = {"boto3", "docker", "httpx", "lightkube", "paramiko", "prometheus_client", "pydantic"}
DEAR |= {"redis", "requests", "rich", "yaml"}


def imported(project, *args):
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
    modules = imported(project, *args)

    assert not DEAR & modules
    assert {m for m in modules if m.startswith("readyup.supervisor.")} == {
        "readyup.supervisor.errors"
    }


def test_deploy_and_status_import_and_ask_only_what_they_need(project, calls):
    project.compose(api=project.shell(SERVE, replicas=4, ready={"http": 8000}))

    assert DEAR & imported(project, "deploy") == {"docker", "pydantic", "requests", "yaml"}
    assert calls["POST /containers/create"] == 4
    assert calls["POST /containers/ID/exec"] == 0

    calls.clear()
    assert DEAR & imported(project, "status") == {"docker", "requests", "yaml"}
    assert {call.split()[0] for call in calls} == {"GET"}
    # Each container is seen before its probe and after it, in each of the rounds of listing.
    assert 8 <= calls["GET /containers/ID/json"] <= 4 * (1 + calls["GET /containers/json"])


def test_threads_share_one_answer_about_the_engine(project, calls, monkeypatch):
    monkeypatch.setattr(api, "_SHARING", 3600)
    engine = api.Api({"base_url": project.env["DOCKER_HOST"]})

    with closing(engine), ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: engine.info["ID"], range(8)))) == 1

    assert calls["GET /info"] == 1


def test_a_flood_does_not_hold_up_its_containers_removal(monkeypatch):
    def logs(replica, *, since, tail, follow=False):
        while follow:
            yield 1, b"x" * 60_000 + b"\n"
        yield 1, f"the last {tail}\n".encode()

    class Stream:
        """A generator cannot be closed by another thread."""

        def __init__(self, *args, **options):
            self.chunks, self.open = logs(*args, **options), True

        def __iter__(self):
            return takewhile(lambda _: self.open, self.chunks)

        def close(self):
            self.open = False

    monkeypatch.setattr(tails, "_DRAIN", 3600)
    events = []
    following = tails.Tails(SimpleNamespace(logs=Stream), Masker(), events.append)

    following.drain(Replica("id", "api-1", "api", 1, state="exited"))

    assert Output("api", "api-1", ["the last 40"]) in events
    assert [e.level for e in events if isinstance(e, Note)] == ["warning"]


def test_the_end_of_a_flood_is_shown(project):
    # Short lines, which the engine reads back slowest, and more of them than it keeps up with.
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
    assert whole or "more than could be shown in time. Its last lines follow." in result.stderr
    project.assert_nothing_left()
