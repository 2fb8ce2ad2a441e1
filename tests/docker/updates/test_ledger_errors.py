"""Tests that no running container is lost to a missing, damaged, newer or unwritable ledger."""

import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from support import NEVER
from support.versions import (
    broken,
    database,
    ids,
    ledger_folder,
    lifecycle,
    outcomes,
    runs,
    server,
    started,
    versions,
)


def test_a_lost_ledger_is_rebuilt_from_the_running_containers(project):
    def write(version, **more):
        db = database(project, version, volumes=["data:/data"])
        agent = project.agent("kit", "ready", ready="status")
        project.compose({"volumes": {"data": {}}}, db=db, agent=agent, **more)

    write(1)
    project.deploy()
    before = ids(project)
    folder = ledger_folder(project)
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    shutil.rmtree(project.state_dir)
    assert project.status()["revision"] is None

    write(2, last=broken(project, 2, depends_on={"db": {"condition": "service_healthy"}}))
    with project.watching() as events:
        project.deploy(code=1)
    # Only the old container's labels and mounts show that the update must be stop-first.
    assert [action for action, name in lifecycle(events) if name == "db"] == ["die", "start"] * 2
    assert ids(project) == before

    write(1)
    before = runs(project)
    project.deploy()
    assert runs(project) == before
    assert outcomes(project) == (2, ["failed", "deployed"])


def test_a_ledger_that_cannot_be_read_is_refused_and_left_as_it_is(project):
    project.compose(api=server(project, 1, "print=hello", "http=8000"))
    project.deploy()
    before, folder = runs(project), ledger_folder(project)
    state, revision = folder / "ledger.json", folder / "revision-1.json"
    project.compose(api=server(project, 2))

    whole = state.read_text()
    state.write_text(newer := json.dumps(json.loads(whole) | {"format": 99}))
    for command in ("deploy", "down", "status"):
        assert "ledger format 99" in project.run(command, code=3).stderr
    assert state.read_text() == newer
    state.write_text(whole)

    for path in (revision, state):
        path.write_text(half := path.read_text()[:100])
        assert f"{path} is damaged" in project.deploy(code=3).stderr
        assert path.read_text() == half
    assert runs(project) == before

    assert project.status()["ready"]
    assert "hello" in project.run("logs").stdout
    assert "Using the containers' labels" in project.down().stderr
    project.assert_nothing_left()
    project.deploy()


def tiny_disk(project):
    """Mount a file system of 256 KiB, in a mount namespace that ends with the test."""
    folder = project.dir / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=256k tmpfs "$0" && echo mounted && exec sleep 1h'
    own_user = ["--map-root-user"] if os.getuid() else []
    holder = project.spawn("unshare", "--mount", *own_user, "sh", "-c", script, folder)
    holder.wait_for_line("^mounted")
    return Path(f"/proc/{holder.process.pid}/root{folder}")


def fill(disk):
    with suppress(OSError), open(disk / "ballast", "ab", buffering=0) as ballast:
        while ballast.write(bytes(4096)):
            pass


@pytest.mark.usefixtures("mount_namespaces")
def test_a_full_disk_fails_the_deploy_keeps_the_old_version_and_allows_down(project):
    disk = tiny_disk(project)
    project.env["READYUP_STATE_DIR"] = str(disk)
    stop_first = {"deploy": {"update_config": {"order": "stop-first"}}}
    project.compose(api=server(project, 1, **stop_first))
    project.deploy()
    before = runs(project)

    fill(disk)
    project.compose(api=server(project, 2, "gate=go", "http=8000", **stop_first))
    assert "the disk is full" in project.deploy(code=3).stderr
    assert runs(project) == before

    # The disk fills up during the deploy, so the commit cannot be saved.
    (disk / "ballast").unlink()
    update = project.start("deploy", "--timeout", NEVER)
    started(project, "api", 2)
    fill(disk)
    project.open_gate("go")
    assert "the disk is full" in update.wait().expect(1).critical
    assert (ids(project), versions(project)) == ({r[0] for r in before}, [("api", "1", "running")])

    fill(disk)
    project.down()
    project.assert_nothing_left()
