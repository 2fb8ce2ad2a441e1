"""Deploys with the last release on real targets, and tests that the current code takes over."""

import json

import pytest

from readyup.supervisor.model.system import STORE
from support import NEVER, released, wait_for
from support.cluster.project import ClusterProject, kubernetes_project  # noqa: F401
from support.standins import REDIS_IMAGE
from support.versions import outcomes, runs, server, versions


@pytest.fixture(scope="session")
def as_release(git_checkout, tmp_path_factory):
    """The options that make a command run the released source."""
    if not released.is_in_history(released.RELEASED):
        pytest.skip(f"This clone lacks the commit {released.RELEASED}.")
    return {"env": released.variables(tmp_path_factory.mktemp("released"))}


@pytest.fixture(params=["local", "ssh", "kubernetes"])
def site(request):
    name = "project" if request.param == "local" else f"{request.param}_project"
    site = request.getfixturevalue(name)
    if isinstance(site, ClusterProject):
        site.allow_a_release()
    return site


def test_down_checks_the_target_that_the_release_deployed(ssh_project, as_release):
    site = ssh_project
    site.compose(db=server(site, 1, volumes=["/data"]))
    site.deploy(**as_release)
    both = (site.dir / "compose.yaml").read_text().replace("remote:", "staging:")
    site.write("compose.yaml", both)

    refused = site.down("--volumes", "--target", "staging", code=2)

    assert "belongs to the target remote" in refused.stderr


def test_an_upgrade_replaces_no_replica_and_keeps_the_history_tasks_and_data(site, as_release):
    def write(version, *steps, **keys):
        folder = [] if isinstance(site, ClusterProject) else ["./files:/files"]
        db = server(site, 1, volumes=["data:/data", "/scratch", *folder])
        api = server(site, version, *steps, **keys)
        site.compose({"volumes": {"data": {}}}, db=db, api=api, worker=site.handler())

    write(1)
    site.deploy(**as_release)
    assert site.run("deploy", "--replace", code=2, **as_release).stderr, "this is not the release"
    site.run("exec", "db", "--", "touch", "/data/precious", **as_release)
    task = site.run("task", "submit", "worker", json.dumps({}), **as_release).stdout.strip()
    before = runs(site)
    write(2, "gate=never", timeout=NEVER)
    killed = site.start("deploy", **as_release)
    wait_for(lambda: ("api", "2", "running") in versions(site), 100)
    killed.kill()

    write(1)
    assert "Undoing" in site.run("scale", "api=1", "--lock-wait", "60s").stderr
    assert "nothing to change" in site.deploy().stderr

    assert runs(site) == before
    wait_for(lambda: site.task(task)["state"] == "succeeded")
    write(3)
    site.deploy()
    site.run("rollback")
    assert outcomes(site) == (4, ["deployed", "interrupted", "deployed", "deployed"])
    assert site.run("exec", "db", "--", "ls", "/data").stdout == "precious\n"
    assert "upgrade readyup" in site.run("down", code=3, **as_release).stderr
    site.down("--volumes")
    site.assert_nothing_left()


@pytest.mark.parametrize(
    "site",
    ["local", *(pytest.param(it, marks=pytest.mark.long) for it in ("ssh", "kubernetes"))],
    indirect=True,
)
def test_a_handlers_dependent_gets_the_kit_when_it_is_next_replaced(site, as_release):
    def write(version):
        web, other = (server(site, it, depends_on=["index"]) for it in (version, 1))
        site.compose(index=site.handler("echo"), web=web, other=other)

    def call(service):
        program = "import readyup_agent as kit; print(kit.submit('index', 7).result(60))"
        return site.start("exec", service, "--", "python3", "-c", program).wait().output

    write(1)
    site.deploy(**as_release)
    before = runs(site)

    assert "nothing to change" in site.deploy().stderr
    assert runs(site) == before
    write(2)
    site.deploy()
    # The handler still has the released kit.
    assert call("web").strip() == "7"
    assert "No module named 'readyup_agent'" in call("other")
    assert "nothing to change" in site.deploy().stderr
    site.deploy("--force-recreate", "other")
    assert call("other").strip() == "7"
    site.run("rollback", "1")
    assert site.run("task", "submit", "index", "8", "--wait").stdout == "8\n"


@pytest.mark.long
@pytest.mark.parametrize("site", ["local", "kubernetes"], indirect=True)
@pytest.mark.parametrize("as_root", [False, True], ids=["official", "root"])
def test_a_store_of_the_release_keeps_its_tasks_when_it_is_replaced(site, as_release, as_root):
    is_cluster = isinstance(site, ClusterProject)
    old_image = REDIS_IMAGE
    if as_root:
        # Like the image that readyup packs from a machine's redis-server.
        registry = f"{site.namespace.cluster.registry}/" if is_cluster else ""
        old_image = f"{registry}{site.name}-image:root"
        source = site.write("root/Dockerfile", f"FROM {REDIS_IMAGE}\nENV SKIP_DROP_PRIVS=1")
        site.engine.images.build(path=str(source.parent), tag=old_image, rm=True)
        if is_cluster:
            site.engine.images.push(old_image)
            site.engine.images.remove(old_image)
    site.compose(worker=site.handler())
    site.env["READYUP_STORE_IMAGE"] = old_image
    site.deploy(**as_release)
    task = site.run("task", "submit", "worker", '{"echo": 7}', **as_release).stdout.strip()
    wait_for(lambda: site.task(task)["state"] == "succeeded")
    worker, store = (site.container(it).id for it in ("worker", STORE))
    assert {it["action"] for it in site.run("plan", "--json").json()["changes"]} <= {"keep"}
    assert "nothing to change" in site.deploy().stderr
    assert site.container(STORE).id == store

    site.env["READYUP_STORE_IMAGE"] = f"{REDIS_IMAGE}:latest"
    if not (is_cluster or as_root):
        # On Docker, another name for the same image replaces nothing.
        site.container(STORE).remove(force=True)
    site.deploy()

    assert site.container(STORE).id != store
    assert site.container("worker").id == worker
    assert site.run("exec", STORE, "--", "stat", "-c%u", "/proc/1").stdout == "999\n"
    assert site.task(task)["result"]["echo"] == 7
    assert site.submit("worker", "--wait", echo=8)["echo"] == 8
