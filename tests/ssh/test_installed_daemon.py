"""Tests of daemons that are installed on SSH hosts, and heal with no operator connected."""

import signal
from contextlib import contextmanager

import pytest

from support import NEVER, wait_for
from support.versions import ids, runs, server, started, version_of, versions
from support.web_app import WebApp

pytestmark = pytest.mark.timeout(900)

QUICK = {"heartbeat_timeout": "2s", "stop_grace_period": "1s"}


@contextmanager
def cut_off(project):
    """No operator can reach a host during the block."""
    for host in project.rig.hosts:
        host.stop_sshd()
    yield
    for host in project.rig.hosts:
        host.start_sshd()


def on(host, service):
    return service | {"x-readyup": service.get("x-readyup", {}) | {"hosts": [host.address]}}


def hang(container):
    container.pause()


def wait_for_successor(project, container):
    def find():
        found = project.containers(container.labels["readyup.service"], host=container.host)
        return len(found) == 1 and found[0].id != container.id and found[0].status == "running"

    wait_for(find, 90, f"a successor of {container.name}")
    return project.containers(container.labels["readyup.service"], host=container.host)[0]


def wait_until_ready(project):
    wait_for(lambda: project.start("status").wait().code == 0, 90, "the project to be ready")


def log_of(project, host):
    [daemon] = project.daemons(host)
    return daemon.logs().decode()


def ledger_of(project, host):
    return (host.home / ".local/state/readyup" / project.name / "ledger.json").read_bytes()


def store_and_other(project):
    store = project.container("readyup-store").host
    return store, next(it for it in project.rig.hosts if it is not store)


def leave_a_replica_draining(project, write, version, **options):
    """Deploy a version while each worker has a task, and return the workers that drain."""
    old = project.containers("index")
    for _ in old:
        project.submit("index", gate=f"before-{version}")
    wait_for(lambda: all(b"began" in it.logs() for it in old), 60, "the tasks to begin")
    write(version)
    assert "is draining" in project.deploy(**options).stderr
    return old


def finish_tasks(containers, version):
    for it in containers:
        mount = next(m["Source"] for m in it.attrs["Mounts"] if m["Destination"] == "/agent")
        it.host.run("touch", f"{mount}/before-{version}.open")


def writer(project):
    def write(version):
        environment = {"VERSION": str(version)}
        project.compose(
            api=server(project, 1, replicas=2, **QUICK),
            index=project.handler(replicas=2, environment=environment),
        )

    return write


def test_two_hosts_heal_with_no_operator_and_beside_a_second_one(project, first, second):
    write = writer(project)
    write(1)
    assert "readyup daemon --install" in project.deploy().stderr
    project.run("daemon", "--install")
    daemons = project.daemons()
    colleague = {"env": {"READYUP_STATE_DIR": str(project.home / "empty")}}
    draining = leave_a_replica_draining(project, write, 2, **colleague)
    assert project.daemons() == daemons
    ledger, hung = ledger_of(project, first), project.containers("api")
    # This worker's successor can start only if its daemon reaches the store on the other host.
    _, other = store_and_other(project)
    [worker] = [it for it in project.containers("index", host=other) if it not in draining]

    with cut_off(project):
        for container in hung:
            hang(container)
        finish_tasks(draining, 2)
        worker.kill()
        for container in (*hung, worker):
            wait_for_successor(project, container)
        wait_for(lambda: ids(project).isdisjoint(it.id for it in draining), 60, "their removal")

    wait_until_ready(project)
    for host in (first, second):
        assert [len(project.containers(it, host=host)) for it in ("api", "index")] == [1, 1]
        assert ledger_of(project, host) == ledger
    status = project.run("status", "--json", **colleague).json()
    assert [it["state"] for it in status["daemons"]] == ["running", "running"]
    [api] = [it for it in status["services"] if it["name"] == "api"]
    assert [it["restarts"] for it in api["replicas"]] == [1, 1]
    reports = project.run("why", "--all", "--json", **colleague).json()["failures"]
    assert {it["replica"] for it in reports} == {it.name for it in (*hung, worker)}
    log = project.run("logs", "readyup-daemon", **colleague).stdout
    for it in hung:
        assert any(f"@{it.host.address} " in line and it.name in line for line in log.splitlines())

    project.down("--volumes")
    project.assert_nothing_left()


