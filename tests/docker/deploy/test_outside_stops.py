"""Tests that readyup tells a container that was stopped from one that ended by itself."""

from contextlib import closing

import pytest

from readyup.providers.local.endpoint import Endpoint
from readyup.providers.local.network_access import connect
from readyup.supervisor.model.ending import Ending
from support import NEVER, wait_for
from support.standins import PYTHON_IMAGE


def test_a_stopped_worker_is_started_again_and_one_that_has_finished_is_not(project):
    project.compose(
        worker=project.agent("print=up", settle="100ms"),
        seed=project.agent("gate=finish", "exit=0", settle="100ms"),
    )
    project.deploy()
    worker, seed = project.container("worker"), project.container("seed")
    wait_for(lambda: b"up" in worker.logs(), 60)
    project.open_gate("finish")
    seed.wait(timeout=60)
    worker.stop()

    services = project.status(code=1)["services"]
    project.deploy()

    states = {it["name"]: it["replicas"][0]["state"] for it in services}
    assert states == {"worker": "stopped", "seed": "completed"}
    assert project.container("worker").status == "running"
    assert project.container("seed").id == seed.id


def test_a_replica_that_is_stopped_during_a_deploy_is_said_to_have_been(project):
    project.compose(api=project.agent("print=up", ready={"tcp": 8000}))
    deploy = project.start("deploy", "--timeout", NEVER)
    wait_for(lambda: any(b"up" in it.logs() for it in project.containers("api")), 60)

    project.container("api").stop()

    result = deploy.wait()
    assert result.code == 1
    assert "it was stopped from outside, with SIGTERM" in result.critical
    assert "foreground" not in result.stderr


@pytest.mark.long
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_engine_tells_a_signal_from_its_own_restart(private_engine, how):
    private_engine.load(PYTHON_IMAGE)
    run = private_engine.client.containers.run
    killed, running = (run(PYTHON_IMAGE, "sleep 600", detach=True, init=True) for _ in range(2))

    def ending(container):
        with closing(connect(Endpoint({"base_url": private_engine.url}))) as runtime:
            wait_for(lambda: not runtime.inspect(container.id).running, 60)
            return runtime.ending(runtime.inspect(container.id))

    killed.kill()
    assert ending(killed) == Ending("signal", 9)
    getattr(private_engine, how)()
    private_engine.start()

    assert ending(running) == Ending("engine")
