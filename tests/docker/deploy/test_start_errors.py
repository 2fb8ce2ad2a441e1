"""Tests which errors of the engine's own make readyup start a container again."""

import pytest

import readyup
from readyup.providers.docker.api.client import Api
from readyup.supervisor.errors import RefusedError

PIPE_TIMEOUT = (
    "failed to create shim task: failed to start io pipe copy: unable to copy pipes: "
    'containerd-shim: opening w/o fifo "init-stdout" failed: context deadline exceeded'
)


@pytest.mark.parametrize(("error", "is_ready"), [(PIPE_TIMEOUT, True), ("no device", False)])
def test_only_a_timeout_of_the_engine_s_pipes_is_tried_again(project, monkeypatch, error, is_ready):
    errors, call = [RefusedError(error)], Api.call

    def fail_first_start(api, method, path, *args, **options):
        if path.endswith("/start") and errors:
            raise errors.pop()
        return call(api, method, path, *args, **options)

    monkeypatch.setattr(Api, "call", fail_first_start)
    monkeypatch.setenv("READYUP_STATE_DIR", str(project.state_dir))
    file = project.compose(api=project.agent("print=up", ready={"log": "up"}))

    if is_ready:
        readyup.deploy(file)
        assert project.container("api").status == "running"
    else:
        with pytest.raises(readyup.DeployError, match=error):
            readyup.deploy(file)
    assert errors == []
