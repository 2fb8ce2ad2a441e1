"""Tests an isolated deployment on an SSH host."""

import sys

import pytest

from support import wait_for
from support.library_scenarios import services_for_faults
from support.standins import ROOT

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


def test_a_remote_copy_is_reached_through_ssh_and_removed_when_its_owner_is_killed(ssh_project):
    project, host = ssh_project, ssh_project.rig.hosts[0]
    project.target["hosts"] = [host.login]
    project.compose(api=project.agent("http=8000", expose=[8000]))

    program = project.write("main.py", PROGRAM)
    result = project.spawn(sys.executable, program, env={"no_proxy": "*"}).wait(200).expect(-9)

    assert result.stdout.splitlines() == ["127.0.0.1 137", "closed True", "records []"]
    wait_for(lambda: not list(project.state_dir.glob("r*/*")), 90)
    remaining = [*host.client.containers.list(all=True), *host.client.networks.list()]
    assert [resource.name for resource in remaining if project.name in resource.name] == []


@pytest.mark.long
def test_faults_stdin_and_probe_functions_work_through_ssh(ssh_project):
    project, host = ssh_project, ssh_project.rig.hosts[0]
    project.target["hosts"] = [host.login]
    web = project.agent("http=8000", expose=[8000], depends_on=["client"])
    project.compose(**services_for_faults(project), web=web)
    source = """
        import readyup
        from support.library_scenarios import answers, check_exec, check_faults

        probes = {"web": lambda it: answers(it.url())}
        with readyup.deploy(isolate=True, target="remote", probes=probes) as app:
            check_exec(app, "api")
            check_faults(app)
            url = app.url("web")
            app.kill("web")
            assert not answers(url)
            app.restart("web")
            assert answers(url)
    """

    program = project.write("main.py", source)
    project.spawn(sys.executable, program, env={"PYTHONPATH": f"{ROOT}/tests"}).wait(280).expect(0)

    assert [
        it.name for it in host.client.containers.list(all=True) if project.name in it.name
    ] == []
