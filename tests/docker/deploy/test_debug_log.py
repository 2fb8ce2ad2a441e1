"""Tests what `--debug` prints during a real deploy."""

import json
import re

SECRET = "sk-live-0123456789"


def test_it_logs_steps_and_requests_to_stderr_without_secrets(project):
    probe = {"exec": ["sh", "-c", f"echo checking {SECRET}; false"]}
    leaky = project.shell("echo $API_KEY; sleep 1; exit 3", ready=probe)
    worker = project.agent("kit", "ready", ready="status")
    project.compose(api=leaky | {"environment": {"API_KEY": SECRET}}, worker=worker)

    result = project.deploy("--json", "--debug", code=1)

    assert [json.loads(line) for line in result.stdout.splitlines()][-1]["event"] == "verdict"
    assert re.search(r"command: deploy\n.*reading \S+compose.yaml", result.stderr, re.DOTALL)
    steps = "writing the intent", "Create api:1", "/containers/create", "undoing revision 1"
    assert re.search(".*".join(steps), result.stderr, re.DOTALL)
    assert re.search(r"Start \S+ \((\w{12})\).*/containers/\1\w+/start", result.stderr, re.DOTALL)
    assert SECRET not in result.stderr
    # The store's password, and those of its users.
    assert not re.search(r"\b[0-9a-f]{40}\b", result.stderr)
    assert "DEBUG" not in project.run("status", code=1).stderr
    assert "DEBUG" not in project.run("status", code=1, env={"READYUP_DEBUG": "0"}).stderr
    assert "XRANGE on the project's store: ok" not in result.stderr
