"""Tests that a health check does not pass a pod whose real server has yet to start."""

import pytest

from support import NEVER, wait_for
from support.cluster.project import name_of
from support.standins import PREFIX, PYTHON_IMAGE, set_up

ENTRYPOINT = """
    python3 /agent/program.py http=127.0.0.1:1234 &
    until [ -e /agent/filled.open ]; do sleep 0.1; done
    kill -9 $!
    exec python3 /agent/program.py tcp=5432
"""
LISTENS = {"test": "netstat -ltn | grep -E ':(1234|5432) '", "interval": "1s", "retries": 100}


def start_held_deploy(site):
    """Start a deploy, and wait until it keeps checking a pod that the kubelet finds ready."""

    def ready_pod():
        for pod in site.objects("pods", "db"):
            if any(it["ready"] for it in pod["status"].get("containerStatuses", ())):
                return name_of(pod)
        return None

    def checks():
        assert site.pods("app") == []
        return sum(f"/{pod}/" in it.uri for it in site.namespace.calls())

    deploy = site.start("deploy")
    pod = wait_for(ready_pod, 100)
    before = checks()
    wait_for(lambda: checks() > before + 4, 60)
    return deploy, pod


def after_db(site, port):
    connect = f"import socket; socket.create_connection(('db', {port}), 10)"
    after = {"db": {"condition": "service_healthy"}}
    return site.python(connect, job=True, start_retries=0, depends_on=after)


@pytest.mark.parametrize(
    "declared",
    [
        pytest.param({}, id="no port"),
        pytest.param({"expose": ["1234", "5432"]}, id="several ports", marks=pytest.mark.long),
        pytest.param(
            {"expose": ["5432"], "x-readyup": {"early_check": False}},
            id="no early check",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_temporary_server_holds_back_the_deploy_and_the_dependents(site, declared):
    site.write("init/entrypoint.sh", ENTRYPOINT)
    folder = "/docker-entrypoint-initdb.d"
    keys = {"healthcheck": LISTENS, "timeout": NEVER, "volumes": [f"./init:{folder}:ro"]}
    db = site.agent(**keys, **declared) | {"command": ["sh", f"{folder}/entrypoint.sh"]}
    # Such an image may also run a program that only ever listens on loopback.
    tool = site.agent("http=127.0.0.1:1234", **keys)
    site.compose(db=db, tool=tool, app=after_db(site, 5432))

    deploy, pod = start_held_deploy(site)
    site.open_gate("filled", pod)

    deploy.wait().expect(0)


@pytest.mark.long
def test_postgres_needs_no_expose_and_runs_on_a_disk_without_root(site):
    set_up("make-program-standins", "postgres")
    site.target["registry"] = site.namespace.cluster.registry
    image = f"{site.target['registry']}/{site.name}-postgres"
    site.engine.api.tag(f"{PREFIX}/postgres", image)
    site.engine.images.push(image)
    site.engine.images.remove(image)
    site.write("init/wait.sh", "until [ -e /agent/filled.open ]; do sleep 0.1; done")
    data = "/var/lib/postgresql/data"
    db = site.service(
        image=image,
        user="999",
        environment={"POSTGRES_PASSWORD": "only-for-tests"},
        volumes=["./init:/docker-entrypoint-initdb.d:ro", f"data:{data}"],
        healthcheck={"test": ["CMD", "pg_isready"]},
        timeout=NEVER,
    )
    site.compose({"volumes": {"data": {}}}, db=db)
    assert f"PGDATA={data}/pgdata" in site.deploy_failure()["hint"]
    db["environment"]["PGDATA"] = f"{data}/pgdata"
    site.compose({"volumes": {"data": {}}}, db=db, app=after_db(site, 5432))

    deploy, pod = start_held_deploy(site)
    site.open_gate("filled", pod)

    deploy.wait().expect(0)


@pytest.mark.long
def test_a_port_that_a_built_image_exposes_is_awaited(site):
    site.target["registry"] = site.namespace.cluster.registry
    site.write("db/Dockerfile", f"FROM {PYTHON_IMAGE}\nEXPOSE 5432\nENV OF={site.name}\n")
    check = {"test": "true", "interval": "1h"}
    db = site.agent("gate=filled", "tcp=5432", image=None, build="db", healthcheck=check)
    site.compose(db=db, app=after_db(site, 5432))

    deploy, pod = start_held_deploy(site)
    site.open_gate("filled", pod)

    deploy.wait().expect(0)
