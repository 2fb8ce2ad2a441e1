"""Tests that `isolate=True` gives a deployment its own names, ports, volumes and files."""

import os
import socket
from contextlib import closing

import pytest

import readyup
from support import Project, isolated
from support.standins import PYTHON_IMAGE


def test_an_isolated_copy_runs_next_to_the_real_project_and_shares_nothing(project, monkeypatch):
    monkeypatch.setenv("READYUP_PROBE_ROUTE", "published")
    name, outside = project.name, project.dir.parent
    (outside / "up").mkdir()
    (outside / "absolute").mkdir()
    project.write("data/sub/seed", "seed").chmod(0o751)
    project.write("single", "one")
    (project.dir / "data/link").symlink_to("sub/seed")
    os.mkfifo(project.dir / "data/pipe")
    (project.dir / "device").mkdir()
    mounts = ["./data:/data", "../up:/up", "./single:/single", "./absent:/absent", "db:/db"]
    mounts += ["bound:/bound", f"{outside}/absolute:/absolute"]
    bound = {"driver": "local", "driver_opts": {"type": "none", "o": "bind", "device": "./device"}}
    with closing(socket.create_server(("0.0.0.0", 0))) as taken:
        port = taken.getsockname()[1]
        project.compose(
            {
                "networks": {"default": {"name": f"{name}-net"}},
                "volumes": {"db": {"name": f"{name}-db"}, "bound": bound},
            },
            api=project.agent(
                "http=8000",
                "http=9000",
                ports=[f"{port}:8000"],
                expose=[9000],
                container_name=f"{name}-fixed",
                volumes=mounts,
            ),
            reader=project.agent(volumes=["./data/sub:/sub:ro"], settle=0),
            guest=project.agent(network_mode=f"container:{name}-fixed", settle=0),
        )
        real = project.engine.containers.create(
            PYTHON_IMAGE, name=f"{name}-fixed", labels={"readyup.project": name}
        )
        volume = project.engine.volumes.create(f"{name}-db", labels={"readyup.project": name})

        with readyup.deploy(isolate=True) as app:
            for inner in (8000, 9000):
                host, outer = app.address("api", inner)
                assert (host, outer != port) == ("127.0.0.1", True)
                assert '"ok": true' in Project.get(outer)
            with pytest.raises(readyup.ConfigError, match="ports 8000 and 9000"):
                app.url("api")
            with pytest.raises(readyup.ConfigError, match=r"port of the host\. .* is 8000"):
                app.url("api", port)
            with pytest.raises(readyup.ConfigError, match="as path='/ok'"):
                app.url("api", "/ok")
            with pytest.raises(readyup.ConfigError, match="no route to port 1234"):
                app.url("api", 1234)
            assert app.exec("reader", f"wget -qO- http://{name}-fixed:8000").exit_code == 0
            assert app.exec("guest", "wget -qO- http://127.0.0.1:8000").exit_code == 0

            assert app.exec("api", "stat -Lc %a /data/link; cat /single").stdout == "751\none"
            files = "/data/sub/seed /up/f /single /absent/f /db/f /bound/f /absolute/f"
            assert app.exec("api", f"echo new | tee {files}").exit_code == 0
            assert app.exec("reader", "cat /sub/seed").stdout == "new\n"
            attrs = project.engine.containers.get(app.container("api")).attrs
            assert list(attrs["NetworkSettings"]["Networks"]) == [f"{app.name}_default"]
            assert f"{app.name}_db" in [mount.get("Name") for mount in attrs["Mounts"]]
            [binding] = attrs["HostConfig"]["PortBindings"]["8000/tcp"]
            assert binding["HostIp"] == "127.0.0.1"

    assert (project.dir / "data/sub/seed").read_text() == "seed"
    assert (project.dir / "single").read_text() == "one"
    assert not (project.dir / "absent").exists()
    assert os.listdir(outside / "up") == os.listdir(project.dir / "device") == []
    assert os.listdir(outside / "absolute") == ["f"]
    real.remove()
    volume.remove()
    assert isolated.leftovers(project) == []


def test_files_that_a_container_wrote_as_another_user_are_removed(project, script):
    project.write("data/seed", "")
    write = "mkdir -p /data/a/b && touch /data/a/b/f && chown -R 1234 /data/a && chmod 700 /data/a"
    project.compose(job=project.shell(write, volumes=["./data:/data"], job=True))
    source = """
        import glob, os, readyup
        with readyup.deploy(isolate=True):
            [written] = glob.glob(os.environ["READYUP_STATE_DIR"] + "/runs/*/copies/*/a")
            try:
                os.listdir(written)
            except PermissionError:
                print("not ours")
    """
    # Without these capabilities, root has no more access to those files than any other user.
    dropped = "-dac_override,-dac_read_search,-fowner,-chown"
    setpriv = ["setpriv", "--bounding-set", dropped, "--inh-caps", dropped]
    launcher = setpriv if os.getuid() == 0 else []

    assert script(source, launcher=launcher).wait().expect(0).stdout == "not ours\n"
    assert isolated.leftovers(project) == []


def test_copies_share_one_built_image_and_a_kept_copy_survives_other_runs(project):
    project.write("Dockerfile", f'FROM {PYTHON_IMAGE}\nCMD ["sleep", "1h"]\n')
    project.compose(api={"build": ".", "init": True, "x-readyup": {"settle": 0}})

    with readyup.deploy(isolate=True, keep=True) as kept:
        assert isolated.reapers(project) == []
    with readyup.deploy(isolate=True, build=False) as app:
        assert {it["Image"] for it in isolated.containers(project)} == {f"{project.name}-api"}
        assert isolated.names(project) == sorted([kept.name, app.name])

    project.down("--volumes", "-p", kept.name)
    readyup.deploy(isolate=True, build=False).down()
    assert isolated.leftovers(project) == []