@pytest.mark.long
def test_they_heal_and_remove_drained_replicas_after_a_reboot(project, first, second):
    write = writer(project)
    write(1)
    project.deploy()
    project.run("daemon", "--install")
    for host in (first, second):
        host.power_off()
        host.boot()
    wait_until_ready(project)
    draining = leave_a_replica_draining(project, write, 2)

    with cut_off(project):
        finish_tasks(draining, 2)
        hang(hung := project.containers("api")[0])
        wait_for_successor(project, hung)
        wait_for(lambda: len(project.containers("index")) == 2, 60, "their removal")

    assert {version_of(it) for it in project.containers("index")} == {"2"}
    assert len(project.containers("api")) == 2


@pytest.mark.long
def test_a_replica_waits_for_its_dependency_on_another_host(project, first, second):
    database = server(project, 1, expose=["8000"], restart="no")
    api = server(project, 1, depends_on=["db"], **QUICK)
    project.compose(db=on(first, database), api=on(second, api))
    project.deploy()
    project.run("daemon", "--install")
    db, hung = project.container("db"), project.container("api")

    db.kill()
    hang(hung)

    wait_for(lambda: "the service depends on db, which is not ready" in log_of(project, second), 60)
    assert ids(project, "api") == {hung.id}
    db.start()
    wait_for_successor(project, hung)


@pytest.mark.long
def test_each_host_scales_its_own_slots_by_the_shared_backlog(project, first, second):
    scale = {"min": 0, "max": 2, "backlog_per_replica": 1, "idle": "3s"}
    project.compose(index=project.handler(scale=scale))
    project.deploy()
    project.run("daemon", "--install")
    wait_for(lambda: not project.containers("index"), 60, "no workers")

    tasks = [project.submit("index", gate="never") for _ in range(2)]

    wait_for(lambda: {it.host for it in project.containers("index")} == {first, second}, 60)
    for task in tasks:
        project.run("task", "cancel", task)
    wait_for(lambda: not project.containers("index"), 60, "no workers")


@pytest.mark.long
def test_a_new_proxy_finds_its_peer_and_an_upgrade_fails_no_request(
    project, first, second, proxy_image
):
    for host in (first, second):
        host.load(proxy_image)
    app = WebApp(project, project.rig)
    app.deploy(1, **{"x-readyup": {"hosts": [first.address]}})
    project.run("daemon", "--install")
    [proxy] = [it for it in app.proxies() if it.host is second]

    proxy.remove(force=True)

    wait_for_successor(project, proxy)
    wait_for(app.endpoints[1].serves, 60, "a route to the other host")
    daemons, before = project.daemons(), runs(project)
    with app.clients():
        project.run("daemon", "--install", "--stable-after", "10s")
    assert {*project.daemons()}.isdisjoint(daemons)
    assert runs(project) == before


@pytest.mark.long
def test_after_a_killed_deploy_they_restart_old_replicas_and_leave_the_rest(project, first, second):
    def write(version, *steps):
        project.compose(
            api=server(project, version, *steps, replicas=2, timeout=NEVER, **QUICK),
            docs=server(project, 1, replicas=2, **QUICK),
        )

    write(1)
    project.deploy()
    project.run("daemon", "--install")
    before = ids(project)
    write(2, "gate=never")
    deploy = project.start("deploy")
    wait_for(lambda: versions(project).count(("api", "2", "running")) == 2, 90)
    deploy.kill()
    during, ledger = ids(project), ledger_of(project, first)
    [docs] = project.containers("docs", host=first)
    [old] = [it for it in project.containers("api", host=second) if version_of(it) == "1"]

    docs.kill()
    hang(old)

    wait_for(lambda: {status for *_, status in versions(project)} == {"running"}, 90, "restarts")
    assert ids(project) == during
    assert ledger_of(project, first) == ledger_of(project, second) == ledger
    assert "finish. Run `readyup deploy` to recover" in project.start("status").wait().stdout
    assert "Undoing" in project.run("scale", "api=2").stderr
    assert ids(project) == before


