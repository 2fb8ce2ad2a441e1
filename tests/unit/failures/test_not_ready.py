"""The cause that is named for a container that still runs."""

import pytest

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.diagnose import diagnose
from readyup.supervisor.model.replica import Socket
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition
from readyup.supervisor.planner.observation import Evidence

CRASH = [
    "Traceback (most recent call last):",
    '  File "/app/main.py", line 2, in <module>',
    "ModuleNotFoundError: No module named 'faiss'",
]
WORK = ["going on", "loading the index", "warming the cache", "model.safetensors: 3%"]
LISTENING = [Socket("0.0.0.0", 8000, True)]


def timed_out(log=(), detail="tcp 8000: nothing is listening", output="", sockets=()):
    condition = Condition("failed", "timeout", Evidence("run", output=output), detail)
    service = Service("api", {"expose": ["8000"]})
    return diagnose(FailureContext(service, condition, log=log, sockets=sockets))


@pytest.mark.parametrize("after", [[], ["INFO: Watching for changes"], ['"GET /ok" 503'] * 200])
def test_a_crash_behind_a_living_process_is_the_cause(after):
    found = timed_out([*CRASH, *after])

    assert found.cause.endswith("it logged: ModuleNotFoundError: No module named 'faiss'")
    assert (found.code, str(found.location)) == ("missing_module", "/app/main.py:2")
    assert "timeout" not in found.hint


def test_a_retry_loop_is_the_cause():
    log = [f"WARNING attempt {n}: connect ECONNREFUSED 10.0.0.2:5432, retrying" for n in range(9)]

    assert timed_out(log).code == "connection_refused"


def test_an_error_that_the_program_got_past_is_not_the_cause():
    found = timed_out([*CRASH, *WORK])

    assert found.cause.endswith("its last output: model.safetensors: 3%")
    assert "faiss" not in found.cause + found.hint
    assert "raise `x-readyup.timeout`" in found.hint


def test_a_server_on_loopback_is_the_cause_whatever_it_has_logged():
    assert timed_out(CRASH, sockets=[Socket("127.0.0.1", 8000, True)]).code == "listens_on_loopback"


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ('{"error":"REDIS_URL is not set"}', "Set REDIS_URL under the `environment` of api."),
        ('{"status":"the index is corrupt"}', ""),
    ],
)
def test_a_response_that_names_the_problem_is_the_cause(body, hint):
    found = timed_out(detail="GET /ok on port 8000 answered 503", output=body, sockets=LISTENING)

    assert found.cause.endswith(body)
    assert found.hint == hint


def test_a_response_that_says_it_is_loading_gets_the_advice_to_wait():
    found = timed_out(
        detail="GET /ok on port 8000 answered 503", output="loading", sockets=LISTENING
    )

    assert "raise `x-readyup.timeout`" in found.hint


def test_an_error_before_the_server_started_is_not_the_cause_of_a_404():
    log = [*CRASH, "INFO:     Application startup complete."]

    found = timed_out(log, "GET /ok on port 8000 answered 404", sockets=LISTENING)

    assert (found.code, found.hint) == ("probe_failed", "")


@pytest.mark.parametrize("level", ["WARNING", "ERROR"])
def test_a_retry_that_has_succeeded_is_not_the_cause(level):
    log = [*[f"{level} cache: connection refused, retrying"] * 3, "INFO connected to cache"]

    assert timed_out(log).code == "timeout"


def test_a_page_is_summed_up_by_its_title():
    page = "<html>\n<title>DisallowedHost\n at /ok</title>\n</html>"

    found = timed_out(detail="GET /ok on port 8000 answered 400", output=page, sockets=LISTENING)

    assert found.cause.endswith("answered 400: DisallowedHost at /ok")


def test_a_health_check_that_calls_another_port_is_told_the_right_one():
    service = Service("api", {"healthcheck": {"test": ["CMD", "curl", "localhost:8080/ok"]}})
    condition = Condition("failed", "unhealthy", detail="its health check fails")

    found = diagnose(FailureContext(service, condition, sockets=LISTENING))

    assert found.hint == "Make the health check call port 8000."
