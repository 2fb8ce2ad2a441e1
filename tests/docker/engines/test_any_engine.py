"""What engines do in different ways. `make test-engines` runs these tests on each of them."""

import re

import pytest

from support import NEVER
from support.waiting import wait_for

pytestmark = pytest.mark.long


@pytest.fixture
def is_podman(engine):
    return any("Podman" in it["Name"] for it in engine.version()["Components"])


def idle(project, **keys):
    return project.shell("echo up; exec sleep 3600", ready={"log": "up"}, **keys)


def test_doctor_names_the_engine(project, engine, is_podman):
    project.compose(api=idle(project))
    title = f"{'Podman' if is_podman else 'Docker'} {engine.version()['Version']}"

    output = project.run("doctor").output

    assert title in output
    assert ("(rootless" in output) == ("name=rootless" in engine.info()["SecurityOptions"])


def test_a_health_check_that_begins_to_fail_is_noticed(project):
    check = {"test": ["CMD", "sh", "-c", "! test -e /sick"], "interval": "1s", "retries": 2}
    project.compose(api=project.shell("exec sleep 3600", healthcheck=check))
    project.deploy()
    daemon = project.start("daemon", "--json")
    wait_for(lambda: daemon.so_far().events("replica", state="ready"))

    project.container("api").exec_run(["touch", "/sick"])

    wait_for(
        lambda: {"unready", "failed"} & {it["state"] for it in daemon.so_far().events("replica")}
    )


def test_a_verify_job_reaches_the_new_version_behind_a_proxy(project):
    def write(version):
        fetch = "import urllib.request as u; print(u.urlopen('http://api:8000').read())"
        environment = {"VERSION": version}
        api = project.agent("http=8000", ready={"http": 8000}, environment=environment, proxy=True)
        check = project.python(fetch, verify=True, depends_on=["api"], timeout=NEVER)
        project.compose(api=api | {"expose": [8000]}, check=check)

    for version in ("1", "2"):
        write(version)
        project.deploy()
        assert f'"version": "{version}"' in project.container("check").logs().decode()


def test_a_link_gives_its_name_or_is_refused_before_anything_is_touched(project, is_podman):
    project.compose(
        db=project.agent("http=8000", ready={"tcp": 8000}),
        api=project.agent(
            "fetch=http://data:8000", "print=up", ready={"log": "up"}, links=["db:data"]
        ),
    )

    result = project.deploy(code=2 if is_podman else 0)

    if is_podman:
        assert "services.api.links: Podman does not support links" in result.stderr
        project.assert_nothing_left()


def test_a_container_gets_its_settings_and_its_volumes_go_with_down(project, engine):
    address, before = "02:42:ac:11:00:77", {it.name for it in engine.volumes.list()}
    keys = {"network_mode": "bridge", "mac_address": address, "volumes": ["/data"]}
    project.compose(api=idle(project, environment={"LANG": None}, **keys))
    project.env.pop("LANG", None)
    project.deploy()
    container = project.container("api")
    [volume] = {it["Name"] for it in container.attrs["Mounts"]} - before

    script = 'cat /sys/class/net/eth0/address; tr "\\0" "\\n" </proc/1/environ'
    seen = container.exec_run(["sh", "-c", script]).output.decode()
    project.down("--volumes")

    assert seen.startswith(address)
    assert "LANG=" not in seen
    assert volume not in {it.name for it in engine.volumes.list()}


def test_the_anonymous_volumes_of_a_one_off_go_with_it(project, engine):
    project.compose(api=idle(project, volumes=["/data"]))

    mounts = project.run("run", "api", "cat", "/proc/self/mountinfo").stdout

    [volume] = re.findall(r"/volumes/(\w+)/_data /data ", mounts)
    assert volume not in {it.name for it in engine.volumes.list()}


def test_stats_has_a_containers_own_figures_or_none(project, engine):
    project.compose(api=idle(project))
    project.deploy()
    info = engine.info()

    [row] = project.run("stats", "--no-stream", "--json").json()["containers"]

    if "name=rootless" in info["SecurityOptions"] and info["CgroupVersion"] == "1":
        assert row["usage"] is None
    else:
        assert 0 < row["usage"]["memory"] < 100 << 20
