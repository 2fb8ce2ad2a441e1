"""Tests an isolated deployment on an SSH host."""

import sys

from support import wait_for
from support.ssh_fixtures import shared_rig, ssh_project  # noqa: F401

PROGRAM = """
    import json, os, socket, urllib.request, readyup

    with readyup.deploy(isolate=True, target="remote") as app:
        address = app.address("api")
        answer = json.load(urllib.request.urlopen(app.url("api"), timeout=30))
        assert answer["host"] == app.container("api")[:12]
        app.wait("api", readyup.Http(8000))
        app.kill("api")
        try:
            app.wait()
        except readyup.DeployError as error:
            print(address.host, error.failures[0].exit_code)
    print("closed", socket.socket().connect_ex(address) != 0)
    print("records", os.listdir(os.environ["READYUP_STATE_DIR"] + "/remote"), flush=True)

    readyup.deploy(isolate=True, target="remote")
    os.kill(os.getpid(), 9)
"""


def test_a_remote_copy_is_reached_through_ssh_and_removed_when_its_owner_is_killed(ssh_project):  # noqa: F811
    project, host = ssh_project, ssh_project.rig.hosts[0]
    project.target["hosts"] = [host.login]
    project.compose(api=project.agent("http=8000", expose=[8000]))

    program = project.write("main.py", PROGRAM)
    result = project.spawn(sys.executable, program, env={"no_proxy": "*"}).wait(200).expect(-9)

    assert result.stdout.splitlines() == ["127.0.0.1 137", "closed True", "records []"]
    wait_for(lambda: not list(project.state_dir.glob("r*/*")), 90)
    remaining = [*host.client.containers.list(all=True), *host.client.networks.list()]
    assert [resource.name for resource in remaining if project.name in resource.name] == []
