"""`readyup cp`, beside `docker compose cp`, and the library's copies."""

import fcntl
import io
import os
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import readyup
from readyup.providers.docker import files
from readyup.supervisor.state.lock import WAITING_LOCK
from readyup.supervisor.state.storage import LocalStorage
from support import wait_for
from support.project import READYUP

INTO = [
    ["tree/a.txt", "api:/work/renamed.txt"],
    ["tree/a.txt", "api:/work/folder"],
    ["tree", "api:/work/new"],
    ["tree/.", "api:work/folder/"],
    ["-L", "tree/link", "api:/work/followed"],
]
MORE_INTO = [
    ["tree/a.txt", "api:/work/file"],
    ["tree/a.txt", "api:/work/to-folder"],
    ["tree/a.txt", "api:/work/absent/"],
    ["tree/a.txt", "api:/work/absent/a.txt"],
    ["tree/a.txt/", "api:/work/x"],
    ["tree/", "api:/work/folder"],
    ["tree/.", "api:/work/content"],
    ["tree", "api:/work/file"],
    ["tree/link", "api:/work/link"],
    ["absent", "api:/work"],
    ["--index", "2", "tree/a.txt", "api:/work/second"],
    ["-a", "tree/a.txt", "api:/work/owned"],
]
OUT_OF = [["api:/work/file", "renamed"], ["api:/work/folder", "."], ["api:/work/folder/.", "flat"]]
MORE_OUT_OF = [
    ["api:/work/file", "."],
    ["api:/work/file", "absent/"],
    ["api:/work/file", "absent/file"],
    ["api:/work/folder/", "new"],
    ["api:/work/folder/.", "."],
    ["api:/work/folder", "renamed"],
    ["api:/work/to-folder", "link"],
    ["-L", "api:/work/to-folder", "followed"],
    ["api:/work/to-folder/", "through"],
    ["api:/work/absent", "nothing"],
]
SET_UP = (
    "mkdir -p /work/folder/inner; cd /work; echo old > file; echo deep > folder/inner/deep; "
    "ln -s folder to-folder; touch /tmp/up; exec sleep 600"
)
IS_SET_UP = {"exec": ["test", "-e", "/tmp/up"]}


def content_of(container, path):
    """Return each entry's type, mode, owner, link and data, as the engine gives them."""
    data = b"".join(container.get_archive(path)[0])
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {
            it.name: (it.type, it.mode, it.uid, it.linkname, it.isfile() and read(archive, it))
            for it in archive
        }


def read(archive, entry):
    return archive.extractfile(entry).read()


def local_content(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(it.relative_to(folder)): describe(it) for it in folder.rglob("*")}


@pytest.mark.parametrize(
    ("into", "out_of"),
    [
        pytest.param(INTO, OUT_OF, id="common"),
        pytest.param(INTO + MORE_INTO, OUT_OF + MORE_OUT_OF, id="all", marks=pytest.mark.long),
    ],
)
def test_cp_has_the_same_outcome_as_composes(project, compose_binary, into, out_of):
    project.write("tree/a.txt", "a").chmod(0o640)
    project.write("tree/sub/b.sh", "b").chmod(0o755)
    (project.dir / "tree/link").symlink_to("a.txt")
    check = {"test": ["CMD", "test", "-e", "/tmp/up"], "interval": "200ms", "retries": 500}
    project.compose(api=project.shell(SET_UP, replicas=2, healthcheck=check))
    project.deploy()
    other, file = f"{project.name}-compose", project.dir / "compose.yaml"
    compose = [compose_binary, "-p", other, "-f", file]

    def outcome(command, containers, out):
        out.mkdir()
        passed = [project.spawn(*command, *words).wait().code == 0 for words in into]
        passed += [project.spawn(*command, *words, cwd=out).wait().code == 0 for words in out_of]
        return passed, [content_of(it, "/work") for it in containers], local_content(out)

    try:
        project.spawn(*compose, "up", "--wait").wait().expect(0)
        label = {"label": f"com.docker.compose.project={other}"}
        started = sorted(project.engine.containers.list(filters=label), key=lambda it: it.name)
        theirs = outcome([*compose, "cp"], started, project.dir / "theirs")
    finally:
        project.spawn(*compose, "down", "--timeout", "0").wait()
    ours = outcome([READYUP, "cp", "-f", file], project.containers(), project.dir / "ours")

    assert ours == theirs
    assert all(it["work/new/sub/b.sh"][-1] == b"b" for it in ours[1])
    assert ours[2]["flat/inner/deep"][-1] == b"deep\n"


