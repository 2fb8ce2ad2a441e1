"""Runs the example in which FastAPI streams an agent's tokens, through a deploy of both."""

import json
import shutil
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import yaml

from support.examples import build_base_image
from support.ports import free_port
from support.standins import ROOT


class Chats:
    """A client of the example's web service."""

    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}/chats"

    def _open(self, path="", data=None, headers=(), method=None):
        headers = {"Content-Type": "application/json", **dict(headers)}
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=90
        )

    def ask(self, text):
        with self._open(data=json.dumps({"text": text}).encode()) as response:
            return json.load(response)["id"]

    def stop(self, chat):
        self._open(f"/{chat}", method="DELETE").close()

    def follow(self, chat, after=0):
        """Yield the name and the data of each event, from one connection."""
        with self._open(f"/{chat}", headers={"Last-Event-ID": str(after)}) as response:
            for line in response:
                if line.startswith(b"event: "):
                    yield line[7:].decode().strip(), json.loads(next(response)[6:])


@pytest.mark.long
def test_the_example_keeps_streaming_through_a_deploy_of_both_services(
    project, python_image, proxy_image, sdks
):
    shutil.copytree(ROOT / "examples/streaming-chat", project.dir, dirs_exist_ok=True)
    build = {"args": {"PYTHON_IMAGE": build_base_image(project, python_image, sdks)}}
    # The mount has the installed packages.
    keys = {"build": build, "volumes": [f"{sdks}:/sdks:ro"], "x-readyup": {"check_mounts": False}}
    project.write(
        "compose.override.yaml", yaml.safe_dump({"services": {"web": keys, "agent": keys}})
    )
    project.env["PORT"] = str(port := free_port())
    project.deploy(timeout=200)
    old = {project.container(name).id for name in ("web", "agent")}
    chats, words, deployed = Chats(port), " ".join(map(str, range(9000))), threading.Event()
    long_chat = chats.ask(words)
    stream = chats.follow(long_chat)
    events = [next(stream)]

    def chat_meanwhile():
        answers, is_last = [], False
        while not is_last:
            is_last = deployed.is_set()
            *tokens, (end, answer) = chats.follow(chats.ask("tea"))
            assert (end, "".join(data for _, data in tokens)) == ("answer", answer)
            answers.append(answer)
        return answers

    with ThreadPoolExecutor() as threads:
        short_chats = threads.submit(chat_meanwhile)
        try:
            project.deploy(env={"RELEASE": "2"}, timeout=200)
        finally:
            deployed.set()
        answers = short_chats.result()

    assert (answers[0], answers[-1]) == ("Release 1 heard: tea", "Release 2 heard: tea")
    for name in ("web", "agent"):
        assert sorted(it["state"] for it in project.replicas(name)) == ["draining", "ready"]
    assert old < {it.id for it in project.containers()}
    assert project.task(long_chat)["state"] == "running"
    chats.stop(long_chat)
    *events, end = events + list(stream)
    assert end == ("failure", "cancelled")
    assert {name for name, _ in events} == {"token"}
    assert f"Release 1 heard: {words}".startswith("".join(data for _, data in events))
    # The new web replica serves this connection.
    assert list(islice(chats.follow(long_chat, after=5), len(events) - 5)) == events[5:]


def test_a_fake_task_runs_the_examples_handler_and_a_graphs_own_invoke(project, python_image, sdks):
    shutil.copytree(ROOT / "examples/streaming-chat", project.dir, dirs_exist_ok=True)
    program = """
import agent, test_agent
from readyup_agent import FakeTask
test_agent.test_the_tokens_make_up_the_answer()
state = FakeTask().run(agent.StateGraph(agent.MessagesState).add_node(
    "model", lambda state: {"messages": [agent.AIMessage("yes")]}
).add_edge(agent.START, "model").compile().invoke, {"messages": [["user", "tea?"]]})
print([(it["type"], it["content"]) for it in state["messages"]])
"""
    mounts = {sdks: "/sdks", ROOT / "agent": "/kit/readyup_agent", project.dir: "/app"}
    flags = [word for it in mounts.items() for word in ("-v", "{}:{}:ro".format(*it))]
    flags += ["--rm", "--network", "none", "-w", "/app", "-e", "PYTHONPATH=/sdks:/kit"]

    run = project.spawn("docker", "run", *flags, python_image, "python3", "-c", program)

    assert run.wait().expect(0).stdout == "[('human', 'tea?'), ('ai', 'yes')]\n"
