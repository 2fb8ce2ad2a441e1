"""Tests cases that could be mistaken for readiness, or for the cause of a failure."""

import socket

from support import NEVER, wait_for

PUBLISHED = {"READYUP_PROBE_ROUTE": "published"}


def test_another_program_on_a_host_network_port_is_not_mistaken_for_the_replica(project):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        project.compose(api=project.agent(network_mode="host", ready={"tcp": port}))

        failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["reason"], failure["cause"]) == (
        "launch",
        f"host port {port} is already in use",
    )


def test_a_pass_of_the_engines_health_check_waits_briefly_for_a_declared_port(project):
    check = {"test": ["CMD", "true"], "interval": "100ms"}
    project.compose(unused=project.agent(expose=["5432"], healthcheck=check))

    result = project.deploy("--json")

    assert result.events("replica", state="ready")[0]["age"] >= 5


def test_a_check_that_hangs_from_its_first_try_does_not_outlast_the_timeout(project):
    check = {"test": ["CMD", "sleep", "3600"], "timeout": NEVER, "interval": NEVER}
    project.compose(api=project.agent(healthcheck=check))

    failure = project.deploy_failure("--timeout", "2s")

    assert failure["reason"] == "timeout"
    assert "has not finished" in failure["cause"]


def test_a_long_check_output_keeps_its_last_line_and_no_piece_of_a_secret(project):
    script = 'for i in $$(seq 400); do echo "$$API_KEY"; done; echo the real reason; exit 1'
    project.compose(
        api=project.agent(
            environment={"API_KEY": "sk-abcdefghijklmnopqrstuvwxyz0123456789"},
            ready={"exec": ["sh", "-c", script]},
        )
    )

    failure = project.deploy_failure("--timeout", "4s")

    assert failure["cause"].endswith("the real reason")
    assert set(failure["probe_output"]) == {"***", "the real reason"}


def test_with_no_route_an_internal_network_allows_a_status_probe_but_no_http_probe(project):
    internal_network = {"networks": {"default": {"internal": True}}}
    project.compose(internal_network, worker=project.agent("kit", "ready", ready="status"))
    project.deploy(env=PUBLISHED)
    project.down("--volumes", env=PUBLISHED)

    project.compose(internal_network, api=project.agent("http=8000", ready={"http": 8000}))
    failure = project.deploy_failure("--timeout", NEVER, env=PUBLISHED)

    assert failure["reason"] == "launch"
    assert "internal" in failure["hint"]


def test_a_traceback_from_an_earlier_run_is_not_the_cause_of_the_current_exit(project):
    script = """
        if [ -e /tmp/pid ]; then echo "fatal: stale pid file"; exit 1; fi
        touch /tmp/pid; echo "ValueError: harmless"; sleep 1; echo up; exec sleep 3600
    """
    project.compose(api=project.shell(script, ready={"log": "^up"}))
    project.deploy()

    result = project.run("restart", "api", "--json", code=4)

    assert result.failure["cause"].endswith("fatal: stale pid file")
    assert "ValueError: harmless" not in result.failure["log"]


def test_an_undo_does_not_call_a_replica_ready_that_it_has_only_started(project):
    check = {"test": ["CMD", "test", "!", "-e", "/tmp/bad"], "interval": "200ms", "retries": 1}
    project.compose(db=project.agent(healthcheck=check))
    project.deploy()
    project.container("db").exec_run("touch /tmp/bad")
    wait_for(lambda: project.container("db").health == "unhealthy", 60)
    project.compose(db=project.agent("exit=1", healthcheck=check | {"test": ["CMD", "false"]}))

    result = project.deploy("--json", code=1)

    assert "ready" not in result.states("db")
    assert "was not healthy before the deploy" in result.stdout
    assert project.container("db").status == "running"
