"""The exit codes, the JSON and the labels of real commands."""

import json
import signal
from pathlib import Path

import pytest
import typer.main

from readyup.cli.commands import app
from support.json_shapes import shape
from support.project import NEVER
from support.ssh_fixtures import shared_rig, ssh_project  # noqa: F401


def observed(what, result):
    yield f"{what} exits {result.code}"
    for it in map(json.loads, result.stdout.splitlines()):
        yield from shape(f"event {it['event']}" if "event" in it else what, it)


def last_line(what, result):
    """Which events come before the last line depends on timing."""
    yield f"{what} exits {result.code}"
    is_indented = result.stdout.startswith("{\n")
    last = json.loads(result.stdout if is_indented else result.stdout.splitlines()[-1])
    yield from [f"{what} ends with {last['event']}"] if "event" in last else shape(what, last)


def test_what_commands_print_and_return(project, python_image, keeps):
    facts = []

    def run(what, *words, **options):
        facts.extend(observed(what, project.start(*words, "--json", **options).wait()))

    def write(command):
        project.write("api/Dockerfile", f"FROM {python_image}")
        api = project.shell(command, ready={"tcp": 8000}, ports=["127.0.0.1::8000"], build="api")
        # The obsolete key earns a note.
        project.compose({"version": "3"}, api=api | {"image": f"{project.name}-api"})

    write("exec nc -ll -p 8000 -e true")
    run("deploy", "deploy")
    facts += [f"label {it}" for it in project.container("api").labels if it.startswith("readyup.")]
    run("status", "status")
    run("ls", "ls")
    write("echo broken; exit 7")
    run("plan", "plan", "--no-build")
    run("a failed deploy", "deploy", "-v", "--no-build")
    for command in ("history", "why", "doctor"):
        run(command, command)

    write("exec sleep 3600")
    deploy = project.start("deploy", "--json", "--no-build", "--timeout", NEVER)
    deploy.wait_for_event("replica", state="starting")
    deploy.signal(signal.SIGTERM)
    facts += observed("a deploy that gets SIGTERM", deploy.wait())

    run("down", "down")
    run("status after down", "status")
    run("a deploy with no engine", "deploy", env={"DOCKER_HOST": f"unix://{project.dir}/none"})
    project.write("compose.yaml", "services: {api: {imgae: x}}")
    run("a deploy of a bad file", "deploy")

    keeps("output", facts)


def test_what_the_other_commands_print_and_return(project, python_image, keeps):
    facts = []

    def run(*words, rest=()):
        facts.extend(last_line(" ".join(words), project.start(*words, "--json", *rest).wait()))

    def write(version):
        script = f"echo version {version}; exec nc -ll -p 8000 -e true"
        sync = {"watch": [{"action": "sync", "path": "api", "target": "/tmp/api"}]}
        api = project.shell(script, expose=["8000"], build="api", develop=sync)
        project.compose(api=api | {"image": f"{project.name}-api"})

    project.write("api/Dockerfile", f"FROM {python_image}")
    write(1)
    run("version")
    run("config")
    run("build")
    run("pull", "--ignore-buildable")
    run("up", rest=["--no-build"])
    write(2)
    project.deploy("--no-build")
    facts += observed("logs", project.start("logs", "--json", "--previous").wait())
    run("rollback")
    run("scale", rest=["api=1"])
    run("restart", rest=["api"])
    run("stop")
    run("start")
    run("cp", rest=["api/Dockerfile", "api:/tmp"])
    run("run", "--detach", rest=["api", "true"])
    run("stats", "--no-stream")
    run("prune", "--dry-run")
    run("doctor", "--report")
    run("daemon", "--uninstall")
    for words, event in (["watch", "--no-up"], "watch"), (["daemon"], "note"):
        running = project.start(*words, "--json")
        running.wait_for_event(event, **({"state": "waiting"} if event == "watch" else {}))
        running.signal(signal.SIGTERM)
        facts.append(f"{words[0]} exits {running.wait().code}")
    printed = project.run("test", "--no-build", "--", "env").stdout.splitlines()
    names = (line.partition("=")[0] for line in printed)
    facts += [f"test sets {it}" for it in names if it.startswith(("READYUP_API", "READYUP_PROJ"))]

    # Not every engine measures usage. json.txt has its fields.
    keeps("other-output", [it for it in facts if "[].usage" not in it])


@pytest.mark.long
def test_what_the_commands_for_hosts_print_and_return(ssh_project, keeps):  # noqa: F811
    def run(*words):
        return last_line(words[0], ssh_project.start(*words, "--json").wait())

    ssh_project.compose(api=ssh_project.shell("exec sleep 3600"))
    ssh_project.deploy()

    keeps("hosts", [*run("setup", "--dry-run"), *run("forget", ssh_project.rig.hosts[1].login)])


def test_every_command_that_prints_json_has_its_output_listed():
    def with_json(name, command):
        if any("--json" in it.opts for it in command.params):
            yield name
        for word, inner in getattr(command, "commands", {}).items():
            yield from with_json(f"{name} {word}".strip(), inner)

    files = Path(__file__).with_name("promised").glob("*.txt")
    ran = [line for it in files for line in it.read_text().splitlines() if " exits " in line]
    commands = [*with_json("", typer.main.get_command(app))]

    assert "task show" in commands
    assert [it for it in commands if not any(line.startswith(f"{it} ") for line in ran)] == []


def test_what_the_task_commands_print_and_return(project, keeps):
    project.compose(adder=project.service(handler="math:fsum", tasks={"max_attempts": 1}))
    project.deploy()
    facts = []

    for name, payload in ("good", "[1, 2]"), ("bad", "null"):
        done = project.start("task", "submit", "adder", payload, "--id", name, "--wait").wait()
        facts.append(f"task submit --wait of a {name} task exits {done.code}")
    for words in ["show", "bad"], ["list"], ["cancel", "good"]:
        facts += observed(f"task {words[0]}", project.start("task", *words, "--json").wait())
    for words in ["show", "good", "--tree"], ["show", "good", "--follow"], ["retry", "bad"]:
        done = project.start("task", *words, "--json").wait()
        facts += last_line(" ".join(["task", words[0], *words[2:]]), done)
    followed = project.start("task", "submit", "adder", "[1]", "--follow").wait()
    facts += last_line("task submit --follow", followed)
    variables = project.container("adder").attrs["Config"]["Env"]
    facts += [f"variable {it.partition('=')[0]}" for it in variables if it.startswith("READYUP_")]

    keeps("tasks", facts)
