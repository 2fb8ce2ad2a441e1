"""Checks of an `App` that must pass on several targets."""

import json
import random
from urllib.request import ProxyHandler, build_opener

import pytest

import readyup


def get_json(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return json.load(response)


def answers(url):
    try:
        return get_json(url)["ok"]
    except OSError:
        return False


def check_exec(app, service):
    # More than all buffers on the way hold, and than a probe's command may print.
    data = random.Random(1).randbytes(9 << 20)
    assert app.exec(service, ["cat"], stdin=data, timeout=200).stdout_bytes == data
    done = app.exec(service, "pwd; cat >&2; exit 3", stdin="é $A\n", workdir="/tmp")
    assert (done.exit_code, done.stdout, done.stderr) == (3, "/tmp\n", "é $A\n")
    assert app.exec(service, ["wc", "-c"], stdin="").stdout.strip() == "0"
    # A cluster loses the exit code of about one in three such commands, unless the input is read.
    for _ in range(5):
        unread = app.exec(service, "echo early; exit 4", stdin=data)
        assert (unread.exit_code, unread.stdout) == (4, "early\n")
    assert app.exec(service, ["true"], workdir="/absent").exit_code != 0
    with pytest.raises(readyup.ReadyupError, match=r"did not end in 0\.3s"):
        app.exec(service, ["sleep", "600"], stdin=data, timeout=0.3)


def check_faults(app):
    """`api` serves on 8000, has the alias `backend`, and a probe that passes without a network."""
    url, container = app.url("api"), app.container("api")

    def seen_by_client():
        script = "import socket; print(*map(socket.gethostbyname, ['api', 'backend']))"
        return app.exec("client", ["python3", "-c", script]).stdout

    def detail():
        status = app.status()
        assert not status.ready
        return status.service("api").replicas[0].detail

    addresses = seen_by_client()
    assert len(addresses.split()) == 2
    with app.pause("api"):
        with app.pause("api"):
            pass
        assert detail() == "it is paused"
    assert answers(url)

    # This frees a lower address, which the engine would give to `api`.
    app.kill("first")
    with app.disconnect("api"):
        assert detail() == "it is disconnected from its network"
        assert not answers(url)
        with pytest.raises(readyup.DeployError, match="disconnected"):
            app.wait("api", timeout=0.1)
    app.wait("api")
    assert (seen_by_client(), answers(url)) == (addresses, True)

    app.disconnect("api")
    app.pause("api")
    app.restart("api")
    assert (seen_by_client(), answers(url), app.container("api")) == (addresses, True, container)

    app.disconnect("api")
    app.pause("api")
    app.kill("api")
    app.restart("api")
    assert (seen_by_client(), answers(url), app.container("api")) == (addresses, True, container)

    # They are left for the teardown.
    app.disconnect("api")
    app.pause("api")
    app.pause("client")


def services_for_faults(project):
    idle = {"ready": {"exec": ["true"]}}
    aliased = {"networks": {"default": {"aliases": ["backend"]}}, "depends_on": ["first"]}
    return {
        "first": project.service(["sleep", "1h"], **idle),
        "api": project.agent(
            "http=8000", "print=up", expose=[8000], ready={"log": "up"}, **aliased
        ),
        "client": project.service(["sleep", "1h"], depends_on=["api"], **idle),
    }
