"""Tests that the root cause of a real program's failure reaches the user, with its hint."""

import json

from support import NEVER

CHAINED_HANDLER = """\
import os

def handle(payload):
    try:
        os.environ["SEARCH_API_KEY"]
    except KeyError as error:
        raise RuntimeError("no search") from error
"""


def test_a_crash_behind_a_living_process_is_shown_before_the_verdict_that_names_it(project):
    source = """
        import threading, time
        threading.Thread(target=lambda: __import__("faiss")).start()
        time.sleep(3600)
    """
    project.compose(api=project.python(source, ready={"tcp": 8000}))

    result = project.deploy("--json", "--timeout", "6s", code=1)

    events = [json.loads(line) for line in result.stdout.splitlines()]
    (warning,) = [it["text"] for it in events if "is still running, but" in it.get("text", "")]
    (failure,) = events[-1]["failures"]
    assert "No module named 'faiss'" in warning
    assert "No module named 'faiss'" in failure["cause"]
    assert (failure["reason"], failure["code"]) == ("timeout", "missing_module")


def test_a_variable_that_is_only_in_the_env_file_is_found_there(project):
    source = """
        import os
        try:
            os.environ["SEARCH_API_KEY"]
        except KeyError as error:
            raise RuntimeError("the agent cannot start") from error
    """
    project.compose(api=project.python(source, ready={"tcp": 8000}))
    project.write(".env", "SEARCH_API_KEY=abcdef123456\n")

    failure = project.deploy_failure("--timeout", NEVER)

    assert failure["cause"].startswith("KeyError: 'SEARCH_API_KEY', which led to RuntimeError")
    assert failure["code"] == "missing_variable"
    assert "is in .env" in failure["hint"]
    assert "missing_variable" in project.run("why", "--json").stdout


def test_a_failed_task_gets_its_root_cause_and_a_hint(project):
    project.write("app/agent.py", CHAINED_HANDLER)
    settings = {"handler": "agent:handle", "tasks": {"max_attempts": 1}}
    mount = {"volumes": ["./app:/code:ro"], "working_dir": "/code"}
    project.compose(agent=project.service(**mount, **settings))
    project.deploy()

    result = project.run("task", "submit", "agent", "{}", "--wait", code=1)

    assert "KeyError: 'SEARCH_API_KEY', which led to RuntimeError: no search" in result.critical
    assert result.critical.endswith("(/code/agent.py:5)")
    assert "Hint: Set SEARCH_API_KEY" in result.stderr


def test_a_crash_that_a_pipeline_hides_is_warned_of(project):
    project.compose(seed=project.shell("python3 -c 'import faiss' | cat"))

    result = project.deploy()

    assert "has exited with code 0, but has logged an error: ModuleNotFoundError" in result.stderr


def test_a_server_whose_workers_have_died_is_no_longer_ready(project):
    source = """
        import os, socket, time
        server = socket.create_server(("", 8000))
        while not os.path.exists("/tmp/died"):
            server.accept()[0].close()
        time.sleep(3600)
    """
    project.compose(api=project.python(source, expose=[8000]))
    project.deploy()
    die = "import socket; open('/tmp/died', 'w'); socket.create_connection(('127.0.0.1', 8000))"
    assert project.container("api").exec_run(["python3", "-c", die]).exit_code == 0

    (replica,) = project.replicas("api", code=1)

    assert "has not accepted a connection" in replica["detail"]