@pytest.mark.long
def test_on_one_host_it_undoes_a_deploy_whose_operator_is_suspended(project, first):
    project.target["hosts"] = [first.login]
    project.compose(api=server(project, 1))
    project.deploy()
    project.run("daemon", "--install")
    before = ids(project)
    project.compose(api=server(project, 2, "gate=never", timeout=NEVER))
    deploy = project.start("deploy")
    started(project, "api", 2)

    deploy.signal(signal.SIGSTOP)

    wait_for(lambda: "revision 1 is back" in log_of(project, first), 120, "the undo")
    ledger = ledger_of(project, first)
    deploy.signal(signal.SIGCONT)
    deploy.signal(signal.SIGINT)
    assert "was taken by another readyup" in deploy.wait().output
    assert (ids(project), ledger_of(project, first)) == (before, ledger)


@pytest.mark.long
def test_when_it_finishes_a_killed_down_it_deletes_the_secrets_and_no_data(project, first):
    project.target["hosts"] = [first.login]
    project.write("token", "the-secret-token")
    project.write("uploads/photo", "the-only-photo")
    slow_to_stop = project.shell(
        "trap 'echo stopping' TERM; while :; do sleep 0.1; done",
        secrets=["token"],
        volumes=["./uploads:/uploads"],
        stop_grace_period="8s",
    )
    project.compose({"secrets": {"token": {"file": "token"}}}, api=slow_to_stop)
    project.deploy()
    project.run("daemon", "--install")
    api, folder = project.container("api"), first.home / ".local/state/readyup" / project.name

    def is_on_host(text):
        return bool(first.run("sh", "-c", f"grep -rls {text} /home/*/.local || true"))

    assert is_on_host("the-secret-token")
    down = project.start("down")
    wait_for(lambda: b"stopping" in api.logs(), 60, "the stop")
    down.kill()

    wait_for(lambda: not is_on_host("the-secret-token"), 90, "the removal of the secret")
    assert project.containers() == []
    assert [it.read_text() for it in folder.glob("data/*/it/photo")] == ["the-only-photo"]


@pytest.mark.long
def test_a_new_host_gets_one_and_a_forgotten_or_released_host_loses_it(project, first, second):
    def deploy(*hosts):
        project.target["hosts"] = [it.login for it in hosts]
        project.compose(api=server(project, 1, replicas=2))
        project.deploy()
        return [len(project.daemons(it)) for it in (first, second)]

    deploy(first)
    project.run("daemon", "--install")
    assert deploy(first, second) == [1, 1]

    project.run("forget", second.login)
    assert (project.daemons(second), project.containers(host=second)) == ([], [])

    assert deploy(first, second) == [1, 1]
    assert deploy(second) == [0, 1]
    assert first.client.images.list("readyup-daemon") == []
    [lost, _] = project.containers("api")
    lost.remove(force=True)
    wait_for(lambda: len(project.containers("api")) == 2, 60, "a replacement")


@pytest.mark.long
def test_a_daemon_takes_no_right_from_a_worker_that_drains_on_another_host(project, first, second):
    def write(**keys):
        project.compose(index=project.handler(replicas=2, **keys), other=project.handler())

    write(depends_on=["other"])
    project.deploy()
    project.run("daemon", "--install")
    old = project.containers("index")
    tasks = [project.submit("index", gate="before-2", call=["other", {}]) for _ in old]
    wait_for(lambda: all(b"began" in it.logs() for it in old), 60, "the tasks to begin")
    write()
    project.deploy()

    for worker in old:
        finish_tasks([worker], 2)
        wait_for(lambda it=worker: it.id not in ids(project), 60, "its removal")

    assert [(it["state"], it["attempts"]) for it in map(project.task, tasks)] == [
        ("succeeded", 1)
    ] * 2
