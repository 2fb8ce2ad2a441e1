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
