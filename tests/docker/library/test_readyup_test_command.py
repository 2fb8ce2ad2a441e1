"""Tests `readyup test -- CMD`, which runs a command against an isolated deployment."""

import shlex
import signal
import sys

from support import NEVER, isolated, wait_for

CLIENT = """
import os, sys, urllib.request
print(*sorted(name for name in os.environ if name.startswith("READYUP_MY_API_8000")))
print(urllib.request.urlopen(os.environ["READYUP_MY_API_URL"]).status, *sys.argv[1:])
print(os.environ["READYUP_PROJECT"])
"""


def test_the_command_gets_the_addresses_and_its_exit_code_is_returned(project):
    api = project.agent("print=key sk-very-secret", "http=8000", ports=["8080:8000"])
    project.compose(**{"my-api": api | {"environment": {"API_KEY": "sk-very-secret"}}})

    command = [sys.executable, "-c", CLIENT, "-v", "$(a b)"]
    passed = project.run("test", "--", *command, env={"no_proxy": "*"})
    names, answer, name = passed.stdout.splitlines()
    keys = "ADDRESS", "HOST", "PORT", "URL"
    assert names.split() == [f"READYUP_MY_API_8000_{key}" for key in keys]
    assert (answer, name.startswith(f"{project.name}-")) == ("200 -v $(a b)", True)
    assert passed.quotes == {}

    failed = project.run("test", "--", "sh", "-c", "exit 7", code=7)
    assert list(failed.quotes.values()) == [["key ***"]]
    assert isolated.leftovers(project) == []


def test_the_common_options_select_what_is_deployed(project):
    api = project.shell(
        'echo "$WORD $(cat /data/seed)"; exec sleep 1h',
        ready={"log": "planted"},
        environment={"WORD": "${WORD}"},
        volumes=["./data:/data:ro"],
        profiles=["on"],
    )
    project.compose(api=api)
    project.write("elsewhere/data/seed", "planted")
    project.write("other.env", "WORD=chosen")
    options = f"-p {project.name}-x -f - --project-directory elsewhere --env-file other.env"
    readyup = f"{shlex.quote(sys.executable)} -m readyup.cli"
    script = f"{readyup} test {options} --profile on -- sh -c 'pwd; exit 7' <compose.yaml"

    result = project.spawn("sh", "-c", script).wait().expect(7)

    assert result.stdout == f"{project.dir}\n"
    [(replica, log)] = result.quotes.items()
    assert (replica.startswith(f"{project.name}-x-"), log) == (True, ["chosen planted"])
    assert isolated.leftovers(project) == []


def test_the_command_does_not_run_if_the_deploy_fails(project):
    project.compose(index=project.agent("import=faiss", expose=[1], timeout=NEVER))
    assert "not executable" in project.run("test", "--", "no-such-program", code=2).stderr
    assert "No module named 'faiss'" in project.run("test", "--", "touch", "ran", code=1).critical
    assert not (project.dir / "ran").exists()
    assert isolated.leftovers(project) == []


def test_signals_undo_the_deploy_or_reach_the_command(project):
    project.compose(api=project.agent("gate=go", "tcp=8000", expose=[8000], timeout=NEVER))

    def start(script):
        # A new session keeps it out of any terminal's foreground, wherever the suite runs.
        launch = "import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])"
        command = sys.executable, "-m", "readyup.cli", "test", "--", "sh", "-c", script
        return project.spawn(sys.executable, "-c", launch, *command)

    run = start("touch ran")
    run.wait_for_line("starting")
    run.signal(signal.SIGINT)
    run.wait_for_line("undoing the changes")
    run.signal(signal.SIGINT)
    assert run.wait().code in (130, -signal.SIGINT)
    assert not (project.dir / "ran").exists()
    assert isolated.leftovers(project) == []

    project.open_gate("go")
    run = start("trap 'echo got-int' INT; echo begun; while :; do sleep 0.1; done")
    run.wait_for_line("^begun")
    run.signal(signal.SIGINT)
    run.wait_for_line("^got-int")
    assert isolated.containers(project), "the command decides when it ends"
    run.signal(signal.SIGTERM)
    run.wait().expect(143)
    assert isolated.leftovers(project) == []

    start("kill -9 $PPID").wait().expect(-signal.SIGKILL)
    wait_for(lambda: not isolated.leftovers(project), 60)