@pytest.mark.long
def test_a_tar_stream_goes_both_ways_and_a_cut_one_destroys_nothing(project):
    project.compose(api=project.shell(SET_UP, ready=IS_SET_UP))
    project.deploy()
    container = project.container("api")
    container.stop(timeout=0)

    def cp(*words, stdin=b""):
        command = [READYUP, "cp", *words]
        return subprocess.run(
            command, input=stdin, capture_output=True, cwd=project.dir, env=project.env, timeout=100
        )

    archive = cp("api:/work/folder", "-").stdout
    assert cp("-", "api:/tmp", stdin=archive).returncode == 0
    assert content_of(container, "/tmp/folder") == content_of(container, "/work/folder")

    cut = cp("-", "api:/work", stdin=cp("api:/work/file", "-").stdout[:514])
    assert (cut.returncode, cut.stderr) == (2, b"error: The input is not a complete tar archive.\n")
    assert content_of(container, "/work/file")["file"][-1] == b"old\n"
    [copy] = project.run("cp", "--json", "api:/work/file", ".").json()["copies"]
    assert copy["destination"] == str(project.dir / "file")
    assert "no container in slot 3" in project.run("cp", "--slot=3", "api:/x", ".", code=1).stderr
    assert "exactly one side" in project.run("cp", "api:/a", "api:/b", code=2).stderr


def test_the_library_copies_paths_and_bytes(project, monkeypatch, tmp_path):
    project.compose(api=project.shell(SET_UP, replicas=2, ready=IS_SET_UP))
    project.deploy()
    monkeypatch.setenv("READYUP_STATE_DIR", str(project.state_dir))
    large = os.urandom(5 << 20)

    with readyup.attach(project.name) as app:
        app.copy_to("api", large, "/work/large")
        app.copy_to("api", project.write("one", "1"), "/work", slot=1)
        app.copy_from("api", "/work/folder", tmp_path / "out")

        assert app.copy_from("api", "/work/large", slot=2) == large
        assert app.copy_from("api", "/work/one") == b"1"
        assert (tmp_path / "out/inner/deep").read_text() == "deep\n"
        with pytest.raises(readyup.ReadyupError, match="has nothing at /work/one"):
            app.copy_from("api", "/work/one", slot=2)
        with pytest.raises(readyup.ConfigError, match="is a folder"):
            app.copy_to("api", b"x", "/work")
        with pytest.raises(readyup.ConfigError, match="not a regular file"):
            app.copy_from("api", "/work")


def test_on_an_old_engine_no_copy_begins_while_its_container_may_be_removed(project, monkeypatch):
    monkeypatch.setattr(files, "can_lose_data_in_copy", lambda api: True)
    monkeypatch.setenv("READYUP_STATE_DIR", str(project.state_dir))
    api = project.shell(SET_UP, ready=IS_SET_UP, volumes=["work:/work"])
    project.compose({"volumes": {"work": {}}}, api=api)
    project.deploy()
    container, lock_file = project.container("api"), next(project.state_dir.rglob("lock"))

    with readyup.attach(project.name) as app, ThreadPoolExecutor(1) as pool:
        with lock_file.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            app.copy_to("api", b"running", "/work/file")
            assert app.copy_from("api", "/work/file") == b"running"
        container.stop(timeout=0)
        app.copy_to("api", b"stopped", "/work/file")
        assert app.copy_from("api", "/work/file") == b"stopped"

        with lock_file.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            copy = pool.submit(app.copy_from, "api", "/work/file")
            waiting = LocalStorage(lock_file.parent).lock(WAITING_LOCK)
            wait_for(waiting.holder, what="the copy to wait for the lock")
            container.remove()

        with pytest.raises(readyup.ReadyupError, match="was removed before the copy began"):
            copy.result(60)


def test_a_stalled_pipe_holds_up_no_other_command_and_an_interrupt_ends_the_copy(project):
    script = f"head -c 30000000 /dev/zero >/large; {SET_UP}"
    project.compose(api=project.shell(script, ready=IS_SET_UP))
    project.deploy()
    options = {"cwd": project.dir, "env": project.env, "stdout": subprocess.PIPE}

    with subprocess.Popen([READYUP, "cp", "api:/large", "-"], **options) as copy:
        assert copy.stdout.read(5) == b"large"
        assert project.status()["ready"]
        copy.terminate()
        assert copy.wait(30) == 143

    with subprocess.Popen([READYUP, "cp", "-", "api:/"], stdin=subprocess.PIPE, **options) as copy:
        # This is more than the pipe holds, so the command is reading once it returns.
        copy.stdin.write(bytes(1 << 20))
        copy.stdin.flush()
        copy.terminate()
        assert copy.wait(30) == 143
