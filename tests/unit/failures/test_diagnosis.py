"""The cause that is named for what engines and programs really print."""

import pytest

from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.diagnose import diagnose
from readyup.supervisor.model.replica import Replica, Socket
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition
from readyup.supervisor.probes.command import missing_program

SERVICE = Service("api", {"expose": ["8000"]})
PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1\n    boom()\n'


def cause_of_exit(log, code=1):
    replica = Replica("id", "shop-api-1-0000", "api", 1, state="exited", exit_code=code)
    return diagnose(
        FailureContext(SERVICE, Condition("failed", "exited"), replica, log.splitlines())
    )[0]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (PYTHON + "app.Oops: one\nsecond line\nINFO shutting down", "app.Oops: one second line"),
        (f"{PYTHON}KeyError: 1\n\nDuring handling:\n\n{PYTHON}Stop: 2", "Stop: 2"),
        (
            "ERROR:    " + PYTHON + "OSError: no\nERROR:    Application startup failed.",
            "OSError: no",
        ),
        (
            "Error: Cannot find module 'x'\n    at load (a.js:1)\n\nNode.js v20",
            "Error: Cannot find module 'x'",
        ),
        ("panic: no config\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:5", "panic: no config"),
        ("starting\nFATAL: bad config\nbye", "it exited with code 1: FATAL: bad config"),
        (PYTHON + "loading\n    again()\nINFO: up\nOSError: no\nlate", "OSError: no"),
        (
            f"{PYTHON}ImportError: no\n"
            + f"{PYTHON}gunicorn.errors.HaltServer: <HaltServer>\n" * 9,
            "ImportError: no",
        ),
        (
            f"WARNING:root:no uvloop\n{PYTHON}ImportError: uvloop\nthe folder is empty",
            "it exited with code 1: the folder is empty; earlier, it logged: ImportError: uvloop",
        ),
        (
            f"{PYTHON}KeyError: 'OVERRIDE_FILE'\n\nDuring handling of the above exception\n\n"
            f"{PYTHON}json.JSONDecodeError: bad",
            "json.JSONDecodeError: bad; raised while handling KeyError: 'OVERRIDE_FILE'",
        ),
        (
            f"ERROR:root:no start\n{PYTHON}OSError: bad disk",
            "OSError: bad disk; logged as: no start",
        ),
        ("", "it exited with code 1 and printed nothing"),
        (
            PYTHON + "OSError: retrying\n" + "working\n" * 30 + "done",
            "it exited with code 1: done; earlier, it logged: OSError: retrying",
        ),
    ],
)
def test_the_exception_that_ended_the_program_is_the_cause(log, cause):
    assert cause_of_exit(log) == cause


def test_code_137_alone_is_not_called_a_lack_of_memory():
    assert cause_of_exit("", 137) == "it exited with code 137, the code for SIGKILL"


@pytest.mark.parametrize(
    "message",
    [
        "Bind for 0.0.0.0:8080 failed: port is already allocated",
        "Error starting userland proxy: listen tcp4 0.0.0.0:8080: bind: address already in use",
        "failed to bind host port for 0.0.0.0:8080:172.18.0.2:80/tcp: address already in use",
        "failed to bind host port 0.0.0.0:8080/tcp: address already in use",
        "ports are not available: exposing port TCP 0.0.0.0:8080 -> 0.0.0.0:0: "
        "listen tcp 0.0.0.0:8080: bind: address already in use",
    ],
)
def test_a_taken_port_is_named_in_each_engine_s_wording(message):
    cause, *_ = diagnose(FailureContext(SERVICE, Condition("failed", "launch", detail=message)))

    assert cause == "host port 8080 is already in use"


def test_a_program_on_another_port_is_told_from_one_that_is_slow():
    sockets = [Socket("127.0.0.11", 40000, True), Socket("0.0.0.0", 8080, True)]
    failure_context = FailureContext(
        SERVICE, Condition("failed", "timeout", detail="nothing is listening"), sockets=sockets
    )

    assert diagnose(failure_context)[0].endswith(
        "nothing is listening; it listens on port 8080 instead"
    )


@pytest.mark.parametrize(
    ("script", "code", "output", "main", "missing"),
    [
        ("curl -f x", 127, "sh: 1: curl: not found", "serve", "curl"),
        ("curl -f x || exit 1", 1, "bash: line 1: curl: command not found", "serve", "curl"),
        ("curl -f x || wget -q x", 1, "sh: curl: not found", "serve", None),
        ("curl -f x", 127, "sh: curl: not found", "apk add curl && serve", None),
        ("/tmp/check.sh", 127, "sh: 1: /tmp/check.sh: not found", "serve", None),
        ("curl -f x", 22, "error: x: not found", "serve", None),
    ],
)
def test_a_check_is_hopeless_only_if_its_program_cannot_appear(script, code, output, main, missing):
    assert missing_program(["sh", "-c", script], Completed(code, output), [main]) == missing


def test_a_default_tcp_probe_that_times_out_names_the_running_probe():
    replica = Replica("id", "shop-api-1-0000", "api", 1, state="running")
    context = FailureContext(SERVICE, Condition("failed", "timeout"), replica)

    assert "ready: running" in diagnose(context).hint
