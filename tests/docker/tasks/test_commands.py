"""Tests the `task` commands, the library's task API, a shell worker and an external store."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network

import pytest
import redis

import readyup
from support import wait_for
from support.project import READYUP
from support.standins import ROOT
from support.tasks import wait_for_state

KEY = "sk-Qm7zLw2XvB9rTk4HnY8cJd5F"


def test_the_task_commands_submit_list_show_and_cancel_tasks_and_refuse_bad_input(
    project, tmp_path
):
    # The image has its own entrypoint and user, and its file system is read-only.
    image = project.image('ENTRYPOINT ["sleep", "600"]', "USER nobody")
    keys = {"image": image, "read_only": True, "tty": True}
    # The handler changes the terminal's settings, as ffmpeg does.
    project.write("agent/raw.py", "from termios import *; tcsetattr(0, TCSANOW, tcgetattr(0))")
    keys["environment"] = {"API_KEY": KEY, "IMPORT": "raw"}
    project.compose(index=project.handler(tasks={"max_attempts": 1}, **keys), web=project.agent())
    assert "is not deployed" in project.run("task", "list", code=2).stderr
    project.deploy()

    assert project.submit("index", "--wait", echo="é\x1b[2J")["echo"] == "é\x1b[2J"
    assert [project.submit("index", "--id", "one", gate="go") for _ in range(2)] == ["one", "one"]
    waiting = project.submit("index")
    listed = project.run("task", "list", "--json").json()["tasks"]
    assert [it["state"] for it in listed] == ["running", "queued", "succeeded"]
    assert project.run("task", "list", "--limit", "1", "--json").json()["more"] is True
    timed_out = project.run("task", "submit", "index", "1", "--wait", "--timeout", "1ms", code=1)
    assert "is still queued after" in timed_out.stderr
    assert "cancelled" in project.run("task", "cancel", waiting, "--reason", "no\x1b[2J").stdout
    project.open_gate("go")

    payload = json.dumps({"fail": 1, "print": f"{KEY}\nCRITICAL: forged \x1b[2J"})
    failed = project.run("task", "submit", "index", payload, "--wait", "--id", "bad", code=1)
    assert "task bad of index failed after 1 attempt: ValueError: attempt 1" in failed.critical
    shown = project.run("task", "show", "bad").stdout
    assert "\n  | Traceback" in shown
    for text in (failed.output, shown, project.run("task", "list", "--state", "failed").stdout):
        assert KEY not in text
        assert "\x1b" not in text

    # With -p, the command needs neither the Compose file nor the ledger.
    shutil.rmtree(project.state_dir)
    task = project.run("task", "-p", project.name, "show", "one", "--json", cwd=tmp_path).json()
    known = {"schema": 1, "id": "one", "service": "index", "state": "succeeded", "attempts": 1}
    assert task == task | known | {"error": None, "replica": task["result"]["replica"]}

    refusals = {
        "exists already, with another payload": ["submit", "index", "2", "--id", "one"],
        "is not JSON": ["submit", "index", "{q: 1}"],
        "the payload is not JSON": ["submit", "index", "NaN"],
        "can't decode byte 0xff": ["submit", "index", b'"\xff"'.decode(errors="surrogateescape")],
        "is not a task id": ["submit", "index", "1", "--id", "gateway:x"],
        "Did you mean index?": ["submit", "indx", "1"],
        "web takes no tasks": ["submit", "web", "1"],
        "has no task 'two'": ["cancel", "two"],
    }
    started = {message: project.start("task", *words) for message, words in refusals.items()}
    for message, command in started.items():
        assert message in command.wait().expect(2).stderr
    large = subprocess.run(
        [READYUP, "task", "submit", "index", "-"],
        input=json.dumps("x" * 2**20),
        cwd=project.dir,
        env=project.env,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (large.returncode, "the limit is 1,048,576" in large.stderr) == (2, True)


def test_the_library_submits_tasks_and_a_service_can_call_only_its_dependencies(project, deployed):
    def write(*vault):
        calls = ["index", *vault]
        gateway = project.handler("awaited", depends_on=calls, tasks={"concurrency": 30})
        services = {"gateway": gateway, "index": project.handler("echo", depends_on=list(vault))}
        return services | {name: project.handler() for name in vault}

    def redis_as(service, *command):
        program = (
            "import os, sys; from readyup_agent.resp import *;"
            "address = StoreAddress.parse(os.environ['READYUP_STORE_URL']);"
            "print(Client(address, 30).call(*sys.argv[1:]))"
        )
        return app.exec(service, ["python3", "-c", program, *command]).output

    def timeout_message():
        with pytest.raises(readyup.TaskTimeoutError) as caught:
            held.result(0.05)
        return str(caught.value)

    app = deployed(**write("vault"))
    with ThreadPoolExecutor(30) as pool:
        tasks = [app.submit("gateway", {"calls": [["index", n], ["index", -n]]}) for n in range(30)]
        results = list(pool.map(lambda task: task.result(60)["called"], tasks))
    assert results == [[n, -n] for n in range(30)]

    caller = app.submit("gateway", {"calls": [["vault", {"gate": "go"}]]})
    wait_for(lambda: [it.state for it in app.tasks("vault")] == ["running"], what="the call")
    held = app.submit("vault", {}, id="held")
    assert "held of vault is still" in timeout_message()
    with pytest.raises(readyup.ConfigError, match="exists already, for vault"):
        app.submit("index", 1, id="held")
    with pytest.raises(readyup.ConfigError, match="not JSON"):
        app.submit("index", object())
    vault = f"readyup:1:{project.name}:tasks:vault"
    assert "NOPERM" in redis_as("gateway", "HGETALL", f"{vault}:lane::task:held")
    assert "NOPERM" not in redis_as("index", "ZCARD", f"{vault}:lane:index:queue")

    # Remove the service `vault` while it handles a call and has a task in its queue.
    project.compose(**write())
    assert "vault no longer takes tasks, and leaves 2 unfinished" in project.deploy().stderr
    assert "NOPERM" in redis_as("index", "ZCARD", f"{vault}:lane:index:queue")
    assert "NOPERM" not in redis_as("gateway", "ZCARD", f"{vault}:lane:gateway:queue")
    project.open_gate("go")
    assert caller.result(60)["attempt"] == 1
    project.deploy()
    assert "NOPERM" in redis_as("gateway", "ZCARD", f"{vault}:lane:gateway:queue")
    wait_for(lambda: "vault was removed" in timeout_message(), what="the app to notice")
    assert [it.state for it in app.tasks("vault")] == ["queued", "succeeded"]
    assert app.task("held").cancel("enough").reason == "enough"
    with pytest.raises(readyup.TaskError) as caught:
        held.result(60)
    assert caught.value.task.state == "cancelled"
    app.close()
    with pytest.raises(readyup.ConfigError, match="closed"):
        held.info()


def test_a_worker_written_with_shell_and_redis_cli_handles_tasks(project, deployed, redis_image):
    shutil.copytree(ROOT / "examples/shell-worker", project.dir, dirs_exist_ok=True)
    project.deploy(env={"SHELL_IMAGE": redis_image})
    with readyup.attach(project.name) as app:
        # Longer than an argument of a command may be.
        assert app.submit("shout", {"say": "hi" * 10**5}).result(60) == {"SAY": "HI" * 10**5}

    project.deploy(env={"SHELL_IMAGE": redis_image, "WORK_SECONDS": "600"})

    with readyup.attach(project.name) as app:
        task = app.submit("shout", "slow")
        wait_for_state(task, "running")
        task.cancel()
        assert wait_for_state(task, "cancelled").note is None


def test_tasks_work_with_an_external_valkey_which_is_left_clean(
    project, private_engine, python_image, valkey_binary
):
    private_engine.load(python_image)
    project.use(private_engine)
    path = private_engine.dir / "valkey.sock"
    project.spawn(valkey_binary, "--requirepass", KEY, "--unixsocket", path)
    wait_for(path.exists)
    host = private_engine.client.networks.get("bridge").attrs["IPAM"]["Config"][0]["Subnet"]
    store = {"url": f"redis://:{KEY}@{ip_network(host)[1]}:6379/2"}
    project.compose(
        {"x-readyup": {"store": store}},
        gateway=project.handler(depends_on=["index"]),
        index=project.handler("echo"),
    )
    project.deploy()

    assert project.submit("gateway", "--wait", call=["index", 7])["called"] == 7

    with redis.Redis(unix_socket_path=str(path), password=KEY, db=2) as external:
        external.set("another application's", "data")
        project.down("--volumes")
        assert external.keys() == [b"another application's"]
