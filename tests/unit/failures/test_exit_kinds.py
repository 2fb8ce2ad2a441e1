"""Whether waiting can heal an exit, judged from what real programs print."""

import pytest

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.diagnose import diagnose
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition

REFUSED = "ConnectionRefusedError: [Errno 111] Connection refused"
NO_MODULE = "ModuleNotFoundError: No module named 'faiss'"
TRACEBACK = ["Traceback (most recent call last):", '  File "a.py", line 1, in f']
GUNICORN = [
    "[ERROR] Worker (pid:7) exited with code 3",
    "Traceback (most recent call last):",
    *['  File "arbiter.py", line 1, in run', "    self.sleep()"] * 15,
    "gunicorn.errors.HaltServer: <HaltServer 'Worker failed to boot.' 3>",
]


def exit_kind(code, log):
    replica = Replica("id", "shop-api-1-0000", "api", 1, state="exited", exit_code=code)
    return diagnose(
        FailureContext(Service("api"), Condition("failed", "exited"), replica, log)
    ).kind


@pytest.mark.parametrize(
    "line",
    [
        REFUSED,
        "socket.gaierror: [Errno -3] Temporary failure in name resolution",
        "OSError: [Errno 113] No route to host",
        'psycopg2.OperationalError: could not translate host name "db" to address',
        "FATAL:  the database system is starting up",
        "pymysql.err.OperationalError: (2003, \"Can't connect to MySQL server on 'db'\")",
        "urllib.error.URLError: <urlopen error timed out>",
        "pika.exceptions.AMQPConnectionError",
        "httpx.ConnectError: All connection attempts failed",
        "Error: getaddrinfo ENOTFOUND db",
        "Error: P1001: Can't reach database server at `db:5432`",
        "dial tcp 172.18.0.2:5432: connect: connection refused",
        "java.net.UnknownHostException: kafka",
        'nginx: [emerg] host not found in upstream "api:8000"',
        "wget: bad address 'api:8000'",
    ],
)
def test_a_server_that_is_not_up_yet_is_transient(line):
    assert exit_kind(1, ["starting", line]) == "transient"
    assert exit_kind(3, [line, *GUNICORN]) == "transient"


@pytest.mark.parametrize(
    "line",
    [
        NO_MODULE,
        "ImportError: cannot import name 'x' from 'app'",
        "/usr/bin/python3: No module named app",
        "python3: can't open file '/app/main.py': [Errno 2] No such file or directory",
        "SyntaxError: invalid syntax",
        "KeyError: 'DATABASE_URL'",
        'ERROR:    Error loading ASGI app. Could not import module "main".',
        "Error: Cannot find module 'express'",
        "Error: Could not find or load main class App",
        'nginx: [emerg] unknown directive "lisen" in /etc/nginx/nginx.conf:3',
        "exec /app/server: exec format error",
        "java.lang.OutOfMemoryError: Java heap space",
    ],
)
def test_a_fault_in_the_image_or_the_file_is_permanent(line):
    assert exit_kind(1, ["starting", line]) == "permanent"
    assert exit_kind(3, [line, *GUNICORN]) == "permanent"


@pytest.mark.parametrize(
    ("code", "log", "kind"),
    [
        (1, [REFUSED, "connected", NO_MODULE], "permanent"),
        (1, [NO_MODULE, "going on without it", REFUSED], "transient"),
        (1, [REFUSED, *["working"] * 100, "ValueError: bad"], "unknown"),
        (1, ["FileNotFoundError: [Errno 2] No such file or directory: '/shared/key'"], "unknown"),
        (1, [NO_MODULE, "going on without it", "the database is not ready"], "transient"),
        (1, ["SyntaxError: Unexpected token < in JSON at position 0"], "unknown"),
        (1, ["failed to connect to `host=db`: FATAL: password authentication failed"], "unknown"),
        (1, ["WARNING: using asyncio", *TRACEBACK, NO_MODULE, "db is down"], "unknown"),
        (1, [*TRACEBACK, NO_MODULE, "db is down"], "unknown"),
        (1, [], "unknown"),
        (127, [REFUSED], "permanent"),
    ],
)
def test_the_exit_code_and_then_the_latest_sign_decide(code, log, kind):
    assert exit_kind(code, log) == kind
