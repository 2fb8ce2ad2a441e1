"""Tests of `deploy --adopt` on projects that the real Compose runs."""

import signal

import pytest

import readyup
from support import NEVER, free_port, wait_for
from support.killer import CommandKiller

FILES = ["/data/named", "/scratch/declared", "/own/from-the-image"]


class Shop:
    """A database with each kind of volume, a job, and an API that has a host port."""

    def __init__(self, project):
        self._project, self.port = project, free_port()
        self._image = project.image("VOLUME /own")
        self.write()

    def write(self, *api_steps):
        project = self._project
        db = project.agent(
            "tcp=80",
            image=self._image,
            volumes=["data:/data", "/scratch"],
            container_name=f"{project.name}-database",
            restart="always",
            ready={"tcp": 80},
            healthcheck={"test": "true", "interval": "200ms"},
        )
        job = project.shell("true", depends_on={"db": {"condition": "service_healthy"}})
        api = project.agent(
            *api_steps,
            "http=8000",
            ports=[f"127.0.0.1:{self.port}:8000"],
            depends_on={"job": {"condition": "service_completed_successfully"}},
        )
        project.compose({"volumes": {"data": {}}}, db=db, job=job, api=api)

    @property
    def db(self):
        return self._project.engine.containers.get(f"{self._project.name}-database")

    def has_its_files(self):
        return self.db.exec_run(["ls", *FILES]).exit_code == 0


@pytest.fixture
def shop(project, real_compose):
    shop = Shop(project)
    real_compose.run("up", "--detach")
    shop.db.exec_run(["touch", *FILES])
    volumes = [it["Name"] for it in shop.db.attrs["Mounts"] if it["Type"] == "volume"]
    yield shop
    project.clean_up()
    for volume in project.engine.volumes.list(filters={"name": volumes}):
        volume.remove()


def test_a_failure_gives_the_project_back_and_a_success_keeps_its_data(project, real_compose, shop):
    before = real_compose.ps()
    assert "readyup deploy --adopt" in project.deploy(code=3).stderr
    findings = project.run("doctor", "--json", code=1).json()["findings"]
    assert {it["subject"] for it in findings if it["level"] == "problem"} == {"compose"}
    shop.write("raise=broken")

    failed = project.deploy("--adopt", "--timeout", NEVER, code=1)

    assert "Compose's containers are restored" in failed.stderr
    assert real_compose.ps() == before
    project.assert_nothing_left()

    shop.write()
    assert "keeps the anonymous volume at /own" in project.run("plan", "--adopt").stdout
    project.deploy("--adopt")

    assert len(real_compose.ps()) == len(project.containers()) == 3
    assert project.get(shop.port)
    assert shop.has_its_files()


@pytest.mark.long
def test_the_library_adopts_a_stopped_project_whose_data_outlives_down(
    project, real_compose, shop, monkeypatch
):
    monkeypatch.setenv("READYUP_STATE_DIR", str(project.state_dir))
    real_compose.run("stop")

    readyup.deploy(project.dir / "compose.yaml", adopt=True, keep=True).close()
    assert "which readyup did not create" in project.down().stderr
    project.deploy()

    assert shop.has_its_files()


@pytest.mark.long
def test_an_interrupt_gives_the_project_back(project, real_compose, shop):
    before = real_compose.ps()
    shop.write("gate=never")
    deploy = project.start("deploy", "--adopt", "--timeout", NEVER)
    wait_for(lambda: any(it.status == "running" for it in project.containers("api")))

    deploy.signal(signal.SIGINT)
    deploy.wait().expect(130)

    assert real_compose.ps() == before


@pytest.mark.long
def test_the_next_command_gives_the_project_back_after_a_kill(project, real_compose, shop):
    before = real_compose.ps()
    shop.write("raise=broken")
    with CommandKiller(project) as killer:
        killer.run("deploy", "--adopt").expect(1)
        for step in killer.steps[::7]:
            killer.run("deploy", "--adopt", step=step)
            project.down()

            assert real_compose.ps() == before, step
            assert shop.has_its_files()


@pytest.mark.long
def test_a_service_in_another_s_namespace_is_given_back_adopted_and_updated(project, real_compose):
    def write(*steps):
        main = project.agent("tcp=80", volumes=["/shared"], ready={"tcp": 80})
        keys = {"network_mode": "service:main", "volumes_from": ["main"], "ready": {"tcp": 81}}
        project.compose(main=main, sidecar=project.agent(*steps, "tcp=81", **keys))

    write()
    real_compose.run("up", "--detach")
    real_compose.run("exec", "-T", "sidecar", "touch", "/shared/row")
    before = real_compose.ps()
    write("raise=broken")
    project.deploy("--adopt", "--timeout", NEVER, code=1)
    assert real_compose.ps() == before

    write()
    project.deploy("--adopt")
    project.deploy("--force-recreate")

    project.run("exec", "sidecar", "--", "ls", "/shared/row")
    (volume,) = (it for it in project.container("main").attrs["Mounts"] if it["Type"] == "volume")
    project.down()
    project.engine.api.remove_volume(volume["Name"])
