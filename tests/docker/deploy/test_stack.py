"""Tests a deploy of ten replicas in six stages, each of which depends on the one before."""

from support import NEVER, free_port, is_listening

STAGES = {"store": 1, "index": 2, "rank": 2, "draft": 2, "review": 2, "api": 1}
CAUSE = "ModuleNotFoundError: No module named 'faiss'"


def stages(project, port):
    """Return the services. Each one crashes unless the one before it already answers."""
    services, before = {}, None
    for name, replicas in STAGES.items():
        services[name] = project.agent(
            f"print=hello from {name}",
            *([f"fetch=http://{before}:8000/"] if before else []),
            "http=8000",
            replicas=replicas,
            ready={"http": {"port": 8000}},
            depends_on=before and {before: {"condition": "service_healthy"}},
        )
        before = name
    services["api"]["ports"] = [f"127.0.0.1:{port}:8000"]
    return services


def test_all_ten_replicas_get_ready_and_down_leaves_nothing(project):
    port = free_port()
    project.compose(**stages(project, port))

    result = project.deploy()

    assert "10/10" in result.stderr
    assert "hello from" not in result.output
    assert '"ok": true' in project.get(port)
    assert {s["name"]: s["ready"] for s in project.status()["services"]} == STAGES

    project.down()

    project.assert_nothing_left()
    assert not is_listening(port)


def test_one_broken_import_fails_at_once_and_only_its_log_is_quoted(project):
    port = free_port()
    services = stages(project, port)
    services["api"]["command"].insert(-1, "import=faiss")
    project.compose(**services)

    result = project.deploy("--timeout", NEVER, "-v", code=1)

    assert result.critical.startswith(
        f"CRITICAL: deploy failed: api is 0/1 ready: {CAUSE} (/agent/"
    )
    [(replica, log)] = result.quotes.items()
    assert replica.startswith(f"{project.name}-api-1-")
    assert "Traceback (most recent call last):" in log
    assert CAUSE in log
    assert f"{replica} status=exited code=1 ---" in result.stderr
    assert result.stderr.index("--- end container log") < result.stderr.index("Removed 10 cont")
    assert "hello from index" in result.output
    project.assert_nothing_left()
    assert not is_listening(port)
