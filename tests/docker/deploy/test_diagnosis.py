"""Tests that a failed deploy names the cause, and gives a hint on how to fix it."""

import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import NEVER, free_port
from support.images import Image, busybox


def test_running_out_of_memory_names_memory_and_the_limit(project):
    limit = {"resources": {"limits": {"memory": "32M"}}}
    project.compose(api=project.agent("eat=500", deploy=limit, ready={"tcp": 8000}))

    failure = project.deploy_failure("--timeout", NEVER)

    assert failure["reason"] == "oom"
    assert "memory" in failure["cause"]
    assert "32" in failure["cause"]
    assert failure["hint"]


def test_a_plain_exit_137_is_not_blamed_on_memory(project):
    project.compose(api=project.shell("exit 137", mem_limit="32m"))

    failure = project.deploy_failure()

    assert (failure["reason"], failure["exit_code"]) == ("exited", 137)
    assert "memory" not in failure["cause"]


def test_a_server_that_listens_only_on_loopback_is_diagnosed(project, route):
    project.compose(api=project.agent("http=127.0.0.1:8000", ports=["127.0.0.1::8000"]))

    failure = project.deploy_failure("--timeout", "4s")

    assert "127.0.0.1" in failure["cause"]
    assert "0.0.0.0" in failure["hint"]


def test_a_port_in_use_fails_the_deploy_even_if_it_answers_and_works_once_free(project):
    class AlwaysOk(BaseHTTPRequestHandler):
        """Answers every GET with status 200."""

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    port = free_port()
    project.compose(
        api=project.agent("http=8000", ports=[f"{port}:8000"], ready={"http": {"port": 8000}})
    )
    with HTTPServer(("127.0.0.1", port), AlwaysOk) as other_server:
        threading.Thread(target=other_server.serve_forever, daemon=True).start()
        try:
            failure = project.deploy_failure("--timeout", NEVER)
        finally:
            other_server.shutdown()

    assert failure["reason"] == "launch"
    assert str(port) in failure["cause"]
    assert failure["hint"]
    project.deploy()
    assert '"ok": true' in project.get(port)


def test_an_image_for_another_cpu_is_diagnosed(project, engine):
    program = bytearray(busybox(engine))
    program[18:20] = struct.pack("<H", 21)  # The ELF header's machine: 64-bit PowerPC.
    tag = f"{project.name}-foreign:latest"
    Image({"busybox": bytes(program)}, "ppc64le", ["/busybox", "sleep", "3600"]).load(engine, tag)
    project.compose(api={"image": tag})

    failure = project.deploy_failure("--timeout", NEVER)

    assert "ppc64le" in failure["cause"]
    assert engine.version()["Arch"] in failure["cause"] + failure["hint"]
    assert "platform" in failure["hint"]


@pytest.mark.parametrize("init", [False, True], ids=["directly", "under an init"])
def test_a_missing_command_is_diagnosed(project, init):
    project.compose(api=project.service(["uvicron", "app:app"], init=init))

    failure = project.deploy_failure("--timeout", NEVER)

    assert "uvicron" in failure["cause"]
    assert "OCI runtime" not in failure["cause"]
    assert failure["hint"]


@pytest.mark.parametrize(
    "test", [["CMD", "curl", "-f", "localhost"], "curl -f localhost || exit 1"], ids=["exec", "sh"]
)
def test_a_health_check_that_calls_a_missing_program_fails_at_once(project, test):
    project.compose(api=project.agent(healthcheck={"test": test, "interval": "1h"}))

    failure = project.deploy_failure("--timeout", NEVER)

    assert "curl" in failure["cause"]
    assert failure["hint"]


def test_an_unhealthy_replica_fails_with_the_output_of_its_health_check(project):
    check = {"test": "printf 'disk is %s' full; exit 1", "interval": "200ms", "retries": 2}
    project.compose(api=project.agent(healthcheck=check))

    result = project.deploy("--timeout", NEVER, code=1)

    assert "health" in result.critical
    assert "disk is full" in result.stderr
    assert '"unhealthy"' in project.run("why", "--json").stdout
    project.assert_nothing_left()


def test_a_failure_that_the_agent_reports_is_the_cause(project):
    project.compose(api=project.agent("kit", "fail=no API key", ready="status"))

    failure = project.deploy_failure("--timeout", NEVER)

    assert failure["reason"] == "reported"
    assert "no API key" in failure["cause"]


def test_an_exception_inside_reporting_is_the_cause_and_is_quoted_once(project):
    project.compose(api=project.agent("kit", "raise=no model", ready="status"))

    failure = project.deploy_failure("--timeout", NEVER)

    assert "RuntimeError: no model" in failure["cause"]
    assert failure["log"].count("Traceback (most recent call last):") == 1


def test_a_port_that_never_opens_ends_as_a_timeout_that_says_what_was_tried(project):
    source = """
        import time
        from readyup_agent import reporting
        with reporting(port=8123):
            time.sleep(3600)
    """
    project.compose(api=project.python(source, ready="status", timeout="4s"))

    failure = project.deploy_failure()

    assert failure["reason"] == "timeout"
    assert "8123" in failure["cause"]
    assert "refused" in failure["cause"]
